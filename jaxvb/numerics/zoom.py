"""Fourier sums Σ x(t)·exp(-2πj·f·t) over narrow bands, with t counted from the window's centre.

A Kaiser-Bessel band-pass kernel decimates the window in one matrix product, and its known response is
divided out afterwards (a non-uniform FFT). The sums are exact to about the precision of the data type.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact
from scipy.fft import next_fast_len
from scipy.special import i0

from jaxvb.numerics.products import matmul
from jaxvb.numerics.xla.phasor import phasor

_MIN_RATE_PER_WIDTH = 1.3
_MAX_FACTOR = 128
_MIN_BLOCK = 32


def _digits() -> float:
    return 12 if jax.config.read("jax_enable_x64") else 5.5


@dataclass(frozen=True)
class Zoom:
    """Decimation of a window to the bands of `width_hz` around each of `centres_hz`."""

    rate_hz: float
    samples: int
    centres_hz: tuple[float, ...]
    width_hz: float
    digits: float = field(default_factory=_digits)

    @cached_property
    def factor(self) -> int:
        widest = self.rate_hz / (_MIN_RATE_PER_WIDTH * max(self.width_hz, 1e-9))
        factor = int(min(widest, _MAX_FACTOR, self.samples / 16))
        # A power of two usually divides the window, which spares a padded copy.
        return 2 ** int(math.log2(factor)) if factor > 1 else 1

    @property
    def _excess(self) -> float:
        return self.rate_hz / (self.factor * max(self.width_hz, 1e-9))

    @property
    def _taps(self) -> int:
        """The kernel's width, in decimated samples."""
        if self.factor == 1:
            return 1
        return math.ceil(self.digits * math.log(10) / (math.pi * math.sqrt(1 - 1 / self._excess)) + 0.7)

    @property
    def _shape(self) -> float:
        return math.pi * self._taps * (1 - 0.5 / self._excess)

    @property
    def _layout(self) -> tuple[int, int, int]:
        """Blocks in the window, decimated samples to a block, and blocks that one block's output spans."""
        stride = max(1, _MIN_BLOCK // self.factor)
        return -(-self.samples // (stride * self.factor)), stride, -(-(stride + self._taps - 1) // stride)

    @property
    def times_s(self) -> np.ndarray:
        """The times of the decimated samples."""
        blocks, stride, span = self._layout
        steps = np.arange((blocks + span - 1) * stride) - (self._taps - 1) / 2
        return (steps * self.factor + (self.factor - self.samples) / 2) / self.rate_hz

    def _kernel(self) -> np.ndarray:
        """[sample of a block, (real or imaginary, band, output)]"""
        _, stride, span = self._layout
        outputs = (np.arange(span * stride) - (self._taps - 1) / 2) * self.factor + (self.factor - 1) / 2
        lags = np.arange(stride * self.factor)[:, None, None] - outputs
        inside = 1 - (2 * lags / (self._taps * self.factor)) ** 2
        envelope = (inside > 0) * i0(self._shape * np.sqrt(np.abs(inside) * (inside > 0))) / i0(self._shape)
        kernel = envelope * np.exp(-2j * np.pi * np.array(self.centres_hz)[:, None] * lags / self.rate_hz)
        return np.stack([kernel.real, kernel.imag], axis=1).reshape(len(kernel), -1)

    def decimate(self, signal: Inexact[Array, "... time"]) -> Complex[Array, "... band step"]:
        blocks, stride, span = self._layout
        leading, bands = signal.shape[:-1], len(self.centres_hz)
        untouched = [(0, 0)] * len(leading)
        if self.factor == 1:
            padded = jnp.pad(signal.astype(complex), [*untouched, (0, len(self.times_s) - self.samples)])
            return jnp.stack([padded] * bands, axis=-2)
        signal = jnp.pad(signal, [*untouched, (0, blocks * stride * self.factor - self.samples)])

        def filtered(part: Array) -> tuple[Array, Array]:
            products = matmul(part.reshape(*leading, blocks, -1), jnp.asarray(self._kernel(), dtype=float))
            products = products.reshape(*leading, blocks, 2, bands, span, stride)
            return products[..., 0, :, :, :], products[..., 1, :, :, :]

        real, imaginary = filtered(signal.real)
        if jnp.iscomplexobj(signal):
            other_real, other_imaginary = filtered(signal.imag)
            real, imaginary = real - other_imaginary, imaginary + other_real

        def overlap(parts: Array) -> Array:
            shifted = (
                jnp.pad(parts[..., shift, :], [*untouched, (shift, span - 1 - shift), (0, 0), (0, 0)])
                for shift in range(span)
            )
            return jnp.moveaxis(jnp.asarray(sum(shifted)), -2, -3).reshape(*leading, bands, -1)

        return jax.lax.complex(overlap(real), overlap(imaginary))

    def correction(self, offsets_hz: Float[Array, "..."]) -> Float[Array, "..."]:
        """One over the kernel's response, at offsets from a band's centre."""
        if self.factor == 1:
            return jnp.ones_like(offsets_hz)
        squared = jnp.square(np.pi * self._taps * self.factor / self.rate_hz * offsets_hz)
        root = jnp.sqrt(self._shape**2 - squared)
        # sinh(root) / i0(shape), arranged so that float32 loses nothing to the large exponent.
        ratio = jnp.exp(-squared / (root + self._shape)) * (math.exp(self._shape) / 2 / float(i0(self._shape)))
        return root / (self._taps * ratio)

    def weights(self, offsets_hz: Float[Array, "band point"]) -> Complex[Array, "band step point"]:
        """The matrices that take `decimate`'s result to Fourier sums at `offsets_hz` from each centre."""
        carrier = phasor(-np.outer(self.centres_hz, self.times_s))
        turns = phasor(-offsets_hz[:, None] * self.times_s[None, :, None])
        return carrier[:, :, None] * turns * self.correction(offsets_hz)[:, None]


@dataclass(frozen=True)
class FineGrid:
    """Evenly spaced frequencies from `low_hz` to `high_hz`, at least `oversampling` to a DFT bin.

    They are whole multiples of `step_hz`, from the one nearest `low_hz` to the one nearest `high_hz`.
    """

    rate_hz: float
    samples: int
    low_hz: float
    high_hz: float
    oversampling: float
    digits: float = field(default_factory=_digits)

    @cached_property
    def _zoom(self) -> Zoom:
        width_hz = self.high_hz - self.low_hz + self.rate_hz / self.samples / self.oversampling
        return Zoom(self.rate_hz, self.samples, ((self.low_hz + self.high_hz) / 2,), width_hz, self.digits)

    @cached_property
    def _fft_size(self) -> int:
        return next_fast_len(
            max(math.ceil(self.oversampling * self.samples / self._zoom.factor), len(self._zoom.times_s))
        )

    @property
    def step_hz(self) -> float:
        return self.rate_hz / (self._zoom.factor * self._fft_size)

    @property
    def points_per_bin(self) -> float:
        return self.rate_hz / self.samples / self.step_hz

    @property
    def first_step(self) -> int:
        return round(self.low_hz / self.step_hz)

    @property
    def size(self) -> int:
        return round(self.high_hz / self.step_hz) - self.first_step + 1

    @property
    def frequencies_hz(self) -> np.ndarray:
        return (self.first_step + np.arange(self.size)) * self.step_hz

    def correction(self) -> Complex[Array, " frequency"]:
        """The factor that turns `uncorrected` into Fourier sums. Fold it into any other scaling."""
        offsets_hz = jnp.asarray(self.frequencies_hz - self._zoom.centres_hz[0], dtype=float)
        return phasor(-self.frequencies_hz * self._zoom.times_s[0]) * self._zoom.correction(offsets_hz)

    def uncorrected(self, signal: Inexact[Array, "... time"]) -> Complex[Array, "... frequency"]:
        spectrum = jnp.fft.fft(self._zoom.decimate(signal)[..., 0, :], self._fft_size)
        start = self.first_step % self._fft_size
        if start + self.size <= self._fft_size:
            return spectrum[..., start : start + self.size]
        turns, rest = divmod(start + self.size, self._fft_size)
        return jnp.concatenate([spectrum[..., start:], *[spectrum] * (turns - 1), spectrum[..., :rest]], axis=-1)
