"""From the odds in every cell to the paths that built them up, and the runs along a path that gain the most."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxvb.inference.tracking.recursion import DEATH, NEARBY, REACH

# Noise alone keeps about this much in the nearby bins: a few frames of births in each. A path's gains count from here.
_NOISE_ODDS = 5.0 * (2 * NEARBY + 1)


@dataclass(frozen=True)
class Path:
    first_frame: int
    points: np.ndarray
    gains: np.ndarray  # the log odds that each frame added, as if there were no death


def least_gain(log_odds: float) -> float:
    """What a path must gain to reach these log odds."""
    return log_odds - math.log(_NOISE_ODDS)


def trace_paths(odds: Float[np.ndarray, "frame point"], chances: np.ndarray, least: float, most: int) -> Iterator[Path]:
    """The `most` promising paths that may gain `least`. Paths that merge are cut, so that each cell belongs to one."""
    width, flat = odds.shape[1], odds.ravel()
    moves = np.arange(len(chances)) - len(chances) // 2
    cells = np.flatnonzero(flat > min(_NOISE_ODDS * math.exp(min(least, 80)), 1 / DEATH) / (2 * NEARBY + 1))
    for move in (side * far for far in range(1, REACH + 1) for side in (1, -1)):
        cells = cells[flat[cells] >= flat.take(cells + move, mode="clip")]
    if not len(cells):
        return
    # All frames step back at once, so the loop lasts only as long as a path takes to rise from the noise.
    seen, steps = np.zeros(len(flat), bool), []
    while len(cells):
        seen[cells] = True
        options = flat.take(cells[:, None] + (moves - width), mode="clip") * chances
        columns = cells[:, None] % width + moves
        options *= (columns >= 0) & (columns < width)
        born = (cells < width) | (options.sum(axis=1) < _NOISE_ODDS / (2 * NEARBY + 1))
        parents = np.where(born, cells, cells - width + moves[options.argmax(axis=1)])
        steps.append((cells, parents))
        cells = np.unique(parents[~seen[parents]])
    cells, parents = np.concatenate(steps, axis=1)
    order = np.argsort(cells)
    cells, ancestors = cells[order], np.searchsorted(cells[order], parents[order])
    # Each cell belongs to the path of its last descendant.
    labels = np.arange(len(cells))
    for _ in range(len(odds).bit_length()):
        np.maximum.at(labels, ancestors, labels.copy())
        ancestors = ancestors[ancestors]
    close = np.diff(cells) <= REACH
    shadowed = np.append(close & (np.diff(labels) > 0), False) | np.append(False, close & (np.diff(labels) < 0))
    order = np.argsort(labels, kind="stable")
    labels, shadowed, (frames, bins) = labels[order], shadowed[order], np.divmod(cells[order], width)
    starts = np.flatnonzero(np.diff(labels, prepend=-1))

    def nearby(frames: np.ndarray, bins: np.ndarray) -> np.ndarray:
        columns = np.clip(bins[:, None] + np.arange(-NEARBY, NEARBY + 1), 0, width - 1)
        return np.maximum(odds[frames[:, None], columns].sum(axis=1, dtype=float), _NOISE_ODDS)

    def surviving(total: np.ndarray) -> np.ndarray:
        return np.log(total / (1 + DEATH * total))

    # Summing over the nearby bins makes the gains independent of the exact path.
    total = nearby(frames, bins)
    before = np.roll(surviving(total), 1)
    inherited = nearby(frames[starts] - 1, bins[starts])
    before[starts] = surviving(np.where(frames[starts] > 0, inherited, _NOISE_ODDS))
    gains = np.log(total) - before
    # A twig beside a longer path shares its gains, and is no line of its own.
    promise = np.add.reduceat(np.maximum(gains, 0) * ~shadowed, starts)
    best = np.argsort(-promise, kind="stable")[:most]
    for start, stop in np.column_stack([starts, [*starts[1:], len(labels)]])[best[promise[best] > least]]:
        yield Path(int(frames[start]), bins[start:stop], gains[start:stop])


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


def spans(marked: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
