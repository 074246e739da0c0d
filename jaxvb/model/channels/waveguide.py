"""A range-independent ocean: water with a sound-speed profile, over a sediment and a half-space."""

import copy
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.model.channels.base import Channel, Parameters
from jaxvb.model.channels.checks import require_scalar, require_speed
from jaxvb.model.channels.normal_modes import (
    MAX_CELL_PHASE_RAD,
    Cells,
    HalfSpace,
    Modes,
    mode_values,
    solve_modes,
)
from jaxvb.model.channels.plane_wave import any_bearing
from jaxvb.model.geometry import is_vertical
from jaxvb.model.priors import Prior, Transformed, Uniform, as_prior
from jaxvb.numerics.checks import float_array, is_traced, require, require_positive
from jaxvb.numerics.products import matmul
from jaxvb.numerics.xla.phasor import cos_sin, phasor

MAX_MODES = 2000
MAX_CELLS = 5000
_PRIOR_REACH = 4.0  # standard deviations of each prior that the grid is sized for
_FREQUENCY_MARGIN = 1.05  # for Doppler shifts of the top frequency
_MAX_CELL_SKEW = 0.1  # the change of k² across a cell, times its thickness squared


class _Grid(NamedTuple):
    """The sizes that compiled code must know. They follow from the top frequency and the priors."""

    top_frequency_hz: float
    water_edges_m: tuple[float, ...]  # the top of each cell of water
    sediment_cells: int
    modes: int
    vertical_array: bool


def _uncertain(default: Any = None) -> Any:
    return eqx.field(converter=as_prior, kw_only=True, **({} if default is None else {"default": default}))


