"""The peak of the whitened, oversampled periodogram."""

from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.base import Detector
from jaxvb.inference.line_search import LineSearch, SearchPlan, plan_search
from jaxvb.model.scene import Scene
from jaxvb.numerics.xla.phasor import power


class Periodogram(Detector):
    """The largest |z(f)|² in the band, summed over receivers. Each term has mean 1 in noise.

    Cued, it adds the power at the target's tones and takes the best Doppler factor. It uses no channel.
    """

    name: ClassVar[str] = "periodogram"
    factorising_cost: ClassVar[float] = 0
    oversampling: int = eqx.field(static=True)
    plan: SearchPlan = eqx.field(static=True)

    def __init__(self, scene: Scene, *, cued: bool = False, oversampling: int = 4) -> None:
        self.scene, self.cued, self.oversampling = scene, cued, oversampling
        self.plan = plan_search(scene, cued=cued, oversampling=oversampling)

    def prepare(self) -> LineSearch:
        return LineSearch(self.scene, self.plan)

    def score_window(self, prepared: LineSearch, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return prepared.peak(power(prepared.spectrum(window)).sum(0))
