"""Where the source is, and what the ocean is like, given the field of its lines across an array.

The posterior has many narrow modes. A grid over the source's position, repeated for draws of the ocean,
finds starts; Laplace steps climb from each; and the distinct summits are weighed by their Laplace evidence.

A line's amplitude is unknown, so only the direction of its field counts: the log likelihood is minus the
power that the best multiple of the replica leaves unexplained, over the noise's variance. Where even the
best replica leaves more than noise would, the model is at fault, and the variance is raised to match.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, ArrayLike, Complex, Float

from jaxvb.errors import InputError, NumericalError, check_limit
from jaxvb.inference.laplace import laplace_step
from jaxvb.inference.locate.source_search import choose_starts, draw_oceans, grid_matches, position_grid, unit_field
from jaxvb.inference.sigma_points import Normal
from jaxvb.model.channels.base import Parameters
from jaxvb.model.geometry import check_geometry
from jaxvb.model.priors import Uniform
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require, require_count, require_positive
from jaxvb.numerics.planning import normal_draws
from jaxvb.numerics.products import einsum
from jaxvb.numerics.vectors import normalise
from jaxvb.numerics.xla.phasor import power
from jaxvb.runtime.batching import map_chunks

if TYPE_CHECKING:
    import pandas as pd

MAX_STARTS = 4096
MAX_DRAWS = 2**16
_STEPS = 40
_SAME_MODE_DEVIATIONS = 2.0
_LEAST_WEIGHT = 1e-4


class Mode(NamedTuple):
    """One explanation of the data: a position and an ocean."""

    weight: float  # its probability among the modes that were found
    parameters: dict[str, np.ndarray]  # every parameter of the channel, at the summit
    std: dict[str, np.ndarray]  # of the uncertain ones, about that summit
    match: float  # the share of the lines' whitened power that its replica explains


@dataclass(frozen=True)
class SourcePosterior:
    """`modes` come most probable first. `ambiguity` is the best match of any ocean at each point of `axes`."""

    modes: tuple[Mode, ...]
    axes: dict[str, np.ndarray]
    ambiguity: np.ndarray
    frequencies_hz: np.ndarray
    misfit: float  # the best replica's residual power over what noise would leave: near 1 if the model holds

    @property
    def best(self) -> Mode:
        return self.modes[0]

    def table(self) -> "pd.DataFrame":
        """One row for each mode, with each uncertain scalar and its standard deviation."""
        import pandas as pd

        names = [name for name in self.axes | self.best.std if not self.best.std[name].ndim]
        return pd.DataFrame(
            {"weight": mode.weight, "match": mode.match}
            | {
                column: float(values[name])
                for name in names
                for column, values in ((name, mode.parameters), (f"{name}_std", mode.std))
            }
            for mode in self.modes
        )


class _Fit(NamedTuple):
    """Each start's point, and the field there to first order: NumPy arrays, or JAX's inside compiled code."""

    standard: Any  # [start, dimension]
    turn_deg: Any  # [start], added to a bearing whose prior is the whole circle
    fields: Any  # [start, line, receiver]
    slopes: Any  # [start, line, receiver, dimension]


def source_posterior(
    scene: Scene,
    snapshots: Complex[ArrayLike, "line receiver"],
    frequencies_hz: Float[ArrayLike, " line"],
    *,
    starts: int = 64,
    draws: int = 256,
) -> SourcePosterior:
    """The posterior of the channel's parameters, from one Fourier coefficient of each line at each receiver.

    The snapshots are whitened: in noise they are independent and CN(0, 1). `draws` oceans are searched,
    and the best `starts` points are refined.
    """
    snapshots, frequencies_hz = np.atleast_2d(np.asarray(snapshots)), np.atleast_1d(np.asarray(frequencies_hz, float))
    _check(scene, snapshots, frequencies_hz, starts, draws)
    scene, snapshots = scene.without_original(), snapshots.astype(complex)
    total = float(np.sum(np.abs(snapshots) ** 2))
    unit = snapshots / math.sqrt(total)  # so that no signal is too strong for single precision
    freedom = len(snapshots) * (scene.receivers - 1)

    def variance(unexplained: np.ndarray) -> float:
        """Of the noise, in units of the snapshots' power. Rounding sets a floor too."""
        return max(1 / total, float(unexplained.min()) / freedom, 1e-9)

    probes = normal_draws(2 * starts, scene.channel_dimension)[:starts]
    nodes = position_grid(
        scene, probes, *jax.device_get(_fields_and_slopes(scene, frequencies_hz, probes, np.zeros(starts)))
    )
    slices = scene.channel_slices()
    places = [slices[name].start for name in nodes]
    cells = np.stack(np.meshgrid(*(axis for axis, _ in nodes.values()), indexing="ij"), -1) if nodes else np.zeros(0)
    shape = cells.shape[:-1]
    cells = cells.reshape(math.prod(shape), len(nodes))
    oceans = draw_oceans(scene, places, draws, len(cells))
    matches = np.asarray(grid_matches(scene, frequencies_hz, unit, oceans, dict(zip(nodes, cells.T, strict=True))))
    if not np.isfinite(matches).all() or not matches.any():
        raise NumericalError("The channel's response is zero or not finite at these lines; check its priors.")

    log_prior = sum(np.meshgrid(*(np.log(weights) for _, weights in nodes.values()), indexing="ij"), np.zeros(()))
    ocean, cell = choose_starts(matches / variance(1 - matches) + log_prior.ravel(), shape, starts)
    standard = oceans[ocean]
    standard[:, places] = cells[cell]
    fit = _linearise(scene, frequencies_hz, standard, np.zeros(starts))
    reach = np.full(starts, 0.5)
    for _ in range(_STEPS):
        unexplained = _unexplained(fit, unit)
        noise = variance(unexplained)
        proposal = np.asarray(_laplace(fit, unit, np.asarray(noise), reach).mean, dtype=float)
        trial = _linearise(scene, frequencies_hz, proposal, fit.turn_deg)
        better = _height(trial, unit, noise) > _height(fit, unit, noise)
        stride = np.abs(proposal - fit.standard).max(axis=1)
        reach = np.where(better, np.minimum(2 * reach, 1.0), np.maximum(stride / 4, 1e-9))
        fit = _Fit(
            *(
                np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)
                for new, old in zip(trial, fit, strict=True)
            )
        )

    unexplained = _unexplained(fit, unit)
    noise = variance(unexplained)
    factors = np.asarray(_laplace(fit, unit, np.asarray(noise), reach).factor, dtype=float)
    modes = _distinct_modes(scene, fit, factors, _height(fit, unit, noise), 1 - unexplained)
    axes = {
        name: np.asarray(jax.vmap(scene.channel.priors()[name].from_standard)(jnp.asarray(axis)))
        for name, (axis, _) in nodes.items()
    }
    misfit = total * float(unexplained.min()) / freedom
    return SourcePosterior(modes, axes, matches.max(axis=0).reshape(shape), frequencies_hz, misfit)


