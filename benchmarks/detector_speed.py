"""Table 2, extended: every detector on the `paper` scene, and how the two main ones grow with the job."""

import time
from typing import Any

import numpy as np

import jaxvb
from benchmarks.timing import YARDSTICK_WINDOWS, best_seconds, in_fresh_process, peak_memory_gib, seconds, yardstick_s

EIGHTEEN = {"max_iterations": 18, "tolerance": 0.0}

# Name, options, and the paper's milliseconds for a window.
DETECTORS: dict[str, tuple[str, dict[str, Any], float]] = {
    "vb-emd, 18 iterations": ("vb-emd", EIGHTEEN, 72.5),
    "vb-emd, defaults": ("vb-emd", {}, np.nan),
    "evidence": ("evidence", {}, np.nan),
    "evidence, cued": ("evidence", {"cued": True}, np.nan),
    "energy": ("energy", {}, 0.24),
    "periodogram": ("periodogram", {}, np.nan),
    "f-glrt": ("f-glrt", {}, 18.6),
    "mc-bayes": ("mc-bayes", {}, 96.8),
    "a-sbl": ("a-sbl", {}, np.nan),
    "rw-l1": ("rw-l1", {}, np.nan),
    "cnn-stft": ("cnn-stft", {}, np.nan),
}


def _batch(scene: jaxvb.Scene, count: int) -> Any:
    """Windows where a user would hold them: on the host for a CPU, and otherwise on the device, in bulk."""
    import jax

    if jax.default_backend() == "cpu":
        return np.array(jaxvb.simulate(0, scene, count, -20.0))
    return jaxvb.simulate(0, scene, 64 * count, -20.0)


def _detector_row(label: str) -> dict[str, Any]:
    name, options, paper_ms = DETECTORS[label]
    scene = jaxvb.load_scene("paper")
    windows = _batch(scene, YARDSTICK_WINDOWS)
    start = time.perf_counter()
    score = jaxvb.make_detector(name, scene, **options).score
    first_s = time.perf_counter() - start + seconds(lambda: score(windows))
    batch_s = best_seconds(lambda: score(windows), repeats=15)
    one = windows[0]
    score(one)
    latency_s = np.median([seconds(lambda: score(one)) for _ in range(101)])
    memory_gib, window_s, scipy_s = peak_memory_gib(), batch_s / len(windows), yardstick_s()
    return {
        "detector": label,
        "batched (µs)": 1e6 * window_s,
        "SciPy (µs)": 1e6 * scipy_s,
        "batched / SciPy": window_s / scipy_s,
        "windows a second": 1 / window_s,
        "one window (µs)": 1e6 * latency_s,
        "one window / SciPy": latency_s / scipy_s,
        "compiling (s)": first_s - batch_s,
        "peak (GiB)": memory_gib,
        "paper (ms)": paper_ms,
        "paper / batched": paper_ms / 1000 / window_s,
    }


def _train() -> None:
    jaxvb.make_detector("cnn-stft", jaxvb.load_scene("paper"))


def measure_detectors() -> list[dict[str, Any]]:
    in_fresh_process(_train)  # once, into the cache, so that training does not count as compiling
    return [in_fresh_process(_detector_row, label) for label in DETECTORS]


def _stream(count: int) -> list[dict[str, Any]]:
    scene, part = jaxvb.load_scene("paper"), 2000
    score, start = jaxvb.make_detector("vb-emd", scene, **EIGHTEEN).score, time.perf_counter()
    scores = [np.asarray(score(jaxvb.simulate(0, scene, part, first_trial=first))) for first in range(0, count, part)]
    elapsed_s = time.perf_counter() - start
    return [{"windows simulated and scored": np.size(scores), "seconds": elapsed_s, "peak (GiB)": peak_memory_gib()}]


def measure_stream(count: int = 100_000) -> list[dict[str, Any]]:
    return in_fresh_process(_stream, count)


def _grown(job: str) -> tuple[jaxvb.Scene, int, dict[str, Any]]:
    """The scene, the number of windows, and any options of vb-emd."""
    paper = jaxvb.load_scene("paper")

    def scene(**changes: Any) -> jaxvb.Scene:
        shared = {"channel": paper.channel, "noise": paper.noise, "target": paper.target, "mismatch": 0.8}
        return jaxvb.make_scene(**{"rate_hz": 4096, "samples": 4096, "band_hz": (100, 800)} | shared | changes)

    def many_paths() -> jaxvb.Scene:
        random = np.random.default_rng(0)
        channel = jaxvb.Multipath(
            delays_s=np.linspace(0, 0.0184, 50),
            gains=np.linspace(1, 0.22, 50),
            phases_rad=random.uniform(0, 2 * np.pi, 50),
            depth_sensitivity=random.uniform(-0.35, 0.35, 50),
            sound_speed_error_m_s=jaxvb.Gaussian(0, 8),
            delay_error_s=jaxvb.Gaussian(0, 3e-4),
            gain_error_db=jaxvb.Gaussian(0, 1.5),
            depth_error_m=jaxvb.Gaussian(0, 2),
        )
        return scene(channel=channel)

    return {
        "paper": lambda: (paper, 256, {}),
        "10× samples": lambda: (scene(rate_hz=40_960, samples=40_960), 256, {}),
        "10× atoms and samples": lambda: (scene(samples=40_960), 64, {}),
        "10× paths": lambda: (many_paths(), 64, {}),
        "10× receivers": lambda: (scene(positions_m=np.outer(np.arange(-9.0, 10, 2), [0, 0, 1])), 64, {}),
        "10× trials": lambda: (paper, 2560, {}),
        "full Gram, 71 atoms": lambda: (scene(band_hz=(290, 360)), 16, {"gram": "full"}),
        "full Gram, 701 atoms": lambda: (paper, 2, {"gram": "full"}),
    }[job]()


GROWTH_JOBS = ("paper", "10× samples", "10× atoms and samples", "10× paths", "10× receivers", "10× trials")
GRAM_JOBS = ("full Gram, 71 atoms", "full Gram, 701 atoms")


def _growth_row(job: str) -> dict[str, Any]:
    scene, count, options = _grown(job)
    windows = np.array(jaxvb.simulate(0, scene, count, -20.0))
    row: dict[str, Any] = {"job": job}
    for name, own in [("vb-emd", EIGHTEEN | options), ("evidence", {})][: 1 if options else 2]:
        score = jaxvb.make_detector(name, scene, **own).score
        score(windows)
        row[f"{name} (µs a window)"] = 1e6 * best_seconds(lambda score=score: score(windows), budget_s=1.5) / count
    return row | {"peak (GiB)": peak_memory_gib()}


def measure_growth() -> list[dict[str, Any]]:
    return [in_fresh_process(_growth_row, job) for job in GROWTH_JOBS + GRAM_JOBS]
