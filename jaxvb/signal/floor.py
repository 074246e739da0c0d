"""The noise under narrow lines, and the smoother background under wide ones.

The floor is a product of three factors: the segment's broad shape, each frame's level, and a slowly changing
fine shape. Each is an average across frequency that ignores narrow peaks, so a line never hides itself. An error of
4% in the floor under a faint line costs half a dB, so each starts from a wide average, and follows a narrower one
only where that differs by more than noise would make it.
"""

import numpy as np
import scipy.special
from jaxtyping import Float
from scipy.ndimage import grey_opening, median_filter, uniform_filter1d

from jaxvb.signal.statistics import CELLS_PER_LOOK, LOUD, SIGNIFICANT, if_significant, standard_error, typical

SHAPE_BINS = 41  # 20 Hz: a median over them still ignores a comb whose lines are 3 Hz apart
GROUP_BINS = 32  # a frame's level is measured in groups of 16 Hz
_KEPT_BINS = 24  # the weakest of each group, which leaves room for two lines' main lobes
_SHAPE_FRAMES = 16
_WIDE_BINS = 257  # over a minute, they give the floor to 1%
_LINE_BINS = 9  # a line's main lobe and its wander
_RIPPLE_BINS = 11  # the narrowest ridge that the floor follows
_CLIP = 5.0  # times the floor: what one cell may add to the fine shape. Under 1% of noise is louder
POOL_BINS = 8  # the background has one value for each 4 Hz
_BACKGROUND_POOLS = 17  # 68 Hz: a line 10 Hz wide fills a third of them, skirts and all


def broad_shape(power: Float[np.ndarray, "frame bin"]) -> tuple[np.ndarray, np.ndarray]:
    """The typical power in each bin, without and with its lines."""
    with_lines = typical(power, axis=0)
    local = uniform_filter1d(np.log(median_filter(with_lines, SHAPE_BINS, mode="nearest")), 5, mode="nearest")
    smooth = uniform_filter1d(local, _WIDE_BINS, mode="nearest")
    # The logarithm of an exponential value has a spread of π/√6, and a median that of √(π/2) means.
    error = np.float32(np.pi / 6**0.5 * (np.pi / 2) ** 0.5) * standard_error(len(power) * SHAPE_BINS)
    return np.exp(smooth + if_significant(local - smooth, error)), with_lines


def noise_floor(power: Float[np.ndarray, "frame bin"], shape: np.ndarray, with_lines: np.ndarray) -> np.ndarray:
    flattened = power / shape
    # A very loud line and its sidelobes fill a whole group, so bins from nearby stand in for them.
    is_loud = with_lines > LOUD * shape
    loud, quiet = np.flatnonzero(is_loud), np.flatnonzero(~is_loud)
    nearby = np.searchsorted(quiet, loud) + loud % _KEPT_BINS - _KEPT_BINS // 2
    flattened[:, loud] = flattened[:, quiet.take(nearby, mode="clip")]
    floor = _frame_level(flattened)
    floor *= shape
    floor *= _fine_shape(power / floor)
    # Loud lines 3 or 4 Hz apart fill most bins, and so every average. Only the troughs between them are noise.
    troughs = median_filter(grey_opening(with_lines, _LINE_BINS), SHAPE_BINS, mode="nearest")
    if (excess := typical(floor[::4], axis=0) / np.float32(np.exp(np.euler_gamma) * LOUD) / troughs).max() > 1:
        floor /= np.maximum(excess, 1)
    return floor


def _frame_level(power: np.ndarray) -> np.ndarray:
    groups = np.sort(power.reshape(len(power), -1, GROUP_BINS), axis=-1)
    # The maximum-likelihood mean of exponential values whose largest are censored.
    weights = np.zeros(GROUP_BINS, np.float32)
    weights[:_KEPT_BINS] = 1 / _KEPT_BINS
    weights[_KEPT_BINS - 1] += GROUP_BINS / _KEPT_BINS - 1
    local = np.log(np.einsum("fgb,b->fg", groups, weights))
    level = uniform_filter1d(local, 25, axis=1, mode="reflect")
    level += if_significant(uniform_filter1d(local - level, 5, axis=1, mode="reflect"), standard_error(5 * GROUP_BINS))
    level += np.maximum(if_significant(local - level, standard_error(GROUP_BINS)), 0)
    return np.exp(_interpolate(level.T, GROUP_BINS, power.shape[1]).T, order="C")


