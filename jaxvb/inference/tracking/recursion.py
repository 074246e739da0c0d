"""Track-before-detect: the odds of a line at each frequency and position, carried from frame to frame.

With L the Bayes factor of one cell and W the chance of each move,

    odds[t] = L[t] · (births[t] + W * survivors[t - 1]),    survivors = odds / (1 + death · nearby odds).

This is the Shiryaev-Roberts sum over all start times and paths, in units of the birth probability. Death
bounds the odds, so that a line which has ended is soon forgotten. All of it runs on NumPy or JAX arrays.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxvb.numerics.arrays import Array, correlate, library, scan

REACH = 4  # the most bins that a line moves between frames
NEARBY = 4  # bins on each side that hold one line's odds
# The strictest threshold that anyone would ask for is near 28 nats, so no decision feels this bound.
DEATH = math.exp(-30.0)
MOST_NATS = 50.0  # for one cell: with the 30 above and the sums over nearby bins, the odds fit float32
_LEAST_NATS = -30.0  # which ends any path. Less would make subnormal numbers, and those are slow
_ONES = np.ones(2 * NEARBY + 1, np.float32)


class Moves(NamedTuple):
    """The chances of each move between frames."""

    bins: Float[Array, " move"]  # as far down as up
    cells: Float[Array, "to_cell from_cell"] | None = None  # None if a source stays in its cell

    @classmethod
    def gaussian(cls, wander_bins: Float[Array, ""] | float, reach: int = REACH) -> "Moves":
        chances = library(wander_bins).exp(-0.5 * (np.arange(-reach, reach + 1, dtype=np.float32) / wander_bins) ** 2)
        return cls(chances / chances.sum())


def init(births: Float[Array, "cell bin"], earlier_frames: float) -> Float[Array, "cell bin"]:
    """The survivors before the first frame: lines that began in so many frames before it, and have not ended."""
    return earlier_frames * births


def nearby(odds: Float[Array, "... bin"]) -> Float[Array, "... bin"]:
    """The odds of a line near each bin, whichever its exact path."""
    return correlate(odds, _ONES)


def step(
    moves: Moves, survivors: Float[Array, "cell bin"], frame: tuple[Float[Array, "cell bin"], Float[Array, "cell bin"]]
) -> tuple[Float[Array, "cell bin"], Float[Array, "cell bin"]]:
    """The next survivors and this frame's odds, from its log factors and its births."""
    log_factors, births = frame
    xp = library(log_factors, survivors)
    arriving = correlate(survivors, moves.bins)
    if moves.cells is not None:
        arriving = xp.matmul(moves.cells, arriving)
    odds = xp.exp(log_factors.clip(_LEAST_NATS, MOST_NATS))
    odds *= arriving + births
    if xp is np and odds.max() * DEATH < 1e-4:  # nothing would die, which is usual and saves a third of the time
        return odds, odds
    return odds / (1 + DEATH * nearby(odds)), odds


def forward(
    moves: Moves, log_factors: Float[Array, "frame cell bin"], births: Float[Array, "#frame cell bin"], earlier: float
) -> Float[Array, "frame cell bin"]:
    """The odds in every frame. `earlier` is as in `init`."""
    births = library(log_factors).broadcast_to(births, log_factors.shape).astype(log_factors.dtype, copy=False)
    return scan(partial(step, moves), init(births[0], earlier), (log_factors, births))


def softly_limited(log_factors: Float[Array, "..."]) -> Float[Array, "..."]:
    """Log factors that stay under `MOST_NATS` but keep their order, so that a path still follows the highest.

    A NumPy array is changed in place.
    """
    xp, knee = library(log_factors), MOST_NATS - 10
    if xp is not np:
        return xp.where(log_factors > knee, knee + xp.log1p(xp.maximum(log_factors - knee, 0)), log_factors)
    over = np.flatnonzero(log_factors > knee)  # few, if any
    log_factors.flat[over] = knee + np.log1p(log_factors.flat[over] - knee)
    return log_factors
