"""A noise floor that follows the data in time and frequency, and spectra divided by it.

The floor is a product of three factors: the segment's broad shape, each frame's level, and a slowly changing
fine shape. Each is an average across frequency that ignores narrow peaks, so a line never hides itself.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Complex, Float
from scipy.ndimage import maximum_filter1d, median_filter, rank_filter, uniform_filter1d

from jaxvb.signal.spectra import Grid, Spectra, analyse, synthesise

_LEVEL_BINS = 32  # a frame's level is measured in groups of 16 Hz
_LEVEL_KEPT = 24  # from the weakest bins of each group
_SHAPE_FRAMES = 16
_WIDE_BINS = 257
_CLIP = 5.0  # times the floor: what one cell may add to the fine shape
_CLICK = 20.0  # times the power of its second; Gaussian noise never gets there
_CLICK_CUTS = (_CLICK / 2, 3), (80.0, 9), (700.0, 27)  # power and samples: the band's edges make loud ones ring longer
_COMB_TEETH = 4  # in 20 Hz
_LEAST_DIRECTION = 0.1  # across channels, a direction with less of the noise than this is not amplified in full
_LEAST_COVERAGE = 0.05


@dataclass(frozen=True)
class Whitened:
    grid: Grid
    cells: Complex[np.ndarray, "channel frame bin"]  # in noise, the mean power is `coverage`
    floor: Float[np.ndarray, "channel frame bin"]
    density: float  # turns `floor` into squared sample units per Hz
    coverage: Float[np.ndarray, "channel frame"]
    power: Float[np.ndarray, "frame bin"]  # over all channels; its mean in noise is 1

    @cached_property
    def variance(self) -> float:
        """Of `power` in noise: 1 for one channel, and less for several that differ."""
        frames = self.power[self.coverage.max(axis=0) > 0.5]
        return min(1.0, 1.2 * float(np.median(frames.var(axis=0)))) if len(self.cells) > 1 and len(frames) > 4 else 1.0


def whiten(spectra: Spectra) -> Whitened:
    coverage = np.where(spectra.coverage > _LEAST_COVERAGE, spectra.coverage, 0)
    floor = np.ones(spectra.cells.shape, np.float32)
    cells = np.zeros_like(spectra.cells)
    total = np.zeros(floor.shape[1:], np.float32)
    for channel, weights in enumerate(coverage):
        if not weights.any():
            continue
        live = slice(None) if weights.all() else weights > 0
        least = spectra.least_power[channel, live, None] + np.float32(1e-30)
        raw, share = spectra.cells[channel], weights[live, None]
        power = np.square(np.abs(raw[live]))
        shape, typical = _broad_shape((power + least) / share)
        if (clicks := _clicks(raw, _click_shape(shape, typical))) is not None:
            raw = raw - clicks
            power = np.square(np.abs(raw[live]))
            shape, typical = _broad_shape((power + least) / share)
        estimate = np.maximum(_floor((power + least) / share, shape, typical), least)
        floor[channel, live] = estimate
        cells[channel, live] = raw[live] * (1 / np.sqrt(estimate))
        total[live] += power / estimate
    total /= np.maximum(coverage.sum(axis=0), _LEAST_COVERAGE)[:, None]
    return Whitened(spectra.grid, cells, floor, spectra.density, coverage, total)


def _typical(power: np.ndarray, axis: int) -> np.ndarray:
    """The mean of exponential values, through their logarithms, on which a few loud ones have little effect."""
    return np.exp(np.log(power).mean(axis=axis) + np.float32(np.euler_gamma))


def _broad_shape(power: Float[np.ndarray, "frame bin"]) -> tuple[np.ndarray, np.ndarray]:
    """The typical power in each bin, without and with its lines."""
    typical = _typical(power, axis=0)
    local = uniform_filter1d(np.log(median_filter(typical, 41, mode="nearest")), 5, mode="nearest")
    smooth = uniform_filter1d(local, _WIDE_BINS, mode="nearest")
    return np.exp(smooth + _significant(local - smooth, len(power) ** -0.5)), typical


def _click_shape(shape: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The power to divide by when looking for clicks. It hides loud lines, but not the comb of regular clicks."""
    peaks = np.where((typical > 3 * shape) & (typical >= maximum_filter1d(typical, 3)), typical, shape)
    comb = np.maximum(rank_filter(peaks, -_COMB_TEETH, 41, mode="reflect"), shape)
    return np.where(typical > 3 * comb, typical, shape)


