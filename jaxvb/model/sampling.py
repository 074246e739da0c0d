"""The sizes of a scene: how a window is sampled, and which frequencies are searched."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxvb.errors import InputError, check_limit
from jaxvb.numerics.checks import numbers, require, require_count, require_positive

MAX_WINDOW_VALUES = 2**26
MAX_ATOMS = 1_000_000


@dataclass(frozen=True)
class Sampling:
    """One window: `samples` values at `rate_hz`, complex unless `real`."""

    rate_hz: float
    samples: int
    real: bool = False

    def __post_init__(self) -> None:
        require_positive("rate_hz", self.rate_hz)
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
        require_positive("spacing_hz", self.spacing_hz)
        check_limit("atoms", self.size, MAX_ATOMS, "narrow the band or widen spacing_hz")

    @classmethod
    def of(cls, frequencies_hz: np.typing.ArrayLike) -> "Dictionary":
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
