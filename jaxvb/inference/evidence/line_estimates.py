"""The lines in a window: each one's probability, frequency, SNR and family.

Lines are taken out one at a time and refined off the grid, so that a strong line's sidelobes are not lines.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import logsumexp
from jaxtyping import Array, Complex, Float, Inexact, Int

from jaxvb.inference.evidence.line_model import LineModel
from jaxvb.numerics.xla.phasor import phasor, power

_NEWTON_STEPS = 3
_MAX_STEP_BINS = 0.2
_MAX_STD_BINS = 0.5
_FAMILY_BINS = 0.75
# Once a line is certain, more power would only magnify the grid's errors when hypotheses are compared.
_CERTAIN_POWER = 40.0


class Lines(NamedTuple):
    """Candidate lines, most probable first. Each field has the windows' leading axes."""

    log_bayes_factor: Float[Array, "..."]  # the window's score, in nats
    probability: Float[Array, "... line"]  # that a line is there, with even prior odds of any target
    frequency_hz: Float[Array, "... line"]
    frequency_std_hz: Float[Array, "... line"]  # given that the line is there
    snr_db: Float[Array, "... line"]  # power per sample over the noise's whole variance, as in `simulate`
    coherent_snr_db: Float[Array, "... line"]  # after whitening, summed over the window and the receivers
    fundamental_hz: Float[Array, "... line"]  # NaN outside a harmonic family
    harmonic: Int[Array, "... line"]  # 1 for the fundamental, and 0 outside a family
    snapshot: Complex[Array, "... line receiver"]  # the whitened spectrum at the line


class _Tones(NamedTuple):
    point: Int[Array, " line"]  # the nearest of the search
    offset_bins: Float[Array, " line"]
    amplitude: Complex[Array, "line receiver"]  # in the window's unit
    curvature: Float[Array, " line"]  # of minus the log factor, per bin²


def estimate_lines(model: LineModel, window: Inexact[Array, "receiver time"], count: int) -> Lines:
    search, time = model.search, model.whitener.time
    score = model.log_bayes_factor(window)
    window = window * (1 / (model.level(window) * model.whitener.std))  # so that squares fit in float32

    def spectrum_of(samples: Array, level: Array) -> Array:
        return search.spectrum(samples * (model.whitener.std / level))

    def level_of(residual: Array) -> Array:
        return jnp.maximum(model.level(residual * model.whitener.std), 1e-6)

    def residual_of(tones: _Tones) -> Array:
        return window - jax.vmap(_waveform, (None, 0))(model, tones).sum(0)

    def cleaned(tones: _Tones, found: Array) -> tuple[Array, Array, Array]:
        """Line factors with the found lines' sidelobes gone, the power at each point, and each line's points."""
        residual = residual_of(tones)
        level = level_of(residual)
        lobes = jax.vmap(search.same_line)(tones.point) & found[:, None]

        def restored(tone: _Tones, lobe: Array) -> Array:
            own = spectrum_of(_waveform(model, tone), level) * lobe[None]
            return own * jax.lax.rsqrt(jnp.maximum(power(own).sum(0).max() / (_CERTAIN_POWER + 4 * len(own)), 1.0))

        spectrum = spectrum_of(residual, level) + jax.vmap(restored)(tones, lobes).sum(0)
        return model.factors(spectrum), power(spectrum).sum(0), lobes

    def refine_all(tones: _Tones, found: Array) -> _Tones:
        residual = residual_of(tones)
        refined = jax.vmap(_refine, (None, None, None, 0))(model, residual, level_of(residual), tones)
        return refined._replace(amplitude=refined.amplitude * found[:, None])

    def add_line(index: Array, tones: _Tones) -> _Tones:
        factors, powers, lobes = cleaned(tones, jnp.arange(count) < index)
        # A factor's share of the evidence is the posterior probability of a line at its point.
        mass = jax.grad(search.log_bayes_factor)(factors).sum(0)
        point = jnp.where(lobes.any(0), -1.0, (mass + 1e-30) * powers).argmax()
        tones = tones._replace(point=tones.point.at[index].set(point), offset_bins=tones.offset_bins.at[index].set(0.0))
        return refine_all(tones, jnp.arange(count) <= index)

    everyone, zeros = jnp.ones(count, bool), jnp.zeros(count)
    tones = _Tones(jnp.zeros(count, int), zeros, jnp.zeros((count, len(window)), complex), zeros)
    tones = refine_all(jax.lax.fori_loop(0, count, add_line, tones), everyone)

    factors, _, lobes = cleaned(tones, everyone)
    mass = jax.grad(search.log_bayes_factor)(factors).sum(0)
    probability = jnp.minimum((lobes * mass[None]).sum(1), 1.0) * jax.nn.sigmoid(score)
    duration_s = time.sampling.duration_s
    frequency_hz = search.frequencies_hz[tones.point] + tones.offset_bins / duration_s
    std_hz = jax.lax.rsqrt(jnp.maximum(tones.curvature, _MAX_STD_BINS**-2)) / duration_s
    gain, amplitude = time.gain(frequency_hz), tones.amplitude / level_of(residual_of(tones))
    snapshot = model.whitener.decorrelate(amplitude.T).T * jnp.sqrt(gain)[:, None]
    # Noise adds 1 to each receiver's |z|².
    coherent = jnp.maximum(power(snapshot).sum(1) - len(window), 0.1)
    per_sample = jnp.maximum(power(amplitude).mean(1) * gain - 1, 0.1 / len(window)) / gain * (1 + time.sampling.real)
    family = _family(search.fundamental_hz(factors), frequency_hz, std_hz, probability, duration_s)
    columns = (
        probability,
        frequency_hz,
        std_hz,
        10 * jnp.log10(per_sample),
        10 * jnp.log10(coherent),
        *family,
        snapshot,
    )
    order = jnp.lexsort((-coherent, -jnp.round(probability, 3)))
    return Lines(score, *(column[order] for column in columns))


