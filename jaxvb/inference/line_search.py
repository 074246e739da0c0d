"""What the classical detectors search: candidate lines, and the fields that the channel gives them.

Blind, a line is one DFT bin of the band and its points subdivide it. Cued, a line is one of the target's tones
and a point is one Doppler factor, which all tones share.
"""

import math
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Complex, Float, Inexact

from jaxvb.errors import InputError, check_limit
from jaxvb.inference.spectrum import BandSpectrum, LineSpectrum, band_grid
from jaxvb.model.channels.base import POSITION_PARAMETERS
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require_count
from jaxvb.numerics.products import einsum
from jaxvb.numerics.vectors import normalise
from jaxvb.numerics.xla.phasor import power
from jaxvb.numerics.zoom import FineGrid, Zoom

MAX_SEARCH_VALUES = 2**27


@dataclass(frozen=True)
class SearchPlan:
    """The sizes of a search. `grid` is the blind one's; a cued one has `tones_hz`."""

    points: int
    grid: FineGrid | None = None
    tones_hz: tuple[float, ...] = ()
    reach_hz: float = 0.0

    @property
    def lines_hz(self) -> np.ndarray:
        if self.grid is None:
            return np.array(self.tones_hz)
        middles = np.arange(0, self.grid.size, self.points) + self.points // 2
        return self.grid.frequencies_hz[np.minimum(middles, self.grid.size - 1)]

    def check_fields(self, scene: Scene, fields: int, key: str) -> None:
        size = fields * len(self.lines_hz) * max(scene.receivers, 4 * self.points)
        check_limit("values to search in a window", size, MAX_SEARCH_VALUES, f"narrow the band or lower {key}")


def plan_search(scene: Scene, *, cued: bool, oversampling: int, fixed_frequency: bool = False) -> SearchPlan:
    require_count("oversampling", oversampling)
    scene = scene.concrete()
    if not cued:
        return SearchPlan(oversampling, band_grid(scene, oversampling))
    sampling, tones_hz = scene.sampling, scene.target.tones_hz
    if not tones_hz:
        raise InputError("A cued detector needs a signature; give the scene's target its tones_hz.")
    reach_hz = scene.doppler_reach * max(tones_hz)
    points = 1 if fixed_frequency else 2 * math.ceil(reach_hz * sampling.duration_s * oversampling - 1e-3) + 1
    steps = len(Zoom(sampling.rate_hz, sampling.samples, tones_hz, 2 * reach_hz).times_s)
    check_limit(
        "weights in the Doppler search",
        len(tones_hz) * steps * points,
        MAX_SEARCH_VALUES,
        "narrow the target's tolerance or shorten the window",
    )
    return SearchPlan(points, tones_hz=tones_hz, reach_hz=reach_hz)


class LineSearch(eqx.Module):
    """The whitened spectrum z at each point of each line."""

    plan: SearchPlan = eqx.field(static=True)
    spectrum: BandSpectrum | LineSpectrum
    log_weights: Float[Array, " point"]  # the prior of a line's points

    def __init__(self, scene: Scene, plan: SearchPlan) -> None:
        self.plan = plan
        if plan.grid is not None:
            self.spectrum = BandSpectrum(scene, plan.grid)
            self.log_weights = jnp.full(plan.points, -math.log(plan.points))
            return
        nodes, weights = scene.target.doppler.quadrature(plan.points)
        dopplers = jax.vmap(scene.target.doppler.from_standard)(jnp.asarray(nodes, dtype=float))
        self.spectrum = LineSpectrum(scene, plan.tones_hz, jnp.outer(plan.lines_hz, dopplers), plan.reach_hz)
        self.log_weights = jnp.log(weights)

    def __call__(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver line point"]:
        spectrum = self.spectrum(window)
        if self.plan.grid is None:
            return spectrum
        padded = jnp.pad(spectrum, [(0, 0), (0, -self.plan.grid.size % self.plan.points)])
        return padded.reshape(len(spectrum), -1, self.plan.points)

    def peak(self, powers: Float[Array, "line point *field"]) -> Float[Array, ""]:
        """The generalised likelihood ratio: the best single line or, cued, the best sum over the tones."""
        return (powers.sum(0) if self.plan.grid is None else powers).max()


def unit_fields(
    scene: Scene, standard: np.ndarray, lines_hz: np.ndarray
) -> tuple[Complex[Array, "line receiver field"], Float[Array, "line field"]]:
    """The direction and length of h(ξ, f) across decorrelated receivers, for each row ξ of `standard`."""
    whitener = scene.whitener()
    responses = jax.lax.map(
        lambda row: whitener.decorrelate(scene.response(row, lines_hz)), jnp.asarray(standard, dtype=float)
    )
    return normalise(responses.transpose(2, 1, 0), axis=1)


def matched_power(
    spectrum: Complex[Array, "receiver line point"], fields: Complex[Array, "line receiver field"]
) -> Float[Array, "line point field"]:
    """|uᴴz|² for unit fields u: exponential with mean 1 in noise."""
    if len(spectrum) == 1:
        return power(spectrum[0])[:, :, None] * power(fields)
    return power(einsum("rlp,lrf->lpf", spectrum, fields.conj()))


def spread_draws(count: int, dimension: int, seed: int = 0) -> np.ndarray:
    """Standard normal draws [count, dimension] that cover the space more evenly than independent ones."""
    from scipy.stats import qmc  # slow to import, and most scenes never need it

    return scipy.special.ndtri(qmc.Halton(dimension, rng=seed).random(count))


def position_dimensions(scene: Scene) -> list[int]:
    """The places in ξ that say where the source is. One receiver cannot tell, so it has none."""
    slices = scene.channel_slices() if scene.receivers > 1 else {}
    places = np.arange(scene.channel_dimension)
    return [place for name in POSITION_PARAMETERS if name in slices for place in places[slices[name]].tolist()]


def nominal_draws(scene: Scene, positions: int) -> np.ndarray:
    """ξ for the nominal ocean: one row, or one for each of `positions` if the source's place is uncertain."""
    uncertain = position_dimensions(scene)
    standard = np.zeros((positions if uncertain else 1, scene.channel_dimension))
    if uncertain:
        standard[1:, uncertain] = spread_draws(positions - 1, len(uncertain))
    return standard
