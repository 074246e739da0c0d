"""Checks of array values at the boundary. Traced values have none to check, and pass."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxvb.errors import InputError, suggest


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} has the value {values!r}; give real numbers, in rows of equal length.") from None


def float_array(values: Any) -> Array:
    """A differentiable leaf from numbers or nested lists."""
    if is_traced(values):
        return jnp.asarray(values, dtype=float)
    # Converting on the host compiles nothing, and stays concrete inside a trace.
    with jax.ensure_compile_time_eval():
        return jax.device_put(numbers("A list of numbers", values))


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
    if value not in choices:
        raise InputError(f"{name} has the unknown value {value!r}; {suggest(str(value), choices)}")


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
