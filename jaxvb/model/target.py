"""What the source radiates."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.model.priors import Prior, Uniform, as_prior
from jaxvb.numerics.checks import float_array, numbers, require, require_count, require_positive, require_single

PAPER_DOPPLER = 2 / 320
MAX_HARMONICS = 4096
MAX_SPREAD_DB = 40


class Target(eqx.Module):
    """Tones with independent random phases, all scaled by one uncertain Doppler factor 1 + ν.

    Blind detectors need no tones.

    Args:
        tones_hz, amplitudes: the tones, at the window's centre. They are equal by default.
        fundamental_hz, harmonics: the first `harmonics` multiples of a frequency, in place of `tones_hz`.
        doppler, tolerance_hz: ν's prior, or a uniform one that moves the first tone by at most that much.
            The default is the paper's ±2/320.
        walk_hz_sqrt_s: a random walk of the first tone, whose spread after t seconds is this times √t.
        drift_hz_s: a steady change of the first tone. The other tones follow both in proportion.
        amplitude_spread_db: the standard deviation of each tone's level, which each trial draws anew.
        absent_probability: the chance that a trial lacks each tone. One tone is always left.
    """

    tones_hz: tuple[float, ...] = eqx.field(static=True)
    amplitudes: Float[Array, " tone"]
    doppler: Prior
    # None is no leaf, so these leave the fingerprint of a scene without them alone.
    walk_hz_sqrt_s: Float[Array, ""] | None
    drift_hz_s: Float[Array, ""] | None
    amplitude_spread_db: Float[Array, ""] | None
    absent_probability: Float[Array, ""] | None

    def __init__(
        self,
        tones_hz: Iterable[float] = (),
        amplitudes: ArrayLike | list[float] | None = None,
        *,
        fundamental_hz: float | None = None,
        harmonics: int | None = None,
        tolerance_hz: float | None = None,
        doppler: Prior | float | None = None,
        walk_hz_sqrt_s: ArrayLike | None = None,
        drift_hz_s: ArrayLike | None = None,
        amplitude_spread_db: ArrayLike | None = None,
        absent_probability: ArrayLike | None = None,
    ) -> None:
        self.tones_hz = _tones(numbers("tones_hz", tones_hz).ravel(), fundamental_hz, harmonics)
        require_positive("tones_hz", self.tones_hz)
        self.amplitudes = float_array(np.ones(len(self.tones_hz)) if amplitudes is None else amplitudes, "amplitudes")
        if self.amplitudes.shape != (len(self.tones_hz),):
            raise InputError(
                f"There are {self.amplitudes.size} amplitudes for {len(self.tones_hz)} tones; give one each."
            )
        require(
            "amplitudes",
            self.amplitudes,
            lambda values: (values >= 0) & values.any(),
            "zero or more, not all zero",
        )
        reach = PAPER_DOPPLER
        if tolerance_hz is not None:
            if doppler is not None or not self.tones_hz:
                raise InputError(
                    "tolerance_hz needs tones_hz and replaces doppler; give tones, and only one of the two."
                )
            require_single(tolerance_hz=tolerance_hz)
            require("tolerance_hz", tolerance_hz, lambda value: value >= 0, "zero or more")
            reach = tolerance_hz / self.tones_hz[0]
        self.doppler = Uniform(-reach, reach) if doppler is None else as_prior(doppler)
        if self.doppler.shape:
            raise InputError(f"doppler has shape {self.doppler.shape}; all tones share one factor.")
        self.walk_hz_sqrt_s = _optional("walk_hz_sqrt_s", walk_hz_sqrt_s, lambda walk: walk >= 0, "zero or more")
        self.drift_hz_s = _optional("drift_hz_s", drift_hz_s, np.isfinite, "finite")
        self.amplitude_spread_db = _optional(
            "amplitude_spread_db",
            amplitude_spread_db,
            lambda spread: (spread >= 0) & (spread <= MAX_SPREAD_DB),
            f"from 0 to {MAX_SPREAD_DB}",
        )
        self.absent_probability = _optional(
            "absent_probability", absent_probability, lambda p: (p >= 0) & (p < 1), "0 or more, and below 1"
        )

    @property
    def varies(self) -> bool:
        """Whether it is anything but steady tones of fixed amplitudes."""
        fields = self.walk_hz_sqrt_s, self.drift_hz_s, self.amplitude_spread_db, self.absent_probability
        return any(field is not None for field in fields)

    def wander_reach(self, duration_s: float, deviations: float) -> float:
        """How far a concrete target's tones move from the window's centre to its ends, over their frequency."""
        if not self.tones_hz:
            return 0.0
        walk, drift = (0.0 if value is None else float(value) for value in (self.walk_hz_sqrt_s, self.drift_hz_s))
        return (deviations * walk * math.sqrt(duration_s / 2) + abs(drift) * duration_s / 2) / self.tones_hz[0]


def _tones(tones_hz: np.ndarray, fundamental_hz: float | None, harmonics: int | None) -> tuple[float, ...]:
    if fundamental_hz is None and harmonics is None:
        return tuple(tones_hz.tolist())
    if fundamental_hz is None or harmonics is None or tones_hz.size:
        raise InputError("Give either tones_hz, or both fundamental_hz and harmonics, the number of its multiples.")
    require_single(fundamental_hz=fundamental_hz)
    require_positive("fundamental_hz", fundamental_hz)
    require_count("harmonics", harmonics)
    check_limit("harmonics", harmonics, MAX_HARMONICS, "count only those in the band")
    return tuple((numbers("fundamental_hz", fundamental_hz) * np.arange(1, harmonics + 1)).tolist())


def _optional(name: str, value: Any, holds: Callable[[np.ndarray], Any], remedy: str) -> Float[Array, ""] | None:
    if value is None:
        return None
    require_single(**{name: value})
    require(name, value, holds, remedy)
    return float_array(value, name)
