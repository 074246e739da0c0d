"""The cost of cued `evidence` against the number of receivers, beside 100 draws of the ocean in NumPy."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import scipy.signal

import jaxvb
from benchmarks.timing import best_seconds, peak_memory_gib, seconds
from jaxvb.detectors.baselines.mc_bayes import STRENGTHS
from jaxvb.runtime.cores import cores

RECEIVERS = (4, 8, 16, 32, 64)
WINDOWS = 256
DOPPLERS = 29  # the grid that `evidence` uses on this scene
COARSE_DOPPLERS = 17  # two to a bin of the upper tone: about the coarsest that serves


def line_array(receivers: int) -> jaxvb.Scene:
    """`paper-array` at mismatch 1, with this many receivers 2 m apart."""
    depths_m = 2 * np.arange(receivers) - (receivers - 1)
    return jaxvb.load_scene("paper", mismatch=1.0).replace(positions_m=np.outer(depths_m, [0, 0, 1]))


def numpy_draws(scene: jaxvb.Scene, draws: int = 100, points: int = DOPPLERS) -> Callable[[np.ndarray], np.ndarray]:
    """The likelihood ratio averaged over draws of the ocean. All that does not depend on the data is made here."""
    tones_hz, sampling = np.array(scene.target.tones_hz), scene.sampling
    dopplers = scene.doppler_reach * ((2 * np.arange(points) + 1) / points - 1)
    atoms = np.exp(2j * np.pi * np.outer(np.outer(tones_hz, 1 + dopplers), sampling.times_s))
    # The whitening filter is folded into the atoms, so that one matrix product gives the whole spectrum.
    taps = np.asarray(scene.whitener().time.taps, dtype=float)
    whitened = scipy.signal.lfilter(taps, 1, atoms)
    lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
    filters = np.ascontiguousarray(
        scipy.signal.lfilter(taps, 1, whitened[:, ::-1] / lengths)[:, ::-1].conj().T, np.complex64
    )

    oceans = np.random.default_rng(0).normal(size=(draws, scene.channel_dimension))
    fields = np.asarray(jax.jit(jax.vmap(partial(scene.response, frequencies_hz=tones_hz)))(oceans)).T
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


def _windows(scene: jaxvb.Scene, count: int) -> np.ndarray:
    return np.tile(jaxvb.simulate(0, scene, 8, -36.0), (count // 8, 1, 1))


def measure(receivers: Sequence[int] = RECEIVERS, repeats: int = 4) -> list[dict[str, float | str]]:
    """One row for each array: our first call, the best warm call of each side, and their ratio."""
    rows: list[dict[str, float | str]] = []
    for count in receivers:
        scene = line_array(count)
        windows = _windows(scene, WINDOWS)
        sides = [numpy_draws(scene, points=points) for points in (DOPPLERS, COARSE_DOPPLERS)]
        start = time.perf_counter()
        ours = jaxvb.make_detector("evidence", scene, cued=True).score
        first_s = time.perf_counter() - start + seconds(partial(ours, windows))
        rounds, on_device = [], jax.numpy.array(windows)
        for _ in range(2):
            time.sleep(0.3)  # BLAS's threads spin for a while after a product, and would slow our side
            calls = [(ours, on_device), (ours, windows), *((side, windows) for side in sides)]
            rounds.append([best_seconds(partial(*call), repeats) for call in calls])
        on_device_s, *best_s = np.min(rounds, axis=0).tolist()
        rows.append(
            {
                "job": f"cued evidence, {WINDOWS} windows of {count} receivers",
                "first_s": first_s,
                "jaxvb_s": best_s[0],
                "numpy_s": best_s[1],
                "ratio": best_s[1] / best_s[0],
                "ratio_from_jax_array": best_s[1] / on_device_s,
                "ratio_to_coarse_grid": best_s[2] / best_s[0],
            }
        )
    return rows


def measure_waveguide(tones_hz: Sequence[float] = (170.0, 800.0)) -> list[dict[str, float | str]]:
    """First and warm times of the mode solver and of `locate`, with 48 receivers in 120 m of layered water."""
    channel = jaxvb.Waveguide(
        water_depth_m=jaxvb.Gaussian(120, 1.5),
        range_m=jaxvb.Uniform(4500, 6500),
        source_depth_m=jaxvb.Uniform(50, 90),
        profile_depths_m=[0, 55, 75, 120],
        sound_speed_m_s=[1525, 1526, 1510, 1508],
        bottom_speed_m_s=jaxvb.Gaussian(1600, 25),
    )
    positions_m = np.outer(18 + 2 * np.arange(48), [0, 0, 1])
    rows: list[dict[str, float | str]] = []
    for tone_hz in tones_hz:
        scene = jaxvb.make_scene(
            rate_hz=2048, samples=64, frequencies_hz=[tone_hz], channel=channel, positions_m=positions_m
        )
        oceans = np.random.default_rng(0).normal(size=(512, scene.channel_dimension))
        fields = jax.jit(jax.vmap(partial(scene.response, frequencies_hz=np.array([tone_hz]))))
        locate = partial(jaxvb.source_posterior, scene, frequencies_hz=tone_hz)
        times_s = [seconds(partial(fields, oceans)) for _ in range(4)]
        rows.append({"job": f"512 oceans at {tone_hz:g} Hz", "first_s": times_s[0], "jaxvb_s": min(times_s)})
        field = np.asarray(fields(oceans))[0, :, 0]
        times_s = [seconds(partial(locate, 30 * field / np.linalg.norm(field))) for _ in range(2)]
        rows.append({"job": f"source_posterior at {tone_hz:g} Hz", "first_s": times_s[0], "jaxvb_s": times_s[1]})
    return rows


def measure_memory(receivers: int = 64) -> list[dict[str, float | str]]:
    """The peak of making the windows and scoring them, cued and blind. Run it in a fresh process."""
    scene = line_array(receivers)
    windows = _windows(scene, WINDOWS)
    for cued in (True, False):
        jaxvb.make_detector("evidence", scene, cued=cued).score(windows)
    return [{"job": f"evidence, cued and blind, {receivers} receivers", "peak (GiB)": peak_memory_gib()}]
