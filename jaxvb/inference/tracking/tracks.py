"""A line's course through one segment, and its measurement once a search has found it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float
from scipy.ndimage import uniform_filter1d

from jaxvb.signal.spectra import BINS_PER_HZ, NOISE_BANDWIDTH_HZ
from jaxvb.signal.whitening import Whitened

LONGEST_GAP_S = 10  # a line that is absent for longer becomes two
RESOLUTION_HZ = 1.0  # closer lines count as one
_RUN_NATS = 7.0
_SKIRT_POWER = 3.0  # times the floor: noise beside a faint line at the band's edge never averages so much
_SURROUNDINGS = 14  # bins on each side of a path
_NEIGHBOURS = np.arange(-_SURROUNDINGS, _SURROUNDINGS + 1)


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
    family: int = 0  # shared with its fellow harmonics in this segment, or 0
    harmonic: int = 0
    direction: Float[np.ndarray, "3 second"] | None = None  # bearing, elevation, and 1 where ambiguous

    @property
    def stop_s(self) -> int:
        return self.start_s + len(self.frequency_hz)

    @property
    def seconds(self) -> np.ndarray:
        return np.arange(self.start_s, self.stop_s)


def snapshots(
    whitened: Whitened, seconds: np.ndarray, frequency_hz: np.ndarray
) -> Complex[np.ndarray, "channel second"]:
    """The cells along a path, with the path's own phase taken out."""
    bins = whitened.grid.nearest_bin(frequency_hz)
    cycles = np.cumsum(frequency_hz) - frequency_hz / 2 + bins / 2
    return whitened.cells[:, seconds, bins] * np.exp(-2j * np.pi * cycles)


def measure(
    whitened: Whitened, seconds: np.ndarray, frequency_hz: np.ndarray, evidence: float, coherence_s: float
) -> Track:
    """The frequency and strength of a line that follows this path."""
    cells = snapshots(whitened, seconds, frequency_hz)
    excess = np.square(np.abs(cells)) - whitened.coverage[:, seconds]
    channel = int(excess.sum(axis=1).argmax())
    bins = whitened.grid.nearest_bin(frequency_hz)
    if len(seconds) > 1:
        # A loud line's advance in phase gives its frequency far more finely than the search's bins do.
        advance = uniform_filter1d((cells[:, 1:] * cells[:, :-1].conj()).sum(axis=0), 4, mode="nearest")
        advance = np.append(advance, advance[-1])
        frequency_hz = frequency_hz + np.angle(advance) / (2 * np.pi) * (np.abs(advance) > 8)
    off_centre = np.clip((frequency_hz - whitened.grid.first_hz) * BINS_PER_HZ - bins, -0.7, 0.7)
    response = np.square(np.sinc(off_centre) / (1 - np.square(off_centre)))
    excess_hz, coverage = excess[channel] * NOISE_BANDWIDTH_HZ / response, whitened.coverage[channel, seconds]
    noise_density = whitened.floor[channel, seconds, bins].astype(float) * whitened.density
    # One loud frame's noise would swamp a faint line's level, so quiet frames count for more.
    weights = coverage * np.minimum(np.median(noise_density) / noise_density, 1) ** 2
    snr_hz = excess_hz * coverage / max(np.mean(coverage**2), 1e-3)
    power = excess_hz * noise_density * weights / max(np.mean(weights * coverage), 1e-9)
    return Track(int(seconds[0]), frequency_hz, snr_hz, power, evidence, coherence_s, channel)


