"""Gaussian random numbers at half the cost of `jax.random.normal`, which dominates a Monte Carlo study on the CPU."""

import math

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, Inexact, PRNGKeyArray

from jaxvb.numerics.xla.phasor import cos_sin


def standard_normal(key: PRNGKeyArray, shape: tuple[int, ...], real: bool) -> Inexact[Array, "..."]:
    """Independent values of unit variance, real or circular complex, by Box and Muller's method.

    One Threefry hash gives both words of a pair. They are drawn in float32, so that a key gives the same trial with
    and without x64. The tail is exact down to a probability of 2⁻³², which is 6.7 standard deviations.
    """
    count = math.prod(shape)
    counters = jax.lax.iota(jnp.uint32, (count + 1) // 2 if real else count)
    first, second = threefry2x32_p.bind(*jax.random.bits(key, (2,), jnp.uint32), jnp.zeros_like(counters), counters)
    radius = jnp.sqrt(-(2 if real else 1) * jnp.log((first.astype(jnp.float32) + 0.5) * 2.0**-32))
    cos, sin = (jnp.asarray(radius * part, float) for part in cos_sin((second >> 8).astype(jnp.float32) * 2.0**-24))
    return (jnp.concatenate([cos, sin])[:count] if real else jax.lax.complex(cos, sin)).reshape(shape)
