"""One bank, laid out over a band: its log factors, and the odds that they build up. On NumPy or JAX arrays."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxvb.inference.families import Combs, comb_sums
from jaxvb.inference.line_likelihood import line_log_factor, overlap_cost, snr_for_nats
from jaxvb.inference.tracking.banks import (
    BANKS,
    LOUDER,
    LOWEST_FUNDAMENTAL_HZ,
    TUNINGS,
    USUAL_LIFE_S,
    Bank,
    Tail,
    Tuning,
)
from jaxvb.inference.tracking.frames import TAPER_CORRELATION, Blocks, Framing, in_blocks, pooled
from jaxvb.inference.tracking.recursion import MOST_NATS, REACH, Moves, forward, nearby, softly_limited
from jaxvb.numerics.arrays import Array, library
from jaxvb.signal.spectra import BINS_PER_HZ, Grid

_BESIDE_HZ = 18  # lines this far outside the band are found too, to explain their skirts and to anchor their combs
_SUREST_MEMORY = 1e3  # odds that a harmonic is loud: more would change nothing but how slowly it is forgotten
_MOST_TAPERED_SNR = 0.95 / (2 * TAPER_CORRELATION)  # just inside the range of `overlap_cost`


def widest_line_hz(frequency_hz: Any) -> Any:
    """Engine speed jitters by up to about 1%. Anything much broader is part of the noise's shape."""
    return np.maximum(10.0, 0.01 * np.abs(frequency_hz))


@dataclass(frozen=True, eq=False)
class Band:
    """What is searched in a stream, whose frequency 0 and rate are the grid's first frequency and width."""

    grid: Grid
    seconds: int
    searched: Bool[np.ndarray, " bin"]  # at the grid's own frequencies

    @cached_property
    def heard_hz(self) -> tuple[int, int]:
        """Whole Hz from the start of the grid."""
        low, high = np.flatnonzero(self.searched)[[0, -1]] // BINS_PER_HZ
        mirrored = -self.grid.first_hz if low > -self.grid.first_hz else 0  # below 0 Hz lies the band's mirror image
        return int(max(low - _BESIDE_HZ, mirrored, 0)), int(min(high + 1 + _BESIDE_HZ, self.grid.width_hz))

    def at(self, values: np.ndarray, frequencies_hz: np.ndarray) -> np.ndarray:
        """Values for the grid's frequencies, at the nearest to these."""
        return values[self.grid.nearest_bin(frequencies_hz)]

    def hypotheses(self, banks: tuple[Bank, ...] = BANKS) -> list["Hypothesis"]:
        """The banks that this band can hold. They divide the false alarms among them."""
        possible = [hypothesis for bank in banks if (hypothesis := Hypothesis(bank, self)).births.any()]
        total = sum(hypothesis.bank.share for hypothesis in possible)
        for hypothesis in possible:
            hypothesis.share /= total
        return possible


# Building the members costs as much as a search with them. This many hold the banks of two parts of a band.
_combs = lru_cache(maxsize=16)(Combs.of)


