"""What the source radiates."""

from collections.abc import Iterable

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxvb.errors import InputError
from jaxvb.model.priors import Prior, Uniform, as_prior
from jaxvb.numerics.checks import float_array, numbers, require, require_positive, require_single

PAPER_DOPPLER = 2 / 320


class Target(eqx.Module):
    """Tones with independent random phases, all scaled by one uncertain Doppler factor 1 + ν.

    Give ν's prior as `doppler`, or as `tolerance_hz`: uniform, moving the first tone by at most that much.
    The default is the paper's ±2/320. Blind detectors need no tones.
    """

    tones_hz: tuple[float, ...] = eqx.field(static=True)
    amplitudes: Float[Array, " tone"]
    doppler: Prior

    def __init__(
        self,
        tones_hz: Iterable[float] = (),
        amplitudes: ArrayLike | list[float] | None = None,
        *,
        tolerance_hz: float | None = None,
        doppler: Prior | float | None = None,
    ) -> None:
        self.tones_hz = tuple(numbers("tones_hz", tones_hz).ravel().tolist())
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
