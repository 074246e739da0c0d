"""The scripts behind the tracker's fitted numbers, and behind the table of its checks."""

import numpy as np
import pytest

from experiments import fit_tracking
from experiments.recordings import checks
from jaxvb.inference.tracking.banks import BANKS, TUNINGS


def test_the_offset_of_an_exponential_tail():
    scores = 3 + np.random.default_rng(0).exponential(1, (20_000, 2))
    assert fit_tracking.unit_offset(scores, 400) == pytest.approx([3 + np.log(20_000)] * 2, abs=0.15)


def test_every_bank_has_a_source_to_fit_or_a_derived_tuning():
    assert set(fit_tracking.SOURCES) == {bank.name for bank in BANKS if not bank.width_hz}
    assert set(TUNINGS) == {bank.name for bank in BANKS}


def test_the_stored_tails_describe_fresh_noise():
    """Half of all clips should pass the threshold that `highest_evidence` sets."""
    least = np.log(fit_tracking.SPAN_HZ * 16 / 3600 / 0.7)
    passed = sum(fit_tracking.highest_evidence(16, seed) > least + 1 for seed in range(100))
    assert 10 <= passed <= 40  # 23 are expected, one nat further up


def test_leaving_out_a_check_lets_in_what_it_is_for():
    samples = np.random.default_rng(0).standard_normal(2048 * 48)
    samples[::512] += 6  # too faint to be cut out
    alarms = dict(zip(checks.LEFT_OUT, checks.alarms(samples, 2048, (200, 400)), strict=True))
    assert alarms["none"] == 0 < alarms["teeth"]
