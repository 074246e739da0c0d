"""Choosing the few atoms on which a sparse fit can be non-zero, with their exact Gram matrix.

Each step adds the atom that explains most of what the chosen ones leave (orthogonal least squares). Only the
chosen atoms' columns of the Gram matrix are ever formed, so the cost is linear in the dictionary's size, however
fine or irregular it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Inexact

from jaxvb.inference.spectrum import BandSpectrum
from jaxvb.model.scene import Scene
from jaxvb.numerics.xla.phasor import phasor, power
from jaxvb.numerics.zoom import FineGrid

_LEAST_NOVELTY = 0.05  # an atom with less of its energy outside the chosen ones' span adds only rounding error


class Support(NamedTuple):
    """For atoms a of unit whitened energy, strongest first. An unused place has zero correlation."""

    correlations: Complex[Array, " atom"]  # aᴴR⁻¹y
    gram: Complex[Array, "atom atom"]  # AᴴR⁻¹A


def reachable(scene: Scene, grid: FineGrid) -> np.ndarray:
    """Which frequencies of `grid` a dictionary atom reaches, by its Doppler shift and half a DFT bin."""
    atoms_hz, grid_hz = scene.dictionary.frequencies_hz, grid.frequencies_hz
    above = np.searchsorted(atoms_hz, grid_hz)
    nearest_hz = atoms_hz[np.clip([above - 1, above], 0, len(atoms_hz) - 1)]
    slack_hz = nearest_hz * scene.doppler_reach + 0.501 / scene.sampling.duration_s
    return (np.abs(nearest_hz - grid_hz) <= slack_hz).any(0)


def choose_support(
    spectrum: BandSpectrum,
    matched: Complex[Array, " frequency"],
    fields: Complex[Array, "receiver frequency"],
    allowed: Bool[Array, " frequency"],
    count: int,
) -> Support:
    """`count` atoms of the grid, given uᴴz for the unit `fields` u."""
    grid, time = spectrum.grid, spectrum.whitener.time
    cycles_per_step = grid.step_hz * time.sampling.times_s
    first_cycles = jnp.asarray(grid.first_step * cycles_per_step % 1.0, dtype=float)

    def gram_column(index: Array) -> Inexact[Array, " frequency"]:
        atom = phasor(first_cycles + index * jnp.asarray(cycles_per_step, dtype=float))
        overlap = (fields.conj() * fields[:, index][:, None]).sum(0)
        return spectrum.of_standard(atom) * overlap * jax.lax.rsqrt(spectrum.gain[index])

    def add(state: tuple[Array, Array, Array], step: Array) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
        residual, novelty, basis = state
        usable = novelty > _LEAST_NOVELTY
        gains: Float[Array, " frequency"] = jnp.where(
            usable, power(residual) / jnp.maximum(novelty, _LEAST_NOVELTY), -1
        )
        # Two plain maxima, which are several times as fast as XLA's argmax on the CPU.
        index = jnp.where(gains == gains.max(), np.arange(grid.size, dtype=np.int32), 0).max()
        scale = usable[index] * jax.lax.rsqrt(jnp.maximum(novelty[index], _LEAST_NOVELTY))
        # One more row of the Cholesky factor, extended over the whole grid.
        row = (gram_column(index) - (basis * basis[:, index].conj()[:, None]).sum(0)) * scale
        state = residual - row * residual[index] * scale, novelty - power(row), basis.at[step].set(row)
        return state, (index, usable[index])

    start = matched, allowed * power(fields).sum(0), jnp.zeros((count, grid.size), matched.dtype)
    (_, _, basis), (indices, used) = jax.lax.scan(add, start, jnp.arange(count))
    factor = basis[:, indices] * used[None]
    gram = (factor[:, :, None] * factor[:, None].conj()).sum(0) + jnp.diag(~used)
    return Support(matched[indices] * used, gram)
