"""Noise models fitted to a spectrum or to signal-absent samples, on the host and in float64."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import irfft

from jaxvb.errors import InputError
from jaxvb.model.noise import AutoregressiveNoise
from jaxvb.numerics.checks import number_array, numbers, require, require_count, require_positive

MAX_ORDER = 512
_FLOOR = 1e-9  # of the mean density: float32 cannot whiten a wider range
_GRID = 2**15


def spectrum_noise(frequencies_hz: ArrayLike, levels_db: ArrayLike, rate_hz: float) -> AutoregressiveNoise:
    """Noise with a one-sided power density of `levels_db`, in dB re 1 unit²/Hz.

    Levels are joined by straight lines, and stay constant outside the frequencies given. Complex noise has
    the same density at negative frequencies. The variance is the integral from 0 to rate_hz / 2.
    """
    frequencies, levels = numbers("frequencies_hz", frequencies_hz), numbers("levels_db", levels_db)
    if frequencies.ndim != 1 or frequencies.shape != levels.shape or frequencies.size == 0:
        raise InputError(
            f"The noise spectrum has {frequencies.size} frequencies and {levels.size} levels; give one level for each."
        )
    require("The noise spectrum's frequencies_hz", frequencies, lambda values: values >= 0, "zero or more")
    require("The noise spectrum's levels_db", levels, lambda values: np.abs(values) <= 600, "in decibels, within ±600")
    require_positive("rate_hz", rate_hz)
    order = np.argsort(frequencies)
    density = 10 ** (np.interp(np.linspace(0, rate_hz / 2, _GRID + 1), frequencies[order], levels[order]) / 10)
    return _fit(density * rate_hz / 2, MAX_ORDER, cost_per_order=1e-7)


def estimate_noise(samples: ArrayLike, max_order: int = MAX_ORDER) -> AutoregressiveNoise:
    """The level and colour of signal-absent `samples` [..., time], real or complex.

    Leading axes (windows, receivers) are averaged. The order is chosen by Akaike's criterion. For complex
    samples the fit is to the positive frequencies, where the detectors look.
    """
    from scipy.signal import welch  # slow to import, and only needed here

    values = np.atleast_1d(number_array("samples", samples))
    require_count("max_order", max_order, at_least=0)
    require("The noise samples", np.abs(values))
    if values.shape[-1] < 16 or not values.size:
        raise InputError(f"The noise samples have shape {values.shape}; give at least 16 along the last axis.")
    length = min(values.shape[-1], 8 * MAX_ORDER) // 2 * 2
    rows = values.reshape(-1, values.shape[-1])
    density = np.zeros(length // 2 + 1)
    for part in np.array_split(rows, min(len(rows), 1 + rows.size // 2**20)):
        precise = part.astype(np.result_type(part, np.float64))
        spectra = welch(precise, nperseg=length, detrend=False, return_onesided=False)[1]
        density += spectra[:, : length // 2 + 1].sum(0) / len(rows)
    if not density.any():
        raise InputError("The noise samples are all zero; give a stretch of real background noise.")
    return _fit(density, min(max_order, length // 4), cost_per_order=4 / values.size)


def _fit(density: np.ndarray, max_order: int, cost_per_order: float) -> AutoregressiveNoise:
    """The Levinson recursion on a density from 0 to Nyquist, whose mean is the variance."""
    correlation = irfft(density + _FLOOR * density.mean())[: max_order + 1]
    taps, errors, reflection = np.ones(1), [correlation[0]], []
    for order in range(1, max_order + 1):
        reflection.append(taps @ correlation[order:0:-1] / errors[-1])
        taps = np.append(taps, 0) - reflection[-1] * np.append(taps, 0)[::-1]
        errors.append(errors[-1] * (1 - reflection[-1] ** 2))
    best = np.argmin(np.log(errors) + cost_per_order * np.arange(max_order + 1))
    return AutoregressiveNoise(np.sqrt(correlation[0]), reflection[:best])
