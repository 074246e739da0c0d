"""Computing concrete values to choose array sizes from, even while the caller is being traced."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from scipy.special import ndtri


def evaluate_now(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as NumPy arrays. A plain `jit` call would join the caller's trace instead."""
    jitted: Any = eqx.filter_jit(function)
    return jax.tree.map(np.asarray, jitted.lower(*arguments).compile()(*arguments))


def normal_draws(count: int, dimension: int) -> np.ndarray:
    """[count, dimension] fixed standard normal points, spread more evenly than random ones.

    A Latin hypercube in mirrored pairs, given exactly unit covariance where there are enough points.
    """
    half = count // 2
    quantiles = np.tile(ndtri((np.arange(half) + 0.5) / half), (dimension, 1))
    draws = np.random.default_rng(0).permuted(quantiles, axis=1).T
    if 0 < 2 * dimension <= half:
        draws = np.linalg.solve(np.linalg.cholesky(draws.T @ draws / half), draws.T).T
    return np.concatenate([draws, -draws])
