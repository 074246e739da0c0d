"""Gaussian noise models (8): their covariance in time and between receivers, and how to draw from them."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray
from scipy.fft import next_fast_len

from jaxvb.errors import InputError, check_limit
from jaxvb.model.sampling import Sampling
from jaxvb.model.whitening import CholeskyWhitener, FilterWhitener, TimeWhitener, Whitener
from jaxvb.numerics.checks import float_array, is_traced, number_array, require, require_positive, require_single
from jaxvb.numerics.normal import standard_normal
from jaxvb.numerics.products import matmul

MAX_COVARIANCE_SAMPLES = 16_384
MAX_MEMORY_SAMPLES = 2**22


def _square(name: str, matrix: Any) -> Any:
    matrix = jnp.asarray(matrix) if is_traced(matrix) else number_array(name, matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"{name} has shape {matrix.shape}; it must be a square matrix.")
    check_limit("rows of a covariance", len(matrix), MAX_COVARIANCE_SAMPLES, "give the noise's spectrum instead")
    return matrix


def _cholesky(name: str, matrix: Any) -> Array:
    """The lower factor of a Hermitian positive definite matrix, computed in float64 where it is concrete."""
    if is_traced(matrix):
        return jnp.linalg.cholesky(matrix)
    require(name, np.abs(matrix))
    if np.abs(matrix - matrix.conj().T).max() > 1e-5 * np.abs(matrix).max():
        raise InputError(f"{name} is not symmetric (Hermitian); average it with its conjugate transpose.")
    try:
        factor = np.linalg.cholesky(matrix.astype(np.result_type(matrix, np.float64)))
    except np.linalg.LinAlgError:
        raise InputError(
            f"{name} is not positive definite; estimate it from more samples, or add a little to its diagonal."
        ) from None
    with jax.ensure_compile_time_eval():
        return jax.device_put(factor)


class Noise(eqx.Module):
    """Noise of standard deviation `std` at each receiver; independent between them unless `correlated`."""

    std: Float[Array, ""] = eqx.field(converter=float_array)
    receiver_factor: Inexact[Array, "receiver receiver"] | None = eqx.field(default=None, kw_only=True)
    correlation_length_m: Float[Array, ""] | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        require_positive("The noise's standard deviation", self.std)

    def correlated(self, matrix: ArrayLike | None = None, *, length_m: float | None = None) -> "Noise":
        """This noise with a correlation `matrix` between receivers, or with exp(-distance / length_m)."""
        if (matrix is None) == (length_m is None):
            raise InputError("Give either a receiver correlation matrix or a correlation length, and not both.")
        if length_m is not None:
            require_single(correlation_length_m=length_m)
            require_positive("correlation_length_m", length_m)
        else:
            matrix = _square("The receiver correlation", matrix)
            # A level hidden in the matrix would shift every SNR, which is relative to the noise's own variance.
            require(
                "The mean of the receiver correlation's diagonal",
                matrix.diagonal().real.mean(),
                lambda mean: np.abs(mean - 1) < 0.01,
                "1: divide the matrix by it, and give the level as the noise's variance",
            )
        values = (
            None if matrix is None else _cholesky("The receiver correlation", matrix),
            None if length_m is None else float_array(length_m),
        )
        return eqx.tree_at(
            lambda noise: (noise.receiver_factor, noise.correlation_length_m),
            self,
            values,
            is_leaf=lambda x: x is None,
        )

    def _receiver_factor(self, positions_m: Float[Array, "receiver 3"]) -> Array | None:
        if self.correlation_length_m is None:
            return self.receiver_factor
        identity = jnp.eye(len(positions_m))
        # The identity keeps the square root's gradient finite on the diagonal.
        distances_m = jnp.sqrt(jnp.square(positions_m[:, None] - positions_m[None]).sum(-1) + identity) - identity
        return jnp.linalg.cholesky(jnp.exp(-distances_m / self.correlation_length_m))

    def whitener(self, sampling: Sampling, positions_m: Float[Array, "receiver 3"]) -> Whitener:
        return Whitener(self.std, self.time_whitener(sampling), self._receiver_factor(positions_m))

    def sample(
        self, key: PRNGKeyArray, sampling: Sampling, positions_m: Float[Array, "receiver 3"]
    ) -> Inexact[Array, "receiver time"]:
        noise = self.std * self._sample_unit(key, sampling, len(positions_m))
        factor = self._receiver_factor(positions_m)
        return noise if factor is None else matmul(factor, noise)

    def check(self, sampling: Sampling, positions_m: np.ndarray) -> None:
        """Raise `InputError` where this noise does not fit a scene's window or receivers."""
        if self.receiver_factor is not None and len(self.receiver_factor) != len(positions_m):
            raise InputError(
                f"The receiver correlation has {len(self.receiver_factor)} rows, but the scene has "
                f"{len(positions_m)} receivers; give one row for each."
            )
        if self.correlation_length_m is not None and len(np.unique(positions_m, axis=0)) < len(positions_m):
            raise InputError("Two receivers share a position, so their noise would be identical; remove one.")
        if sampling.real and any(np.iscomplexobj(leaf) for leaf in jax.tree.leaves(self)):
            raise InputError("The noise covariance is complex, but the samples are real; give a real one.")

    @abc.abstractmethod
    def time_whitener(self, sampling: Sampling) -> TimeWhitener: ...

    @abc.abstractmethod
    def _sample_unit(self, key: PRNGKeyArray, sampling: Sampling, receivers: int) -> Array: ...


