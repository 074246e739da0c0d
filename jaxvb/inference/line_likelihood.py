"""The Bayes factor of one line at a known frequency, with its amplitude integrated in closed form.

Let z be the whitened Fourier coefficient at that frequency, so that z ~ CN(0, 1) in noise. A line whose
amplitude has the Gaussian slab of (11), with mean coherent SNR s, makes z ~ CN(0, 1 + s). On an array the
same holds along each eigenvector of the field's covariance, which carries a share of s.
"""

from jaxtyping import Float

from jaxvb.numerics.arrays import Array, library


def line_log_factor(
    power: Float[Array, "..."], snr: Float[Array, "..."] | float, looks: Float[Array, "..."] | float = 1
) -> Float[Array, "..."]:
    """ln p(z | line) / p(z | noise) in nats, for `power` = Σ|z|² over independent `looks` of this coherent `snr`."""
    return power * (snr / (1 + snr)) - looks * library(power, snr).log1p(snr)


def overlap_cost(snr: Float[Array, "..."], correlation: float) -> Float[Array, "..."]:
    """The nats that each of a run of frames counts twice, if its z has this `correlation` with the next one's.

    In noise the run's z has the spectrum 1 + 2ρ cos ω, so by Szegő's theorem the product of its factors has a mean
    that grows by this much with each frame. Less this cost, the product is a true likelihood ratio again. It needs
    2ρ·snr < 1.
    """
    xp = library(snr)
    return -xp.log((1 + xp.sqrt(1 - (2 * correlation * snr) ** 2)) / 2)


def snr_for_nats(nats: Float[Array, "..."]) -> Float[Array, "..."]:
    """The SNR at which a line adds this much to its log factor on average: the inverse of s - ln(1 + s), to 4%."""
    return nats * 0.8 + library(nats).sqrt(2 * nats + (0.2 * nats) ** 2)