def around(whitened: Whitened, seconds: np.ndarray, path_hz: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each second, the power at these `offsets`, in bins, from a path."""
    bins = np.clip(np.add.outer(whitened.grid.nearest_bin(path_hz), offsets), 0, whitened.power.shape[1] - 1)
    return whitened.power[seconds.reshape(-1, *[1] * offsets.ndim), bins]


def broadness(whitened: Whitened, seconds: np.ndarray, frequency_hz: np.ndarray, coherence_s: float) -> np.ndarray:
    """For each second, how far the noise on a path may stand above the floor. 1 means no more than by chance.

    A striation or a resonance is a few Hz wide, so it lifts the path's shoulders too, and it has troughs beside
    it that are about as deep as it is high. A line has neither.
    """
    live = whitened.coverage[:, seconds].max(axis=0) > 0.5
    if not live.any():
        return np.ones(len(seconds))

    near = np.arange(2, 5) + (2 if coherence_s < 2 else 1 if coherence_s < 4 else 0)
    beside = around(whitened, seconds, frequency_hz, np.array([-near, near]))
    # Flow noise comes in bursts a few Hz wide, which lift both shoulders for a moment.
    instant = uniform_filter1d(beside.mean(axis=-1), 3, axis=0, mode="nearest")
    level = np.maximum(np.minimum(instant.mean(axis=1), 2 * instant.min(axis=1)) - 1, 1)
    # A loud instant lifts few frames, and a neighbouring line only one side.
    sides = np.minimum(beside, 8 + 4 * np.median(beside)).mean(axis=-1)
    course_hz = uniform_filter1d(frequency_hz, 15, mode="nearest")
    surroundings = uniform_filter1d(around(whitened, seconds, course_hz, _NEIGHBOURS), 4, axis=1)
    wider = around(whitened, seconds, course_hz, np.r_[-28:-4, 5:29])
    for count in {1, round(len(seconds) / 48) or 1}:
        for part in np.array_split(np.arange(len(seconds)), count):
            if len(used := part[live[part]]):
                chance = np.sqrt(whitened.variance / len(used))
                left, right = sides[used].mean(axis=0)
                shoulder = min((left + right) / 2, 1.5 * min(left, right)) - 1.2 * chance
                trough = surroundings[used].mean(axis=0).min() + 2 * chance
                # Over minutes, even a floor that is a few percent too low adds up to a line.
                columns = wider[used].mean(axis=0)
                floor = columns[columns <= np.median(columns) * (1 + 4 * chance)].mean() - 0.15 * chance
                level[part] = np.maximum(level[part], max(shoulder, floor, 1 / max(trough, 0.4)))
    for part in np.array_split(np.arange(len(seconds)), round(len(seconds) / 48) or 1):
        region = whitened, seconds[part], frequency_hz[part].mean()
        # Short frames suffer most from bursts, since one burst fills several of them.
        bursts = _burstiness(*region, seconds, course_hz) ** (2 if coherence_s < 4 else 1.5)
        level[part] = np.maximum(level[part], max(_ripple(*region), bursts))
    return level


def _region(
    whitened: Whitened, seconds: np.ndarray, frequency_hz: float, reach_s: int, reach_bins: int
) -> tuple[np.ndarray, slice]:
    """The usable frames and the bins around a part of a path."""
    centre = int(whitened.grid.nearest_bin(np.array(frequency_hz)))
    frames = np.arange(len(whitened.power))[max(0, seconds[0] - reach_s) : seconds[-1] + reach_s]
    usable = whitened.coverage[:, frames].any(axis=0)
    return frames[usable] if usable.any() else frames, slice(max(0, centre - reach_bins), centre + reach_bins + 1)


def _ripple(whitened: Whitened, seconds: np.ndarray, frequency_hz: float) -> float:
    """The height of the ridges that are too fine for the floor to follow, judged by the troughs between them."""
    power = whitened.power[_region(whitened, seconds, frequency_hz, max(8, 24 - len(seconds) // 2), 64)]
    profile = uniform_filter1d(power.mean(axis=0), 4)
    variance = 2 * np.square(np.minimum(profile / max(np.median(profile), 1e-6) - 1, 0)).mean()
    by_chance = 1.1 * whitened.variance / len(power)  # noise alone gives 0.43 / frames on average
    return float(1 + 2 * np.sqrt(max(variance - by_chance, 0)))


def _burstiness(
    whitened: Whitened, seconds: np.ndarray, frequency_hz: float, course_s: np.ndarray, course_hz: np.ndarray
) -> float:
    """The level of Gaussian noise whose peaks would be as high as those that most bins have around here."""
    frames, bins = _region(whitened, seconds, frequency_hz, 45, _SURROUNDINGS)
    # A moving line visits most bins itself, as bursts do. Seen along its own course, it stays in a few.
    views = whitened.power[frames, bins], around(whitened, frames, np.interp(frames, course_s, course_hz), _NEIGHBOURS)
    fixed, following = (np.median(np.clip(power - 3, 0, 30).mean(axis=0)) for power in views)
    excess = min(fixed, 3 * following)  # a course chosen through real bursts hides some of them, but not two thirds
    levels = np.linspace(1, 10, 40)
    level = np.interp(excess, levels * np.exp(-3 / levels), levels)
    return float(max(level - 1 / np.sqrt(len(frames)), 1))


def best_run(nats: np.ndarray) -> tuple[int, int, float]:
    """The start, stop and sum of the consecutive values with the largest sum."""
    total = np.concatenate([[0.0], np.cumsum(nats)])
    stop = int(np.argmax(total - np.minimum.accumulate(total)))
    start = stop - int(np.argmin(total[stop::-1]))
    return start, stop, float(total[stop] - total[start])


def runs(nats: np.ndarray, least: float) -> list[tuple[int, int]]:
    """The spans that gain `least`, and that lose no more than that anywhere inside."""
    found, waiting = [], [(0, len(nats))]
    while waiting:
        low, high = waiting.pop()
        start, stop, gain = best_run(nats[low:high])
        if gain < least:
            continue
        start, stop = low + start, low + stop
        dip_start, dip_stop, loss = best_run(-nats[start:stop])
        waiting += [(low, start), (stop, high)]
        if loss > least:
            waiting += [(start, start + dip_start), (start + dip_stop, stop)]
        else:
            found.append((start, stop))
    return found


def audible(cells: Complex[np.ndarray, "channel second"], coverage: np.ndarray, coherence_s: float) -> np.ndarray:
    """The seconds in which a line is plainly there. The loudest parts are marked first, with the sharpest edges."""
    marked = np.zeros(cells.shape[1], bool)
    for snr, length in ((200.0, 1), (20.0, 1), (5.0, 1), (1.5, 3), (0.4, 9)):
        # A path is chosen to run through peaks of the noise, which looks like this much signal.
        if snr < min(20, 24 / coherence_s) or marked.all():
            break
        free = np.where(marked, 0, cells)
        looks = np.where(marked, 0, coverage)
        if length > 1:
            free = uniform_filter1d(free, length, mode="constant") * np.sqrt(length * 0.75)
            looks = uniform_filter1d(looks, length, mode="constant")
        coherent = snr * (1 if length == 1 else 0.75 * length) / len(cells) ** 0.6
        nats = (np.square(np.abs(free)) * coherent / (1 + coherent) - looks * np.log1p(coherent)).sum(axis=0) / length
        for start, stop in runs(np.where(marked, 0, nats), _RUN_NATS):
            marked[start:stop] = True
    return marked


def spans(marked: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def is_skirt(whitened: Whitened, track: Track, searched: np.ndarray) -> bool:
    """Whether a track only follows the edge of a line that lies outside the `searched` bins."""
    reach = round(RESOLUTION_HZ * BINS_PER_HZ)
    offsets = np.arange(-reach, reach + 1)
    power = around(whitened, track.seconds, track.frequency_hz, offsets)
    inside = searched.take(np.add.outer(whitened.grid.nearest_bin(track.frequency_hz), offsets), mode="clip")
    return bool((power * ~inside).max(axis=1).mean() > 2 * (power * inside).max(axis=1).mean() + _SKIRT_POWER)


def is_transient(whitened: Whitened, track: Track) -> bool:
    """Whether nearly all of a track's energy falls in 3 seconds, as that of a click or a short call does."""
    if np.count_nonzero(whitened.coverage.any(axis=0)) < 6:
        return False
    power = np.maximum(track.snr_hz / NOISE_BANDWIDTH_HZ, 0)
    if power.max() > 1000:  # the abrupt ends of so loud a sound raise the floor, which would hide its length
        floor = whitened.floor[track.channel, track.seconds, whitened.grid.nearest_bin(track.frequency_hz)]
        power = power * floor / floor.min()
    loudest = int(np.convolve(power, np.ones(3), "full").argmax())
    rest = np.delete(power, np.arange(max(0, loudest - 2), min(loudest + 1, len(power))))
    return bool(rest.sum() < min(0.15 * power.sum(), 30 + 0.01 * power.sum()) or len(rest) == 0)
