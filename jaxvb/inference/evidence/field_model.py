"""A line's field across an array, with the ocean and the source's position marginalised.

The prior is a mixture of Gaussians. The source's possible positions are cut into cells of equal
probability. In each cell, and each short segment of frequency, the field has the covariance E[hhᴴ] of the
channel's prior, kept to its leading eigenvectors. One receiver needs none of this: its field is a number.
"""

import itertools
import math
from dataclasses import dataclass, replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from scipy.special import ndtr, ndtri

from jaxvb.errors import NumericalError
from jaxvb.inference.line_search import position_dimensions
from jaxvb.model.channels.base import POSITION_PARAMETERS
from jaxvb.model.scene import Scene
from jaxvb.numerics.eigen import KEEP_EIGENVECTORS, eigh
from jaxvb.numerics.planning import evaluate_now, normal_draws
from jaxvb.numerics.products import einsum, matmul
from jaxvb.numerics.vectors import normalise
from jaxvb.numerics.xla.phasor import power
from jaxvb.runtime.batching import map_chunks

# A cell or a segment spans about this angle between fields. Past the caps they grow, and so does their rank.
_CELL_ANGLE_RAD = 0.7
_SEGMENT_ANGLE_RAD = 0.35
_MAX_CELLS = 256
_MAX_COVARIANCES = 4096
_PROBES = 256
_KEPT_POWER = 0.99
_CHUNK_VALUES = 2**15  # of fields at once; a channel may hold many times as much


