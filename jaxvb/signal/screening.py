"""Finding samples that hold no usable sound: dropouts, non-finite values, and clipping that would make lines."""

from enum import IntEnum

import numpy as np

from jaxvb.signal.clipping import clipping_gain, piles_up

TICKS_PER_S = 8
_LEAST_RAMP_SAMPLES = 24  # noise does not rise or fall this many times in a row
_LEAST_FLAT_SAMPLES = 5
_LONGEST_SCRAP_TICKS = 3 * TICKS_PER_S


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
    usable = faults == Fault.NONE
    tops, bottoms = (_rails(samples, edges, usable, extremes, sign) for extremes, sign in ((highest, 1), (lowest, -1)))
    for second in tops.keys() | bottoms.keys():
        ticks = _ticks_of(second, usable)
        part = _samples_of(ticks, samples, edges)
        gain = clipping_gain(part, tops.get(second), bottoms.get(second), len(ticks) / TICKS_PER_S, channels)
        if gain is None:
            faults[ticks] = Fault.CLIPPED
        else:
            gains[ticks] = gain
    # Scraps between clipped seconds would chop a loud line into sidebands.
    clipped = np.flatnonzero(faults == Fault.CLIPPED)
    for place in np.flatnonzero((np.diff(clipped) > 1) & (np.diff(clipped) <= _LONGEST_SCRAP_TICKS + 1)):
        scrap = faults[clipped[place] : clipped[place + 1]]
        scrap[scrap == Fault.NONE] = Fault.CLIPPED
    with np.errstate(over="ignore", invalid="ignore"):
        return faults, highest.astype(float) - lowest, gains


def _ticks_of(second: int, usable: np.ndarray) -> np.ndarray:
    first = second * TICKS_PER_S
    return first + np.flatnonzero(usable[first : first + TICKS_PER_S])


def _samples_of(ticks: np.ndarray, samples: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.concatenate([samples[edges[tick] : edges[tick + 1]] for tick in ticks])


def _rails(
    samples: np.ndarray, edges: np.ndarray, usable: np.ndarray, extremes: np.ndarray, sign: int
) -> dict[int, float]:
    """For each second that clips on this side, the value at which it does."""
    signed = np.where(usable, sign * extremes.astype(float), -np.inf)
    peaks = np.append(signed, [-np.inf] * (-len(signed) % TICKS_PER_S)).reshape(-1, TICKS_PER_S)
    tops = peaks.max(axis=1)
    rails = {}
    # A few clipped samples a second do not show as a pile, but can make lines. Those of all seconds together do.
    # Unclipped sound seldom reaches the same extreme in several ticks, which spares it the count.
    if usable.any() and np.count_nonzero(peaks == tops.max()) > 2:
        rail = sign * float(tops.max())
        if piles_up(_samples_of(np.flatnonzero(usable), samples, edges), rail):
            rails = dict.fromkeys(np.flatnonzero(tops == tops.max()).tolist(), rail)
    for second in np.flatnonzero(((peaks == tops[:, None]).sum(axis=1) > 1) & np.isfinite(tops)).tolist():
        rail = sign * float(tops[second])
        if second not in rails and piles_up(_samples_of(_ticks_of(second, usable), samples, edges), rail):
            rails[second] = rail
    return rails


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
    if (zeroed := finite & ~flat & ((lowest == 0) | (highest == 0))).any():
        # Zeros that lie far outside sound on an offset are a fill, however few they are.
        low, high = (float(np.median(extremes[finite & ~flat])) for extremes in (lowest, highest))
        if max(low, -high) > 2 * (high - low):
            faults[zeroed] = Fault.DROPOUT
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
