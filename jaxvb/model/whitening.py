"""Linear algebra with the noise covariance R of one receiver, scaled to unit variance.

An atom is e(f) = exp(2πj·f·t), with t counted from the window's centre.
"""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact
from scipy.fft import next_fast_len

from jaxvb.model.sampling import Sampling
from jaxvb.numerics.products import matmul, real_matmul
from jaxvb.numerics.xla.phasor import phasor, power
from jaxvb.runtime.batching import map_chunks

_MAX_DIRECT_TAPS = 9  # longer filters are cheaper through the FFT


def atoms(
    sampling: Sampling, frequencies_hz: Float[ArrayLike, " atom"], doppler: Float[ArrayLike, ""] = 0.0
) -> Complex[Array, "atom time"]:
    """e(f·(1 + doppler)) for each frequency. NumPy frequencies keep their phase in long windows."""
    cycles = frequencies_hz[:, None] * sampling.times_s[None]  # type: ignore[index]
    turns = cycles % 1.0 if isinstance(cycles, np.ndarray) else cycles
    return phasor(jnp.asarray(turns, dtype=float) + jnp.asarray(cycles, dtype=float) * doppler)


class TimeWhitener(eqx.Module):
    """W, with WᴴW = R⁻¹."""

    sampling: Sampling = eqx.field(static=True)
    log_determinant: Float[Array, ""]

    @abc.abstractmethod
    def whiten(self, samples: Inexact[Array, "... time"]) -> Inexact[Array, "... time"]: ...

    @abc.abstractmethod
    def gain(self, frequencies_hz: Float[Array, " atom"]) -> Float[Array, " atom"]:
        """eᴴR⁻¹e: the coherent SNR of a tone whose power equals the noise's."""

    @abc.abstractmethod
    def gram(self, frequencies_hz: np.ndarray, doppler: Float[ArrayLike, ""] = 0.0) -> Inexact[Array, "atom atom"]:
        """EᴴR⁻¹E for atoms at f·(1 + doppler)."""

    @property
    @abc.abstractmethod
    def bandwidth(self) -> int:
        """How far from its diagonal R⁻¹ reaches."""

    def solve(self, samples: Inexact[Array, "... time"]) -> Inexact[Array, "... time"]:
        """R⁻¹y."""
        whitened, transpose = jax.vjp(self.whiten, samples)
        return transpose(whitened.conj())[0].conj()


class FilterWhitener(TimeWhitener):
    """For autoregressive noise: the prediction-error filter, and shorter ones for the first samples."""

    taps: Float[Array, " order+1"]
    head: Float[Array, "order order"]

    def whiten(self, samples: Inexact[Array, "... time"]) -> Inexact[Array, "... time"]:
        order, count = len(self.head), samples.shape[-1]
        if order == 0:
            return samples
        if len(self.taps) <= _MAX_DIRECT_TAPS:
            steady = sum(tap * samples[..., order - lag : count - lag] for lag, tap in enumerate(self.taps))
        else:
            size = next_fast_len(count)
            response = jnp.fft.fft(self.taps, size).reshape((1,) * (samples.ndim - 1) + (size,))
            filtered = jnp.fft.ifft(jnp.fft.fft(samples, size) * response)[..., order:count]
            steady = filtered if jnp.iscomplexobj(samples) else filtered.real
        return jnp.concatenate([real_matmul(samples[..., :order], self.head.T), steady], axis=-1)

    @property
    def bandwidth(self) -> int:
        return len(self.head)

    def _response(self, frequencies_hz: Float[Array, " atom"]) -> tuple[Array, Array]:
        """A = Σ aₖ·exp(-jωk), and the same sum weighted by k."""
        lags = jnp.arange(len(self.taps), dtype=float)
        weights = jnp.stack([self.taps, lags * self.taps], axis=1)
        sums = map_chunks(
            lambda hz: real_matmul(phasor(-hz / self.sampling.rate_hz * lags), weights),
            frequencies_hz,
            2**22 // len(lags),
        )
        return sums[:, 0], sums[:, 1]

    def gain(self, frequencies_hz: Float[Array, " atom"]) -> Float[Array, " atom"]:
        response, weighted = self._response(frequencies_hz)
        return self.sampling.samples * power(response) - 2 * (response.conj() * weighted).real

    def gram(self, frequencies_hz: np.ndarray, doppler: Float[ArrayLike, ""] = 0.0) -> Float[Array, "atom atom"]:
        # The Christoffel-Darboux formula: Im(Aₘ·conj(Aₙ)·exp(jπ·Δf·T)) / sin(π·Δf / rate), at no cost in N.
        shifted_hz = jnp.asarray(frequencies_hz) * (1 + doppler)
        response, _ = self._response(shifted_hz)
        diagonal = np.eye(len(frequencies_hz), dtype=bool)
        gaps_hz = jnp.asarray(frequencies_hz[:, None] - frequencies_hz[None] + diagonal * self.sampling.rate_hz / 2)
        gaps_hz = gaps_hz * (1 + doppler)
        numerator = (jnp.outer(response, response.conj()) * phasor(gaps_hz * self.sampling.duration_s / 2)).imag
        return jnp.where(
            diagonal,
            jnp.diag(self.gain(shifted_hz)),
            numerator / phasor(gaps_hz / self.sampling.rate_hz / 2).imag,
        )


