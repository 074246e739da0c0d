import numpy as np
import pytest
import scipy.special

import jaxvb
from experiments import recordings


def test_the_fitted_snr90_recovers_a_known_curve():
    generator = np.random.default_rng(0)
    snr_db_hz = generator.uniform(-7, 5, 4000)
    chance = scipy.special.ndtr(scipy.special.ndtri(0.9) + 6 * (10 ** ((snr_db_hz - 1) / 20) - 1))
    level, error = recordings.snr90(snr_db_hz, generator.random(4000) < chance)
    assert level == pytest.approx(1, abs=error) and error < 0.3


def test_a_steady_line_is_found_where_lofar_misses_it():
    noise, generator = recordings.Noise(None), np.random.default_rng(0)
    empty = [recordings.baselines(noise.clip(generator)) for _ in range(10)]
    thresholds = {name: max(spectra[name][1].max() for spectra in empty) for name in empty[0]}
    trials = list(recordings.trials("steady", noise, 60, thresholds, seed=1))
    ours, lofar = (sum(trial[name] for trial in trials) for name in ("jaxvb", "LOFAR 1 s"))
    assert ours > lofar + 5 and lofar > 20


def test_hostile_noise_raises_about_the_false_alarms_asked_for():
    samples = recordings.hostile_noise(np.random.default_rng(0), 1800)
    options = {"rate_hz": recordings.RATE_HZ, "band_hz": recordings.BAND_HZ, "false_alarms_per_hour": 60}
    assert 15 <= len(jaxvb.detect(samples, **options).lines) <= 60
