"""Cheap stand-ins for smooth functions of frequency: cubic splines and Chebyshev nodes."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int
from scipy.fft import dct

from jaxvb.numerics.products import matmul
from jaxvb.numerics.xla.phasor import cos_sin
from jaxvb.numerics.xla.short_axis import short_sum

SPLINE_MARGIN = 5  # grid points at each end that the spline may not use


def spline_coefficients(values: Float[Array, "point ..."]) -> Float[Array, "point-4 ..."]:
    """Cubic B-spline coefficients of well oversampled values, by a short series for the inverse of [1 4 1] / 6."""
    return (54 * values[2:-2] - 10 * (values[1:-3] + values[3:-1]) + (values[:-4] + values[4:])) / 36


def spline(
    coefficients: Float[Array, "point-4 column"], whole: Int[np.ndarray, " query"], offset: Float[Array, " query"]
) -> Float[Array, "column query"]:
    """The spline at grid positions `whole + offset`. They come apart so that float32 loses no offset."""
    cell = jnp.floor(offset)
    x, first, columns = (offset - cell)[None], whole - 3 + cell.astype(whole.dtype), coefficients.shape[1]
    # A query's four rows are neighbours in memory, so one gather fetches them.
    rows = jax.lax.gather(
        coefficients.ravel(),
        (first * columns)[:, None],
        jax.lax.GatherDimensionNumbers(offset_dims=(0,), collapsed_slice_dims=(), start_index_map=(0,)),
        slice_sizes=(4 * columns,),
        mode="clip",
    )
    a, b, c, d = jnp.split(rows, 4)
    return (a + 4 * b + c) * (1 / 6) + x * ((c - a) / 2 + x * ((a + c) / 2 - b + x * ((d - a) * (1 / 6) + (b - c) / 2)))


def chebyshev_coefficients(values: Float[Array, "node column"]) -> Float[Array, "degree column"]:
    """Of the polynomials through values at `chebyshev_nodes(-1, 1, count)`."""
    basis = np.polynomial.chebyshev.chebvander(chebyshev_nodes(-1, 1, len(values)), len(values) - 1)
    return matmul(jnp.asarray(np.linalg.inv(basis), dtype=float), values)


def chebyshev_series(coefficients: Float[Array, "degree column"], x: Float[Array, ""]) -> Float[Array, " column"]:
    """Its value at x, strictly between -1 and 1."""
    basis, _ = cos_sin(np.arange(len(coefficients)) / (2 * np.pi) * jnp.arccos(x))
    return short_sum(basis[:, None] * coefficients)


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
