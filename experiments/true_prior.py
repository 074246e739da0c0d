"""The Neyman-Pearson bound for two tones on one receiver: the likelihood ratio under the simulator's own prior.

It is told the true SNR, which no real detector knows. At that SNR no detector can do better.
"""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e
from jaxtyping import Array

import jaxvb
from jaxvb.inference.line_search import LineSearch, plan_search
from jaxvb.numerics.xla.phasor import power

DRAWS, SHARES, OVERSAMPLING = 2**15, 24, 6


def share_prior(scene: jaxvb.Scene) -> tuple[np.ndarray, np.ndarray]:
    """Each trial is scaled to its SNR, so the channel only divides the power: [share, tone] and their weights."""
    tones_hz = np.array(scene.target.tones_hz)
    standard = np.random.default_rng(0).standard_normal((DRAWS, scene.channel_dimension))
    responses = jax.jit(jax.vmap(lambda row: scene.response(row, tones_hz)[0]))(standard)
    received = np.abs(responses) * np.asarray(scene.target.amplitudes)
    angles = np.arctan2(received[:, 1], received[:, 0])
    counts, edges = np.histogram(angles, SHARES, range=(0, np.pi / 2))
    means = np.histogram(angles, edges, weights=angles)[0][counts > 0] / counts[counts > 0]
    return np.stack([np.cos(means), np.sin(means)], axis=1) ** 2, counts[counts > 0] / DRAWS


class TruePrior(jaxvb.Detector):
    """ln E[Π exp(-s)·I₀(2·√s·|z|)] over Doppler and the shares, where s is a tone's coherent SNR."""

    name: ClassVar[str] = "true-prior bound"
    search: LineSearch
    snrs: Array  # [tone, Doppler, share]
    log_weights: Array  # [Doppler, share]

    def __init__(self, scene: jaxvb.Scene, snr_db: float) -> None:
        if scene.receivers != 1 or len(scene.target.tones_hz) != 2 or scene.sampling.real:
            raise jaxvb.InputError("This bound is for two tones on one receiver, with complex samples.")
        self.scene, self.cued = scene, True
        self.search = eqx.filter_jit(LineSearch)(scene, plan_search(scene, cued=True, oversampling=OVERSAMPLING))
        shares, weights = share_prior(scene)
        self.snrs = 10 ** (snr_db / 10) * self.search.spectrum.gain[:, :, None] * shares.T[:, None]
        self.log_weights = self.search.log_weights[:, None] + np.log(weights)[None]

    def score_window(self, prepared: None, window: Array) -> Array:
        argument = 2 * jnp.sqrt(self.snrs * power(self.search(window)[0])[:, :, None])
        first, second = jnp.log(i0e(argument)) + argument - self.snrs
        return jax.nn.logsumexp(first + second + self.log_weights)
