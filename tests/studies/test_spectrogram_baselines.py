"""LOFAR and Viterbi against plain float64 computations."""

import itertools

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from numpy.testing import assert_allclose

import jaxvb
from jaxvb.detectors.baselines.viterbi import best_paths
from tests.scenes import ar1_covariance

RATE_HZ, SAMPLES = 128, 512
FACTOR = np.linalg.cholesky(2 * ar1_covariance(0.6, SAMPLES))


def make_scene(receivers=1, real=True, **target):
    return jaxvb.make_scene(
        rate_hz=RATE_HZ,
        samples=SAMPLES,
        real=real,
        band_hz=(10, 48),
        positions_m=[[0, 0, 15.0 * index] for index in range(receivers)],
        noise=jaxvb.ar1_noise(0.6, 2.0),
        target=jaxvb.Target(**{"fundamental_hz": 12, "harmonics": 3, "tolerance_hz": 1} | target),
    )


def excess(window):
    """[frame, quarter Hz], from SciPy's own transform: sine frames of 1 s, centred every 0.25 s from end to end."""
    white = scipy.linalg.solve_triangular(FACTOR, np.atleast_2d(window).T, lower=True).T
    taper = scipy.signal.windows.cosine(RATE_HZ)
    transform = scipy.signal.ShortTimeFFT(taper / np.linalg.norm(taper), 32, RATE_HZ, fft_mode="twosided", mfft=512)
    powers, impulses = (np.abs(transform.stft(each, p0=0, p1=17)) ** 2 for each in (white, np.eye(SAMPLES)))
    return (powers - impulses.sum(0)).sum(0).T


def comb_sums(values, fundamentals_hz, count, band_hz=(10, 48)):
    places = np.round(4 * np.outer(np.arange(1, count + 1), fundamentals_hz)).astype(int)
    return (values[:, places] * ((places >= 4 * band_hz[0]) & (places <= 4 * band_hz[1]))).sum(1)


def best_total(rewards, cost, max_step):
    steps = np.subtract.outer(*[np.arange(rewards.shape[1])] * 2)
    transitions = np.where(np.abs(steps) <= max_step, -cost * steps**2, -np.inf)
    totals = rewards[0]
    for reward in rewards[1:]:
        totals = reward + (totals + transitions).max(1)
    return totals.max()


@pytest.mark.parametrize(("receivers", "real"), [(1, True), (2, False)])
def test_blind_scores(receivers, real):
    scene = make_scene(receivers, real, walk_hz_sqrt_s=0.2)
    windows = np.concatenate([jaxvb.simulate(3, scene, 1, -8.0), jaxvb.simulate(4, scene, 1)])
    expected = []
    for values in map(excess, windows):
        line, comb = values[:, 40:193], comb_sums(values, np.arange(8 * 12, 16 * 12 + 1) / 12, 3)
        expected.append([line.mean(0).max(), comb.mean(0).max(), best_total(line, 0.7, 3), best_total(comb, 0.2, 1)])
    detectors = [
        jaxvb.make_detector("lofar", scene, window_s=1),
        jaxvb.make_detector("harmonic-lofar", scene, window_s=1, harmonics=3),
        jaxvb.make_detector("viterbi", scene, frame_s=1, move_cost=0.7),
        jaxvb.make_detector("viterbi", scene, frame_s=1, move_cost=0.2, max_step=1, harmonics=3),
    ]
    assert_allclose(np.transpose([detector.score(windows) for detector in detectors]), expected, rtol=1e-4)


def test_cued_scores_search_as_far_as_the_target_can_drift():
    scene = make_scene(drift_hz_s=0.5)
    window = np.asarray(jaxvb.simulate(3, scene, 1)[0])
    values = excess(window)
    comb = comb_sums(values, np.arange(10 * 12, 14 * 12 + 1) / 12, 3)
    near = np.r_[40:57, 80:113, 120:169]
    for name, options, expected in [
        ("lofar", {"window_s": 1}, values[:, near].mean(0).max()),
        ("harmonic-lofar", {"window_s": 1}, comb.mean(0).max()),
        ("viterbi", {"frame_s": 1}, best_total(comb, 1, 3)),
    ]:
        assert_allclose(jaxvb.make_detector(name, scene, cued=True, **options).score(window), expected, rtol=1e-4)


def test_one_untapered_window_is_the_periodogram():
    scene = make_scene().replace(noise=jaxvb.white_noise(3.0))
    windows = jaxvb.simulate(0, scene, 4, -10.0)
    lofar = jaxvb.make_detector("lofar", scene, window_s=4, taper="none")
    assert_allclose(lofar.score(windows) + 1, jaxvb.make_detector("periodogram", scene).score(windows), rtol=1e-4)


def test_the_recursion_finds_the_best_of_all_paths():
    rewards = np.random.default_rng(0).exponential(size=(5, 5))
    paths = np.array(list(itertools.product(range(5), repeat=5)))
    paths = paths[np.abs(np.diff(paths)).max(1) <= 2]
    totals = rewards[np.arange(5), paths].sum(1) - 0.3 * np.square(np.diff(paths)).sum(1)
    assert_allclose(best_paths(rewards, 0.3, 2), [totals[paths[:, -1] == end].max() for end in range(5)], rtol=1e-6)


def test_viterbi_has_a_gradient_and_a_stored_calibration(tmp_path):
    scene = make_scene()
    detector = jaxvb.make_detector("viterbi", scene, harmonics=3, fundamentals_hz=(9, 15))
    window = jaxvb.simulate(0, scene, 1, -5.0)[0]
    difference = (detector.score(1.001 * window) - detector.score(0.999 * window)) / 0.002
    assert_allclose(jax.grad(detector.score)(window) @ window, difference, rtol=0.01)
    jaxvb.calibrate(detector, 0.1, 100).save(tmp_path / "viterbi.json")
    assert jaxvb.load_calibrated(tmp_path / "viterbi.json", scene).detector.fundamentals_hz == (9, 15)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lofar", {"window_s": 5}, "window_s has the value 5; .* the scene's 4 s"),
        ("lofar", {"taper": "han"}, "did you mean 'hann'"),
        ("lofar", {"overlap": 1}, "overlap has the value 1"),
        ("lofar", {"oversampling": 10**9}, "lower overlap or oversampling"),
        ("harmonic-lofar", {"fundamentals_hz": [1, 2]}, "between 2.5 and 48 Hz"),
        ("viterbi", {"move_cost": -1}, "move_cost has the value -1"),
        ("viterbi", {"cued": True, "fundamentals_hz": [10, 12]}, "leave out fundamentals_hz"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(jaxvb.InputError, match=message):
        jaxvb.make_detector(name, make_scene(), **options)
