"""The default search: every bank's paths, checked against their surroundings and reduced to one for each line."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from jaxvb.inference.tracking.recursion import Path, forward, step_chances, trace_paths
from jaxvb.inference.tracking.tracks import (
    LONGEST_GAP_S,
    RESOLUTION_HZ,
    Track,
    audible,
    best_run,
    broadness,
    is_transient,
    measure,
    runs,
    snapshots,
    spans,
)
from jaxvb.recordings import banks
from jaxvb.recordings.banks import BANKS, TEMPER, Bank, Spectrogram
from jaxvb.signal.spectra import BINS_PER_HZ
from jaxvb.signal.whitening import Whitened, independent_streams, limit_peaks

_CEILING = 30.0
_MEMBER_NATS = 3.0  # what a harmonic must add to its family to be reported


@dataclass(frozen=True)
class _Candidate:
    bank: Bank
    times_s: np.ndarray  # of the frames' centres
    frequency_hz: np.ndarray  # [harmonic, frame]
    weighted_power: np.ndarray  # [harmonic, frame]: the part of each log factor that grows with the power
    nats: np.ndarray  # [harmonic, frame]: the log factors, or NaN where a line already found explains them
    gains: np.ndarray  # [frame]

    @property
    def rank(self) -> float:
        """Loud lines fill every bank alike, and the shortest frames follow them least well."""
        return self.bank.evidence(best_run(self.gains)[2]) * {1: 0.6, 2: 0.85}.get(self.bank.coherence_s, 1)

    def part(self, frames: slice) -> "_Candidate":
        series = self.times_s, self.frequency_hz, self.weighted_power, self.nats, self.gains
        return _Candidate(self.bank, *(values[..., frames] for values in series))

    def by_second(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The seconds that its frames cover, and each harmonic's frequency in them."""
        seconds = np.arange(length)[_span(self.times_s, self.bank.hop_s, length)]
        return seconds, np.array([np.interp(seconds, self.times_s, path) for path in self.frequency_hz])


def search(whitened: Whitened, searched: np.ndarray, threshold: float, chosen: tuple[Bank, ...] = BANKS) -> list[Track]:
    """The lines whose evidence passes `threshold`, among the `searched` bins of the whitened spectra."""
    if not whitened.coverage.any() or not searched.any():
        return []
    state = _Search(whitened, searched, threshold)
    # Single lines go first and are then hidden, or each would also pass for a family of which it is one member.
    for group in ([bank for bank in chosen if bank.harmonics == 1], [bank for bank in chosen if bank.harmonics > 1]):
        candidates = [candidate for bank in group for candidate in state.candidates(bank)]
        for candidate in sorted(candidates, key=lambda candidate: -candidate.rank):
            state.consider(candidate)
    return state.tracks


