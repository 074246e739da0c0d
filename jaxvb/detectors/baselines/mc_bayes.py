"""The likelihood ratio, averaged over environments drawn from the prior."""

import math
from functools import reduce
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Inexact

from jaxvb.detectors.baselines.matched_field import MatchedFieldDetector
from jaxvb.inference.line_search import LineSearch, matched_power, plan_search, spread_draws
from jaxvb.model.scene import Scene
from jaxvb.numerics.arrays import log_sum_exp
from jaxvb.numerics.checks import require_count
from jaxvb.numerics.vectors import normalise
from jaxvb.numerics.xla.short_axis import short_sum

# Equally likely values of the target's mean coherent SNR, weakest first. They span the detection threshold.
STRENGTHS = (8.0, 32.0, 128.0)


class _Prepared(NamedTuple):
    search: LineSearch
    fields: Complex[Array, "line receiver draw"]
    # A line's log Bayes factor is slope·|uᴴz|² - offset at each strength; see line_likelihood.py.
    slopes: list[Float[Array, "line 1 draw"]]
    offsets: list[Float[Array, "line 1 draw"]]


class McBayes(MatchedFieldDetector):
    """The log Bayes factor, with ξ integrated by `draws` fixed draws and the amplitudes in closed form.

    Blind, the target is one line anywhere in the band, which fades with the channel. Cued, it is the target's
    tones with one Doppler factor, and the channel sets their shares of the power.
    """

    name: ClassVar[str] = "mc-bayes"
    draws: int = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    def __init__(
        self, scene: Scene, *, cued: bool = False, draws: int = 100, seed: int = 0, oversampling: int = 3
    ) -> None:
        require_count("draws", draws)
        require_count("seed", seed, at_least=0)
        self.scene, self.cued, self.draws, self.seed, self.oversampling = scene, cued, draws, seed, oversampling
        self.plan = plan_search(scene, cued=cued, oversampling=oversampling)
        self.field_count = draws if scene.channel_dimension else 1
        self.plan.check_fields(scene, self.field_count, "draws")

    def prepare(self) -> _Prepared:
        search, fields, lengths = self.replicas(spread_draws(self.field_count, self.scene.channel_dimension, self.seed))
        if self.cued:
            received = self.scene.target.amplitudes * jnp.sqrt(search.spectrum.gain.mean(-1))
            shares = normalise(lengths * received[:, None], axis=0)[0] ** 2
        else:
            shares = normalise(lengths, axis=1)[0] ** 2 * self.field_count
        snrs = [strength * shares[:, None] for strength in STRENGTHS]
        return _Prepared(search, fields, [snr / (1 + snr) for snr in snrs], [jnp.log1p(snr) for snr in snrs])

    def score_window(self, prepared: _Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        powers = matched_power(prepared.search(window), prepared.fields)
        strengths = list(zip(prepared.slopes, prepared.offsets, strict=True))
        if self.cued:
            logs = log_sum_exp([short_sum(slope * powers - offset) for slope, offset in strengths])
            total = jax.nn.logsumexp(logs + prepared.search.log_weights[:, None])
            return total - math.log(len(strengths) * self.field_count)
        # One term for each point and strength, so that they are added before the slow long sum.
        points = jnp.split(powers, self.plan.points, axis=1)
        terms = [slope * point - offset for slope, offset in strengths for point in points]
        # No weaker strength's term passes the strongest's by more than the log of their ratio.
        shift = jax.lax.stop_gradient(reduce(jnp.maximum, terms[-len(points) :]).max())
        return shift + jnp.log(reduce(jnp.add, [jnp.exp(term - shift) for term in terms]).mean() / len(terms))
