"""The search of `jaxvb detect`, as a detector on one long window."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact, Int
from scipy.fft import next_fast_len

from jaxvb.detectors.base import Detector
from jaxvb.errors import InputError, check_limit
from jaxvb.inference.tracking.banks import BANKS, TUNINGS, Tuning
from jaxvb.inference.tracking.hypotheses import Band, Hypothesis
from jaxvb.model.scene import Scene
from jaxvb.model.signature import Signature
from jaxvb.model.whitening import Whitener
from jaxvb.numerics.checks import require_choice
from jaxvb.signal.spectra import Grid

MAX_HZ_SECONDS = 2**23  # of band times window, over all receivers
_MARGIN_HZ = 2

Bands = tuple[tuple[float, float], ...]
Prepared = tuple[Whitener, list[list[Int[Array, "harmonic comb"]] | None]]


@lru_cache(maxsize=8)
def _hypotheses(bands_hz: Bands, seconds: int, names: tuple[str, ...]) -> list[Hypothesis]:
    first_hz = max(math.floor(min(bands_hz)[0]) - _MARGIN_HZ, 0)
    width_hz = math.ceil(max(high for _, high in bands_hz)) + _MARGIN_HZ - first_hz
    grid = Grid(first_hz, 2 * next_fast_len(max(math.ceil(width_hz / 2), 8)))
    band = Band(grid, seconds, grid.within(bands_hz))
    return band.hypotheses(tuple(bank for bank in BANKS if bank.name in names))


class Track(Detector):
    """Track-before-detect over lines, wide lines and combs, at each coherence time.

    The score is the `evidence` of the best path, as in the rows of `jaxvb detect`. The noise is the scene's, where
    `detect` must estimate it. An array's whitened powers add, so no channel is used. Gradients reach `tunings`.

    Args:
        cued: search only where the target's tones can be.
        banks: the names of the hypotheses to weigh; by default, all that the band can hold.
    """

    name: ClassVar[str] = "track"
    factorising_cost: ClassVar[float] = 0
    tunings: dict[str, Tuning]
    banks: tuple[str, ...] = eqx.field(static=True)
    bands_hz: Bands = eqx.field(static=True)

    def __init__(self, scene: Scene, *, cued: bool = False, banks: Sequence[str] | None = None) -> None:
        self.scene, self.cued, self.banks = scene, cued, tuple(TUNINGS if banks is None else banks)
        for name in self.banks:
            require_choice("A name in banks", name, TUNINGS)
        self.bands_hz = ((scene.dictionary.low_hz, scene.dictionary.high_hz),)
        if cued:
            reach = scene.frequency_reach
            tones_hz = Signature.of_target(scene.concrete()).lines_hz
            self.bands_hz = tuple((tone * (1 - reach), tone * (1 + reach)) for tone in tones_hz)
        span_hz = max(high for _, high in self.bands_hz) - min(self.bands_hz)[0]
        size = span_hz * self._seconds * scene.receivers
        check_limit("Hz of band times seconds times receivers", size, MAX_HZ_SECONDS, "narrow the band or the window")
        if not self.hypotheses:
            raise InputError(f"None of the banks {list(self.banks)} fits in this band; add one such as 'line-2'.")
        self.tunings = {each.bank.name: jax.tree.map(jnp.asarray, TUNINGS[each.bank.name]) for each in self.hypotheses}

    @property
    def _seconds(self) -> int:
        return max(1, math.ceil(self.scene.sampling.duration_s - 1e-6))

    @property
    def hypotheses(self) -> list[Hypothesis]:
        return _hypotheses(self.bands_hz, self._seconds, self.banks)

    @property
    def working_bytes(self) -> int:
        return 200 * self.hypotheses[0].band.grid.width_hz * self._seconds * self.scene.receivers

    def prepare(self) -> Prepared:
        members = [list(map(jnp.asarray, each.combs.tables())) if each.combs else None for each in self.hypotheses]
        return self.scene.whitener(), members

    def _streams(self, samples: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver time"]:
        """The band alone, moved to 0 Hz, with noise of unit variance."""
        sampling, grid, seconds = self.scene.sampling, self.hypotheses[0].band.grid, self._seconds
        size = round(seconds * sampling.rate_hz)
        spectrum = (jnp.fft.rfft if sampling.real else jnp.fft.fft)(samples, size)
        band = spectrum[:, grid.first_hz * seconds : (grid.first_hz + grid.width_hz) * seconds]
        return jnp.fft.ifft(band, grid.width_hz * seconds) * math.sqrt(grid.width_hz * seconds / sampling.samples)

    def log_odds(self, prepared: Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, " bank"]:
        """The highest log odds that each of the `hypotheses` reaches."""
        streams = self._streams(prepared[0].whiten(window))
        coverage = np.ones((len(streams), self._seconds + 1))
        powers: dict[Any, Array] = {}
        peaks = []
        for each, members in zip(self.hypotheses, prepared[1], strict=True):
            if each.framing not in powers:
                powers[each.framing] = each.framing.power(streams)
            tuning = self.tunings[each.bank.name]
            factors = each.point_factors(
                each.line_factors(tuning, each.blocks(powers[each.framing], coverage))[0], members
            )
            peaks.append(each.peak(each.odds(tuning, factors, each.births[None])))
        return jnp.stack(peaks)

    def score_window(self, prepared: Prepared, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        log_odds = self.log_odds(prepared, window)
        return jnp.stack([each.tail.evidence(odds) for each, odds in zip(self.hypotheses, log_odds, strict=True)]).max()
