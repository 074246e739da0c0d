"""How far the noise on a path may stand above the floor. A path's power is divided by that before it must pass.

Each check compares the path's surroundings with what noise alone would give, so in plain noise it costs next to
nothing. `python -m experiments.recordings checks` measures what each one removes.
"""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import uniform_filter1d

from jaxvb.inference.tracking.tracks import around
from jaxvb.signal.spectra import BINS_PER_HZ
from jaxvb.signal.statistics import LOUD, SIGNIFICANT, standard_error, typical
from jaxvb.signal.whitening import Whitened

REACH = 28  # bins on each side of a path
_PART_S = 48  # about as long as the floor's fine shape holds
_SHOULDER_BINS = _TROUGH_BINS = 4  # 2 Hz: under half of the narrowest ridge that the floor leaves
_RESTLESS_PEAK = 30.0  # as for the search itself
_CROWD_NATS = 2.0  # noise passes this in about one bin in 200, so its mean stays near 1
_CROWD_BINS = 4000  # they give the mean to about 1%
_DEEPEST = 4.0  # real striations stand up to 6 dB over their mean, however deep the troughs between them
_HIGHEST_RIDGE = 1.5 * _DEEPEST  # a wide line that stands this high counts, whatever troughs lie around it

Profile = Float[np.ndarray, "... offset"]  # mean power beside a path, from -REACH to REACH bins
Check = Callable[[Profile, float, int], tuple[np.ndarray, np.ndarray]]  # a level, and its standard error


def shoulders(profile: Profile, rows: float, first: int) -> tuple[np.ndarray, np.ndarray]:
    """A hump of the noise lifts both sides of the path, from the `first` bin that the line leaves free."""
    bins = np.arange(first, first + _SHOULDER_BINS)
    left, right = (profile[..., REACH + side * bins].mean(axis=-1) for side in (-1, 1))
    # Nor does a hump have a gap on each side of the path, as close lines do.
    gaps = np.maximum(*(profile[..., REACH + side * np.arange(2, bins[-1])].min(axis=-1) for side in (-1, 1)))
    return np.minimum(_both_sides(left, right), 2 * LOUD * gaps), standard_error(2 * _SHOULDER_BINS * rows)


