"""Cheap stand-ins for smooth functions of frequency: cubic splines and Chebyshev nodes."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int
from scipy.fft import dct

SPLINE_MARGIN = 6  # grid points at each end that the spline may not use


def spline_coefficients(values: Float[Array, "... point"]) -> Float[Array, "... point"]:
    """B-spline coefficients of well oversampled values, by a short series for the inverse of [1 4 1] / 6."""
    total = term = values
    for _ in range(3):
        term = (2 * term - jnp.roll(term, 1, -1) - jnp.roll(term, -1, -1)) / 6
        total = total + term
    return total


def spline(
    coefficients: Float[Array, " point"], whole: Int[Array, " query"], offset: Float[Array, " query"]
) -> Float[Array, " query"]:
    """The cubic spline at grid positions `whole + offset`. They come apart so that float32 loses no offset."""
    cell = jnp.floor(offset)
    x, index = offset - cell, whole + cell.astype(whole.dtype)
    a, b, c, d = (coefficients.at[index + tap].get(mode="clip", wrap_negative_indices=False) for tap in range(-1, 3))
    return (a + 4 * b + c) / 6 + x * ((c - a) / 2 + x * ((a + c) / 2 - b + x * ((d - a) / 6 + (b - c) / 2)))


def chebyshev_nodes(low: float, high: float, count: int) -> np.ndarray:
    return (high + low) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(count) + 0.5) / count)


def chebyshev_matrix(points: np.ndarray, count: int) -> np.ndarray:
    """[node, point]: takes values at `count` nodes across the span of sorted `points` to values at them."""
    scaled = (2 * points - points[0] - points[-1]) / (points[-1] - points[0])
    return dct(np.polynomial.chebyshev.chebvander(scaled, count - 1).T, type=3, axis=0) / count


def nodes_needed(values: Inexact[np.ndarray, "... node"], tolerance: float) -> int:
    """How many Chebyshev nodes hold these functions, sampled on many, to `tolerance` of the largest value."""
    sizes = np.abs(dct(values, axis=-1)).reshape(-1, values.shape[-1]).max(0) / values.shape[-1]
    return int(np.flatnonzero(sizes >= tolerance * np.abs(values).max()).max(initial=0)) + 1
