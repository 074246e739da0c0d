"""Finding clicks. Cutting one out costs milliseconds of sound, where turning down its frames would cost seconds."""

import numpy as np
from jaxtyping import Complex
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, rank_filter, uniform_filter1d

from jaxvb.signal.floor import SHAPE_BINS
from jaxvb.signal.spectra import analyse, synthesise
from jaxvb.signal.statistics import LOUD, typical

_ROOM = 1.5  # times the band: the shortest cut spreads sound by a sixth of it on each side
_CLICK = 20.0  # times the power of its second: Gaussian noise gets there once in 5 · 10⁸ samples
# Power and samples. The band's edges make a click ring on as 1 / t, so 9 times the power needs 3 times the cut.
_CUTS = tuple((_CLICK / 2 * 9**rung, round(_ROOM * 3 ** (rung + 1)) | 1) for rung in range(3))
_COMB_TEETH = 4  # in the 20 Hz of SHAPE_BINS: clicks that come up to 5 times a second


def clicks(cells: Complex[np.ndarray, "frame bin"], shape: np.ndarray, with_lines: np.ndarray) -> np.ndarray | None:
    """The part of the cells that comes from instants far louder than their second, if there are any."""
    # Every ripple in the shape would make a click ring on, past its cut.
    smooth = np.exp(gaussian_filter1d(np.log(shape), SHAPE_BINS / 4, mode="nearest"))
    bins, scale = cells.shape[1], np.sqrt(np.where(are_lines(shape, with_lines), with_lines, smooth))
    # Without room beside the band, a cut would fold the sound at one of its edges into the other.
    rate_hz = round(_ROOM * bins / 2)
    stream = synthesise(np.pad(cells * (1 / scale), ((0, 0), (0, 2 * rate_hz - bins)))[None])[0]
    power = np.square(np.abs(stream)).reshape(-1, rate_hz)
    # The louder of a second and its neighbours, so that a rise in level is no click.
    level = maximum_filter1d(typical(power[:, ::6] + np.float32(1e-20), axis=1), 3)[:, None]
    if not (power.max(axis=1, keepdims=True) > _CLICK * level).any():
        return None
    cut = np.zeros(len(stream), np.float32)
    for least, reach in _CUTS:
        if (loud := (power > least * level).ravel()).any():
            np.maximum(cut, uniform_filter1d(maximum_filter1d(loud, 3 * reach), reach, output=np.float32), out=cut)
    # A cut is brief, so it fills in a click's spectrum where a line was hidden. That is as smooth as the shape.
    return analyse(stream * cut, rate_hz)[:, :bins] * np.sqrt(smooth)


def are_lines(shape: np.ndarray, with_lines: np.ndarray) -> np.ndarray:
    """The bins of loud lines, which would hide the clicks. The teeth of regular clicks are not among them."""
    peaks = np.where((with_lines > LOUD * shape) & (with_lines >= maximum_filter1d(with_lines, 3)), with_lines, shape)
    comb = np.maximum(rank_filter(peaks, -_COMB_TEETH, SHAPE_BINS, mode="reflect"), shape)
    return with_lines > LOUD * comb
