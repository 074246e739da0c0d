"""The threshold (86): a quantile of scores without a target, and how well it is known."""

import numpy as np
import scipy.special
from jaxtyping import ArrayLike

from jaxvb.errors import InputError
from jaxvb.numerics.checks import require, require_single
from jaxvb.numerics.tails import MIN_EXCEEDANCES, tail_level

CONFIDENCE = 0.95
TAILS = np.array([1 - CONFIDENCE, 1 + CONFIDENCE]) / 2


def check_resolvable(false_alarm_probability: float, trials: int, key: str = "trials") -> None:
    """Refuse a false-alarm probability that this many scores cannot resolve."""
    require_single(false_alarm_probability=false_alarm_probability)
    require("false_alarm_probability", false_alarm_probability, lambda p: (p > 0) & (p < 1), "above 0 and below 1")
    needed = np.ceil(MIN_EXCEEDANCES / min(false_alarm_probability, 1 - false_alarm_probability) - 1e-6)
    if trials < needed:
        raise InputError(
            f"false_alarm_probability = {false_alarm_probability:g} needs at least {needed:,.0f} windows without a "
            f"target, so that {MIN_EXCEEDANCES} of them cross the threshold, but there are {trials:,}. "
            f"Raise {key}, or the probability."
        )


def find_threshold(scores: ArrayLike, false_alarm_probability: float = 0.01) -> float:
    """The threshold that independent `scores` of windows without a target exceed with this probability."""
    scores = np.ravel(scores)
    require("A calibration score", scores)
    check_resolvable(false_alarm_probability, len(scores), "their number")
    return tail_level(scores, false_alarm_probability * (len(scores) + 1))


def achieved_interval(false_alarm_probability: ArrayLike, trials: int) -> np.ndarray:
    """[low, high] of the true false-alarm probability of a threshold from `trials` scores: a beta law."""
    rank = np.asarray(false_alarm_probability) * (trials + 1)
    return np.array([scipy.special.betaincinv(rank, trials + 1 - rank, tail) for tail in TAILS])