def _fine_shape(power: np.ndarray) -> np.ndarray:
    starts = np.arange(0, len(power), _SHAPE_FRAMES)
    clipped = np.minimum(power, _CLIP)
    sums = np.stack([clipped[start : start + _SHAPE_FRAMES].sum(axis=0) for start in starts])
    frames = np.diff(starts, append=len(power)).astype(np.float32)[:, None]
    sums, frames = (3 * uniform_filter1d(values, 3, axis=0, mode="constant") for values in (sums, frames))
    mean = sums / frames / np.float32(1 - np.exp(-_CLIP))
    median = _running_median(mean, 2 * _LINE_BINS - 1)
    mean = np.where(mean > median * (1 + SIGNIFICANT * standard_error(frames)), median, mean)
    shape = uniform_filter1d(mean, _WIDE_BINS)
    outer = _WIDE_BINS // 4 + 1
    beside = outer * uniform_filter1d(mean, outer) - _LINE_BINS * uniform_filter1d(mean, _LINE_BINS)
    beside /= outer - _LINE_BINS
    shape *= np.exp(if_significant(np.log(beside / shape), standard_error(frames * (outer - _LINE_BINS))))
    # A line makes a ripple too, but no troughs. So the troughs nearby say how much of a ripple is the floor's.
    ripple, error = np.log(uniform_filter1d(mean, _RIPPLE_BINS) / shape), standard_error(frames * _RIPPLE_BINS)
    troughs = 2 * uniform_filter1d(np.square(np.minimum(ripple, 0) / error), 9 * _RIPPLE_BINS)
    # In noise, `troughs` is 1 with a spread of 0.6, so twice that spread is not believed. Nor is a lone hump, until it
    # stands so high that it is searched as a wide line.
    believed = np.maximum(1 - 2.2 / (troughs + 1e-6), 0) ** 0.5
    shape *= np.exp(believed * ripple + (1 - believed) * if_significant(ripple, 3 * error))
    return _interpolate(shape, _SHAPE_FRAMES, len(power))


def background(power: Float[np.ndarray, "frame bin"], frequencies_hz: np.ndarray) -> Float[np.ndarray, "frame pool"]:
    """Each frame's level, with the peaks that could be wide lines taken out. A median follows slopes and steps."""
    pools = power.reshape(len(power), -1, POOL_BINS) @ np.full(POOL_BINS, 1 / POOL_BINS, np.float32)
    looks = POOL_BINS / CELLS_PER_LOOK
    # Lines may be wider in proportion above 1 kHz. A band holds at most a few octaves of that.
    octaves = np.ceil(np.log2(np.maximum(np.abs(frequencies_hz[::POOL_BINS]) / 1400, 1))).astype(int)
    level = np.empty_like(pools)
    for octave in np.unique(octaves):
        size = min((_BACKGROUND_POOLS << octave) | 1, pools.shape[1] | 1)
        median = _running_median(pools, size) * np.float32(looks / scipy.special.gammaincinv(looks, 0.5))
        # A mean of the pools that are not loud is less noisy than their median, and loud ones do not move it.
        ratio = pools / median
        quiet = (ratio < LOUD).astype(np.float32)
        mean = (uniform_filter1d(ratio * quiet, size) + 1e-3) / (uniform_filter1d(quiet, size) + 1e-3)
        median *= mean
        # Under ridges two thirds of its width apart, a running median dips where it should peak.
        level[:, octaves == octave] = np.maximum(median, np.exp(uniform_filter1d(np.log(median), size)))[
            :, octaves == octave
        ]
    return level


def spread_pools(pools: Float[np.ndarray, "frame pool"]) -> Float[np.ndarray, "frame bin"]:
    return np.repeat(pools, POOL_BINS, axis=-1)


def _running_median(rows: np.ndarray, size: int) -> np.ndarray:
    """Along each row. SciPy's filter is far quicker on one long row."""
    half = size // 2
    padded = np.pad(rows, ((0, 0), (half, half)), "reflect")
    return median_filter(padded.ravel(), size).reshape(padded.shape)[:, half:-half]


def _interpolate(rows: np.ndarray, factor: int, length: int) -> np.ndarray:
    """Linear interpolation between rows that each stand for `factor` rows of the result."""
    padded = np.concatenate([rows[:1], rows, rows[-1:]])
    fraction = ((np.arange(factor, dtype=np.float32) + 0.5) / factor)[:, None]
    fine = padded[:-1, None] + fraction * np.diff(padded, axis=0)[:, None]
    return fine.reshape(-1, rows.shape[1])[factor // 2 : factor // 2 + length]
