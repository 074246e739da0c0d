"""What to search in a kind of sound, and the analysis of one segment of it."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxvb.errors import InputError, check_limit
from jaxvb.inference.tracking.numbering import number_harmonics
from jaxvb.inference.tracking.search import search
from jaxvb.inference.tracking.tracks import Track, snapshots
from jaxvb.recordings.options import DEFAULT_BAND_HZ, Options
from jaxvb.recordings.results.overview import Raster
from jaxvb.recordings.segments import Findings, Span
from jaxvb.runtime.settings import validate
from jaxvb.signal.screening import TICKS_PER_S, Fault
from jaxvb.signal.spectra import BINS_PER_HZ, Grid, Sound, short_spectra
from jaxvb.signal.whitening import Whitened, whiten

if TYPE_CHECKING:
    from jaxvb.model.scene import Scene
    from jaxvb.recordings.windows import WindowSearch

MAX_BAND_HZ = 500_000
_WIDEST_PART_HZ = 2020  # wider bands are searched in parts, to bound memory
_CUE_CONTEXT_HZ = 25

Band = tuple[float, float]


@dataclass(frozen=True)
class Request:
    """The user's settings, with the scene and the geometry loaded."""

    options: Options
    scene: "Scene | None"
    positions_m: np.ndarray | None
    cues: tuple[Band, ...]
    lists_chosen_only: bool = False  # the geometry leaves out other channels, whose rows are zero or absent

    @classmethod
    def of(cls, scene: Any, geometry: Any, values: dict[str, Any]) -> "Request":
        options = validate(Options, values, "Cannot search")
        cues = [(cue - options.cue_width_hz, cue + options.cue_width_hz) for cue in options.cues_hz]
        for cue in options.cues_hz:
            if options.band_hz and not options.band_hz[0] <= cue <= options.band_hz[1]:
                raise InputError(f"The cue at {cue:g} Hz is outside the band; widen the band, or leave it out.")
        if not options.tracks_before_detecting:
            from jaxvb.detectors.registry import detector_class

            detector_class(options.detector, {"cued": True} if options.cued else {})
        if isinstance(scene, str | Path):
            from jaxvb.model.scene_file import load_scene

            scene = load_scene(scene)
        if options.cued:
            from jaxvb.model.signature import Signature

            if scene is None:
                raise InputError("A cued search needs known lines; give them with --cue, or give a --scene.")
            signature = Signature.of_target(scene)
            reaches_hz = np.maximum(signature.reaches_hz, 1.0).tolist()
            cues += [(line - reach, line + reach) for line, reach in zip(signature.lines_hz, reaches_hz, strict=True)]
        if geometry is None and scene is not None and scene.receivers > 1:
            geometry = scene.positions_m
        if geometry is None:
            return cls(options, scene, None, tuple(cues))
        from jaxvb.model.geometry import place_channels

        positions_m, lists_chosen_only = place_channels(geometry, options.channels)
        return cls(options, scene, positions_m, tuple(cues), lists_chosen_only)

    @property
    def record(self) -> dict[str, Any]:
        return self.options.model_dump(mode="json") | {
            "scene": self.scene and self.scene.fingerprint,
            "geometry": None if self.positions_m is None else self.positions_m.tolist(),
        }

    @property
    def asked_band_hz(self) -> Band | None:
        if self.options.band_hz is None and self.scene is not None and not self.options.cues_hz:
            return self.scene.dictionary.low_hz, self.scene.dictionary.high_hz
        return self.options.band_hz

    def band_hz(self, rate_hz: float, is_complex: bool) -> Band:
        """The band to analyse at this rate. Raises `InputError` if none of the request is possible."""
        if self.asked_band_hz is not None:
            low, high = self.asked_band_hz
        elif self.cues:
            low, high = min(self.cues)[0] - _CUE_CONTEXT_HZ, max(top for _, top in self.cues) + _CUE_CONTEXT_HZ
        else:
            high = min(DEFAULT_BAND_HZ[1], 0.475 * rate_hz)
            low = -high if is_complex else DEFAULT_BAND_HZ[0]
        # Complex samples may be labelled from -rate/2 or from 0. Real ones have only their offset below 1 Hz.
        bottom = 1.0 if not is_complex else -rate_hz / 2 if low < 0 else 0.0
        top = bottom + rate_hz if is_complex else rate_hz / 2
        if max(low, bottom) >= min(high, top):
            raise InputError(f"at its rate of {rate_hz:g} Hz it holds nothing from {low:g} to {high:g} Hz")
        return max(low, bottom), min(high, top)

    def searched(self, grid: Grid, band_hz: Band) -> np.ndarray:
        return grid.within((band_hz,)) & grid.within(self.cues or (band_hz,)) & ~grid.within(self.options.exclude_hz)


@dataclass(frozen=True)
class Part:
    band_hz: Band
    grid: Grid
    searched: np.ndarray
    windows: "WindowSearch | None"


