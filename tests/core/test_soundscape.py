import numpy as np
import pytest
import scipy.signal

import jaxvb
from jaxvb.model import soundscape

RATE_HZ = 2048
DENSITY = 2 / RATE_HZ


def test_a_seed_fixes_the_mix_and_dropouts_silence_all_of_it():
    first, again = (
        soundscape.mixed_noise(np.random.default_rng(3), 400.3, 1000, soundscape.INTERFERENCE) for _ in range(2)
    )
    assert first.samples.dtype == np.float32 and first.samples.shape == (400_300,)
    np.testing.assert_array_equal(first.samples, again.samples)
    silent = soundscape.changing_noise(np.random.default_rng(3), 400.3, 1000) == 0
    assert silent.any() and not first.samples[silent].any()


@pytest.mark.parametrize(("kind", "periods_s"), [("pings", (0.3, 10)), ("clicks", (0.2, 2))])
@pytest.mark.parametrize("seed", range(3))
def test_pulses_are_regular_and_have_their_stated_energy(kind, periods_s, seed):
    samples = soundscape.INTERFERENCE[kind](np.random.default_rng(seed), 60, RATE_HZ)
    loud = np.flatnonzero(samples)
    gaps_s = np.diff(loud[1:][np.diff(loud) > 0.1 * RATE_HZ]) / RATE_HZ
    assert periods_s[0] <= gaps_s.mean() <= periods_s[1] and gaps_s.std() < 0.03 * gaps_s.mean()
    assert 2 < 10 * np.log10(np.square(samples).mean() * gaps_s.mean() / DENSITY) < 51


def test_bursts_have_their_stated_power_over_any_background():
    generator = np.random.default_rng(1)
    plain = soundscape.bursts(np.random.default_rng(0), 1800, RATE_HZ)
    background = 10 * generator.standard_normal(len(plain), np.float32)
    assert soundscape.bursts(np.random.default_rng(0), 1800, RATE_HZ, background).std() == pytest.approx(
        10 * plain.std(), rel=0.1
    )
    count = np.count_nonzero(np.diff(np.flatnonzero(plain)) > 2) + 1
    # The means of the level, the width, the length and the taper's power.
    expected = count * DENSITY * np.mean(10 ** np.linspace(0.5, 3.5, 1000)) * 4.5 * 1.4 / 2
    assert 0.4 < np.square(plain).sum() / RATE_HZ / expected < 2.5


def test_striations_are_closest_together_where_the_source_is_loudest():
    samples = soundscape.striations(np.random.default_rng(0), 600, RATE_HZ)
    _, _, density = scipy.signal.spectrogram(samples, RATE_HZ, nperseg=4 * RATE_HZ, noverlap=0)
    levels = density.mean(0) / DENSITY
    echoes = np.fft.irfft(density, axis=0)[3:200].argmin(0) + 3  # the second path's delay, in samples
    closest, far = levels.argmax(), np.abs(levels - levels.max() / 5).argmin()
    assert 1 <= levels[closest] <= 110 and 15 <= RATE_HZ / echoes[closest] <= 82
    assert echoes[far] < 0.7 * echoes[closest]


def test_an_unknown_kind_is_refused():
    with pytest.raises(jaxvb.InputError, match="pings"):
        soundscape.mixed_noise(np.random.default_rng(0), 10, RATE_HZ, ["ping"])
