"""What the detectors that match the channel's field have in common."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Complex, Float

from jaxvb.detectors.base import Detector
from jaxvb.errors import InputError
from jaxvb.inference.line_search import LineSearch, SearchPlan, nominal_draws, position_dimensions, unit_fields
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import is_traced, require_count


class Replicas(NamedTuple):
    search: LineSearch
    fields: Complex[Array, "line receiver field"]  # unit vectors, or zero where the channel carries nothing
    lengths: Float[Array, "line field"]


class MatchedFieldDetector(Detector):
    """A detector that compares the spectrum with a fixed set of fields."""

    oversampling: int = eqx.field(static=True)
    plan: SearchPlan = eqx.field(static=True)
    field_count: int = eqx.field(static=True)

    def __check_init__(self) -> None:
        if not is_traced(self.prepared) and not np.any(self.prepared.fields):
            raise InputError(
                f"The channel's response is zero at every frequency that {self.name} searches, so it could "
                "detect nothing. Check the channel and the band."
            )

    @property
    def working_bytes(self) -> int:
        return super().working_bytes + 12 * self.field_count * len(self.plan.lines_hz) * self.plan.points

    @property
    def factorising_cost(self) -> float:
        return 0

    def replicas(self, standard: np.ndarray) -> Replicas:
        return Replicas(LineSearch(self.scene, self.plan), *unit_fields(self.scene, standard, self.plan.lines_hz))


class NominalFieldDetector(MatchedFieldDetector):
    """It trusts the nominal ocean. Where the source's place is uncertain, it tries `positions` places."""

    positions: int = eqx.field(static=True)

    def prepare(self) -> Replicas:
        return self.replicas(nominal_draws(self.scene, self.positions))


def count_nominal_fields(scene: Scene, plan: SearchPlan, positions: int) -> int:
    require_count("positions", positions)
    count = positions if position_dimensions(scene) else 1
    plan.check_fields(scene, count, "positions")
    return count
