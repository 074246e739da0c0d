"""A whole run's whitened spectrogram and tracks, reduced to the size of a picture however long the run is."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxvb.recordings.results.lines import POINT_S, Line
from jaxvb.runtime.output import replacing
from jaxvb.signal.spectra import BINS_PER_HZ
from jaxvb.signal.whitening import Whitened

_MOST_ROWS = 700
_MOST_COLUMNS = 1500


@dataclass(frozen=True)
class Raster:
    """Rows of `row_s` seconds, with stretches end to end, and columns of `pool` bins upward from `low_hz`."""

    low_hz: float
    pool: int
    columns: int
    row_s: int

    @classmethod
    def covering(cls, low_hz: float, high_hz: float, duration_s: float) -> "Raster":
        low_hz = math.floor(low_hz)
        bins = int((high_hz - low_hz) * BINS_PER_HZ) + 1
        pool = math.ceil(bins / _MOST_COLUMNS)
        return cls(low_hz, pool, math.ceil(bins / pool), math.ceil(duration_s / _MOST_ROWS))

    def blank(self, seconds: np.ndarray) -> np.ndarray:
        return np.zeros((seconds[-1] // self.row_s - seconds[0] // self.row_s + 1, self.columns + 1), np.float32)

    def paint(
        self, picture: np.ndarray, whitened: Whitened, frames: slice, seconds: np.ndarray, band_hz: tuple[float, float]
    ) -> None:
        """Average over each row's time, then keep each column's loudest bin, so that no thin line is lost."""
        first, last = whitened.grid.nearest_bin(np.array(band_hz))
        starts = np.flatnonzero(np.diff(seconds // self.row_s, prepend=-1))
        usable = whitened.coverage[:, frames].any(axis=0)
        sums = np.array([part.sum(axis=0) for part in np.split(whitened.power[frames, first : last + 1], starts[1:])])
        bins = np.arange(first, last + 1) + round((whitened.grid.first_hz - self.low_hz) * BINS_PER_HZ)
        columns, edges = np.unique(np.clip(bins // self.pool, 0, self.columns - 1), return_index=True)
        picture[:, columns] = np.maximum.reduceat(sums, edges, axis=1) if len(edges) < len(bins) else sums
        picture[:, -1] = np.add.reduceat(usable, starts, dtype=int)


@dataclass
class Overview:
    raster: Raster
    sums: np.ndarray  # [row, column], with the counts in the last column
    starts_s: np.ndarray  # of the stretches
    labels: np.ndarray  # of the stretches
    points: list[np.ndarray] = field(default_factory=list)  # [point, (line, time, frequency)]

    @property
    def power(self) -> np.ndarray:
        """Power over the noise floor; NaN where nothing was analysed."""
        return np.where(self.sums[:, :-1] > 0, self.sums[:, :-1] / np.maximum(self.sums[:, -1:], 1), np.nan)

    def add_picture(self, first_s: int, picture: np.ndarray) -> None:
        row = first_s // self.raster.row_s
        self.sums[row : row + len(picture)] += picture

    def add_track(self, line: Line, offset_s: int, times_s: np.ndarray, frequency_hz: np.ndarray, ended: bool) -> None:
        """Keep one of these points for each row, and the line's two ends."""
        keep = (offset_s + times_s) // self.raster.row_s > (offset_s + times_s - POINT_S) // self.raster.row_s
        first = [(line.start_s, frequency_hz[0])] * bool(times_s[0] < line.start_s + POINT_S)
        last = [(line.stop_s - 1, frequency_hz[-1])] * ended
        if points := [*first, *zip(times_s[keep], frequency_hz[keep], strict=True), *last]:
            self.points.append(np.array([(line.number, offset_s + time_s, hz) for time_s, hz in points]))

    def save(self, path: Path) -> None:
        raster = self.raster
        with replacing(path) as scratch:
            np.savez(
                scratch,
                raster=[raster.low_hz, raster.pool, raster.columns, raster.row_s],
                sums=self.sums,
                starts_s=self.starts_s,
                labels=self.labels,
                points=np.concatenate([np.zeros((0, 3)), *self.points]),
            )

    @classmethod
    def load(cls, path: Path) -> "Overview":
        with np.load(path) as stored:
            raster = Raster(*stored["raster"].astype(int).tolist())
            return cls(raster, stored["sums"], stored["starts_s"], stored["labels"], [stored["points"]])
