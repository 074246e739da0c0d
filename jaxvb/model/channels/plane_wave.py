"""A distant source in open water, for users who know only the array's geometry."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jaxvb.model.channels.base import Channel, Parameters
from jaxvb.model.channels.checks import require_scalar, require_speed
from jaxvb.model.priors import Prior, Uniform, as_prior
from jaxvb.numerics.checks import float_array, require
from jaxvb.numerics.xla.phasor import cos_sin, phasor
from jaxvb.numerics.xla.short_axis import short_sum


def any_bearing() -> Prior:
    return Uniform(float_array(0.0), float_array(360.0))


class PlaneWave(Channel):
    """One plane wave. `bearing_deg` runs clockwise from north, and `elevation_deg` up from the horizontal.

    Both point from the array to the source. The phase is zero at the array's centre.
    """

    bearing_deg: Prior = eqx.field(default_factory=any_bearing, converter=as_prior, kw_only=True)
    elevation_deg: Prior = eqx.field(default=0.0, converter=as_prior, kw_only=True)
    sound_speed_m_s: Prior = eqx.field(default=1500.0, converter=as_prior, kw_only=True)

    def __check_init__(self) -> None:
        for name, prior in self.priors().items():
            require_scalar(name, prior)
        elevation_deg = self.elevation_deg.nominal
        require("elevation_deg", elevation_deg, lambda angle: np.abs(angle) <= 90, "between -90 and 90")
        require_speed("sound_speed_m_s", self.sound_speed_m_s)

    def response(
        self,
        parameters: Parameters,
        frequencies_hz: Float[Array, " frequency"],
        positions_m: Float[Array, "receiver 3"],
    ) -> Complex[Array, "receiver frequency"]:
        north, east = cos_sin(parameters["bearing_deg"] / 360)
        level, up = cos_sin(parameters["elevation_deg"] / 360)
        towards = jnp.stack([level * east, level * north, -up])
        return plane_wave(towards / parameters["sound_speed_m_s"], frequencies_hz, positions_m)


def plane_wave(
    slowness_s_m: Float[Array, "3"], frequencies_hz: Float[Array, " frequency"], positions_m: Float[Array, "receiver 3"]
) -> Complex[Array, "receiver frequency"]:
    """The wave whose slowness vector points from the array to the source."""
    # Not a jnp.sum: under vmap, jaxlib 0.10's CPU backend miscompiles one that is then broadcast.
    lead_s = short_sum((positions_m - jnp.mean(positions_m, axis=0, keepdims=True)).T * slowness_s_m[:, None])
    return phasor(lead_s[:, None] * frequencies_hz[None, :])
