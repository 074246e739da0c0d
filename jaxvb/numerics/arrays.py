"""The few operations that NumPy and JAX spell differently, so that one formula can serve both.

This module imports no JAX until it is given a JAX array: a search of files starts a second sooner without it.
"""

import operator
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

Array = Any  # of NumPy or of JAX
State = TypeVar("State")
# Threads that both make many short NumPy calls spend their time handing over the GIL.
_STEPPING, _SHORT_ROW = threading.Lock(), 8000
_HOST_TYPES = np.ndarray, np.generic, int, float


def library(*values: Array) -> ModuleType:
    """`jax.numpy` if any of the values belongs to JAX, and otherwise `numpy`."""
    for value in values:
        if not isinstance(value, _HOST_TYPES):
            return value.__array_namespace__()
    return np


def log_sum_exp(terms: Sequence[Array]) -> Array:
    """ln Σ exp(term) over a few arrays, elementwise and without stacking them."""
    xp, largest, others = library(*terms), terms[0], []
    for term in terms[1:]:  # setting the largest aside spares its exponential
        others.append(xp.minimum(largest, term))
        largest = xp.maximum(largest, term)
    return largest + xp.log(reduce(operator.add, [xp.exp(term - largest) for term in others], 1.0))


def fourier_power(samples: Array, length: int, bins: slice) -> Array:
    """The squared magnitude of some `bins` of the DFT along the last axis, padded to `length`."""
    if isinstance(samples, np.ndarray):
        import scipy.fft

        magnitude = np.abs(scipy.fft.fft(samples, length)[..., bins])
        return np.square(magnitude, out=magnitude)
    spectrum = library(samples).fft.fft(samples, length)[..., bins]
    return spectrum.real**2 + spectrum.imag**2


def correlate(values: Array, weights: Array) -> Array:
    """Weighted sums of each value and its neighbours on the last axis, with zeros beyond the ends."""
    xp, count = library(values, weights), values.shape[-1]
    if xp is np and values.size == count >= len(weights):
        return np.correlate(values.ravel(), weights, "same").reshape(values.shape)
    padded = xp.pad(values, [(0, 0)] * (values.ndim - 1) + [(len(weights) // 2,) * 2])
    if xp is np:  # as one long row, which is several times quicker
        return np.correlate(padded.ravel(), weights, "same").reshape(padded.shape)[..., len(weights) // 2 :][
            ..., :count
        ]
    return reduce(operator.add, [weights[shift] * padded[..., shift : shift + count] for shift in range(len(weights))])


def scan(step: Callable[[State, Any], tuple[State, Array]], state: State, inputs: tuple[Array, ...]) -> Array:
    """The outputs of `jax.lax.scan`, stacked."""
    if library(*inputs) is not np:
        import jax

        return jax.lax.scan(step, state, inputs)[1]
    outputs = np.empty(0)
    with _STEPPING if inputs[0][0].size < _SHORT_ROW else nullcontext():
        for index, item in enumerate(zip(*inputs, strict=True)):
            state, output = step(state, item)
            if not index:
                outputs = np.empty((len(inputs[0]), *output.shape), output.dtype)
            outputs[index] = output
    return outputs
