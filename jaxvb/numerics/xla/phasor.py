"""Sine and cosine as polynomials: XLA's own are scalar library calls on the CPU, and these vectorise."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact

from jaxvb.numerics.xla.split import Split

# Chebyshev fits in x² of cos(2πx) and sin(2πx)/x on |x| <= 1/2, good to float32 rounding.
_COSINE, _SINE = (
    np.polynomial.Chebyshev.interpolate(function, 6, domain=[0, 0.25])
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
    for function in (
        lambda x2: np.cos(2 * np.pi * np.sqrt(x2)),
        lambda x2: 2 * np.pi * np.sinc(2 * np.sqrt(x2)),
    )
)


def _horner(coefficients: list, x: Array) -> Array:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def cos_sin(cycles: Float[Array, "..."]) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """cos and sin of 2π·cycles."""
    turn = cycles - jnp.floor(cycles + 0.5)
    if turn.dtype == jnp.float64:
        return jnp.cos(2 * np.pi * turn), jnp.sin(2 * np.pi * turn)
    return _horner(_COSINE, turn * turn), turn * _horner(_SINE, turn * turn)


@cos_sin.defjvp
def _cos_sin_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    cos, sin = cos_sin(*primals)
    radians = 2 * np.pi * tangents[0]
    return (cos, sin), (-sin * radians, cos * radians)


def phasor(cycles: Float[ArrayLike, "..."]) -> Complex[Array, "..."]:
    """exp(2πj·cycles). NumPy input is reduced to one turn in float64 first, so long times keep their phase."""
    if isinstance(cycles, np.ndarray):
        cycles = cycles % 1.0
    return jax.lax.complex(*cos_sin(jnp.asarray(cycles, dtype=float)))


def power(values: Inexact[Array, "..."] | Split) -> Float[Array, "..."]:
    """|values|², with no square root and a finite gradient at zero."""
    return jnp.square(values.real) + jnp.square(values.imag)
