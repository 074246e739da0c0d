import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import binomtest

import jaxvb
from jaxvb.inference.evidence import hypotheses
from tests import reference
from tests.scenes import ar1_covariance, small_scene, tones

STRENGTHS = 10 ** np.array([0.7, 1.3])


def exact_log_factor(window, inverse, atoms, unknown_level=False):
    """Of lines at these atoms, from Gaussian densities with no orthogonality assumed, averaged over strengths."""
    gram, g = atoms.conj() @ inverse @ atoms.T, atoms.conj() @ inverse @ window
    terms = []
    for strengths in np.stack(np.meshgrid(*[STRENGTHS] * len(atoms)), -1).reshape(-1, len(atoms)):
        prior = np.diag(strengths / np.diag(gram).real)
        system = np.eye(len(atoms)) + prior @ gram
        fit = (g.conj() @ np.linalg.solve(system, prior @ g)).real
        if unknown_level:
            fit = -len(window) * np.log1p(-fit / (window.conj() @ inverse @ window).real)
        terms.append(fit - np.linalg.slogdet(system)[1])
    return logsumexp(terms) - np.log(len(terms))


def log_mean(values):
    return logsumexp(values) - np.log(len(values))


@pytest.mark.parametrize("snr_db", [-40.0, -16.0, -12.0])
def test_cued_score_matches_brute_force_integration(snr_db):
    scene, inverse = small_scene(), np.linalg.inv(ar1_covariance(0.5, 256))
    window = np.asarray(jaxvb.simulate(1, scene, 1, snr_db))[0]
    dopplers = (np.arange(100) - 49.5) / 50 / 121
    expected = log_mean(
        [exact_log_factor(window, inverse, tones(scene, np.array([121, 242]) * (1 + nu))) for nu in dopplers]
    )
    assert_allclose(jaxvb.make_detector("evidence", scene, cued=True).score(window), expected, atol=0.05, rtol=0.01)


def test_blind_score_matches_brute_force_integration():
    scene, inverse = small_scene(band_hz=(100, 280)), np.linalg.inv(ar1_covariance(0.5, 256))
    window = np.asarray(jaxvb.simulate(2, scene, 1, -12.0))[0]
    along = (np.arange(720) + 0.5) / 720
    frequencies = 100 + 180 * along
    singles = np.array([exact_log_factor(window, inverse, tones(scene, [hz])) for hz in frequencies])
    pairs = log_mean([exact_log_factor(window, inverse, tones(scene, [hz, 2 * hz])) for hz in 100 + 40 * along[1::3]])
    # Five groups of 9 bins, each without its first 2, hold a line with probability 1/2.
    groups = np.exp([log_mean(group[32:]) for group in singles.reshape(5, -1)])
    several = np.log((np.prod(0.5 + 0.5 * groups) - 0.5**5) / (1 - 0.5**5))
    weights = [hypotheses.SINGLE, hypotheses.SEVERAL, hypotheses.FAMILY]
    expected = logsumexp([log_mean(singles), several, pairs], b=weights)
    assert expected > 3
    fine = jaxvb.make_detector("evidence", scene, oversampling=32)
    assert_allclose(fine.score(window), expected, atol=0.1)
    # The default grid is coarser, so its error depends on where a line falls between two points.
    windows = jaxvb.simulate(2, scene, 200, -12.0)
    errors = jaxvb.make_detector("evidence", scene).score(windows) - fine.score(windows)
    assert abs(errors.mean()) < 0.2 and errors.std() < 0.5


def test_unknown_level_matches_its_exact_integral_in_any_unit():
    scene, inverse = small_scene(), np.linalg.inv(ar1_covariance(0.5, 256))
    window = np.asarray(jaxvb.simulate(3, scene, 1, -8.0))[0]
    detector = jaxvb.make_detector(
        "evidence", scene, signature=jaxvb.Signature([121], 2), noise_level="unknown", oversampling=32
    )
    grid = 119 + (np.arange(80) + 0.5) / 20
    expected = log_mean([exact_log_factor(window, inverse, tones(scene, [hz]), unknown_level=True) for hz in grid])
    assert_allclose(detector.score(window * np.array([1e-24, 1, 30, 1e24])[:, None]), expected, atol=0.02)


def test_array_score_matches_a_dense_gaussian_field():
    depths = np.arange(5.0) * 3
    scene = small_scene(positions_m=np.outer(depths, [0, 0, 1]), band_hz=(121, 121), noise=None)
    scene = scene.replace(target=jaxvb.Target([121.0], doppler=0.0), noise=scene.noise.correlated(length_m=4.0))
    window = np.asarray(jaxvb.simulate(4, scene, 1, -14.0))[0]
    model, noise = (
        reference.DenseModel(small_scene(positions_m=scene.positions_m, band_hz=(121, 121)), np.eye(1)),
        np.exp(-np.abs(depths[:, None] - depths) / 4),
    )
    fields = np.array([model.operator([0.0], xi)[::256, 0] for xi in np.random.default_rng(0).normal(size=(4000, 6))])
    fields /= np.sqrt(np.einsum("dr,rs,ds->d", fields.conj(), np.linalg.inv(noise), fields).real)[:, None]
    z = window @ tones(scene, [121])[0].conj() / 16

    def log_density(covariance):
        return -(z.conj() @ np.linalg.solve(covariance, z)).real - np.linalg.slogdet(covariance)[1]

    expected = log_mean([log_density(noise + s * fields.T @ fields.conj() / 4000) for s in STRENGTHS]) - log_density(
        noise
    )
    assert expected > 5
    assert_allclose(jaxvb.make_detector("evidence", scene, cued=True).score(window), expected, rtol=0.03)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("noise_level", ["known", "unknown"])
