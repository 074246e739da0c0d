"""The hypotheses that track-before-detect mixes: how long a line stays coherent, and whether it has harmonics."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
from jaxtyping import Complex, Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxvb.recordings.segments import SEGMENT_S
from jaxvb.signal.spectra import Grid

TEMPER = 0.7  # frames overlap by half, so each brings about this share of new evidence
_LOWEST_FUNDAMENTAL_HZ = 4.0


@dataclass(frozen=True)
class Bank:
    """Untapered frames of `coherence_s`, overlapped by half and padded to twice their length.

    In noise, lines whose log odds pass `offset + scale * x` come at exp(-x) per hour and per Hz. Those two are
    fitted by `experiments/recordings.py tails`. `share` is the bank's part of the false alarms.
    """

    coherence_s: int
    harmonics: int
    snr: float  # of one line in one frame
    wander_bins: float  # from frame to frame, at the top harmonic
    share: float
    offset: float
    scale: float

    @property
    def hop_s(self) -> float:
        return self.coherence_s / 2

    @property
    def bins_per_hz(self) -> int:
        return 2 * self.coherence_s

    def evidence(self, log_odds: float) -> float:
        return (log_odds - self.offset) / self.scale + math.log(self.share)

    def log_odds(self, evidence: float) -> float:
        return self.offset + self.scale * (evidence - math.log(self.share))


BANKS = (
    Bank(1, 1, 3.5, 1.4, 0.01, 3.70, 1.11),
    Bank(2, 1, 1.35, 1.2, 0.3, 5.00, 1.03),
    Bank(6, 1, 2.2, 1.1, 0.33, 4.93, 1.09),
    Bank(20, 1, 7.0, 0.9, 0.02, 4.28, 1.15),
    Bank(64, 1, 20.0, 0.5, 0.05, 3.59, 1.18),
    Bank(3, 4, 0.7, 1.5, 0.42, 6.04, 1.07),
    Bank(20, 4, 3.5, 1.3, 0.02, 3.80, 1.21),
)


def extra_evidence(independent_channels: float, duration_s: int) -> float:
    """The nats that restore the false-alarm rate, since the banks' tails are fitted to one channel of steady noise.

    A sum over channels has a lighter tail, and a short clip leaves noise less time to build a path. In a long
    recording, the joins of segments and a changing floor add false alarms.
    """
    return 0.3 * math.log(independent_channels) + 0.45 - 0.75 * (duration_s / SEGMENT_S) ** 0.77


@dataclass(frozen=True)
class Spectrogram:
    """Frame i is centred on `i * coherence_s / 2`."""

    power: Float[np.ndarray, "frame bin"]  # summed over channels; in noise, 1 for each look
    looks: Float[np.ndarray, " frame"]
    coverage: Float[np.ndarray, " frame"]


def spectrogram(
    streams: Complex[np.ndarray, "channel time"], coverage: Float[np.ndarray, "channel second"], coherence_s: int
) -> Spectrogram:
    """`coverage` is the noise power of the streams at each whole second, from the first to the last."""
    seconds = coverage.shape[1] - 1
    length = coherence_s * streams.shape[1] // seconds
    count = math.ceil(2 * seconds / coherence_s) + 1
    centres_s = np.arange(count) * coherence_s / 2
    totals = np.pad(np.cumsum(coverage[:, 1:] + coverage[:, :-1], axis=1) / 2, ((0, 0), (1, 0)))
    ends = [
        np.interp(centres_s + coherence_s * side, np.arange(seconds + 1), total)
        for total in totals
        for side in (-0.5, 0.5)
    ]
    shares = (np.array(ends[1::2]) - ends[::2]) / coherence_s
    best = shares.max(axis=0)
    # A nearly empty frame is not scaled up in full, since its share is only known roughly.
    divisor = np.maximum(best, min(0.5, 1.5 / coherence_s))
    gain = (1 / (length * divisor)).astype(np.float32)[:, None]

    power = np.zeros((len(centres_s), 2 * length), np.float32)
    step = max(1, 2**16 // length)
    for stream in streams:
        padded = np.pad(stream, (length // 2, count * length // 2 - len(stream)))
        frames = sliding_window_view(padded, length)[:: length // 2]
        for first in range(0, count, step):
            part = slice(first, first + step)
            magnitude = np.abs(scipy.fft.fft(frames[part], 2 * length))
            magnitude *= magnitude
            magnitude *= gain[part]
            power[part] += magnitude
    return Spectrogram(power, (shares.sum(axis=0) / divisor).astype(np.float32), best.astype(np.float32))


def harmonic_bins(bank: Bank, grid: Grid) -> np.ndarray:
    """[harmonic, bin]: where each harmonic lies when the top one is in that bin, or -1 outside the grid."""
    first = grid.first_hz * bank.bins_per_hz
    top = first + np.arange(grid.width_hz * bank.bins_per_hz)
    bins = np.rint(top * (np.arange(1, bank.harmonics + 1)[:, None] / bank.harmonics)).astype(int) - first
    distinct = top >= _LOWEST_FUNDAMENTAL_HZ * bank.harmonics * bank.bins_per_hz
    return np.where((bins >= 0) & distinct, bins, -1)
