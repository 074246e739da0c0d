"""One trial's tones as they leave the source: their amplitudes, their wander, and their sum with exact phase."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact, PRNGKeyArray

from jaxvb.model.sampling import Sampling
from jaxvb.model.target import Target
from jaxvb.numerics.xla.phasor import cos_sin

# A walk is straight between knots. What that leaves out turns the phase by 0.009 rad (rms) for each Hz/√s.
_KNOTS_PER_S = 16
_MAX_BLOCK = 256  # samples between knots, within which float32 holds any tone's phase to 10⁻⁵ turns


def _block(sampling: Sampling) -> int:
    return min(2 ** math.floor(math.log2(max(sampling.rate_hz / _KNOTS_PER_S, 1))), _MAX_BLOCK)


def knot_times_s(sampling: Sampling) -> Float[np.ndarray, " knot"]:
    """From the window's centre: the start of each block of samples, and the end of the last."""
    block = _block(sampling)
    return (np.arange(-(-sampling.samples // block) + 1) * block - (sampling.samples - 1) / 2) / sampling.rate_hz


class Emission(NamedTuple):
    """The first tone is at f·(1 + doppler) + drift·t + walk(t), and the others keep their ratio to it."""

    amplitudes: Float[Array, " tone"]
    doppler: Float[Array, ""]
    drift_hz_s: Float[Array, ""]
    walk_hz: Float[Array, " knot"]

    def frequencies_hz(self, tones_hz: np.ndarray, sampling: Sampling) -> Float[Array, "tone knot"]:
        moved = self.doppler + (self.drift_hz_s * knot_times_s(sampling) + self.walk_hz) / tones_hz[0]
        return tones_hz[:, None] * (1 + moved[None])


def draw_emission(key: PRNGKeyArray, target: Target, sampling: Sampling, doppler: Float[Array, ""]) -> Emission:
    walk_key, level_key, absence_key = jax.random.split(key, 3)
    amplitudes, times_s = target.amplitudes, knot_times_s(sampling)
    if target.amplitude_spread_db is not None:
        levels_db = target.amplitude_spread_db * jax.random.normal(level_key, amplitudes.shape, jnp.float32)
        amplitudes *= 10 ** (levels_db / 20)
    if target.absent_probability is not None:
        draws = jnp.where(amplitudes > 0, jax.random.uniform(absence_key, amplitudes.shape, jnp.float32), -1)
        amplitudes *= draws >= jnp.minimum(target.absent_probability, draws.max())
    walk_hz = jnp.zeros(len(times_s))
    if target.walk_hz_sqrt_s is not None:
        path = jnp.cumsum(jax.random.normal(walk_key, times_s.shape, jnp.float32).astype(float))
        walk_hz = target.walk_hz_sqrt_s * math.sqrt(times_s[1] - times_s[0]) * (path - path[np.abs(times_s).argmin()])
    return Emission(amplitudes, doppler, jnp.zeros(()) if target.drift_hz_s is None else target.drift_hz_s, walk_hz)


def _turns(cycles: np.ndarray, factor: Float[Array, ""]) -> Array:
    """cycles·factor less whole turns. The leading 12 bits of each have an exact product in float32."""
    mantissas, exponents = np.frexp(cycles)
    leading = np.ldexp(np.round(mantissas * 2**12), exponents - 12)
    coarse = jax.lax.reduce_precision(jax.lax.stop_gradient(factor), exponent_bits=8, mantissa_bits=11)
    return (leading * coarse) % 1 + leading * (factor - coarse) + (cycles - leading) * factor


def waveform(
    emission: Emission, tones_hz: np.ndarray, gains: Complex[Array, "receiver tone"], sampling: Sampling
) -> Inexact[Array, "receiver time"]:
    """Σ gain·exp(2πj·∫f dt) over the tones, or its real part. It holds one tone at a time, as does its gradient."""
    times_s, block = knot_times_s(sampling), _block(sampling)
    step_s, lags_s = block / sampling.rate_hz, np.arange(block) / sampling.rate_hz
    ratios, cycles = tones_hz[:, None] / tones_hz[0], np.outer(tones_hz, times_s[:-1])
    # Summed from the centre outwards, where the walk and so its rounding errors are least.
    steps, centre = step_s * (emission.walk_hz[:-1] + emission.walk_hz[1:]) / 2, np.abs(times_s[:-1]).argmin()
    walked = jnp.concatenate([-jax.lax.cumsum(steps[:centre], reverse=True), jnp.zeros(1), steps[centre:-1].cumsum()])
    starts = (
        cycles % 1
        + _turns(cycles, emission.doppler)
        + _turns(ratios * times_s[None, :-1] ** 2 / 2, emission.drift_hz_s)
        + (ratios * walked[None]) % 1
    )

    def add_tone(total: tuple[Array, Array], tone: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        start, hz, gain = tone
        chirp_hz_s = jnp.diff(hz)[:, None] / step_s
        cos, sin = cos_sin(start[:, None] + lags_s[None] * (hz[:-1, None] + chirp_hz_s * lags_s[None] / 2))
        real, imaginary = gain.real[:, None, None], gain.imag[:, None, None]
        return (
            total[0] + real * cos[None] - imaginary * sin[None],
            total[1] if sampling.real else total[1] + real * sin[None] + imaginary * cos[None],
        ), None

    silence = jnp.zeros((len(gains), len(times_s) - 1, block))
    tones = (starts, emission.frequencies_hz(tones_hz, sampling), gains.T)
    parts, _ = jax.lax.scan(jax.checkpoint(add_tone), (silence, silence), tones)
    return (parts[0] if sampling.real else jax.lax.complex(*parts)).reshape(len(gains), -1)[:, : sampling.samples]
