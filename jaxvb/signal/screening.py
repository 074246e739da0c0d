"""Finding samples that hold no usable sound: dropouts, non-finite values and clipping."""

from enum import IntEnum

import numpy as np

TICKS_PER_S = 8
_CLIPPED_SHARE = 1e-3


class Fault(IntEnum):
    """Why an eighth of a second of one channel is left out."""

    NONE = 0
    OUTSIDE = 1  # past the end of the recording
    DROPOUT = 2
    NON_FINITE = 3
    CLIPPED = 4
    UNREADABLE = 5


def screen(samples: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The `Fault` of each tick of one real channel. Tick i is `samples[edges[i]:edges[i + 1]]`."""
    highest = np.maximum.reduceat(samples, edges[:-1])
    lowest = np.minimum.reduceat(samples, edges[:-1])
    faults = np.zeros(len(highest), np.uint8)
    for first in range(0, len(faults), TICKS_PER_S):
        ticks = slice(first, first + TICKS_PER_S)
        for extremes, extreme in ((highest, highest[ticks].max()), (lowest, lowest[ticks].min())):
            # Unclipped sound seldom reaches the same extreme twice, which spares most seconds the count.
            reached = extremes[ticks] == extreme
            if np.count_nonzero(reached) > 1:
                second = samples[edges[first] : edges[first + len(reached)]]
                if _piles_up(second, extreme):
                    faults[ticks][reached] = Fault.CLIPPED
    faults[(highest == lowest) & (np.diff(edges) > 4)] = Fault.DROPOUT
    faults[~(np.isfinite(highest) & np.isfinite(lowest))] = Fault.NON_FINITE
    return faults


def _piles_up(samples: np.ndarray, extreme: float) -> bool:
    """Whether far more samples sit at `extreme` than at the next level. Coarse quantising does not do that."""
    at_extreme = samples == extreme
    count = np.count_nonzero(at_extreme)
    if count < max(8, _CLIPPED_SHARE * len(samples)) or count == len(samples):
        return False
    others = samples[~at_extreme]
    next_level = others.max() if others[0] < extreme else others.min()
    return bool(count > 4 * np.count_nonzero(others == next_level))
