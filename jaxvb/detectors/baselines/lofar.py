"""LOFAR: the peak of averaged spectra, for one line or summed over harmonics."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.baselines.spectrogram import Candidates, Framing, Prepared, SpectrogramDetector
from jaxvb.model.scene import Scene


class Lofar(SpectrogramDetector):
    """The largest mean over frames of the whitened power, less the noise's. Cued, it looks only near the tones.

    The best `window_s` is about the time for which the line stays coherent. For a steady line that is the scene's
    whole window, with `taper="none"`.
    """

    name: ClassVar[str] = "lofar"
    window_s: float | None = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        window_s: float | None = None,
        taper: str = "sine",
        overlap: float = 0.75,
        oversampling: int = 4,
    ) -> None:
        self.scene, self.cued, self.window_s = scene, cued, window_s
        self.taper, self.overlap, self.oversampling = taper, overlap, oversampling
        self.framing = Framing.choose(scene, "window_s", window_s, taper, overlap, oversampling)
        self.candidates = Candidates.choose(scene, self.framing, cued)

    def score_window(self, prepared: Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return self.excess(prepared, window).mean(0).at[prepared[1]].get(mode="fill", fill_value=-jnp.inf).max()


class HarmonicLofar(SpectrogramDetector):
    """The largest sum of `Lofar`'s spectrum over the first `harmonics` multiples of a fundamental.

    Cued, it sums over the target's tones instead, at the best Doppler factor.
    """

    name: ClassVar[str] = "harmonic-lofar"
    window_s: float | None = eqx.field(static=True)
    harmonics: int = eqx.field(static=True)
    fundamentals_hz: tuple[float, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        harmonics: int = 4,
        fundamentals_hz: Sequence[float] | None = None,
        window_s: float | None = None,
        taper: str = "sine",
        overlap: float = 0.75,
        oversampling: int = 4,
    ) -> None:
        self.scene, self.cued, self.window_s, self.harmonics = scene, cued, window_s, harmonics
        self.taper, self.overlap, self.oversampling = taper, overlap, oversampling
        self.framing = Framing.choose(scene, "window_s", window_s, taper, overlap, oversampling)
        self.candidates = Candidates.choose(scene, self.framing, cued, harmonics, fundamentals_hz)
        self.fundamentals_hz = None if fundamentals_hz is None else tuple(fundamentals_hz)

    def score_window(self, prepared: Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return self.line_sums(prepared, self.excess(prepared, window).mean(0, keepdims=True)).max()