def _check(scene: Scene, snapshots: np.ndarray, frequencies_hz: np.ndarray, starts: int, draws: int) -> None:
    for name, count, limit in (("starts", starts, MAX_STARTS), ("draws", draws, MAX_DRAWS)):
        require_count(name, count)
        check_limit(name, count, limit, "ask for fewer")
    if snapshots.shape[:-1] != frequencies_hz.shape:
        raise InputError(
            f"snapshots has shape {snapshots.shape} for {frequencies_hz.size} frequencies; give [line, receiver]."
        )
    check_geometry(scene.positions_m, snapshots.shape[1], "each snapshot")
    require("A snapshot's magnitude", np.abs(snapshots), lambda size: size.any(), "finite, and not zero everywhere")
    require_positive("frequencies_hz", frequencies_hz)
    if scene.receivers == 1:
        raise InputError("One receiver cannot see the source's position or the ocean; give the scene an array.")
    if not scene.channel_dimension:
        raise InputError("The scene's channel has no uncertain parameter to estimate; use one such as PlaneWave().")


def _wraps(scene: Scene) -> bool:
    """Whether the bearing's prior is the whole circle, whose ends must not bound the search."""
    prior = scene.channel.priors().get("bearing_deg")
    return isinstance(prior, Uniform) and not prior.shape and float(prior.high) - float(prior.low) >= 360


def _parameters(scene: Scene, standard: Array, turn_deg: Array) -> Parameters:
    parameters = scene.channel_parameters(standard)
    return parameters | {name: parameters[name] + turn_deg for name in parameters.keys() & {"bearing_deg"}}


@eqx.filter_jit
def _fields_and_slopes(scene: Scene, frequencies_hz: Any, standard: Any, turn_deg: Any) -> tuple[Array, Array]:
    def one(standard: Array, turn_deg: Array) -> tuple[Array, Array]:
        def field(standard: Array) -> tuple[Array, Array]:
            return (unit_field(scene, _parameters(scene, standard, turn_deg), frequencies_hz),) * 2

        # Forward mode, once: a waveguide's Hessian would take five times as long to compile.
        return jax.jacfwd(field, has_aux=True)(standard)[::-1]

    return map_chunks(lambda start: one(*start), (standard, turn_deg), 8)


