"""Checks of array values at the boundary. Traced values have none to check, and pass."""

import reprlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxvb.errors import InputError, suggest


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def number_array(name: str, values: Any) -> np.ndarray:
    """Real or complex numbers in their own type, without a copy where they are an array already."""
    if is_traced(values):
        raise InputError(f"{name} sets the size of a grid, so it has no gradient; give it as plain numbers.")
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; drop or fill them.")
    try:
        array = np.asarray(list(values) if isinstance(values, Iterator) else values)
        array = array.astype(float) if array.dtype == object and values is not None else array
        if array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} has the value {reprlib.repr(values)}; give numbers, in rows of equal length.")


def numbers(name: str, values: Any) -> np.ndarray:
    array = number_array(name, values)
    if np.iscomplexobj(array):
        raise InputError(f"{name} has the complex value {reprlib.repr(values)}; give real numbers.")
    return np.asarray(array, dtype=float)


def float_array(values: Any, name: str = "A parameter") -> Array:
    """A differentiable leaf from numbers or nested lists."""
    if is_traced(values):
        return jnp.asarray(values, dtype=float)
    # Converting on the host compiles nothing, and stays concrete inside a trace.
    with jax.ensure_compile_time_eval():
        return jax.device_put(numbers(name, values))


def require(name: str, values: Any, holds: Callable[[np.ndarray], Any] = np.isfinite, remedy: str = "finite") -> None:
    """Refuse `values` unless all are finite and satisfy `holds`. `remedy` completes 'it must be ...'."""
    if is_traced(values):
        return
    array = numbers(name, values)
    wrong = ~(np.isfinite(array) & holds(array))
    if wrong.any():
        raise InputError(f"{name} has the value {array[wrong].flat[0]:g}; it must be {remedy}.")


def require_positive(name: str, values: Any) -> None:
    require(name, values, lambda array: array > 0, "above zero")


def require_single(**values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, list | tuple) or np.ndim(value):
            raise InputError(f"{name} has the value {value!r}; give a single number.")


def require_count(name: str, value: Any, at_least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < at_least:
        raise InputError(f"{name} has the value {value!r}; it must be a whole number, {at_least} or more.")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} has the unknown value {value!r}; {suggest(str(value), choices)}")


def require_instance(name: str, value: Any, kind: Any, remedy: str) -> None:
    """`remedy` completes 'give ...'."""
    if not isinstance(value, kind):
        raise InputError(f"{name} is {reprlib.repr(value)}; give {remedy}.")


def require_type(name: str, value: Any, annotation: Any) -> None:
    """Refuse a value of the wrong plain type, such as the text "no", which Python would take as true."""
    kinds = {
        bool: ("b", "true or false"),
        int: ("iu", "a whole number"),
        float: ("iuf", "a number"),
        str: ("U", "text"),
    }
    if annotation in kinds and not is_traced(value):
        codes, remedy = kinds[annotation]
        if isinstance(value, list | tuple) or np.ndim(value) or np.asarray(value).dtype.kind not in codes:
            raise InputError(f"{name} has the value {value!r}; it must be {remedy}.")