def low_floor(profile: Profile, rows: float, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Over minutes or many harmonics, a floor that is a few percent too low adds up to a line."""
    beside = np.delete(profile, slice(REACH - first, REACH + first + 1), axis=-1)
    quiet = beside <= np.median(beside, axis=-1, keepdims=True) * (1 + SIGNIFICANT * standard_error(rows))
    return (beside * quiet).sum(axis=-1) / quiet.sum(axis=-1), standard_error(beside.shape[-1] * rows)


def troughs(profile: Profile, rows: float, first: int) -> tuple[np.ndarray, np.ndarray]:
    """A striation has troughs beside it, about as deep as it is high. A line has none."""
    near = uniform_filter1d(profile[..., REACH // 2 : -(REACH // 2)], _TROUGH_BINS, mode="nearest")
    error = standard_error(_TROUGH_BINS * rows)
    # The lowest of about 10 independent values lies 1.5 standard errors down.
    return 1 / np.maximum(near.min(axis=-1) + 1.5 * error, 1 / _DEEPEST), error


CHECKS: dict[str, Check] = {"shoulders": shoulders, "low floor": low_floor, "troughs": troughs}


def noise_levels(
    whitened: Whitened,
    seconds: np.ndarray,
    bins: Int[np.ndarray, "line second"],
    first: int,
    checks: list[Check],
) -> Float[np.ndarray, "line second"]:
    """For paths that move together: from each one's surroundings and from their mean, in parts and as a whole."""
    levels, parts = np.ones(bins.shape), _parts(whitened, seconds)
    if not parts or not checks:
        return levels
    sums = np.stack([around(whitened.power, seconds[part], bins[:, part], REACH).sum(axis=1) for part in parts])
    counts = np.array([len(part) for part in parts])

    def highest(profiles: np.ndarray, rows: float, errors: int) -> np.ndarray:
        found = (check(profiles, rows / whitened.variance, first) for check in checks)
        return np.max([level - errors * error for level, error in found], axis=0)

    def level(profiles: np.ndarray, rows: float) -> np.ndarray:
        if len(bins) == 1:
            return highest(profiles, rows, 1)
        # Clipped, since a few of a comb's lines lie beside other sources' lines.
        shared = np.minimum(profiles, LOUD * (np.median(profiles) + 1)).mean(axis=-2, keepdims=True)
        # Each line alone gets two standard errors, as so many small discounts would add up.
        return np.maximum(highest(profiles, rows, 2), highest(shared, rows * len(bins), 1))

    np.maximum(levels, level(sums.sum(axis=0) / counts.sum(), counts.sum())[:, None], out=levels)
    if len(parts) > 1:
        for part, found in zip(parts, level(sums / counts[:, None, None], counts.mean()), strict=True):
            levels[:, part] = np.maximum(levels[:, part], found[:, None])
    return levels


def passing_ridges(
    whitened: Whitened, seconds: np.ndarray, bins: Int[np.ndarray, "line second"], first: int
) -> Float[np.ndarray, "line second"]:
    """`shoulders` from moment to moment, for striations that sweep across a path faster than the floor follows."""
    near = np.minimum(around(whitened.power, seconds, bins, REACH // 2), 3 * LOUD)
    count = REACH // 2 + 1 - first
    left, right = (uniform_filter1d(side.mean(axis=-1), 3) for side in (near[..., :count], near[..., -count:]))
    return _both_sides(left, right) - 1.5 * standard_error(2 * count * 3 / whitened.variance)


def _both_sides(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Their mean, unless a neighbouring line lifts only one."""
    return np.minimum((left + right) / 2, 1.5 * np.minimum(left, right))


def restlessness(
    power: Float[np.ndarray, "frame bin"], seconds: np.ndarray, bins: Int[np.ndarray, "line second"]
) -> Float[np.ndarray, "line second"]:
    """The level of Gaussian noise whose peaks would be as high as most bins' are, around each path.

    Flow noise and calls come in bursts, of which only the plainest can be turned down one by one.
    """
    levels, possible = np.ones(bins.shape), np.linspace(1, 10, 40)
    for part in np.array_split(np.arange(len(seconds)), round(len(seconds) / 2 / _PART_S) or 1):
        middle = int(seconds[part].mean())
        frames = np.arange(max(middle - _PART_S, 0), min(middle + _PART_S, len(power)))
        # A moving line visits most bins itself, but seen along its own course it stays in a few.
        near = around(power, frames, bins.take(frames - seconds[0], axis=1, mode="clip"), REACH // 2)
        near *= typical(near[:, ::4] + np.float32(1e-6), axis=1)[:, None] < 2 * LOUD  # a lasting line is no burst
        excess = np.median(np.clip(near - LOUD, 0, _RESTLESS_PEAK).mean(axis=1), axis=-1, keepdims=True)
        levels[:, part] = np.interp(excess, possible * np.exp(-LOUD / possible), possible) - len(frames) ** -0.5
    # A burst lifts successive frames alike, so its peaks add up as those of noise at the square of this level would.
    return np.square(np.maximum(levels, 1))


def ridge_levels(whitened: Whitened, seconds: np.ndarray, bins: np.ndarray, width_hz: float) -> np.ndarray:
    """`troughs` and `shoulders` for a wide line, on its own scale and against the background."""
    size = math.ceil(width_hz * BINS_PER_HZ / 2)
    reach = max(2 * REACH, 6 * size)
    near, levels = around(whitened.broad_power, seconds, bins, reach), np.ones(len(seconds))
    for part in _parts(whitened, seconds):
        profile = uniform_filter1d(near[part].mean(axis=0), size, mode="nearest")
        depth = math.sqrt(profile[:reach].min() * profile[reach:].min())
        depth = max(depth + 2 * standard_error(size * len(part) / whitened.variance), LOUD / _HIGHEST_RIDGE)
        # One to two widths away, where a line has fallen by 10 dB or more. Only speckle on a broader ridge has not.
        beside = min(profile[reach + side * np.arange(2 * size, 4 * size)].mean() for side in (-1, 1))
        levels[part[0] : part[-1] + 1] = max(1, 1 / depth, beside)
    return levels


def _parts(whitened: Whitened, seconds: np.ndarray) -> list[np.ndarray]:
    """The places of the seconds that hold sound, in parts of about `_PART_S`."""
    live = np.flatnonzero(whitened.coverage[:, seconds].max(axis=0) > 0.5)
    return np.array_split(live, round(len(live) / _PART_S) or 1) if len(live) else []


def crowding(factors: Float[np.ndarray, "block bin"], searched: np.ndarray) -> Float[np.ndarray, "block 1"]:
    """The nats by which a bin taken at random favours a line, in each block.

    In noise a Bayes factor has a mean of 1. Where restless noise raises that mean, any comb would gain from each of
    its harmonics. A bin counts for no more than `_CROWD_NATS`, so that a few real lines are no crowd.
    """
    sample = factors.take(np.flatnonzero(searched)[:: max(1, np.count_nonzero(searched) // _CROWD_BINS)], axis=1)
    return np.log(np.maximum(np.exp(np.minimum(sample, _CROWD_NATS)).mean(axis=1, keepdims=True), 1))
