"""Matrix products in full float32 accuracy, which GPUs do not give by default."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

matmul = partial(jnp.matmul, precision="highest")
einsum = partial(jnp.einsum, precision="highest")


def real_matmul(
    values: Inexact[Array, "... inner"], matrix: Float[Array, "inner outer"]
) -> Inexact[Array, "... outer"]:
    """`values @ matrix` for a real matrix, at half the cost of promoting it to complex."""
    if not jnp.iscomplexobj(values):
        return matmul(values, matrix)
    return jax.lax.complex(matmul(values.real, matrix), matmul(values.imag, matrix))
