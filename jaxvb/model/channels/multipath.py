"""The paper's channel, (5)-(7): a few paths with uncertain delays and gains."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.model.channels.base import Channel, Parameters
from jaxvb.model.channels.checks import require_speed
from jaxvb.model.priors import Numbers, Prior, as_prior
from jaxvb.numerics.checks import float_array, require, require_single
from jaxvb.numerics.xla.phasor import cos_sin
from jaxvb.numerics.xla.short_axis import short_copies, short_sum
from jaxvb.numerics.xla.split import Split

MAX_PATHS = 500


class Multipath(Channel):
    """A sum of paths. With no arguments it is one path that is known exactly: no channel at all.

    `depth_sensitivity` is χ, the sine of each path's angle: the path reaches a receiver z deeper χ·z/c
    later. The errors are Δc, Δτ, Δa and Δz. A scalar prior for Δτ or Δa applies to each path independently.
    `bearing_deg` matters only to receivers that are apart horizontally.
    """

    delays_s: Float[Array, " path"]
    gains: Float[Array, " path"]
    phases_rad: Float[Array, " path"]
    depth_sensitivity: Float[Array, " path"]
    sound_speed_m_s: Float[Array, ""]
    sound_speed_error_m_s: Prior
    delay_error_s: Prior
    gain_error_db: Prior
    depth_error_m: Prior
    bearing_deg: Prior

    def __init__(
        self,
        *,
        delays_s: Numbers = (0.0,),
        gains: Numbers = 1.0,
        phases_rad: Numbers = 0.0,
        depth_sensitivity: Numbers = 0.0,
        sound_speed_m_s: ArrayLike = 1500.0,
        sound_speed_error_m_s: Prior | float = 0.0,
        delay_error_s: Prior | float = 0.0,
        gain_error_db: Prior | float = 0.0,
        depth_error_m: Prior | float = 0.0,
        bearing_deg: Prior | float = 0.0,
    ) -> None:
        self.delays_s = float_array(delays_s, "delays_s")
        if self.delays_s.ndim != 1 or self.delays_s.size == 0:
            raise InputError(f"delays_s has shape {self.delays_s.shape}; give a list with one delay for each path.")
        paths = len(self.delays_s)
        check_limit("paths", paths, MAX_PATHS, "keep the strongest")

        def for_each_path(name: str, values: Array) -> Array:
            if values.shape not in ((), (paths,)):
                raise InputError(f"{name} has {values.size} values for {paths} paths; give one, or one for each.")
            return values if values.ndim else float_array([values] * paths)

        self.gains = for_each_path("gains", float_array(gains, "gains"))
        self.phases_rad = for_each_path("phases_rad", float_array(phases_rad, "phases_rad"))
        self.depth_sensitivity = for_each_path("depth_sensitivity", float_array(depth_sensitivity, "depth_sensitivity"))
        self.sound_speed_m_s = float_array(sound_speed_m_s, "sound_speed_m_s")
        self.sound_speed_error_m_s = as_prior(sound_speed_error_m_s)
        self.delay_error_s = jax.tree.map(lambda leaf: for_each_path("delay_error_s", leaf), as_prior(delay_error_s))
        self.gain_error_db = jax.tree.map(lambda leaf: for_each_path("gain_error_db", leaf), as_prior(gain_error_db))
        self.depth_error_m = as_prior(depth_error_m)
        self.bearing_deg = as_prior(bearing_deg)

    def __check_init__(self) -> None:
        require("delays_s", self.delays_s)
        remedy = "zero or more, and not all zero; a path's sign or phase goes in phases_rad"
        require("gains", self.gains, lambda gains: (gains >= 0) & gains.any(), remedy)
        require("phases_rad", self.phases_rad)
        require("depth_sensitivity", self.depth_sensitivity, lambda sine: np.abs(sine) <= 1, "from -1 to 1")
        require_single(sound_speed_m_s=self.sound_speed_m_s)
        require_speed("sound_speed_m_s", as_prior(self.sound_speed_m_s))
        for name in ("sound_speed_error_m_s", "depth_error_m", "bearing_deg"):
            if getattr(self, name).shape:
                raise InputError(f"{name} has shape {getattr(self, name).shape}; all paths share one value.")

    def response(
        self,
        parameters: Parameters,
        frequencies_hz: Float[Array, " frequency"],
        positions_m: Float[Array, "receiver 3"],
    ) -> Complex[Array, "receiver frequency"]:
        speed, sine = self.sound_speed_m_s, self.depth_sensitivity
        north, east = cos_sin(parameters["bearing_deg"] / 360)
        toward_source_m = positions_m[:, 0] * east + positions_m[:, 1] * north
        cosine = jnp.sqrt(jnp.maximum(1 - sine**2, 1e-12))
        offsets_s = (jnp.outer(sine, positions_m[:, 2]) - jnp.outer(cosine, toward_source_m)) / speed
        delays_s = self.delays_s * (1 - parameters["sound_speed_error_m_s"] / speed) + parameters["delay_error_s"]
        first_arrivals_s = delays_s + sine * parameters["depth_error_m"] / speed + offsets_s[:, 0]
        cycles = self.phases_rad[:, None] / (2 * np.pi) - first_arrivals_s[:, None] * frequencies_hz[None]
        gains = self.gains * jnp.exp(parameters["gain_error_db"] * (math.log(10) / 20))
        # One broadcast for both parts leaves the gradient one sum over frequency, not two.
        paths = Split(*cos_sin(cycles)) * jnp.broadcast_to(gains[:, None], cycles.shape)
        paths = jax.tree.map(lambda part: short_copies(part, len(positions_m), axis=1), paths)
        if len(positions_m) > 1:
            # Kept apart, the steering across the array is the same in every ocean and needs no derivative.
            paths = paths * Split(*cos_sin((offsets_s[:, :1] - offsets_s)[:, :, None] * frequencies_hz[None, None]))
        return jax.tree.map(short_sum, paths).joined()
