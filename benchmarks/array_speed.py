"""The cost of cued `evidence` against the number of receivers, beside 100 draws of the ocean in NumPy.

python -m benchmarks.array_speed
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import scipy.signal

import jaxvb
from jaxvb.detectors.mc_bayes import STRENGTHS
from jaxvb.numerics.batching import cores

RECEIVERS = (4, 8, 16, 32, 64)
WINDOWS = 256
_DOPPLERS = 17  # two to a bin of the upper tone: coarser than our own, in the baseline's favour


def line_array(receivers: int) -> jaxvb.Scene:
    """`paper-array` at mismatch 1, with this many receivers 2 m apart."""
    depths_m = 2 * np.arange(receivers) - (receivers - 1)
    return jaxvb.load_scene("paper", mismatch=1.0).replace(positions_m=np.outer(depths_m, [0, 0, 1]))


def numpy_draws(scene: jaxvb.Scene, draws: int = 100) -> Callable[[np.ndarray], np.ndarray]:
    """The likelihood ratio averaged over draws of the ocean. All that does not depend on the data is made here."""
    tones_hz, sampling = np.array(scene.target.tones_hz), scene.sampling
    dopplers = scene.doppler_reach * ((2 * np.arange(_DOPPLERS) + 1) / _DOPPLERS - 1)
    atoms = np.exp(2j * np.pi * np.outer(np.outer(tones_hz, 1 + dopplers), sampling.times_s))
    # The whitening filter is folded into the atoms, so that one matrix product gives the whole spectrum.
    taps = np.asarray(scene.whitener().time.taps, dtype=float)
    whitened = scipy.signal.lfilter(taps, 1, atoms)
    lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
    filters = np.ascontiguousarray(
        scipy.signal.lfilter(taps, 1, whitened[:, ::-1] / lengths)[:, ::-1].conj().T, np.complex64
    )

    oceans = np.random.default_rng(0).normal(size=(draws, scene.channel_dimension))
    fields = np.array([scene.response(ocean, tones_hz) for ocean in oceans]).transpose(2, 1, 0)
    sizes = np.linalg.norm(fields, axis=1, keepdims=True)
    replicas = (fields.conj() / sizes).astype(np.complex64)
    shares = (sizes * (np.asarray(scene.target.amplitudes) * lengths.reshape(2, -1).mean(1))[:, None, None]) ** 2
    snr = np.multiply.outer(STRENGTHS, shares / shares.sum(0)).astype(np.float32)
    slopes, offsets = snr / (1 + snr), np.log1p(snr).sum(1)

    def block(spectra: np.ndarray) -> np.ndarray:
        matched = spectra.transpose(2, 0, 3, 1).reshape(2, -1, scene.receivers) @ replicas
        powers = matched.real**2 + matched.imag**2
        logs = (slopes[:, 0] * powers[0] + slopes[:, 1] * powers[1] - offsets).reshape(len(snr), len(spectra), -1)
        peaks = logs.max((0, 2), keepdims=True)
        # The floor keeps exp away from slow subnormal numbers.
        return peaks.ravel() + np.log(np.exp(np.maximum(logs - peaks, -60)).mean((0, 2)))

    threads = ThreadPoolExecutor(cores())

    def score(windows: np.ndarray) -> np.ndarray:
        spectra = (windows.reshape(-1, sampling.samples) @ filters).reshape(len(windows), scene.receivers, 2, -1)
        return np.concatenate(list(threads.map(block, np.array_split(spectra, -(-len(windows) // 32)))))

    return score


def _seconds(score: Callable[[np.ndarray], object], windows: np.ndarray) -> float:
    start = time.perf_counter()
    np.asarray(score(windows))
    return time.perf_counter() - start


def _windows(scene: jaxvb.Scene, count: int) -> np.ndarray:
    return np.tile(jaxvb.simulate(0, scene, 8, -36.0), (count // 8, 1, 1))


def measure(receivers: Sequence[int] = RECEIVERS, repeats: int = 5) -> list[dict[str, float | str]]:
    """One row for each array: our first call, the best warm call of each side, and their ratio."""
    rows: list[dict[str, float | str]] = []
    for count in receivers:
        scene = line_array(count)
        windows, theirs = _windows(scene, WINDOWS), numpy_draws(scene)
        start = time.perf_counter()
        ours = jaxvb.make_detector("evidence", scene, cued=True).score
        first_s = time.perf_counter() - start + _seconds(ours, windows)
        best_s = []
        for score in (ours, theirs):
            time.sleep(0.3)  # BLAS's threads spin for a while after a product, and would slow the next side
            best_s.append(min(_seconds(score, windows) for _ in range(repeats)))
        rows.append(
            {
                "job": f"cued evidence, {WINDOWS} windows of {count} receivers",
                "first_s": first_s,
                "jaxvb_s": best_s[0],
                "numpy_s": best_s[1],
                "ratio": best_s[1] / best_s[0],
            }
        )
    return rows


def _score_and_weigh(receivers: int) -> float:
    scene = line_array(receivers)
    windows = _windows(scene, WINDOWS)
    for cued in (True, False):
        jaxvb.make_detector("evidence", scene, cued=cued).score(windows)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def peak_memory_gib(receivers: int = 64) -> float:
    """Of a fresh process that makes the windows and scores them, cued and blind.

    Call it before `measure`: on Linux a child starts from its parent's peak.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_score_and_weigh, receivers).result()


if __name__ == "__main__":
    import pandas as pd

    print(f"Peak memory with 64 receivers: {peak_memory_gib():.2f} GiB")
    table = pd.DataFrame(measure())
    table["us_a_receiver_window"] = 1e6 * table["jaxvb_s"] / WINDOWS / np.array(RECEIVERS)
    print(table.to_string(index=False, float_format="{:.4f}".format))
