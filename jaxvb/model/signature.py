"""What a cued detector is told about the target."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxvb.errors import InputError, check_limit
from jaxvb.model.sampling import MAX_ATOMS
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import numbers, require, require_count, require_positive, require_single, require_type


@dataclass(frozen=True)
class Signature:
    """Known lines, each within `tolerance_hz` of its frequency.

    If `locked`, the tolerance is the first line's, and one Doppler factor moves them all in proportion.
    """

    lines_hz: tuple[float, ...]
    tolerance_hz: float
    locked: bool = False

    def __init__(self, lines_hz: Iterable[float], tolerance_hz: float, locked: bool = False) -> None:
        lines = numbers("lines_hz", lines_hz).ravel()
        if not lines.size:
            raise InputError("A signature has no lines; give at least one frequency.")
        require_single(tolerance_hz=tolerance_hz)
        require_type("locked", locked, bool)
        require_positive("A signature's lines_hz", lines)
        require(
            "tolerance_hz",
            tolerance_hz,
            lambda value: (value >= 0) & (value < lines.min()),
            "from 0 to the lowest line",
        )
        for name, value in (
            ("lines_hz", tuple(lines.tolist())),
            ("tolerance_hz", float(tolerance_hz)),
            ("locked", locked),
        ):
            object.__setattr__(self, name, value)

    @classmethod
    def harmonics(cls, fundamental_hz: float, count: int, tolerance_hz: float) -> "Signature":
        """The first `count` harmonics of a fundamental that is known to within `tolerance_hz`."""
        require_type("fundamental_hz", fundamental_hz, float)
        require_count("count", count)
        check_limit("harmonics", count, MAX_ATOMS, "count those below the Nyquist frequency")
        return cls(fundamental_hz * np.arange(1, count + 1), tolerance_hz, locked=True)

    @classmethod
    def of(cls, value: "Signature | Mapping[str, Any]") -> "Signature":
        """A signature as it is, or from the table that a settings file holds."""
        if isinstance(value, Signature):
            return value
        try:
            return cls(**value)
        except TypeError:
            raise InputError(f"signature is {value!r}; give lines_hz, tolerance_hz and optionally locked.") from None

    @classmethod
    def of_target(cls, scene: Scene) -> "Signature":
        tones_hz = scene.target.tones_hz
        if not tones_hz:
            raise InputError(
                "A cued detector needs a signature, and the scene's target has no tones; give it tones_hz."
            )
        return cls(tones_hz, tones_hz[0] * scene.doppler_reach, locked=True)

    @property
    def reaches_hz(self) -> np.ndarray:
        """How far each line may be from its stated frequency."""
        lines_hz = np.array(self.lines_hz)
        return self.tolerance_hz * (lines_hz / lines_hz[0] if self.locked else np.ones_like(lines_hz))
