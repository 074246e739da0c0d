"""The conventional beamformer: the strongest plane wave from any direction."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.baselines.matched_field import MatchedFieldDetector, Replicas
from jaxvb.inference.line_search import LineSearch, matched_power, plan_search
from jaxvb.model.channels.plane_wave import plane_wave
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require, require_positive
from jaxvb.numerics.vectors import normalise

_GOLDEN_TURN = (3 - math.sqrt(5)) / 2
_BEAMS_PER_WIDTH = 3  # a source midway between two beams of a line array then loses 0.4 dB


class BeamScan(MatchedFieldDetector):
    """The largest beam power over direction and frequency. It uses the geometry and the noise, but no channel.

    Cued, it adds the power of the target's tones in each beam. Beams cover the elevations within
    ±`max_elevation_deg`. On one receiver this is the periodogram.
    """

    name: ClassVar[str] = "beam-scan"
    sound_speed_m_s: float = eqx.field(static=True)
    max_elevation_deg: float = eqx.field(static=True)
    line_axis: tuple[float, ...] | None = eqx.field(static=True)  # of an array that is one straight line

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        sound_speed_m_s: float = 1500.0,
        max_elevation_deg: float = 90.0,
        oversampling: int = 4,
    ) -> None:
        require_positive("sound_speed_m_s", sound_speed_m_s)
        require("max_elevation_deg", max_elevation_deg, lambda angle: (angle >= 0) & (angle <= 90), "from 0 to 90")
        self.scene, self.cued, self.oversampling = scene, cued, oversampling
        self.sound_speed_m_s, self.max_elevation_deg = sound_speed_m_s, max_elevation_deg
        self.plan = plan_search(scene, cued=cued, oversampling=oversampling)

        positions_m = np.asarray(scene.concrete().positions_m, dtype=float)
        _, spreads_m, axes = np.linalg.svd(positions_m - positions_m.mean(axis=0), full_matrices=False)
        # The lengths, along its principal axes, of an even line with the same beam width.
        widths = np.sqrt(12 / len(positions_m)) * spreads_m * self.plan.lines_hz.max() / sound_speed_m_s
        per_radian = _BEAMS_PER_WIDTH * widths[0]
        straight = len(widths) == 1 or widths[1] < 0.02
        self.line_axis = tuple(axes[0].tolist()) if straight else None
        if self.line_axis:
            self.field_count = 2 * math.ceil(per_radian * self._widest_cosine(self.line_axis)) + 1
        else:
            rings = max(2 * math.sin(math.radians(max_elevation_deg)) * per_radian, 1)
            self.field_count = math.ceil(2 * math.pi * max(per_radian, 2) * rings)
        self.plan.check_fields(scene, self.field_count, "max_elevation_deg")

    def _widest_cosine(self, axis: tuple[float, ...]) -> float:
        """Of the angle between a line array and any direction that is searched."""
        return math.cos(max(math.asin(min(abs(axis[2]), 1)) - math.radians(self.max_elevation_deg), 0))

    @property
    def directions(self) -> Float[np.ndarray, "beam 3"]:
        """Vectors east, north and down to each beam's source. For a line array, only their part along it."""
        middles = (2 * np.arange(self.field_count) + 1) / self.field_count - 1
        if self.line_axis:
            return np.outer(middles * self._widest_cosine(self.line_axis), self.line_axis)
        # A Fibonacci spiral gives each beam the same solid angle.
        down = middles * math.sin(math.radians(self.max_elevation_deg))
        bearings = 2 * np.pi * _GOLDEN_TURN * np.arange(self.field_count)
        return np.column_stack([np.sqrt(1 - down**2) * np.sin(bearings), np.sqrt(1 - down**2) * np.cos(bearings), down])

    def prepare(self) -> Replicas:
        whitener, lines_hz = self.scene.whitener(), jnp.asarray(self.plan.lines_hz, dtype=float)
        beams = jax.vmap(lambda slowness: whitener.decorrelate(plane_wave(slowness, lines_hz, self.scene.positions_m)))(
            jnp.asarray(self.directions / self.sound_speed_m_s, dtype=float)
        )
        return Replicas(LineSearch(self.scene, self.plan), *normalise(beams.transpose(2, 1, 0), axis=1))

    def score_window(self, prepared: Replicas, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return prepared.search.peak(matched_power(prepared.search(window), prepared.fields))
