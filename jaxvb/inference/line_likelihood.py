"""The Bayes factor of one line at a known frequency, with its amplitude integrated in closed form.

Let z be the whitened Fourier coefficient at that frequency, so that z ~ CN(0, 1) in noise. A line whose
amplitude has the Gaussian slab of (11), with mean coherent SNR s, makes z ~ CN(0, 1 + s). On an array the
same holds along each eigenvector of the field's covariance, which carries a share of s.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def line_log_factor(power: Float[ArrayLike, "..."], snr: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """ln p(z | line) / p(z | noise) in nats, for `power` = |z|² and a coherent `snr`; they broadcast."""
    return power * (snr / (1 + snr)) - jnp.log1p(snr)
