"""A(θ, ξ) = E(ν)·diag(h(ξ)) as VB-EMD needs it, without ever forming A.

E(ν)ᴴR⁻¹y comes from a spline through one fine spectrum. h is smooth in frequency, so it is evaluated at a
few Chebyshev nodes and carried to the atoms by one matrix product.
"""

import math
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from jaxvb.inference.spectrum import BandSpectrum, band_grid
from jaxvb.inference.vb.gram import DiagonalGram, Gram, Square, choose_gram
from jaxvb.model.priors import Prior
from jaxvb.model.sampling import Dictionary
from jaxvb.model.scene import PRIOR_REACH, Scene
from jaxvb.model.whitening import TimeWhitener, Whitener
from jaxvb.numerics import interpolation
from jaxvb.numerics.planning import evaluate_now, normal_draws
from jaxvb.numerics.products import matmul
from jaxvb.numerics.xla.split import Split
from jaxvb.numerics.xla.stored import stored
from jaxvb.numerics.zoom import FineGrid

_MAX_PROBE_NODES = 1024

Table = Float[Array, "receiver frequency 2"]
Terms = tuple[Split, Square]  # something linear in the atoms or the channel, [receiver, atom], and its square


@dataclass(frozen=True)
class Layout:
    """The sizes of a factored model, chosen from a concrete scene."""

    dictionary: Dictionary
    gram: Gram
    grid: FineGrid
    doppler_reach: float
    nodes: int  # 0 where the channel is evaluated at the atoms themselves

    @classmethod
    def choose(
        cls, scene: Scene, dictionary: Dictionary, gram: str, oversampling: float, doppler_reach: float
    ) -> "Layout":
        margin_hz = dictionary.high_hz * doppler_reach + interpolation.SPLINE_MARGIN / scene.sampling.duration_s
        grid = band_grid(scene, oversampling, margin_hz)
        kind = choose_gram(scene, dictionary.frequencies_hz, gram)
        return cls(dictionary, kind, grid, doppler_reach, _count_nodes(scene, dictionary))

    @property
    def series_span(self) -> float:
        """A bound that |ν| never reaches."""
        return 1.05 * self.doppler_reach + 1e-9

    @property
    def nodes_hz(self) -> np.ndarray:
        atoms_hz = self.dictionary.frequencies_hz
        return interpolation.chebyshev_nodes(atoms_hz[0], atoms_hz[-1], self.nodes) if self.nodes else atoms_hz


