import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import binomtest, gamma

import jaxvb
from jaxvb.inference.laplace import laplace_step
from jaxvb.inference.vb.gram import DiagonalGram, FullGram
from tests import reference
from tests.scenes import ar1_covariance, small_scene

PAIR = [[0, 0, -2], [0, 0, 3]]


@pytest.mark.parametrize(
    ("changes", "gram"),
    [
        ({"band_hz": (100, 260), "spacing_hz": 4}, "diagonal"),
        ({"band_hz": (112, 132), "spacing_hz": 1}, "auto"),
        ({"band_hz": None, "frequencies_hz": [110, 119.5, 121, 126.2, 240, 242.7], "positions_m": PAIR}, "auto"),
    ],
    ids=["diagonal", "overcomplete", "irregular-array"],
)
def test_agrees_with_the_dense_reference_term_by_term(float64, changes, gram):
    scene = small_scene(**changes)
    window = np.asarray(jaxvb.simulate(1, scene, 1, -5.0))[0]
    covariance = np.kron(np.eye(scene.receivers), ar1_covariance(0.5, 256))
    expected = reference.fit(reference.DenseModel(scene, covariance), window, 3, diagonal=gram == "diagonal")
    fit = jaxvb.make_detector("vb-emd", scene, max_iterations=3, tolerance=0.0, gram=gram, oversampling=256).fit(window)
    for name, value in expected["terms"].items():
        assert_allclose(getattr(fit.terms, name), value, atol=2e-4, err_msg=name)
    assert_allclose(fit.score, expected["score"], atol=2e-4)
    assert_allclose(fit.elbo, sum(fit.terms), atol=1e-8)
    assert_allclose(fit.coefficient_mean, expected["mu"], atol=1e-5)
    assert_allclose(fit.precision.rate, expected["rate"], rtol=1e-3)
    assert_allclose(fit.environment.mean, expected["xi"], atol=1e-4)
    assert_allclose(fit.environment.covariance, expected["xi_covariance"], atol=1e-4)
    doppler_std = 1 / 121 / np.sqrt(3)
    assert_allclose(fit.doppler, expected["theta"][0] * doppler_std, rtol=1e-3)
    assert_allclose(fit.doppler_std, np.sqrt(expected["theta_covariance"][0, 0]) * doppler_std, rtol=1e-3)


def test_chebyshev_nodes_in_float32_agree_with_the_dense_reference():
    scene = small_scene(rate_hz=512, band_hz=(100, 250))
    detector = jaxvb.make_detector("vb-emd", scene, max_iterations=2, tolerance=0.0)
    assert 0 < detector.layout.nodes < scene.dictionary.size / 2
    window = np.asarray(jaxvb.simulate(2, scene, 1, -10.0))[0]
    expected = reference.fit(reference.DenseModel(scene, ar1_covariance(0.5, 256)), window, 2, diagonal=True)
    assert_allclose(detector.score(window), expected["score"], atol=0.02)


def test_elbo_stays_below_the_brute_force_evidence(float64):
    channel = jaxvb.Multipath(delays_s=[0.0, 5e-3], gains=[1.0, 0.7], sound_speed_error_m_s=jaxvb.Gaussian(0, 150))
    target = jaxvb.Target([20.0], doppler=jaxvb.Gaussian(0, 0.02))
    scene = jaxvb.make_scene(rate_hz=128, samples=32, frequencies_hz=[20, 23], channel=channel, target=target)
    windows = np.asarray(jaxvb.simulate(3, scene, 4, np.array([-30.0, -10, -3, 3])))
    scores = jaxvb.make_detector("vb-emd", scene, a0=2.0, b0=0.5, max_iterations=200).score(windows)

    nodes = np.linspace(-4.5, 4.5, 61)
    log_weights = -(nodes**2) / 2 - logsumexp(-(nodes**2) / 2)
    variances = 1 / gamma(2.0, scale=1 / 0.5).ppf((np.arange(40) + 0.5) / 40)
    prior = np.stack(np.meshgrid(variances, variances), -1).reshape(-1, 2)[:, None] * np.eye(2)
    terms = []
    for theta, theta_weight in zip(nodes, log_weights, strict=True):
        for xi, xi_weight in zip(nodes[::4], log_weights[::4] - logsumexp(log_weights[::4]), strict=True):
            response = 1 + 0.7 * np.exp(-2j * np.pi * np.array([20, 23]) * 5e-3 * (1 - 0.1 * xi))
            a = np.exp(2j * np.pi * np.outer((1 + 0.02 * theta) * scene.sampling.times_s, [20, 23])) * response
            system, g = np.eye(2) + prior @ (a.conj().T @ a), windows @ a.conj()
            fits = np.einsum("wi,pij,wj->wp", g.conj(), np.linalg.solve(system, prior), g).real
            terms.append(
                logsumexp(fits - np.linalg.slogdet(system)[1], 1) - np.log(len(prior)) + theta_weight + xi_weight
            )
    gaps = logsumexp(terms, 0) - scores
    assert np.all(gaps > 0)
    assert np.all(gaps < 2.5)


