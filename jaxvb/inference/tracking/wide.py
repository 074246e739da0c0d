"""Wide lines: humps of the spectrum, up to about 10 Hz or 1% of their frequency, that last."""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d

from jaxvb.inference.line_likelihood import line_log_factor
from jaxvb.inference.tracking.candidates import Candidate, Segment
from jaxvb.inference.tracking.checks import ridge_levels
from jaxvb.inference.tracking.hypotheses import Hypothesis, widest_line_hz
from jaxvb.inference.tracking.paths import best_run, runs
from jaxvb.inference.tracking.presence import RUN_NATS, bridged
from jaxvb.inference.tracking.tracks import NARROW_HZ, RESOLUTION_HZ, around, half_power_width, measure
from jaxvb.signal.bursts import BRIEF_S
from jaxvb.signal.spectra import BINS_PER_HZ
from jaxvb.signal.statistics import CELLS_PER_LOOK, LOUD, standard_error
from jaxvb.signal.whitening import Whitened

_MOST_PATHS = 2000
_LEEWAY = 1.6  # a line's measured width includes its wander from second to second
_SMOOTH_S = 16  # averaged this long, no speckle of a wide line stands twice as high as its neighbours
_WIDEST_SHARE = 0.1  # of its frequency


def find_wide(segment: Segment, hypotheses: list[Hypothesis]) -> list[Candidate]:
    """Before the narrow lines, which would each follow a part of a wide one. Returns the paths that look narrow."""
    candidates = [candidate for each in hypotheses for candidate in segment.candidates(each, _MOST_PATHS)]
    # The narrowest bank first: a broader one may span two lines.
    candidates.sort(key=lambda each: (each.hypothesis.bank.width_hz, -best_run(each.gains)[2]))
    return [part for each in candidates for part in segment.unexplained(each) if not _check(segment, part, False)]


def find_speckled(segment: Segment, candidates: list[Candidate]) -> None:
    """After the narrow lines. A peak that looked narrow, and that no narrow bank took, is a wide line's speckle."""
    for candidate in candidates:
        for part in segment.unexplained(candidate):
            _check(segment, part, True)


def _centred(segment: Segment, seconds: np.ndarray, path_hz: np.ndarray, width_hz: float) -> np.ndarray:
    """The path, moved to the centre of the power near it."""
    grid, reach = segment.whitened.grid, math.ceil(width_hz * BINS_PER_HZ)
    bins = grid.nearest_bin(path_hz)
    excess = np.maximum(around(segment.whitened.broad_power, seconds, bins, reach) - 1, 0) + 1e-3
    totals = excess.sum(axis=1)
    centres_hz = grid.first_hz + (bins + excess @ np.arange(-reach, reach + 1) / totals) / BINS_PER_HZ
    weights = np.minimum(totals, np.median(totals))
    return uniform_filter1d(centres_hz * weights, 3, mode="nearest") / uniform_filter1d(weights, 3, mode="nearest")


def _check(segment: Segment, candidate: Candidate, speckled: bool) -> bool:
    """Keep the parts of a path that hold a wide line. Returns whether it leaves nothing to decide later."""
    hypothesis, whitened, seconds = candidate.hypothesis, segment.whitened, candidate.seconds
    (path_hz,), width_hz = candidate.paths_hz(seconds), hypothesis.bank.width_hz
    for _ in range(2):
        path_hz = _centred(segment, seconds, path_hz, width_hz)
        if not (width_hz := _width_hz(whitened, seconds, path_hz, speckled)):
            return False
    times_s, settled = candidate.times_s - seconds[0], True
    for start, stop in _spans(segment, seconds, path_hz, width_hz):
        gains = candidate.gains[(times_s + hypothesis.hop_s >= start) & (times_s - hypothesis.hop_s < stop)]
        evidence, part = segment.evidence(hypothesis, best_run(gains)[2]), (seconds[start:stop], path_hz[start:stop])
        if evidence <= segment.threshold or segment.share_taken(*part) > 0.5:
            continue
        own_hz = _width_hz(whitened, *part, speckled)
        settled &= own_hz > 0
        if own_hz and _stands_high(segment, *part, own_hz):
            track = measure(whitened, *part, evidence, 1, own_hz)
            if segment.lasts(track, wide=True):
                segment.take(track)
                segment.tracks += [] if segment.is_pulsed(track) else [track]
    return settled


def _width_hz(whitened: Whitened, seconds: np.ndarray, path_hz: np.ndarray, speckled: bool) -> float:
    """The width of the wide line on a path, or 0 if what lies there is narrower or broader than one."""
    widest_hz = _LEEWAY * float(widest_line_hz(path_hz[0]))
    width_hz = half_power_width(whitened, seconds, path_hz, 2 * widest_hz, 3 * NARROW_HZ * speckled)
    # A line is narrow for its frequency too, which the rumble at the foot of the band is not.
    if not NARROW_HZ * (not speckled) < width_hz < min(widest_hz, abs(path_hz.mean()) * _WIDEST_SHARE):
        return 0.0
    if speckled or len(seconds) < _SMOOTH_S:
        return max(width_hz, NARROW_HZ)
    # The centre of several narrow lines wanders among them, but their mean spectrum shows them apart.
    low, high = whitened.grid.nearest_bin(np.array([path_hz.min() - width_hz / 2, path_hz.max() + width_hz / 2]))
    peak = low + np.median(whitened.broad_power[seconds[0] : seconds[-1] + 1, low : high + 1], axis=0).argmax()
    fixed_hz = np.full(len(seconds), whitened.grid.first_hz + peak / BINS_PER_HZ)
    return 0.0 if half_power_width(whitened, seconds, fixed_hz, 2 * widest_hz) < RESOLUTION_HZ else width_hz


def _heights(segment: Segment, seconds: np.ndarray, path_hz: np.ndarray, width_hz: float) -> np.ndarray:
    """The power in the middle of the line in each second, over that of the noise's own ridges."""
    whitened = segment.whitened
    bins = whitened.grid.nearest_bin(path_hz)
    heights = around(whitened.broad_power, seconds, bins, round(width_hz * BINS_PER_HZ / 4)).mean(axis=1)
    return heights if "ridges" in segment.skipped else heights / ridge_levels(whitened, seconds, bins, width_hz)


def _stands_high(segment: Segment, seconds: np.ndarray, path_hz: np.ndarray, width_hz: float) -> bool:
    """A lower hump is the noise's own shape, however long it lasts. A short one is the luckiest part of its path."""
    if (sound_s := segment.whitened.coverage[:, seconds].max(axis=0).sum()) < BRIEF_S:
        return False  # so little sound blurs every speckle of the noise to a few Hz
    error = standard_error(sound_s * width_hz * BINS_PER_HZ / 2 / segment.whitened.variance)
    return bool(np.median(_heights(segment, seconds, path_hz, width_hz)) > LOUD * (1 + 2 * error))


def _spans(segment: Segment, seconds: np.ndarray, path_hz: np.ndarray, width_hz: float) -> list[tuple[int, int]]:
    """When the line is there."""
    heights, live = _heights(segment, seconds, path_hz, width_hz), segment.whitened.coverage[:, seconds].max(axis=0)
    looks = live * max(1, width_hz * BINS_PER_HZ / 2 / CELLS_PER_LOOK) / segment.whitened.variance
    marked = np.zeros(len(seconds), bool)
    for start, stop in runs(np.minimum(line_log_factor(heights * looks, LOUD, looks), RUN_NATS / 2), RUN_NATS):
        marked[start:stop] = True
    return bridged(marked, (heights - 1) * np.sqrt(looks), live > 0, path_hz / width_hz)