class _Search:
    def __init__(self, whitened: Whitened, searched: np.ndarray, threshold: float) -> None:
        self.whitened = whitened
        self.coverage = whitened.coverage[whitened.coverage.any(axis=1)]
        self.streams, kept = independent_streams(limit_peaks(whitened, _CEILING), whitened.coverage)
        self.looks = np.repeat(kept, len(searched) // len(kept)) * searched
        self.bonus = banks.extra_evidence(len(self.streams) * float(kept.mean()), len(whitened.power) - 1)
        self.threshold = threshold - self.bonus
        self.spectrograms: dict[int, Spectrogram] = {}
        self.taken = np.zeros(whitened.power.shape, bool)
        self.tracks: list[Track] = []

    def candidates(self, bank: Bank) -> list[_Candidate]:
        grid, channels = self.whitened.grid, len(self.streams)
        if bank.coherence_s not in self.spectrograms:
            self.spectrograms[bank.coherence_s] = banks.spectrogram(self.streams, self.coverage, bank.coherence_s)
        frames = self.spectrograms[bank.coherence_s]
        factor = bank.bins_per_hz // BINS_PER_HZ
        line_looks = np.roll(np.repeat(self.looks, factor), -(factor // 2))
        if bank.harmonics == 1:
            power, looks = frames.power, line_looks
        else:
            members = banks.harmonic_bins(bank, grid)
            # The last bin is in the margin, so it is never searched.
            members = np.where(line_looks[members] > 0, members, -1)
            self._hide_taken(bank, frames, line_looks)
            power = frames.power * (members[-1] >= 0)
            for bins in members[:-1]:
                power += frames.power.take(bins % power.shape[1], axis=1, mode="clip")
            looks = line_looks[members].sum(axis=0) * ((members >= 0).sum(axis=0) > 1)
        snrs, chances = frames.coverage * np.float32(bank.snr / channels**0.6), step_chances(bank.wander_bins)
        odds = forward(power, frames.looks, looks.astype(np.float32), snrs, TEMPER, chances)

        def candidate(path: Path) -> _Candidate:
            index = path.first_frame + np.arange(len(path.bins))
            bins = path.bins[None] if bank.harmonics == 1 else members[:, path.bins]
            snr = snrs[index]
            weighted = TEMPER * snr / (1 + snr) * frames.power[index, bins] * (line_looks[bins] > 0)
            nats = weighted - TEMPER * np.log1p(snr) * frames.looks[index] * line_looks[bins]
            ratios = np.arange(1, bank.harmonics + 1)[:, None] / bank.harmonics
            frequency_hz = ratios * (grid.first_hz + path.bins / bank.bins_per_hz)
            return _Candidate(bank, index * bank.hop_s, frequency_hz, weighted, nats, path.gains)

        paths = trace_paths(odds, chances, bank.log_odds(self.threshold))
        return [candidate(path) for path in paths]

    def _hide_taken(self, bank: Bank, frames: Spectrogram, line_looks: np.ndarray) -> None:
        """Replace the power of found lines by the mean of the noise."""
        frames.power[:, -1] = 0
        columns = np.flatnonzero(self.taken.any(axis=0))
        if not len(columns):
            return
        hidden = _any_within(self.taken[:, columns], np.arange(len(frames.power)) * bank.hop_s, bank.hop_s)
        factor = bank.bins_per_hz // BINS_PER_HZ
        bins = np.clip((factor * columns[:, None] + np.arange(factor) - factor // 2).ravel(), 0, len(line_looks) - 1)
        noise = frames.looks[:, None] * line_looks[bins]
        frames.power[:, bins] = np.where(np.repeat(hidden, factor, axis=1), noise, frames.power[:, bins])

    def _near(self, frequency_hz: np.ndarray, reach_hz: float) -> np.ndarray:
        reach = round(reach_hz * BINS_PER_HZ)
        bins = np.add.outer(self.whitened.grid.nearest_bin(frequency_hz), np.arange(-reach, reach + 1))
        return np.clip(bins, 0, len(self.looks) - 1)

    def consider(self, candidate: _Candidate) -> None:
        """Keep the parts of a candidate that no better one explains, if they are narrow and last."""
        bank, least = candidate.bank, candidate.bank.log_odds(self.threshold)
        seconds, paths_hz = candidate.by_second(len(self.taken))
        taken = self.taken[seconds[:, None], self._near(paths_hz, 1.2 / bank.coherence_s)].any(axis=-1)
        explained = _any_within(taken.T, candidate.times_s - seconds[0], bank.hop_s).T
        if bank.harmonics == 1:
            gains = np.where(explained[0], -least, candidate.gains)
        else:
            gains = candidate.gains - (np.maximum(candidate.nats, 0) * explained).sum(axis=0)
        candidate = replace(candidate, gains=gains, nats=np.where(explained, np.nan, candidate.nats))
        while (run := best_run(gains))[2] > least:
            self._check(candidate.part(slice(run[0], run[1])))
            gains[run[0] : run[1]] = -least

    def _check(self, candidate: _Candidate) -> None:
        bank, whitened = candidate.bank, self.whitened
        seconds, paths_hz = candidate.by_second(len(self.taken))
        times_s = candidate.times_s - seconds[0]
        levels = np.array([broadness(whitened, seconds, path, bank.coherence_s) for path in paths_hz])
        # The search saw loud peaks scaled down, shoulders and all.
        peaks = uniform_filter1d(whitened.power[seconds, whitened.grid.nearest_bin(paths_hz)], 9, mode="nearest")
        levels = np.maximum(levels / np.maximum(peaks / _CEILING, 1), 1)
        lost = candidate.weighted_power * (1 - 1 / levels.take(times_s.astype(int), axis=1, mode="clip"))
        gains = candidate.gains - lost.sum(axis=0)
        members = np.zeros(1, int)
        if bank.harmonics > 1:
            members = np.flatnonzero(np.nansum(candidate.nats - lost, axis=1) > _MEMBER_NATS)
            if len(members) + np.count_nonzero(np.isnan(candidate.nats).mean(axis=1) > 0.5) < 2:
                return
        if bank.evidence(best_run(gains)[2]) <= self.threshold or not len(members):
            return
        paths_hz = paths_hz[members]
        cells = np.concatenate([snapshots(whitened, seconds, path) for path in paths_hz])
        cells /= np.sqrt(np.repeat(levels[members], len(whitened.cells), axis=0))
        coverage = np.tile(whitened.coverage[:, seconds], (len(members), 1))
        marked = _presence(cells, coverage, bank, times_s, gains)
        parts = _bridged(marked, cells, coverage, paths_hz[0])
        for start, stop in parts:
            touching = (times_s + bank.hop_s >= start) & (times_s - bank.hop_s <= stop - 1)
            evidence = bank.evidence(best_run(gains[touching] if len(parts) > 1 else gains)[2])
            if evidence <= self.threshold:
                continue
            for path in paths_hz[:, start:stop]:
                track = measure(whitened, seconds[start:stop], path, evidence + self.bonus, bank.coherence_s)
                self.taken[seconds[start:stop, None], self._near(track.frequency_hz, RESOLUTION_HZ)] = True
                if not is_transient(whitened, track):
                    self.tracks.append(track)


def _span(times_s: np.ndarray, reach_s: float, length: int) -> slice:
    first = min(max(0, int(times_s[0] - reach_s)), length - 1)
    return slice(first, max(first, int(times_s[-1] + reach_s)) + 1)


def _any_within(flags: np.ndarray, times_s: np.ndarray, reach_s: float) -> np.ndarray:
    """For flags [second, column], whether any is set within `reach_s` of each time."""
    counts = np.concatenate([np.zeros((1, flags.shape[1]), int), np.cumsum(flags, axis=0)])
    low = np.clip(np.ceil(times_s - reach_s).astype(int), 0, len(flags))
    high = np.clip(np.floor(times_s + reach_s).astype(int) + 1, 0, len(flags))
    return counts[high] > counts[low]


def _presence(
    cells: np.ndarray, coverage: np.ndarray, bank: Bank, times_s: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """The seconds in which a line is there: to the second where it is loud, and by whole frames elsewhere."""
    marked = audible(cells, coverage, bank.coherence_s)
    faint = np.where(_any_within(marked[:, None], times_s, bank.hop_s)[:, 0], 0, gains)
    for start, stop in runs(faint, 9.0) or ([] if marked.any() else [best_run(gains)[:2]]):
        marked[_span(times_s[start:stop], bank.hop_s / 2, len(marked))] = True
    return marked


def _bridged(marked: np.ndarray, cells: np.ndarray, coverage: np.ndarray, path_hz: np.ndarray) -> list[tuple[int, int]]:
    """The marked spans. A gap parts two if the line would have shown in it, or comes back at another frequency."""
    excess = (np.square(np.abs(cells)) - coverage).sum(axis=0) / np.sqrt(len(cells))
    parts: list[tuple[int, int]] = []
    for start, stop in spans(marked):
        if parts:
            before, gap = slice(*parts[-1]), slice(parts[-1][1], start)
            snr = min(excess[before][-30:].mean(), excess[start:stop][:30].mean())
            length = np.count_nonzero(coverage[:, gap].any(axis=0))
            unseen = length <= LONGEST_GAP_S or (min(snr, 6) - excess[gap].mean()) * np.sqrt(length) < 9
            if unseen and abs(path_hz[start] - path_hz[gap.start - 1]) < 2 * RESOLUTION_HZ:
                start = parts.pop()[0]
        parts.append((start, stop))
    return parts