def test_laplace_is_exact_on_a_linear_gaussian_model(float64):
    design, data = np.random.default_rng(0).normal(size=(7, 3)), np.arange(7.0) / 10
    posterior, information = laplace_step(lambda u: -jnp.sum((data - design @ u) ** 2) / 2, jnp.zeros(3))
    precision = np.eye(3) + design.T @ design
    assert_allclose(information, precision, rtol=1e-9)
    assert_allclose(posterior.mean, np.linalg.solve(precision, design.T @ data), rtol=1e-9)
    assert_allclose(posterior.factor, np.linalg.cholesky(np.linalg.inv(precision)), atol=1e-12)


def test_laplace_climbs_from_a_saddle_with_a_valid_covariance():
    def saddle(u):
        return 30 * jnp.cos(u[0]) - 20 * jnp.cos(u[1] + u[0])

    start = jnp.array([0.1, 0.1])
    posterior, information = laplace_step(saddle, start)
    assert np.linalg.eigvalsh(information)[0] < 0
    assert np.linalg.eigvalsh(posterior.covariance)[0] > 0
    assert saddle(posterior.mean) - jnp.sum(posterior.mean**2) / 2 > saddle(start) - 0.01


@pytest.fixture(scope="module")
def paper():
    scene = jaxvb.load_scene("paper")
    return scene, jaxvb.make_detector("vb-emd", scene)


def test_detects_on_the_paper_scene_at_its_false_alarm_rate(paper):
    scene, detector = paper
    calibrated = jaxvb.calibrate(detector, 0.01, trials=2000, seed=5)
    alarms = int(calibrated.decide(jaxvb.simulate(6, scene, 1000)).sum())
    assert binomtest(alarms, 1000, 0.01).pvalue > 1e-3
    assert calibrated.decide(jaxvb.simulate(7, scene, 256, -14.0)).mean() >= 0.98
    assert calibrated.decide(jaxvb.simulate(8, scene, 512, -19.5)).mean() >= 0.9


def test_scores_are_finite_and_ordered_from_minus_60_to_plus_60_db(paper):
    scene, detector = paper
    levels = np.repeat(np.arange(-60.0, 61, 10), 16)
    scores = np.reshape(detector.score(jaxvb.simulate(9, scene, len(levels), levels)), (-1, 16))
    assert np.isfinite(scores).all()
    assert np.all(np.diff(np.median(scores[4:], axis=1)) > 0)


@pytest.mark.parametrize("unit", [1e-25, 1e-6, 1e20])
def test_scores_do_not_depend_on_the_unit(paper, unit):
    scene, detector = paper
    windows = np.asarray(jaxvb.simulate(10, scene, 8, -18.0))
    scaled = jaxvb.make_detector("vb-emd", scene.replace(noise=jaxvb.ar1_noise(0.85, unit**2)))
    assert_allclose(scaled.score(windows * unit), detector.score(windows), atol=0.05)


def test_fit_reports_a_rising_elbo_and_truthful_convergence():
    scene = small_scene()
    windows = jaxvb.simulate(11, scene, 8, -12.0)
    fit = jaxvb.make_detector("vb-emd", scene, tolerance=0.03, max_iterations=40).fit(windows)
    gains = np.diff(fit.elbo_history, axis=1)
    assert gains.min() > -2e-3
    assert fit.converged.any()
    for gain, iterations, converged in zip(gains, fit.iterations, fit.converged, strict=True):
        assert np.all(gain[: iterations - 2] > 0.029)
        assert converged == (gain[iterations - 2] < 0.03)
        assert np.all(gain[iterations - 1 :] == 0)
    # Two delays and two gains are all that six parameters can change.
    assert np.all(fit.identifiability.informed_directions <= 4)
    assert not fit.identifiability.identifiable.any()


