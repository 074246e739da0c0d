"""When a line is there, once a path for it has passed. None of this decides whether it is a line."""

import numpy as np
from jaxtyping import Complex
from scipy.ndimage import uniform_filter1d

from jaxvb.inference.line_likelihood import line_log_factor
from jaxvb.inference.tracking.paths import best_run, runs, spans
from jaxvb.inference.tracking.tracks import LONGEST_GAP_S, RESOLUTION_HZ

RUN_NATS = 7.0  # odds of 1000 to 1, for a start or an end among the seconds of a segment
# A line's SNR in one frame, and the seconds that must add coherently to show it, from loud to faint.
_LOUDNESS = (200.0, 1), (20.0, 1), (5.0, 1), (1.5, 3), (0.4, 9)
_UNHEARD_SHARE = 0.15  # of a path's gain
_EDGE_S = 30  # a line's strength beside a gap is taken over this long


def seconds_near(times_s: np.ndarray, reach_s: float, length: int) -> slice:
    first = min(max(0, int(times_s[0] - reach_s)), length - 1)
    return slice(first, max(first, int(times_s[-1] + reach_s)) + 1)


def any_within(flags: np.ndarray, times_s: np.ndarray, reach_s: float) -> np.ndarray:
    """For flags [second, column], whether any is set within `reach_s` of each time."""
    counts = np.concatenate([np.zeros((1, flags.shape[1]), np.int16), np.cumsum(flags, axis=0, dtype=np.int16)])
    low = np.clip(np.ceil(times_s - reach_s).astype(int), 0, len(flags))
    high = np.clip(np.floor(times_s + reach_s).astype(int) + 1, 0, len(flags))
    return counts[high] > counts[low]


def audible(cells: Complex[np.ndarray, "channel second"], coverage: np.ndarray, coherence_s: float) -> np.ndarray:
    """The seconds in which a line is plainly there. The loudest parts are marked first, with the sharpest edges."""
    marked = np.zeros(cells.shape[1], bool)
    for snr, length in _LOUDNESS:
        # A path is chosen to run through peaks of the noise, which looks like this much signal.
        if snr < min(20, 24 / coherence_s) or marked.all():
            break
        free = np.where(marked, 0, cells)
        looks = np.where(marked, 0, coverage)
        gain = 1 if length == 1 else 0.75 * length  # successive frames share a third of their noise
        if length > 1:
            free = uniform_filter1d(free, length, mode="constant") * np.sqrt(gain)
            looks = uniform_filter1d(looks, length, mode="constant")
        nats = line_log_factor(np.square(np.abs(free)), snr * gain / len(cells) ** 0.5, looks).sum(axis=0) / length
        for start, stop in runs(np.where(marked, 0, nats), RUN_NATS):
            marked[start:stop] = True
    return marked


def present(marked: np.ndarray, times_s: np.ndarray, gains: np.ndarray, frame_s: float) -> np.ndarray:
    """Add to the `audible` seconds, by whole frames, those in which only the path's `gains` show the line."""
    faint = np.where(any_within(marked[:, None], times_s, frame_s / 2)[:, 0], 0, gains)
    shown = runs(faint, RUN_NATS + 2)
    start, stop, gain = best_run(gains)
    # A faint line's lucky moments are not the whole of it.
    if not shown and faint[start:stop].sum() > _UNHEARD_SHARE * gain:
        shown = [(start, stop)]
    for start, stop in shown:
        marked[seconds_near(times_s[start:stop], frame_s / 2, len(marked))] = True
    return marked


def bridged(marked: np.ndarray, excess: np.ndarray, live: np.ndarray, path_hz: np.ndarray) -> list[tuple[int, int]]:
    """The marked spans. A gap parts two if the line would have shown in it, or comes back at another frequency.

    `excess` is each second's power over the noise, in units of the noise's spread.
    """
    parts: list[tuple[int, int]] = []
    for start, stop in spans(marked & live):
        if parts:
            before, gap = slice(*parts[-1]), slice(parts[-1][1], start)
            strength = min(excess[before][-_EDGE_S:].mean(), excess[start:stop][:_EDGE_S].mean(), 6)
            length = np.count_nonzero(live[gap])
            unseen = length <= LONGEST_GAP_S or (strength - excess[gap].mean()) * np.sqrt(length) < 9
            if unseen and abs(path_hz[start] - path_hz[gap.start - 1]) < 2 * RESOLUTION_HZ:
                start = parts.pop()[0]
        parts.append((start, stop))
    return parts
