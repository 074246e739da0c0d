"""Making XLA store an array on the CPU, where it would compute it again inside each of its uses.

`jax.lax.optimization_barrier` cannot do that: the CPU compiler drops it before it fuses. It never fuses across a loop.
"""

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

_stored = Primitive("stored")


def stored(values: Float[Array, "..."]) -> Float[Array, "..."]:
    """`values`, unchanged."""
    return _stored.bind(values) if values.size else values


def _through_a_loop(values: Array) -> Array:
    return jax.lax.while_loop(lambda kept: kept.ravel()[0] > jnp.inf, jnp.negative, values)  # it never runs


_stored.def_impl(lambda values: values)
_stored.def_abstract_eval(lambda values: values)
mlir.register_lowering(_stored, lambda context, values: [values])
mlir.register_lowering(_stored, mlir.lower_fun(_through_a_loop, multiple_results=False), platform="cpu")
ad.deflinear2(_stored, lambda result, _: [stored(result)])
batching.defvectorized(_stored)
