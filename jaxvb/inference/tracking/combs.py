"""Combs: harmonics that move together, and that pass together though none may pass alone."""

import heapq
import math
from dataclasses import replace

import numpy as np

from jaxvb.inference.line_likelihood import line_log_factor
from jaxvb.inference.tracking.candidates import Candidate, Segment
from jaxvb.inference.tracking.frames import TAPER_CORRELATION
from jaxvb.inference.tracking.hypotheses import Hypothesis
from jaxvb.inference.tracking.narrow import levels_beside, measured, parts_present
from jaxvb.inference.tracking.paths import best_run
from jaxvb.inference.tracking.recursion import softly_limited
from jaxvb.inference.tracking.tracks import RESOLUTION_HZ, Track
from jaxvb.signal.spectra import BINS_PER_HZ

_MOST_PATHS = 24  # in one bank: a loud comb's many relatives pass too, and explain nothing more
_MOST_ANCHORS = 32  # the strongest: more would only spread the same births thinner
_MEMBER_NATS = 4.0  # odds of 50 to 1 that a harmonic is there, and not noise
_TESTED_MEMBERS = 24  # for whether they are the teeth of pulses


def find_combs(segment: Segment, hypotheses: list[Hypothesis]) -> None:
    """After the single lines, which count as noise here: new rows need evidence of their own."""
    anchors = sorted(segment.tracks, key=lambda track: -track.evidence)[:_MOST_ANCHORS]
    queue: list[tuple[float, int, Candidate]] = []
    for hypothesis in hypotheses:
        for candidate in segment.candidates(hypothesis, _MOST_PATHS, _births(hypothesis, anchors)):
            # What the path gained beyond its own lines' factors: from its birth, its moves and its neighbours.
            free = _free(segment, candidate)
            rest = np.cumsum(candidate.gains - softly_limited((candidate.nats * free).sum(axis=1)))
            # Any more than an anchor could give came from another comb nearby.
            most = segment.least(hypothesis) - _anchored_nats(segment, hypothesis)
            rest = np.minimum(rest, np.minimum.accumulate(np.minimum(rest, 0)) + most)
            candidate = replace(candidate, gains=np.diff(rest, prepend=0))
            queue.append((-_run(segment, candidate, free)[2], len(queue), candidate))
    heapq.heapify(queue)
    while queue:
        _, number, candidate = heapq.heappop(queue)
        # Less, if a comb that shares its lines has since passed.
        start, stop, evidence = _run(segment, candidate, _free(segment, candidate))
        if evidence > segment.threshold:
            if queue and evidence < -queue[0][0]:
                heapq.heappush(queue, (-evidence, number, candidate))
            else:
                _check(segment, candidate.part(start, stop))


def _births(hypothesis: Hypothesis, anchors: list[Track]) -> np.ndarray:
    """[block, point]. A line that is found makes each comb through it far more probable than the rest."""
    combs, births = hypothesis.combs, hypothesis.births[None]
    assert combs is not None
    rows, points, weights = [], [], []
    for track in anchors:
        blocks = np.flatnonzero(
            np.abs(hypothesis.times_s - track.seconds.mean()) <= (len(track.seconds) + hypothesis.hop_s) / 2
        )
        steps = (
            np.interp(hypothesis.times_s[blocks], track.seconds, track.frequency_hz) * hypothesis.framing.bins_per_hz
        )
        for run, first, stop in zip(combs.runs, combs.run_edges, combs.run_edges[1:], strict=False):
            fundamentals = combs.fundamentals[first:stop]
            harmonics = np.arange(1, run[0].order + 1)
            # The combs that pass within half a bin of it.
            low, high = (
                np.searchsorted(fundamentals, np.divide.outer(steps + side, harmonics)) for side in (-0.5, 0.5)
            )
            block, harmonic = np.nonzero(high > low)
            counts = (high - low)[block, harmonic]
            within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            rows.append(np.repeat(blocks[block], counts))
            points.append(np.repeat(first + low[block, harmonic], counts) + within)
            weights.append(np.repeat(1 / counts, counts))
    if not sum(map(len, rows)):
        return births
    row, point, weight = map(np.concatenate, (rows, points, weights))
    weight = weight * hypothesis.births[point]
    weight *= _anchored_births(hypothesis) / np.maximum(np.bincount(row, weight)[row], 1e-9)
    births = np.repeat(births, len(hypothesis.times_s), axis=0)
    np.add.at(births.ravel(), row * births.shape[1] + point, weight.astype(np.float32))
    return births


