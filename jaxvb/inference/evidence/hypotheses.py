"""What a target may look like: priors over sets of lines, and the Bayes factor (20) that each gives.

Lines more than a bin or two apart are nearly orthogonal, so a set's factor is the product of its lines'.
A search holds a grid of frequencies, and weighs the lines' factors on that grid.
"""

import abc
import math
from functools import cache, reduce

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Bool, Complex, Float, Inexact, Int

from jaxvb.inference.families import family_blocks, sums_by_order
from jaxvb.inference.spectrum import BandSpectrum, LineSpectrum
from jaxvb.model.priors import Uniform
from jaxvb.model.scene import Scene
from jaxvb.model.signature import Signature
from jaxvb.numerics.arrays import log_sum_exp
from jaxvb.numerics.xla.short_axis import short_sum
from jaxvb.numerics.xla.stored import stored
from jaxvb.numerics.zoom import FineGrid
from jaxvb.runtime.batching import batch_last

SINGLE, SEVERAL, FAMILY = 0.28, 0.04, 0.68  # prior probabilities of a blind search's hypotheses
EXPECTED_LINES = 3  # of "several"
_MAX_GROUPS = 32
_GUARD_BINS = 2
_LOBE_BINS = 1.5

LineFactors = Float[Array, "cell point"]  # logarithms, for each cell of source position


