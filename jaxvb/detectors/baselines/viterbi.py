"""The best path through a spectrogram, by Viterbi's recursion."""

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.baselines.spectrogram import Candidates, Framing, Prepared, SpectrogramDetector
from jaxvb.errors import check_limit
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require, require_count

MAX_STEP = 64


def best_paths(rewards: Float[Array, "frame place"], move_cost: float, max_step: int) -> Float[Array, " place"]:
    """The most that a path to each last place collects, if a step of k ≤ `max_step` places costs k²·move_cost."""
    places = rewards.shape[1]

    def advance(totals: Array, reward: Array) -> tuple[Array, None]:
        padded = jnp.pad(totals, max_step, constant_values=-jnp.inf)
        arrivals = (
            padded[max_step + step : max_step + step + places] - move_cost * step**2
            for step in range(-max_step, max_step + 1)
        )
        return reward + reduce(jnp.maximum, arrivals), None

    return jax.lax.scan(advance, jnp.zeros(places), rewards)[0]


class Viterbi(SpectrogramDetector):
    """The most whitened power, less the noise's and the cost of moving, that any path collects over the frames.

    A path moves in bins of the padded spectrum, and `move_cost` is in units of one receiver's noise power. With
    `harmonics`, or cued, it is the path of all the lines together, and steps are those of the highest.
    """

    name: ClassVar[str] = "viterbi"
    iterative: ClassVar[bool] = True
    frame_s: float | None = eqx.field(static=True)
    move_cost: float = eqx.field(static=True)
    max_step: int = eqx.field(static=True)
    harmonics: int = eqx.field(static=True)
    fundamentals_hz: tuple[float, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        frame_s: float | None = None,
        move_cost: float = 1.0,
        max_step: int = 3,
        harmonics: int = 1,
        fundamentals_hz: Sequence[float] | None = None,
        taper: str = "sine",
        overlap: float = 0.75,
        oversampling: int = 4,
    ) -> None:
        require("move_cost", move_cost, lambda cost: cost >= 0, "zero or more")
        require_count("max_step", max_step, at_least=0)
        check_limit("bins as max_step", max_step, MAX_STEP, "shorten frame_s instead")
        self.scene, self.cued, self.frame_s, self.harmonics = scene, cued, frame_s, harmonics
        self.move_cost, self.max_step = move_cost, max_step
        self.taper, self.overlap, self.oversampling = taper, overlap, oversampling
        self.framing = Framing.choose(scene, "frame_s", frame_s, taper, overlap, oversampling)
        self.candidates = Candidates.choose(scene, self.framing, cued, harmonics, fundamentals_hz)
        self.fundamentals_hz = None if fundamentals_hz is None else tuple(fundamentals_hz)

    def score_window(self, prepared: Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        rewards = self.line_sums(prepared, self.excess(prepared, window))
        return best_paths(rewards, self.move_cost, self.max_step).max()
