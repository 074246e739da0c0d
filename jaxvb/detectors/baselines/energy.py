"""The energy detector."""

from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.base import Detector
from jaxvb.model.scene import Scene
from jaxvb.model.whitening import Whitener
from jaxvb.numerics.xla.phasor import power


class Energy(Detector):
    """Σ|y|² in units of the noise's variance, or yᴴR⁻¹y if `whitened`."""

    name: ClassVar[str] = "energy"
    factorising_cost: ClassVar[float] = 0
    whitened: bool = eqx.field(static=True)

    def __init__(self, scene: Scene, *, whitened: bool = False) -> None:
        self.scene, self.cued, self.whitened = scene, False, whitened

    @property
    def working_bytes(self) -> int:
        return super().working_bytes // 4

    def prepare(self) -> Whitener | None:
        return self.scene.whitener() if self.whitened else None

    def score_window(self, prepared: Whitener | None, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return power(window * (1 / self.scene.noise.std) if prepared is None else prepared.whiten(window)).sum()
