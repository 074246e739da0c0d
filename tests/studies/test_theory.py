"""Whole studies against closed forms and independent simulations."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.stats

import jaxvb
from benchmarks.study_speed import numpy_study

SAMPLES = 256
WIDTH = 1.7  # times a 95% interval, about 99.9%: many points are checked at once


def assert_covered(results, name, expected):
    estimate, low, high = (results[name + suffix].values.ravel() for suffix in ("", "_low", "_high"))
    assert np.all(estimate - WIDTH * (estimate - low) <= expected), (estimate, low, expected)
    assert np.all(expected <= estimate + WIDTH * (high - estimate)), (estimate, high, expected)
    assert np.all(high - low < (0.5 if name == "snr90_db" else 0.07))


def white_study(detector, snr_db, real=False, tone_hz=60.0):
    target = jaxvb.Target([tone_hz], tolerance_hz=0)
    scene = jaxvb.make_scene(rate_hz=SAMPLES, samples=SAMPLES, band_hz=(10, 120), real=real, target=target)
    return jaxvb.run_study(jaxvb.Study(scene, [detector], snr_db, trials=8000, calibration_trials=30_000))


@pytest.mark.parametrize("real", [False, True])
def test_energy_follows_the_noncentral_chi_square(real):
    freedom = SAMPLES if real else 2 * SAMPLES

    def probability(snr_db, rate=0.01):
        return scipy.stats.ncx2.sf(scipy.stats.chi2.isf(rate, freedom), freedom, freedom * 10 ** (snr_db / 10))

    snr_db = np.arange(-11.0, -2)
    results = white_study("energy", snr_db, real)
    assert_covered(results, "detection_probability", probability(snr_db))
    assert_covered(results, "snr90_db", scipy.optimize.brentq(lambda level: probability(level) - 0.9, -20, 0))
    areas = [scipy.integrate.quad(lambda rate, level=level: probability(level, rate), 0, 1)[0] for level in snr_db]
    assert_covered(results, "auc", np.array(areas))
    curve = results.sel(snr_db=-9, roc_false_alarm_probability=slice(0.01, 1))
    assert_covered(curve, "roc", probability(-9, curve["roc_false_alarm_probability"].values))


def test_the_periodogram_on_bins_follows_the_largest_of_independent_cells():
    snr_db = np.arange(-19.0, -10)
    results = white_study({"name": "periodogram", "oversampling": 1}, snr_db)
    cells = 111
    threshold = -np.log(1 - 0.99 ** (1 / cells))
    missed = scipy.stats.ncx2.cdf(2 * threshold, 2, 2 * SAMPLES * 10 ** (snr_db / 10))
    assert_covered(results, "detection_probability", 1 - missed * 0.99 ** (1 - 1 / cells))
    assert results["threshold"].item() == pytest.approx(threshold, abs=0.2)


def test_the_oversampled_periodogram_follows_rices_formula():
    snr_db = np.arange(-19.0, -10)
    results = white_study({"name": "periodogram", "oversampling": 16}, snr_db)
    # The expected upcrossings over 110 bins, and the chance of starting above the level.
    threshold = scipy.optimize.brentq(lambda x: (1 + 110 * np.sqrt(np.pi * x / 3)) * np.exp(-x) + np.log(0.99), 5, 20)
    assert results["threshold"].item() == pytest.approx(threshold, abs=0.2)
    # Fitting the frequency adds a third degree of freedom to those of the amplitude.
    expected = 1 - 0.99 * scipy.stats.ncx2.cdf(2 * threshold, 3, 2 * SAMPLES * 10 ** (snr_db / 10))
    assert_covered(results, "detection_probability", expected)


def test_the_paper_scene_agrees_with_an_independent_simulation():
    snr_db = [-27, -24]
    results = jaxvb.run_study(jaxvb.Study("paper", ["periodogram"], snr_db, trials=2000))
    assert results["detection_probability"].values.ravel() == pytest.approx(numpy_study(snr_db, 2000), abs=0.06)


def test_every_baseline_holds_its_false_alarm_rate_and_finds_the_papers_target():
    cued = [{"name": name, "cued": True} for name in ("periodogram", "f-glrt", "mc-bayes")]
    detectors = ["energy", "periodogram", "f-glrt", "mc-bayes", "a-sbl", "rw-l1", *cued]
    results = jaxvb.run_study(jaxvb.Study("paper", detectors, -14, trials=1000, calibration_trials=2000)).squeeze()
    # Alarms at an estimated threshold are beta-binomial.
    low, high = scipy.stats.betabinom(1000, 20, 1981).interval(0.999)
    assert np.all((low <= 1000 * results["false_alarm_rate"]) & (1000 * results["false_alarm_rate"] <= high))
    assert np.all(results["detection_probability"].drop_sel(detector="energy") >= 0.98)
    assert results["detection_probability"].sel(detector="energy") < 0.2
