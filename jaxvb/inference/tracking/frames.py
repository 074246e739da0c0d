"""Whitened streams as the powers that a bank weighs: framed, transformed and added up in blocks."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from jaxvb.inference.tracking.banks import Bank
from jaxvb.numerics.arrays import Array, fourier_power, library

TAPER_CORRELATION = 1 / math.pi  # of sine-tapered frames that overlap by half
_LEAST_SHARE_S = 0.5  # a frame's share of sound is only known to about this, so an emptier one is not scaled up
_CACHED_VALUES = 2**16


class Blocks(NamedTuple):
    """In noise, each power is like a sum of `looks` unit exponentials."""

    power: Float[Array, "block bin"]
    looks: Float[np.ndarray, " block"]
    gain: Float[np.ndarray, " block"]  # a line's SNR in each look, relative to that in a frame full of sound
    channels: int
    kept: Float[np.ndarray, "#block #bin"] | float = 1.0  # the share of the looks that are independent
    memory: Float[Array, "block bin"] | None = None  # how far the earlier blocks favour a loud line in each cell

    def along(self, rows: slice, bins: Int[np.ndarray, "block line"]) -> "Blocks":
        """The cells of a path."""

        def pick(values: Array) -> Array:
            return (
                None if values is None else np.take_along_axis(np.broadcast_to(values, self.power.shape)[rows], bins, 1)
            )

        return Blocks(
            pick(self.power), self.looks[rows], self.gain[rows], self.channels, pick(self.kept), pick(self.memory)
        )


@dataclass(frozen=True)
class Framing:
    """Frames of a stream of `seconds` at `rate_hz`, and the bins of them from `low_hz` to `high_hz` above its 0."""

    rate_hz: int
    seconds: int
    low_hz: int
    high_hz: int
    tapered: bool
    length: int
    bins_per_hz: int

    @classmethod
    def of(cls, bank: Bank, rate_hz: int, seconds: int, low_hz: int, high_hz: int) -> "Framing":
        if bank.tapered:
            length, coherence_s = bank.coherence_s * rate_hz, bank.coherence_s
        else:  # equal frames, a little longer rather than one more
            length = (
                seconds * rate_hz // math.ceil(seconds / bank.coherence_s - 0.2 + 0.2 * (seconds < bank.coherence_s))
            )
            coherence_s = min(bank.coherence_s, 2 ** math.ceil(math.log2(seconds)))
        return cls(rate_hz, seconds, low_hz, high_hz, bank.tapered, length, bank.oversampling * coherence_s)

    @property
    def hop(self) -> int:
        return self.length // (1 + self.tapered)

    @property
    def count(self) -> int:
        samples = self.seconds * self.rate_hz
        return math.ceil(samples / self.hop) + 1 if self.tapered else samples // self.hop

    @property
    def centres_s(self) -> np.ndarray:
        return (np.arange(self.count) + 0.5 * (not self.tapered)) * self.hop / self.rate_hz

    def _taper(self, places: np.ndarray) -> np.ndarray:
        """At places from 0 to 1 through a frame. Its mean square is 1."""
        return (np.sqrt(2) * np.sin(np.pi * places) if self.tapered else np.ones_like(places)).astype(np.float32)

    def power(self, streams: Complex[Array, "channel time"]) -> Float[Array, "frame bin"]:
        """Summed over channels. Samples of unit variance give each channel a mean of 1."""
        xp, count, hop = library(streams), self.count, self.hop
        taper = self._taper((np.arange(self.length) + 0.5) / self.length)[None] / np.float32(self.length**0.5)
        bins = slice(self.low_hz * self.bins_per_hz, self.high_hz * self.bins_per_hz)
        if self.tapered:
            streams = xp.pad(streams, ((0, 0), (hop, count * hop - streams.shape[1])))
        hops = streams[:, : (count + self.tapered) * hop].reshape(len(streams), -1, hop)

        def part(first: int, stop: int) -> Array:
            frames = hops[:, first:stop]
            if self.tapered:
                frames = xp.concatenate([frames, hops[:, first + 1 : stop + 1]], axis=-1)
            powers = fourier_power(frames * taper[None], self.rate_hz * self.bins_per_hz, bins)
            return powers[0] if len(powers) == 1 else powers.sum(axis=0)

        step = max(1, _CACHED_VALUES // (self.length * len(streams))) if xp is np else count
        return xp.concatenate([part(first, min(first + step, count)) for first in range(0, count, step)])

    def shares(self, coverage: Float[np.ndarray, "channel second"]) -> Float[np.ndarray, "channel frame"]:
        """Each frame's noise power, from the streams' at each whole second from the first to the last."""
        places = (np.arange(count := 4 * math.ceil(self.length / self.rate_hz) + 4) + 0.5) / count
        times_s = self.centres_s[:, None] + (places - 0.5) * self.length / self.rate_hz
        # A frame of coverage that is centred on an end has half of its window outside, but the stream there is whole.
        known = np.pad(coverage[:, 1:-1], ((0, 0), (1, 1)), "edge") if self.seconds > 1 else np.minimum(2 * coverage, 1)
        values = np.array([np.interp(times_s, np.arange(self.seconds + 1), channel, 0, 0) for channel in known])
        return values @ np.square(self._taper(places)) / count


def in_blocks(
    power: Float[Array, "frame bin"], shares: Float[np.ndarray, "channel frame"], frames: int, frame_s: float
) -> Blocks:
    """Sums of so many `frames`. Unequal shares of sound count as fewer, equal looks with the same mean and variance."""
    xp, count = library(power), math.ceil(len(power) / frames)
    missing = count * frames - len(power)
    shares = np.pad(shares, ((0, 0), (0, missing))).reshape(len(shares), count, frames)
    total = shares.sum(axis=(0, 2))
    gain = np.maximum(np.square(shares).sum(axis=(0, 2)) / np.maximum(total, 1e-9), min(_LEAST_SHARE_S / frame_s, 0.5))
    if frames > 1:
        power = xp.pad(power, ((0, missing), (0, 0))).reshape(count, frames, -1).sum(axis=1)
    gain = gain.astype(np.float32)
    return Blocks(
        power if (abs(gain - 1) < 1e-5).all() else power / gain[:, None],
        total.astype(np.float32) / gain,
        gain,
        len(shares),
    )


def pooled(power: Float[Array, "block bin"], step: int) -> Float[Array, "block pool"]:
    """Means of 3 · `step` bins, one for each `step`. Beyond the ends, the end's value repeats."""
    xp = library(power)
    cells = xp.pad(power, ((0, 0), (step, step + -power.shape[1] % step)), "edge").reshape(len(power), -1, step).sum(-1)
    return (cells[:, :-2] + cells[:, 1:-1] + cells[:, 2:]) / (3 * step)