def _clicks(cells: Complex[np.ndarray, "frame bin"], shape: np.ndarray) -> np.ndarray | None:
    """The part of the cells that comes from instants far louder than their second, if there are any.

    Cutting out a click costs a few milliseconds of sound, where turning down its frames would cost seconds.
    """
    rate_hz, scale = cells.shape[1] // 2, np.sqrt(shape)
    stream = synthesise(cells[None] * (1 / scale))[0]
    power = np.square(np.abs(stream)).reshape(-1, rate_hz)
    # The louder of a second and its neighbours, so that a rise in level is no click.
    level = maximum_filter1d(_typical(power[:, ::4] + np.float32(1e-20), axis=1), 3)[:, None]
    if not (power.max(axis=1, keepdims=True) > _CLICK * level).any():
        return None
    cut = np.zeros(len(stream), np.float32)
    for least, reach in _CLICK_CUTS:
        if (loud := (power > least * level).ravel()).any():
            np.maximum(cut, uniform_filter1d(maximum_filter1d(loud, 3 * reach), reach, output=np.float32), out=cut)
    return analyse(stream * cut, rate_hz) * scale


def _floor(power: Float[np.ndarray, "frame bin"], shape: np.ndarray, typical: np.ndarray) -> np.ndarray:
    flattened = power / shape
    # A very loud line and its sidelobes fill a whole group, so bins from nearby stand in for them.
    is_loud = typical > 3 * shape
    loud, quiet = np.flatnonzero(is_loud), np.flatnonzero(~is_loud)
    flattened[:, loud] = flattened[:, quiet.take(np.searchsorted(quiet, loud) + loud % 24 - 12, mode="clip")]
    floor = _frame_level(flattened)
    floor *= shape
    floor *= _fine_shape(power / floor)
    return floor


def _frame_level(power: np.ndarray) -> np.ndarray:
    groups = np.sort(power.reshape(len(power), -1, _LEVEL_BINS), axis=-1)
    # The maximum-likelihood mean of exponential values whose largest are censored.
    weights = np.zeros(_LEVEL_BINS, np.float32)
    weights[:_LEVEL_KEPT] = 1 / _LEVEL_KEPT
    weights[_LEVEL_KEPT - 1] += _LEVEL_BINS / _LEVEL_KEPT - 1
    local = np.log(np.einsum("fgb,b->fg", groups, weights))
    level = uniform_filter1d(local, 25, axis=1, mode="reflect")
    # Narrower averages count only where they differ by more than noise would make them.
    level += _significant(uniform_filter1d(local - level, 5, axis=1, mode="reflect"), 0.3)
    level += np.maximum(_significant(local - level, 0.65), 0)
    return np.exp(_interpolate(level.T, _LEVEL_BINS, power.shape[1]).T, order="C")


def _fine_shape(power: np.ndarray) -> np.ndarray:
    starts = np.arange(0, len(power), _SHAPE_FRAMES)
    clipped = np.minimum(power, _CLIP)
    sums = np.stack([clipped[start : start + _SHAPE_FRAMES].sum(axis=0) for start in starts])
    counts = np.diff(starts, append=len(power)).astype(np.float32)[:, None]
    sums, counts = (3 * uniform_filter1d(values, 3, axis=0, mode="constant") for values in (sums, counts))
    mean = sums / counts / np.float32(1 - np.exp(-_CLIP))
    spread = 1 / np.sqrt(counts)
    median = median_filter(np.pad(mean, ((0, 0), (8, 8)), "reflect").ravel(), 17).reshape(len(mean), -1)[:, 8:-8]
    mean = np.where(mean > median * (1 + 3.5 * spread), median, mean)
    # An error of 4% in the floor under a faint line costs half a dB, so the widest average that fits is used.
    shape = uniform_filter1d(mean, _WIDE_BINS)
    beside = (65 * uniform_filter1d(mean, 65) - 9 * uniform_filter1d(mean, 9)) / 56
    shape *= np.exp(_significant(np.log(beside / shape), 0.5 * spread))
    # A line makes a ripple too, but no troughs. So the troughs nearby say how much of a ripple is the floor's.
    ripple = np.log(uniform_filter1d(mean, 11) / shape)
    troughs = 2 * uniform_filter1d(np.square(np.minimum(ripple, 0) / (0.43 * spread)), 97)
    believed = np.maximum(1 - 2.2 / (troughs + 1e-6), 0) ** 0.5
    shape *= np.exp(believed * ripple + (1 - believed) * _significant(ripple, 3.5 * spread))
    return _interpolate(shape, _SHAPE_FRAMES, len(power))


