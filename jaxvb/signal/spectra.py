"""From samples to short spectra of one band, and back to a stream.

Frame t is a Hann window of 2 s centred on second t, so bins are 0.5 Hz apart whatever the sampling rate.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.fft
import soxr
from jaxtyping import Complex, Float, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from jaxvb.signal.conditioning import Conditioner
from jaxvb.signal.screening import TICKS_PER_S, Fault

BINS_PER_HZ = 2
NOISE_BANDWIDTH_HZ = 0.75
_MARGIN_HZ = 12  # beside the band, so that the noise floor has both neighbours at its edges
_BLOCK_SAMPLES = 2**19
_LEAST_PEAK = 1e-36  # its reciprocal still fits single precision
_DYNAMIC_RANGE = 1e-10  # below this share of a frame's strongest bin lie only rounding products


class Sound(Protocol):
    """Samples that can be read from any position."""

    @property
    def rate_hz(self) -> float: ...
    @property
    def channels(self) -> int: ...
    @property
    def frames(self) -> int: ...
    @property
    def is_complex(self) -> bool: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        """[time, channel], in units of `sample_unit`. Masked where the samples cannot be decoded."""


@dataclass(frozen=True)
class Grid:
    """The frequencies that are kept: `width_hz` of them, upward from `first_hz`."""

    first_hz: int
    width_hz: int

    @classmethod
    def around(cls, low_hz: float, high_hz: float) -> "Grid":
        # Widths whose transforms are fast, and which hold a whole number of groups of bins.
        widths_hz = (step << octave for octave in itertools.count() for step in (128, 192))
        width_hz = next(width for width in widths_hz if width >= high_hz - low_hz + 2 * _MARGIN_HZ)
        return cls(round((low_hz + high_hz - width_hz) / 2), width_hz)

    def frequencies_hz(self, bins_per_hz: int = BINS_PER_HZ) -> np.ndarray:
        return self.first_hz + np.arange(self.width_hz * bins_per_hz) / bins_per_hz

    def within(self, bands_hz: tuple[tuple[float, float], ...]) -> np.ndarray:
        """Whether each frequency is the nearest to some frequency in these bands."""
        frequencies_hz, half_hz = self.frequencies_hz(), 0.5 / BINS_PER_HZ
        flags = np.zeros(len(frequencies_hz), bool)
        for low, high in bands_hz:
            flags |= (frequencies_hz > low - half_hz) & (frequencies_hz <= high + half_hz)
        return flags

    def nearest_bin(self, frequency_hz: np.ndarray) -> np.ndarray:
        bins = np.rint((frequency_hz - self.first_hz) * BINS_PER_HZ).astype(int)
        return np.minimum(np.maximum(bins, 0), self.width_hz * BINS_PER_HZ - 1)  # several times as quick as clip


@dataclass(frozen=True)
class Spectra:
    grid: Grid
    cells: Complex[np.ndarray, "channel frame bin"]
    density: float  # |cell|² times this is a spectral density, in squared sample units per Hz
    least_power: Float[np.ndarray, "channel frame"]
    coverage: Float[np.ndarray, "channel frame"]  # the share of each frame's window that holds usable sound
    faults: UInt8[np.ndarray, "channel tick"]


def hann(length: int) -> np.ndarray:
    return np.square(np.sin(np.pi * np.arange(length) / length)).astype(np.float32)


def short_spectra(sound: Sound, start_s: int, stop_s: int, grid: Grid) -> Spectra:
    """The frames centred on `start_s`, `start_s + 1`, ..., `stop_s`. Sound outside that span counts as absent."""
    top_hz = max(abs(grid.first_hz), grid.first_hz + grid.width_hz)
    mixed = sound.is_complex or top_hz > 2 * grid.width_hz
    shift_hz = grid.first_hz + grid.width_hz // 2 if mixed else 0
    # The resampler's passband ends at 91% of the Nyquist frequency.
    rate_hz = 16 * scipy.fft.next_fast_len(math.ceil(1.1 * (grid.width_hz if mixed else 2 * top_hz) / 16), True)
    if rate_hz > sound.rate_hz and sound.rate_hz % 1 == 0:
        rate_hz = int(sound.rate_hz)
    stream, faults, unit = _resample(sound, start_s, stop_s, rate_hz, shift_hz)

    window = hann(2 * rate_hz)
    bins = np.rint((grid.frequencies_hz() - shift_hz) * BINS_PER_HZ).astype(int) % len(window)
    if not mixed:
        bins = np.minimum(bins, len(window) - bins)
    frame_count = stop_s - start_s + 1
    cells = np.empty((sound.channels, frame_count, len(bins)), np.complex64)
    least_power = np.empty(cells.shape[:2], np.float32)
    coverage = np.empty_like(least_power)
    # Mixing moves the samples' offset from 0 Hz to here, where the resampler may have stopped it.
    offset_hz = (sound.rate_hz / 2 - shift_hz) % sound.rate_hz - sound.rate_hz / 2 if mixed else 0
    if abs(offset_hz) <= rate_hz / 2:
        _remove_offsets(stream[:, rate_hz:-rate_hz], faults, offset_hz / rate_hz)
    gates = [_apply_gate(samples[rate_hz:-rate_hz], faults[index]) for index, samples in enumerate(stream)]
    peak = float(max(stream.view(np.float32).max(), -stream.view(np.float32).min(), _LEAST_PEAK))
    tick_weights = np.square(np.square(np.sin(np.pi * (np.arange(2 * TICKS_PER_S) + 0.5) / (2 * TICKS_PER_S))))
    for channel, samples in enumerate(stream):
        frames = sliding_window_view(samples, len(window))[::rate_hz]
        for first in range(0, frame_count, 32):
            part = slice(first, first + 32)
            spectrum = (scipy.fft.fft if mixed else scipy.fft.rfft)(frames[part] * (window / np.float32(peak)))
            cells[channel, part] = spectrum.take(bins, axis=1)
            least_power[channel, part] = _DYNAMIC_RANGE * np.square(np.abs(spectrum).max(axis=1))
        ticks = sliding_window_view(np.pad(gates[channel], TICKS_PER_S), 2 * TICKS_PER_S)[::TICKS_PER_S]
        coverage[channel] = ticks @ tick_weights / tick_weights.sum()
    sides = 1 if sound.is_complex else 2
    density = sides * (peak * unit) ** 2 / (rate_hz * float(np.square(window).sum()))
    return Spectra(grid, cells, density, least_power, coverage, faults)


def _resample(
    sound: Sound, start_s: int, stop_s: int, rate_hz: int, shift_hz: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The span at `rate_hz` with a second of zeros at each end, its faults, and the size of its unit."""
    parts = 2 if sound.is_complex or shift_hz else 1
    ticks = np.arange(start_s * TICKS_PER_S, stop_s * TICKS_PER_S + 1)
    edges = np.minimum(np.rint(ticks * (sound.rate_hz / TICKS_PER_S)).astype(np.int64), sound.frames)
    edges = edges[: np.searchsorted(edges, edges[-1]) + 1]
    faults = np.full((sound.channels, len(ticks) - 1), Fault.OUTSIDE, np.uint8)
    stream = np.zeros((sound.channels, (stop_s - start_s + 2) * rate_hz), np.complex64 if parts == 2 else np.float32)
    resampler = soxr.ResampleStream(sound.rate_hz, rate_hz, sound.channels * parts)
    step = TICKS_PER_S * max(1, int(_BLOCK_SAMPLES / sound.rate_hz / sound.channels))
    cycles_per_sample = shift_hz / sound.rate_hz
    longest = int(step / TICKS_PER_S * sound.rate_hz) + 2 if shift_hz else 0
    carrier = np.exp(-2j * np.pi * cycles_per_sample * np.arange(longest)).astype(np.complex64)[:, None]
    filled, condition = rate_hz, Conditioner(sound.channels, sound.is_complex)
    for tick in range(0, len(edges) - 1, step):
        block_edges = edges[tick : tick + step + 1]
        block = sound.read(int(block_edges[0]), int(block_edges[-1]))
        block, found = condition(block, block_edges - block_edges[0])
        faults[:, tick : tick + found.shape[1]] = found
        if shift_hz:
            turn = cycles_per_sample * float(block_edges[0] - edges[0]) % 1
            block = block * (carrier[: len(block)] * np.complex64(np.exp(-2j * np.pi * turn)))
        if rate_hz != sound.rate_hz:
            last = bool(block_edges[-1] == edges[-1])
            block = resampler.resample_chunk(block.view(np.float32), last=last).view(stream.dtype)
        block = block[: stream.shape[1] - rate_hz - filled]
        stream[:, filled : filled + len(block)] = block.T
        filled += len(block)
    return stream, faults, condition.unit or 1.0