@dataclass(frozen=True)
class Plan:
    """The search for all sound of one rate and number of channels."""

    request: Request
    band_hz: Band
    parts: tuple[Part, ...]
    channels: tuple[int, ...]  # of the file, from 1
    threshold: float  # of track-before-detect
    raised_by: float = 0.0  # through calibration

    @classmethod
    def make(cls, request: Request, rate_hz: float, channels: int, is_complex: bool) -> "Plan":
        """Raises `InputError` with the cause if such sound cannot be searched as requested."""
        options, scene = request.options, request.scene
        chosen = options.channels or tuple(range(1, channels + 1))
        if max(chosen) > channels:
            raise InputError(f"it has no channel {max(chosen)}; choose from 1 to {channels}")
        if request.positions_m is not None and not request.lists_chosen_only and len(request.positions_m) != channels:
            raise InputError(
                f"it has {channels} channel{'s' * (channels > 1)}, but the geometry has {len(request.positions_m)} "
                "receivers; give one channel for each, in one file or in files that start together, "
                "or choose them with --channel"
            )
        band_hz = request.band_hz(rate_hz, is_complex)
        check_limit("Hz of band", band_hz[1] - band_hz[0], MAX_BAND_HZ, "narrow it")
        whole = scene is not None and not options.tracks_before_detecting
        widest_hz = max(100, _WIDEST_PART_HZ // math.ceil((len(chosen) + 2) / 4))
        count = 1 if whole else math.ceil((band_hz[1] - band_hz[0]) / widest_hz)
        parts = []
        for band in itertools.pairwise(np.linspace(*band_hz, count + 1).tolist()):
            grid = Grid.around(*band)
            if (searched := request.searched(grid, band)).any():
                parts.append(Part(band, grid, searched, None))
        if not parts:
            raise InputError(
                f"the cues and exclusions leave nothing to search from {band_hz[0]:g} to {band_hz[1]:g} Hz"
            )
        searched_hz = sum(int(part.searched.sum()) for part in parts) / BINS_PER_HZ
        if not options.tracks_before_detecting:
            from jaxvb.recordings.windows import WindowSearch

            rate = options.false_alarms_per_hour / len(parts)
            parts = [
                replace(part, windows=WindowSearch.make(options, scene, part.grid, part.searched, len(chosen), rate))
                for part in parts
            ]
        return cls(request, band_hz, tuple(parts), chosen, math.log(searched_hz / options.false_alarms_per_hour))

    @property
    def working_bytes(self) -> int:
        """Roughly what the analysis of one segment holds at its peak."""
        return max(part.grid.width_hz for part in self.parts) * (130_000 + 50_000 * len(self.channels))

    def analyse(self, sound: Sound, span: Span, raster: Raster | None = None, offset_s: int = 0) -> Findings:
        """`offset_s` is where the stretch starts in the `raster`."""
        new = slice(span.new_s, span.stop_s - span.start_s)
        seconds = offset_s + np.arange(span.start_s + span.new_s, span.stop_s)
        picture = raster.blank(seconds) if raster else np.zeros((0, 1), np.float32)
        tracks: list[Track] = []
        margins = []
        for part in self.parts:
            spectra = short_spectra(sound, span.start_s, span.stop_s, part.grid)
            faults, whitened = spectra.faults[:, span.new_s * TICKS_PER_S :], whiten(spectra)
            del spectra
            found, part_margins = self._search(part, whitened, span.new_s)
            margins.append(part_margins)
            used = min((track.family for track in tracks), default=0)  # each part numbers its combs down from -1
            for track in found:
                track.family += used * bool(track.family)
            if self.request.positions_m is not None:
                for track in found:
                    track.direction = self._direction(whitened, track)
            if raster:
                raster.paint(picture, whitened, new, seconds, part.band_hz)
            tracks += found
        number_harmonics(tracks)
        fault_s = np.array([np.bincount(channel, minlength=len(Fault)) for channel in faults]) / TICKS_PER_S
        usable = (faults == Fault.NONE).any(axis=0)
        # The last tick of a recording is seldom whole.
        left_s = sound.frames / sound.rate_hz - span.start_s - span.new_s - np.arange(len(usable)) / TICKS_PER_S
        analysed_s = float(np.clip(left_s[usable], 0, 1 / TICKS_PER_S).sum())
        return Findings(tracks, np.concatenate(margins), fault_s, analysed_s, picture)

    def _search(self, part: Part, whitened: Whitened, new_s: int) -> tuple[list[Track], np.ndarray]:
        """The lines of one part of the band, and the margins over the threshold from `new_s` on."""
        if part.windows is not None:
            return part.windows.search(whitened, self.raised_by, new_s)
        found = search(whitened, part.searched, self.threshold + self.raised_by)
        return found, np.array([track.evidence - self.threshold for track in found if track.stop_s > new_s])

    def _direction(self, whitened: Whitened, track: Track) -> np.ndarray:
        """Bearings over spans long enough for the line's strength, so that a loud source can be seen to move."""
        from jaxvb.inference.locate.bearing import estimate_bearing

        assert self.request.positions_m is not None
        positions_m = self.request.positions_m[np.array(self.channels) - 1]
        cells = snapshots(whitened, track.seconds, track.frequency_hz)
        direction = np.full((3, cells.shape[1]), np.nan)
        span_s = 16 + 100 / max(track.snr_hz.mean(), 0.1) ** 2
        for part in np.array_split(np.arange(cells.shape[1]), max(1, int(cells.shape[1] / span_s))):
            live = cells[:, part].any(axis=1)
            if live.sum() > 1 and track.frequency_hz.min() > 0:
                found = estimate_bearing(
                    cells[live][:, part].T,
                    track.frequency_hz[part],
                    positions_m[live],
                    self.request.options.sound_speed_m_s,
                )
                # A plane wave would explain all of the line's power, and one receiver's share of the noise.
                snr = max(np.square(np.abs(cells[live][:, part])).mean() - 1, 0)
                misfit = found.coherence < 0.5 * (snr + 1 / live.sum()) / (snr + 1)
                direction[:, part] = [[found.bearing_deg], [found.elevation_deg], [found.ambiguous or misfit]]
        return direction
