"""What the sparse-recovery detectors have in common."""

import abc
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.baselines.matched_field import NominalFieldDetector, Replicas, count_nominal_fields
from jaxvb.errors import check_limit
from jaxvb.inference.line_search import matched_power, plan_search
from jaxvb.inference.pursuit import Support, choose_support, reachable
from jaxvb.inference.spectrum import BandSpectrum
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require_count

MAX_LINES = 64


class SparseDetector(NominalFieldDetector):
    """A blind fit of at most `max_lines` lines in the nominal ocean. Each atom may move with Doppler."""

    max_lines: int = eqx.field(static=True)
    allowed: bytes = eqx.field(static=True, repr=False)  # a flag for each frequency of the grid

    def __init__(self, scene: Scene, *, max_lines: int = 8, oversampling: int = 4, positions: int = 256) -> None:
        require_count("max_lines", max_lines)
        check_limit("as max_lines", max_lines, MAX_LINES, "lower it")
        self.scene, self.cued = scene, False
        self.max_lines, self.oversampling, self.positions = max_lines, oversampling, positions
        self.plan = plan_search(scene, cued=False, oversampling=oversampling)
        self.field_count = count_nominal_fields(scene, self.plan, positions)
        assert self.plan.grid is not None
        self.allowed = reachable(scene.concrete(), self.plan.grid).tobytes()

    @property
    def working_bytes(self) -> int:
        return super().working_bytes + 8 * self.max_lines * len(self.allowed)

    @property
    def factorising_cost(self) -> float:
        return 3 * self.max_lines**3

    @property
    def noise_ceiling(self) -> float:
        """The power that about one searched bin of noise exceeds: the universal threshold."""
        assert self.plan.grid is not None
        bins = self.allowed.count(1) * self.plan.grid.step_hz * self.scene.sampling.duration_s
        return math.log(max(bins, 10))

    @abc.abstractmethod
    def score_support(self, support: Support) -> Float[Array, ""]: ...

    def score_window(self, prepared: Replicas, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        search, size = prepared.search, len(self.allowed)
        assert isinstance(search.spectrum, BandSpectrum)
        spectrum = search(window)
        best = matched_power(spectrum, prepared.fields).max((0, 1)).argmax() if self.field_count > 1 else 0
        fields = jnp.repeat(prepared.fields[:, :, best].T, self.plan.points, axis=1)[:, :size]
        matched = (fields.conj() * spectrum.reshape(len(spectrum), -1)[:, :size]).sum(0)
        allowed = jnp.asarray(np.frombuffer(self.allowed, bool))
        return self.score_support(choose_support(search.spectrum, matched, fields, allowed, self.max_lines))
