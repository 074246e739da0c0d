"""What each check of the search removes: the alarms in sound that holds no line, with that one check left out."""

import math
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile

from experiments.recordings.cases import BAND_HZ, RATE_HZ
from jaxvb.inference.tracking.numbering import number_harmonics
from jaxvb.inference.tracking.search import CHECK_NAMES, search
from jaxvb.model.soundscape import INTERFERENCE, mixed_noise
from jaxvb.recordings.files.stretches import sound_of
from jaxvb.recordings.segments import SEGMENT_S
from jaxvb.runtime.cores import cores
from jaxvb.signal.spectra import Grid, short_spectra
from jaxvb.signal.whitening import whiten

ALARMS_PER_HOUR = 1
LEFT_OUT = ("none", *CHECK_NAMES)


def alarms(samples: np.ndarray, rate_hz: float, band_hz: tuple[float, float]) -> list[int]:
    """In the first segment, for each of `LEFT_OUT`. Lines of one family are one alarm."""
    grid, seconds = Grid.around(*band_hz), min(SEGMENT_S, int(len(samples) / rate_hz))
    whitened = whiten(short_spectra(sound_of(samples[:, None], rate_hz), 0, seconds, grid))
    counts, threshold = [], math.log((band_hz[1] - band_hz[0]) / ALARMS_PER_HOUR)
    for name in LEFT_OUT:
        number_harmonics(tracks := search(whitened, grid.within((band_hz,)), threshold, frozenset([name])))
        counts.append(len({track.family or id(track) for track in tracks}))
    return counts


def _simulated(kind: str, seed: tuple[int, ...]) -> list[int]:
    return alarms(mixed_noise(np.random.default_rng(seed), SEGMENT_S, RATE_HZ, [kind]).samples, RATE_HZ, BAND_HZ)


def _recorded(path: Path) -> list[int]:
    samples, rate_hz = soundfile.read(path, always_2d=True)
    return alarms(samples[:, 0], rate_hz, (10, min(900, 0.45 * rate_hz)))


def table(segments: int, files: list[Path], seed: int) -> Iterator[str]:
    """A column for each kind of interference, and one for all of the `files`, whose true lines count too."""
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        columns = {
            kind: list(pool.map(_simulated, [kind] * segments, [(seed, number, each) for each in range(segments)]))
            for number, kind in enumerate(INTERFERENCE)
        }
        if files:
            columns["recordings"] = list(pool.map(_recorded, files))
    yield f"| Left out | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|"
    for name, *counts in zip(LEFT_OUT, *(np.sum(column, axis=0) for column in columns.values()), strict=True):
        yield f"| {name} | {' | '.join(map(str, counts))} |"
