"""Sparse Bayesian learning with adaptive pruning."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxvb.detectors.baselines.sparse import SparseDetector
from jaxvb.inference.pursuit import Support
from jaxvb.numerics.xla.phasor import power

_SWEEPS = 6
_LEAST_VARIANCE = 0.01


class AdaptiveSbl(SparseDetector):
    """The log evidence ratio, maximised over each line's prior variance.

    Plain evidence maximisation keeps every atom whose power passes the noise's mean, and their sum drowns a weak
    line. Here an atom after the first stays only if it passes `noise_ceiling` + 1, and counts only for its excess.
    """

    name: ClassVar[str] = "a-sbl"

    def score_support(self, support: Support) -> Float[Array, ""]:
        correlations, gram = support
        pruning = self.noise_ceiling + 1  # the margin gains 0.2 dB on two tones, and costs 0.05 dB on five
        identity, first = jnp.eye(len(gram)), np.arange(len(gram)) == 0

        def solve(variances: Array, kept: Array) -> tuple[Array, Array]:
            """L⁻¹ and L⁻¹·D·c, where L·Lᴴ = I + D·G·D for the prior standard deviations D."""
            scales = kept * jnp.sqrt(variances)
            factor = jnp.linalg.cholesky(identity + jnp.outer(scales, scales) * gram)
            inverse = solve_triangular(factor, identity.astype(factor.dtype), lower=True)
            return inverse, (inverse * (scales * correlations)[None]).sum(1)

        def sweep(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            variances, kept = state
            inverse, half = solve(variances, kept)
            remaining = power(inverse).sum(0)  # posterior over prior variance
            # Tipping and Faul's s and |q|²/s: an atom's precision and power, with the others accounted for.
            precision = jnp.where(kept, (1 / remaining - 1) / variances, 1.0)
            quality = power((inverse.conj() * half[:, None]).sum(0) / remaining) / variances / precision
            kept = first | kept & (quality > pruning)
            return jnp.maximum((quality - 1) / precision, _LEAST_VARIANCE), kept

        start = jnp.maximum(power(correlations), 1.0), jnp.ones(len(gram), bool)
        variances, kept = jax.lax.fori_loop(0, _SWEEPS, sweep, start)
        inverse, half = solve(variances, kept)
        evidence = power(half).sum() + 2 * jnp.log(jnp.diag(inverse).real).sum()
        return evidence - (kept.sum() - 1) * (pruning - 1 - math.log(pruning))
