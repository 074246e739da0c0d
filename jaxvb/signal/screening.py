"""Finding samples that hold no usable sound: dropouts, non-finite values, and clipping that would make lines."""

from enum import IntEnum

import numpy as np

from jaxvb.signal.clipping import clipping_gain, piles_up

TICKS_PER_S = 8
_LEAST_RAMP_SAMPLES = 24  # noise does not rise or fall this many times in a row
_LEAST_FLAT_SAMPLES = 5


class Fault(IntEnum):
    """Why an eighth of a second of one channel is left out."""

    NONE = 0
    OUTSIDE = 1  # past the end of the recording
    DROPOUT = 2
    NON_FINITE = 3
    CLIPPED = 4
    UNREADABLE = 5


def screen(samples: np.ndarray, edges: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tick of one real channel: its `Fault`, the range of its values, and the gain that undoes clipping.

    Tick i is `samples[edges[i]:edges[i + 1]]`. This channel is one of `channels` that are searched together.
    """
    highest = np.maximum.reduceat(samples, edges[:-1])
    lowest = np.minimum.reduceat(samples, edges[:-1])
    faults = np.zeros(len(highest), np.uint8)
    faults[~(np.isfinite(highest) & np.isfinite(lowest))] = Fault.NON_FINITE
    _mark_fills(samples, edges, highest, lowest, faults)
    gains = np.ones(len(faults), np.float32)
    for first in range(0, len(faults), TICKS_PER_S):
        ticks = first + np.flatnonzero(faults[first : first + TICKS_PER_S] == Fault.NONE)
        if len(ticks) < 2:
            continue
        rails = highest[ticks].max(), lowest[ticks].min()
        # Unclipped sound seldom reaches the same extreme twice, which spares most seconds the count.
        if max(np.count_nonzero(highest[ticks] == rails[0]), np.count_nonzero(lowest[ticks] == rails[1])) < 2:
            continue
        second = np.concatenate([samples[edges[tick] : edges[tick + 1]] for tick in ticks])
        top, bottom = (float(rail) if piles_up(second, rail) else None for rail in rails)
        if top is not None or bottom is not None:
            gain = clipping_gain(second, top, bottom, len(ticks) / TICKS_PER_S, channels)
            if gain is None:
                faults[ticks] = Fault.CLIPPED
            else:
                gains[ticks] = gain
    with np.errstate(over="ignore", invalid="ignore"):
        return faults, highest.astype(float) - lowest, gains


def _mark_fills(
    samples: np.ndarray, edges: np.ndarray, highest: np.ndarray, lowest: np.ndarray, faults: np.ndarray
) -> None:
    """Mark the ticks that a recorder filled in, with a constant or with a straight line."""
    firsts, lasts = samples[edges[:-1]], samples[edges[1:] - 1]
    finite = faults == Fault.NONE
    flat = finite & (highest == lowest) & (np.diff(edges) >= _LEAST_FLAT_SAMPLES)
    end_to_end = (np.maximum(firsts, lasts) == highest) & (np.minimum(firsts, lasts) == lowest)
    for tick in np.flatnonzero(finite & end_to_end & ~flat):
        start, stop = edges[tick : tick + 2]
        length = max(stop - start, _LEAST_RAMP_SAMPLES)
        if _is_ramp(samples[start : start + length]) or _is_ramp(samples[max(stop - length, 0) : stop]):
            faults[tick] = Fault.DROPOUT
    if not flat.any():
        return
    faults[flat] = Fault.DROPOUT
    if (sound := faults == Fault.NONE).any():
        # An overload holds the samples at the extreme that the sound around it reaches.
        at_rail = (highest == highest[sound].max()) | (lowest == lowest[sound].min())
        faults[flat & at_rail & (highest != 0)] = Fault.CLIPPED
    # A fill seldom ends with a tick, and the step to it can be far louder than the sound.
    for tick in np.flatnonzero(flat[:-1] != flat[1:]):
        filled, beside = (tick, tick + 1) if flat[tick] else (tick + 1, tick)
        around = samples[max(edges[tick + 1] - _LEAST_FLAT_SAMPLES, 0) : edges[tick + 1] + _LEAST_FLAT_SAMPLES]
        if (around == highest[filled]).all():
            faults[beside] = faults[beside] or faults[filled]


def _is_ramp(samples: np.ndarray) -> bool:
    """Whether the samples go one way in equal steps, but for their rounding to any unit."""
    if len(samples) < _LEAST_RAMP_SAMPLES or not np.isfinite(samples).all():
        return False
    values = samples.astype(float)
    steps = np.diff(values)
    least, most = steps.min(), steps.max()
    if least < 0 < most:
        return False
    # Rounding gives two sizes of step, and rounding towards zero a third.
    misfit = np.abs(steps[:, None] - [least, (least + most) / 2, most]).min(axis=1).max()
    return bool(misfit <= 4 * float(np.finfo(np.float32).eps) * np.abs(values).max())
