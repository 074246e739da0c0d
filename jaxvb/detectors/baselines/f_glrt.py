"""The fixed-environment generalised likelihood ratio test."""

from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.baselines.matched_field import NominalFieldDetector, Replicas, count_nominal_fields
from jaxvb.inference.line_search import matched_power, plan_search
from jaxvb.model.scene import Scene


class FixedGlrt(NominalFieldDetector):
    """The log likelihood ratio in the nominal ocean, maximised over amplitude, frequency and source position.

    Blind, it fits one line anywhere in the band. Cued, it fits the target's tones with one Doppler factor.
    `fixed_frequency` is cued, and trusts the nominal frequencies too. On one receiver the unknown amplitude
    absorbs the channel, and this is the periodogram.
    """

    name: ClassVar[str] = "f-glrt"
    fixed_frequency: bool = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        fixed_frequency: bool = False,
        oversampling: int = 4,
        positions: int = 256,
    ) -> None:
        self.scene, self.cued, self.fixed_frequency = scene, cued or fixed_frequency, fixed_frequency
        self.oversampling, self.positions = oversampling, positions
        self.plan = plan_search(scene, cued=self.cued, oversampling=oversampling, fixed_frequency=fixed_frequency)
        self.field_count = count_nominal_fields(scene, self.plan, positions)

    def score_window(self, prepared: Replicas, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return prepared.search.peak(matched_power(prepared.search(window), prepared.fields))
