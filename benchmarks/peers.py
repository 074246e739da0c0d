"""Other ways to do VB-EMD's job on one window of the `paper` scene."""

import importlib.util
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse

import jaxvb
from benchmarks.timing import YARDSTICK_WINDOWS, best_seconds, in_fresh_process, seconds
from tests import reference


class _FairDenseModel(reference.DenseModel):
    """The tests' reference, with a NumPy author's shortcuts: banded R⁻¹, and EᴴR⁻¹E once for each ν."""

    def __init__(self, scene: jaxvb.Scene) -> None:
        super().__init__(scene, np.eye(1))
        diagonal = np.r_[1, np.full(4094, 1 + 0.85**2), 1]
        self.inverse = scipy.sparse.diags([-0.85, diagonal, -0.85], [-1, 0, 1], (4096, 4096), "csr") / (1 - 0.85**2)
        self.tone_terms = lru_cache(8)(self._tone_terms)

    def _tone_terms(self, theta: float) -> tuple[np.ndarray, np.ndarray]:
        tones = self.tones([theta])
        solved = (self.inverse @ tones).conj().T
        return solved @ tones, solved @ self.window

    def statistics(self, y: np.ndarray, theta: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.window = y
        (gram, sums), (response,) = self.tone_terms(float(theta[0])), self.responses(xi)
        return response.conj()[:, None] * gram * response, response.conj() * sums


def _fastrvm_s(window: np.ndarray, scene: jaxvb.Scene) -> float:
    """It fits real data, so it gets the window's real part and 1402 sines and cosines, all whitened."""
    from fastrvm import _sparsebayes_bindings as bindings

    phases = 2 * np.pi * np.outer(scene.sampling.times_s, scene.dictionary.frequencies_hz)
    atoms, data = (values[1:] - 0.85 * values[:-1] for values in (np.c_[np.cos(phases), np.sin(phases)], window.real))
    noise_std = np.sqrt((1 - 0.85**2) / 2)
    solver = bindings.SparseBayes(bindings.Likelihood.Gaussian, 10_000, False, False, False, True, True, noise_std)
    atoms = np.asfortranarray(atoms)
    return best_seconds(lambda: solver.inference(atoms, data.astype(float))["n_iter"], repeats=3)


def _rows() -> list[dict[str, Any]]:
    scene = jaxvb.load_scene("paper")
    windows = np.array(jaxvb.simulate(0, scene, YARDSTICK_WINDOWS, -20.0))
    score = jaxvb.make_detector("vb-emd", scene).score
    score(windows)
    times_s = {"vb-emd, defaults (50 iterations), batched": best_seconds(lambda: score(windows)) / len(windows)}
    if importlib.util.find_spec("fastrvm"):
        times_s["fastrvm 0.1.5, no Doppler or ocean"] = _fastrvm_s(windows[0], scene)
    model = _FairDenseModel(scene)
    label = "dense NumPy with finite differences, ONE iteration"
    times_s[label] = seconds(lambda: reference.fit(model, windows[0].astype(complex), 1)["score"])
    ours_s = next(iter(times_s.values()))
    return [{"method": name, "ms a window": 1e3 * taken, "/ vb-emd": taken / ours_s} for name, taken in times_s.items()]


def measure_peers() -> list[dict[str, Any]]:
    return in_fresh_process(_rows)
