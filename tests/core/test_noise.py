import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter, welch
from scipy.stats import multivariate_normal

import jaxvb
from jaxvb.inference.spectrum import BandSpectrum, LineSpectrum, band_grid
from jaxvb.model.noise import AutoregressiveNoise
from jaxvb.model.simulation import draw_trial
from tests import reference
from tests.scenes import ar1_covariance, small_scene, tones


def covariance_of(reflection, samples):
    """From the impulse response of the process."""
    taps = np.ones(1)
    for coefficient in reflection:
        taps = np.r_[taps, 0] - coefficient * np.r_[0, taps[::-1]]
    response = lfilter([1], taps, np.eye(1, 4000)[0])
    correlation = np.correlate(response, response, "full")[3999:][:samples]
    return toeplitz(correlation / correlation[0])


def rough_covariance(samples):
    random = np.random.default_rng(0)
    factor = random.normal(size=(samples, 3 * samples)) + 1j * random.normal(size=(samples, 3 * samples))
    matrix = factor @ factor.conj().T
    return matrix / np.diag(matrix).real.mean()


REFLECTIONS = {
    "white": [],
    "ar1": [0.85],
    "ar2": [0.9, -0.4],
    "ar5": [0.5] * 2 + [-0.2] * 3,
    "ar20": [0.7] + [0.1] * 19,
}


@pytest.mark.parametrize("kind", [*REFLECTIONS, "covariance"])
def test_spectra_and_gram_match_dense_algebra(kind):
    if kind == "covariance":
        covariance = rough_covariance(256)
        noise = jaxvb.covariance_noise(9 * covariance)
    else:
        covariance, noise = covariance_of(REFLECTIONS[kind], 256), AutoregressiveNoise(3.0, REFLECTIONS[kind])
    scene, inverse = small_scene(noise=noise), np.linalg.inv(covariance)
    window = np.asarray(jaxvb.simulate(1, scene, 1, -10.0))
    grid, offsets = band_grid(scene, 3), np.array([[-1.0, 0.4], [0.0, 2.0]])

    @jax.jit
    def computed():
        whitener = scene.whitener()
        spectra = BandSpectrum(scene, grid)(window)[0], LineSpectrum(scene, (121.0, 242.0), offsets, 2.0)(window)
        return *spectra, whitener.time.gram(grid.frequencies_hz, 0.003), whitener.log_likelihood(window)

    def dense(frequencies_hz):
        atoms = tones(scene, frequencies_hz)
        gram = atoms.conj() @ inverse @ atoms.T
        return atoms.conj() @ inverse @ window[0] / 3 / np.sqrt(np.diag(gram).real), gram

    band, lines, gram, log_likelihood = computed()
    assert_allclose(band, dense(grid.frequencies_hz)[0], atol=5e-4)
    assert_allclose(lines.ravel(), dense([120, 121.4, 242, 244])[0], atol=5e-4)
    assert_allclose(gram, dense(grid.frequencies_hz * 1.003)[1], atol=1e-4 * np.abs(gram).max())
    expected = -256 * np.log(np.pi) - np.linalg.slogdet(9 * covariance)[1] - window[0].conj() @ inverse @ window[0] / 9
    assert_allclose(log_likelihood, expected.real, rtol=1e-5)


@given(samples=st.integers(20, 700), low=st.floats(0.02, 0.45), width=st.floats(0, 1), oversampling=st.floats(1, 6))
def test_any_band_of_any_window_has_its_fourier_sums(samples, low, width, oversampling):
    scene = jaxvb.make_scene(
        rate_hz=1000, samples=samples, band_hz=(1000 * low, 1000 * (low + width**3 * (0.49 - low)))
    )
    window, grid = np.random.default_rng(samples).normal(size=(1, samples, 2)) @ [1, 1j], band_grid(scene, oversampling)
    expected = tones(scene, grid.frequencies_hz).conj() @ window[0] / np.sqrt(samples)
    assert_allclose(jax.jit(lambda: BandSpectrum(scene, grid)(jax.numpy.asarray(window)))()[0], expected, atol=3e-4)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("kind", ["white", "ar2", "covariance"])
