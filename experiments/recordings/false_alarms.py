"""Rows of `jaxvb detect` in sound that holds no line."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxvb
from experiments.recordings.cases import BAND_HZ, RATE_HZ
from jaxvb.evaluation.metrics import event_rate
from jaxvb.model.soundscape import mixed_noise


class Noise(NamedTuple):
    hours: float
    alarms_per_hour: float  # that are asked for
    recording_s: float = 3600
    channels: int = 1


NOISES = {
    "mixed": Noise(100, 1),
    "white": Noise(30, 1),
    "white-clips": Noise(5, 10, recording_s=10),
    "white-6-channels": Noise(6, 10, channels=6),
}


def count_alarms(lines: pd.DataFrame) -> int:
    """Rows that share a family are one alarm."""
    return int(lines["family"].isna().sum() + lines["family"].nunique())


def recording(
    name: str, seed: int, number: int, seconds: float, kinds: Collection[str] | None = None
) -> tuple[np.ndarray, list[str]]:
    """Its samples, and the rows of the table that it counts towards."""
    generator = np.random.default_rng([seed, list(NOISES).index(name), number])
    if name == "mixed":
        samples, kinds = mixed_noise(generator, seconds, RATE_HZ, kinds)
        return samples, [name, *([f"mixed, with {kind}" for kind in kinds] or ["mixed, changing noise alone"])]
    samples = generator.standard_normal((round(seconds * RATE_HZ), NOISES[name].channels), np.float32)
    return samples + samples[:, :1] / 2, [name]  # channels share a part of their noise


def table_rows(
    name: str, seed: int, hours: float | None, alarms_per_hour: float | None, kinds: Collection[str] | None
) -> list[str]:
    noise = NOISES[name]
    total_s, asked = 3600 * (hours or noise.hours), alarms_per_hour or noise.alarms_per_hour
    seconds, tallies = min(noise.recording_s, total_s), defaultdict(list)
    for number in range(round(total_s / seconds)):
        samples, labels = recording(name, seed, number, seconds, kinds)
        found = jaxvb.detect(samples, rate_hz=RATE_HZ, band_hz=BAND_HZ, false_alarms_per_hour=asked)
        hours = found.summary["analysed_s"] / 3600
        for label in labels:
            tallies[label, asked].append((count_alarms(found.lines), number, hours))
        if name == "mixed":  # the rows that a tenth of the rate would leave
            stricter = found.lines[found.lines["evidence"] > np.log(10 * (BAND_HZ[1] - BAND_HZ[0]) / asked)]
            tallies[name, asked / 10].append((count_alarms(stricter), number, hours))
    rows = []
    for (label, asked), tally in sorted(tallies.items()):
        (alarms, _, analysed_h), (most, number, _) = np.sum(tally, axis=0), max(tally)
        ratio = "{:.2f} [{:.2f}, {:.2f}]".format(*event_rate(alarms, asked * analysed_h))
        rows.append(f"| {label} | {analysed_h:.3g} | {asked:g} | {alarms:.0f} | {ratio} | {most} in number {number} |")
    return rows


HEADING = (
    "| Noise | Hours | Asked for, an hour | False alarms | Rate over the request | Worst recording |\n"
    + "|---" * 6
    + "|"
)
