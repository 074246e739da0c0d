"""A line's course through one segment, and its measurement once a search has found it."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.special
from jaxtyping import Complex, Float
from scipy.ndimage import median_filter, uniform_filter1d

from jaxvb.signal.floor import POOL_BINS
from jaxvb.signal.spectra import BINS_PER_HZ, NOISE_BANDWIDTH_HZ
from jaxvb.signal.statistics import SIGNIFICANT, standard_error
from jaxvb.signal.whitening import Whitened

LONGEST_GAP_S = 10  # a line that is absent for longer becomes two
RESOLUTION_HZ = 1.0  # closer lines count as one, and a narrower line has no width that can be measured
NARROW_HZ = 1.5  # up to this width, the narrow banks follow a line better than the wide ones
_COURSE_S = 5  # a path follows the noise's peaks too, but its mean over this long does not
_SURE_ADVANCE = 8.0  # the SNR from which an advance in phase is never wrong by a turn
_WHOLE = 0.9  # of a frame's power
_FAR = 3  # times a line's reach, where only noise is left
_LEAST_FAR_BINS = 14  # they hold a trough of any comb that is close enough to raise the background
_PLAINLY_LOUD = 30.0  # from this power on, the noise of the bins beside a line does not blur their sum
_OWN_SKIRTS = 300.0  # from this power on, a line's sidelobes raise the floor under it


@dataclass
class Track:
    """One value for each second from `start_s` on."""

    start_s: int
    frequency_hz: Float[np.ndarray, " second"]
    snr_hz: Float[np.ndarray, " second"]  # line power over noise density; unbiased, so at times negative
    power: Float[np.ndarray, " second"]  # in squared sample units
    evidence: float
    coherence_s: float
    channel: int
    width_hz: float = 0.0
    family: int = 0  # shared with its fellow harmonics in this segment, or 0. A comb's is negative
    harmonic: int = 0
    direction: Float[np.ndarray, "3 second"] | None = None  # bearing, elevation, and 1 where ambiguous

    @property
    def stop_s(self) -> int:
        return self.start_s + len(self.frequency_hz)

    @property
    def seconds(self) -> np.ndarray:
        return np.arange(self.start_s, self.stop_s)


def _turns(frequency_hz: np.ndarray) -> np.ndarray:
    return np.cumsum(frequency_hz) - frequency_hz / 2


def snapshots(
    whitened: Whitened, seconds: np.ndarray, frequency_hz: np.ndarray
) -> Complex[np.ndarray, "channel second"]:
    """The cells along a path, with the path's own phase taken out."""
    bins = whitened.grid.nearest_bin(frequency_hz)
    cycles = _turns(frequency_hz) + bins / 2
    return whitened.cells[:, seconds, bins] * np.exp(-2j * np.pi * cycles)


def around(power: np.ndarray, seconds: np.ndarray, bins: np.ndarray, reach: int) -> Float[np.ndarray, "... offset"]:
    """For each second, the power in the bins within `reach` of a path."""
    columns = np.minimum(np.maximum(bins[..., None] + np.arange(-reach, reach + 1), 0), power.shape[1] - 1)
    return power.take(columns + seconds[:, None] * power.shape[1])


def course(frequency_hz: np.ndarray) -> np.ndarray:
    """The mean over `_COURSE_S`. The ends are continued along their slope."""
    half = _COURSE_S // 2
    padded = np.pad(frequency_hz, half, "reflect", reflect_type="odd")
    return uniform_filter1d(padded, _COURSE_S)[half:-half]


