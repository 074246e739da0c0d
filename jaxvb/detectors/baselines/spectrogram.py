"""What the baselines for long windows share: a whitened spectrogram, and its sums over the lines of a candidate."""

import math
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int
from scipy.fft import next_fast_len

from jaxvb.detectors.base import Detector
from jaxvb.errors import InputError, check_limit
from jaxvb.model.sampling import Sampling
from jaxvb.model.scene import Scene
from jaxvb.model.signature import Signature
from jaxvb.model.target import MAX_HARMONICS
from jaxvb.model.whitening import Whitener
from jaxvb.numerics.checks import numbers, require, require_choice, require_count, require_type
from jaxvb.numerics.xla.phasor import power
from jaxvb.numerics.xla.stored import stored

MAX_VALUES = 2**27
TAPERS = {"none": 0, "sine": 1, "hann": 2}  # the power of a half sine
_DEFAULT_FRAMES = 8  # that fit the scene's window end to end
_FEWEST_SAMPLES = 4


@dataclass(frozen=True)
class Framing:
    """Frames of `length` samples, `hop` apart, and padded to `size`."""

    sampling: Sampling
    length: int
    hop: int
    size: int
    taper: str

    @classmethod
    def choose(
        cls, scene: Scene, key: str, seconds: float | None, taper: str, overlap: float, oversampling: int
    ) -> "Framing":
        """`key` is the detector's name for the frame's `seconds`."""
        sampling = scene.sampling
        length = max(sampling.samples // _DEFAULT_FRAMES, min(_FEWEST_SAMPLES, sampling.samples))
        if seconds is not None:
            require_type(key, seconds, float)
            require(
                key,
                seconds,
                lambda value: _FEWEST_SAMPLES <= np.round(value * sampling.rate_hz) <= sampling.samples,
                f"from {_FEWEST_SAMPLES / sampling.rate_hz:g} to the scene's {sampling.duration_s:g} s",
            )
            length = round(seconds * sampling.rate_hz)
        require_choice("taper", taper, TAPERS)
        require("overlap", overlap, lambda share: (share >= 0) & (share < 1), "0 or more, and below 1")
        require_count("oversampling", oversampling)
        hop, remedy = max(round(length * (1 - overlap)), 1), "lower overlap or oversampling, or shorten the window"
        values = scene.receivers * math.ceil(sampling.samples / hop) * length * float(oversampling)
        check_limit("values in the spectrogram", values, MAX_VALUES, remedy)
        return cls(sampling, length, hop, next_fast_len(oversampling * length, real=True), taper)

    @property
    def bin_hz(self) -> float:
        return self.sampling.rate_hz / self.size

    @property
    def starts(self) -> np.ndarray:
        """They leave no sample out. Tapered frames run off both ends, or the samples there would count for little."""
        overhang = 0 if self.taper == "none" else min(self.length // 2, self.length - self.hop)
        span = self.sampling.samples + 2 * overhang - self.length
        return np.linspace(0, span, math.ceil(span / self.hop) + 1).round().astype(int) - overhang

    def powers(
        self, samples: Inexact[Array, "receiver time"], bins: range
    ) -> tuple[Float[Array, "frame bin"], Float[np.ndarray, " frame"]]:
        """Summed over receivers, and their means in unit white noise: 1 for each receiver, unless a frame overhangs."""
        taper = np.sin(np.pi * (np.arange(self.length) + 0.5) / self.length) ** TAPERS[self.taper]
        taper, starts = taper / np.linalg.norm(taper), self.starts
        padded = jnp.pad(samples, [(0, 0), (-starts[0], -starts[0])])
        frames = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(padded, start, self.length, 1))(starts - starts[0])
        transform = jnp.fft.rfft if self.sampling.real else jnp.fft.fft
        spectra = transform(frames * taper[None, None], self.size)[..., bins.start : bins.stop]
        energy = np.r_[0, np.cumsum(taper**2)]
        inside = energy[np.minimum(self.sampling.samples - starts, self.length)] - energy[np.maximum(-starts, 0)]
        return power(spectra).sum(1), len(samples) * inside


@dataclass(frozen=True)
class Candidates:
    """Sets of lines in fixed `ratios`, whose first runs over a grid on which no line moves by more than a bin."""

    ratios: tuple[float, ...]
    steps: range  # the first line's frequencies, in units of a bin over the largest ratio
    bins: range  # those that are read; a line outside them counts as plain noise

    @classmethod
    def choose(
        cls, scene: Scene, framing: Framing, cued: bool, harmonics: int = 1, fundamentals_hz: Any = None
    ) -> "Candidates":
        if not cued:
            return cls._blind(scene, framing, harmonics, fundamentals_hz)
        if fundamentals_hz is not None:
            raise InputError("A cued detector searches the target's own tones; leave out fundamentals_hz.")
        return cls._cued(scene, framing)

    @classmethod
    def _blind(cls, scene: Scene, framing: Framing, harmonics: int, fundamentals_hz: Any) -> "Candidates":
        """By default the top harmonic is in the band, and the fundamentals span an octave at least."""
        require_count("harmonics", harmonics)
        check_limit("harmonics", harmonics, MAX_HARMONICS, "count only those in the band")
        low_hz, high_hz = scene.dictionary.low_hz, scene.dictionary.high_hz
        first_hz = np.array([low_hz if harmonics == 1 else min(low_hz, high_hz / harmonics / 2), high_hz / harmonics])
        if fundamentals_hz is not None:
            first_hz = numbers("fundamentals_hz", fundamentals_hz)
            if first_hz.shape != (2,) or not low_hz / harmonics <= first_hz[0] <= first_hz[1] <= high_hz:
                raise InputError(
                    f"fundamentals_hz is {fundamentals_hz!r}; give [low, high] between {low_hz / harmonics:g} and "
                    f"{high_hz:g} Hz, so that a harmonic lies in the band."
                )
        return cls._on_grid(framing, np.arange(1, harmonics + 1), first_hz, np.array([low_hz, high_hz]))

    @classmethod
    def _cued(cls, scene: Scene, framing: Framing) -> "Candidates":
        """The target's tones, wherever its Doppler factor and its wander can take them."""
        tones_hz = np.array(Signature.of_target(scene).lines_hz)
        factors = 1 + scene.frequency_reach * np.array([-1, 1])
        band_hz = np.array([tones_hz.min(), tones_hz.max()]) * factors + framing.bin_hz * np.array([-1, 1])
        return cls._on_grid(framing, tones_hz / tones_hz[0], tones_hz[0] * factors, band_hz)

    @classmethod
    def _on_grid(cls, framing: Framing, ratios: np.ndarray, first_hz: np.ndarray, band_hz: np.ndarray) -> "Candidates":
        low, high = (round(hz * ratios.max() / framing.bin_hz) for hz in first_hz)
        first, last = (round(hz) for hz in np.clip(band_hz / framing.bin_hz, 0, framing.size // 2))
        values = (high - low + 1) * max(len(ratios), len(framing.starts))
        check_limit("values to search", values, MAX_VALUES, "lower harmonics or oversampling, or narrow the search")
        return cls(tuple(ratios.tolist()), range(low, high + 1), range(first, last + 1))

    def rows(self) -> Int[np.ndarray, "line candidate"]:
        """Each line's place in `bins`, or the place after the last."""
        rows = np.round(np.outer(self.ratios, self.steps) / max(self.ratios)).astype(np.int32) - self.bins.start
        return np.where((rows >= 0) & (rows < len(self.bins)), rows, len(self.bins))


Prepared = tuple[Whitener, Int[Array, "line candidate"]]


class SpectrogramDetector(Detector):
    """A detector that sees only the power of short spectra, in noise that the scene describes."""

    framing: Framing = eqx.field(static=True)
    candidates: Candidates = eqx.field(static=True)
    taper: str = eqx.field(static=True)
    overlap: float = eqx.field(static=True)
    oversampling: int = eqx.field(static=True)

    @property
    def factorising_cost(self) -> float:
        return 0

    @property
    def working_bytes(self) -> int:
        values = self.scene.receivers * self.framing.size + len(self.candidates.steps)
        return 12 * len(self.framing.starts) * values

    def prepare(self) -> Prepared:
        return self.scene.whitener(), jnp.asarray(self.candidates.rows())

    def excess(self, prepared: Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, "frame bin"]:
        """The whitened power less its mean in noise."""
        powers, means = self.framing.powers(prepared[0].whiten(window), self.candidates.bins)
        return powers - means[:, None]

    def line_sums(self, prepared: Prepared, values: Float[Array, "frame bin"]) -> Float[Array, "frame candidate"]:
        """Each candidate's sum over its lines."""
        if len(self.candidates.ratios) == 1 and self.candidates.steps == self.candidates.bins:
            return values
        # With frames last, a gather moves whole rows.
        table = stored(jnp.pad(values.T, [(0, 1), (0, 0)]))

        def add_line(total: Array, rows: Array) -> tuple[Array, None]:
            return total + table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), None

        return jax.lax.scan(add_line, jnp.zeros((len(self.candidates.steps), len(values))), prepared[1], unroll=4)[0].T
