"""Stretches of unbroken sound, and reading them across their files."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from jaxvb.recordings.files.array_files import ArrayFile, in_memory
from jaxvb.recordings.files.audio_files import AudioFile
from jaxvb.signal.conditioning import sample_unit

JITTER_S = 2.05  # each of two names can be a second out

File = AudioFile | ArrayFile


@dataclass(frozen=True)
class Piece:
    """Unbroken sound in one file: all of it, unless it was recorded in bursts."""

    file: File
    first_frame: int
    frames: int
    start: datetime | None = None  # has a time zone only if it is known
    is_soundtrap: bool = False

    @property
    def clock_s(self) -> float:
        return self.start.replace(tzinfo=UTC).timestamp() if self.start else 0.0

    @property
    def form(self) -> tuple[float, int, bool]:
        return self.file.rate_hz, self.file.channels, self.file.is_complex

    @property
    def duration_s(self) -> float:
        return self.frames / self.file.rate_hz


@dataclass(frozen=True)
class Stretch:
    """Consecutive pieces of one recorder, with those of any other hydrophones of the same array `beside` them."""

    pieces: tuple[Piece, ...]
    beside: tuple["Stretch", ...] = ()

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *itertools.accumulate(piece.frames for piece in self.pieces)]

    @property
    def rate_hz(self) -> float:
        return self.pieces[0].file.rate_hz

    @property
    def is_complex(self) -> bool:
        return self.pieces[0].file.is_complex

    @property
    def channels(self) -> int:
        return self.pieces[0].file.channels + sum(other.channels for other in self.beside)

    @property
    def frames(self) -> int:
        return min([self.offsets[-1], *(other.frames for other in self.beside)])

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate_hz

    @property
    def all_pieces(self) -> list[Piece]:
        return [piece for stretch in (self, *self.beside) for piece in stretch.pieces]

    def locate(self, time_s: float) -> tuple[Piece, float]:
        """The piece that holds this time of the stretch, and the time within it."""
        index = min(bisect.bisect_right(self.offsets, time_s * self.rate_hz), len(self.pieces)) - 1
        return self.pieces[max(index, 0)], time_s - self.offsets[max(index, 0)] / self.rate_hz

    def between(self, start: int, stop: int) -> Iterator[tuple[int, Piece]]:
        """The pieces that hold any of these frames, each with its offset in the stretch."""
        first, last = bisect.bisect_right(self.offsets, start) - 1, bisect.bisect_left(self.offsets, stop)
        return zip(self.offsets[first:last], self.pieces[first:last], strict=False)

    def excerpt(self, start_s: float, stop_s: float, channels: tuple[int, ...] | None) -> "Excerpt":
        start, stop = int(start_s * self.rate_hz), int(stop_s * self.rate_hz) + 1
        columns = [list(stretch.between(start, stop)) for stretch in (self, *self.beside)]
        count = self.channels if channels is None else len(channels)
        return Excerpt(self.rate_hz, count, self.frames, self.is_complex, columns, channels)


class Excerpt:
    """Reads a stretch's frames from the few files that one task needs, which is all that travels to a worker."""

    def __init__(
        self,
        rate_hz: float,
        channels: int,
        frames: int,
        is_complex: bool,
        columns: list[list[tuple[int, Piece]]],
        chosen: tuple[int, ...] | None,
    ) -> None:
        self.rate_hz, self.channels, self.frames, self.is_complex = rate_hz, channels, frames, is_complex
        self.columns, self.chosen = columns, chosen
        self.readers: dict[int, tuple[File, Any]] = {}
        self.damaged: set[str] = set()  # the paths of files with samples that did not decode

    def read(self, start: int, stop: int) -> np.ndarray:
        columns = [
            _join(
                [
                    self._read(column, piece, max(start - offset, 0), min(stop - offset, piece.frames))
                    for offset, piece in pieces
                    if offset < stop and offset + piece.frames > start
                ],
                axis=0,
            )
            for column, pieces in enumerate(self.columns)
        ]
        samples = _join(columns, axis=1)
        return samples if self.chosen is None else samples[:, [channel - 1 for channel in self.chosen]]

    def _read(self, column: int, piece: Piece, start: int, stop: int) -> np.ndarray:
        file = piece.file
        if column in self.readers and self.readers[column][0] is not file:
            self.readers.pop(column)[1].close()
        if column not in self.readers:
            self.readers[column] = file, file.open()
        samples = self.readers[column][1].read(piece.first_frame + start, piece.first_frame + stop)
        if np.ma.is_masked(samples):
            self.damaged.add(str(file.path))
        return samples

    def close(self) -> None:
        while self.readers:
            self.readers.popitem()[1][1].close()


def _join(parts: list[np.ndarray], axis: int) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    if len({part.dtype for part in parts}) > 1:
        parts = [part * np.float32(sample_unit(part.dtype)) for part in parts]
    return (np.ma if any(map(np.ma.is_masked, parts)) else np).concatenate(parts, axis=axis)


def sound_of(samples: np.ndarray, rate_hz: float) -> Excerpt:
    """All of an array [time, channel], to be read as a recording is."""
    file = in_memory(samples, rate_hz, 0)
    return Stretch((Piece(file, 0, file.frames),)).excerpt(0, file.frames / rate_hz, None)
