"""The trapped modes of fluid layers between a pressure-release surface and a fluid half-space.

A mode ψ with horizontal wavenumber κ solves ρ(ψ'/ρ)' = (κ² - k(z)²)ψ, and decays in the half-space at the
rate γ = √(κ² - k_b²). We solve for γ, in which everything stays smooth through a mode's cut-off:

1. A 2×2 matrix carries (ψ, ψ'/ρ) across each cell. It is exact for a constant k², and has the first-order
   term for a gradient, so cells may be a third of a vertical wavelength thick.
2. The zeros of ψ count the modes above any γ, so bisection finds every mode once.
3. Each shape is shot from both ends and joined where it is largest, since either shot alone is swamped
   where the mode decays.

Derivatives, of any order, come from perturbation theory and never pass through that search.
Attenuation is a first-order perturbation of these lossless modes.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# No solution may turn by π within a cell, or its zeros could not be counted. This leaves a margin.
MAX_CELL_PHASE_RAD = 2.0
_NEPERS_PER_DB = math.log(10) / 20
_SERIES_TERMS = 8
_AT_SURFACE = 1e18  # stands for the infinite ψ'/(ρψ) where ψ = 0


class Cells(NamedTuple):
    """Layers from the surface down. The sound speed is linear in each, and a layer may have no thickness."""

    thickness_m: Float[Array, " cell"]
    top_speed_m_s: Float[Array, " cell"]
    bottom_speed_m_s: Float[Array, " cell"]
    density_g_cm3: Float[Array, " cell"]
    attenuation_db_per_wavelength: Float[Array, " cell"]


class HalfSpace(NamedTuple):
    speed_m_s: Float[Array, ""]
    density_g_cm3: Float[Array, ""]
    attenuation_db_per_wavelength: Float[Array, ""]


class Modes(NamedTuple):
    """Modes in order of falling wavenumber. Slots beyond the last trapped mode have zero weight."""

    frequency_hz: Float[Array, ""]
    decay_per_m: Float[Array, " mode"]  # γ
    wavenumber_per_m: Float[Array, " mode"]  # κ
    attenuation_per_m: Float[Array, " mode"]  # of amplitude with range, in nepers
    weight: Float[Array, " mode"]  # 1 / ∫ψ²/ρ dz
    value: Float[Array, "cell mode"]  # ψ at the top of each cell
    flux: Float[Array, "cell mode"]  # ψ'/ρ there

    @property
    def lag_per_m(self) -> Float[Array, " mode"]:
        """κ₁ - κ, without the cancellation that would cost single precision its phase at long range."""
        first = self.decay_per_m[0]
        squares = (first - self.decay_per_m) * (first + self.decay_per_m)
        return squares / (self.wavenumber_per_m[0] + self.wavenumber_per_m)


_Matrix = tuple[Array, Array, Array, Array]  # by rows


class _Medium(NamedTuple):
    """Cells at one frequency, each field a column so that it broadcasts against the modes."""

    thickness: Float[Array, "cell 1"]
    density: Float[Array, "cell 1"]
    excess: Float[Array, "cell 1"]  # the mean of k² - k_b²
    skew: Float[Array, "cell 1"]  # the fall in k² across the cell, times thickness² / 4


def _medium(cells: Cells, half_space: HalfSpace, frequency_hz: Array) -> _Medium:
    top, bottom, floor = cells.top_speed_m_s, cells.bottom_speed_m_s, half_space.speed_m_s
    squared = (2 * jnp.pi * frequency_hz) ** 2 / (top * bottom)  # the exact mean of k² for a linear speed
    excess = squared * ((floor - top) * floor + top * (floor - bottom)) / floor**2
    skew = squared * (bottom - top) / (bottom + top) * cells.thickness_m**2
    return _Medium(*(field[:, None] for field in (cells.thickness_m, cells.density_g_cm3, excess, skew)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _eta(order: int, z: Array) -> Array:
    """Ixaru's functions: η₀ = sinh(√z)/√z, and each is twice the derivative of the one before.

    Their series serve oscillating and decaying cells alike, with no branch and no square root.
    """
    terms = [2**order * math.perm(n + order, order) / math.factorial(2 * (n + order) + 1) for n in range(_SERIES_TERMS)]
    return functools.reduce(lambda total, term: total * z + term, terms[-3::-1], terms[-1] * z + terms[-2])


@_eta.defjvp
def _eta_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _eta(order, *primals), _eta(order + 1, *primals) / 2 * tangents[0]


def _transfer(medium: _Medium, decay_squared: Array) -> _Matrix:
    """The matrix that takes (ψ, ψ'/ρ) from the top of a cell to its bottom."""
    curvature = decay_squared - medium.excess
    z = curvature * medium.thickness**2
    eta0, eta1 = _eta(0, z), _eta(1, z)
    unit_determinant = 1 + (eta1 * medium.skew) ** 2 / 2  # without which the two shots would not quite agree
    eta0, eta1 = eta0 * unit_determinant, eta1 * unit_determinant
    return (
        eta0 + eta1 * (z - medium.skew),
        eta0 * (medium.thickness * medium.density),
        eta0 * curvature * (medium.thickness / medium.density),
        eta0 + eta1 * (z + medium.skew),
    )


def _apply(matrix: _Matrix, value: Array, flux: Array) -> tuple[Array, Array]:
    return matrix[0] * value + matrix[1] * flux, matrix[2] * value + matrix[3] * flux


def _inverse(matrix: _Matrix) -> _Matrix:
    return matrix[3], -matrix[1], -matrix[2], matrix[0]  # the determinant is 1


def _cross(matrix: _Matrix, ratio: Array) -> tuple[Array, Array]:
    """The ratio ψ'/(ρψ) beyond a cell, and the factor by which ψ grew. These cannot overflow as ψ would."""
    growth = matrix[0] + matrix[1] * ratio
    growth = jnp.where(growth == 0, 1e-10, growth)
    return (matrix[2] + matrix[3] * ratio) / growth, growth


def _bisect(medium: _Medium, bottom_density: Array, count: int) -> Float[Array, " mode"]:
    """Each mode's γ to the working precision; zero for a mode that is not trapped."""
    ceiling = 1.05 * jnp.sqrt(jnp.maximum(jnp.max(medium.excess), 0))
    index = jnp.arange(count, dtype=ceiling.dtype)

    def halve(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        low, width = state
        trial = low + width

        def descend(shot: tuple[Array, Array], cell: _Medium) -> tuple[tuple[Array, Array], None]:
            ratio, growth = _cross(_transfer(cell, trial**2), shot[0])
            return (ratio, shot[1] + (growth < 0)), None

        (ratio, zeros), _ = jax.lax.scan(descend, (jnp.full_like(low, _AT_SURFACE), jnp.zeros_like(low)), medium)
        modes_above = zeros + (ratio + trial / bottom_density < 0)
        return (jnp.where(modes_above > index, trial, low), width / 2), None

    steps = jnp.finfo(ceiling.dtype).nmant + 1
    return jax.lax.scan(halve, (jnp.zeros_like(index), ceiling / 2), length=steps)[0][0]


class _Eigenpairs(NamedTuple):
    decay: Float[Array, " mode"]
    value: Float[Array, "edge mode"]  # 1 at the join
    flux: Float[Array, "edge mode"]
    side: Float[Array, "edge mode"]  # -1 above the join, 0 at it, 1 below


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _eigenpairs(count: int, medium: _Medium, bottom_density: Array) -> _Eigenpairs:
    decay = _bisect(medium, bottom_density, count)

    def shoot(start: Array, upwards: bool) -> tuple[Array, Array]:
        def step(ratio: Array, cell: _Medium) -> tuple[Array, tuple[Array, Array]]:
            matrix = _transfer(cell, decay**2)
            ratio, growth = _cross(_inverse(matrix) if upwards else matrix, ratio)
            return ratio, (ratio, growth)

        ratios, growths = jax.lax.scan(step, start, medium, reverse=upwards)[1]
        return _with_end(ratios, start, upwards), growths

    def shrink(growths: Array, upwards: bool) -> Array:
        one = jnp.ones_like(decay)
        values = jax.lax.scan(lambda value, growth: (value / growth,) * 2, one, growths, reverse=upwards)[1]
        return _with_end(values, one, upwards)

    upper, upper_growth = shoot(jnp.full_like(decay, _AT_SURFACE), False)
    lower, lower_growth = shoot(-decay / bottom_density, True)
    # The shots' ratios differ least where the mode is largest.
    side = jnp.sign(jnp.arange(len(upper))[:, None] - jnp.argmin(jnp.abs(upper - lower), axis=0, keepdims=True))
    value = shrink(jnp.where(side[:-1] < 0, upper_growth, 1), True)
    value *= shrink(jnp.where(side[1:] > 0, lower_growth, 1), False)
    return _Eigenpairs(decay, value, value * jnp.where(side < 0, upper, lower), side.astype(decay.dtype))


def _with_end(path: Array, start: Array, upwards: bool) -> Array:
    return jnp.concatenate([path, start[None]] if upwards else [start[None], path])


def _wronskian(pairs: _Eigenpairs, push: tuple[Array, Array]) -> Float[Array, "cell mode"]:
    """How far a push on (ψ, ψ'/ρ) at the bottom of each cell opens the flux at the join."""
    return pairs.value[1:] * push[1] - pairs.flux[1:] * push[0]


def _norms(
    medium: _Medium, bottom_density: Array, pairs: _Eigenpairs
) -> tuple[tuple[Array, Array], Float[Array, "cell mode"], Float[Array, " mode"], Float[Array, " mode"]]:
    """The push of a unit change in γ, then 2γ∫ψ²/ρ dz over each cell, the half-space and everything."""
    decay = pairs.decay[None, :]
    _, change = jax.jvp(functools.partial(_transfer, medium), (decay**2,), (2 * decay,))
    push = _apply(change, pairs.value[:-1], pairs.flux[:-1])
    layers, tail = _wronskian(pairs, push), pairs.value[-1] ** 2 / bottom_density
    return push, layers, tail, jnp.where(pairs.decay > 0, jnp.sum(layers, axis=0) + tail, 1)


@_eigenpairs.defjvp
def _eigenpairs_jvp(
    count: int, primals: tuple[_Medium, Array], tangents: tuple[_Medium, Array]
) -> tuple[_Eigenpairs, _Eigenpairs]:
    (medium, density), (d_medium, d_density) = primals, tangents
    decay, value, flux, side = pairs = _eigenpairs(count, medium, density)
    matrix, change = jax.jvp(lambda medium: _transfer(medium, decay[None, :] ** 2), (medium,), (d_medium,))
    push = _apply(change, value[:-1], flux[:-1])
    unit_push, _, tail, norm = _norms(medium, density, pairs)
    # γ moves by just enough to close the flux at the join again.
    opening = jnp.sum(_wronskian(pairs, push), axis=0) - tail * decay / density * d_density
    d_decay = jnp.where(decay > 0, -opening / norm, 0)
    forcing = jnp.stack([given + unit * d_decay[None, :] for given, unit in zip(push, unit_push, strict=True)], axis=1)
    at_floor = -value[-1] / density * (d_decay - decay / density * d_density)

    def shoot(start: Array, upwards: bool) -> Array:
        """The change of one shot, on its own side of the join, with ψ held at the join."""

        def step(state: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
            carried, pushed = cell
            state = state - pushed if upwards else state
            state = carried[:, 0] * state[:1] + carried[:, 1] * state[1:]
            return (state if upwards else state + pushed,) * 2

        own = side[:-1] >= 0 if upwards else side[1:] <= 0
        carried = jnp.stack(_inverse(matrix) if upwards else matrix, axis=1) * own[:, None]
        cells = carried.reshape(-1, 2, 2, count), forcing
        return _with_end(jax.lax.scan(step, start, cells, reverse=upwards)[1], start, upwards)

    zero = jnp.zeros_like(decay)
    shape = jnp.stack([value, flux], axis=1)
    d_shape = jnp.zeros_like(shape)
    for upwards, start in ((False, zero), (True, at_floor)):
        moved = shoot(jnp.stack([zero, start]), upwards)
        drift = jnp.sum(moved[:, :1] * (side == 0)[:, None], axis=0, keepdims=True)
        d_shape += (moved - drift * shape) * ((side >= 0) == upwards)[:, None]
    return pairs, _Eigenpairs(d_decay, d_shape[:, 0], d_shape[:, 1], jnp.zeros_like(side))


def solve_modes(cells: Cells, half_space: HalfSpace, frequency_hz: Float[Array, ""], count: int) -> Modes:
    """The first `count` modes. No cell may span more than `MAX_CELL_PHASE_RAD` of vertical phase."""
    medium = _medium(cells, half_space, frequency_hz)
    decay, value, flux, _ = pairs = _eigenpairs(count, medium, half_space.density_g_cm3)
    _, layers, tail, norm = _norms(medium, half_space.density_g_cm3, pairs)
    floor_squared = (2 * jnp.pi * frequency_hz / half_space.speed_m_s) ** 2
    wavenumber = jnp.sqrt(floor_squared + decay**2)
    loss = cells.attenuation_db_per_wavelength[:, None] * (floor_squared + medium.excess)
    absorbed = jnp.sum(loss * layers, axis=0)
    absorbed += half_space.attenuation_db_per_wavelength * floor_squared * tail
    attenuation = jnp.where(decay > 0, _NEPERS_PER_DB / (2 * jnp.pi) * absorbed / (norm * wavenumber), 0)
    return Modes(frequency_hz, decay, wavenumber, attenuation, 2 * decay / norm, value[:-1], flux[:-1])


def mode_values(
    modes: Modes, cells: Cells, half_space: HalfSpace, depths_m: Float[Array, " depth"]
) -> Float[Array, "depth mode"]:
    """ψ at any depths, in the layers or below them. Products of two are normalised by `modes.weight`."""
    tops_m = jnp.cumsum(cells.thickness_m) - cells.thickness_m
    floor_m = jnp.sum(cells.thickness_m)
    index = jnp.sum(depths_m[:, None] > tops_m[None, 1:], axis=1)
    cell = Cells(*(field[index] for field in cells))
    buried = depths_m > floor_m
    offset_m = jnp.where(buried, cell.thickness_m, depths_m - tops_m[index])
    fraction = offset_m / jnp.where(cell.thickness_m > 1e-3, cell.thickness_m, 1e-3)
    speed = cell.top_speed_m_s + fraction * (cell.bottom_speed_m_s - cell.top_speed_m_s)
    part = _medium(cell._replace(thickness_m=offset_m, bottom_speed_m_s=speed), half_space, modes.frequency_hz)
    a, b, _, _ = _transfer(part, modes.decay_per_m[None, :] ** 2)
    fading = jnp.exp(-jnp.where(buried, depths_m - floor_m, 0)[:, None] * modes.decay_per_m[None, :])
    return (a * modes.value[index] + b * modes.flux[index]) * fading