class CholeskyWhitener(TimeWhitener):
    """For any covariance, from its lower Cholesky factor."""

    factor: Inexact[Array, "time time"]

    @property
    def bandwidth(self) -> int:
        return len(self.factor) - 1

    def whiten(self, samples: Inexact[Array, "... time"]) -> Inexact[Array, "... time"]:
        columns = samples.reshape(-1, samples.shape[-1]).T
        return solve_triangular(self.factor, columns, lower=True).T.reshape(samples.shape)

    def gain(self, frequencies_hz: Float[Array, " atom"]) -> Float[Array, " atom"]:
        # A trigonometric sum over the diagonals of R⁻¹, which are the summed autocorrelations of W's rows.
        count = len(self.factor)
        rows = solve_triangular(self.factor, jnp.eye(count, dtype=self.factor.dtype), lower=True)
        diagonals = jnp.fft.ifft(power(jnp.fft.fft(rows, 2 * count)).sum(0))[:count] * np.r_[1, np.full(count - 1, 2)]
        lags_s = np.arange(count) / self.sampling.rate_hz
        return map_chunks(lambda hz: jnp.sum(diagonals * phasor(hz * lags_s)).real, frequencies_hz, 2**22 // count)

    def gram(self, frequencies_hz: np.ndarray, doppler: Float[ArrayLike, ""] = 0.0) -> Complex[Array, "atom atom"]:
        whitened = self.whiten(atoms(self.sampling, frequencies_hz, doppler))
        return matmul(whitened.conj(), whitened.T)


class Whitener(eqx.Module):
    """The whole noise model of a window: a level, a covariance in time and a correlation between receivers."""

    std: Float[Array, ""]
    time: TimeWhitener
    receiver_factor: Inexact[Array, "receiver receiver"] | None

    def decorrelate(self, values: Inexact[Array, "receiver last"]) -> Inexact[Array, "receiver last"]:
        """Samples or channel responses, in coordinates where the receivers' noise is independent."""
        if self.receiver_factor is None:
            return values
        return solve_triangular(self.receiver_factor, values, lower=True)

    def whiten(self, window: Inexact[Array, "receiver time"]) -> Inexact[Array, "receiver time"]:
        """Independent samples of unit variance, if the window is noise."""
        return self.time.whiten(self.decorrelate(window) * (1 / self.std))

    def log_likelihood(self, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        """ln p(y | H₀) of (83), in nats and in the data's own unit."""
        receivers, samples = window.shape
        log_determinant = receivers * self.time.log_determinant + 2 * window.size * jnp.log(self.std)
        if self.receiver_factor is not None:
            log_determinant += 2 * samples * jnp.log(jnp.diag(self.receiver_factor).real).sum()
        misfit = log_determinant + power(self.whiten(window)).sum()
        if self.time.sampling.real:
            return -(misfit + window.size * np.log(2 * np.pi)) / 2
        return -(misfit + window.size * np.log(np.pi))
