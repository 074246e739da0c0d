"""Thresholds for rates of false alarms too low to count."""

import numpy as np


def tail_level(scores: np.ndarray, expected: float, top: int) -> float:
    """The level that `expected` of these noise scores would pass, by an exponential tail through the `top` ones."""
    ordered = np.sort(scores)[::-1]
    if expected >= 10:
        return float(ordered[min(int(expected), len(ordered) - 1)])
    top = min(top, len(ordered) - 1)
    return float(ordered[top] + (ordered[:top] - ordered[top]).mean() * np.log(top / expected))
