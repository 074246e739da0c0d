"""The whitened spectrum of a window: z(f) = eᴴR⁻¹y / √(eᴴR⁻¹e), which is CN(0, 1) in noise.

Every spectral detector starts here. For real samples the same holds, a few bins away from 0 and Nyquist.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact

from jaxvb.errors import check_limit
from jaxvb.model.scene import Scene
from jaxvb.model.whitening import TimeWhitener, Whitener
from jaxvb.numerics.products import einsum, matmul
from jaxvb.numerics.xla.phasor import phasor
from jaxvb.numerics.xla.split import Split
from jaxvb.numerics.zoom import FineGrid, Zoom

MAX_GRID_VALUES = 2**26
_MAX_EDGE_SAMPLES = 2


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


class _Projection(eqx.Module):
    """Turns a Fourier sum into z, by applying R⁻¹ wherever that is cheaper.

    A narrow-banded R⁻¹ has each atom as an eigenvector, except in the first and last few samples. It then
    costs one factor and a few edge terms at each frequency, and the samples need no filtering.
    """

    gain: Float[Array, "*frequency"]  # eᴴR⁻¹e
    scale: Float[Array, "*frequency"]
    edges: tuple[int, ...] | None = eqx.field(static=True)  # None where the samples are filtered
    edge_weights: Split | None

    def __init__(self, time: TimeWhitener, frequencies_hz: Float[Array, "*frequency"]) -> None:
        flat_hz, shape, count, reach = (
            frequencies_hz.ravel(),
            frequencies_hz.shape,
            time.sampling.samples,
            time.bandwidth,
        )
        self.gain = time.gain(flat_hz).reshape(shape)
        self.scale, self.edges, self.edge_weights = jax.lax.rsqrt(self.gain), None, None
        if reach > _MAX_EDGE_SAMPLES or count < 4 * reach + 2:
            return
        # Row `reach` of R⁻¹ is the first that the window's start does not touch.
        self.edges = (*range(reach), *range(count - reach, count))
        near = np.r_[: 2 * reach + 1, count - 2 * reach : count]
        rows = time.solve(jax.nn.one_hot(np.array([*self.edges, reach]), count))[:, near]
        samples = phasor(-jnp.outer(time.sampling.times_s[near], flat_hz))
        solved = matmul(rows, samples)
        eigenvalues = (solved[-1] * samples[reach].conj()).real
        remainders = solved[:-1] - eigenvalues[None] * samples[np.searchsorted(near, self.edges).astype(int)]
        self.edge_weights = Split.of(remainders.reshape(2 * reach, *shape) * self.scale[None])
        self.scale = self.scale * eigenvalues.reshape(shape)

    def __call__(self, time: TimeWhitener, samples: Array, scaled_sums: Callable[[Array], Split]) -> Split:
        """`scaled_sums` takes samples to their Fourier sums times `scale`."""
        if self.edges is None or self.edge_weights is None:
            return scaled_sums(time.solve(samples))
        total = scaled_sums(samples)
        for index, edge in enumerate(self.edges):
            sample = Split.of(samples[..., edge].reshape(samples.shape[:-1] + (1,) * self.gain.ndim))
            total += sample * self.edge_weights[index][(None,) * (samples.ndim - 1)]
        return total


class BandSpectrum(eqx.Module):
    """z on a fine grid over a band."""

    grid: FineGrid = eqx.field(static=True)
    whitener: Whitener
    projection: _Projection
    scale: Split

    def __init__(self, scene: Scene, grid: FineGrid) -> None:
        self.grid, self.whitener = grid, scene.whitener()
        self.projection = _Projection(self.whitener.time, jnp.asarray(grid.frequencies_hz, dtype=float))
        self.scale = Split.of(grid.correction()) * self.projection.scale

    @property
    def gain(self) -> Float[Array, " frequency"]:
        return self.projection.gain

    def __call__(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver frequency"]:
        return self.of_standard(self.whitener.decorrelate(window), 1 / self.whitener.std)

    def of_standard(
        self, samples: Inexact[Array, "... time"], unit: Float[Array, ""] | float = 1.0
    ) -> Complex[Array, "... frequency"]:
        """z of samples that, times `unit`, are in units of the noise's standard deviation."""
        scale = self.scale[(None,) * (samples.ndim - 1)]
        sums = self.projection(self.whitener.time, samples, lambda x: Split.of(self.grid.uncorrected(x)) * scale)
        return (sums * unit).joined()


class LineSpectrum(eqx.Module):
    """z at chosen offsets from a few lines, which costs far less than a whole band.

    `reach_hz` is a concrete bound on the offsets, which may be traced.
    """

    zoom: Zoom = eqx.field(static=True)
    whitener: Whitener
    frequencies_hz: Float[Array, "line point"]
    projection: _Projection
    weights: Complex[Array, "line step point"]

    def __init__(
        self, scene: Scene, lines_hz: tuple[float, ...], offsets_hz: Float[Array, "line point"], reach_hz: float
    ) -> None:
        self.zoom = Zoom(scene.sampling.rate_hz, scene.sampling.samples, lines_hz, 2 * reach_hz)
        self.whitener = scene.whitener()
        self.frequencies_hz = np.array(lines_hz)[:, None] + jnp.asarray(offsets_hz)
        self.projection = _Projection(self.whitener.time, self.frequencies_hz)
        self.weights = self.zoom.weights(offsets_hz) * self.projection.scale[:, None]

    @property
    def gain(self) -> Float[Array, "line point"]:
        return self.projection.gain

    def __call__(self, window: Inexact[Array, "receiver time"]) -> Complex[Array, "receiver line point"]:
        def scaled_sums(samples: Array) -> Split:
            return Split.of(einsum("rls,lsp->rlp", self.zoom.decimate(samples), self.weights))

        sums = self.projection(self.whitener.time, self.whitener.decorrelate(window), scaled_sums)
        return (sums * (1 / self.whitener.std)).joined()
