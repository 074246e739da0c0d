"""Reweighted ℓ₁ recovery of a line spectrum."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxvb.detectors.baselines.sparse import SparseDetector
from jaxvb.inference.pursuit import Support
from jaxvb.numerics.xla.phasor import power

_REWEIGHTINGS = 5
_SWEEPS = 4  # of coordinate descent, for each set of weights


class ReweightedL1(SparseDetector):
    """How far a sparse x lowers ‖y - Ax‖² + 2λ²·Σ ln(1 + |x|/λ), in whitened units.

    Each round solves a lasso with the weights λ²/(λ + |x|) from the last, and λ² is `noise_ceiling`. Where no
    atom passes λ the fit is empty; the score then falls below zero by the shortfall, so that no windows tie.
    """

    name: ClassVar[str] = "rw-l1"

    def score_support(self, support: Support) -> Float[Array, ""]:
        correlations, gram = support
        count, level = len(gram), self.noise_ceiling**0.5

        def size(values: Array) -> Array:
            return jnp.sqrt(power(values) + 1e-12)

        def reweight(_: int, amplitudes: Array) -> Array:
            weights = level**2 / (level + size(amplitudes))

            def descend(step: Array, amplitudes: Array) -> Array:
                atom = step % count
                free = amplitudes[atom] + correlations[atom] - (gram[atom] * amplitudes).sum()
                return amplitudes.at[atom].set(free * jax.nn.relu(1 - weights[atom] / size(free)))

            return jax.lax.fori_loop(0, _SWEEPS * count, descend, amplitudes)

        amplitudes = jax.lax.fori_loop(0, _REWEIGHTINGS, reweight, jnp.zeros_like(correlations))
        explained = (amplitudes.conj() * (2 * correlations - (gram * amplitudes[None]).sum(1))).real.sum()
        penalty = 2 * level**2 * jnp.log1p(jnp.where(amplitudes == 0, 0, size(amplitudes)) / level).sum()
        return explained - penalty + jnp.minimum(power(correlations[0]) - level**2, 0)