class AutoregressiveNoise(Noise):
    """Stationary noise, given by its reflection coefficients (partial autocorrelations).

    None is white noise and one is the AR(1) of (87). Enough of them describe any spectrum.
    """

    reflection: Float[Array, " order"] = eqx.field(converter=float_array)
    memory_samples: int = eqx.field(static=True)  # after which the correlation is below 10⁻⁶

    def __init__(self, std: ArrayLike, reflection: ArrayLike | list | tuple = (), memory_samples: int = 4096) -> None:
        self.std, self.reflection = float_array(std), float_array(reflection)
        self.receiver_factor = self.correlation_length_m = None
        require("The noise's correlation", self.reflection, lambda k: np.abs(k) < 1, "above -1 and below 1")
        self.memory_samples = memory_samples if is_traced(self.reflection) else _memory(np.asarray(self.reflection))

    def time_whitener(self, sampling: Sampling) -> FilterWhitener:
        reflection = self.reflection[: sampling.samples - 1]
        order = len(reflection)

        def raise_order(pair: tuple[Array, Array], coefficient: Array) -> tuple[tuple[Array, Array], Array]:
            # The lattice recursion, scaled so that each filter's output has unit variance.
            forward, backward = pair
            delayed, scale = jnp.roll(backward, 1), jax.lax.rsqrt(1 - coefficient**2)
            return (
                scale * (forward - coefficient * delayed),
                scale * (delayed - coefficient * forward),
            ), backward

        unit = jnp.zeros(order + 1).at[0].set(1.0)
        (taps, _), head = jax.lax.scan(raise_order, (unit, unit), reflection)
        log_determinant = jnp.sum((sampling.samples - 1.0 - np.arange(order)) * jnp.log1p(-(reflection**2)))
        return FilterWhitener(sampling, log_determinant, taps, head[:, :order])

    def _sample_unit(self, key: PRNGKeyArray, sampling: Sampling, receivers: int) -> Array:
        if self.reflection.size == 0:
            return standard_normal(key, (receivers, sampling.samples), sampling.real)
        # A periodic process, longer than the window by the noise's memory, is stationary inside the window.
        size = 2 * next_fast_len((sampling.samples + self.memory_samples + 1) // 2, real=True)
        taps = self.time_whitener(sampling).taps
        if not sampling.real:
            spectrum = (
                standard_normal(key, (receivers, size), False) * (size**0.5 / jnp.abs(jnp.fft.fft(taps, size)))[None]
            )
            return jnp.fft.ifft(spectrum)[:, : sampling.samples]
        # The two end bins of a real transform lose their imaginary half.
        scale = np.sqrt(size * np.r_[2.0, np.ones(size // 2 - 1), 2.0]) / jnp.abs(jnp.fft.rfft(taps, size))
        spectrum = standard_normal(key, (receivers, len(scale)), False) * scale[None]
        spectrum = jax.lax.complex(spectrum.real, spectrum.imag * np.r_[0.0, np.ones(size // 2 - 1), 0.0][None])
        return jnp.fft.irfft(spectrum, size)[:, : sampling.samples]


def _memory(reflection: np.ndarray) -> int:
    """A power of two of samples, after which the autocorrelation stays below 10⁻⁶."""
    taps = np.ones(1)
    for coefficient in reflection.astype(float):
        taps = np.append(taps, 0) - coefficient * np.append(taps, 0)[::-1]
    memory = 128
    while memory <= MAX_MEMORY_SAMPLES:
        correlation = np.fft.irfft(np.abs(np.fft.rfft(taps, 4 * memory)) ** -2)
        if memory > len(taps) and np.abs(correlation[memory : 2 * memory]).max() < 1e-6 * correlation[0]:
            return memory
        memory *= 2
    raise InputError(
        f"The noise stays correlated for over {MAX_MEMORY_SAMPLES:,} samples; lower its correlation or the rate."
    )


class CovarianceNoise(Noise):
    """Noise with any covariance in time, held as its Cholesky factor at unit mean variance."""

    factor: Inexact[Array, "time time"]

    def time_whitener(self, sampling: Sampling) -> CholeskyWhitener:
        return CholeskyWhitener(sampling, 2 * jnp.log(jnp.diag(self.factor).real).sum(), self.factor)

    def _sample_unit(self, key: PRNGKeyArray, sampling: Sampling, receivers: int) -> Array:
        return matmul(standard_normal(key, (receivers, sampling.samples), sampling.real), self.factor.T)

    def check(self, sampling: Sampling, positions_m: np.ndarray) -> None:
        super().check(sampling, positions_m)
        if len(self.factor) != sampling.samples:
            raise InputError(
                f"The noise covariance has {len(self.factor)} rows, but a window has {sampling.samples} samples; "
                "give one row for each."
            )


def _std(variance: ArrayLike) -> ArrayLike:
    require_single(variance=variance)
    require_positive("variance", variance)
    return variance**0.5


def white_noise(variance: ArrayLike = 1.0) -> AutoregressiveNoise:
    return AutoregressiveNoise(_std(variance))


def ar1_noise(correlation: ArrayLike, variance: ArrayLike = 1.0) -> AutoregressiveNoise:
    """Covariance variance·correlation^|i - j|, as in (87)."""
    require_single(correlation=correlation)
    return AutoregressiveNoise(_std(variance), [correlation])


def covariance_noise(matrix: Inexact[ArrayLike, "time time"]) -> CovarianceNoise:
    values = _square("The noise covariance", matrix)
    # Scaled first, since a variance in an extreme unit may not fit in float32.
    variance = abs(values).max()
    require_positive("The noise covariance's largest entry", variance)
    factor = _cholesky("The noise covariance", values / variance)
    mean_variance = (values.trace().real / variance) / len(factor)
    return CovarianceNoise((variance * mean_variance) ** 0.5, factor / mean_variance**0.5)