def _linearise(scene: Scene, frequencies_hz: np.ndarray, standard: np.ndarray, turn_deg: ArrayLike) -> _Fit:
    if _wraps(scene):
        # Turn the prior so that each start sits at its middle. A uniform circle is none the different.
        place, standard = scene.channel_slices()["bearing_deg"].start, standard.copy()
        prior = scene.channel.priors()["bearing_deg"]
        width_deg = float(prior.high) - float(prior.low)  # type: ignore[attr-defined]
        turn_deg = turn_deg + width_deg * (scipy.special.ndtr(standard[:, place]) - 0.5)
        standard[:, place] = 0
    return _Fit(standard, turn_deg, *map(np.asarray, _fields_and_slopes(scene, frequencies_hz, standard, turn_deg)))


def _unexplained(fit: _Fit, unit: np.ndarray) -> Float[np.ndarray, " start"]:
    fields = np.asarray(fit.fields)
    residuals = unit - fields * np.sum(fields.conj() * unit, axis=2, keepdims=True)
    return np.nan_to_num(np.sum(np.abs(residuals) ** 2, axis=(1, 2)), nan=1.0)


def _height(fit: _Fit, unit: np.ndarray, variance: float) -> Float[np.ndarray, " start"]:
    """The log posterior density, up to a constant."""
    return -_unexplained(fit, unit) / variance - np.sum(np.square(fit.standard), axis=1) / 2


@jax.jit
def _laplace(fit: _Fit, unit: Array, variance: Array, reach: Array) -> Normal:
    """A Laplace step for each start, on its residual to first order: the curvature is Fisher's information."""

    def one(fit: _Fit, reach: Array) -> Normal:
        def residual(step: Array) -> Array:
            field = normalise(fit.fields + einsum("lrd,d->lr", fit.slopes, step.astype(complex)), axis=1)[0]
            return unit - field * jnp.sum(field.conj() * unit, axis=1, keepdims=True)

        start = jnp.asarray(fit.standard)
        value, change = jax.linearize(residual, jnp.zeros_like(start))
        return laplace_step(
            lambda point: -power(value + change(point - start)).sum() / variance, start, reach, ()
        ).posterior

    return jax.vmap(one)(fit, reach)


def _distinct_modes(
    scene: Scene, fit: _Fit, factors: np.ndarray, heights: np.ndarray, matches: np.ndarray
) -> tuple[Mode, ...]:
    standard, turn_deg = np.array(fit.standard), np.asarray(fit.turn_deg)
    log_evidence = heights + np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    if not np.isfinite(log_evidence[heights.argmax()]):
        raise NumericalError("The posterior's curvature is not finite; check that the channel is differentiable.")
    kept: list[int] = []
    taken = ~np.isfinite(log_evidence)
    for start in np.argsort(-heights):
        if taken[start]:
            continue
        kept.append(start)
        gaps = standard - standard[start]
        if _wraps(scene):
            gaps[:, scene.channel_slices()["bearing_deg"].start] = scipy.special.ndtri(
                np.clip(((turn_deg - turn_deg[start]) / 360 + 0.5) % 1, 1e-9, 1 - 1e-9)
            )
        taken |= np.linalg.norm(np.linalg.solve(factors[start], gaps.T), axis=0) < _SAME_MODE_DEVIATIONS

    weights = scipy.special.softmax(log_evidence[kept])
    values, deviations = jax.device_get(_in_own_units(scene, standard, turn_deg, factors))
    if _wraps(scene):
        values["bearing_deg"] = values["bearing_deg"] % 360
    return tuple(
        Mode(
            float(weights[rank]),
            {name: np.asarray(value[kept[rank]]) for name, value in values.items()},
            {name: np.asarray(deviations[name][kept[rank]]) for name in scene.channel_slices()},
            float(matches[kept[rank]]),
        )
        for rank in np.argsort(-weights)
        if weights[rank] >= _LEAST_WEIGHT
    )


@eqx.filter_jit
def _in_own_units(scene: Scene, standard: Any, turn_deg: Any, factors: Any) -> tuple[Parameters, Parameters]:
    """Each start's parameters and their standard deviations, from the points one deviation to either side."""

    def one(standard: Array, turn_deg: Array, factor: Array) -> tuple[Parameters, Parameters]:
        above, below = (jax.vmap(scene.channel_parameters)(standard[None] + sign * factor.T) for sign in (1, -1))
        deviations = jax.tree.map(lambda high, low: jnp.linalg.norm(high - low, axis=0) / 2, above, below)
        return _parameters(scene, standard, turn_deg), deviations

    return jax.vmap(one)(standard, turn_deg, factors)
