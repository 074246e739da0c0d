"""The level of each line, in dB-Hz, at which 90% of sources are found, with a false alarm in 1% of clips."""

import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

import jaxvb
from experiments.recordings.cases import CASES, CLIP_FALSE_ALARM, CLIP_S, RATE_HZ, Clips, read_ambient
from experiments.recordings.columns import BASELINES, OURS, Column, make_column, read_options
from jaxvb.evaluation import metrics

MEASURED = Path(__file__).with_name("measured")
# These only steer trials towards the 90% point.
_PROBITS_PER_DB = 0.7
_MAX_CLIMB = 20
_PILOT_ROUNDS = 5
_STEP_DB = 1.0
_MAX_LEVELS = 6


def pilot_level(column: Column, threshold: float, clips: Clips, start_db_hz: float, count: int = 32) -> float:
    """Roughly the 90% point: a quick climb until most sources are found, and then ever shorter steps towards it."""

    def found(count: int, level: float) -> float:
        return ((column(clips(count, level)) > threshold).sum() + 0.5) / (count + 1)

    climb = start_db_hz + _STEP_DB * np.arange(_MAX_CLIMB)
    level = next((level for level in climb if found(8, level) > 0.6), climb[-1])
    for number in range(_PILOT_ROUNDS):
        shortfall = ndtri(metrics.TARGET_PROBABILITY) - ndtri(found(count, level))
        level += shortfall / _PROBITS_PER_DB / max(number, 1)
    return float(level)


def level90(column: Column, calibration: np.ndarray, clips: Clips, start_db_hz: float, trials: int) -> dict[str, Any]:
    """From `trials` fresh clips at each of two levels, and at more until the interval lies between them."""
    threshold = jaxvb.find_threshold(calibration, CLIP_FALSE_ALARM)
    middle = pilot_level(column, threshold, clips, start_db_hz, min(32, trials))
    wanted, scores = [middle - _STEP_DB / 2, middle + _STEP_DB / 2], {}
    while wanted and len(scores) < _MAX_LEVELS:
        scores |= {level: column(clips(trials, level)) for level in wanted}
        levels = np.array(sorted(scores))
        present = np.array([scores[level] for level in levels])
        replicates = metrics.snr90_replicates(levels, calibration, present, CLIP_FALSE_ALARM)
        interval = metrics.snr90_interval(replicates, levels)
        wanted = (levels[[0, -1]] + [-_STEP_DB, _STEP_DB])[np.isinf(interval[1:])].tolist()
    hits = {f"{level:.2f}": int(count) for level, count in zip(levels, (present > threshold).sum(1), strict=True)}
    return {"db_hz": interval.round(3).tolist(), "trials": trials, "hits": hits}


def start_level(case: str) -> float:
    """A little less than any method needs, since the pilot climbs faster than it can fall."""
    return -5 - 7 * math.log10(CASES[case].get("harmonics", 1))


def measure(
    names: Sequence[str], cases: Sequence[str], folder: Path, trials: int, empty: int, seed: int, ambient: Path | None
) -> None:
    """Replace these cells in `folder`, which has a file for each column, so that columns can run side by side."""
    sound, options = read_ambient(ambient) if ambient else None, read_options()

    @cache
    def calibrate(column: Column, own_threshold: bool) -> tuple[np.ndarray, dict[str, list[int]]]:
        """Scores that set the threshold, and [alarms, clips] in empty clips that played no part in it."""
        scores, alarms = column(Clips(seed)(empty)), {}
        if own_threshold:
            # Its scores are decisions already, so the threshold lies between them and has no error.
            scores, alarms = np.full(round(10 / CLIP_FALSE_ALARM), 0.5), {"white": [int(scores.sum()), empty]}
        if sound is not None:
            clips = sound[: len(sound) - len(sound) % (CLIP_S * RATE_HZ)].reshape(-1, CLIP_S * RATE_HZ)
            raised = column([(clips / clips.std(1, keepdims=True), None)]) > jaxvb.find_threshold(
                scores, CLIP_FALSE_ALARM
            )
            alarms["ambient"] = [int(raised.sum()), len(clips)]
        return scores, alarms

    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        for case in (case for case in cases if name in OURS or name in options[case]):
            chosen = options[case].get(name, {})
            column = make_column(name, **chosen)
            calibration, alarms = calibrate(column, name == "detect")
            cell = level90(column, calibration, Clips(seed, case, sound), start_level(case), trials)
            cell |= {"options": chosen, "seed": seed, "empty_clips": empty, "alarms": alarms}
            print(name, case, json.dumps(cell), flush=True)
            rows = (f'  "{key}": {json.dumps(value)}' for key, value in (_read(folder, name) | {case: cell}).items())
            (folder / f"{name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


def _read(folder: Path, name: str) -> dict[str, dict[str, Any]]:
    path = folder / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def table(folder: Path) -> str:
    """Every cell in `folder`. A lead's two errors add as if independent, and a positive lead is ours."""
    stored = {name: _read(folder, name) for name in (*OURS, *BASELINES)}
    bounds = {case: cell["db_hz"] for case, cell in _read(folder, "bound").items()}
    bounds = {case: (db, max(db - low, high - db)) for case, (db, low, high) in bounds.items()}
    headings = ["Case", *(f"`{name}`" for name in stored), *(f"Lead of `{name}`" for name in OURS), "Bound"]
    rows = [headings, ["---"] * len(headings)]
    for case in CASES:
        intervals = {name: cells[case]["db_hz"] for name, cells in stored.items() if case in cells}
        levels = {name: (db, max(db - low, high - db)) for name, (db, low, high) in intervals.items()}
        best = min(
            (levels[name] for name in BASELINES if name in levels and np.isfinite(levels[name][0])), default=None
        )
        leads = [
            (best[0] - levels[name][0], math.hypot(best[1], levels[name][1])) if best and name in levels else None
            for name in OURS
        ]
        rows.append([case, *(_text(cell) for cell in (*map(levels.get, stored), *leads, bounds.get(case)))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(cell: tuple[float, float] | None) -> str:
    if cell is None:
        return ""
    return "not reached" if math.isnan(cell[0]) else f"{cell[0]:.1f} ± {cell[1]:.2f}".replace("-", "−")
