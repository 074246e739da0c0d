import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxvb.inference.families import Combs, comb_sums
from jaxvb.inference.line_likelihood import line_log_factor, overlap_cost, snr_for_nats
from jaxvb.inference.tracking.banks import BANKS
from jaxvb.inference.tracking.frames import TAPER_CORRELATION, Framing
from jaxvb.inference.tracking.paths import best_run, trace_paths
from jaxvb.inference.tracking.recursion import REACH, Moves, forward
from jaxvb.numerics.tails import tail_level
from jaxvb.recordings.files.stretches import sound_of
from jaxvb.signal.spectra import Grid, short_spectra, synthesise
from jaxvb.signal.whitening import whiten


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
def test_odds_are_the_sum_over_all_births_paths_and_cells(library):
    logs = np.random.default_rng(0).normal(0, 1, (3, 2, 6)).astype(np.float32)
    moves = Moves(Moves.gaussian(1.2).bins, np.array([[0.9, 0.3], [0.1, 0.7]], np.float32))
    places = list(itertools.product(range(2), range(6)))

    def chance(before, after):
        move = after[1] - before[1]
        return moves.cells[after[0], before[0]] * (moves.bins[move + REACH] if abs(move) <= REACH else 0)

    exact = np.zeros((2, 6))
    for birth in range(3):
        for path in itertools.product(places, repeat=3 - birth):
            earlier = 2 * sum(chance(place, path[0]) for place in places) * (birth == 0)
            factor = math.exp(sum(logs[birth + frame][place] for frame, place in enumerate(path)))
            exact[path[-1]] += (1 + earlier) * factor * math.prod(map(chance, path, path[1:]))
    odds = forward(moves, library.asarray(logs), np.ones((1, 2, 6), np.float32), 2)
    np.testing.assert_allclose(odds[-1], exact, rtol=1e-4)


def test_the_recursion_runs_under_jit_vmap_and_grad(float64):
    logs = np.random.default_rng(0).normal(2, 3, (4, 30, 1, 12))  # enough for death to matter

    def total(wander_bins, logs):
        return jnp.log(forward(Moves.gaussian(wander_bins), logs, np.ones((1, 1, 12)), 1).sum())

    slopes = jax.jit(jax.vmap(jax.grad(total), (None, 0)))(1.3, logs)
    on_host = [[float(total(np.float64(1.3 + step), each)) for step in (1e-5, -1e-5)] for each in logs]
    np.testing.assert_allclose(slopes, -np.diff(on_host)[:, 0] / 2e-5, rtol=1e-3, atol=1e-6)


def test_a_path_is_traced_once_and_keeps_the_evidence_that_death_bounds():
    power, moves = np.ones((200, 400), np.float32), Moves.gaussian(1.0)
    bins = 100 + np.arange(100)
    power[np.arange(50, 150), bins] = 20
    odds = forward(moves, line_log_factor(power, np.float32(3))[:, None], np.ones((1, 1, 400)), 20)[:, 0]
    (path,) = trace_paths(odds, moves.bins, 15, 100)
    assert path.points[50 - path.first_frame :][:100].tolist() == bins.tolist()
    np.testing.assert_allclose(best_run(path.gains)[2], 100 * (15 - np.log(4 / moves.bins[REACH + 1])), rtol=0.01)


@pytest.mark.parametrize("snr", [0.2, 0.8, 1.4])
def test_the_cost_of_overlap_makes_a_likelihood_ratio(snr):
    """The mean of exp(a Σ|z|²) in noise is 1 / det(I - aC), for the frames' covariance C."""
    covariance = scipy.linalg.toeplitz(np.r_[1, TAPER_CORRELATION, np.zeros(1998)])
    mean_nats = -np.linalg.slogdet(np.eye(2000) - snr / (1 + snr) * covariance)[1] / 2000 - np.log1p(snr)
    assert overlap_cost(np.float64(snr), TAPER_CORRELATION) == pytest.approx(mean_nats, rel=2e-3)


@given(st.floats(1e-3, 30))
def test_the_snr_that_adds_so_many_nats(snr):
    assert snr_for_nats(snr - math.log1p(snr)) == pytest.approx(snr, rel=0.04)


@pytest.mark.parametrize("bank", [bank for bank in BANKS if bank.name.startswith("line")], ids=lambda bank: bank.name)
@pytest.mark.parametrize("seconds", [7, 70])
def test_each_frame_of_noise_has_the_power_of_its_share(bank, seconds):
    streams = np.random.default_rng(0).standard_normal((1, 2 * 1024 * seconds)).view(complex) / 2**0.5
    framing = Framing.of(bank, 1024, seconds, 0, 1024)
    shares = framing.shares(np.ones((1, seconds + 1)))[0]
    np.testing.assert_allclose(framing.power(streams).mean(axis=1), shares, atol=0.15)


def test_the_banks_share_out_all_of_the_false_alarms():
    assert sum(bank.share for bank in BANKS) == pytest.approx(1)


@given(st.integers(0, 60), st.integers(40, 120), st.sampled_from([(4,), (8, 32)]))
def test_a_comb_sums_its_harmonics(first, size, orders):
    combs = Combs.of(first, size, 3, orders)
    factors = np.random.default_rng(size).standard_normal((2, size)).astype(np.float32)
    exact = np.zeros((2, len(combs.fundamentals)))
    for comb, fundamental in enumerate(combs.fundamentals):
        for harmonic in range(1, combs.order(comb) + 1):
            if first <= round(harmonic * fundamental) < first + size and harmonic * fundamental < first + size - 0.999:
                exact[:, comb] += factors[:, round(harmonic * fundamental) - first]
    np.testing.assert_allclose(comb_sums(factors, combs.matrices), exact, atol=1e-4)
    padded = np.pad(factors, ((0, 0), (0, 1)))
    np.testing.assert_allclose(np.hstack([padded[:, table].sum(1) for table in combs.tables()]), exact, atol=1e-4)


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
