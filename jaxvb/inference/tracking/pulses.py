"""Telling a line from a tooth in the spectrum of regular pings or clicks."""

import itertools
import math
from collections import defaultdict
from functools import cached_property

import numpy as np
import scipy.fft
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

from jaxvb.inference.tracking.tracks import Track
from jaxvb.signal.spectra import BINS_PER_HZ, synthesise
from jaxvb.signal.statistics import LOUD, SIGNIFICANT
from jaxvb.signal.whitening import Whitened

RATES_HZ = 0.09, 5.5  # of pulses. Faster ones are the harmonics of a machine
_BLOCK_S = 32  # three periods of the slowest
_TEETH = np.r_[-6:0, 1:7]  # the neighbours that are compared with a line
_STRIPS_HZ = 16, 64  # a ping stands out best in a band about as wide as itself
_MANY_BLOCKS = 4
_TOOTH_BINS = 3  # the main lobe of an untapered block
_SURE = 4.5  # standard errors, which noise reaches at one of the 2000 spacings in under 1% of tests
_TRIED_SPACINGS = 8  # the true one's multiples fit as well
_KNOWN_LINES = 3  # one in a thousand of a shaft's harmonics has neighbours in step by chance
_LOUD_INSTANT = 8.0  # times the median of its seconds: 0.4% of Gaussian noise


