"""Training `cnn-stft` on simulations of a scene, and its weights files."""

import json
import logging
import os
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import platformdirs
from jaxtyping import Array, Float, PRNGKeyArray

from jaxvb.detectors.baselines.cnn_network import FRAMES, Network, band_bins, log_spectrogram
from jaxvb.errors import InputError, NumericalError, check_limit
from jaxvb.model.scene import Scene
from jaxvb.model.simulation import draw_trial
from jaxvb.model.target import Target
from jaxvb.numerics.checks import require_count
from jaxvb.numerics.xla.phasor import power
from jaxvb.runtime.batching import chunk_size, map_chunks
from jaxvb.runtime.output import check_format, replacing

FORMAT, FORMAT_VERSION = "jaxvb cnn-stft weights", 1
STEPS = 2000
MAX_BINS = 2**16
MAX_STEPS = 10**6
_STREAM = 2**31 - 100  # folded into the key, apart from every study's trials
_PAIRS = 32  # trials in a batch; each gives a window with the target and one without
_REUSE = 4  # steps for each batch that is simulated, on average
_ROUND = 50  # steps between reports of progress
_MAX_STORED_VALUES = 2**27
_STRENGTH_DB = (10.0, 20.0)  # coherent SNR; for an array, over √receivers, as the receivers add in power


def _training_scene(scene: Scene) -> Scene:
    """Training draws ρ from 0 to 1, or to the scene's own if larger, so one network serves a sweep of it."""
    scene = scene.replace(mismatch=max(1.0, float(scene.mismatch)))
    middle_hz = (scene.dictionary.low_hz + scene.dictionary.high_hz) / 2
    return scene if scene.target.tones_hz else scene.replace(target=Target([middle_hz]))


def _header(scene: Scene, cued: bool) -> dict[str, Any]:
    fingerprint = _training_scene(scene).fingerprint
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "scene_fingerprint": fingerprint, "cued": cued}


def cached_weights(scene: Scene, cued: bool) -> Path:
    name = f"cnn-stft-{FORMAT_VERSION}-{_training_scene(scene).fingerprint}-{'cued' if cued else 'blind'}.npz"
    return platformdirs.user_cache_path("jaxvb") / "weights" / name


