import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxvb.inference.line_likelihood import line_log_factor
from jaxvb.inference.tracking.recursion import REACH, forward, step_chances, trace_paths
from jaxvb.inference.tracking.tracks import best_run
from jaxvb.numerics.tails import tail_level
from jaxvb.recordings.files.stretches import sound_of
from jaxvb.signal.spectra import Grid, short_spectra, synthesise
from jaxvb.signal.whitening import whiten


def odds_of(power, snr, chances):
    frames, bins = power.shape
    ones = np.ones(frames, np.float32)
    return forward(power, ones, np.ones(bins, np.float32), snr * ones, 1.0, chances)


def test_odds_are_the_sum_over_all_births_and_paths():
    power, chances = np.random.default_rng(0).exponential(2, (4, 7)).astype(np.float32), step_chances(1.2)
    factors = np.exp(line_log_factor(power, 3.0))
    exact = np.zeros(7)
    for birth in range(4):
        for path in itertools.product(range(7), repeat=4 - birth):
            moves = np.diff(path).astype(int)
            if (abs(moves) <= REACH).all():
                earlier = 2 * chances[max(0, REACH - path[0]) : REACH + 7 - path[0]].sum() * (birth == 0)
                exact[path[-1]] += (1 + earlier) * factors[range(birth, 4), path].prod() * chances[moves + REACH].prod()
    np.testing.assert_allclose(odds_of(power, 3, chances)[-1], exact, rtol=1e-4)


def test_a_path_is_traced_once_and_keeps_the_evidence_that_death_bounds():
    power, chances = np.ones((200, 400), np.float32), step_chances(1.0)
    bins = 100 + np.arange(100)
    power[np.arange(50, 150), bins] = 20
    (path,) = trace_paths(odds_of(power, 3, chances), chances, 15)
    assert path.bins[50 - path.first_frame :][:100].tolist() == bins.tolist()
    np.testing.assert_allclose(best_run(path.gains)[2], 100 * (15 - np.log(4) + np.log(chances[REACH + 1])), rtol=0.01)


@given(arrays(float, st.integers(0, 12), elements=st.integers(-5, 5)))
def test_best_run_matches_brute_force(values):
    start, stop, gain = best_run(values)
    sums = [values[a:b].sum() for a in range(len(values) + 1) for b in range(a, len(values) + 1)]
    assert gain == values[start:stop].sum() == max(sums)


def test_whitening_recovers_a_known_spectrum_and_leaves_unit_variance():
    rate, grid = 2000, Grid.around(100, 800)
    white = np.random.default_rng(0).standard_normal(200 * rate + 1)
    whitened = whiten(short_spectra(sound_of((white[1:] + 0.9 * white[:-1])[:, None], rate), 0, 200, grid))
    exact = 2 / rate * np.abs(1 + 0.9 * np.exp(2j * np.pi * grid.frequencies_hz() / rate)) ** 2
    band = slice(*grid.nearest_bin(np.array([100, 800])))
    np.testing.assert_allclose(whitened.floor[0, :, band].mean(axis=0) * whitened.density, exact[band], rtol=0.08)
    assert abs(synthesise(whitened.cells).var() - 1) < 0.03


def test_tail_level_extrapolates_an_exponential():
    scores = np.random.default_rng(0).exponential(2, 100_000)
    assert abs(tail_level(scores, 0.01) - 2 * np.log(1e7)) < 1
    assert abs(tail_level(scores, 1000) - 2 * np.log(100)) < 0.2
