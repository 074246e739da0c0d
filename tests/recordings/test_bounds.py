import numpy as np
import scipy.optimize
import scipy.stats

from experiments.recordings import bounds


def test_the_filter_without_a_walk_is_the_steady_closed_form():
    noise = np.random.default_rng(0).normal(0, np.sqrt(0.5), (3, 32, 2)) @ [1, 1j]
    samples = noise + np.outer([0, 0.5, 1], np.exp(1.3j * np.arange(32)))
    exact = bounds.steady_log_ratio([samples], 0.3, 64)
    np.testing.assert_allclose(bounds.walk_log_ratio(samples, 0.3, 0, grid=64), exact, atol=1e-3)


def test_the_steady_bound_is_near_that_of_the_highest_peak_by_rices_formula():
    peak = scipy.optimize.brentq(lambda x: 700 * 64 * np.sqrt(np.pi * x / 3) * np.exp(-x) - 0.01, 5, 50)
    energy = scipy.optimize.brentq(lambda x: scipy.stats.ncx2.sf(2 * peak, 2, 2 * x) - 0.9, 5, 50)
    assert abs(bounds.bound("steady", 4000, seed=1)["db_hz"][0] - 10 * np.log10(energy / 64)) < 0.15
