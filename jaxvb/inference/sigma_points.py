"""Gaussian posteriors in standard normal coordinates, and the sigma points (55)-(57) that average over them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxvb.numerics.xla.short_axis import short_sum


class Normal(NamedTuple):
    """N(mean, factor·factorᵀ), with a lower Cholesky factor. The prior is always N(0, I)."""

    mean: Float[Array, " dimension"]
    factor: Float[Array, "dimension dimension"]

    @classmethod
    def standard(cls, dimension: int) -> "Normal":
        return cls(jnp.zeros(dimension), jnp.eye(dimension))

    @property
    def covariance(self) -> Float[Array, "... dimension dimension"]:
        return jnp.matmul(self.factor, jnp.swapaxes(self.factor, -1, -2), precision="highest")

    def expected_log_prior(self) -> Float[Array, ""]:
        """(76) and (77), in nats."""
        return -(len(self.mean) * math.log(2 * math.pi) + jnp.sum(self.factor**2) + jnp.sum(self.mean**2)) / 2

    def entropy(self) -> Float[Array, ""]:
        """(81) and (82), in nats."""
        return len(self.mean) * math.log(2 * math.pi * math.e) / 2 + jnp.log(jnp.diag(self.factor)).sum()


class Averaged(NamedTuple):
    """A quantity at a posterior's mean, and its average over that posterior."""

    centre: Any
    mean: Any


def sigma_average(function: Callable[[Array], Any], posterior: Normal, spread: float) -> Averaged:
    """Average `function` over one block (θ or ξ) of the joint rule, whose `spread` is d_z + κ.

    The points that move only the other block leave this one at its mean, so they add to the centre's weight.
    """
    centre = function(posterior.mean)
    if not len(posterior.mean):
        return Averaged(centre, centre)
    offsets = np.sqrt(spread) * jnp.concatenate([posterior.factor.T, -posterior.factor.T])
    around = jax.vmap(function)(posterior.mean[None] + offsets)
    weight = 1 / (2 * spread)
    mean = jax.tree.map(lambda at, off: (1 - weight * len(offsets)) * at + weight * short_sum(off), centre, around)
    return Averaged(centre, mean)


def average_product(first: Averaged, second: Averaged) -> Any:
    """The joint rule's average of a(θ)·b(ξ), as in (59) and (60): no point moves both blocks."""
    return first.mean * second.centre + first.centre * (second.mean - second.centre)