@dataclass(frozen=True)
class FieldLayout:
    """The sizes of a field model, chosen from a concrete scene."""

    cells: tuple[tuple[int, int], ...] = ()  # (index in ξ, number of cells) of each position parameter
    segments: int = 1  # in each band
    draws: int = 0
    rank: int = 1

    @property
    def cell_count(self) -> int:
        return math.prod(count for _, count in self.cells)

    @classmethod
    def choose(cls, scene: Scene, bands_hz: Float[np.ndarray, "band 2"], draws: int) -> "FieldLayout":
        if scene.receivers == 1:
            return cls()
        indices, plain = position_dimensions(scene), scene.without_original()
        position_arcs, frequency_arcs = np.split(_arcs_rad(plain, indices, bands_hz), [len(indices)])
        counts = np.maximum(1.0, position_arcs / _CELL_ANGLE_RAD)
        while np.ceil(counts).prod() > _MAX_CELLS:
            counts *= 0.95
        layout = cls(tuple(zip(indices, np.ceil(counts).astype(int).tolist(), strict=True)))

        most = max(1, _MAX_COVARIANCES // (layout.cell_count * len(bands_hz)))
        segments = int(np.clip(math.ceil(frequency_arcs.max() / _SEGMENT_ANGLE_RAD), 1, most))
        # With the ocean known, the draws only fill a cell and a segment.
        layout = replace(layout, segments=segments, draws=draws if scene.channel_dimension > len(indices) else 32)

        low_hz, high_hz = bands_hz[bands_hz[:, 1].argmax()]
        top_hz = np.array([[high_hz - (high_hz - low_hz) / segments, high_hz]])  # where fields vary most
        shares = evaluate_now(_eigenfields, plain, replace(layout, rank=scene.receivers), top_hz)[0].mean((0, 1))
        return replace(layout, rank=1 + int(np.sum(np.cumsum(shares)[:-1] < _KEPT_POWER * shares.sum())))


def unit_directions(scene: Scene, responses: Complex[Array, "field receiver"]) -> Complex[Array, "field receiver"]:
    """Whitened fields of unit length, or zero where the channel passes nothing."""
    return normalise(scene.whitener().decorrelate(responses.astype(complex).T).T, axis=1)[0]


def _arcs_rad(scene: Scene, indices: list[int], bands_hz: np.ndarray) -> np.ndarray:
    """How far the nominal field turns across the prior of each position parameter, and then across each band."""
    along = (np.arange(_PROBES) + 0.5) / _PROBES
    standard = np.zeros((len(indices) + len(bands_hz), _PROBES, scene.channel_dimension))
    standard[np.arange(len(indices)), :, indices] = ndtri(along)
    spans_hz = np.concatenate([np.full((len(indices), 2), bands_hz.max()), bands_hz])
    frequencies_hz = spans_hz[:, :1] + np.diff(spans_hz) * along
    # One call for every path, since compiling a channel costs more than running it.
    fields = evaluate_now(_fields_at, scene, standard.reshape(frequencies_hz.size, -1), frequencies_hz.reshape(-1, 1))
    if not np.isfinite(fields).all():
        raise NumericalError(
            f"The channel's response is not finite somewhere from {bands_hz.min():g} to {bands_hz.max():g} Hz; "
            "check its priors, and that the scene's band covers these frequencies."
        )
    fields = fields.reshape(*frequencies_hz.shape, -1)
    overlaps = np.sum(fields[:, 1:] * fields[:, :-1].conj(), axis=2, keepdims=True)
    return np.linalg.norm(fields[:, 1:] - overlaps * fields[:, :-1], axis=2).sum(1)


def _fields_at(scene: Scene, standard: Array, frequencies_hz: Array) -> Complex[Array, "probe receiver"]:
    return unit_directions(
        scene, map_chunks(lambda probe: scene.response(*probe)[:, 0], (standard, frequencies_hz), 32)
    )


def _cell_fields(
    scene: Scene,
    ocean: Float[Array, " dimension"],
    positions: Float[Array, "cell dimension"],
    frequency_hz: Float[Array, " 1"],
) -> Complex[Array, "cell receiver"]:
    """Fields from many positions in one ocean. Only the position is batched, so modes are solved once."""
    shared, moving = scene.channel_parameters(ocean), scene.channel_slices().keys() & set(POSITION_PARAMETERS)

    def field(standard: Array) -> Array:
        own = scene.channel_parameters(standard)
        parameters = shared | {name: own[name] for name in moving}
        return scene.channel.response(parameters, frequency_hz, scene.positions_m)[:, 0]

    return unit_directions(scene, jax.vmap(field)(positions))


def _principal_beams(
    fields: Complex[Array, "draw receiver"], rank: int
) -> tuple[Float[Array, " rank"], Complex[Array, "rank receiver"]]:
    """The leading eigenvalues of the fields' covariance, and its conjugated eigenvectors."""
    draws, receivers = fields.shape
    few_draws = draws < receivers  # then their Gram matrix is the smaller one with the same eigenvalues
    values, vectors = eigh(matmul(*((fields.conj(), fields.T) if few_draws else (fields.T, fields.conj()))) / draws)
    values, vectors = jnp.maximum(values[::-1][:rank], 0.0), vectors[:, ::-1][:, :rank]
    if few_draws:
        vectors = normalise(matmul(fields.T, vectors), axis=0)[0]
    return values, vectors.conj().T


def _eigenfields(
    scene: Scene, layout: FieldLayout, segments_hz: Float[Array, "segment 2"]
) -> tuple[Float[Array, "segment cell rank"], Complex[Array, "segment cell rank receiver"]]:
    draws = normal_draws(layout.draws, scene.channel_dimension + 1)
    oceans, along = draws[:, :-1], ndtr(draws[:, -1:])
    corners = np.array(list(itertools.product(*(range(count) for _, count in layout.cells))))
    indices, counts = np.array(layout.cells, dtype=int).reshape(-1, 2).T
    positions = np.zeros((len(draws), len(corners), scene.channel_dimension))
    positions[:, :, indices] = ndtri((corners + ndtr(oceans[:, None, indices])) / counts)

    def leading(segment_hz: Array) -> tuple[Array, Array]:
        frequencies_hz = segment_hz[0] + (segment_hz[1] - segment_hz[0]) * jnp.asarray(along, dtype=float)
        each = jnp.asarray(oceans, dtype=float), jnp.asarray(positions, dtype=float), frequencies_hz
        chunk = int(np.clip(_CHUNK_VALUES // (len(corners) * scene.receivers), 1, 32))
        fields = map_chunks(lambda draw: _cell_fields(scene, *draw), each, chunk)
        return jax.lax.map(lambda cell: _principal_beams(cell, layout.rank), fields.swapaxes(0, 1))

    return jax.lax.map(jax.checkpoint(leading, policy=KEEP_EIGENVECTORS), segments_hz)


class FieldModel(eqx.Module):
    shares: Float[Array, "segment cell rank"]  # of a line's SNR along each eigenvector
    beams: Complex[Array, "segment cell rank receiver"] | None

    @classmethod
    def build(cls, scene: Scene, layout: FieldLayout, frequencies_hz: Float[Array, "segment point"]) -> "FieldModel":
        if scene.receivers == 1:
            return cls(jnp.ones((len(frequencies_hz), 1, 1)), None)
        return cls(*_eigenfields(scene, layout, frequencies_hz[:, [0, -1]]))

    def powers(self, spectrum: Complex[Array, "receiver segment point"]) -> Float[Array, "rank cell segment point"]:
        """|z|² along each eigenvector."""
        if self.beams is None:
            return power(spectrum)[None]
        return power(einsum("sckr,rsp->kcsp", self.beams, spectrum))
