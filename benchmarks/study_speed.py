"""A whole `periodogram` study of the `paper` scene, against the same job in batched NumPy and SciPy.

Both sides simulate in single precision, reuse a trial's noise at every SNR and use every core. Ours also
computes all its intervals; the other stops at P_D.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.fft
import scipy.signal

import jaxvb
from benchmarks.timing import seconds
from jaxvb.runtime.cores import cores

SAMPLES = RATE_HZ = 4096
CORRELATION, MISMATCH = 0.85, 0.8
TONES_HZ, AMPLITUDES = np.array([320.0, 640.0]), np.array([1, 0.6])
DELAYS_S, GAINS = np.array([0, 3.2, 7.5, 12.1, 18.4]) / 1000, np.array([1, -0.72, 0.51, -0.34, 0.22])
SINES = np.array([0, 0.15, -0.23, 0.29, -0.35])
BAND = slice(4 * 100, 4 * 800 + 1)
BATCH = 50  # the fastest of those tried, from 10 to 500
JOBS = {"13 SNRs": np.arange(-30.0, -17), "1 SNR": np.array([-24.0])}


def _noise(random: np.random.Generator) -> np.ndarray:
    white = random.standard_normal((BATCH, 2 * SAMPLES), np.float32).view(np.complex64)
    white[:, 0] /= (1 - CORRELATION**2) ** 0.5  # stationary from the first sample
    return scipy.signal.lfilter(np.float32([((1 - CORRELATION**2) / 2) ** 0.5]), np.float32([1, -CORRELATION]), white)


def _signal(random: np.random.Generator) -> np.ndarray:
    def error(std: float, count: int) -> np.ndarray:
        return MISMATCH * random.normal(0, std, (BATCH, count))

    delays_s = DELAYS_S * (1 - error(8, 1) / 1500) + error(0.3e-3, 5) + SINES * error(2, 1) / 1500
    paths = (GAINS * 10 ** (error(1.5, 5) / 20))[..., None] * np.exp(-2j * np.pi * delays_s[..., None] * TONES_HZ)
    received = paths.sum(1) * AMPLITUDES * np.exp(2j * np.pi * random.random((BATCH, 2)))
    received /= np.linalg.norm(received, axis=1, keepdims=True)
    radians = 2 * np.pi * TONES_HZ * (1 + random.uniform(-2, 2, (BATCH, 1)) / 320) / RATE_HZ
    phases = radians.astype(np.float32)[..., None] * np.arange(SAMPLES, dtype=np.float32)
    tones = np.empty(phases.shape, np.complex64)
    tones.real, tones.imag = np.cos(phases), np.sin(phases)  # these vectorise, and the complex exp does not
    return (received.astype(np.complex64)[..., None] * tones).sum(1)


def _peak(windows: np.ndarray) -> np.ndarray:
    spectrum = scipy.fft.fft(windows[:, 1:] - np.float32(CORRELATION) * windows[:, :-1], 4 * SAMPLES)[:, BAND]
    return (spectrum.real**2 + spectrum.imag**2).max(1)


def numpy_study(snr_db: Sequence[float], trials: int = 1000, calibration_trials: int = 5000) -> np.ndarray:
    """P_D at each SNR. It shares no code with jaxvb, so the tests use it as a reference too."""

    def absent(batch: int) -> np.ndarray:
        return _peak(_noise(np.random.default_rng([0, batch])))

    def present(batch: int) -> np.ndarray:
        random = np.random.default_rng([1, batch])
        noise, signal = _noise(random), _signal(random)
        return np.array([_peak(noise + np.float32(10 ** (level / 20)) * signal) for level in snr_db])

    with ThreadPoolExecutor(cores()) as threads:
        without = np.concatenate(list(threads.map(absent, range((calibration_trials + trials) // BATCH))))
        scores = np.concatenate(list(threads.map(present, range(trials // BATCH))), axis=1)
    return (scores > np.quantile(without[:calibration_trials], 0.99)).mean(1)


def jaxvb_study(snr_db: Sequence[float]) -> np.ndarray:
    return jaxvb.run_study(jaxvb.Study("paper", ["periodogram"], snr_db))["detection_probability"].values.ravel()


def measure(repeats: int = 5) -> list[dict[str, float | str]]:
    """One row for each job: our first run, the best warm run of each side, and their ratio."""
    rows: list[dict[str, float | str]] = []
    for job, snr_db in JOBS.items():
        ours, theirs = partial(jaxvb_study, snr_db), partial(numpy_study, snr_db)
        first_s = seconds(ours)
        ours_s, theirs_s = np.min([(seconds(ours), seconds(theirs)) for _ in range(repeats)], axis=0).tolist()
        rows.append(
            {"job": job, "first_s": first_s, "jaxvb_s": ours_s, "numpy_s": theirs_s, "ratio": theirs_s / ours_s}
        )
    return rows