def test_simulated_noise_has_the_stated_covariance(kind, real):
    covariance = covariance_of(REFLECTIONS.get(kind, [0.6, 0.2]), 12)
    noise = (
        jaxvb.covariance_noise(4 * covariance) if kind == "covariance" else AutoregressiveNoise(2.0, REFLECTIONS[kind])
    )
    between = np.array([[1, 0.5], [0.5, 1]])
    scene = small_scene(samples=12, real=real, noise=noise.correlated(between), positions_m=np.eye(2, 3))
    windows = np.asarray(jaxvb.simulate(2, scene, 20_000)).reshape(20_000, -1)
    assert np.iscomplexobj(windows) != real
    assert_allclose(windows.T @ windows.conj() / 20_000, 4 * np.kron(between, covariance), atol=0.2)
    if real:
        expected = multivariate_normal(cov=4 * np.kron(between, covariance)).logpdf(windows[0])
        assert_allclose(scene.whitener().log_likelihood(windows[0].reshape(2, 12)), expected, rtol=1e-4)
    else:
        assert np.abs(windows.T @ windows / 20_000).max() < 0.2


def test_a_given_spectrum_is_simulated_and_estimated_back():
    frequencies, levels = [0, 60, 200, 260, 512], [-10, -12, -45, -30, -55]
    scene = small_scene(samples=4096, real=True, noise=jaxvb.spectrum_noise(frequencies, levels, 1024))
    samples = np.asarray(jaxvb.simulate(3, scene, 200))
    at, density = welch(samples, 1024, nperseg=1024, detrend=False)
    assert_allclose(10 * np.log10(density.mean(0))[2:-2], np.interp(at, frequencies, levels)[2:-2], atol=0.6)
    estimated = scene.replace(noise=jaxvb.estimate_noise(samples * 1e-6))
    z = BandSpectrum(estimated, band_grid(scene, 1))(np.asarray(jaxvb.simulate(4, scene, 100)) * 1e-6)
    assert_allclose(np.mean(np.abs(z[:, :640].reshape(100, 16, -1)) ** 2, axis=(0, 2)), 1, atol=0.08)


@pytest.mark.parametrize("real", [False, True])
def test_each_trial_has_exactly_its_snr_whatever_the_batching(real):
    scene = small_scene(real=real, noise=jaxvb.ar1_noise(0.5, 7.0), positions_m=np.eye(3))
    levels = np.linspace(-5, 20, 9)
    windows = jaxvb.simulate(5, scene, 9, levels)
    signals = windows - jaxvb.simulate(5, scene, 9)
    assert_allclose(10 * np.log10(np.mean(np.abs(signals) ** 2, axis=(1, 2)) / 7), levels, atol=1e-3)
    assert_allclose(jaxvb.simulate(5, scene, 2, levels[4:6], first_trial=4), windows[4:6], atol=1e-4)


def test_the_operator_and_the_simulator_follow_equations_5_to_7(float64):
    scene = small_scene(band_hz=None, frequencies_hz=[121, 242], positions_m=[[0, 0, -2], [0, 0, 3]])
    trial = draw_trial(jax.random.key(6), scene)
    model = reference.DenseModel(scene, ar1_covariance(0.5, 2))
    operator = model.operator([float(trial.doppler) / model.doppler_std], np.asarray(trial.environment))
    assert_allclose(jaxvb.forward_operator(scene, trial.doppler, trial.environment).reshape(-1, 2), operator, atol=1e-9)
    amplitudes, residual, *_ = np.linalg.lstsq(operator, np.ravel(trial.signal))
    assert residual < 1e-15
    assert_allclose(abs(amplitudes[1] / amplitudes[0]), 0.6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jaxvb.covariance_noise([[1, 2], [2, 1]]), "not positive definite"),
        (lambda: jaxvb.covariance_noise([[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: jaxvb.covariance_noise(np.ones((2, 3))), "square"),
        (lambda: jaxvb.covariance_noise([[1, np.nan], [np.nan, 1]]), "nan"),
        (lambda: small_scene(noise=jaxvb.covariance_noise(np.eye(8))), "8 rows, but a window has 256"),
        (lambda: small_scene(noise=jaxvb.white_noise().correlated(np.eye(2))), "2 rows, but the scene has 1"),
        (lambda: jaxvb.ar1_noise(1.0), "below 1"),
        (lambda: jaxvb.white_noise(-1), "variance has the value -1"),
        (lambda: jaxvb.estimate_noise(np.zeros(100)), "all zero"),
        (lambda: jaxvb.estimate_noise([np.nan] * 100), "finite"),
        (lambda: jaxvb.spectrum_noise([1, 2], [0], 100), "one level for each"),
    ],
)
def test_bad_noise_is_refused(build, message):
    with pytest.raises(jaxvb.InputError, match=message):
        build()
