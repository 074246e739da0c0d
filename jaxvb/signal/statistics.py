"""How noise varies in the short spectra, from which the tests of significance on them follow."""

import numpy as np

# Hann frames that overlap by half have 1.94 bins and 1.06 frames to each independent look.
CELLS_PER_LOOK = 2.05
SIGNIFICANT = 2.7  # standard errors: noise is this far out, to either side, in under 1% of tests
LOUD = 3.0  # times the floor: over a few frames or more, noise never averages so much


def standard_error(cells: float | np.ndarray) -> np.ndarray:
    """Of the mean power of so many neighbouring cells of noise, relative to that power."""
    return np.sqrt(CELLS_PER_LOOK / np.asarray(cells, np.float32))


def if_significant(difference: np.ndarray, error: float | np.ndarray) -> np.ndarray:
    """`difference` where it is well over `SIGNIFICANT` times its standard error, and nearly 0 where it is under."""
    ratio = np.square(np.square(difference / (SIGNIFICANT * error)))
    return difference * ratio / (1 + ratio)


def typical(power: np.ndarray, axis: int) -> np.ndarray:
    """The mean of exponential values, through their logarithms, on which a few loud ones have little effect."""
    return np.exp(np.log(power).mean(axis=axis) + np.float32(np.euler_gamma))
