"""From blocks of samples of any type, gain and offset, to single precision in one unit."""

import math

import numpy as np

from jaxvb.signal.screening import Fault, screen

_WIDEST_RANGE = 1e30  # of one tick over another: beyond it, single precision cannot hold both


def sample_unit(dtype: np.dtype) -> float:
    """One count as a share of full scale, which is 1 for floats and the whole range of an integer type."""
    return 2.0 ** (1 - 8 * dtype.itemsize) if dtype.kind in "iu" else 1.0


class Conditioner:
    """Takes the blocks of one span in order. The first usable sound sets the unit, and each channel's offset.

    Both come off in the samples' own precision, so that a faint signal on a large offset loses nothing.
    """

    def __init__(self, channels: int, is_complex: bool) -> None:
        self.channels, self.parts = channels, 1 + is_complex
        self.unit = 0.0  # as a share of full scale
        self.offsets = np.full(channels * self.parts, np.nan)  # likewise

    def __call__(self, block: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The block [time, channel], silent where it has faults, and the `Fault` of each [channel, tick]."""
        samples, block_unit = np.ma.getdata(block), sample_unit(block.dtype)
        columns = [
            np.ascontiguousarray(part)
            for channel in samples.T
            for part in ((channel.real, channel.imag) if self.parts == 2 else (channel,))
        ]
        found = [screen(column, edges, self.channels) for column in columns]
        faults, ranges, gains = (np.stack(values) for values in zip(*found, strict=True))
        if self.parts == 2:
            faults = _complex_faults(faults[0::2], faults[1::2]).repeat(2, axis=0)
        if np.ma.is_masked(block):
            damaged = np.logical_or.reduceat(np.ma.getmaskarray(block), edges[:-1]).T
            faults[damaged.repeat(self.parts, axis=0)] = Fault.UNREADABLE
        ranges *= block_unit
        sounding = (faults == Fault.NONE) & (ranges > 0)
        if not self.unit and sounding.any():
            # A power of two changes no digit. Where it can be, it is the block's own, which needs no arithmetic.
            typical = float(np.median(ranges[sounding]))
            self.unit = block_unit if 1e-9 < typical / block_unit < 1e9 else 2.0 ** (math.frexp(typical)[1] - 1)
        beyond = sounding & ((ranges > self.unit * _WIDEST_RANGE) | (ranges < self.unit / _WIDEST_RANGE))
        faults[beyond.reshape(self.channels, self.parts, -1).any(axis=1).repeat(self.parts, axis=0)] = Fault.NON_FINITE

        result = np.empty((len(samples), len(columns)), np.float32)
        for index, column in enumerate(columns):
            self._convert(index, column, edges, faults[index] == Fault.NONE, gains[index], result[:, index])
        return result.view(np.complex64) if self.parts == 2 else result, faults[:: self.parts]

    def _convert(
        self, index: int, column: np.ndarray, edges: np.ndarray, usable: np.ndarray, gains: np.ndarray, out: np.ndarray
    ) -> None:
        if not usable.any():
            out[:] = 0
            return
        block_unit = sample_unit(column.dtype)
        if np.isnan(self.offsets[index]):
            # One of the samples themselves, so that taking it off rounds nothing.
            ticks = np.flatnonzero(usable)
            picks = np.sort(column[edges[ticks, None] + np.diff(edges)[ticks, None] * np.arange(16) // 16], axis=None)
            self.offsets[index] = float(picks[len(picks) // 2]) * block_unit
        offset = np.result_type(column.dtype, np.float32).type(self.offsets[index] / block_unit)
        scale = block_unit / (self.unit or block_unit)
        with np.errstate(over="ignore", invalid="ignore"):  # only in ticks with faults
            if scale == 1 and offset.dtype == out.dtype:
                out[:] = column
                out -= offset
            else:
                np.multiply(column - offset, np.float64(scale), out=out)
        for tick in np.flatnonzero(~usable | (gains != 1)):
            part = out[edges[tick] : edges[tick + 1]]
            part[:] = part * gains[tick] if usable[tick] else 0


def _complex_faults(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """One part of complex samples may be silent alone."""
    alone = (real == Fault.DROPOUT) != (imaginary == Fault.DROPOUT)
    return np.maximum(*(np.where(alone & (part == Fault.DROPOUT), 0, part) for part in (real, imaginary)))
