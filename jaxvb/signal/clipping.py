"""Whether clipped sound can be searched.

Clipped noise makes only more noise, and noise also smooths the clipper that tones go through. Tones that carry much
of the power still get harmonics and intermodulation products. So we predict those, as the mean of clip(tones + noise)
over Gaussian noise, and compare them with the noise floor at their own frequencies.
"""

import numpy as np
import scipy.fft
from scipy.special import ndtr

_FAINTEST_LINE_HZ = 10 ** (-12 / 10)  # −12 dB-Hz: no search finds a line this faint on one channel
_MOST_CLIPPED_SHARE = 0.9
_TONE = 12.0  # times the floor
_OWN_SHARE = 1e-3  # a product this far below a line at its own frequency only changes that line's level a little
_FLOOR_BINS = 32
_LEVELS = 129  # at which the smoothed clipper is computed


def piles_up(samples: np.ndarray, extreme: float) -> bool:
    """Whether far more samples sit at `extreme` than at the next level. Coarse quantising does not do that."""
    distances, span = np.abs(samples.astype(float) - extreme), float(samples.max()) - float(samples.min())
    rounding = 1e-6 * span  # in which the repeated samples of a periodic sound may differ
    count = np.count_nonzero(distances == 0)
    if count < 5 or not span:
        return False
    others = distances[distances > rounding]
    at_next, near = np.count_nonzero(others <= others.min() + rounding), np.count_nonzero(others < 1e-3 * span)
    # A pure tone spends more time near its crest than on it.
    return bool(count > max(4 * at_next, near))


def clipping_gain(
    samples: np.ndarray, top: float | None, bottom: float | None, duration_s: float, channels: int
) -> float | None:
    """The gain that gives lines their level back, or None if the clipping could make lines of its own.

    `top` and `bottom` are the values at which the samples clip, if they do on that side.
    """
    values = samples.astype(float)
    share = sum(np.count_nonzero(values == rail) for rail in (top, bottom) if rail is not None) / len(values)
    if share > _MOST_CLIPPED_SHARE or len(values) < 2 * _FLOOR_BINS:
        return None
    mean, deviation = values.mean(), values.std()
    rails = [(sign, sign * (rail - mean) / deviation) for sign, rail in ((1, top), (-1, bottom)) if rail is not None]
    window = np.square(np.sin(np.pi * np.arange(len(values), dtype=np.float32) / len(values)))
    spectrum = scipy.fft.rfft(((values - mean) / deviation).astype(np.float32) * window)
    power = np.square(np.abs(spectrum))
    floor = _floor(power)
    is_tone = np.convolve(power > _TONE * floor, np.ones(5), "same") > 0
    gain = 1 / (1 - share)  # a clipper passes a small change only while it is not at a rail
    if not is_tone.any():
        return gain

    tones = gain * scipy.fft.irfft(spectrum * is_tone, len(values)) / np.maximum(window, 0.1)
    distortion = _mean_distortion(tones, window, rails, share)
    # The window is squared to hide the ends, where the tones are poorly known.
    products = np.square(np.abs(scipy.fft.rfft(distortion * np.square(window)))) * (0.5 / 0.375) ** 2
    # The products are alike on all channels, whose powers add.
    allowed = floor * (_FAINTEST_LINE_HZ * duration_s / 1.5 / channels**0.5)
    allowed += _OWN_SHARE * np.convolve(power * is_tone, np.ones(7), "same")
    return gain if (products <= allowed)[3:].all() else None


def _floor(power: np.ndarray) -> np.ndarray:
    groups = power[: len(power) // _FLOOR_BINS * _FLOOR_BINS].reshape(-1, _FLOOR_BINS)
    levels = np.log(np.sort(groups, axis=1)[:, _FLOOR_BINS // 2] / np.log(2) + 1e-20)
    return np.exp(np.interp(np.arange(len(power)), (np.arange(len(groups)) + 0.5) * _FLOOR_BINS, levels))


def _mean_distortion(
    tones: np.ndarray, weights: np.ndarray, rails: list[tuple[int, float]], share: float
) -> np.ndarray:
    """What clipping adds to the tones on average, less the part that only scales them.

    The noise is as strong as it must be for this `share` of the samples to clip. Each rail is a sign and a distance.
    """
    levels = np.linspace(tones.min(), tones.max(), _LEVELS)
    step = levels[1] - levels[0]
    nearest = np.rint((tones - levels[0]) / step).astype(int)
    time_at = np.bincount(nearest, weights, _LEVELS) / weights.sum()
    deviations = np.geomspace(0.003, 30, 200)[:, None]
    shares = sum(ndtr((sign * levels - distance) / deviations) for sign, distance in rails) @ time_at
    deviation = deviations[np.abs(shares - share).argmin(), 0]
    # A fine table, since the corners of a coarse one would make products of their own.
    levels = np.linspace(levels[0], levels[-1], 16 * _LEVELS)
    lost = np.zeros(len(levels))
    for sign, distance in rails:
        excess = (sign * levels - distance) / deviation
        lost += sign * deviation * (excess * ndtr(excess) + np.exp(-np.square(excess) / 2) / np.sqrt(2 * np.pi))
    distortion = np.interp(tones, levels, lost)
    distortion -= np.average(distortion, weights=weights)
    return distortion - tones * (np.sum(weights * tones * distortion) / np.sum(weights * np.square(tones)))