def _significant(difference: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """`difference` where it is well over `scale`, and nearly 0 where it is under."""
    ratio = np.square(np.square(difference / scale))
    return difference * ratio / (1 + ratio)


def _interpolate(rows: np.ndarray, factor: int, length: int) -> np.ndarray:
    """Linear interpolation between rows that each stand for `factor` rows of the result."""
    padded = np.concatenate([rows[:1], rows, rows[-1:]])
    fraction = ((np.arange(factor, dtype=np.float32) + 0.5) / factor)[:, None]
    fine = padded[:-1, None] + fraction * np.diff(padded, axis=0)[:, None]
    return fine.reshape(-1, rows.shape[1])[factor // 2 : factor // 2 + length]


def limit_peaks(whitened: Whitened, ceiling: float) -> Complex[np.ndarray, "channel frame bin"]:
    """The cells with each peak scaled down to the power `ceiling`, and its sidelobes to below the noise.

    A loud instant then cannot pass for a faint lasting line, and long untapered windows leak nothing.
    """
    power = whitened.power
    frames, bins = np.divmod(np.flatnonzero(power > ceiling), power.shape[1])
    if not len(frames):
        return whitened.cells
    last = power.shape[1] - 1
    peaks = power[frames, bins]
    keep = (peaks >= power[frames, np.maximum(bins - 1, 0)]) & (peaks >= power[frames, np.minimum(bins + 1, last)])
    divisor = np.ones_like(power)
    for distance in range(64):
        gap = distance - 0.5
        leakage = 1 / ceiling if distance <= 2 else 10 / (np.pi * gap * (gap**2 - 1)) ** 2
        keep &= peaks * leakage > 1
        frames, bins, peaks, keep = frames[keep], bins[keep], peaks[keep], keep[keep]
        for beside in (np.maximum(bins - distance, 0), np.minimum(bins + distance, last)):
            divisor[frames, beside] = np.maximum(divisor[frames, beside], peaks * leakage)
    return whitened.cells * (1 / np.sqrt(divisor))


def independent_streams(
    cells: Complex[np.ndarray, "channel frame bin"], coverage: Float[np.ndarray, "channel frame"]
) -> tuple[Complex[np.ndarray, "channel time"], Float[np.ndarray, " group"]]:
    """Streams without the noise that channels share, and the share of power left in equal groups of bins.

    Two copies of one channel, or hydrophones close together, would otherwise count the same noise twice.
    """
    live = coverage.any(axis=1)
    cells = cells[live] if len(cells) > 1 else cells
    kept = np.ones(cells.shape[-1] // _LEVEL_BINS, np.float32)
    if len(cells) > 1:
        # The power that noise alone would have, so that a line only adds a strong direction and weakens no other.
        scale = np.sqrt(coverage[live].sum(axis=1))
        # Lasting lines stay out of the covariance, or they would cancel themselves.
        loudness = np.square(np.abs(cells)).sum(axis=(0, 1)) / coverage.sum()
        loudest_noise = 1.2 + 3 / scale.max()
        for group in range(len(kept)):
            part = cells[..., group * _LEVEL_BINS : (group + 1) * _LEVEL_BINS]
            snapshots = part.reshape(len(cells), -1)
            levels = loudness[group * _LEVEL_BINS : (group + 1) * _LEVEL_BINS]
            quiet = levels <= max(loudest_noise, np.median(levels))
            noise = snapshots if quiet.all() else part[..., quiet].reshape(len(cells), -1)
            covariance = noise @ noise.conj().T / np.float32(quiet.sum())
            values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
            transform = (vectors / np.sqrt(np.maximum(values, _LEAST_DIRECTION))) @ vectors.conj().T
            kept[group] = max(np.minimum(values / _LEAST_DIRECTION, 1).mean(), 1 / len(cells))
            mixed = (transform @ snapshots).reshape(part.shape)
            # Bins turned down around a loud line look like weak directions, but the rest must not be turned up.
            before, after = (np.square(np.abs(values)).sum(axis=(0, 1)) + 1e-20 for values in (part, mixed))
            part[:] = mixed / np.sqrt(max(np.median(after / before) / kept[group], 1))
    return synthesise(cells), kept
