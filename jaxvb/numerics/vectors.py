"""Directions and lengths of vectors of any scale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from jaxvb.numerics.xla.phasor import power


def normalise(values: Inexact[Array, "..."], axis: int) -> tuple[Inexact[Array, "..."], Float[Array, "..."]]:
    """Unit vectors along `axis` and their lengths, safely for tiny values. Zero vectors stay zero."""
    largest = jnp.abs(jax.lax.stop_gradient(values)).max(axis, keepdims=True)
    empty = largest < jnp.finfo(largest.dtype).tiny
    inverse = jnp.where(empty, 0.0, 1 / jnp.where(empty, 1.0, largest))
    scaled = values * inverse
    length = jnp.sqrt(power(scaled).sum(axis, keepdims=True) + empty)
    return scaled * (1 / length), (length * largest).squeeze(axis)
