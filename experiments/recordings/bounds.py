"""The level at which the likelihood ratio, told the case and the level, finds 90% of sources. Nothing does better.

A trial is a narrow strip of the band, as complex samples in unit noise, in which frequency wraps round. The search
takes the largest ratio among as many independent strips as fill the band.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import i0e, logsumexp, ndtri

from experiments.recordings.cases import BAND_HZ, CASES, CLIP_FALSE_ALARM, CLIP_S
from jaxvb.evaluation.metrics import TARGET_PROBABILITY

# A strip's width in Hz, and the two levels in dB-Hz between which the bound is interpolated.
PLANS = {
    "steady": (1, (-4.5, -3.9)),
    "walk-0.05": (2, (-2.3, -1.7)),
    "walk-0.3": (6, (0.1, 0.7)),
    "four-steady": (1, (-9.7, -9.1)),
}
_GRID = 48
_OVERSAMPLING = 8
_BATCH = 50
_RESAMPLES = 500


def steady_log_ratio(lines: Sequence[np.ndarray], power: float, frequencies: int) -> np.ndarray:
    """Harmonic k is sampled k times as fast as the first, so that a bin means the same fundamental in each."""
    total = 0.0
    for samples in lines:
        match = 2 * np.sqrt(power * CLIP_S / samples.shape[1]) * np.abs(np.fft.fft(samples, frequencies))
        total += match + np.log(i0e(match)) - power * CLIP_S
    return logsumexp(total, axis=1) - np.log(frequencies)


def walk_log_ratio(samples: np.ndarray, power: float, walk_hz_sqrt_s: float, grid: int = _GRID) -> np.ndarray:
    """A forward filter over `grid` frequencies by `grid` phases. Frequency k advances k phases in each sample."""
    step_s, cells = CLIP_S / samples.shape[1], np.arange(grid)
    apart_hz = ((cells[:, None] - cells + grid // 2) % grid - grid // 2) / (grid * step_s)
    wander = np.exp(-(apart_hz**2) / (2 * walk_hz_sqrt_s**2 * step_s)) if walk_hz_sqrt_s else np.eye(grid)
    wander = np.where(wander > 1e-12, wander / wander.sum(0), 0).astype(np.float32)
    earlier = grid * cells[:, None] + (cells - cells[:, None]) % grid
    tones = np.sqrt(power * step_s) * np.exp(2j * np.pi * cells / grid)
    belief = np.full((grid, grid, len(samples)), grid**-2, np.float32)
    total = np.full(len(samples), -power * CLIP_S)
    for sample in samples.T:
        belief = (wander @ belief.reshape(grid, -1)).reshape(grid**2, -1).take(earlier, axis=0)
        fit = np.exp(2 * np.outer(tones.conj(), sample).real)
        evidence = (belief.sum(0) * fit).sum(0)
        belief *= (fit / evidence).astype(np.float32)
        total += np.log(evidence)
    return total


def signal_trials(generator: np.random.Generator, case: str, strip_hz: int, db_hz: float, trials: int) -> np.ndarray:
    """Log ratios of sources whose frequency and phases are uniform, and on no grid."""
    power, harmonics, walk = 10 ** (db_hz / 10), CASES[case].get("harmonics", 1), CASES[case].get("walk_hz_sqrt_s", 0)

    def batch(count: int) -> np.ndarray:
        start_hz, lines = generator.uniform(0, strip_hz, (count, 1)), []
        for number in range(1, harmonics + 1):
            rate_hz, shape = number * strip_hz, (count, number * strip_hz * CLIP_S)
            hz = number * start_hz + generator.normal(0, walk / np.sqrt(rate_hz), shape).cumsum(1)
            cycles = generator.random((count, 1)) + hz.cumsum(1) / rate_hz
            noise = generator.normal(0, np.sqrt(0.5), (*shape, 2)) @ [1, 1j]
            lines.append(np.sqrt(power / rate_hz) * np.exp(2j * np.pi * cycles) + noise)
        if walk:
            return walk_log_ratio(lines[0], power, walk)
        return steady_log_ratio(lines, power, _OVERSAMPLING * lines[-1].shape[1])

    return np.concatenate([batch(min(_BATCH, trials - done)) for done in range(0, trials, _BATCH)])


def share_found(log_ratios: np.ndarray, strips: float) -> float:
    """The threshold needs no empty trials, since P0(L > t) = E1[1/L; L > t]. An alarm in any strip counts."""
    strip_alarms = np.exp(-np.sort(log_ratios)[::-1]).cumsum() / len(log_ratios)
    quiet = (1 - CLIP_FALSE_ALARM) ** (1 / strips)
    missed = (np.sum(strip_alarms > 1 - quiet) + 0.5) / (len(log_ratios) + 1)
    return float(1 - missed * quiet ** (strips - 1))


def bound(case: str, trials: int, seed: int) -> dict[str, Any]:
    """With a 95% bootstrap interval, which includes the threshold's error."""
    (strip_hz, levels), harmonics = PLANS[case], CASES[case].get("harmonics", 1)
    # A comb's fundamentals span the octave that ends where its top harmonic leaves the band.
    strips = (BAND_HZ[1] - BAND_HZ[0] if harmonics == 1 else BAND_HZ[1] / harmonics / 2) / strip_hz
    generator = np.random.default_rng([seed, list(CASES).index(case)])
    ratios = [signal_trials(generator, case, strip_hz, level, trials) for level in levels]

    def crossing(rows: Sequence[np.ndarray]) -> float:
        low, high = (ndtri(share_found(row, strips)) for row in rows)
        return levels[0] + (levels[1] - levels[0]) * (ndtri(TARGET_PROBABILITY) - low) / (high - low)

    resampled = [crossing([generator.choice(row, trials) for row in ratios]) for _ in range(_RESAMPLES)]
    db_hz = np.round([crossing(ratios), *np.quantile(resampled, [0.025, 0.975])], 3).tolist()
    found = {f"{level:.2f}": round(share_found(row, strips), 4) for level, row in zip(levels, ratios, strict=True)}
    return {"db_hz": db_hz, "trials": trials, "found": found, "strip_hz": strip_hz, "seed": seed}


def measure(folder: Path, trials: int, seed: int) -> None:
    rows = (f'  "{case}": {json.dumps(bound(case, trials, seed))}' for case in PLANS)
    (folder / "bound.json").write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
