"""The model behind `evidence`: a search over frequency, a field across the array, and unknown strengths."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Inexact, Int

from jaxvb.inference.evidence.field_model import FieldLayout, FieldModel
from jaxvb.inference.evidence.hypotheses import LineFactors, Search
from jaxvb.inference.line_likelihood import line_log_factor
from jaxvb.model.scene import Scene
from jaxvb.model.whitening import Whitener
from jaxvb.numerics.arrays import log_sum_exp
from jaxvb.numerics.xla.phasor import power
from jaxvb.numerics.xla.short_axis import short_sum


def marginal_log_factor(
    powers: Float[Array, "rank ..."],
    shares: Float[Array, "rank ..."],
    strengths: tuple[float, ...],
    level_samples: float | None = None,
) -> Float[Array, "..."]:
    """A line's log factor along a field's eigenvectors, averaged over equally likely coherent SNRs.

    With `level_samples` the noise level is unknown too, and is integrated under Jeffreys' prior. `powers` are
    then relative to the level of the whole window, which holds that many complex samples.
    """

    def at(strength: float) -> Array:
        factor = short_sum(line_log_factor(powers, strength * shares))
        if level_samples is None:
            return factor
        cost = short_sum(jnp.log1p(strength * shares))
        return -level_samples * jnp.log1p(-jnp.minimum((factor + cost) / level_samples, 1 - 1e-6)) - cost

    return log_sum_exp([at(strength) for strength in strengths]) - math.log(len(strengths))


def _in_segments(values: Array, segments: int) -> Array:
    """Split the last axis evenly, repeating its end to fill the last segment."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % segments)]
    return jnp.pad(values, padding, mode="edge").reshape(*values.shape[:-1], segments, -1)


class LineModel(eqx.Module):
    search: Search
    field: FieldModel
    whitener: Whitener
    strengths: tuple[float, ...] = eqx.field(static=True)
    level_known: bool = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        search: Search,
        layout: FieldLayout,
        bands: int,
        strengths: tuple[float, ...],
        level_known: bool,
    ) -> None:
        self.search, self.whitener, self.strengths, self.level_known = search, scene.whitener(), strengths, level_known
        self.field = FieldModel.build(scene, layout, _in_segments(search.frequencies_hz, bands * layout.segments))

    def level(self, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        """The window's amplitude relative to the scene's noise; 1 where the level is taken as known."""
        if self.level_known:
            return jnp.ones(())
        # Scaled first, since the data may be in any unit.
        largest = (
            jax.lax.stop_gradient(jnp.maximum(jnp.abs(window.real), jnp.abs(window.imag)).max()) / self.whitener.std
        )
        return largest * jnp.sqrt(power(self.whitener.whiten(window * (1 / largest))).mean())

    def log_bayes_factor(self, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        if self.level_known:
            return self.search.log_bayes_factor(self.factors(self.search.spectrum(window)))
        spectrum = self.search.spectrum(window * (1 / self.level(window)))
        return self.search.log_bayes_factor(
            self.factors(spectrum, window.size / (1 + self.whitener.time.sampling.real))
        )

    def factors(self, spectrum: Complex[Array, "receiver point"], level_samples: float | None = None) -> LineFactors:
        """The log Bayes factor of a line at each point of the search."""
        factors = self._factors(self.field, _in_segments(spectrum, len(self.field.shares)), level_samples)
        return factors.reshape(len(factors), -1)[:, : spectrum.shape[1]]

    def factor_near(self, point: Int[Array, ""], snapshot: Complex[Array, " receiver"]) -> Float[Array, " cell"]:
        """The same for a snapshot taken off the grid, near one of its points."""
        segment = point // -(-len(self.search.frequencies_hz) // len(self.field.shares))
        field = jax.tree.map(lambda leaf: leaf[segment][None], self.field)
        return self._factors(field, snapshot[:, None, None], None)[:, 0, 0]

    def _factors(self, field: FieldModel, spectrum: Array, level_samples: float | None) -> Array:
        return marginal_log_factor(field.powers(spectrum), field.shares.T[..., None], self.strengths, level_samples)
