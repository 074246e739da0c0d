"""The methods that are compared, each as a score for every clip."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import jaxvb
from experiments.recordings.cases import BAND_HZ, BLIND_SCENE, CLIP_FALSE_ALARM, CLIP_S, RATE_HZ, Batch

OURS = ("detect", "track")
BASELINES = ("lofar", "harmonic-lofar", "viterbi")
OPTIONS_FILE = Path(__file__).with_name("options.json")
_NEAR_HZ = 2.0

Column = Callable[[Iterable[Batch]], np.ndarray]


def read_options() -> dict[str, dict[str, dict[str, Any]]]:
    """By case and baseline. One line has no harmonics to sum, so its cases lack `harmonic-lofar`."""
    return json.loads(OPTIONS_FILE.read_text(encoding="utf-8"))


def on_true_line(rows_hz: np.ndarray, paths_hz: np.ndarray) -> bool:
    low_hz, high_hz = paths_hz.min(1) - _NEAR_HZ, paths_hz.max(1) + _NEAR_HZ
    return bool(((rows_hz[:, None] > low_hz) & (rows_hz[:, None] < high_hz)).any())


def _detect(batches: Iterable[Batch]) -> np.ndarray:
    """1 for a row on a true line or, in an empty clip, for any row."""
    options = {"rate_hz": RATE_HZ, "band_hz": BAND_HZ, "false_alarms_per_hour": CLIP_FALSE_ALARM * 3600 / CLIP_S}
    hits = []
    for clips, lines in batches:
        for index, clip in enumerate(clips):
            rows_hz = jaxvb.detect(clip, **options).lines["frequency_hz"].to_numpy()
            if lines is None:
                hits.append(len(rows_hz) > 0)
            else:
                hits.append(on_true_line(rows_hz, lines.frequencies_hz[index, lines.amplitudes[index] > 0]))
    return np.array(hits, dtype=float)


@cache
def make_column(name: str, **options: Any) -> Column:
    if name == "detect":
        return _detect
    detector = jaxvb.make_detector(name, BLIND_SCENE, **options)
    return lambda batches: np.concatenate([detector.score(clips) for clips, _ in batches])
