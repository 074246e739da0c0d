"""The spectrogram and the small convolutional network of `cnn-stft`."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, PRNGKeyArray

from jaxvb.errors import InputError
from jaxvb.model.scene import Scene
from jaxvb.model.whitening import Whitener
from jaxvb.numerics.products import matmul
from jaxvb.numerics.xla.phasor import power

FRAMES = 3
MIN_SAMPLES = 16
_CHANNELS, _HEADS, _TAPS = 16, 4, 5


def band_bins(scene: Scene) -> range:
    """The spectrogram's bins over the band, and two more on each side."""
    sampling, dictionary = scene.sampling, scene.dictionary
    if sampling.samples < MIN_SAMPLES:
        raise InputError(f"A window has {sampling.samples} samples, and cnn-stft needs {MIN_SAMPLES}; lengthen it.")
    bins_per_hz = 4 * (sampling.samples // 4) / sampling.rate_hz
    low, high = math.floor(dictionary.low_hz * bins_per_hz) - 2, math.ceil(dictionary.high_hz * bins_per_hz) + 2
    return range(max(low, 0), min(high, 2 * (sampling.samples // 4)) + 1)


def log_spectrogram(
    whitener: Whitener, bins: range, window: Inexact[Array, "receiver time"]
) -> Float[Array, "bin frame"]:
    """ln(1 + power) of whitened Hann frames with 50% overlap, averaged over receivers, standardised in noise.

    Tones favour long frames, so each is half the window, padded to twice its length.
    """
    hop = window.shape[-1] // 4
    taper = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) ** 2
    taper = (taper / np.linalg.norm(taper))[None]
    whitened = whitener.whiten(window)
    frames = jnp.stack([whitened[:, frame * hop : (frame + 2) * hop] * taper for frame in range(FRAMES)])
    transform = jnp.fft.fft if jnp.iscomplexobj(window) else jnp.fft.rfft
    powers = power(transform(frames, 4 * hop)[..., bins.start : bins.stop]).mean(1)
    return jnp.log((1 + powers.T) / 2) * (2 * len(window) ** 0.5)


class _Convolution(eqx.Module):
    """Along frequency, as one matrix product: XLA's own convolution is slow to train on the CPU."""

    weight: Float[Array, "taps*inputs outputs"]
    bias: Float[Array, "1 outputs"]

    def __init__(self, key: PRNGKeyArray, taps: int, inputs: int, outputs: int) -> None:
        self.weight = jax.random.normal(key, (taps * inputs, outputs), jnp.float32) / (taps * inputs) ** 0.5
        self.bias = jnp.zeros((1, outputs), jnp.float32)

    def __call__(self, values: Float[Array, "bin inputs"]) -> Float[Array, "bin outputs"]:
        taps = len(self.weight) // values.shape[1]
        padded = jnp.pad(values, [(taps // 2, taps // 2), (0, 0)])
        patches = jnp.concatenate([padded[tap : tap + len(values)] for tap in range(taps)], axis=1)
        return matmul(patches, self.weight) + self.bias


class Network(eqx.Module):
    """Convolutions over frequency and all frames, a soft maximum over frequency, and a sum: a logit.

    Blind, it treats all frequencies alike. Cued, each head also learns where in the band to look.
    """

    layers: tuple[_Convolution, ...]
    places: Float[Array, "bin head"] | None
    log_gain: Float[Array, " head"]
    bias: Float[Array, ""]

    def __init__(self, key: PRNGKeyArray, bins: int, cued: bool) -> None:
        sizes = ((_TAPS, FRAMES, _CHANNELS), (1, _CHANNELS, _CHANNELS), (1, _CHANNELS, _HEADS))
        keys = jax.random.split(key, len(sizes))
        self.layers = tuple(_Convolution(key, *size) for key, size in zip(keys, sizes, strict=True))
        self.places = jnp.zeros((bins, _HEADS), jnp.float32) if cued else None
        self.log_gain, self.bias = jnp.zeros(_HEADS, jnp.float32), jnp.zeros((), jnp.float32)

    def __call__(self, spectrogram: Float[Array, "bin frame"]) -> Float[Array, ""]:
        values = spectrogram
        for layer in self.layers[:-1]:
            values = jax.nn.relu(layer(values))
        values = self.layers[-1](values)
        if self.places is not None:
            values = values + 4 * self.places  # scaled, so that it learns as fast as the shared weights
        pooled = jax.nn.logsumexp(values, axis=0) - math.log(len(values))
        return (jnp.exp(self.log_gain) * pooled).sum() + self.bias
