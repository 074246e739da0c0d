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

from jaxvb.model.channels.base import POSITION_PARAMETERS
from jaxvb.model.scene import Scene
from jaxvb.numerics.eigen import eigh
from jaxvb.numerics.phasor import power
from jaxvb.numerics.planning import evaluate_now, normal_draws
from jaxvb.numerics.products import einsum

# A cell or a segment spans about this angle between fields. Past the caps they grow, and so does their rank.
_CELL_ANGLE_RAD = 0.7
_SEGMENT_ANGLE_RAD = 0.35
_MAX_CELLS = 256
_MAX_COVARIANCES = 4096
_PROBES = 256
_KEPT_POWER = 0.99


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
        slices, plain = scene.channel_slices(), scene.without_original()
        indices = [
            i for name in POSITION_PARAMETERS if name in slices for i in range(slices[name].start, slices[name].stop)
        ]
        along = (np.arange(_PROBES) + 0.5) / _PROBES
        counts = np.ones(len(indices))
        for axis, index in enumerate(indices):
            path = evaluate_now(_position_path, plain, index, ndtri(along), bands_hz.max(keepdims=True)[0])
            counts[axis] = max(1.0, _arc_length_rad(path) / _CELL_ANGLE_RAD)
        while np.ceil(counts).prod() > _MAX_CELLS:
            counts *= 0.95
        layout = cls(tuple(zip(indices, np.ceil(counts).astype(int).tolist(), strict=True)))

        few = along[:: 1 if np.ptp(bands_hz, axis=1).max() > 0.1 * bands_hz.max() else 8]
        arcs = [
            _arc_length_rad(evaluate_now(_frequency_path, plain, low + (high - low) * few)) for low, high in bands_hz
        ]
        most = max(1, _MAX_COVARIANCES // (layout.cell_count * len(bands_hz)))
        segments = int(np.clip(math.ceil(max(arcs) / _SEGMENT_ANGLE_RAD), 1, most))
        # With the ocean known, the draws only fill a cell and a segment.
        layout = replace(layout, segments=segments, draws=draws if scene.channel_dimension > len(indices) else 32)

        low_hz, high_hz = bands_hz[bands_hz[:, 1].argmax()]
        top_hz = np.array([[high_hz - (high_hz - low_hz) / segments, high_hz]])  # where fields vary most
        shares = evaluate_now(_eigenfields, plain, replace(layout, rank=scene.receivers), top_hz)[0].mean((0, 1))
        return replace(
            layout, rank=min(scene.receivers, 1 + int(np.sum(np.cumsum(shares) < _KEPT_POWER * shares.sum())))
        )


def _normalised(scene: Scene, responses: Complex[Array, "field receiver"]) -> Complex[Array, "field receiver"]:
    """Whitened fields of unit length, or zero where the channel passes nothing."""
    fields = scene.whitener().decorrelate(responses.astype(complex).T).T
    largest = jnp.abs(jax.lax.stop_gradient(fields)).max(1, keepdims=True)
    fields = fields / jnp.where(largest > 0, largest, 1.0)
    return fields * jax.lax.rsqrt(jnp.maximum(power(fields).sum(1, keepdims=True), 0.5))


def _position_path(scene: Scene, index: int, values: Array, frequency_hz: Array) -> Array:
    points = jnp.zeros((len(values), scene.channel_dimension)).at[:, index].set(values)
    return _cell_fields(scene, jnp.zeros(scene.channel_dimension), points, frequency_hz)


def _frequency_path(scene: Scene, frequencies_hz: Array) -> Array:
    return _normalised(scene, scene.response(jnp.zeros(scene.channel_dimension), frequencies_hz).T)


def _arc_length_rad(fields: Complex[np.ndarray, "step receiver"]) -> float:
    overlaps = np.sum(fields[1:] * fields[:-1].conj(), axis=1, keepdims=True)
    return float(np.linalg.norm(fields[1:] - overlaps * fields[:-1], axis=1).sum())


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
        return scene.channel.response(shared | {name: own[name] for name in moving}, frequency_hz, scene.positions_m)[
            :, 0
        ]

    return _normalised(scene, jax.vmap(field)(positions))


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
        fields = jax.vmap(_cell_fields, (None, 0, 0, 0))(
            scene, jnp.asarray(oceans, dtype=float), jnp.asarray(positions, dtype=float), frequencies_hz
        )
        values, vectors = jax.vmap(eigh)(einsum("dcr,dcs->crs", fields, fields.conj()) / len(fields))
        return jnp.maximum(values[:, ::-1][:, : layout.rank], 0.0), vectors[:, :, ::-1][:, :, : layout.rank].conj().mT

    return jax.lax.map(jax.checkpoint(leading), segments_hz)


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