def half_power_width(
    whitened: Whitened, seconds: np.ndarray, path_hz: np.ndarray, reach_hz: float, guess_hz: float = 0.0
) -> float:
    """The width of the peak on a path, less that of the frames. It is infinite if no peak ends in `reach_hz`."""
    reach, weights = math.ceil(reach_hz * BINS_PER_HZ), whitened.coverage[:, seconds].max(axis=0) + 1e-6
    power = around(whitened.broad_power, seconds, whitened.grid.nearest_bin(course(path_hz)), reach)
    totals = power.sum(axis=1) + 1e-6
    weights = weights * np.minimum(np.median(totals) / totals, 1)  # or a few loud seconds would make all of it
    profile = weights @ power / weights.sum()
    # A peak may stand on a hump of the noise, which the profile's ends show.
    base = max(1, min(profile[: reach // 2].mean(), profile[-(reach // 2) :].mean()) / 2)
    # A wide line is speckled. A first width says over how many bins the speckle may be averaged away.
    width = guess_hz * BINS_PER_HZ
    for _ in range(2):
        smooth = uniform_filter1d(profile, 1 + 2 * int(width / 4), mode="nearest")
        near = max(1, int(width / 4))
        centre = reach - near + int(smooth[reach - near : reach + near + 1].argmax())
        half = (smooth[centre] + base) / 2
        if half - base < SIGNIFICANT * base * standard_error(weights.sum() / whitened.variance):
            return math.inf
        sides = [_crossing(side, half) for side in (smooth[centre:], smooth[centre::-1])]
        if math.isinf(width := sum(sides)):
            return width
    return math.sqrt(max((width / BINS_PER_HZ) ** 2 - RESOLUTION_HZ**2, 0))


def _crossing(values: np.ndarray, level: float) -> float:
    below = int((values < level).argmax())
    return below - float((level - values[below]) / (values[below - 1] - values[below])) if below else math.inf


def _refined(cells: np.ndarray, path_hz: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """A loud line's advance in phase gives its frequency far more finely than the search's bins do.

    Only `whole` frames count, since one that a gap cuts into is off its centre in time.
    """
    places = np.arange(len(path_hz))
    course_hz = course(np.interp(places, places[whole], path_hz[whole]))
    cells = cells * whole * np.exp(2j * np.pi * (_turns(path_hz) - _turns(course_hz)))
    advance = (cells[:, 1:] * cells[:, :-1].conj()).sum(axis=0)
    weights = np.abs(advance)
    # Each mean is over the four steps around a second.
    mean, weight, centre = (
        uniform_filter1d(np.append(values, 0), 4, mode="constant")
        for values in (advance, weights, weights * (course_hz[1:] + course_hz[:-1]) / 2)
    )
    sure = np.abs(mean) > _SURE_ADVANCE
    refined_hz = centre / np.maximum(weight, 1e-9) + np.angle(mean) / (2 * np.pi)
    # Where a loud line is drowned for a moment, its path is a poorer guide than the seconds around.
    drowned = uniform_filter1d(sure.astype(float), 2 * LONGEST_GAP_S) > 0.5
    between_hz = np.interp(places, places[sure], refined_hz[sure]) if sure.any() else path_hz
    return np.where(sure | drowned, between_hz, path_hz)


def measure(
    whitened: Whitened,
    seconds: np.ndarray,
    frequency_hz: np.ndarray,
    evidence: float,
    coherence_s: float,
    width_hz: float = 0.0,
) -> Track:
    """The frequency and strength of a line that follows this path."""
    cells = snapshots(whitened, seconds, frequency_hz)
    heights = np.square(np.abs(cells))
    channel = int((heights - whitened.coverage[:, seconds]).sum(axis=1).argmax())
    bins, coverage = whitened.grid.nearest_bin(frequency_hz), whitened.coverage[channel, seconds]
    if len(seconds) > 1 and width_hz < RESOLUTION_HZ:
        frequency_hz = _refined(cells, frequency_hz, coverage >= _WHOLE * coverage.max())
    noise = whitened.floor[channel, seconds, bins].astype(float)
    height = np.median(heights[channel])
    if width_hz or height > _PLAINLY_LOUD:
        whole = coverage >= _WHOLE * coverage.max()
        if width_hz or height > _OWN_SKIRTS:
            background = whitened.background[channel, seconds, bins // POOL_BINS]
            # The line's own ends, and those of a gap, spread over the background in their frames.
            noise = np.interp(seconds, seconds[whole], median_filter(background[whole], 5, mode="mirror"))
        reach = math.ceil(max(width_hz, RESOLUTION_HZ) * BINS_PER_HZ * 1.2)  # 99% of a Gaussian line
        furthest = max(_FAR * reach, _LEAST_FAR_BINS)
        near = np.square(np.abs(around(whitened.cells[channel], seconds, bins, furthest)))
        near = near * around(whitened.floor[channel], seconds, bins, furthest) / noise[:, None]
        inner = np.abs(np.arange(-furthest, furthest + 1)) <= reach
        beside, count = near[whole][:, ~inner].mean(axis=0), np.count_nonzero(whole)
        # A wide line's skirts raise the background a little. Close neighbours fill it, and only the troughs are noise.
        lower = min(1.0, float(np.median(beside))) if width_hz > NARROW_HZ else 1.0
        trough = beside.min() * count / scipy.special.gammaincinv(count, 1 / len(beside))
        lower = max(trough if trough < lower / 2 else lower, 1e-12)
        near, noise = near / lower, noise * lower
        excess_hz = (near[:, inner] - coverage[:, None]).sum(axis=1) / BINS_PER_HZ
    else:
        off_centre = np.clip((frequency_hz - whitened.grid.first_hz) * BINS_PER_HZ - bins, -0.7, 0.7)
        response = np.square(np.sinc(off_centre) / (1 - np.square(off_centre)))
        excess_hz = (heights[channel] - coverage) * NOISE_BANDWIDTH_HZ / response
    noise_density = noise * whitened.density
    # One loud frame's noise would swamp a faint line's level, so quiet frames count for more.
    weights = coverage * np.minimum(np.median(noise_density) / noise_density, 1) ** 2
    snr_hz = excess_hz * coverage / max(np.mean(coverage**2), 1e-3)
    power = excess_hz * noise_density * weights / max(np.mean(weights * coverage), 1e-9)
    return Track(int(seconds[0]), frequency_hz, snr_hz, power, evidence, coherence_s, channel, width_hz)