def _count_nodes(scene: Scene, dictionary: Dictionary) -> int:
    """Enough nodes for h and |h|² in oceans out to the prior's edge, or 0 where nodes would save nothing."""
    atoms_hz, count = dictionary.frequencies_hz, min(dictionary.size // 2, _MAX_PROBE_NODES)
    if count < 16:
        return 0
    oceans = normal_draws(8, scene.channel_dimension) * PRIOR_REACH / 2
    probes_hz = interpolation.chebyshev_nodes(atoms_hz[0], atoms_hz[-1], count)
    responses = evaluate_now(_responses, scene.without_original(), oceans, probes_hz).astype(complex)
    tolerance = 1e-10 if jax.config.read("jax_enable_x64") else 3e-5
    needed = max(interpolation.nodes_needed(values, tolerance) for values in (responses, np.abs(responses) ** 2))
    return -(-needed // 16) * 16 if needed < 0.8 * count else 0


def _responses(scene: Scene, oceans: Array, frequencies_hz: Array) -> Array:
    return jax.vmap(scene.response, (0, None))(oceans, frequencies_hz)


def _gain_series(layout: Layout, time: TimeWhitener) -> Float[Array, "degree atom"]:
    """The gain is a trigonometric sum whose lags reach R⁻¹'s bandwidth, which bounds its Chebyshev terms in ν."""
    atoms_hz, span = layout.dictionary.frequencies_hz, layout.series_span
    half_phase = math.pi * time.bandwidth * atoms_hz[-1] * span / time.sampling.rate_hz
    count, log_tolerance = 1, math.log(1e-14 if jax.config.read("jax_enable_x64") else 1e-8)
    while half_phase and count * math.log(half_phase) - math.lgamma(count + 1) > log_tolerance:
        count += 1
    shifted_hz = np.outer(1 + interpolation.chebyshev_nodes(-span, span, count), atoms_hz)
    return interpolation.chebyshev_coefficients(
        time.gain(jnp.asarray(shifted_hz.ravel(), dtype=float)).reshape(count, -1)
    )


class FactoredModel(eqx.Module):
    """θ and ξ are in standard normal coordinates, and x in units of `coefficient_unit`."""

    layout: Layout = eqx.field(static=True)
    scene: Scene
    doppler_prior: Prior
    spectrum: BandSpectrum
    gain_series: Float[Array, "degree atom"] | None  # eᴴR⁻¹e at each atom, in ν
    interpolator: Float[Array, "node atom"] | None
    channel_unit: Float[Array, ""]

    def __init__(self, layout: Layout, scene: Scene, doppler_prior: Prior) -> None:
        self.layout, self.scene, self.doppler_prior = layout, scene, doppler_prior
        self.spectrum = BandSpectrum(scene, layout.grid)
        self.gain_series = _gain_series(layout, self.whitener.time) if isinstance(layout.gram, DiagonalGram) else None
        self.interpolator = None
        if layout.nodes:
            matrix = interpolation.chebyshev_matrix(layout.dictionary.frequencies_hz, layout.nodes)
            self.interpolator = jnp.asarray(matrix, dtype=float)
        # b₀ has the unit of |x|², so x must not inherit an arbitrary scale, such as a transmission loss.
        nominal = jax.lax.stop_gradient(scene.response(jnp.zeros(scene.channel_dimension), layout.nodes_hz))
        self.channel_unit = 10 ** jnp.round(jnp.log10(jnp.abs(nominal).mean()))

    @property
    def whitener(self) -> Whitener:
        return self.spectrum.whitener

    @property
    def gram(self) -> Gram:
        return self.layout.gram

    @property
    def coefficient_unit(self) -> Float[Array, ""]:
        return self.whitener.std / self.channel_unit

    def table(self, window: Inexact[Array, "receiver time"]) -> Table:
        """All that the model needs of a window: splines of the real and imaginary parts of eᴴR⁻¹y."""
        sums = Split.of(self.spectrum(window)) * jnp.sqrt(self.spectrum.gain)[None]
        return jax.vmap(interpolation.spline_coefficients)(jnp.stack([sums.real, sums.imag], axis=-1))

    def doppler(self, theta: Float[Array, " dimension"]) -> Float[Array, ""]:
        prior, reach = self.doppler_prior, self.layout.doppler_reach
        return jnp.clip(prior.from_standard(theta[0]) if len(theta) else prior.nominal, -reach, reach)

    def max_doppler_step(self, theta: Float[Array, " dimension"]) -> Float[Array, ""]:
        """The change of θ that moves the top atom by a fifth of a bin, over which J is nearly quadratic."""
        bins = self.layout.dictionary.high_hz * self.scene.sampling.duration_s
        return 1 / jnp.maximum(5 * bins * jnp.abs(jax.grad(self.doppler)(theta)[0]), 1.0)

    def atom_terms(self, table: Table, theta: Float[Array, " dimension"]) -> Terms:
        """E(ν)ᴴR⁻¹y and E(ν)ᴴR⁻¹E(ν)."""
        grid, atoms_hz, doppler = self.layout.grid, self.layout.dictionary.frequencies_hz, self.doppler(theta)
        whole, part = np.divmod(atoms_hz / grid.step_hz - grid.first_step, 1)
        offset = jnp.asarray(part, dtype=float) + jnp.asarray(atoms_hz / grid.step_hz, dtype=float) * doppler
        parts = jax.vmap(lambda rows: interpolation.spline(rows, whole.astype(np.int32), offset))(table)
        sums = Split(parts[:, 0], parts[:, 1])
        if self.gain_series is None:
            return sums, self.whitener.time.gram(atoms_hz, doppler)
        return sums, interpolation.chebyshev_series(self.gain_series, doppler / self.layout.series_span)

    def channel_terms(self, xi: Float[Array, " dimension"]) -> Terms:
        """h and Σ conj(h)·hᵀ at the nodes. An empty ξ is the nominal ocean."""
        standard = xi if len(xi) else jnp.zeros(self.scene.channel_dimension)
        response = self.whitener.decorrelate(self.scene.response(standard, self.layout.nodes_hz))
        scaled = jax.tree.map(stored, Split.of(response) * (1 / self.channel_unit))
        return scaled, self.gram.outer(scaled)

    def interpolate(self, terms: Terms, transpose: bool = False) -> Terms:
        """Carry channel terms from the nodes to the atoms, or their weights from the atoms to the nodes."""
        if self.interpolator is None:
            return terms
        matrix = self.interpolator.T if transpose else self.interpolator
        return jax.tree.map(lambda part: matmul(part, matrix), terms[0]), self.gram.transform(terms[1], matrix)
