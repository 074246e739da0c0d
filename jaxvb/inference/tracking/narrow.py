"""Narrow lines: every bank's paths, checked against their surroundings and reduced to one for each line."""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d

from jaxvb.inference.tracking.candidates import CEILING, Candidate, Segment
from jaxvb.inference.tracking.checks import CHECKS, noise_levels, passing_ridges, restlessness
from jaxvb.inference.tracking.hypotheses import Hypothesis
from jaxvb.inference.tracking.paths import best_run
from jaxvb.inference.tracking.presence import audible, bridged, present
from jaxvb.inference.tracking.tracks import NARROW_HZ, RESOLUTION_HZ, Track, half_power_width, measure, snapshots
from jaxvb.signal.spectra import BINS_PER_HZ

_MOST_PATHS = 20_000  # in one bank: several for each Hz of the widest part of a band


def find_narrow(segment: Segment, hypotheses: list[Hypothesis]) -> None:
    candidates = [candidate for each in hypotheses for candidate in segment.candidates(each, _MOST_PATHS)]

    def rank(candidate: Candidate) -> float:
        # A loud line fills the short banks alike, and frames of 1 s cannot part it from one that is 1 Hz away.
        evidence = segment.evidence(candidate.hypothesis, best_run(candidate.gains)[2])
        return -evidence * (0.6 if candidate.hypothesis.bank.coherence_s == 1 else 1)

    doubted = []
    for candidate in sorted(candidates, key=rank):
        doubted += [part for part in segment.unexplained(candidate) if not _check(segment, part)]
    # What only a check kept from passing by far would carry any comb that runs through it.
    for part in doubted:
        if part.gains.sum() > 2 * segment.least(part.hypothesis):
            segment.taken[part.seconds[:, None], segment.near(part.paths_hz(part.seconds), RESOLUTION_HZ / 2)] = True


def levels_beside(segment: Segment, candidate: Candidate, seconds: np.ndarray, paths_hz: np.ndarray) -> np.ndarray:
    """[line, second]: the noise on each line, relative to the floor and to what the search saw."""
    whitened = segment.whitened
    checks = [check for name, check in CHECKS.items() if name not in segment.skipped]
    free = 2 + math.ceil(candidate.hypothesis.lobe_hz * BINS_PER_HZ)
    bins = whitened.grid.nearest_bin(paths_hz)
    levels = noise_levels(whitened, seconds, bins, free, checks)
    if "passing ridges" not in segment.skipped:
        levels = np.maximum(levels, passing_ridges(whitened, seconds, bins, free))
    if "restless" not in segment.skipped:
        levels = np.maximum(levels, restlessness(segment.with_bursts, seconds, bins))
    # The search saw loud peaks scaled down, shoulders and all.
    peaks = uniform_filter1d(whitened.power[seconds, bins], 9, mode="nearest")
    return np.maximum(levels / np.maximum(peaks / CEILING, 1), 1)


def parts_present(
    segment: Segment, candidate: Candidate, path_hz: np.ndarray, levels: np.ndarray, gains: np.ndarray
) -> list[tuple[int, int]]:
    """The spans of the candidate's seconds that hold one of its lines."""
    seconds, hypothesis = candidate.seconds, candidate.hypothesis
    cells = snapshots(segment.whitened, seconds, path_hz) / np.sqrt(levels)
    coverage = segment.whitened.coverage[:, seconds]
    marked = audible(cells, coverage, hypothesis.bank.coherence_s)
    marked = present(marked, candidate.times_s - seconds[0], gains, hypothesis.hop_s)
    excess = (np.square(np.abs(cells)) - coverage).sum(axis=0) / np.sqrt(len(cells))
    return bridged(marked, excess, coverage.max(axis=0) > 0, path_hz)


def measured(segment: Segment, seconds: np.ndarray, path_hz: np.ndarray, evidence: float, coherence_s: int) -> Track:
    # A line that stays coherent for longer is narrow, whatever hump it stands on.
    width_hz = half_power_width(segment.whitened, seconds, path_hz, 2 * NARROW_HZ) if coherence_s <= 3 else 0.0
    return measure(segment.whitened, seconds, path_hz, evidence, coherence_s, width_hz if width_hz < math.inf else 0.0)


def _check(segment: Segment, candidate: Candidate) -> bool:
    """Keep the parts that pass. Returns whether the path as a whole did."""
    hypothesis, seconds = candidate.hypothesis, candidate.seconds
    (path_hz,) = paths_hz = candidate.paths_hz(seconds)
    levels = levels_beside(segment, candidate, seconds, paths_hz)
    gains = candidate.gains - (candidate.nats - candidate.over(levels).nats)[:, 0]
    if best_run(gains)[2] <= segment.least(hypothesis):
        return False
    parts = parts_present(segment, candidate, path_hz, levels[0], gains)
    times_s, reach_s = candidate.times_s - seconds[0], hypothesis.span_s / 2
    for start, stop in parts:
        touching = (times_s + reach_s >= start) & (times_s - reach_s <= stop - 1)
        evidence = segment.evidence(hypothesis, best_run(gains[touching] if len(parts) > 1 else gains)[2])
        if evidence > segment.threshold:
            track = measured(segment, seconds[start:stop], path_hz[start:stop], evidence, hypothesis.bank.coherence_s)
            segment.take(track)
            if segment.lasts(track) and not segment.is_pulsed(track):
                segment.tracks.append(track)
    return True
