"""The algebra of the Gram matrix G = AᴴR⁻¹A, held as its diagonal or in full.

A = E(ν)·diag(h) at each receiver, so G is the elementwise product of EᴴR⁻¹E and Σ conj(h)·hᵀ. A "square"
below is an array shaped like G: a vector or a matrix. Callers need not know which.
"""

import abc
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Inexact

from jaxvb.errors import check_limit
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require_choice
from jaxvb.numerics.planning import evaluate_now
from jaxvb.numerics.products import matmul, real_matmul
from jaxvb.numerics.xla.phasor import power
from jaxvb.numerics.xla.short_axis import short_sum
from jaxvb.numerics.xla.split import Split

MAX_FULL_ATOMS = 8192
# An atom's leakage is the root sum square of its correlations with the others. The typical one sets the
# error of a score in noise, which stays near a twentieth of its spread; the worst sets that of a strong line.
_MAX_TYPICAL_LEAKAGE, _MAX_LEAKAGE = 0.05, 0.15
_PROBE_ATOMS = 512

Square = Inexact[Array, "*square"]


class Coefficients(NamedTuple):
    """q(x) of (37), (40) and (41)."""

    mean: Split
    variance: Float[Array, " atom"]
    determined: Float[Array, " atom"]  # diag(G·Σ): the share of each coefficient that the data decide
    log_variances: Float[Array, " atom"]  # they sum to ln|Σ|
    moment: Square  # conj(C) of (72), so that tr(G·C) = pair(G, moment)


@dataclass(frozen=True)
class Gram(abc.ABC):
    @abc.abstractmethod
    def outer(self, response: Split) -> Square:
        """Σ conj(h)·hᵀ over the receivers."""

    @abc.abstractmethod
    def transform(self, square: Square, matrix: Float[Array, "inner outer"]) -> Square:
        """Interpolate a square along each of its axes."""

    @abc.abstractmethod
    def diagonal(self, square: Square) -> Float[Array, " atom"]: ...

    @abc.abstractmethod
    def posterior(self, gram: Square, correlation: Split, precision: Float[Array, " atom"]) -> Coefficients:
        """q(x) from G, g and E[α]."""

    @staticmethod
    def pair(first: Square, second: Square) -> Float[Array, ""]:
        return jnp.sum((first * second).real)


class DiagonalGram(Gram):
    def outer(self, response: Split) -> Square:
        return short_sum(power(response))

    def transform(self, square: Square, matrix: Float[Array, "inner outer"]) -> Square:
        return matmul(square, matrix)

    def diagonal(self, square: Square) -> Float[Array, " atom"]:
        return jnp.maximum(square, 0.0)  # interpolation can dip below zero in a null of the channel

    def posterior(self, gram: Square, correlation: Split, precision: Float[Array, " atom"]) -> Coefficients:
        gram = self.diagonal(gram)
        variance = 1 / (gram + precision)
        mean = correlation * variance
        return Coefficients(mean, variance, gram * variance, jnp.log(variance), power(mean) + variance)


class FullGram(Gram):
    def outer(self, response: Split) -> Square:
        return matmul(response.conj().joined().T, response.joined())

    def transform(self, square: Square, matrix: Float[Array, "inner outer"]) -> Square:
        return real_matmul(real_matmul(square.T, matrix).T, matrix)

    def diagonal(self, square: Square) -> Float[Array, " atom"]:
        return jnp.diag(square).real

    def posterior(self, gram: Square, correlation: Split, precision: Float[Array, " atom"]) -> Coefficients:
        # Close atoms make G singular, so a precision below its rounding errors would break the factorisation.
        precision = jnp.maximum(precision, 1000 * jnp.finfo(precision.dtype).eps * self.diagonal(gram))
        factor = jnp.linalg.cholesky(gram + jnp.diag(precision))
        inverse = solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
        covariance = matmul(inverse.conj().T, inverse)
        mean = matmul(inverse.conj().T, matmul(inverse, correlation.joined()))
        determined = jnp.maximum((gram * covariance.T).real.sum(1), 0.0)
        moment = covariance.conj() + jnp.outer(mean.conj(), mean)
        return Coefficients(
            Split.of(mean), self.diagonal(covariance), determined, -2 * jnp.log(self.diagonal(factor)), moment
        )


def choose_gram(scene: Scene, frequencies_hz: np.ndarray, kind: str = "auto") -> Gram:
    """The diagonal where a concrete scene's whitened atoms are nearly orthogonal, or else the full matrix."""
    require_choice("gram", kind, ("auto", "diagonal", "full"))
    if kind == "diagonal" or kind == "auto" and _nearly_orthogonal(scene, frequencies_hz):
        return DiagonalGram()
    remedy = f"narrow the band, or space the atoms {1 / scene.sampling.duration_s:g} Hz apart and prewhiten the data"
    check_limit("atoms that are not orthogonal", len(frequencies_hz), MAX_FULL_ATOMS, remedy)
    return FullGram()


def _nearly_orthogonal(scene: Scene, frequencies_hz: np.ndarray) -> bool:
    count = min(len(frequencies_hz), _PROBE_ATOMS)
    # In a long dictionary: both ends, the middle, and wherever its spacing is furthest from whole bins.
    bins = np.diff(frequencies_hz, prepend=-1e9) * scene.sampling.duration_s
    centres = [0, len(bins) // 2, len(bins), np.abs(np.sinc(bins)).argmax()]
    for start in np.unique(np.clip(np.array(centres) - count // 2, 0, len(bins) - count)):
        gram = evaluate_now(_atom_gram, scene.without_original(), frequencies_hz[start : start + count])
        norms = np.sqrt(np.diag(gram).real)
        leakages = np.linalg.norm(gram / np.outer(norms, norms) - np.eye(count), axis=1)
        if np.mean(leakages**2) > _MAX_TYPICAL_LEAKAGE**2 or leakages.max() > _MAX_LEAKAGE:
            return False
    return True


def _atom_gram(scene: Scene, frequencies_hz: Float[np.ndarray, " atom"]) -> Array:
    return scene.whitener().time.gram(frequencies_hz)
