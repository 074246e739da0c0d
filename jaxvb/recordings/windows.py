"""Single-window detectors on recordings: each scores the whitened sound, one window at a time."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy.ndimage import find_objects, label, maximum_filter, maximum_filter1d

from jaxvb.detectors.base import Detector
from jaxvb.detectors.registry import make_detector
from jaxvb.errors import InputError
from jaxvb.inference.tracking.tracks import LONGEST_GAP_S, Track, measure
from jaxvb.model.noise import white_noise
from jaxvb.model.scene import Scene, make_scene
from jaxvb.numerics.tails import tail_level
from jaxvb.recordings.files.stretches import sound_of
from jaxvb.recordings.options import Options
from jaxvb.recordings.segments import OVERLAP_S, SEGMENT_S
from jaxvb.signal.spectra import BINS_PER_HZ, Grid, short_spectra, synthesise
from jaxvb.signal.streams import limit_peaks
from jaxvb.signal.whitening import Whitened, whiten

_CEILING = 300.0
_CALIBRATION_WINDOWS = 4000
_STRAY_PEAKS = 0.003  # the chance that noise adds a line to a window that has already raised an alarm


@dataclass(frozen=True)
class WindowSearch:
    detector: Detector
    searched: np.ndarray
    threshold: float

    @classmethod
    def make(
        cls,
        options: Options,
        scene: Scene | None,
        grid: Grid,
        searched: np.ndarray,
        channels: int,
        alarms_per_hour: float,
    ) -> "WindowSearch":
        """The detector for whitened sound, with its threshold from simulated noise that took the same route."""
        low_hz, high_hz = grid.frequencies_hz()[searched][[0, -1]].tolist()
        if low_hz <= 0:
            raise InputError(f"{options.detector} searches only frequencies above 0; give a --band of those")
        if scene is None:
            rate_hz = 2 * scipy.fft.next_fast_len(math.ceil(high_hz) + 16, True)
            scene = make_scene(rate_hz=rate_hz, samples=rate_hz, band_hz=(low_hz, high_hz))
        elif not scene.dictionary.low_hz - 1 <= low_hz <= high_hz <= scene.dictionary.high_hz + 1:
            raise InputError(f"the band from {low_hz:g} to {high_hz:g} Hz is wider than the scene's; narrow it")
        if scene.sampling.rate_hz % 1 or scene.sampling.duration_s > OVERLAP_S:
            raise InputError(f"the scene needs a whole number as its rate, and windows of {OVERLAP_S} s at most")
        if scene.receivers not in (1, channels):
            raise InputError(f"the scene has {scene.receivers} receivers, but {channels} channels are analysed")
        cue = {"cued": True} if options.cued else {}
        search = cls(make_detector(options.detector, scene.replace(noise=white_noise()), **cue), searched, 0.0)

        generator, scores = np.random.default_rng(0), np.zeros(0)
        while len(scores) < _CALIBRATION_WINDOWS / max(1, scene.sampling.duration_s):
            noise = generator.standard_normal((SEGMENT_S * grid.width_hz, 2 * scene.receivers), np.float32)
            sound = sound_of(noise.view(np.complex64), grid.width_hz)
            whitened = whiten(short_spectra(sound, 0, SEGMENT_S, Grid(-grid.width_hz // 2, grid.width_hz)))
            scores = np.append(scores, search.scores(replace(whitened, grid=grid))[1:-1])
        probability = alarms_per_hour * scene.sampling.duration_s / 3600 * scene.receivers / channels
        return replace(search, threshold=tail_level(scores, probability * len(scores)))

    def scores(self, whitened: Whitened) -> np.ndarray:
        """For each window, the highest score of any channel; -inf where there is no usable sound."""
        scene = self.detector.scene
        rate_hz, length = int(scene.sampling.rate_hz), scene.sampling.samples
        bins = np.flatnonzero(self.searched) + whitened.grid.first_hz * BINS_PER_HZ
        cells = np.zeros((1, whitened.cells.shape[1], BINS_PER_HZ * rate_hz), np.complex64)
        streams = []
        for channel in limit_peaks(whitened, _CEILING):
            cells[0][:, bins % cells.shape[-1]] = channel[:, self.searched]
            streams.append(2 * synthesise(cells)[0].real if scene.sampling.real else synthesise(cells)[0])
        count = len(streams[0]) // length
        if count == 0:
            raise InputError(f"A recording is shorter than the scene's window of {length / rate_hz:g} s; shorten that.")
        windows = np.stack([stream[: count * length].reshape(count, length) for stream in streams], axis=1)
        live = whitened.coverage[:, ((np.arange(count) + 0.5) * length / rate_hz).astype(int)].T > 0
        live = np.asarray(live.all(axis=1)) if scene.receivers > 1 else live
        scores = np.full(live.shape, -np.inf)
        scores[live] = self.detector.score(windows[live])
        return scores.reshape(count, -1).max(axis=1)

    def search(self, whitened: Whitened, raised_by: float, new_s: int) -> tuple[list[Track], np.ndarray]:
        """The lines of the windows that raise an alarm, and the margins of the scores from `new_s` on."""
        duration_s = self.detector.scene.sampling.duration_s
        scores = self.scores(whitened)
        margins = (scores - self.threshold)[int(new_s / duration_s) :]
        alarms = np.zeros(whitened.power.shape)
        peaks = np.zeros(whitened.power.shape, bool)
        frequencies_hz = whitened.grid.frequencies_hz()
        least = math.log(self.searched.sum() / _STRAY_PEAKS)
        for window in np.flatnonzero(scores > self.threshold + raised_by):
            frames = slice(int(window * duration_s), math.ceil((window + 1) * duration_s) + 1)
            power = whitened.power[frames].mean(axis=0)
            # A sidelobe is weaker than its neighbour on the line's side, however far from the line it is.
            power = np.where(self.searched & (power >= maximum_filter1d(power, 5)), power, 0)
            chosen = power >= max(min(least / 1.4, power.max()), 1e-6)
            peaks[frames, chosen], alarms[frames, chosen] = True, scores[window] - self.threshold
        regions, _ = label(maximum_filter(peaks, (LONGEST_GAP_S, 2)), np.ones((3, 3)))
        tracks = []
        for number, box in enumerate(find_objects(regions), 1):
            power = whitened.power[box] * (peaks[box] & (regions[box] == number))
            rows = np.flatnonzero(power.any(axis=1))
            if len(rows):
                columns = power[rows].argmax(axis=1)
                seconds = np.arange(rows[0], rows[-1] + 1)
                path_hz = np.interp(seconds, rows, frequencies_hz[box[1]][columns])
                score = float(alarms[box][rows, columns].max())
                tracks.append(measure(whitened, seconds + box[0].start, path_hz, score, duration_s))
        return tracks, margins[np.isfinite(margins)]
