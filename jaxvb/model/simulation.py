"""Windows drawn under H₀ and H₁, (14) and (15)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray

from jaxvb.errors import InputError, NumericalError, check_limit
from jaxvb.model.emission import Emission, draw_emission, knot_times_s, waveform
from jaxvb.model.scene import Scene, require_scene
from jaxvb.model.whitening import atoms
from jaxvb.numerics.checks import float_array, is_traced, numbers, require, require_count, require_instance
from jaxvb.numerics.xla.phasor import phasor, power
from jaxvb.runtime.batching import map_chunks

MAX_SIMULATED_VALUES = 2**30
MAX_SEED = 2**31 - 1
_CHUNK_VALUES = 2**17


class Trial(NamedTuple):
    """One trial in parts, so that every SNR can share its random numbers."""

    noise: Inexact[Array, "receiver time"]
    signal: Inexact[Array, "receiver time"]  # at an SNR of exactly 0 dB
    doppler: Float[Array, ""]
    environment: Float[Array, " dimension"]  # ξ in standard normal coordinates

    def window(self, snr_db: Float[ArrayLike, ""]) -> Inexact[Array, "receiver time"]:
        """SNR is received power per sample, averaged over receivers, over the noise's whole variance."""
        return self.noise + 10 ** (snr_db / 20) * self.signal


class TrueLines(NamedTuple):
    """Frequencies are straight between `times_s`, from the first sample. An absent tone's amplitude is 0."""

    times_s: Float[Array, " knot"]
    frequencies_hz: Float[Array, "tone knot"]
    amplitudes: Float[Array, " tone"]


def require_seed(name: str, value: Any) -> None:
    """JAX keeps only 32 bits, so a larger number would repeat the trials of a smaller one."""
    require_count(name, value, at_least=0)
    check_limit(f"as {name}", value, MAX_SEED, "choose a smaller one")


def _as_key(key: Any) -> PRNGKeyArray:
    if isinstance(key, int | np.integer):
        require_seed("the seed", key)
        return jax.random.key(key)
    require_instance("key", key, jax.Array | np.ndarray, "a whole number or jax.random.key(seed), before the scene")
    if jnp.issubdtype(key.dtype, jnp.integer) and not key.ndim:  # a seed that is an array, as under vmap
        return jax.random.key(key)
    return key


def draw_noise(key: PRNGKeyArray, scene: Scene) -> Inexact[Array, "receiver time"]:
    """The noise of `draw_trial` for this key, which needs no target."""
    return scene.noise.sample(jax.random.fold_in(key, 0), scene.sampling, scene.positions_m)


def _draw_source(key: PRNGKeyArray, scene: Scene) -> tuple[Emission, Float[Array, " dimension"]]:
    require_scene(scene)
    if not scene.target.tones_hz:
        raise InputError("The scene's target has no tones to simulate; give it tones_hz.")
    standard = jax.random.normal(jax.random.fold_in(key, 1), (1 + scene.channel_dimension,), jnp.float32).astype(float)
    doppler = scene.target.doppler.from_standard(standard[0])
    return draw_emission(jax.random.fold_in(key, 3), scene.target, scene.sampling, doppler), standard[1:]


def draw_trial(key: PRNGKeyArray | int, scene: Scene) -> Trial:
    """Noise, a Doppler factor, an environment and the tones' phases, levels and wander, all from their priors."""
    key = _as_key(key)
    emission, environment = _draw_source(key, scene)
    target, tones_hz = scene.target, np.array(scene.target.tones_hz)
    phases = jax.random.uniform(jax.random.fold_in(key, 2), tones_hz.shape, jnp.float32)
    received = scene.response(environment, tones_hz) * (emission.amplitudes * phasor(phases))[None]
    # Without this, a channel's own scale could underflow when squared.
    received = received / jnp.abs(jax.lax.stop_gradient(received)).max()
    if target.varies:
        signal = waveform(emission, tones_hz, received, scene.sampling)
    else:
        # The detectors' own atoms. Stored calibrations and studies rely on these very windows.
        tones = atoms(scene.sampling, tones_hz, emission.doppler)
        signal = jnp.asarray(sum(received[:, index, None] * tones[None, index] for index in range(len(tones_hz))))
        signal = signal.real if scene.sampling.real else signal
    scale = scene.noise.std * jax.lax.rsqrt(power(signal).mean())
    return Trial(draw_noise(key, scene), scale * signal, emission.doppler, environment)


