"""Joining the tracks of consecutive segments into lines, in memory that does not grow with a line's length."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxvb.inference.tracking.tracks import LONGEST_GAP_S, RESOLUTION_HZ, Track
from jaxvb.recordings.segments import OVERLAP_S, Span

POINT_S = 4  # the step of the tracks that users get
_LONGEST_FADE_S = 120  # a faint line can go unseen for this long and still be the same one
_LONGEST_MASKING_S = 25  # and a lasting one for this long, as under a burst of noise
FREQUENCY, SNR, POWER, BEARING, ELEVATION, AMBIGUOUS = range(6)


@dataclass
class Line:
    """Times are whole seconds from the start of the stretch."""

    number: int
    start_s: int
    recent: np.ndarray  # [quantity, second]: the last seconds, which a later segment may still replace
    stop_s: int
    evidence: float = 0.0
    coherences: Counter = field(default_factory=Counter)  # these three count seconds
    channels: Counter = field(default_factory=Counter)
    families: Counter = field(default_factory=Counter)  # by (family, harmonic)
    sums: defaultdict = field(default_factory=lambda: defaultdict(float))
    width_hz: float = 0.0  # the mean over those seconds
    low_hz: float = np.inf
    high_hz: float = -np.inf

    @property
    def recent_s(self) -> int:
        return self.stop_s - self.recent.shape[1]

    @property
    def reach_hz(self) -> float:
        """Within which another track is this line."""
        return max(RESOLUTION_HZ, self.width_hz / 2)

    def mean(self, name: str) -> float:
        return self.sums[name] / (self.recent_s - self.start_s)

    def distance(self, start_s: int, series: np.ndarray) -> float:
        """How far a track is from continuing this line. Under 1, it does."""
        first, last = max(start_s, self.recent_s), min(start_s + series.shape[1], self.stop_s)
        if first < last:
            ours = self.recent[FREQUENCY, first - self.recent_s : last - self.recent_s]
            return float(np.median(np.abs(ours - series[FREQUENCY, first - start_s : last - start_s]))) / self.reach_hz
        gap_s = start_s - self.stop_s
        step_hz = abs(self.recent[FREQUENCY, -3:].mean() - series[FREQUENCY, :3].mean())
        if 0 <= gap_s <= LONGEST_GAP_S:
            return float(step_hz / (self.reach_hz + 0.05 * gap_s))
        snr_hz = max(min(self.recent[SNR, -30:].mean(), series[SNR, :30].mean()), 1e-3)
        masked_s = min(0.15 * (self.stop_s - self.start_s + series.shape[1]), _LONGEST_MASKING_S)
        allowed_s = max(min(_LONGEST_FADE_S / snr_hz, _LONGEST_FADE_S), masked_s)
        return float(2 * step_hz / self.reach_hz) if 0 < gap_s <= allowed_s else np.inf

    def extend(self, start_s: int, series: np.ndarray, handover_s: int) -> int:
        """Continue with a track, from `handover_s` if both cover it. Returns how many seconds that adds."""
        added_s = min(start_s + series.shape[1] - self.stop_s, series.shape[1])
        if added_s <= 0:
            return 0
        cut_s = min(max(handover_s, start_s, self.recent_s + 1), self.stop_s)
        gap = np.full((len(series), max(0, start_s - cut_s)), np.nan)
        gap[FREQUENCY] = np.linspace(self.recent[FREQUENCY, -1], series[FREQUENCY, 0], gap.shape[1])
        gap[[SNR, POWER]] = 0
        self.recent = np.hstack([self.recent[:, : cut_s - self.recent_s], gap, series[:, max(0, cut_s - start_s) :]])
        self.stop_s = start_s + series.shape[1]
        return added_s

    def settle(self, count: int) -> np.ndarray:
        """Move the oldest recent seconds into the sums. Returns them as [(time, frequency, SNR, bearing), point]."""
        times_s = self.recent_s + np.arange(count, dtype=float)
        settled, self.recent = self.recent[:, :count], self.recent[:, count:]
        frequency_hz, pointing = settled[FREQUENCY], np.nan_to_num(np.exp(1j * np.radians(settled[BEARING])))
        terms = {
            "frequency": frequency_hz,
            "frequency_squared": np.square(frequency_hz),
            "frequency_time": frequency_hz * (times_s - self.start_s),
            "snr": settled[SNR],
            "power": settled[POWER],
            "pointing": pointing,
            "elevation": settled[ELEVATION],
            "elevations": np.isfinite(settled[ELEVATION]),
            "ambiguous": settled[AMBIGUOUS] - 0.5,
        }
        for name, values in terms.items():
            self.sums[name] += np.nansum(values).item()
        self.low_hz, self.high_hz = min(self.low_hz, frequency_hz.min()), max(self.high_hz, frequency_hz.max())
        starts = np.arange(0, count, POINT_S)
        means = np.add.reduceat([times_s, frequency_hz, settled[SNR]], starts, axis=1) / np.diff(starts, append=count)
        return np.vstack([means, settled[BEARING, starts]])


class Stitcher:
    """Takes the segments of one stretch in order. After `settle(inf)` it can take another stretch."""

    def __init__(self, sum_evidence: bool) -> None:
        self.sum_evidence = sum_evidence
        self.line_count = self.family_count = 0
        self.open: list[Line] = []

    def add(self, span: Span, tracks: list[Track]) -> None:
        members: dict[int, list[tuple[Line, Track]]] = defaultdict(list)
        ranges = [_range_hz(line.recent, line.width_hz) for line in self.open]
        for track in sorted(tracks, key=lambda track: (track.start_s, track.frequency_hz[0])):
            start_s, length = span.start_s + track.start_s, len(track.frequency_hz)
            direction = np.full((3, length), np.nan) if track.direction is None else track.direction
            series = np.vstack([track.frequency_hz, track.snr_hz, track.power, direction])
            low, high = _range_hz(series, track.width_hz)
            near = [index for index, (bottom, top) in enumerate(ranges) if bottom < high and low < top]
            distance, index = min(((self.open[i].distance(start_s, series), i) for i in near), default=(np.inf, -1))
            if distance < 1:
                line = self.open[index]
                added_s = line.extend(start_s, series, span.start_s + OVERLAP_S // 2)
                ranges[index] = _range_hz(line.recent, line.width_hz)
            else:
                self.line_count += 1
                line, added_s = Line(self.line_count, start_s, series, start_s + length, -np.inf), 0
                self.open.append(line)
                ranges.append((low, high))
            line.evidence = max(line.evidence + self.sum_evidence * track.evidence * added_s / length, track.evidence)
            line.width_hz += (track.width_hz - line.width_hz) * length / (line.coherences.total() + length)
            line.coherences[track.coherence_s] += length
            line.channels[track.channel] += length
            if track.family:
                members[track.family].append((line, track))
        for group in members.values():
            known = Counter(
                family for line, track in group for family, harmonic in line.families if harmonic == track.harmonic
            )
            self.family_count += not known
            family = known.most_common(1)[0][0] if known else self.family_count
            for line, track in group:
                line.families[family, track.harmonic] += len(track.frequency_hz)

    def settle(self, next_start_s: float) -> Iterator[tuple[Line, np.ndarray, bool]]:
        """Each line with the points that no segment from `next_start_s` on can change, and whether it has ended."""
        lines, self.open = self.open, []
        for line in lines:
            if line.stop_s + _LONGEST_FADE_S < next_start_s:
                yield line, line.settle(line.recent.shape[1]), True
                continue
            self.open.append(line)
            count = (int(min(next_start_s, line.stop_s - 30)) - line.recent_s) // POINT_S * POINT_S
            if count > 0:
                yield line, line.settle(count), False


def _range_hz(series: np.ndarray, width_hz: float) -> tuple[float, float]:
    reach_hz = max(RESOLUTION_HZ, width_hz / 2)
    return series[FREQUENCY].min() - reach_hz, series[FREQUENCY].max() + reach_hz