def train_cnn(
    scene: Scene,
    path: str | Path | None = None,
    *,
    cued: bool = False,
    steps: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Train the network for a scene and save it at `path`, or in the cache where `cnn-stft` looks for it."""
    if path is None and (steps is not None or seed):
        raise InputError("The cache holds only default training. Give a file to save in, and use it as `weights`.")
    if path is not None and Path(path).exists():
        raise InputError(f"{path} exists; choose another name.")
    steps = STEPS if steps is None else steps
    require_count("steps", steps)
    require_count("seed", seed, at_least=0)
    check_limit("training steps", steps, MAX_STEPS, "ask for fewer")
    check_limit("frequency bins for cnn-stft", len(band_bins(scene)), MAX_BINS, "narrow the band or shorten the window")
    if cued and not scene.target.tones_hz:
        raise InputError("A cued detector needs a signature; give the scene's target its tones_hz.")
    training = _training_scene(scene)
    low_hz, high_hz = scene.dictionary.low_hz, scene.dictionary.high_hz
    if not any(low_hz <= tone_hz <= high_hz for tone_hz in training.target.tones_hz):
        raise InputError(f"cnn-stft has nothing to learn: no tone is within {low_hz:g}-{high_hz:g} Hz. Widen the band.")
    path = cached_weights(scene, cued) if path is None else Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with jax.enable_x64(False):
        network = _train(jax.tree.map(_single, training.without_original()), cued, steps, seed, progress)
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(network)]
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise NumericalError("Training cnn-stft failed. Check that the channel carries the target's tones.")
    # Two processes may train the same scene at once, so each writes under its own name.
    own = path.with_name(f"{os.getpid()}-{path.name}")
    with replacing(own) as scratch, scratch.open("wb") as file:
        np.savez(file, *leaves, header=json.dumps(_header(scene, cued) | {"steps": steps, "seed": seed}))
    own.replace(path)
    return path


def load_network(scene: Scene, cued: bool, path: str | Path | None) -> Network:
    """The network in a file or else in the cache, where it is trained if need be."""
    cached = path is None
    path = cached_weights(scene, cued) if path is None else Path(path)
    if cached and not path.exists():
        logging.getLogger("jaxvb").warning("Training cnn-stft for this scene, once. The weights go to %s", path)
        train_cnn(scene, cued=cued)
    shapes, structure = jax.tree.flatten(eqx.filter_eval_shape(Network, jax.random.key(0), len(band_bins(scene)), cued))
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            header = dict(json.loads(arrays["header"].item()))
            check_format(header, FORMAT, FORMAT_VERSION, path)
            if header["scene_fingerprint"] != _header(scene, cued)["scene_fingerprint"]:
                raise InputError(f"{path} was trained for another scene; run 'jaxvb train' for this one.")
            if header["cued"] != cued:
                raise InputError(f"{path} was trained with cued = {header['cued']}; give that option, or train again.")
            leaves = [arrays[f"arr_{index}"].reshape(shape.shape) for index, shape in enumerate(shapes)]
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or "it is not a weights file"
        raise InputError(f"Cannot read {path}: {reason}. Make one with 'jaxvb train'.") from None
    return jax.tree.unflatten(structure, jax.device_put(leaves))


def _single(leaf: Any) -> Any:
    return jnp.asarray(np.asarray(leaf)) if eqx.is_array(leaf) else leaf


def _train(scene: Scene, cued: bool, steps: int, seed: int, progress: Callable[[int, int], None] | None) -> Network:
    bins = band_bins(scene)
    start_key, data_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), _STREAM))
    network = Network(start_key, len(bins), cued)
    state = _optimiser(steps).init(network)
    random = np.random.default_rng(seed)
    # New trials join a pool, from which the batches are drawn: simulating costs more than learning.
    capacity = min(-(-steps // _REUSE), max(_MAX_STORED_VALUES // (_PAIRS * 2 * FRAMES * len(bins)), 1)) * _PAIRS
    pool = np.empty((capacity, 2, len(bins), FRAMES), np.float32)
    for step in range(steps):
        batch, repeat = divmod(step, _REUSE)
        if not repeat:
            start = batch * _PAIRS % capacity
            pool[start : start + _PAIRS] = _simulate(data_key, np.asarray(batch), scene)
        chosen = random.integers(min((batch + 1) * _PAIRS, capacity), size=_PAIRS)
        network, state = _learn(steps, network, state, pool[chosen])
        if progress and (step + 1) % _ROUND == 0:
            progress(step + 1, steps)
    return network


@eqx.filter_jit
def _simulate(key: PRNGKeyArray, batch: np.ndarray, scene: Scene) -> Float[Array, "pair 2 bin frame"]:
    whitener, bins = scene.whitener(), band_bins(scene)

    def pair(key: PRNGKeyArray) -> Array:
        trial_key, level_key = jax.random.split(key)
        mismatch, level = jax.random.uniform(level_key, (2,))
        trial = draw_trial(trial_key, eqx.tree_at(lambda tree: tree.mismatch, scene, mismatch * scene.mismatch))
        # Mostly near the threshold, and now and then far above it, so that the score keeps rising with SNR.
        strength_db = _STRENGTH_DB[0] + level * (_STRENGTH_DB[1] - _STRENGTH_DB[0]) + 30 * level**20
        energy = power(whitener.whiten(trial.signal)).sum() / (2 if scene.sampling.real else 1)
        amplitude = jnp.sqrt(10 ** (strength_db / 10) * scene.receivers**0.5 / energy)
        windows = jnp.stack([trial.noise, trial.noise + amplitude * trial.signal])
        return jax.vmap(partial(log_spectrogram, whitener, bins))(windows)

    keys = jax.random.split(jax.random.fold_in(key, batch), _PAIRS)
    return map_chunks(pair, keys, chunk_size(128 * scene.receivers * scene.sampling.samples))


def _optimiser(steps: int) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(0.01, steps)))


@partial(jax.jit, static_argnums=0)
def _learn(steps: int, network: Network, state: Any, pairs: Float[Array, "pair 2 bin frame"]) -> tuple[Network, Any]:
    def loss(network: Network) -> Array:
        logits = jax.vmap(jax.vmap(network))(pairs)
        return (jax.nn.softplus(logits[:, 0]) + jax.nn.softplus(-logits[:, 1])).mean()

    updates, state = _optimiser(steps).update(jax.grad(loss)(network), state)
    return eqx.apply_updates(network, updates), state