def draw_lines(key: PRNGKeyArray | int, scene: Scene) -> TrueLines:
    """Where the tones of `draw_trial` are for this key, and how strong they leave the source."""
    emission, _ = _draw_source(_as_key(key), scene)
    frequencies_hz = emission.frequencies_hz(np.array(scene.target.tones_hz), scene.sampling)
    times_s = knot_times_s(scene.sampling) - scene.sampling.times_s[0]
    return TrueLines(jnp.asarray(times_s, dtype=float), frequencies_hz, emission.amplitudes)


def to_snr_db(scene: Scene, snr_db_hz: Float[ArrayLike, "*level"]) -> Float[np.ndarray, "*level"]:
    """The `snr_db` at which the target's average line has this power over the noise in 1 Hz, at one receiver.

    The average is over the tones that are not absent, as if the channel passed them all alike.
    """
    require_scene(scene)
    target, sampling = scene.target, scene.sampling
    if not target.tones_hz:
        raise InputError("The scene's target has no tones, so it has no level for each line; give it tones_hz.")
    require("snr_db_hz", snr_db_hz)
    powers = np.square(numbers("amplitudes", target.amplitudes))
    absent, tones = float(target.absent_probability or 0), np.count_nonzero(powers)
    lines = tones * (1 - absent) + absent**tones
    # The noise's variance over its density, one-sided if the samples are real.
    gains = np.asarray(scene.whitener().time.gain(float_array(target.tones_hz)))
    bandwidths_hz = gains / sampling.duration_s / (2 if sampling.real else 1)
    return numbers("snr_db_hz", snr_db_hz) + 10 * np.log10(lines / np.average(bandwidths_hz, weights=powers))


def simulate(
    key: PRNGKeyArray | int,
    scene: Scene,
    trials: int,
    snr_db: Float[ArrayLike, "#trial"] | None = None,
    *,
    first_trial: int = 0,
) -> Inexact[Array, "trial *window"]:
    """`trials` windows: noise alone, or with the target at `snr_db`. `key` is a JAX key or a seed.

    Trial i uses `fold_in(key, first_trial + i)`, so it is the same however the trials are split into calls.
    """
    key = _as_key(key)
    require_scene(scene)
    require_count("trials", trials)
    if not isinstance(first_trial, jax.Array):
        require_seed("first_trial", first_trial)
    values = scene.receivers * scene.sampling.samples
    check_limit("simulated samples", trials * values, MAX_SIMULATED_VALUES, "simulate in parts, with first_trial")
    if snr_db is not None:
        require("snr_db", snr_db, lambda snr: np.abs(snr) <= 300, "within ±300 dB; leave it out for noise alone")
        if np.shape(snr_db) not in ((), (trials,)):
            raise InputError(
                f"snr_db has shape {np.shape(snr_db)}; give one value, or one for each of {trials} trials."
            )
        snr_db = jnp.broadcast_to(jnp.asarray(snr_db, dtype=float), trials)
    chunk = min(trials, max(1, _CHUNK_VALUES // values))
    windows = _simulate(key, scene.without_original(), first_trial + jnp.arange(trials), snr_db, chunk)
    # A signal that cannot be scaled to its SNR spoils every sample, so the first is enough.
    if snr_db is not None and not is_traced(windows) and not np.isfinite(windows[..., 0]).all():
        raise NumericalError(
            f"The channel's response at the target's tones, {scene.target.tones_hz} Hz, is zero or not finite in "
            "some trial; check the channel and its priors."
        )
    return windows


@eqx.filter_jit
def _simulate(key: PRNGKeyArray, scene: Scene, indices: Array, snr_db: Array | None, chunk: int) -> Array:
    def one(index: Array, snr_db: Array | None) -> Array:
        trial_key = jax.random.fold_in(key, index)
        window = draw_noise(trial_key, scene) if snr_db is None else draw_trial(trial_key, scene).window(snr_db)
        return window.reshape(scene.window_shape)

    return map_chunks(lambda pair: one(*pair), (indices, snr_db), chunk)
