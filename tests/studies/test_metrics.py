"""Thresholds and intervals, on Gaussian scores whose truth is known."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, ndtri

import jaxvb
from jaxvb.evaluation import metrics
from jaxvb.evaluation.threshold import achieved_interval

SNR_DB = np.arange(6.0, 16)
AMPLITUDES = 10 ** (SNR_DB / 20)[:, None]
REPEATS = 200


def assert_coverage(intervals, truth, at_most=0.99):
    _, low, high = np.transpose(intervals)
    assert 0.91 <= np.mean((low <= truth) & (truth <= high)) <= at_most


def test_the_threshold_gives_the_asked_rate_on_average_and_within_its_interval():
    random = np.random.default_rng(0)
    rates = np.array([np.exp(-jaxvb.find_threshold(random.exponential(size=1000), 0.01)) for _ in range(4000)])
    assert rates.mean() == pytest.approx(0.01, rel=0.02)
    low, high = achieved_interval(0.01, 1000)
    assert np.mean((low < rates) & (rates < high)) == pytest.approx(0.95, abs=0.015)


def test_a_rate_that_the_scores_cannot_resolve_is_refused():
    with pytest.raises(jaxvb.InputError, match="at least 10,000,000"):
        jaxvb.find_threshold(np.arange(5000.0), 1e-6)
    with pytest.raises(jaxvb.InputError, match="nan"):
        jaxvb.find_threshold(np.append(np.arange(5000.0), np.nan))


@given(st.integers(1, 500), st.floats(0, 1))
def test_proportions_match_scipy(trials, share):
    successes = round(share * trials)
    expected = scipy.stats.binomtest(successes, trials).proportion_ci()
    assert metrics.proportion(np.array(successes), trials)[1:] == pytest.approx(tuple(expected), abs=1e-9)


@given(*[st.lists(st.integers(0, 8), min_size=2, max_size=30)] * 2)
def test_the_auc_counts_ties_as_half(absent, present):
    estimate, low, high = metrics.area_under_curve(np.sort(absent), np.sort(present))
    assert estimate == pytest.approx(np.mean(np.sign(np.subtract.outer(present, absent)) + 1) / 2)
    assert 0 <= low <= estimate <= high <= 1
    assert low < high


def test_intervals_cover_the_truth():
    random = np.random.default_rng(1)
    found = {"probability": [], "auc": [], "snr90": [], "difference": []}
    for _ in range(REPEATS):
        calibration, noise = random.normal(size=(2, 2000)), random.normal(size=(2, 600))
        present = AMPLITUDES + noise[0]
        ordered = np.sort(calibration[0]), np.sort(present)
        found["probability"].append(metrics.detection_probability(*ordered, np.array([0.01]))[:, 2, 0])
        found["auc"].append(metrics.area_under_curve(np.sort(noise[1]), np.sort(noise[0] + 1.5)))
        first = metrics.snr90_replicates(SNR_DB, calibration[0], present, 0.01)
        # A second detector sees the same trials through noise of its own.
        second = metrics.snr90_replicates(SNR_DB, [1, 0.3] @ calibration, present + 0.3 * noise[1], 0.01)
        found["snr90"].append(metrics.snr90_interval(first, SNR_DB))
        found["difference"].append(metrics.difference_interval(second, first))
    assert_coverage(found["probability"], ndtr(AMPLITUDES[2, 0] + ndtri(0.01)))
    assert_coverage(found["auc"], ndtr(1.5 / 2**0.5))
    assert_coverage(found["snr90"], 20 * np.log10(ndtri(0.9) - ndtri(0.01)))
    assert_coverage(found["difference"], 10 * np.log10(1.09), at_most=0.997)
    widths = {name: np.median(np.ptp(values, axis=1)) for name, values in found.items()}
    assert widths["difference"] < 0.8 * 2**0.5 * widths["snr90"]  # pairing helps


@pytest.mark.parametrize(("shift", "expected"), [(-20, [15, np.inf]), (20, [-np.inf, 6])])
def test_snr90_outside_the_sweep_is_not_extrapolated(shift, expected):
    calibration, noise = np.random.default_rng(0).normal(size=(2, 1000))
    replicates = metrics.snr90_replicates(SNR_DB, calibration, AMPLITUDES + noise + shift, 0.01)
    np.testing.assert_array_equal(metrics.snr90_interval(replicates, SNR_DB), [np.nan, *expected])
    assert np.isnan(metrics.difference_interval(replicates, replicates)).all()


def test_event_rates_have_the_tabulated_poisson_limits():
    np.testing.assert_allclose(metrics.event_rate(10, 2.0), [5, 4.795 / 2, 18.39 / 2], rtol=1e-3)
    np.testing.assert_allclose(metrics.event_rate(0, 1.0), [0, 0, 3.689], rtol=1e-3)
