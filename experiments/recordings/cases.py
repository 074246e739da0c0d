"""The sources that are listened for, and their clips."""

from collections.abc import Iterator
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import soundfile
import soxr

import jaxvb
from jaxvb.model.simulation import TrueLines

RATE_HZ = 2048
BAND_HZ = (100.0, 800.0)
CLIP_S = 64
CLIP_FALSE_ALARM = 0.01
_BATCH = 8

_LINE = {"tones_hz": [450], "tolerance_hz": 90}
_FOUR = {"fundamental_hz": 150, "harmonics": 4, "tolerance_hz": 30}
_SHIP = {
    "fundamental_hz": 20,
    "harmonics": 32,
    "tolerance_hz": 2,
    "amplitude_spread_db": 6,
    "absent_probability": 1 / 3,
}
CASES = {
    "steady": _LINE,
    "walk-0.05": _LINE | {"walk_hz_sqrt_s": 0.05},
    "walk-0.3": _LINE | {"walk_hz_sqrt_s": 0.3},
    "drift-0.1": _LINE | {"drift_hz_s": 0.1},
    "four-steady": _FOUR,
    "four-walk-0.05": _FOUR | {"walk_hz_sqrt_s": 0.05},
    "32-steady": _SHIP,
    "32-walk-0.01": _SHIP | {"walk_hz_sqrt_s": 0.01},
}
# All that a detector is told.
BLIND_SCENE = jaxvb.make_scene(rate_hz=RATE_HZ, samples=CLIP_S * RATE_HZ, real=True, band_hz=BAND_HZ)

Batch = tuple[np.ndarray, TrueLines | None]


@eqx.filter_jit
def _draw(scene: jaxvb.Scene, key: jax.Array, indices: jax.Array) -> tuple[jax.Array, TrueLines]:
    def draw(index: jax.Array) -> tuple[jax.Array, TrueLines]:
        trial_key = jax.random.fold_in(key, index)
        return jaxvb.draw_trial(trial_key, scene).signal[0], jaxvb.draw_lines(trial_key, scene)

    return jax.lax.map(draw, indices)


def read_ambient(path: Path) -> np.ndarray:
    """A recording whitened by its long-term spectrum, so that levels mean what they do in white noise."""
    samples, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(samples[:, 0] - samples[:, 0].mean(), rate_hz, RATE_HZ)
    if len(samples) <= CLIP_S * RATE_HZ:
        raise jaxvb.InputError(f"{path} lasts {len(samples) / RATE_HZ:g} s; give a recording of over {CLIP_S} s.")
    scene = BLIND_SCENE.replace(samples=len(samples), spacing_hz=1, noise=jaxvb.estimate_noise(samples))
    return np.asarray(scene.whitener().whiten(samples[None])[0])


class Clips:
    """Clips in white noise, or cut from `ambient` sound. Each call goes on to trials that no earlier call gave."""

    def __init__(self, seed: int, case: str | None = None, ambient: np.ndarray | None = None) -> None:
        self.scene = BLIND_SCENE.replace(target=jaxvb.Target(**CASES[case])) if case else BLIND_SCENE
        self.key = jax.random.fold_in(jax.random.key(seed), 1 + list(CASES).index(case) if case else 0)
        self.ambient, self.generator, self.used = ambient, np.random.default_rng(seed), 0

    def __call__(self, count: int, snr_db_hz: float | None = None) -> Iterator[Batch]:
        for start in range(0, count, _BATCH):
            first, self.used = self.used, self.used + _BATCH
            clips, lines = self._noise(first), None
            if snr_db_hz is not None:
                signals, lines = jax.device_get(_draw(self.scene, self.key, first + np.arange(_BATCH)))
                clips = clips + 10 ** (float(jaxvb.to_snr_db(self.scene, snr_db_hz)) / 20) * signals
            yield clips[: count - start], lines

    def _noise(self, first: int) -> np.ndarray:
        if self.ambient is None:
            return np.asarray(jaxvb.simulate(self.key, BLIND_SCENE, _BATCH, first_trial=first))
        starts = self.generator.integers(len(self.ambient) - CLIP_S * RATE_HZ, size=(_BATCH, 1))
        clips = self.ambient[starts + np.arange(CLIP_S * RATE_HZ)]
        return clips / clips.std(axis=1, keepdims=True)
