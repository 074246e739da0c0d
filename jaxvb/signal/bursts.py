"""Bursts: sounds too brief to be lines, which are turned down to the level of what lasts around them."""

from dataclasses import replace

import numpy as np
import scipy.special
from jaxtyping import Float
from scipy.ndimage import label

from jaxvb.signal.floor import POOL_BINS
from jaxvb.signal.statistics import CELLS_PER_LOOK, LOUD
from jaxvb.signal.whitening import Whitened

# A line lasts longer than this, and a wide one twice as long, since many more natural sounds look like that.
BRIEF_S = 3
_BRIEF_SHARE = 0.9  # of a burst's energy, in its loudest seconds. A tone of 4 s has at most 0.81 in three frames
_FADE = 100.0  # a fading line is this far under its peak for a few percent of the time
_JOINED = 0.01  # the share of the noise's cells that count as loud enough to join their neighbours
# Noise makes such a burst about once a minute in 700 Hz. Fainter ones cannot add many false alarms to its own.
_BURST_NATS = 9.0
_NARROW_BINS = 2.6  # a tone fills 2 to 2.2 bins, in the sense of (Σ power)² / Σ power²
_SPLATTERING = 100.0  # a quieter sound's ends spread less than the noise's own power
_AROUND_S = np.r_[-10:-3, 4:11]


def energies(whitened: Whitened, power: np.ndarray, frames: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The relative `power` of these cells, over the noise that they would have without their own sound.

    The abrupt ends of a very loud sound raise the background there, which would make it seem shorter than it is.
    """
    power = power[frames, bins]
    if power.max() < _SPLATTERING:
        return power
    levels = whitened.background[whitened.coverage.sum(axis=1).argmax()]
    rows = np.abs(frames[..., None] + _AROUND_S) % len(levels)
    usual = np.median(levels[rows, bins[..., None] // POOL_BINS], axis=-1)
    return np.where(power > _SPLATTERING, power * np.maximum(levels[frames, bins // POOL_BINS] / usual, 1), power)


def is_brief(energy: Float[np.ndarray, "... second"], wide: np.ndarray | bool, sound_s: int) -> np.ndarray:
    """Whether nearly all of the energy falls in a few seconds, and in half of the sound at most.

    Nothing is brief in sound that is itself no longer than a burst.
    """
    total = np.cumsum(energy, axis=-1)

    def loudest(span: int) -> np.ndarray:
        earlier = np.concatenate([np.zeros_like(total[..., :span]), total[..., :-span]], axis=-1)
        return (total - earlier).max(axis=-1)

    half_s = max(sound_s // 2, 1)
    short_s, long_s = min(BRIEF_S, half_s), min(2 * BRIEF_S, half_s)
    most = np.where(wide, loudest(long_s), loudest(short_s))
    # A loud line may fade deeply. A burst leaves its frames, and one more, and then nothing.
    plain = energy > np.maximum(energy.max(axis=-1, keepdims=True) / _FADE, LOUD)
    alone = plain.sum(axis=-1) <= np.where(wide, long_s, short_s) + 1
    return (most >= _BRIEF_SHARE * total[..., -1]) & alone & (sound_s > BRIEF_S)


def without_bursts(whitened: Whitened) -> Whitened:
    """Each patch of loud cells is one sound. A patch that is brief, and far over its bins' usual level, is a burst."""
    if whitened.sound_s < 2 * BRIEF_S:  # too short to show any usual level
        return whitened
    power, looks = whitened.broad_power, 1 / whitened.variance
    loud = power > scipy.special.gammainccinv(looks, _JOINED) / looks
    labels, count = label(loud, np.ones((3, 3)))
    frames, bins = np.divmod(np.flatnonzero(loud), power.shape[1])
    patches, heights = labels[frames, bins] - 1, power[frames, bins]

    def nats(ratio: np.ndarray) -> np.ndarray:
        return np.bincount(patches, looks * (ratio - 1 - np.log(ratio)) / CELLS_PER_LOOK, count)

    keep = (nats(heights) > _BURST_NATS)[patches]
    frames, bins, patches, heights = (values[keep] for values in (frames, bins, patches, heights))
    if not len(patches):
        return whitened
    # The median, so that a fading line counts as lasting, but another burst nearby does not.
    rows = np.abs(frames[:, None] + _AROUND_S) % len(power)
    usual = np.maximum(np.median(power[rows, bins[:, None]], axis=1) / np.log(2), 1).astype(np.float32)
    significant = nats(np.maximum(heights / usual, 1)) > _BURST_NATS

    numbers, index = np.unique(patches, return_inverse=True)
    first = np.full(len(numbers), len(power))
    np.minimum.at(first, index, frames)
    # Nothing that goes on for longer than this is brief, however its energy lies.
    span = 6 * BRIEF_S
    own = energies(whitened, power, frames, bins).astype(float)
    slots = index * span + np.minimum(frames - first[index], span - 1)
    energy, squares = (
        np.bincount(slots, values, len(numbers) * span).reshape(-1, span) for values in (own, np.square(own))
    )
    # The median over its loud frames: the two at the ends are cut short, and so are wider.
    plain = energy > (1 - _BRIEF_SHARE) * energy.max(axis=1, keepdims=True)
    widths = np.ma.median(np.ma.MaskedArray(energy**2 / np.maximum(squares, 1e-9), ~plain), axis=1).filled()
    brief = is_brief(energy, widths > _NARROW_BINS, whitened.sound_s) & (energy[:, -1] == 0) & significant[numbers]
    burst = brief[index]
    if not burst.any():
        return whitened
    where, gain = (frames[burst], bins[burst]), np.minimum(usual / heights, 1)[burst]
    cells, narrow, broad = whitened.cells.copy(), whitened.power.copy(), power.copy()
    cells[:, where[0], where[1]] *= np.sqrt(gain)
    narrow[where] *= gain
    broad[where] *= gain
    return replace(whitened, cells=cells, power=narrow, broad_power=broad)
