"""Searching sound as it arrives, block by block."""

import copy
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxvb.errors import InputError
from jaxvb.recordings.files.array_files import ArrayFile, time_first
from jaxvb.recordings.files.finding import check_sound
from jaxvb.recordings.files.stretches import Piece, Stretch
from jaxvb.recordings.plan import Plan, Request
from jaxvb.recordings.results import tables
from jaxvb.recordings.results.detections import Collector
from jaxvb.recordings.run import calibration_margin
from jaxvb.recordings.segments import OVERLAP_S, SEGMENT_S, Span
from jaxvb.recordings.survey import check_band
from jaxvb.signal.conditioning import sample_unit


class _Buffer:
    """The newest samples, read by their position in the whole stream."""

    def __init__(self, rate_hz: float, channels: int, dtype: np.dtype) -> None:
        self.rate_hz, self.channels, self.is_complex = rate_hz, channels, dtype.kind == "c"
        self.samples = np.empty((int(SEGMENT_S * rate_hz) + 2, channels), dtype)
        self.first = self.frames = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.samples[start - self.first : stop - self.first]

    def append(self, block: np.ndarray) -> None:
        self.samples = self.samples.astype(np.result_type(self.samples, block), copy=False)
        self.read(self.frames, self.frames + len(block))[:] = block
        self.frames += len(block)

    def forget_before(self, first: int) -> None:
        self.samples[: self.frames - first] = self.read(first, self.frames)
        self.first = first


class LiveDetector:
    """`detect` for a stream: the same lines, however the samples are cut into blocks.

    It takes the options of `detect`. `start` is the time of the first sample, if that is known.
    """

    def __init__(
        self, rate_hz: float, *, start: datetime | None = None, scene: Any = None, geometry: Any = None, **options: Any
    ) -> None:
        if start is not None and not isinstance(start, datetime):
            raise InputError(f"start is {start!r}; give a datetime, or leave it out.")
        self._request = Request.of(scene, geometry, options | {"rate_hz": rate_hz})
        self._rate_hz, self._start = float(rate_hz), start
        self._raised_by = calibration_margin(self._request)
        self._collector = Collector({Path(): "stream"}, self._request.options.tracks_before_detecting)
        self._form: tuple[int, str, float] | None = None
        self._start_s = 0
        self._finished = False

    def push(self, block: Any) -> pd.DataFrame:
        """Add samples, [time] or [time, channel]. Returns the lines that are now known to have ended."""
        if self._finished:
            raise InputError("This stream has finished; make a new LiveDetector for more sound.")
        block = time_first(np.asarray(block), self._request.options.time_axis or 0)
        # Floats of any width share their full scale, so they can follow each other.
        form = block.shape[1], block.dtype.kind, sample_unit(block.dtype)
        if self._form is None:
            self._begin(block.shape[1], block.dtype)
            self._form = form
        if form != self._form:
            raise InputError(
                f"This block has {block.shape[1]} channels of {block.dtype}, unlike the first; keep them the same."
            )
        if chosen := self._request.options.channels:
            block = block[:, np.array(chosen) - 1]
        while len(block):
            room = round((self._start_s + SEGMENT_S) * self._rate_hz) - self._buffer.frames
            self._buffer.append(block[:room])
            if len(block) >= room:
                self._analyse(self._collector)
                self._start_s += SEGMENT_S - OVERLAP_S
                self._buffer.forget_before(int(self._start_s * self._rate_hz))
            block = block[room:]
        rows, self._collector.rows = self._collector.rows, []
        return tables.detections_table(rows) if rows else _NO_LINES.copy(deep=False)

    def current(self) -> pd.DataFrame:
        """The lines that `push` has not yet returned, as they would be if the stream ended now."""
        return self._end(copy.deepcopy(self._collector))

    def finish(self) -> pd.DataFrame:
        """End the stream, and return its remaining lines."""
        lines = self._end(self._collector)
        self._finished = True
        return lines

    def take_tracks(self) -> pd.DataFrame:
        """The final points of the lines since the last call. Call it now and then, or they pile up."""
        return self._collector.take_points()

    @property
    def summary(self) -> dict[str, Any]:
        """The time analysed and left out so far."""
        return self._collector.time_record

    def _begin(self, channels: int, dtype: np.dtype) -> None:
        try:
            file = check_sound(ArrayFile(Path(), self._rate_hz, channels, int(self._rate_hz), dtype.kind == "c"))
            self._piece = Piece(file, 0, 0, self._start)
            check_band(self._request, [Stretch((self._piece,))])
            plan = Plan.make(self._request, self._rate_hz, channels, file.is_complex)
        except InputError as error:
            raise InputError(
                f"Cannot search this stream of [time, channel] blocks: {str(error).rstrip('.')}."
            ) from None
        self._plan = replace(plan, raised_by=self._raised_by)
        self._buffer = _Buffer(self._rate_hz, len(plan.channels), dtype)

    @property
    def _stretch(self) -> Stretch:
        return Stretch((replace(self._piece, frames=self._buffer.frames),))

    def _analyse(self, collector: Collector) -> None:
        span = Span(self._start_s, min(self._start_s + SEGMENT_S, int(np.ceil(self._stretch.duration_s))))
        if span.stop_s > span.start_s + span.new_s:
            collector.add(self._plan, self._stretch, span, self._plan.analyse(self._buffer, span))

    def _end(self, collector: Collector) -> pd.DataFrame:
        if self._form is not None and not self._finished:
            self._analyse(collector)
            collector.settle(self._plan, self._stretch, np.inf)
        rows, collector.rows = collector.rows, []
        return tables.detections_table(rows)


_NO_LINES = tables.detections_table([])