class Hypothesis:
    """Its `bins` are those of its frames, or pools of them. Its `points` are the bins, or a comb's fundamentals."""

    def __init__(self, bank: Bank, band: Band) -> None:
        self.bank, self.band, self.share = bank, band, bank.share
        framing = self.framing = Framing.of(bank, band.grid.width_hz, band.seconds, *band.heard_hz)
        hop_s = framing.hop / framing.rate_hz
        self.frames = round(framing.count / max(1, round(band.seconds / bank.block_s))) if bank.block_s else 1
        self.hop_s = self.frames * hop_s
        self.earlier_blocks = min(USUAL_LIFE_S, band.seconds) / self.hop_s  # a line may have begun before the sound
        self.span_s = self.hop_s * (1 + bank.tapered / self.frames)  # that one block covers
        self.lobe_hz = 1 / min(bank.coherence_s, band.seconds)  # a line reaches bins this far away
        self.times_s = framing.centres_s[:: self.frames] + (self.frames - 1) * hop_s / 2
        self.pool = round(bank.width_hz * framing.bins_per_hz / 3) or 1
        first = (band.grid.first_hz + framing.low_hz) * framing.bins_per_hz
        steps = np.arange(first, first + (framing.high_hz - framing.low_hz) * framing.bins_per_hz, self.pool)
        self.frequencies_hz = (steps + (self.pool - 1) / 2) / framing.bins_per_hz
        self.searched = band.at(band.searched, self.frequencies_hz)
        self.combs = None
        if bank.orders:
            # Closer harmonics would share their frames' main lobes.
            lowest = math.ceil(max(LOWEST_FUNDAMENTAL_HZ * framing.bins_per_hz, 2 * bank.oversampling))
            self.combs = _combs(first, len(steps), lowest, bank.orders)

    @cached_property
    def births(self) -> Float[np.ndarray, " point"]:
        """1 where a source is sought. The rest of the band together gets as many, and a comb needs two members."""
        if self.combs is not None:
            if not self.combs.runs:
                return np.zeros(0, np.float32)
            return (comb_sums(self.searched[None].astype(np.float32), self.combs.matrices)[0] > 1).astype(np.float32)
        beside = min(1, self.searched.sum() / max((~self.searched).sum(), 1))
        possible = self.bank.width_hz <= 1.5 * widest_line_hz(self.frequencies_hz)
        return (np.where(self.searched, 1, beside) * possible).astype(np.float32)

    @cached_property
    def density_nats(self) -> float:
        """By how much its points outnumber the searched bins, so that all banks' tails count for each Hz."""
        sought = self.births.sum() if self.combs else (self.births == 1)[self.searched].sum()
        return math.log(max(sought, 1) * self.pool * BINS_PER_HZ / self.framing.bins_per_hz / self.band.searched.sum())

    @cached_property
    def tail(self) -> Tail:
        tail = Tail.of(self.bank.name, self.share, self.band.seconds)
        return Tail(tail.offset + self.density_nats, tail.scale)

    def lines(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bins and frequencies, as [block, line], of a path. A comb has the harmonics that stay in the bins."""
        if self.combs is None:
            return points[:, None], self.frequencies_hz[points, None]
        steps = np.outer(self.combs.fundamentals[points], np.arange(1, self.combs.order(int(np.median(points))) + 1))
        bins = np.rint(steps).astype(int) - self.combs.first_step
        heard = ((bins >= 0) & (bins < self.combs.size)).any(axis=0)
        return np.clip(bins[:, heard], 0, self.combs.size - 1), steps[:, heard] / self.framing.bins_per_hz

    @cached_property
    def usual_looks(self) -> float:
        """Of one channel in a block that is full of sound."""
        return float(self.blocks(np.zeros((self.framing.count, 1)), np.ones((1, self.band.seconds + 1))).looks.max())

    def blocks(self, power: Float[Array, "frame bin"], coverage: Float[np.ndarray, "channel second"]) -> Blocks:
        """From the `power` of its framing, and the streams' noise power in each second."""
        blocks = in_blocks(
            power, self.framing.shares(coverage), self.frames, self.framing.length / self.framing.rate_hz
        )
        if not self.bank.width_hz:
            return blocks
        # A band of noise has one independent look in each second and Hz, where these frames give two in each bin.
        looks = self.bank.width_hz / 2
        return blocks._replace(power=pooled(blocks.power, self.pool) * looks, looks=blocks.looks * looks)

    def moves(self, tuning: Tuning, share: float = 1.0) -> Moves:
        """At this `share` of the bank's wander. Those beyond 2.5 spreads of the fitted one are too rare to compute."""
        reach = min(REACH, max(1, math.ceil(2.5 * share * TUNINGS[self.bank.name].wander_bins - 0.5)))
        return Moves.gaussian(share * tuning.wander_bins, reach)

    def _factor(self, tuning: Tuning, blocks: Blocks, rung: int = 0) -> Float[Array, "block bin"]:
        """The log Bayes factor in each cell of one line, `LOUDER` by so many rungs than the bank's usual one."""
        # A shorter clip must gather the same evidence in fewer blocks.
        boost = max(1, max(USUAL_LIFE_S / self.hop_s, 1) / max(self.band.seconds / self.hop_s, 1))
        usual = snr_for_nats(tuning.nats * boost / (self.usual_looks * blocks.channels))
        snr, looks = usual * LOUDER**rung * blocks.gain[:, None], blocks.looks[:, None]
        if self.bank.tapered and not self.bank.width_hz:
            xp = library(snr)
            snr = xp.minimum(snr, _MOST_TAPERED_SNR)
            looks = looks * (1 + overlap_cost(snr, TAPER_CORRELATION) / xp.log1p(snr))
        return line_log_factor(blocks.power, snr, looks * blocks.kept)

    def line_factors(self, tuning: Tuning, blocks: Blocks) -> tuple[Float[Array, "block bin"], Blocks]:
        """The log Bayes factor of one line in each cell, and the blocks with their `memory`.

        A harmonic of an unequal comb is absent, of the usual strength, or louder. A loud one stays loud, so the odds
        of that in each bin come from a recursion of their own over the earlier blocks.
        """
        if not self.bank.unequal:
            return self._factor(tuning, blocks), blocks
        xp = library(blocks.power, tuning.nats)
        usual, loud, louder = (xp.exp(self._factor(tuning, blocks, rung).clip(-30, MOST_NATS)) for rung in range(3))
        loud = (loud + tuning.louder * louder) * (1 / (1 + tuning.louder))
        if blocks.memory is None:
            births = np.full((1, 1, 1), self.hop_s / USUAL_LIFE_S, np.float32)
            # Harmonics wander in proportion to their number, so on average 1/√3 as far as the top one.
            odds = forward(self.moves(tuning, 3**-0.5), xp.log(loud)[:, None], births, 1 / births.item())
            blocks = blocks._replace(memory=xp.minimum(odds[:, 0] / loud, _SUREST_MEMORY) / (1 + births.item()))
        loud_odds = tuning.presence * tuning.louder * blocks.memory
        return xp.log((1 - tuning.presence + tuning.presence * usual + loud_odds * loud) / (1 + loud_odds)), blocks

    def point_factors(self, factors: Float[Array, "block bin"], members: Any = None) -> Float[Array, "block point"]:
        """From `line_factors`. JAX needs the `tables` of the combs as `members`."""
        if self.combs is None:
            return softly_limited(factors)
        heard = factors * self.searched[None].astype(np.float32)
        return softly_limited(comb_sums(heard, self.combs.matrices if members is None else members))

    def odds(
        self, tuning: Tuning, factors: Float[Array, "block point"], births: Float[Array, "#block point"]
    ) -> Float[Array, "block point"]:
        """Without a geometry, all positions are one cell."""
        return forward(self.moves(tuning), factors[:, None], births[:, None], self.earlier_blocks)[:, 0]

    def peak(self, odds: Float[Array, "block point"]) -> Float[Array, ""]:
        """The highest log odds of any one source that is sought."""
        sought = self.births if self.combs else self.searched.astype(np.float32)
        return library(odds).log((nearby(odds) * sought[None]).max() + 1e-30)
