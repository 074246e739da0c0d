"""Which lines are harmonics of one fundamental, and which are likely mains hum."""

from collections import Counter
from fractions import Fraction

import numpy as np

from jaxvb.inference.tracking.banks import LOWEST_FUNDAMENTAL_HZ
from jaxvb.inference.tracking.tracks import RESOLUTION_HZ, Track

_MOST_HARMONICS = 320
_LEAST_NATS = 3.5  # odds of 30 to 1 against chance
_GUIDES = 4  # lines of a family, so that one or two strays are outvoted
_MAINS_HZ = (50.0, 60.0)
_MAINS_OFFSET_HZ = 0.05  # large grids hold their frequency within this nearly all of the time
_MAINS_WANDER_HZ = 0.03
_MEASURED_HZ = 0.06  # the error of a faint line's frequency
_LONE_HUM_HARMONICS = 12  # above it, a line would lie near a multiple by chance over 5% of the time


def number_harmonics(tracks: list[Track]) -> None:
    """Set `family` and `harmonic` on tracks that lie too near whole multiples of one frequency for chance."""
    free = sorted((track for track in tracks if track.frequency_hz.min() > 0), key=lambda track: -track.evidence)
    if len(free) < 2:
        return
    combs = [(track.family, track.harmonic) for track in free]
    for track in free:
        track.family = track.harmonic = 0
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
        numbers = np.arange(1, min(_MOST_HARMONICS, int(mean_hz / LOWEST_FUNDAMENTAL_HZ)) + 1)[:, None]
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
    # Lines that passed as one comb stay one family, even where their frequencies alone would not show it.
    for comb in {family for family, _ in combs if family}:
        lines = [(track, harmonic) for track, (family, harmonic) in zip(free, combs, strict=True) if family == comb]
        if len({track.family for track, _ in lines}) > 1 or not lines[0][0].family:
            _join(lines, comb)
    for family in {track.family for track in free} - {0}:
        _keep_to_harmonics([track for track in free if track.family in (family, 0)], family)


def _keep_to_harmonics(tracks: list[Track], family: int) -> None:
    """While a line fades, its own path follows the noise. Its family's other lines show where it really is."""
    members = [track for track in tracks if track.family]
    if len(members) < _GUIDES:
        return
    # High harmonics give the fundamental more finely, and a median ignores the strays.
    fundamentals_hz, weights = np.zeros((2, len(members), max(track.stop_s for track in tracks)))
    for row, track in enumerate(members):
        fundamentals_hz[row, track.seconds], weights[row, track.seconds] = (
            track.frequency_hz / track.harmonic,
            track.harmonic,
        )
    guided = np.count_nonzero(weights, axis=0) >= _GUIDES
    guide_hz = np.quantile(fundamentals_hz, 0.5, axis=0, weights=weights + 1e-9, method="inverted_cdf")
    for track in tracks:
        known, own_hz = guided[track.seconds], guide_hz[track.seconds]
        reach_hz = max(RESOLUTION_HZ, track.width_hz)
        # Only a line that strays could have missed its family. A steady one near a harmonic may be chance.
        if not known.any() or not (track.family or np.ptp(track.frequency_hz) > 2 * reach_hz):
            continue
        harmonic = track.harmonic or round(np.median(track.frequency_hz[known] / own_hz[known]))
        miss_hz = np.abs(track.frequency_hz - harmonic * own_hz)
        if harmonic and np.mean(known & (miss_hz < reach_hz / 2)) > 0.5:
            track.family, track.harmonic = family, harmonic
            track.frequency_hz = np.where(known & (miss_hz > reach_hz), harmonic * own_hz, track.frequency_hz)


def _join(members: list[tuple[Track, int]], comb: int) -> None:
    """Put a comb's lines in the family that most of them have, or else in one of their own."""
    votes = Counter((track.family, Fraction(track.harmonic, harmonic)) for track, harmonic in members if track.family)
    family, ratio = votes.most_common(1)[0][0] if votes else (comb, Fraction(1))
    if any((ratio * harmonic).denominator > 1 for _, harmonic in members):
        family, ratio = comb, Fraction(1)
    for track, harmonic in members:
        track.family, track.harmonic = family, int(ratio * harmonic)


def _frequency_error_hz(track: Track) -> float:
    return float(0.015 + 0.15 / (track.coherence_s + np.sqrt(len(track.frequency_hz))) + 0.1 * track.frequency_hz.std())


def is_likely_hum(frequency_hz: float, spread_hz: float, harmonic: int | None) -> bool:
    """Whether a line sits on a multiple of 50 or 60 Hz, as steadily as a power grid holds it.

    In a family, as this `harmonic`, the fundamental must be such a multiple too.
    """
    frequency_hz = abs(frequency_hz)
    for mains_hz in _MAINS_HZ:
        number = round(frequency_hz / mains_hz)
        if number == 0 or (number % harmonic if harmonic else number > _LONE_HUM_HARMONICS):
            continue
        near = abs(frequency_hz - number * mains_hz) < _MAINS_OFFSET_HZ * number + _MEASURED_HZ
        if near and spread_hz < _MAINS_WANDER_HZ * number + _MEASURED_HZ:
            return True
    return False
