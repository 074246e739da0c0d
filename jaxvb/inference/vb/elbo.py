"""The evidence lower bound (71)-(82), in nats. It is a bound only as far as the sigma points are exact."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float
from scipy.special import digamma

from jaxvb.inference.sigma_points import Normal
from jaxvb.inference.vb.gram import Coefficients
from jaxvb.numerics.xla.phasor import power


class Gamma(NamedTuple):
    """Gamma distributions of the precisions α: one for each atom, or one that all atoms share."""

    shape: float
    rate: Float[Array, "#atom"] | float

    @property
    def mean(self) -> Float[Array, "#atom"]:
        """(45)"""
        return self.shape / jnp.asarray(self.rate)

    @property
    def mean_log(self) -> Float[Array, "#atom"]:
        """(46)"""
        return float(digamma(self.shape)) - jnp.log(self.rate)


class ElboTerms(NamedTuple):
    """The nine terms of (71). θ and ξ are in standard normal coordinates, which leaves their sum unchanged."""

    likelihood: Float[Array, ""]
    coefficient_prior: Float[Array, ""]
    precision_prior: Float[Array, ""]
    doppler_prior: Float[Array, ""]
    environment_prior: Float[Array, ""]
    coefficient_entropy: Float[Array, ""]
    precision_entropy: Float[Array, ""]
    doppler_entropy: Float[Array, ""]
    environment_entropy: Float[Array, ""]


class Posterior(NamedTuple):
    """The mean field (35)."""

    coefficients: Coefficients
    precision_rate: Float[Array, "#atom"]  # b of (44)
    doppler: Normal
    environment: Normal


def precision_posterior(posterior: Posterior, prior: Gamma) -> Gamma:
    """q(α) of (42)-(44)."""
    atoms_each = len(posterior.coefficients.variance) // len(posterior.precision_rate)
    return Gamma(prior.shape + atoms_each, posterior.precision_rate)


def elbo_terms(posterior: Posterior, prior: Gamma, likelihood: Float[Array, ""]) -> ElboTerms:
    """All nine terms, given the first, (73)."""
    x, alpha = posterior.coefficients, precision_posterior(posterior, prior)
    second_moment = power(x.mean) + x.variance
    return ElboTerms(
        likelihood=likelihood,
        coefficient_prior=jnp.sum(alpha.mean_log - math.log(math.pi) - alpha.mean * second_moment),
        precision_prior=jnp.sum(_log_normaliser(prior) + (prior.shape - 1) * alpha.mean_log - prior.rate * alpha.mean),
        doppler_prior=posterior.doppler.expected_log_prior(),
        environment_prior=posterior.environment.expected_log_prior(),
        coefficient_entropy=jnp.sum(math.log(math.pi * math.e) + x.log_variances),
        precision_entropy=jnp.sum(
            alpha.shape
            - jnp.log(alpha.rate)
            + math.lgamma(alpha.shape)
            + (1 - alpha.shape) * float(digamma(alpha.shape))
        ),
        doppler_entropy=posterior.doppler.entropy(),
        environment_entropy=posterior.environment.entropy(),
    )


def complexity_cost(posterior: Posterior, prior: Gamma) -> tuple[Float[Array, ""], float]:
    """Minus the sum of the last eight terms, as a part that varies and a constant.

    With q(α) at its optimum most of them cancel. The constant, about 10⁴ nats, is kept apart because in
    float32 it would hide changes as small as the stopping tolerance.
    """
    x, alpha = posterior.coefficients, precision_posterior(posterior, prior)
    precisions, atoms = len(posterior.precision_rate), len(x.variance)
    varying = jnp.sum(alpha.shape * precisions / atoms * jnp.log(alpha.rate) - x.log_variances - 1)
    for block in (posterior.doppler, posterior.environment):
        varying -= block.expected_log_prior() + block.entropy()
    return varying, -precisions * (_log_normaliser(prior) + math.lgamma(alpha.shape))


def _log_normaliser(prior: Gamma) -> float:
    return prior.shape * math.log(prior.rate) - math.lgamma(prior.shape)