def test_acceleration_reaches_the_same_fixed_point_sooner(float64):
    scene = small_scene(target=jaxvb.Target([120.0], doppler=0.0))
    window = jaxvb.simulate(12, scene, 1, -10.0)[0]
    options = {"marginalise_environment": False, "max_iterations": 3000, "tolerance": 1e-9}
    plain, fast = (jaxvb.make_detector("vb-emd", scene, accelerate=on, **options).fit(window) for on in (False, True))
    assert plain.converged
    assert_allclose(fast.score, plain.score, atol=1e-5)
    assert fast.iterations < plain.iterations


def test_the_dense_prior_ablation_matches_its_closed_form(float64):
    scene = small_scene(channel=None, noise=None, target=jaxvb.Target([120.0], doppler=0.0))
    window = np.asarray(jaxvb.simulate(13, scene, 1, 0.0))[0]
    fit = jaxvb.make_detector("vb-emd", scene, sparse_prior=False, tolerance=1e-9, oversampling=64).fit(window)
    mean_power = np.mean(np.abs(np.fft.fft(window)[25:66]) ** 2) / 256
    assert_allclose(1 / fit.precision.mean, (mean_power - 1) / 256, rtol=1e-4)


def test_bounded_priors_keep_the_posterior_inside_their_bounds():
    channel = jaxvb.Multipath(
        delays_s=[0.0, 4e-3], depth_sensitivity=[0.1, -0.3], delay_error_s=jaxvb.Uniform(-5e-4, 5e-4)
    )
    scene = small_scene(channel=channel, positions_m=PAIR, mismatch=1.0)
    fit = jaxvb.make_detector("vb-emd", scene, doppler_prior="exact").fit(jaxvb.simulate(14, scene, 16, 10.0))
    assert np.isfinite(fit.elbo).all()
    assert np.abs(fit.parameters["delay_error_s"]).max() <= 5e-4
    assert np.abs(fit.doppler).max() <= 1 / 121 + 1e-6
    assert np.std(fit.parameters["delay_error_s"]) > 1e-4


def test_the_diagonal_is_chosen_only_for_orthogonal_atoms(paper):
    scene, detector = paper
    assert isinstance(detector.layout.gram, DiagonalGram)
    for changes in ({"spacing_hz": 1.0}, {"spacing_hz": 5.0}, {"band_hz": None, "frequencies_hz": [100, 130, 131.0]}):
        assert isinstance(jaxvb.make_detector("vb-emd", small_scene(**changes)).layout.gram, FullGram)


def test_an_overcomplete_dictionary_is_finite_at_every_snr_in_float32():
    scene = small_scene(band_hz=(110, 132), spacing_hz=1, target=jaxvb.Target([121.0], tolerance_hz=1))
    scores = jaxvb.make_detector("vb-emd", scene).score(jaxvb.simulate(15, scene, 7, np.arange(-60.0, 61, 20)))
    assert np.all(np.diff(scores[2:]) > 0)


def test_a_real_window_gives_the_tone_and_its_amplitude():
    scene = small_scene(real=True, channel=None, noise=jaxvb.white_noise(1e-4))
    noise = np.asarray(jaxvb.simulate(16, scene, 1))[0]
    fit = jaxvb.make_detector("vb-emd", scene, cued=True).fit(
        noise + 0.2 * np.cos(2 * np.pi * 120 * scene.sampling.times_s)
    )
    strongest = np.argmax(fit.atom_snr)
    assert_allclose(fit.frequencies_hz[strongest], 120, atol=0.1)
    assert_allclose(fit.coefficient_mean[strongest], 0.1, atol=0.005)


def test_gradient_memory_grows_slowly_with_iterations():
    scene = small_scene()
    window = jaxvb.simulate(17, scene, 1, -5.0)[0]

    def temporary_bytes(iterations):
        detector = jaxvb.make_detector("vb-emd", scene, max_iterations=iterations, marginalise_environment=False)
        return jax.jit(jax.grad(detector.score)).lower(window).compile().memory_analysis().temp_size_in_bytes

    # An iteration keeps only its state: a few numbers for each atom.
    assert (temporary_bytes(210) - temporary_bytes(10)) / 200 < 30 * 4 * scene.dictionary.size