def _tick_edges(samples: int, ticks: int) -> np.ndarray:
    return np.arange(ticks + 1) * samples // ticks


def _remove_offsets(stream: np.ndarray, faults: np.ndarray, cycles_per_sample: float) -> None:
    """Take off, in place, what is left of each channel's offset, which turns at this rate."""
    edges = _tick_edges(stream.shape[1], faults.shape[1])
    turning = None
    if cycles_per_sample:
        turning = np.exp(2j * np.pi * cycles_per_sample * np.arange(stream.shape[1])).astype(np.complex64)
    for samples, usable in zip(stream, faults == Fault.NONE, strict=True):
        if usable.any():
            sums = np.add.reduceat(samples if turning is None else samples * turning.conj(), edges[:-1])
            total = sums[usable].sum(dtype=np.result_type(sums, float))
            offset = samples.dtype.type(total / np.diff(edges)[usable].sum())
            samples -= offset if turning is None else offset * turning


def _apply_gate(samples: np.ndarray, faults: np.ndarray) -> np.ndarray:
    """Fade out around faults, in place. Returns the power left in each tick."""
    usable, edges = faults == Fault.NONE, _tick_edges(len(samples), len(faults))
    # An abrupt edge would spread a strong line, or the rumble below the band, over every frequency.
    padded = np.pad(usable, 1)
    open_edges = (padded[1:] & padded[:-1]).astype(float)
    for tick in np.flatnonzero(open_edges[1:] + open_edges[:-1] < 2):
        part = samples[edges[tick] : edges[tick + 1]]
        ramp = np.linspace(open_edges[tick], open_edges[tick + 1], len(part), dtype=np.float32)
        part *= np.square(np.sin(np.pi / 2 * ramp))
    return np.choose((open_edges[1:] + open_edges[:-1]).astype(int), [0, 3 / 8, 1])


def synthesise(cells: Complex[np.ndarray, "channel frame bin"]) -> Complex[np.ndarray, "channel time"]:
    """The stream whose frames are `cells`, at half as many samples a second as there are bins.

    Its frequency 0 is the first bin. Cells of unit mean power give samples of unit variance.
    """
    rate_hz = cells.shape[-1] // 2
    window = hann(2 * rate_hz)
    dual = window / (np.square(window) + np.square(np.roll(window, rate_hz)))
    frames = scipy.fft.ifft(cells)
    frames *= dual * np.sqrt(np.square(window).sum())
    return (frames[:, :-1, rate_hz:] + frames[:, 1:, :rate_hz]).reshape(len(cells), -1)


def analyse(stream: Complex[np.ndarray, " time"], rate_hz: int) -> Complex[np.ndarray, "frame bin"]:
    """The frames of one stream, as `synthesise` takes them."""
    window = hann(2 * rate_hz)
    frames = sliding_window_view(np.pad(stream, rate_hz), len(window))[::rate_hz]
    return scipy.fft.fft(frames * (window / np.sqrt(np.square(window).sum())))