class Waveguide(Channel):
    """The sum of the trapped normal modes, as pressure relative to that at 1 m from the source.

    `sound_speed_m_s` holds one speed for each of `profile_depths_m`; it is linear between them and constant
    beyond. The sediment has one speed, or one for its top and one for its base. Range and bearing are from
    the array's centre. `array_depth_m` is added to every receiver's depth, and `tilt_deg` leans the top of
    the array towards the source. The first mode's phase at the array's centre is left out.

    The model holds from a few water depths of range, where untrapped sound has died away. It has no shear.
    """

    water_depth_m: Prior = _uncertain()
    range_m: Prior = _uncertain()
    source_depth_m: Prior = _uncertain()
    bearing_deg: Prior = eqx.field(default_factory=any_bearing, converter=as_prior, kw_only=True)
    profile_depths_m: Float[Array, " knot"] = eqx.field(default=(0.0,), converter=float_array, kw_only=True)
    sound_speed_m_s: Prior = _uncertain(1500.0)
    water_attenuation_db_per_wavelength: Prior = _uncertain(0.0)
    sediment_thickness_m: Prior = _uncertain(0.0)
    sediment_speed_m_s: Prior = _uncertain(1600.0)
    sediment_density_g_cm3: Prior = _uncertain(1.7)
    sediment_attenuation_db_per_wavelength: Prior = _uncertain(0.5)
    bottom_speed_m_s: Prior = _uncertain(1700.0)
    bottom_density_g_cm3: Prior = _uncertain(1.8)
    bottom_attenuation_db_per_wavelength: Prior = _uncertain(0.5)
    array_depth_m: Prior = _uncertain(0.0)
    tilt_deg: Prior = _uncertain(0.0)
    _grid: _Grid | None = eqx.field(default=None, static=True, kw_only=True, repr=False)

    def __check_init__(self) -> None:
        depths_m = self.profile_depths_m
        if depths_m.ndim != 1 or not depths_m.size:
            raise InputError(f"profile_depths_m has shape {depths_m.shape}; give a list of depths in metres.")
        require("profile_depths_m", depths_m, lambda depth: depth >= 0, "zero or more")
        require(
            "profile_depths_m", depths_m, lambda depth: np.diff(depth, prepend=-1) > 0, "deeper than the one before"
        )
        speeds = self.sound_speed_m_s.nominal
        if speeds.ndim > 1 or speeds.size != depths_m.size:
            raise InputError(
                f"sound_speed_m_s has {speeds.size} values and profile_depths_m has {depths_m.size}; "
                "give one speed for each depth."
            )
        if self.sediment_speed_m_s.nominal.shape not in ((), (1,), (2,)):
            raise InputError("sediment_speed_m_s has too many values; give one, or two for the top and the base.")
        for name, prior in super().priors().items():
            if name not in ("sound_speed_m_s", "sediment_speed_m_s"):
                require_scalar(name, prior)
            if name.endswith("speed_m_s"):
                require_speed(name, prior)
            elif "density" in name:
                require(name, prior.nominal, lambda value: (value > 0) & (value < 30), "a density in g/cm³")
            elif "attenuation" in name or name == "sediment_thickness_m":
                require(name, prior.nominal, lambda value: value >= 0, "zero or more")
            elif name in ("water_depth_m", "range_m", "source_depth_m"):
                require_positive(name, prior.nominal)
        if not is_traced(self):
            self._check_source()

    def _check_source(self) -> None:
        source, water_m = self.source_depth_m, _nominal(self.water_depth_m)
        deepest_m = np.asarray(source.high) if isinstance(source, Uniform) else _nominal(source)
        require("source_depth_m", deepest_m, lambda depth: depth <= water_m, f"within the {water_m:g} m of water")
        # This also catches a range in kilometres.
        remedy = (
            f"in metres and at least the water's depth, {water_m:g} m: trapped modes do not describe a nearer source"
        )
        require("range_m", _nominal(self.range_m), lambda range_m: range_m >= water_m, remedy)
        for name in ("range_m", "source_depth_m", "water_depth_m"):
            if isinstance(prior := getattr(self, name), Uniform):
                require(f"The low end of {name}", prior.low, lambda low: low >= 0, "zero or more")

    def priors(self) -> dict[str, Prior]:
        priors = super().priors()
        if self._grid is not None and self._grid.vertical_array:
            priors["bearing_deg"] = as_prior(self.bearing_deg.nominal)  # a vertical line cannot see it
        return priors

    def prepared(self, frequencies_hz: np.ndarray, positions_m: Float[ArrayLike, "receiver 3"]) -> Self:
        """A copy sized for these frequencies, which `jit`, `grad` and `vmap` can then take."""
        vertical = is_vertical(positions_m)
        top_hz = _FREQUENCY_MARGIN * float(np.max(frequencies_hz))
        if not is_traced(self):
            grid = self._size_grid(top_hz, vertical)
        elif self._grid is not None and self._grid.top_frequency_hz >= top_hz:
            grid = self._grid._replace(vertical_array=vertical)
        else:
            raise InputError(_UNPREPARED)
        return self._with_grid(grid)

    def sized_like(self, other: Channel) -> Self:
        return self._with_grid(other._grid) if self._grid is None and isinstance(other, Waveguide) else self

    def _with_grid(self, grid: _Grid | None) -> Self:
        channel = copy.copy(self)
        object.__setattr__(channel, "_grid", grid)
        return channel

    def _size_grid(self, top_hz: float, vertical: bool) -> _Grid:
        (slow, fast), sediment, bottom = map(
            _extremes, (self.sound_speed_m_s, self.sediment_speed_m_s, self.bottom_speed_m_s)
        )
        water_m, sediment_m = (
            float(_extremes(depth)[1][0]) for depth in (self.water_depth_m, self.sediment_thickness_m)
        )
        omega = 2 * np.pi * top_hz

        def vertical_wavenumber(speed: Any, turning_speed: Any) -> Any:
            return omega * np.sqrt(np.maximum(speed**-2.0 - turning_speed**-2.0, 0))

        def cell_counts(thickness_m: Any, slow: Any, fast: Any, change: Any) -> Any:
            # Steep modes oscillate fastest in slow water; shallow ones decay fastest in fast water.
            rate = np.maximum(vertical_wavenumber(slow, bottom[1][0]), vertical_wavenumber(slowest, fast))
            skew = 2 * omega**2 * change / slow**3 * thickness_m**2
            return (
                np.ceil(np.maximum(rate * thickness_m / MAX_CELL_PHASE_RAD, np.cbrt(skew / _MAX_CELL_SKEW)))
                .clip(1)
                .astype(int)
            )

        slowest = min(slow.min(), sediment[0].min()) if sediment_m > 0 else slow.min()
        if slowest <= 0:
            raise InputError("A sound speed's prior reaches zero; give it a smaller spread.")
        profile_m = np.asarray(self.profile_depths_m, dtype=float)
        knots_m = np.unique([0.0, *profile_m[profile_m < water_m], water_m])
        slow, fast, usual = (
            np.interp(knots_m, profile_m, speeds)
            for speeds in (slow, fast, np.atleast_1d(_nominal(self.sound_speed_m_s)))
        )
        slow, fast = np.minimum(slow[:-1], slow[1:]), np.maximum(fast[:-1], fast[1:])
        counts = cell_counts(np.diff(knots_m), slow, fast, np.abs(np.diff(usual)))
        phase = np.sum(vertical_wavenumber(slow, bottom[1][0]) * np.diff(knots_m))
        sediment_cells = 0
        if sediment_m > 0:
            change = np.ptp(_nominal(self.sediment_speed_m_s))
            sediment_cells = int(cell_counts(sediment_m, sediment[0].min(), sediment[1].max(), change))
            phase += vertical_wavenumber(sediment[0].min(), bottom[1][0]) * sediment_m
        modes = 4 * math.ceil((phase / np.pi + 1) / 4)  # whole vector registers
        check_limit(f"modes at {top_hz:.0f} Hz", modes, MAX_MODES, "lower the band, or use ray arrivals")
        check_limit("cells of depth", counts.sum() + sediment_cells, MAX_CELLS, "thin the profile, or lower the band")
        edges_m = np.interp(np.arange(counts.sum()), np.cumsum([0, *counts]), knots_m)
        return _Grid(top_hz, tuple(edges_m.tolist()), sediment_cells, modes, vertical)

    def _layers(self, parameters: Parameters) -> tuple[Cells, HalfSpace]:
        assert self._grid is not None
        water_m = parameters["water_depth_m"]
        edges_m = np.array(self._grid.water_edges_m)
        # The profile stays at its depths as the bottom moves: cells below the bottom close up.
        depths_m = jnp.append(jnp.where(edges_m < water_m, edges_m, water_m), water_m)
        profile = jnp.atleast_1d(parameters["sound_speed_m_s"])
        speeds = jnp.interp(depths_m, self.profile_depths_m, profile)
        ones = jnp.ones(len(edges_m))
        cells = Cells(
            jnp.diff(depths_m),
            speeds[:-1],
            speeds[1:],
            ones,
            ones * parameters["water_attenuation_db_per_wavelength"],
        )
        if count := self._grid.sediment_cells:
            ends, ones = jnp.atleast_1d(parameters["sediment_speed_m_s"]), jnp.ones(count)
            speeds = ends[0] + (ends[-1] - ends[0]) * np.linspace(0, 1, count + 1)
            sediment = Cells(
                ones * _not_negative(parameters["sediment_thickness_m"]) / count,
                speeds[:-1],
                speeds[1:],
                ones * parameters["sediment_density_g_cm3"],
                ones * parameters["sediment_attenuation_db_per_wavelength"],
            )
            cells = Cells(*map(jnp.append, cells, sediment))
        half_space = HalfSpace(
            parameters["bottom_speed_m_s"],
            parameters["bottom_density_g_cm3"],
            _not_negative(parameters["bottom_attenuation_db_per_wavelength"]),
        )
        return cells._replace(
            attenuation_db_per_wavelength=_not_negative(cells.attenuation_db_per_wavelength)
        ), half_space

    def response(
        self,
        parameters: Parameters,
        frequencies_hz: Float[Array, " frequency"],
        positions_m: Float[Array, "receiver 3"],
    ) -> Complex[Array, "receiver frequency"]:
        if self._grid is not None:
            return self._response(parameters, frequencies_hz, positions_m)
        if is_traced(frequencies_hz):
            raise InputError(_UNPREPARED)
        return self.prepared(np.asarray(frequencies_hz), positions_m)._response(parameters, frequencies_hz, positions_m)

    @eqx.filter_jit
    def _response(self, parameters: Parameters, frequencies_hz: Array, positions_m: Array) -> Array:
        grid = self._grid
        assert grid is not None
        cells, half_space = self._layers(parameters)
        centre_m = jnp.mean(positions_m, axis=0, keepdims=True)
        east_m, north_m, down_m = (positions_m - centre_m).T
        upright, lean = cos_sin(parameters["tilt_deg"] / 360)
        depths_m = jnp.abs(centre_m[0, 2] + parameters["array_depth_m"] + upright * down_m)
        range_m = jnp.maximum(jnp.abs(parameters["range_m"]), 1.0)
        north, east = cos_sin(parameters["bearing_deg"] / 360)
        nearer_m = east * east_m + north * north_m
        # On a vertical line no receiver's term depends on the source, so a grid of sources is one product.
        if not grid.vertical_array:
            change = 2 * range_m * nearer_m - east_m**2 - north_m**2
            nearer_m = change / (range_m + jnp.sqrt(jnp.maximum(range_m**2 - change, 1.0)))
        further_m = lean * down_m - nearer_m

        def at(frequency_hz: Array) -> Array:
            modes = solve_modes(cells, half_space, frequency_hz, grid.modes)
            source = mode_values(modes, cells, half_space, jnp.abs(parameters["source_depth_m"])[None])[0]
            size = source * modes.weight * jnp.exp(-modes.attenuation_per_m * range_m)
            size *= jnp.sqrt(2 * jnp.pi / (modes.wavenumber_per_m * range_m))
            excited = size * phasor(modes.lag_per_m * (range_m / (2 * jnp.pi)) - 1 / 8)
            received = mode_values(modes, cells, half_space, depths_m)
            if not grid.vertical_array:
                received *= jnp.exp(-modes.attenuation_per_m[None, :] * further_m[:, None])
                received *= jax.lax.rsqrt(1 + further_m / range_m)[:, None]
            delay = phasor(modes.wavenumber_per_m[None, :] * (further_m[:, None] / (-2 * jnp.pi)))
            field = matmul(received * delay, excited)
            # Above the prepared band modes would be missing, and that must not pass unseen.
            return field * jnp.where(frequency_hz <= grid.top_frequency_hz, 1, jnp.nan)

        return jax.vmap(at, out_axes=1)(frequencies_hz)

    def modes(self, frequency_hz: float) -> Modes:
        """The trapped modes of the nominal ocean."""
        channel = self.prepared(np.array(frequency_hz), np.zeros((1, 3)))
        nominal = {name: prior.nominal for name, prior in channel.priors().items()}
        modes = jax.device_get(channel._solve(nominal, jnp.asarray(frequency_hz, dtype=float)))
        return Modes(modes.frequency_hz, *(field[..., modes.weight > 0] for field in modes[1:]))

    @eqx.filter_jit
    def _solve(self, parameters: Parameters, frequency_hz: Array) -> Modes:
        assert self._grid is not None
        return solve_modes(*self._layers(parameters), frequency_hz, self._grid.modes)

    def check(self, frequencies_hz: np.ndarray, positions_m: np.ndarray) -> None:
        if self._grid is not None and np.max(frequencies_hz) > self._grid.top_frequency_hz:
            raise InputError(
                f"The waveguide's modes reach {self._grid.top_frequency_hz:.0f} Hz, and {np.max(frequencies_hz):g} Hz "
                "is above that; widen the scene's band to cover it."
            )
        if is_traced((self, positions_m)):
            return
        water_m = _nominal(self.water_depth_m)
        depths_m = np.asarray(positions_m)[:, 2] + _nominal(self.array_depth_m)
        if depths_m.max() > water_m:
            raise InputError(
                f"Receiver {depths_m.argmax() + 1} is at a depth of {depths_m.max():g} m, below the bottom at "
                f"{water_m:g} m; correct its position, array_depth_m or water_depth_m."
            )
        if depths_m.min() <= 0:
            raise InputError(
                f"Receiver {depths_m.argmin() + 1} is at a depth of {depths_m.min():g} m, which is not under "
                "the surface; depths count downwards, and array_depth_m is added to them."
            )
        with jax.ensure_compile_time_eval():
            self._check_trapped(float(np.min(frequencies_hz)))

    def _check_trapped(self, lowest_hz: float) -> None:
        if self.modes(lowest_hz).weight.size:
            return
        bottom, slowest = _nominal(self.bottom_speed_m_s), _nominal(self.sound_speed_m_s).min()
        remedy = (
            "it is below the first mode's cut-off, so raise the low end of the band"
            if bottom > slowest
            else f"bottom_speed_m_s ({bottom:g}) must exceed the water's lowest sound speed ({slowest:g})"
        )
        raise InputError(f"The waveguide has no trapped mode at {lowest_hz:g} Hz; {remedy}.")


_UNPREPARED = (
    "A Waveguide must know its top frequency before it is traced; "
    "put it in a Scene outside the transformation and use scene.replace inside, "
    "or call channel.prepared(frequencies_hz, positions_m) first."
)


def _not_negative(value: Array) -> Array:
    """Gaussian priors have tails below zero."""
    return jnp.where(value >= 0, value, 0)


def _nominal(prior: Prior) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(prior.nominal, dtype=float)


def _extremes(prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest plausible value of each element."""
    with jax.ensure_compile_time_eval():
        size = math.prod(prior.shape)
        # All variables together serve independent priors; one at a time, those that mix them.
        corners = _PRIOR_REACH * np.vstack([np.ones(size), np.eye(size)[: size * isinstance(prior, Transformed)]])
        values = [prior.from_standard(sign * corner.reshape(prior.shape)) for corner in corners for sign in (-1, 1)]
    table = np.array(values, dtype=float).reshape(len(values), -1)
    return table.min(axis=0), table.max(axis=0)
