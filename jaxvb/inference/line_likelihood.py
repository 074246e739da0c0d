"""The Bayes factor of one line at a known frequency, with its amplitude integrated in closed form.

Let z be the whitened Fourier coefficient at that frequency, so that z ~ CN(0, 1) in noise. A line whose
amplitude has the Gaussian slab of (11), with mean coherent SNR s, makes z ~ CN(0, 1 + s). On an array the
same holds along each eigenvector of the field's covariance, which carries a share of s.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxvb.numerics.products import log_sum_exp
from jaxvb.numerics.xla.short_axis import short_sum


def line_log_factor(power: Float[Array, "..."], snr: Float[Array, "..."] | float) -> Float[Array, "..."]:
    """ln p(z | line) / p(z | noise) in nats, for `power` = |z|² and a coherent `snr`; they broadcast."""
    return power * (snr / (1 + snr)) - jnp.log1p(snr)


def marginal_log_factor(
    powers: Float[Array, "rank ..."],
    shares: Float[Array, "rank ..."],
    strengths: tuple[float, ...],
    level_samples: float | None = None,
) -> Float[Array, "..."]:
    """The same along a field's eigenvectors, averaged over equally likely coherent SNRs.

    With `level_samples` the noise level is unknown too, and is integrated under Jeffreys' prior. `powers` are
    then relative to the level of the whole window, which holds that many complex samples.
    """

    def at(strength: float) -> Array:
        factor = short_sum(line_log_factor(powers, strength * shares))
        if level_samples is None:
            return factor
        cost = short_sum(jnp.log1p(strength * shares))
        return -level_samples * jnp.log1p(-jnp.minimum((factor + cost) / level_samples, 1 - 1e-6)) - cost

    return log_sum_exp([at(strength) for strength in strengths]) - math.log(len(strengths))
