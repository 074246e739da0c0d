"""Sums over a short leading axis, and the copies that are their transpose.

On the CPU, XLA's reduction over any axis but the last does not vectorise. Adding whole slices is tens of
times faster, but autodiff would transpose that into a slow concatenation. So it is a primitive.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Inexact

_MAX_SLICES = 64

_short_axis = Primitive("short_axis")


def short_sum(values: Inexact[Array, "term ..."]) -> Inexact[Array, "..."]:
    """`values.sum(0)`"""
    return _short_axis.bind(values, axis=0, count=len(values), add=True)


def short_copies(values: Inexact[Array, "..."], count: int, axis: int) -> Inexact[Array, "..."]:
    """`values` broadcast along a new axis, with `short_sum` as its gradient."""
    return _short_axis.bind(values, axis=axis, count=count, add=False)


def _apply(values: Array, *, axis: int, count: int, add: bool) -> Array:
    if not add:
        return jnp.broadcast_to(jnp.expand_dims(values, axis), (*values.shape[:axis], count, *values.shape[axis:]))
    return reduce(operator.add, jnp.unstack(values, axis=axis)) if 0 < count <= _MAX_SLICES else values.sum(axis)


def _batch(
    values: Sequence[Array], batch_axes: Sequence[int], *, axis: int, count: int, add: bool
) -> tuple[Array, int]:
    return _short_axis.bind(jnp.moveaxis(values[0], batch_axes[0], 0), axis=axis + 1, count=count, add=add), 0


_short_axis.def_impl(_apply)
_short_axis.def_abstract_eval(lambda values, **options: jax.make_jaxpr(partial(_apply, **options))(values).out_avals[0])
mlir.register_lowering(_short_axis, mlir.lower_fun(_apply, multiple_results=False))
ad.deflinear2(_short_axis, lambda result, _, add, **options: [_short_axis.bind(result, add=not add, **options)])
batching.primitive_batchers[_short_axis] = _batch
