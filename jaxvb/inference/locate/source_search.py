"""The coarse search for a source: a grid over its position, repeated for draws of the ocean."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jaxvb.inference.evidence.field_model import unit_directions
from jaxvb.model.channels.base import POSITION_PARAMETERS, Parameters
from jaxvb.model.scene import Scene
from jaxvb.numerics.planning import normal_draws
from jaxvb.numerics.xla.phasor import power
from jaxvb.runtime.batching import map_chunks

MAX_CELLS = 2**18
_MAX_SEARCH = 2**23  # cells times draws; a finer grid gets fewer oceans
_CHUNK_VALUES = 2**18
_CELL_TURN_RAD = 0.3  # how far the field may turn between neighbouring cells
_LEAST_POINTS = 48  # along an axis, for the picture's sake


def unit_field(scene: Scene, parameters: Parameters, frequencies_hz: Array) -> Complex[Array, "line receiver"]:
    return unit_directions(scene, scene.channel.response(parameters, frequencies_hz, scene.positions_m).T)


def position_grid(
    scene: Scene,
    standard: Float[np.ndarray, "probe dimension"],
    fields: Complex[np.ndarray, "probe line receiver"],
    slopes: Complex[np.ndarray, "probe line receiver dimension"],
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Standard normal nodes and weights for each uncertain coordinate, as fine as the probes' slopes ask."""
    slices, priors = scene.channel_slices(), scene.channel.priors()
    names = [name for name in POSITION_PARAMETERS if name in slices and not priors[name].shape]
    along = np.einsum("slr,slrd->sld", fields.conj(), slopes)
    speeds = np.sqrt(np.maximum(np.sum(np.abs(slopes) ** 2, axis=2) - np.abs(along) ** 2, 0).max(axis=1))
    counts = []
    for name in names:
        place, sample = slices[name].start, priors[name].quadrature(256)[0]
        turns = 256 * speeds[:, place] * np.interp(standard[:, place], sample, np.gradient(sample))
        counts.append(max(np.quantile(np.nan_to_num(turns), 0.8) / _CELL_TURN_RAD, 1))
    least = _LEAST_POINTS if len(names) < 3 else 4
    shrink = 1.0
    while math.prod(sizes := [max(int(count * shrink), least) for count in counts]) > MAX_CELLS:
        shrink *= 0.9
    return {name: priors[name].quadrature(size) for name, size in zip(names, sizes, strict=True)}


def draw_oceans(scene: Scene, places: list[int], draws: int, cells: int) -> Float[np.ndarray, "draw dimension"]:
    """The nominal ocean, then draws of all that the grid does not cover."""
    draws = min(draws, _MAX_SEARCH // cells)
    others = np.setdiff1d(np.arange(scene.channel_dimension), places)
    oceans = np.zeros((draws if others.size else 1, scene.channel_dimension))
    if len(oceans) > 1:
        oceans[1:, others] = normal_draws(draws, others.size)[: draws - 1]
    return oceans


@eqx.filter_jit
def grid_matches(
    scene: Scene, frequencies_hz: Any, unit: Any, oceans: Any, cells: dict[str, Any]
) -> Float[Array, "draw cell"]:
    """The share of the power of `unit`, snapshots of unit total power, that each ocean and position explains."""
    priors = scene.channel.priors()

    def search(ocean: Array) -> Array:
        known = scene.channel_parameters(ocean)

        def match(cell: dict[str, Array]) -> Array:
            # The ocean stays outside the cells' vmap, so that its modes are solved once.
            position = {name: priors[name].from_standard(node) for name, node in cell.items()}
            return power(jnp.sum(unit_field(scene, known | position, frequencies_hz).conj() * unit, axis=1)).sum()

        return map_chunks(match, cells, max(1, _CHUNK_VALUES // unit.size)) if cells else match({})[None]

    return jax.lax.map(search, oceans)


def choose_starts(heights: np.ndarray, shape: tuple[int, ...], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The best peaks over position, each in its best ocean, by turns with the best oceans at their best cells."""
    from scipy.ndimage import maximum_filter  # slow to import, and detection alone never needs it

    surface = heights.max(axis=0).reshape(shape or 1)
    peaks = np.flatnonzero(surface == maximum_filter(surface, size=3, mode="nearest"))
    peaks = peaks[np.argsort(-surface.flat[peaks])[:count]]
    oceans = np.argsort(-heights.max(axis=1))[:count]
    pairs = np.concatenate(
        [
            np.column_stack([heights[:, peaks].argmax(axis=0), peaks]),
            np.column_stack([oceans, heights[oceans].argmax(axis=1)]),
        ]
    )
    by_turns = pairs[np.argsort(np.r_[np.arange(len(peaks)), np.arange(len(oceans))], kind="stable")]
    return tuple(np.resize(list(dict.fromkeys(map(tuple, by_turns))), (count, 2)).T)
