"""Which lines are harmonics of one fundamental, and which are likely mains hum."""

import numpy as np

from jaxvb.inference.tracking.tracks import Track

_LOWEST_FUNDAMENTAL_HZ = 3.0
_MOST_HARMONICS = 320
_LEAST_NATS = 3.5
_MAINS_HZ = (50.0, 60.0)


def number_harmonics(tracks: list[Track]) -> None:
    """Set `family` and `harmonic` on tracks that lie too near whole multiples of one frequency for chance."""
    free = sorted((track for track in tracks if track.frequency_hz.min() > 0), key=lambda track: -track.evidence)
    if len(free) < 2:
        return
    paths_hz = np.zeros((len(free), max(track.stop_s for track in free)))
    for path, track in zip(paths_hz, free, strict=True):
        path[track.start_s : track.stop_s] = track.frequency_hz
    errors_hz = np.array([_frequency_error_hz(track) for track in free])
    open_ = np.ones(len(free), bool)
    for anchor, track in enumerate(free):
        if not open_[anchor]:
            continue
        during = paths_hz[:, track.start_s : track.stop_s]
        shared = np.count_nonzero(during, axis=1)
        others = np.flatnonzero(open_ & (shared >= min(3, len(track.frequency_hz))))
        others = others[others != anchor]
        mean_hz = track.frequency_hz.mean()
        numbers = np.arange(1, min(_MOST_HARMONICS, int(mean_hz / _LOWEST_FUNDAMENTAL_HZ)) + 1)[:, None]
        if not len(others) or not len(numbers):
            continue
        ratios = (during[others] / track.frequency_hz).sum(axis=1) / shared[others]
        spread_hz = np.hypot(errors_hz[others], ratios * errors_hz[anchor])
        fundamental_hz = mean_hz / numbers
        harmonics = np.rint(ratios * numbers)
        miss = (ratios * numbers - harmonics) * fundamental_hz / spread_hz
        # Against a line that falls anywhere between two harmonics.
        fit = fundamental_hz / spread_hz * np.exp(-0.5 * np.square(miss)) / np.sqrt(2 * np.pi)
        fit *= (harmonics >= 1) & (harmonics <= _MOST_HARMONICS) & (fundamental_hz > 8 * spread_hz)
        # The share of the other lines that are members: most, some, a few, or some of those at low harmonics.
        member_share = np.stack(np.broadcast_arrays(0.6, 0.2, min(0.2, 2 / len(others)), 0.3 * (harmonics <= 8)))
        scores = np.log(1 - member_share + member_share * fit).sum(axis=-1) - 2 * np.log(numbers[:, 0])
        share, best = np.unravel_index(scores.argmax(), scores.shape)
        members = np.flatnonzero(member_share[share, best] * (1 + fit[best]) > 1)
        if scores.max() < _LEAST_NATS or not (harmonics[best, members] != best + 1).any():
            continue
        divisor = np.gcd.reduce([best + 1, *harmonics[best, members].astype(int)])
        for index, number in zip([anchor, *others[members]], [best + 1, *harmonics[best, members]], strict=True):
            free[index].family, free[index].harmonic, open_[index] = anchor + 1, int(number // divisor), False


def _frequency_error_hz(track: Track) -> float:
    return float(0.015 + 0.15 / (track.coherence_s + np.sqrt(len(track.frequency_hz))) + 0.1 * track.frequency_hz.std())


def is_likely_hum(frequency_hz: float, spread_hz: float) -> bool:
    """Whether a line sits on a multiple of 50 or 60 Hz, as steadily as a power grid holds it."""
    for mains_hz in _MAINS_HZ:
        number = round(abs(frequency_hz) / mains_hz)
        tolerance_hz = 0.08 + 0.035 * min(number, 20)
        if 0 < number <= 40 and abs(abs(frequency_hz) - number * mains_hz) < tolerance_hz > spread_hz / 1.5:
            return True
    return False
