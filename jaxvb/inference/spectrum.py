"""The whitened spectrum of a window: z(f) = eᴴR⁻¹y / √(eᴴR⁻¹e), which is CN(0, 1) in noise.

Every spectral detector starts here. For real samples the same holds, a few bins away from 0 and Nyquist.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact

from jaxvb.errors import check_limit
from jaxvb.model.scene import Scene
from jaxvb.model.whitening import Whitener
from jaxvb.numerics.products import einsum
from jaxvb.numerics.zoom import FineGrid, Zoom

MAX_GRID_VALUES = 2**26


def band_grid(scene: Scene, oversampling: float, margin_hz: float = 0.0) -> FineGrid:
    """The scene's band and a margin, with `oversampling` frequencies to each bin of 1 / duration."""
    sampling, dictionary = scene.sampling, scene.dictionary
    low_hz, high_hz = dictionary.low_hz - margin_hz, dictionary.high_hz + margin_hz
    size = scene.receivers * (high_hz - low_hz) * sampling.duration_s * oversampling
    check_limit(
        "frequencies to search, over all receivers,",
        size,
        MAX_GRID_VALUES,
        "narrow the band or shorten the window",
    )
    return FineGrid(sampling.rate_hz, sampling.samples, low_hz, high_hz, oversampling)


class BandSpectrum(eqx.Module):
    """z on a fine grid over a band."""

    grid: FineGrid = eqx.field(static=True)
    whitener: Whitener
    gain: Float[Array, " frequency"]  # eᴴR⁻¹e
    scale: Complex[Array, " frequency"]

    def __init__(self, scene: Scene, grid: FineGrid) -> None:
        self.grid, self.whitener = grid, scene.whitener()
        self.gain = self.whitener.time.gain(jnp.asarray(grid.frequencies_hz, dtype=float))
        self.scale = grid.correction() / jnp.sqrt(self.gain)

    def __call__(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver frequency"]:
        return self.grid.uncorrected(self.whitener.solve(window)) * self.scale[None]


class LineSpectrum(eqx.Module):
    """z at chosen offsets from a few lines, which costs far less than a whole band.

    `reach_hz` is a concrete bound on the offsets, which may be traced.
    """

    zoom: Zoom = eqx.field(static=True)
    whitener: Whitener
    frequencies_hz: Float[Array, "line point"]
    gain: Float[Array, "line point"]
    weights: Complex[Array, "line step point"]

    def __init__(
        self,
        scene: Scene,
        lines_hz: tuple[float, ...],
        offsets_hz: Float[Array, "line point"],
        reach_hz: float,
    ) -> None:
        self.zoom = Zoom(scene.sampling.rate_hz, scene.sampling.samples, lines_hz, 2 * reach_hz)
        self.whitener = scene.whitener()
        self.frequencies_hz = np.array(lines_hz)[:, None] + jnp.asarray(offsets_hz)
        self.gain = self.whitener.time.gain(self.frequencies_hz.ravel()).reshape(offsets_hz.shape)
        self.weights = self.zoom.weights(offsets_hz) / jnp.sqrt(self.gain)[:, None]

    def __call__(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver line point"]:
        return einsum("rls,lsp->rlp", self.zoom.decimate(self.whitener.solve(window)), self.weights)
