"""The level that scores of noise pass at a given rate: counted where there are enough, and extrapolated beyond."""

import numpy as np
from numpy.typing import ArrayLike

MIN_EXCEEDANCES = 10  # with fewer, the true rate could be off by more than a factor of two
_TAIL_SCORES = 100  # they give the tail's slope to 10%


def upper_quantile(ordered: np.ndarray, probability: ArrayLike) -> np.ndarray:
    """The level that a new score exceeds with this probability, from scores in rising order.

    A new score exceeds the k-th largest of n with probability k / (n + 1), whatever their distribution.
    """
    position = np.clip((1 - np.asarray(probability)) * (len(ordered) + 1) - 1, 0, len(ordered) - 1)
    below = np.minimum(position.astype(int), len(ordered) - 2)
    low, high = ordered[below].astype(float), ordered[below + 1].astype(float)
    return low + (position - below) * (high - low)


def exponential_tail(scores: np.ndarray, top: int = _TAIL_SCORES) -> tuple[float, float]:
    """The offset and scale by which exp(-x) of as many new scores would pass `offset + scale * x`."""
    ordered = np.sort(scores)[::-1]
    top = min(top, len(ordered) - 1)
    scale = float((ordered[:top] - ordered[top]).mean())
    return float(ordered[top] + scale * np.log(top)), scale


def tail_level(scores: np.ndarray, expected: float, top: int = _TAIL_SCORES) -> float:
    """The level that `expected` of as many new scores would pass."""
    if expected >= MIN_EXCEEDANCES - 1e-6:
        return float(upper_quantile(np.sort(scores), expected / (len(scores) + 1)))
    offset, scale = exponential_tail(scores, top)
    return float(offset - scale * np.log(expected))
