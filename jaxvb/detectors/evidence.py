"""The recommended detector: the paper's likelihood ratio (20) itself, with no mean-field step."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxvb.detectors.base import Detector, map_windows
from jaxvb.errors import InputError, check_limit
from jaxvb.inference.evidence.field_model import FieldLayout
from jaxvb.inference.evidence.hypotheses import BlindSearch, CuedSearch, Search
from jaxvb.inference.evidence.line_estimates import Lines, estimate_lines
from jaxvb.inference.evidence.line_model import LineModel
from jaxvb.inference.locate.source_posterior import SourcePosterior, source_posterior
from jaxvb.inference.spectrum import MAX_GRID_VALUES, BandSpectrum, band_grid
from jaxvb.model.scene import Scene
from jaxvb.model.signature import Signature
from jaxvb.numerics.checks import numbers, require, require_choice, require_count

MAX_HARMONICS = 64
MAX_CUED_OFFSETS = 16_384


class Evidence(Detector):
    """The score is a log Bayes factor in nats. Amplitude, strength, frequency, ocean and position are integrated out.

    Args:
        cued: look only for the scene's target, under its Doppler prior.
        signature: look only for these lines. It may be a `Signature`, or a table of that class's fields.
        noise_level: "unknown" takes only the noise's colour from the scene, so the data may have any level.
        strengths_db: a line's possible coherent SNRs, equally likely.
        max_harmonics: the largest family that a blind search weighs.
        max_lines: how many candidates `lines` returns in a blind search.
        oversampling: points to a DFT bin in the integral over frequency.
        draws: oceans from which an array's field covariance is built.
    """

    name: ClassVar[str] = "evidence"
    factorising_cost: ClassVar[float] = 0
    signature: Signature | None = eqx.field(static=True)
    noise_level: str = eqx.field(static=True)
    strengths_db: tuple[float, ...] = eqx.field(static=True)
    max_harmonics: int = eqx.field(static=True)
    max_lines: int = eqx.field(static=True)
    oversampling: float = eqx.field(static=True)
    draws: int = eqx.field(static=True)
    sought: Signature | None = eqx.field(static=True)  # `signature`, or the target's
    layout: FieldLayout = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        signature: Signature | dict[str, Any] | None = None,
        noise_level: str = "known",
        strengths_db: Sequence[float] = (7.0, 13.0),
        max_harmonics: int = 8,
        max_lines: int = 8,
        oversampling: float = 3.5,
        draws: int = 512,
    ) -> None:
        require_choice("noise_level", noise_level, ("known", "unknown"))
        strengths = numbers("strengths_db", strengths_db).ravel()
        require_count("The length of strengths_db", strengths.size)
        require("strengths_db", strengths, lambda values: np.abs(values) <= 60, "within ±60 dB")
        for option, value in (("max_harmonics", max_harmonics), ("max_lines", max_lines)):
            require_count(option, value)
            check_limit(f"as {option}", value, MAX_HARMONICS, "lower it")
        require("oversampling", oversampling, lambda value: value >= 1, "1 or more")
        require_count("draws", draws, at_least=2)
        check_limit("draws", draws, 100_000, "a few hundred are enough")
        concrete = scene.concrete()
        self.signature = None if signature is None else Signature.of(signature)
        self.sought = Signature.of_target(concrete) if cued and signature is None else self.signature
        self.scene, self.cued, self.noise_level = scene, self.sought is not None, noise_level
        self.strengths_db, self.oversampling, self.draws = tuple(strengths.tolist()), oversampling, draws
        self.max_harmonics, self.max_lines = max_harmonics, max_lines
        if self.sought is None:
            bands_hz = np.array([[scene.dictionary.low_hz, scene.dictionary.high_hz]])
        else:
            bands_hz = np.array(self.sought.lines_hz)[:, None] + np.outer(self.sought.reaches_hz, [-1, 1])
            _check_bands(concrete, bands_hz)
        self.layout = FieldLayout.choose(concrete, bands_hz, draws)
        check_limit("bytes for one window", self.working_bytes, 64 * MAX_GRID_VALUES, "narrow the band or the window")

    def _offsets(self, signature: Signature) -> int:
        """Points for each line of a signature: a whole number of the field's segments."""
        wanted = 2 * signature.reaches_hz.max() * self.scene.sampling.duration_s * self.oversampling
        check_limit("frequencies within the tolerance", wanted, MAX_CUED_OFFSETS, "narrow it, or search blind")
        return self.layout.segments * math.ceil((wanted + 1) / self.layout.segments)

    @property
    def working_bytes(self) -> int:
        scene, layout = self.scene, self.layout
        if self.sought is None:
            points = band_grid(scene, self.oversampling).size
        else:
            points = len(self.sought.lines_hz) * self._offsets(self.sought)
        return 16 * scene.receivers * scene.sampling.samples + 16 * points * layout.cell_count * layout.rank

    def prepare(self) -> LineModel:
        scene = self.scene
        if self.sought is None:
            band = BandSpectrum(scene, band_grid(scene, self.oversampling))
            search: Search = BlindSearch(band, self.max_harmonics)
        else:
            search = CuedSearch(scene, self.sought, self._offsets(self.sought), from_target=self.signature is None)
        bands = 1 if self.sought is None else len(self.sought.lines_hz)
        strengths = tuple(10 ** (level / 10) for level in self.strengths_db)
        return LineModel(scene, search, self.layout, bands, strengths, self.noise_level == "known")

    def score_window(self, prepared: LineModel, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return prepared.log_bayes_factor(window)

    def lines(self, windows: Inexact[ArrayLike, "... time"]) -> Lines:
        """The most probable lines of each window; for a cued search, those of the signature."""
        return map_windows(self, Evidence._lines_in_window, windows, 4 * self.max_lines)

    def locate(self, window: Inexact[ArrayLike, "receiver time"], **options: int) -> SourcePosterior:
        """The posterior of the source's position and the ocean, given that this one window holds a target.

        A blind detector takes all probable lines to come from one source. `options` go to `source_posterior`.
        """
        lines = jax.device_get(self.lines(window))
        if lines.probability.ndim != 1:
            raise InputError(f"window has shape {np.shape(window)}; locate takes one window at a time.")
        used = (lines.probability > 0.5) | (np.arange(len(lines.probability)) == 0) | self.cued
        frequencies_hz = lines.frequency_hz[used]
        if self.cued and self.signature is None:  # in (5), Doppler does not move the target's channel
            frequencies_hz = np.sort(self.scene.target.tones_hz)[np.argsort(np.argsort(frequencies_hz))]
        return source_posterior(self.scene, lines.snapshot[used], frequencies_hz, **options)

    def _lines_in_window(self, prepared: LineModel, window: Inexact[Array, "receiver time"]) -> Lines:
        if self.sought is not None:
            return estimate_lines(prepared, window, len(self.sought.lines_hz))
        bins = (self.scene.dictionary.high_hz - self.scene.dictionary.low_hz) * self.scene.sampling.duration_s
        return estimate_lines(prepared, window, min(self.max_lines, 1 + int(bins / 4)))


def _check_bands(scene: Scene, bands_hz: np.ndarray) -> None:
    nyquist_hz, duration_s = scene.sampling.rate_hz / 2, scene.sampling.duration_s
    remedy = f"below the Nyquist frequency, {nyquist_hz:g} Hz"
    require("A cued line, at the top of its tolerance,", bands_hz, lambda edges: edges < nyquist_hz, remedy)
    centres_hz = np.sort(bands_hz.mean(1))
    for low_hz, high_hz in zip(centres_hz[:-1], centres_hz[1:], strict=True):
        if (high_hz - low_hz) * duration_s < 0.999:
            raise InputError(
                f"The lines at {low_hz:g} and {high_hz:g} Hz cannot be told apart in a {duration_s:g} s window; "
                "list one of them, or lengthen the window."
            )
    scene.channel.check(bands_hz.ravel(), np.asarray(scene.positions_m))