class Pulses:
    def __init__(self, whitened: Whitened) -> None:
        self.whitened = whitened
        self.block_s = min(_BLOCK_S, whitened.power.shape[0] - 1)
        self.spectra: dict[tuple[int, bool], np.ndarray] = {}
        self.seen: dict[int, float] = defaultdict(float)  # for each spacing, the lines in step less those not

    def _spectra(self, channel: int, with_clicks: bool) -> np.ndarray:
        """[block, bin]: fine enough to part the teeth, and padded to twice the length."""
        whitened = self.whitened
        key = channel, with_clicks
        if key not in self.spectra:
            cells = whitened.cells[channel] + whitened.clicks[channel] if with_clicks else whitened.cells[channel]
            stream, length = synthesise(cells[None])[0], self.block_s * whitened.grid.width_hz
            blocks = np.pad(stream, (0, -len(stream) % length)).reshape(-1, length)
            # Phases count from the block's centre, so that they hold wherever a tooth lies between two bins.
            turns = np.tile(np.array([1, 1j, -1, -1j], np.complex64), length // 2) / np.float32(length**0.5)
            self.spectra[key] = scipy.fft.fft(blocks, 2 * length) * turns
        return self.spectra[key]

    @cached_property
    def _spacings(self) -> np.ndarray:
        """In bins, such that the furthest tooth moves by one at a time. Closer teeth than 4 bins are not resolved."""
        per_hz = 2 * self.block_s
        return np.arange(max(RATES_HZ[0] * per_hz, 4), RATES_HZ[1] * per_hz, 1 / _TEETH.max())

    def are_teeth(self, track: Track, ratios: np.ndarray) -> bool:
        """Whether a source's lines, at these `ratios` to one track, have evenly spaced neighbours nearly as strong.

        A slow shaft's harmonics have such neighbours too, but only a pulse's advance evenly in phase. The sound is
        tried with its clicks too, since what a cut leaves of their teeth is uneven.
        """
        kinds = (False, True) if track.channel in self.whitened.clicks else (False,)
        blocks = math.ceil((self.whitened.power.shape[0] - 1) / self.block_s)
        start = min(track.start_s // self.block_s, blocks - 1)
        spans = [slice(start, max(start + 1, round(track.stop_s / self.block_s)))]
        # Faint teeth pass only in their luckiest minutes, and show best in all of the sound.
        spans += [slice(0, blocks)] * (2 * (spans[0].stop - start) <= blocks)
        trials = itertools.product(spans, kinds) if len(self._spacings) else ()
        return any(self._have_teeth(track, ratios, during, with_clicks) for during, with_clicks in trials)

    def _have_teeth(self, track: Track, ratios: np.ndarray, during: slice, with_clicks: bool) -> bool:
        per_hz, rows = 2 * self.block_s, np.arange(len(ratios))[:, None]
        centres = np.rint((ratios * np.median(track.frequency_hz) - self.whitened.grid.first_hz) * per_hz).astype(int)

        def strips(with_clicks: bool, centres: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
            bins = centres[:, None] + np.arange(-reach, reach + 1)
            values = self._spectra(track.channel, with_clicks)[during].take(bins, axis=1, mode="wrap")
            power = np.square(np.abs(values))
            levels = power.mean(axis=(1, 2), keepdims=True) + np.float32(1e-6)  # or one loud click's block would be all
            return values / np.sqrt(levels), (power / levels).mean(axis=0)

        near = math.ceil(per_hz / 2 / max(track.coherence_s, 2))
        reach = math.ceil(self._spacings[-1] * (_TEETH.max() + 0.5))
        values, power = strips(with_clicks, centres + strips(False, centres, near)[1].argmax(axis=1) - near, reach)
        noise = max(np.median(power) / (1 - 1 / (3 * len(values))), 1e-6)  # the median of a mean is a little lower
        own = max(power[:, reach].mean() - noise, 0)
        places = reach + np.rint(np.outer(self._spacings, _TEETH)).astype(int)
        # No few loud neighbours can stand in for the rest.
        teeth = np.minimum(power, LOUD * noise + 1.5 * own).mean(axis=0)[places].mean(axis=1) - noise
        error = noise / math.sqrt(len(_TEETH) * len(ratios) * len(values))
        few = len(values) < _MANY_BLOCKS  # the fringes of stray clicks differ from block to block
        if with_clicks and few:  # n regular clicks make teeth about n times their mean, and a few strays under 4 times
            teeth[teeth < 2 * LOUD * noise] = 0

        def stands_out(index: int) -> bool:
            """From what lies between the teeth. A line between loud teeth has only their sidelobes."""
            shifts = np.arange(-(half := int(self._spacings[index] / 2)), half + 1)
            each = power.mean(axis=0)[places[index] + shifts[:, None]] - noise
            heights, odd = each.mean(axis=1), each[half, _TEETH % 2 == 1].mean()  # a faster comb lacks the odd ones
            # Two stray clicks make fringes, which stay over half their height for a third of the way. Teeth are narrow.
            narrow = np.count_nonzero(heights > heights[half] / 2) <= max(_TOOTH_BINS, len(shifts) / 5)
            highest = heights[half] > max(heights.max() / 2, LOUD * np.median(heights))
            return bool(highest and (narrow or not few) and odd > heights[half] / 2)

        # A rate that is known needs no search, and so less proof.
        known = (
            index for index in self.seen if sum(self.seen.get(index + near, 0) for near in (-1, 0, 1)) >= _KNOWN_LINES
        )
        if any(teeth[index] > max(own / 8, SIGNIFICANT * error) and stands_out(index) for index in known):
            return True
        # A line's own width and wander give it closer neighbours than this.
        teeth[self._spacings * _TEETH.max() / 2 < (np.ptp(track.frequency_hz) + track.width_hz) * per_hz] = 0
        teeth[teeth < maximum_filter1d(teeth, len(_TEETH) + 1)] = 0  # a near miss meets only the inner teeth
        for index in np.argsort(-teeth)[:_TRIED_SPACINGS]:
            if teeth[index] < max(own / 4, _SURE * error):
                break
            comb = values[:, rows, np.insert(places[index], len(_TEETH) // 2, reach)]
            if stands_out(index):
                in_step = _in_step(comb, noise)
                self.seen[int(index)] += len(ratios) * (1 if in_step else -0.5)
                if in_step:
                    return True
        return False

    def are_instants(self, track: Track) -> bool:
        """Whether a line goes when the loud instants around it are cut out."""
        strips_hz = (width for width in _STRIPS_HZ if track.width_hz < width / 2 < abs(track.frequency_hz[0]))
        return any(self._goes(track, strip_hz) for strip_hz in strips_hz)

    def _goes(self, track: Track, strip_hz: int) -> bool:
        whitened, size = self.whitened, strip_hz * BINS_PER_HZ
        centre = int(whitened.grid.nearest_bin(np.median(track.frequency_hz)))
        first = min(max(centre - size // 2, 0) // 2 * 2, whitened.power.shape[1] - size)
        where = track.channel, slice(track.start_s, track.stop_s), slice(first, first + size)
        # The floor follows a ping's spectrum and its seconds, and dividing by that has smeared it.
        floor = whitened.floor[where]
        cells = whitened.cells[where] * np.sqrt(floor / floor.max())
        if len(cells) < 3:
            return False
        stream = synthesise(cells[None])[0]
        power = np.square(np.abs(stream))
        usual = maximum_filter1d(np.median(power.reshape(-1, strip_hz), axis=1), 3)
        usual = np.repeat(median_filter(usual, 5, mode="nearest"), strip_hz) + np.float32(1e-30)
        if np.median(usual) > LOUD * (floor / floor.max()).mean():
            return False  # pulses leave only noise between them, where loud lines that beat do not
        loud = maximum_filter1d(power > _LOUD_INSTANT * usual, 3)
        stream, power = stream / np.sqrt(usual), power / usual
        if power[loud].sum() < 0.1 * power.sum():  # Gaussian noise has 4% there
            return False
        offsets_hz = track.frequency_hz - whitened.grid.first_hz - first / BINS_PER_HZ
        path_hz = np.interp(np.arange(len(stream)) / strip_hz, np.arange(len(cells)), offsets_hz)
        line = stream * np.exp(-2j * np.pi * np.cumsum(path_hz) / strip_hz)
        length = max(
            1, round(strip_hz * (1 / track.width_hz if track.width_hz > 1 else min(track.coherence_s, len(cells) / 2)))
        )

        def excess(samples: np.ndarray) -> float:
            coherent = np.square(np.abs(uniform_filter1d(samples, length, mode="constant"))).mean()
            return float(coherent - np.median(power) / length)

        # A line that goes on through the cuts keeps the square of the share that they leave. A quarter of that is gone.
        return excess(line * ~loud) < 0.25 * (1 - loud.mean()) ** 2 * excess(line)


def _in_step(teeth: np.ndarray, noise: float) -> bool:
    """For [block, line, tooth]: whether each tooth leads the one before by the same angle."""
    steps = teeth[..., 1:] * teeth[..., :-1].conj()
    pairs = steps.shape[-1] * (steps.shape[-1] - 1)
    coherent = (np.square(np.abs(steps.sum(axis=-1))) - np.square(np.abs(steps)).sum(axis=-1)).mean() / pairs
    # Loud teeth may be uneven, and change sign at the nulls of the pulse's spectrum. Then their angles alone tell.
    aligned = np.abs(np.exp(2j * np.angle(steps)).mean(axis=-1)).mean()
    # Pulses give 1 for each measure. With random phases, the first is 0 ± 0.1 and the second 0.26 ± 0.13.
    return bool(coherent > 0.75 * (np.square(np.abs(teeth)).mean() - noise) ** 2 or aligned > 0.85)