def test_the_bayes_factor_has_mean_one_in_noise(real, noise_level):
    # Weak strengths give the factor a finite variance, so that its sample mean means something.
    scene = small_scene(real=real, band_hz=(40, 400))
    detector = jaxvb.make_detector("evidence", scene, strengths_db=(-6, -3), noise_level=noise_level)
    factors = np.exp(detector.score(jaxvb.simulate(5, scene, 8000)))
    assert 4 * factors.std() / np.sqrt(8000) < 0.01
    # With the level unknown, lines are independent only to order 1 / samples.
    assert abs(factors.mean() - 1) < 4 * factors.std() / np.sqrt(8000) + (noise_level == "unknown") / 256


def test_frequency_errors_reach_the_cramer_rao_bound_and_intervals_cover():
    scene = small_scene(channel=None, noise=None, target=jaxvb.Target([180.0]))
    random = np.random.default_rng(6)
    truth = random.uniform(110, 250, 600)
    signal = np.sqrt(60 / 256) * tones(scene, truth) * np.exp(2j * np.pi * random.random((600, 1)))
    lines = jaxvb.make_detector("evidence", scene, max_lines=2).lines(jaxvb.simulate(6, scene, 600) + signal)
    errors = lines.frequency_hz[:, 0] - truth
    assert 0.9 < np.std(errors) / (np.sqrt(3 / (2 * np.pi**2 * 60)) / 0.25) < 1.12
    assert binomtest(int(np.sum(np.abs(errors) < 1.96 * lines.frequency_std_hz[:, 0])), 600, 0.95).pvalue > 1e-3
    assert_allclose(np.median(lines.coherent_snr_db[:, 0]), 10 * np.log10(60), atol=0.2)
    assert_allclose(np.median(lines.snr_db[:, 0]), 10 * np.log10(60 / 256), atol=0.2)


@pytest.mark.parametrize(("real", "noise_level", "unit"), [(False, "known", 1.0), (True, "unknown", 1e-9)])
def test_lines_names_a_family_a_strong_stranger_and_no_sidelobes(real, noise_level, unit):
    scene = jaxvb.make_scene(rate_hz=2048, samples=2048, band_hz=(50, 900), real=real)
    truth = np.array([111.3, 222.6, 333.9, 445.2, 455.5])
    signal = np.array([0.2, 0.2, 0.2, 0.2, 50.0]) @ tones(scene, truth)
    window = unit * (np.asarray(jaxvb.simulate(7, scene, 1))[0] + (np.sqrt(2) * signal.real if real else signal))
    lines = jaxvb.make_detector("evidence", scene, noise_level=noise_level).lines(window)
    assert np.all(lines.probability[:5] > 0.95)
    assert np.all(lines.probability[5:] < 0.5)
    order = np.argsort(lines.frequency_hz[:5])
    assert_allclose(lines.frequency_hz[order], truth, atol=0.2)
    assert lines.harmonic[order].tolist() == [1, 2, 3, 4, 0]
    assert_allclose(lines.fundamental_hz[order], [111.3] * 4 + [np.nan], atol=0.03)
    assert_allclose(lines.snr_db[order[-1]], 20 * np.log10(50), atol=0.3)


def test_a_signature_finds_unrelated_lines_and_ignores_others():
    scene = small_scene(channel=None, noise=None)
    noise = np.asarray(jaxvb.simulate(8, scene, 1))[0]
    detector = jaxvb.make_detector("evidence", scene, signature={"lines_hz": [130, 205], "tolerance_hz": 3})
    lines = detector.lines(noise + 0.6 * tones(scene, [132.5, 202.8]).sum(0))
    assert_allclose(np.sort(lines.frequency_hz), [132.5, 202.8], atol=0.5)
    assert lines.harmonic.tolist() == [0, 0]
    assert detector.cued
    assert lines.log_bayes_factor > 50
    assert detector.score(noise + 0.6 * tones(scene, [170.0])[0]) < 2


def test_blind_beats_the_periodogram_on_harmonics_and_keeps_up_on_one_line():
    def detected(tones_hz, snr_db):
        scene = jaxvb.make_scene(
            rate_hz=1000, samples=500, band_hz=(40, 450), target=jaxvb.Target(tones_hz, tolerance_hz=2)
        )
        detectors = [
            jaxvb.calibrate(jaxvb.make_detector(name, scene), trials=10_000) for name in ("evidence", "periodogram")
        ]
        return [[d.decide(jaxvb.simulate(9, scene, 3000, snr)).mean() for d in detectors] for snr in snr_db]

    (ours, _), (_, theirs) = detected(71.0 * np.arange(1, 6), [-13.0, -11.0])
    assert ours > theirs > 0.5
    (ours, _), (_, theirs) = detected([233.0], [-14.7, -15.0])
    assert ours > theirs > 0.5
