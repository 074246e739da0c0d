"""How everything here is timed, and the yardstick that it is timed against."""

import multiprocessing
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import scipy.fft

from jaxvb.runtime.cores import cores

YARDSTICK_WINDOWS = 512


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    np.asarray(function())  # waits for a device
    return time.perf_counter() - start


def best_seconds(function: Callable[[], Any], repeats: int = 7, budget_s: float = 3.0) -> float:
    """The least time of `repeats` calls, or of as many as start within the budget."""
    times = [seconds(function)]
    while len(times) < repeats and sum(times) < budget_s:
        times.append(seconds(function))
    return min(times)


def scipy_periodogram(windows: np.ndarray) -> np.ndarray:
    """For the `paper` scene: whiten, pad four times, transform on every core, and take the band's peak."""
    whitened = windows[:, 1:] - np.float32(0.85) * windows[:, :-1]
    spectrum = scipy.fft.fft(whitened, 4 * windows.shape[1], workers=-1)[:, 400:3201]
    return (spectrum.real**2 + spectrum.imag**2).max(1)


def yardstick_s() -> float:
    """The SciPy periodogram's time for one window of a batch."""
    windows = np.random.default_rng(0).standard_normal((YARDSTICK_WINDOWS, 8192), np.float32).view(np.complex64)
    return best_seconds(lambda: scipy_periodogram(windows), repeats=15) / YARDSTICK_WINDOWS


def peak_memory_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that compile times and peak memory owe nothing to earlier measurements."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def describe_device() -> str:
    import jax

    return f"{jax.devices()[0].device_kind}, {cores()} cores, {platform.machine()}, JAX {jax.__version__}"