def _atom(model: LineModel, point: Array, offset_bins: Array) -> Complex[Array, " time"]:
    sampling = model.whitener.time.sampling
    carrier = model.search.frequencies_hz[point] * jnp.asarray(sampling.times_s, dtype=float)
    return phasor(carrier - jnp.round(carrier) + offset_bins * (sampling.times_s / sampling.duration_s))


def _waveform(model: LineModel, tone: _Tones) -> Inexact[Array, "receiver time"]:
    waveform = jnp.outer(tone.amplitude, _atom(model, tone.point, tone.offset_bins))
    return 2 * waveform.real if model.whitener.time.sampling.real else waveform


def _refine(model: LineModel, residual: Array, level: Array, tone: _Tones) -> _Tones:
    """Newton steps on one line's log factor, with all other lines taken out."""
    time = model.whitener.time
    solved = time.solve(residual + _waveform(model, tone))

    def project(offset_bins: Array) -> tuple[Array, Array]:
        frequency_hz = model.search.frequencies_hz[tone.point] + offset_bins / time.sampling.duration_s
        return (solved * _atom(model, tone.point, offset_bins).conj()[None]).sum(1), time.gain(frequency_hz[None])[0]

    def log_factor(offset_bins: Array) -> Array:
        sums, gain = project(offset_bins)
        snapshot = model.whitener.decorrelate(sums[:, None])[:, 0] / (level * jnp.sqrt(gain))
        return logsumexp(model.factor_near(tone.point, snapshot))

    def step(offset_bins: Array, _: None) -> tuple[Array, Array]:
        slope, bend = jax.jvp(jax.jacfwd(log_factor), (offset_bins,), (jnp.ones_like(offset_bins),))
        move = jnp.clip(slope / jnp.maximum(-bend, 1e-3), -_MAX_STEP_BINS, _MAX_STEP_BINS)
        return jnp.clip(offset_bins + move, -0.5, 0.5), -bend

    offset_bins, curvatures = jax.lax.scan(step, tone.offset_bins, length=_NEWTON_STEPS)
    sums, gain = project(offset_bins)
    return _Tones(tone.point, offset_bins, sums / gain, curvatures[-1])


def _family(
    guess_hz: Array, frequency_hz: Array, std_hz: Array, probability: Array, duration_s: float
) -> tuple[Array, Array]:
    """Each line's fundamental and harmonic number, where at least two probable lines share that fundamental."""
    harmonic = jnp.round(frequency_hz / guess_hz)
    member = (harmonic >= 1) & (jnp.abs(frequency_hz - harmonic * guess_hz) * duration_s < _FAMILY_BINS)
    member &= jnp.sum(member & (probability > 0.5)) >= 2
    harmonic = jnp.where(member, harmonic, 0)
    weights = probability * harmonic * (std_hz.min() / std_hz) ** 2
    fundamental_hz = jnp.sum(weights * frequency_hz) / jnp.sum(weights * harmonic)
    return jnp.where(member, fundamental_hz, jnp.nan), harmonic.astype(int)
