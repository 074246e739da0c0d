"""Harmonic families on a grid of frequencies: which fundamentals there are, and the sums over their members.

Lines more than a bin or two apart are nearly orthogonal, so a family's log factor is the sum of its members'.
Frequencies count in steps of the grid, from 0 Hz.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxvb.numerics.arrays import Array, library

_CACHED_COMBS = 3000


@dataclass(frozen=True)
class Block:
    """The fundamentals whose last member is harmonic `order`, spaced so that it moves one step at a time."""

    order: int
    fundamentals: Float[np.ndarray, " fundamental"]

    def points(self, first_step: int, first_harmonic: int = 1) -> Int[np.ndarray, "harmonic fundamental"]:
        """Each member's place in a grid that starts at `first_step`. It is negative below the grid."""
        harmonics = np.arange(first_harmonic, self.order + 1)
        return np.rint(np.outer(harmonics, self.fundamentals)).astype(np.int32) - np.int32(first_step)


def family_blocks(first_step: int, last_step: int, lowest: int, most: int, fewest: int = 2) -> list[Block]:
    """All fundamentals from `lowest` that have `fewest` harmonics below the grid's top, and two inside the grid.

    A family holds all of its harmonics below the top, or the first `most`. The blocks come by rising order.
    """
    orders = range(fewest, min(most, last_step // lowest) + 1)
    blocks = []
    for order in orders:
        start = lowest * order if order == orders[-1] else last_step * order // (order + 1) + 1
        start = max(start, math.ceil(first_step * order / (order - 1)))
        blocks.append(Block(order, np.arange(start, last_step + 1) / order))
    return blocks


def sums_by_order(factors: Float[Array, "point ..."], points: Int[Array, "harmonic fundamental"]) -> Iterator[Array]:
    """The log factors of the families of the first 1, 2, ... members. For JAX arrays."""
    return itertools.accumulate(_members(factors, row) for row in points)


def _members(factors: Float[Array, "point ..."], points: Int[Array, " fundamental"]) -> Array:
    return factors.at[points].get(mode="promise_in_bounds", wrap_negative_indices=False)


@dataclass(frozen=True, eq=False)
class Combs:
    """Families of any size, whose members may lie below the grid. Each run of blocks rises in frequency."""

    first_step: int
    size: int  # of the grid
    runs: tuple[tuple[Block, ...], ...]

    @classmethod
    def of(cls, first_step: int, size: int, lowest: int, orders: Sequence[int]) -> "Combs":
        """One run for each of the rising `orders`, without the families that the one before holds whole.

        The first has none with under a quarter of its harmonics below the grid's top.
        """
        last_step, runs = first_step + size - 1, []
        for before, order in itertools.pairwise([max(1, orders[0] // 4), *orders]):
            blocks = family_blocks(first_step, last_step, lowest, order, before + 1)
            runs.append(tuple(block for block in reversed(blocks) if len(block.fundamentals)))
        return cls(first_step, size, tuple(filter(None, runs)))

    @cached_property
    def fundamentals(self) -> Float[np.ndarray, " comb"]:
        return np.concatenate([np.zeros(0), *(block.fundamentals for run in self.runs for block in run)])

    @cached_property
    def run_edges(self) -> np.ndarray:
        return np.cumsum([0, *(sum(len(block.fundamentals) for block in run) for run in self.runs)])

    def order(self, comb: int) -> int:
        """The most harmonics of the run that holds this comb."""
        return self.runs[np.searchsorted(self.run_edges, comb, "right") - 1][0].order

    def _points(self, block: Block) -> Int[np.ndarray, "harmonic fundamental"]:
        """Members below the grid get the place after its end, where the factors are 0."""
        points = block.points(self.first_step, max(1, int(self.first_step / block.fundamentals[-1])))
        return np.where(points < 0, np.int32(self.size), points)

    @cached_property
    def matrices(self) -> list[Any]:
        """The members as sparse matrices, which SciPy sums five times as fast as NumPy gathers them.

        Each holds so few combs that their sums stay in the cache, and all share one array of ones.
        """
        import scipy.sparse

        tables = [self._points(block).T for run in self.runs for block in run]
        columns = np.concatenate([table[table < self.size] for table in tables])
        starts = np.append(0, np.cumsum(np.concatenate([(table < self.size).sum(axis=1) for table in tables])))
        pieces = [starts[first : first + _CACHED_COMBS + 1] for first in range(0, len(starts) - 1, _CACHED_COMBS)]
        ones, matrices = np.ones(max(piece[-1] - piece[0] for piece in pieces), np.float32), []
        for piece in pieces:
            parts = ones[: piece[-1] - piece[0]], columns[piece[0] : piece[-1]], (piece - piece[0]).astype(np.int32)
            matrices.append(scipy.sparse.csr_array(parts, shape=(len(piece) - 1, self.size)))
            matrices[-1].data = parts[0]  # which SciPy may have copied
        return matrices

    def tables(self) -> list[Int[np.ndarray, "harmonic comb"]]:
        """The members as a few dense tables, for JAX. Blocks within an octave of order share one."""
        tables = []
        for run in self.runs:
            for _, blocks in itertools.groupby(run, lambda block: (block.order - 1).bit_length()):
                parts = [self._points(block) for block in blocks]
                rows = max(map(len, parts))
                padded = [np.pad(part, ((0, rows - len(part)), (0, 0)), constant_values=self.size) for part in parts]
                tables.append(np.hstack(padded))
        return tables


def comb_sums(factors: Float[Array, "block point"], members: Any) -> Float[Array, "block comb"]:
    """Each comb's log factor. `members` are the `matrices` of the `Combs` for NumPy, and their `tables` for JAX."""
    xp = library(factors)
    if xp is np:
        rows = np.ascontiguousarray(factors.T)
        sums = np.empty((len(factors), sum(matrix.shape[0] for matrix in members)), factors.dtype)
        for number, matrix in enumerate(members):
            sums[:, number * _CACHED_COMBS : (number + 1) * _CACHED_COMBS] = (matrix @ rows).T
        return sums
    import jax

    rows = xp.pad(factors.T, ((0, 1), (0, 0)))

    def total(table: Array) -> Array:
        first = _members(rows, table[0])
        return jax.lax.scan(lambda so_far, points: (so_far + _members(rows, points), None), first, table[1:])[0]

    return xp.concatenate([total(table) for table in members]).T
