"""Matrix products in full float32 accuracy, which GPUs do not give by default."""

import operator
from collections.abc import Sequence
from functools import partial, reduce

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


def log_sum_exp(terms: Sequence[Float[Array, "..."]]) -> Float[Array, "..."]:
    """ln Σ exp(term) over a few arrays, elementwise and without stacking them."""
    largest, others = terms[0], []
    for term in terms[1:]:  # setting the largest aside spares its exponential
        others.append(jnp.minimum(largest, term))
        largest = jnp.maximum(largest, term)
    return largest + jnp.log(reduce(operator.add, [jnp.exp(term - largest) for term in others], 1.0))