class Search(eqx.Module):
    @property
    @abc.abstractmethod
    def frequencies_hz(self) -> Float[Array, " point"]: ...

    @abc.abstractmethod
    def spectrum(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver point"]: ...

    @abc.abstractmethod
    def log_bayes_factor(self, factors: LineFactors) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def same_line(self, point: Int[Array, ""]) -> Bool[Array, " point"]:
        """The points that would describe the same line as this one."""

    @abc.abstractmethod
    def fundamental_hz(self, factors: LineFactors) -> Float[Array, ""]:
        """The most probable fundamental, given that there is a harmonic family; NaN if there can be none."""


def _log_mean(values: Array, axis: int) -> Array:
    count = values.shape[axis]
    return values.squeeze(axis) if count == 1 else logsumexp(values, axis) - math.log(count)


class BlindSearch(Search):
    """One line, several unrelated lines, or the first harmonics of one fundamental, anywhere in the band."""

    band: BandSpectrum
    max_harmonics: int = eqx.field(static=True)

    @property
    def frequencies_hz(self) -> Float[Array, " point"]:
        return jnp.asarray(self.band.grid.frequencies_hz, dtype=float)

    def spectrum(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver point"]:
        return self.band(window)

    def log_bayes_factor(self, factors: LineFactors) -> Float[Array, ""]:
        return batch_last(self._weigh)(stored(factors).T)

    def _weigh(self, factors: Float[Array, "point cell ..."]) -> Float[Array, "..."]:
        single, several = self._unrelated(_log_mean(factors, 1))
        weighted = [(SINGLE, single), (SEVERAL, several)]
        if _family_blocks(self.band.grid, self.max_harmonics):
            # A family comes from one position, while unrelated lines may each have their own.
            weighted.append((FAMILY, _log_mean(self._family(factors), 0)))
        total = sum(weight for weight, _ in weighted)
        return log_sum_exp([factor + math.log(weight / total) for weight, factor in weighted])

    def _unrelated(self, factors: Float[Array, "point ..."]) -> tuple[Array, Array]:
        """The factors of one line, and of the Bernoulli prior (11) on groups of bins, given a line in some."""
        grid = self.band.grid
        guard = math.ceil(_GUARD_BINS * grid.points_per_bin)
        groups = min(_MAX_GROUPS, grid.size // (4 * guard))
        if groups < 2:
            return _log_mean(factors, 0), _log_mean(factors, 0)
        width = grid.size // groups
        grouped = factors[: groups * width].reshape(groups, width, *factors.shape[1:])
        # A guard between groups keeps one peak from counting as two lines.
        guards, insides = logsumexp(grouped[:, :guard], 1), logsumexp(grouped[:, guard:], 1)
        single = logsumexp(jnp.concatenate([guards, insides, factors[groups * width :]]), 0) - math.log(grid.size)
        active = min(EXPECTED_LINES / groups, 0.5)
        any_set = jax.nn.softplus(insides + math.log(active / (1 - active) / (width - guard))).sum(0)
        return single, any_set + jnp.log(-jnp.expm1(-any_set)) - math.log((1 - active) ** -groups - 1)

    def _families(self, factors: Float[Array, "point ..."]) -> list[list[Float[Array, "fundamental ..."]]]:
        """Each family's log factor plus its log prior, by block of `_family_blocks` and then by order."""
        blocks = []
        for _, points, log_priors in _family_blocks(self.band.grid, self.max_harmonics):
            products = list(sums_by_order(factors, points))[1:]
            blocks.append([product + log_prior for product, log_prior in zip(products, log_priors, strict=True)])
        return blocks

    def _family(self, factors: Float[Array, "point ..."]) -> Float[Array, "..."]:
        sums = []
        for orders in self._families(factors.reshape(len(factors), -1)):
            largest = jax.lax.stop_gradient(reduce(jnp.maximum, orders).max(0, keepdims=True))
            sums.append(largest[0] + jnp.log(reduce(jnp.add, [jnp.exp(terms - largest) for terms in orders]).sum(0)))
        return log_sum_exp(sums).reshape(factors.shape[1:])

    def same_line(self, point: Int[Array, ""]) -> Bool[Array, " point"]:
        return jnp.abs(jnp.arange(self.band.grid.size) - point) <= _LOBE_BINS * self.band.grid.points_per_bin

    def fundamental_hz(self, factors: LineFactors) -> Float[Array, ""]:
        blocks = _family_blocks(self.band.grid, self.max_harmonics)
        if not blocks:
            return jnp.array(jnp.nan)
        best = jnp.concatenate([jnp.stack(orders).max((0, 2)) for orders in self._families(factors.T)]).argmax()
        return jnp.asarray(np.concatenate([block[0] for block in blocks]), dtype=float)[best]


@cache
def _family_blocks(grid: FineGrid, max_harmonics: int) -> list[tuple[np.ndarray, np.ndarray, list[float]]]:
    """Fundamentals in Hz, their harmonics' grid points, and the log prior of each order from 2.

    Order k has a prior proportional to 1/k, and then every fundamental that fits is equally likely.
    """
    first, last = max(grid.first_step, 1), grid.first_step + grid.size - 1
    lowest = max(first, math.ceil(_GUARD_BINS * grid.points_per_bin))  # closer harmonics are not orthogonal
    blocks = family_blocks(first, last, lowest, max_harmonics)
    orders = np.array([block.order for block in blocks])
    widths = np.array([len(block.fundamentals) for block in blocks]) / orders
    priors = 1 / orders / np.sum(1 / orders) / np.cumsum(widths[::-1])[::-1]
    return [
        (
            block.fundamentals * grid.step_hz,
            block.points(grid.first_step),
            np.log(priors[: block.order - 1] / block.order).tolist(),
        )
        for block in blocks
        if len(block.fundamentals)
    ]


class CuedSearch(Search):
    """All the lines of a signature, from one position."""

    lines: LineSpectrum
    log_weights: Float[Array, " offset"]
    signature: Signature = eqx.field(static=True)

    def __init__(self, scene: Scene, signature: Signature, offsets: int, from_target: bool) -> None:
        """`from_target` takes the Doppler prior from the scene, and otherwise it is uniform over the tolerance."""
        prior = scene.target.doppler if from_target else Uniform(-1.0, 1.0)
        nodes, weights = prior.quadrature(offsets)
        scales_hz = np.array(signature.lines_hz) if from_target else signature.reaches_hz
        offsets_hz = jnp.outer(scales_hz, jax.vmap(prior.from_standard)(jnp.asarray(nodes, dtype=float)))
        self.lines = LineSpectrum(scene, signature.lines_hz, offsets_hz, float(signature.reaches_hz.max()))
        self.log_weights, self.signature = jnp.log(weights), signature

    @property
    def frequencies_hz(self) -> Float[Array, " point"]:
        return self.lines.frequencies_hz.ravel()

    def spectrum(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver point"]:
        return self.lines(window).reshape(len(window), -1)

    def _by_line(self, factors: LineFactors) -> Float[Array, "line cell offset"]:
        return factors.reshape(len(factors), len(self.signature.lines_hz), -1).swapaxes(0, 1)

    def log_bayes_factor(self, factors: LineFactors) -> Float[Array, ""]:
        if self.signature.locked:
            return _log_mean(logsumexp(short_sum(self._by_line(factors)) + self.log_weights[None], -1), 0)
        return _log_mean(logsumexp(self._by_line(factors) + self.log_weights[None, None], -1).sum(0), 0)

    def same_line(self, point: Int[Array, ""]) -> Bool[Array, " point"]:
        offsets = len(self.log_weights)
        return jnp.arange(self.lines.frequencies_hz.size) // offsets == point // offsets

    def fundamental_hz(self, factors: LineFactors) -> Float[Array, ""]:
        best = (self._by_line(factors).sum(0).max(0) + self.log_weights).argmax()
        return self.lines.frequencies_hz[np.argmin(self.signature.lines_hz), best]
