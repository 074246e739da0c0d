"""Track-before-detect: the odds of a line at each frequency, carried from frame to frame.

With L the Bayes factor of one cell and W the chance of each step in frequency,

    odds[t] = L[t] · (birth + W * survivors[t - 1]),    survivors = odds / (1 + death · nearby odds).

This is the Shiryaev-Roberts sum over all start times and paths, in units of the birth probability. Death
bounds the odds, so that a line which has ended is soon forgotten.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

REACH = 3  # the most bins that a line moves between frames
_NEARBY = 4
_DEATH = float(np.exp(-28.0))
# Threads that both make many short NumPy calls spend their time handing over the GIL.
_STEPPING = threading.Lock()
_CACHED_CELLS = 2**16
_MOST_NATS = 45.0  # for one cell: keeps the odds inside float32
_NOISE_ODDS = 40.0  # what noise alone keeps in the nearby bins; evidence counts from here


def step_chances(wander_bins: float) -> np.ndarray:
    """The chance of each move from -REACH to REACH bins."""
    chances = np.exp(-0.5 * np.square(np.arange(-REACH, REACH + 1) / wander_bins))
    return (chances / chances.sum()).astype(np.float32)


def forward(
    power: Float[np.ndarray, "frame bin"],
    looks_by_frame: Float[np.ndarray, " frame"],
    looks_by_bin: Float[np.ndarray, " bin"],
    snr: Float[np.ndarray, " frame"],
    temper: float,
    chances: Float[np.ndarray, " move"],
) -> Float[np.ndarray, "frame bin"]:
    """The odds in every cell.

    A cell's `power` sums as many unit exponentials as its two `looks` multiply to, and its Bayes factor is that
    of `line_log_factor` for each. Lines are born only in bins that have looks. `temper` discounts each cell for
    what it shares with the overlapping frames.
    """
    birth = (looks_by_bin > 0).astype(np.float32)
    slope, at_zero = (temper * snr / (1 + snr))[:, None], (temper * np.log1p(snr) * looks_by_frame)[:, None]
    # A line may have begun before the first frame. That weighs as much as some of the births that follow.
    odds, survivors = np.empty_like(power), min(len(power) / 2, 20) * birth
    death = np.full(2 * _NEARBY + 1, _DEATH, np.float32)
    step = max(1, _CACHED_CELLS // len(birth))
    for first in range(0, len(power), step):
        part = slice(first, first + step)
        factors = np.multiply(power[part], birth, out=odds[part])
        factors *= slope[part]
        factors -= at_zero[part] * looks_by_bin
        np.exp(np.minimum(factors, _MOST_NATS, out=factors), out=factors)
        with _STEPPING:
            for row in factors:
                row *= np.correlate(survivors, chances, "same") + birth
                survivors = row / (np.correlate(row, death, "same") + 1) if row.max() * _DEATH > 1e-3 else row
    return odds


@dataclass(frozen=True)
class Path:
    first_frame: int
    bins: np.ndarray
    gains: np.ndarray  # the log odds that each frame added, as if there were no death


def trace_paths(odds: Float[np.ndarray, "frame bin"], chances: np.ndarray, least_nats: float) -> Iterator[Path]:
    """Follow each peak whose log odds pass `least_nats` back to its birth, or to a path that it branched from."""
    least = np.float32(min(np.exp(least_nats) * _NOISE_ODDS / (2 * _NEARBY + 1), 0.05 / _DEATH))
    flat, width = odds.ravel(), odds.shape[1]
    moves = np.arange(-REACH, REACH + 1)
    cells = np.flatnonzero(flat > least)
    for move in (1, -1, 2, -2, 3, -3):
        cells = cells[flat[cells] >= flat.take(cells + move, mode="clip")]
    if not len(cells):
        return
    # All frames step back at once, so the loop lasts only as long as a path takes to rise from the noise.
    seen, steps = np.zeros(len(flat), bool), []
    while len(cells):
        seen[cells] = True
        options = flat.take(cells[:, None] + (moves - width), mode="clip") * chances
        born = (cells < width + REACH) | (options.sum(axis=1) < _NOISE_ODDS / (2 * _NEARBY + 1))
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
        columns = np.clip(bins[:, None] + np.arange(-_NEARBY, _NEARBY + 1), 0, width - 1)
        return np.maximum(odds[frames[:, None], columns].sum(axis=1, dtype=float), _NOISE_ODDS)

    def surviving(total: np.ndarray) -> np.ndarray:
        return np.log(total / (1 + _DEATH * total))

    # Summing over the nearby bins makes the gains independent of the exact path.
    total = nearby(frames, bins)
    before = np.roll(surviving(total), 1)
    inherited = nearby(frames[starts] - 1, bins[starts])
    before[starts] = surviving(np.where(frames[starts] > 0, inherited, _NOISE_ODDS))
    gains = np.log(total) - before
    # A twig beside a longer path shares its gains, and is no line of its own.
    promising = np.add.reduceat(np.maximum(gains, 0) * ~shadowed, starts) > least_nats
    for start, stop in np.column_stack([starts, [*starts[1:], len(labels)]])[promising]:
        yield Path(int(frames[start]), bins[start:stop], gains[start:stop])
