"""Each baseline's score against a plain float64 computation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import jaxvb
from jaxvb.inference.line_search import spread_draws
from jaxvb.inference.pursuit import Support

SAMPLES, RATE_HZ = 128, 128.0
TIMES_S = (np.arange(SAMPLES) - (SAMPLES - 1) / 2) / RATE_HZ
COVARIANCE = 2.0 * scipy.linalg.toeplitz(0.6 ** np.arange(SAMPLES))
FACTOR = np.linalg.cholesky(COVARIANCE)
CHANNEL = jaxvb.Multipath(
    delays_s=[0, 0.011], gains=[1, 0.7], depth_sensitivity=[0.1, -0.6], delay_error_s=jaxvb.Gaussian(0, 0.004)
)


def make_scene(receivers=1, **changes):
    values = {
        "rate_hz": RATE_HZ,
        "samples": SAMPLES,
        "band_hz": (10, 50),
        "channel": CHANNEL,
        "positions_m": [[0, 0, 15.0 * index] for index in range(receivers)],
        "noise": jaxvb.ar1_noise(0.6, 2.0),
        "target": jaxvb.Target([20, 40], [1, 0.6], tolerance_hz=0.5),
    }
    return jaxvb.make_scene(**values | changes)


def whiten(samples):
    return scipy.linalg.solve_triangular(FACTOR, np.atleast_2d(samples).T, lower=True).T


def unit_atoms(frequencies_hz):
    atoms = whiten(np.exp(2j * np.pi * np.outer(frequencies_hz, TIMES_S)))
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def spectrum(window, frequencies_hz):
    return whiten(window) @ unit_atoms(frequencies_hz).conj().T


def window_of(scene, snr_db=-8.0):
    return np.asarray(jaxvb.simulate(3, scene, 1, snr_db)[0])


@pytest.mark.parametrize("receivers", [1, 3])
def test_energy(receivers):
    scene = make_scene(receivers)
    window = window_of(scene)
    assert_allclose(jaxvb.make_detector("energy", scene).score(window), np.sum(np.abs(window) ** 2) / 2, rtol=1e-5)
    whitened = jaxvb.make_detector("energy", scene, whitened=True)
    assert_allclose(whitened.score(window), np.sum(np.abs(whiten(window)) ** 2), rtol=1e-5)


@pytest.mark.parametrize(("receivers", "real"), [(1, False), (3, False), (1, True)])
def test_periodogram(receivers, real):
    scene = make_scene(receivers, real=real)
    window = window_of(scene)
    expected = (np.abs(spectrum(window, np.arange(10, 50.1, 0.25))) ** 2).sum(0).max()
    assert_allclose(jaxvb.make_detector("periodogram", scene).score(window), expected, rtol=1e-4)


def test_f_glrt_matches_the_nominal_field_on_an_array():
    scene = make_scene(3)
    window = window_of(scene)
    fields = np.asarray(scene.response(jnp.zeros(scene.channel_dimension), np.array([20.0, 40.0])))
    fields = fields / np.linalg.norm(fields, axis=0)

    def ratio(doppler):
        return np.sum(np.abs((fields.conj() * spectrum(window, np.array([20, 40]) * (1 + doppler))).sum(0)) ** 2)

    assert_allclose(jaxvb.make_detector("f-glrt", scene, fixed_frequency=True).score(window), ratio(0), rtol=1e-4)
    best = max(map(ratio, np.linspace(-0.025, 0.025, 201)))
    assert_allclose(jaxvb.make_detector("f-glrt", scene, cued=True, oversampling=32).score(window), best, rtol=3e-3)


def test_f_glrt_searches_an_unknown_bearing():
    positions_m = [[12.0 * index, 0, 0] for index in range(8)]
    scene = make_scene(positions_m=positions_m, channel=jaxvb.Multipath(bearing_deg=jaxvb.Uniform(0, 360)))
    windows = jaxvb.simulate(0, scene, 8, 10.0)
    matched, incoherent = (jaxvb.make_detector(name, scene).score(windows) for name in ("f-glrt", "periodogram"))
    assert np.all(matched > 0.97 * incoherent)


@pytest.mark.parametrize("receivers", [1, 2])
def test_cued_mc_bayes_is_the_mean_ratio_of_gaussian_densities(receivers):
    scene = make_scene(receivers, target=jaxvb.Target([20, 40], [1, 0.6], tolerance_hz=0))
    window = window_of(scene)
    data, tones_hz = whiten(window).ravel(), np.array([20.0, 40.0])
    ratios = []
    for draw in spread_draws(5, scene.channel_dimension):
        response = np.asarray(scene.response(jnp.asarray(draw, float), tones_hz)) * [1, 0.6]
        tones = whiten(np.exp(2j * np.pi * np.outer(tones_hz, TIMES_S)))
        columns = np.stack([np.kron(response[:, tone], tones[tone]) for tone in range(2)], axis=1)
        for strength in (8, 32, 128):
            covariance = np.eye(len(data)) + strength * columns @ columns.conj().T / np.sum(np.abs(columns) ** 2)
            misfit = (data.conj() @ np.linalg.solve(covariance, data)).real
            ratios.append(np.sum(np.abs(data) ** 2) - misfit - np.linalg.slogdet(covariance)[1])
    score = jaxvb.make_detector("mc-bayes", scene, cued=True, draws=5).score(window)
    # The detector takes the two tones as orthogonal, which coloured noise makes untrue by about 1%.
    assert_allclose(score, scipy.special.logsumexp(ratios) - np.log(15), rtol=0.02)


def test_blind_mc_bayes_integrates_over_the_band():
    scene = make_scene(channel=None)
    window = window_of(scene)
    powers = np.abs(spectrum(window, np.linspace(10, 50, 801))) ** 2
    strengths = np.array([[8], [32], [128]])
    expected = np.log(np.mean(np.exp(powers * strengths / (1 + strengths)) / (1 + strengths)))
    assert_allclose(jaxvb.make_detector("mc-bayes", scene, oversampling=8).score(window), expected, atol=0.05)


def two_close_lines():
    atoms = unit_atoms([20.0, 20.75])
    data = np.array([9, 7j]) @ atoms + np.random.default_rng(0).normal(size=(SAMPLES, 2)) @ [1, 1j] / 2**0.5
    return atoms, data, Support(jnp.asarray(atoms.conj() @ data), jnp.asarray(atoms.conj() @ atoms.T))


def test_a_sbl_maximises_the_evidence_of_coherent_atoms():
    atoms, data, support = two_close_lines()

    def loss(log_variances):
        covariance = np.eye(SAMPLES) + (atoms.T * np.exp(log_variances)) @ atoms.conj()
        return (data.conj() @ (np.linalg.solve(covariance, data) - data)).real + np.linalg.slogdet(covariance)[1]

    detector = jaxvb.make_detector("a-sbl", make_scene())
    pruning = detector.noise_ceiling + 1
    expected = -scipy.optimize.minimize(loss, [4.0, 4.0]).fun - (pruning - 1 - np.log(pruning))
    assert_allclose(detector.score_support(support), expected, rtol=1e-4)


def test_rw_l1_minimises_the_log_sum_objective():
    atoms, data, support = two_close_lines()
    detector = jaxvb.make_detector("rw-l1", make_scene())
    level = detector.noise_ceiling**0.5

    def loss(parts):
        amplitudes = parts[:2] + 1j * parts[2:]
        penalty = 2 * level**2 * np.log1p(np.abs(amplitudes) / level).sum()
        return np.sum(np.abs(data - amplitudes @ atoms) ** 2 - np.abs(data) ** 2) + penalty

    assert_allclose(detector.score_support(support), -scipy.optimize.minimize(loss, [9, 0, 0, 7]).fun, rtol=1e-4)


@pytest.mark.parametrize(
    "dictionary",
    [{}, {"spacing_hz": 0.1}, {"band_hz": None, "frequencies_hz": [12, 19.9, 20.2, 20.25, 20.3, 33, 47]}],
    ids=["plain", "fine", "irregular"],
)
def test_a_line_counts_once_however_many_atoms_overlap_it(dictionary):
    window = 3 * np.exp(2j * np.pi * 20.25 * TIMES_S)
    energy = np.sum(np.abs(whiten(window)) ** 2)
    score = jaxvb.make_detector("a-sbl", make_scene(**dictionary)).score(window)
    assert_allclose(score, energy - 1 - np.log(energy), rtol=1e-4)


def test_the_sparse_fit_explains_overlapping_lines_on_an_array():
    scene = make_scene(2)
    lines_hz = np.array([20.0, 21.5, 37.25])
    window = np.asarray(scene.response(jnp.zeros(2), lines_hz)) @ (
        30 * np.exp(2j * np.pi * np.outer(lines_hz, TIMES_S))
    )
    for name in ("a-sbl", "rw-l1"):
        assert 0.98 < jaxvb.make_detector(name, scene).score(window) / np.sum(np.abs(whiten(window)) ** 2) < 1


def test_a_listed_dictionary_ignores_other_frequencies():
    detector = jaxvb.make_detector("rw-l1", make_scene(band_hz=None, frequencies_hz=[12, 47]))
    listed, other = detector.score(np.exp(2j * np.pi * np.outer([47, 30], TIMES_S)))
    assert listed > 50 > 1 > other


def scaled_channel(gain):
    def response(parameters, frequencies_hz, positions_m):
        turns = jnp.exp(1j * parameters["tilt"] * positions_m[:, 2:] / 15)
        return gain * turns * (frequencies_hz > 15)[None]

    return jaxvb.FunctionChannel(response, {"tilt": jaxvb.Gaussian(0.3, 0.2)})


@pytest.mark.parametrize("name", ["f-glrt", "mc-bayes", "a-sbl"])
def test_a_channel_may_be_tiny_or_zero_in_places(name):
    plain, tiny = (make_scene(2, channel=scaled_channel(gain)) for gain in (1.0, 1e-25))
    window = window_of(plain)
    expected = jaxvb.make_detector(name, plain).score(window)
    assert expected > 5
    assert_allclose(jaxvb.make_detector(name, tiny).score(window), expected, rtol=1e-4)


def test_a_nominal_channel_that_carries_nothing_is_refused():
    fading = jaxvb.FunctionChannel(
        lambda parameters, frequencies_hz, _: parameters["gain"] * frequencies_hz[None], {"gain": jaxvb.Gaussian(0, 1)}
    )
    with pytest.raises(jaxvb.InputError, match="zero at every frequency"):
        jaxvb.make_detector("f-glrt", make_scene(channel=fading))


@pytest.mark.parametrize("name", ["periodogram", "mc-bayes", "a-sbl", "rw-l1"])
def test_gradients_match_differences_and_bad_samples_are_refused(name):
    scene = make_scene()
    detector, window = jaxvb.make_detector(name, scene), window_of(scene)

    def score(gain):
        return detector.score(gain * window)

    assert_allclose(jax.grad(score)(1.0), (score(1.01) - score(0.99)) / 0.02, rtol=0.01)
    with pytest.raises(jaxvb.InputError, match="finite"):
        detector.score(np.where(np.arange(SAMPLES) == 5, np.nan, window))


def test_the_gradient_reaches_the_scene():
    scene = make_scene(2)
    window = window_of(scene)

    def score(mismatch):
        changed = eqx.tree_at(lambda tree: tree.mismatch, scene, jnp.asarray(mismatch))
        return jaxvb.make_detector("mc-bayes", changed, cued=True).score(window)

    assert_allclose(jax.grad(score)(1.0), (score(1.02) - score(0.98)) / 0.04, rtol=0.05)


def test_a_cued_detector_needs_tones():
    with pytest.raises(jaxvb.InputError, match="tones_hz"):
        jaxvb.make_detector("periodogram", make_scene(target=None), cued=True)