def _anchored_births(hypothesis: Hypothesis) -> float:
    """For each block: so many that they can at most raise as many false alarms again as the bank's share.

    Odds are likelihood ratios, so births that sum to M reach the odds S with a chance of at most M / S.
    """
    band = hypothesis.band
    hz_hours = band.searched.sum() / BINS_PER_HZ * band.seconds / 3600
    return (
        hz_hours
        * hypothesis.share
        * math.exp(hypothesis.tail.offset)
        / (len(hypothesis.times_s) + hypothesis.earlier_blocks)
    )


def _anchored_nats(segment: Segment, hypothesis: Hypothesis) -> float:
    """What a comb must gain if it has all of the anchored births."""
    births = _anchored_births(hypothesis) * (len(hypothesis.times_s) + hypothesis.earlier_blocks)
    return hypothesis.tail.log_odds(segment.threshold) - math.log(births)


def _free(segment: Segment, candidate: Candidate) -> np.ndarray:
    """[block, line]: the harmonics that are searched, and that nothing explains yet."""
    band = candidate.hypothesis.band
    return band.at(band.searched, candidate.frequency_hz) & ~segment.explained(candidate)


def _run(segment: Segment, candidate: Candidate, free: np.ndarray) -> tuple[int, int, float]:
    """The start, stop and evidence of a comb's best run."""
    start, stop, gain = best_run(candidate.gains + (candidate.nats * free).sum(axis=1))
    return start, stop, segment.evidence(candidate.hypothesis, gain)


def _check(segment: Segment, candidate: Candidate) -> None:
    seconds, free = candidate.seconds, _free(segment, candidate)
    paths_hz = candidate.paths_hz(seconds)
    levels = levels_beside(segment, candidate, seconds, paths_hz)
    candidate = candidate.over(levels)
    if (evidence := _run(segment, candidate, free)[2]) <= segment.threshold:
        return
    strengths, gains = _members(candidate, free)
    order = np.argsort(-strengths, kind="stable")
    count = max(np.count_nonzero(strengths > _MEMBER_NATS), 2)
    # One line may carry a comb. Then it is an anchor, and the others need as much of their own as with any anchor.
    others = np.delete(candidate.nats * free, order[0], axis=1).sum(axis=1)
    if best_run(candidate.gains + others)[2] < _anchored_nats(segment, candidate.hypothesis):
        count = 1
    tracks, coherence_s = [], candidate.hypothesis.bank.coherence_s
    for line in order[:count]:
        for start, stop in parts_present(segment, candidate, paths_hz[line], levels[line], gains[:, line]):
            track = measured(segment, seconds[start:stop], paths_hz[line, start:stop], evidence, coherence_s)
            track.family, track.harmonic = -len(segment.tracks) - 1, round(paths_hz[line, 0] / candidate.fundamental_hz)
            if segment.share_taken(track.seconds, track.frequency_hz) < 0.5 and segment.lasts(track):
                tracks.append(track)
    segment.taken[seconds[:, None], segment.near(paths_hz, RESOLUTION_HZ / 2)] = True
    for track in tracks:
        segment.take(track)
    if tracks:
        lines_hz = paths_hz[order[:_TESTED_MEMBERS], 0][strengths[order[:_TESTED_MEMBERS]] > 0]
        ratios = np.rint(lines_hz / candidate.fundamental_hz) / tracks[0].harmonic
        segment.tracks += [] if segment.is_pulsed(tracks[0], ratios.tolist() or [1.0]) else tracks


def _members(candidate: Candidate, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each harmonic's log Bayes factor for being there while the comb is, and what each block adds to that."""
    start, stop, _ = best_run((candidate.nats * free).sum(axis=1))
    blocks, used = candidate.blocks, np.zeros(free.shape)
    # Tapered frames overlap, which leaves this share of their looks independent.
    used[start:stop] = free[start:stop] / (1 + 2 * TAPER_CORRELATION**2 * candidate.hypothesis.bank.tapered)
    power, looks = blocks.power * used, blocks.looks[:, None] * blocks.kept * used
    snr = np.maximum(power.sum(axis=0) / np.maximum(looks.sum(axis=0), 1e-9) - 1, 0)
    # At the strength that fits best, less a nat for fitting it. Half of that strength lets a line fade without ending.
    gains = np.where(used > 0, line_log_factor(power, snr / 2, looks), -1e-3)
    return line_log_factor(power, snr, looks).sum(axis=0) - 1, gains
