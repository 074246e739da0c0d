"""The sizes of a scene: how a window is sampled, and which frequencies are searched."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxvb.errors import InputError, check_limit
from jaxvb.numerics.checks import numbers, require, require_count, require_positive, require_single, require_type

MAX_WINDOW_VALUES = 2**26
MAX_ATOMS = 1_000_000


@dataclass(frozen=True)
class Sampling:
    """One window: `samples` values at `rate_hz`, complex unless `real`."""

    rate_hz: float
    samples: int
    real: bool = False

    def __post_init__(self) -> None:
        require_single(rate_hz=self.rate_hz)
        require_positive("rate_hz", self.rate_hz)
        object.__setattr__(self, "rate_hz", float(self.rate_hz))  # an array could not be static
        require_type("real", self.real, bool)
        require_count("samples", self.samples, at_least=2)
        check_limit("samples in a window", self.samples, MAX_WINDOW_VALUES, "shorten the window or lower the rate")

    @property
    def duration_s(self) -> float:
        return self.samples / self.rate_hz

    @property
    def times_s(self) -> np.ndarray:
        """Sample times from the window's centre, where errors of phase and frequency are uncorrelated."""
        return (np.arange(self.samples) - (self.samples - 1) / 2) / self.rate_hz


@dataclass(frozen=True)
class Dictionary:
    """The atoms' frequencies: evenly spaced over a band, or any list (see `Dictionary.of`)."""

    low_hz: float
    high_hz: float
    spacing_hz: float
    listed_hz: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_positive("The band", [self.low_hz, self.high_hz])
        require("The band's top", self.high_hz, lambda high: high >= self.low_hz, f"at least {self.low_hz:g} Hz")
        require_single(spacing_hz=self.spacing_hz)
        require_positive("spacing_hz", self.spacing_hz)
        object.__setattr__(self, "spacing_hz", float(self.spacing_hz))
        check_limit("atoms", self.size, MAX_ATOMS, "narrow the band or widen spacing_hz")

    @classmethod
    def choose(cls, sampling: Sampling, band_hz: Any, spacing_hz: float | None, frequencies_hz: Any) -> "Dictionary":
        """From a band, with atoms 1 / duration apart by default, or else from a list."""
        if frequencies_hz is not None and band_hz is None and spacing_hz is None:
            return cls.of(frequencies_hz)
        if frequencies_hz is not None or band_hz is None or (edges_hz := numbers("band_hz", band_hz)).shape != (2,):
            raise InputError(f"band_hz is {band_hz!r}; give either band_hz = [low, high] or a list of frequencies_hz.")
        low_hz, high_hz = edges_hz.tolist()
        return cls(low_hz, high_hz, 1 / sampling.duration_s if spacing_hz is None else spacing_hz)

    @classmethod
    def of(cls, frequencies_hz: np.typing.ArrayLike) -> "Dictionary":
        check_limit("atoms", operator.length_hint(frequencies_hz), MAX_ATOMS, "list fewer frequencies_hz")
        listed = np.unique(numbers("frequencies_hz", frequencies_hz))
        if listed.size == 0:
            raise InputError("frequencies_hz is empty; list at least one frequency.")
        require_positive("frequencies_hz", listed)
        spacing_hz = np.diff(listed).min(initial=listed[-1])
        return cls(float(listed[0]), float(listed[-1]), float(spacing_hz), tuple(listed.tolist()))

    @property
    def size(self) -> int:
        return len(self.listed_hz) or math.floor((self.high_hz - self.low_hz) / self.spacing_hz + 1e-6) + 1

    @cached_property
    def frequencies_hz(self) -> np.ndarray:
        if self.listed_hz:
            return np.array(self.listed_hz)
        return self.low_hz + self.spacing_hz * np.arange(self.size, dtype=float)
