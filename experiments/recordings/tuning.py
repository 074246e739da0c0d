"""Each baseline's best options for each case, found on trials that no result uses."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.stats

from experiments.recordings.cases import CLIP_FALSE_ALARM, Clips
from experiments.recordings.columns import OPTIONS_FILE, Column, make_column, read_options
from experiments.recordings.sensitivity import pilot_level, start_level

SEED = 2**30
_SECONDS = (0.0625, 0.09375, 0.125, 0.1875, 0.25, 0.375, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
LADDERS: dict[str, Sequence[Any]] = {
    "window_s": _SECONDS,
    "frame_s": _SECONDS,
    "move_cost": (0, 0.0625, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32),
    "taper": ("none", "sine", "hann"),
}
# A line crosses more of a longer frame's finer bins, so the best cost of moving falls as the frame grows.
_MOVES = [*({key: 1} for key in LADDERS), {"frame_s": 1, "move_cost": -1}]
_EASING_DB = 0.5  # below the 90% point, where misses are common enough to rank options by


def _moved(options: dict[str, Any], move: dict[str, int], sign: int) -> dict[str, Any] | None:
    rungs = {key: LADDERS[key].index(options[key]) + sign * step for key, step in move.items() if key in options}
    if rungs.keys() != move.keys() or not all(0 <= rung < len(LADDERS[key]) for key, rung in rungs.items()):
        return None
    return options | {key: LADDERS[key][rung] for key, rung in rungs.items()}


def climb(merit: Callable[..., float], options: dict[str, Any]) -> dict[str, Any]:
    """Move to a neighbouring rung of the ladders, for as long as that helps."""
    merit = cache(merit)
    while True:
        neighbours = filter(None, (_moved(options, move, sign) for move in _MOVES for sign in (-1, 1)))
        better = next((each for each in neighbours if merit(**each) > merit(**options)), None)
        if better is None:
            return options
        options = better


def tune(names: Sequence[str], cases: Sequence[str], trials: int) -> None:
    """Climb from the stored options, and store the result. All options see the same clips."""
    stored, empty = read_options(), list(Clips(SEED)(trials))

    @cache
    def threshold(column: Column) -> float:
        # Scores are maxima, so Gumbel's law places the threshold far better than a quantile of so few could.
        return scipy.stats.gumbel_r.isf(CLIP_FALSE_ALARM, *scipy.stats.gumbel_r.fit(column(empty).astype(float)))

    def best(name: str, case: str) -> dict[str, Any]:
        clips, first = Clips(SEED, case), make_column(name, **stored[case][name])
        level = pilot_level(first, threshold(first), clips, start_level(case)) - _EASING_DB
        present = list(clips(trials, level))

        def merit(**options: Any) -> float:
            column = make_column(name, **options)
            found = np.sum(column(present) > threshold(column))
            print(f"{case}, {name} {options}: {found} of {trials} at {level:.1f} dB-Hz", flush=True)
            return found

        return climb(merit, stored[case][name])

    for case in cases:
        stored[case] |= {name: best(name, case) for name in names if name in stored[case]}
        OPTIONS_FILE.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")
