"""Ray arrivals from a BELLHOP `.arr` file, with uncertain delays and gains."""

import dataclasses
import math
from pathlib import Path
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from jaxvb.errors import InputError, check_limit
from jaxvb.model.channels.arrivals_file import COLUMNS, read_tables
from jaxvb.model.channels.base import Channel, Parameters
from jaxvb.model.channels.checks import require_scalar, require_speed
from jaxvb.model.channels.multipath import MAX_PATHS
from jaxvb.model.channels.plane_wave import any_bearing
from jaxvb.model.geometry import is_vertical
from jaxvb.model.priors import Gaussian, Prior, as_prior
from jaxvb.numerics.checks import float_array, is_traced, require
from jaxvb.numerics.xla.phasor import cos_sin, phasor


class Arrivals(Channel):
    """Arrivals at one or more depths, each carried to nearby receivers as a plane wave.

    With one depth, the array is centred on it. With several, each receiver takes those of the nearest.
    Arrivals with the same bounces and launch direction are one path, which has one error at every depth.
    `read_arrivals` builds this from a file.
    """

    depths_m: Float[Array, " depth"]
    gains: Float[Array, "depth arrival"]  # zero where a depth has fewer arrivals
    phases_cycles: Float[Array, "depth arrival"]
    delays_s: Float[Array, "depth arrival"]
    absorption_s: Float[Array, "depth arrival"]  # the delay's imaginary part, at most zero
    angles_deg: Float[Array, "depth arrival"]  # positive for sound that travels downwards
    paths: Int[Array, "depth arrival"]
    delay_error_s: Prior
    gain_error_db: Prior
    array_depth_m: Prior
    bearing_deg: Prior
    sound_speed_m_s: Prior
    _vertical_array: bool = eqx.field(default=False, static=True, repr=False)

    def priors(self) -> dict[str, Prior]:
        return super().priors() | ({"bearing_deg": as_prior(self.bearing_deg.nominal)} if self._vertical_array else {})

    def prepared(self, frequencies_hz: np.ndarray, positions_m: Float[Array, "receiver 3"]) -> Self:
        return dataclasses.replace(self, _vertical_array=is_vertical(positions_m))

    def response(
        self,
        parameters: Parameters,
        frequencies_hz: Float[Array, " frequency"],
        positions_m: Float[Array, "receiver 3"],
    ) -> Complex[Array, "receiver frequency"]:
        east_m, north_m, down_m = (positions_m - jnp.mean(positions_m, axis=0, keepdims=True)).T
        depths_m = self.depths_m[0] + down_m if len(self.depths_m) == 1 else positions_m[:, 2]
        # Chosen at the nominal depth, so that the response stays smooth in the array's depth.
        gaps_m = depths_m[:, None] + self.array_depth_m.nominal - self.depths_m[None, :]
        row = jnp.argmin(jnp.abs(gaps_m), axis=1)
        below_m = depths_m - self.depths_m[row]
        below_m += parameters["array_depth_m"] - (self.array_depth_m.nominal if len(self.depths_m) == 1 else 0)
        north, east = cos_sin(parameters["bearing_deg"] / 360)
        level, down = cos_sin(self.angles_deg[row] / 360)
        further_m = down * below_m[:, None] - level * (east * east_m + north * north_m)[:, None]
        path = self.paths[row]
        delays_s = self.delays_s[row] + parameters["delay_error_s"][path] + further_m / parameters["sound_speed_m_s"]
        nepers = parameters["gain_error_db"][path] * (math.log(10) / 20)

        def at(frequency_hz: Array) -> Array:
            gains = self.gains[row] * jnp.exp(nepers + 2 * jnp.pi * frequency_hz * self.absorption_s[row])
            return jnp.sum(gains * phasor(self.phases_cycles[row] - frequency_hz * delays_s), axis=1)

        return jax.vmap(at, out_axes=1)(frequencies_hz)

    def check(self, frequencies_hz: np.ndarray, positions_m: np.ndarray) -> None:
        if len(self.depths_m) == 1 or is_traced(self):
            return
        table_m = np.asarray(self.depths_m)
        reach_m = np.diff(np.sort(table_m)).max()
        low_m, high_m = table_m.min(), table_m.max()
        require(
            "A receiver's depth",
            positions_m[:, 2] + np.asarray(self.array_depth_m.nominal),
            lambda depth: (depth >= low_m - reach_m) & (depth <= high_m + reach_m),
            f"near the arrivals' depths, {low_m:g} to {high_m:g} m: correct it, or set array_depth_m",
        )


def read_arrivals(
    path: str | Path,
    *,
    range_m: float | None = None,
    source_depth_m: float | None = None,
    delay_error_s: Prior | float | None = None,
    gain_error_db: Prior | float | None = None,
    array_depth_m: Prior | float = 0.0,
    bearing_deg: Prior | float | None = None,
    sound_speed_m_s: Prior | float = 1500.0,
) -> Arrivals:
    """A channel from BELLHOP's two-dimensional ASCII arrivals.

    `range_m` and `source_depth_m` choose among those of the file, where it has several. The errors apply
    to each path independently; by default they are Gaussian, with 0.3 ms and 1.5 dB. `sound_speed_m_s` is
    the speed at the array.
    """
    path = Path(path).expanduser()
    depths_m, tables = read_tables(path, range_m, source_depth_m)
    longest = max(map(len, tables))
    check_limit(f"arrivals at one receiver of {path}", longest, MAX_PATHS, "narrow the launch angles")
    heard = np.array([np.arange(longest) < len(table) for table in tables])
    rows = np.zeros((*heard.shape, COLUMNS))
    rows[heard] = np.concatenate(tables)
    gains, phases_deg, delays_s, absorption_s, launch_deg, angles_deg, *bounces = np.moveaxis(rows, -1, 0)
    if not gains.any():
        raise InputError(f"{path} has no arrival at this range; run BELLHOP with more beams or wider angles.")
    paths = np.zeros(heard.shape, np.int32)
    # The launch direction tells only reflected paths apart: the direct one passes through the horizontal.
    upwards = (launch_deg < 0) & (sum(bounces) > 0)
    paths[heard] = np.unique(np.stack([*bounces, upwards], -1)[heard], axis=0, return_inverse=True)[1]

    def for_each_path(name: str, prior: Prior | float | None, std: float) -> Prior:
        prior = Gaussian(float_array(0.0), float_array(std)) if prior is None else as_prior(prior)
        require_scalar(name, prior)
        count = paths.max() + 1
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, count) if eqx.is_array(leaf) else leaf, prior)

    shared = {
        "array_depth_m": as_prior(array_depth_m),
        "bearing_deg": any_bearing() if bearing_deg is None else as_prior(bearing_deg),
        "sound_speed_m_s": as_prior(sound_speed_m_s),
    }
    for name, prior in shared.items():
        require_scalar(name, prior)
    require_speed("sound_speed_m_s", shared["sound_speed_m_s"])
    # The bulk travel time goes in float64, before it can cost single precision its phase.
    delays_s = (delays_s - delays_s.flat[np.abs(gains).argmax()]) * heard
    return Arrivals(
        depths_m=float_array(depths_m),
        gains=float_array(gains),
        phases_cycles=float_array(phases_deg / 360 % 1),
        delays_s=float_array(delays_s),
        absorption_s=float_array(absorption_s),
        angles_deg=float_array(angles_deg),
        paths=jnp.asarray(paths),
        delay_error_s=for_each_path("delay_error_s", delay_error_s, 3e-4),
        gain_error_db=for_each_path("gain_error_db", gain_error_db, 1.5),
        **shared,  # type: ignore[arg-type]
    )
