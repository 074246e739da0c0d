"""Combs and wide lines, and the sounds that only look like them."""

import numpy as np
import pytest
import scipy.signal
from scipy.ndimage import gaussian_filter1d

from tests.recordings.sounds import RATE, assert_lines, noise, search, tone


def along(path_hz, snr_db_hz, phase=0.0):
    return 2 * np.sqrt(10 ** (snr_db_hz / 10) / RATE) * np.cos(2 * np.pi * np.cumsum(path_hz) / RATE + phase)


def ship(seconds, fundamental_hz, levels_db_hz, walk=0.0, seed=0):
    """Harmonics by number, and the fundamental's path."""
    generator = np.random.default_rng(seed)
    path_hz = fundamental_hz + np.cumsum(generator.standard_normal(seconds * RATE)) * walk / RATE**0.5
    return sum(along(number * path_hz, db, generator.uniform(0, 7)) for number, db in levels_db_hz.items()), path_hz


def jittering(seconds, frequency_hz, spread_hz, snr_db_hz):
    """A line whose spectrum is Gaussian, 2.35 spreads wide."""
    jitter = gaussian_filter1d(np.random.default_rng(3).standard_normal(seconds * RATE), 0.15 * RATE)
    return along(frequency_hz + spread_hz * jitter / jitter.std(), snr_db_hz)


@pytest.mark.parametrize(
    ("fundamental_hz", "numbers", "db", "walk"),
    [(3.3, range(31, 200, 2), -10, 0), (19.7, range(6, 33), -4.5, 0.01), (47.1, (3, 4, 7, 8, 11, 13), -6.5, 0)],
)
def test_a_comb_gives_rows_on_its_harmonics_though_none_passes_alone(fundamental_hz, numbers, db, walk):
    samples, path_hz = ship(64, fundamental_hz, dict.fromkeys(numbers, db), walk)
    lines = search(noise(64) + samples).lines
    ratios = lines["frequency_hz"] / path_hz.mean()
    assert len(lines) >= 2 and lines["family"].notna().all() and lines["family"].nunique() == 1
    assert (abs(ratios - ratios.round()) * fundamental_hz < 0.8).all() and ratios.round().isin(numbers).mean() >= 0.8
    assert search(noise(64) + ship(64, fundamental_hz, {numbers[3]: db}, walk)[0]).lines.empty


def test_a_loud_line_lets_its_faint_harmonics_pass_and_invents_none():
    faint = dict.fromkeys((3, 5, 6), -5.5)
    with_loud = [len(search(noise(64, seed) + ship(64, 103.7, faint | {2: 20})[0]).lines) for seed in range(6)]
    alone = [len(search(noise(64, seed) + ship(64, 103.7, {2: 20})[0]).lines) for seed in range(6)]
    assert sum(with_loud) >= 16 and alone == [1] * 6


def test_members_keep_to_their_harmonics_as_they_fade_in_and_out():
    times_s = np.arange(400 * RATE) / RATE
    path_hz = 8.3 + 0.01 * np.sin(times_s / 70)
    fading = [along(n * path_hz, 3, n**2) * np.maximum(np.sin(times_s / 30 + 1.5 * n), 0) for n in range(70, 80)]
    lines = search(noise(400) + sum(fading)).lines
    assert len(lines) >= 10 and (lines["high_hz"] - lines["low_hz"]).max() < 4


@pytest.mark.parametrize(("frequency_hz", "spread_hz"), [(431, 1.0), (431, 4.0), (700, 2.0)])
@pytest.mark.parametrize("snr_db_hz", [18, 26, 40, 60])
def test_a_wide_line_is_one_row_at_any_loudness(frequency_hz, spread_hz, snr_db_hz):
    (line,) = search(noise(90) + jittering(90, frequency_hz, spread_hz, snr_db_hz)).lines.itertuples()
    assert line.end_s - line.start_s > 80 and abs(line.frequency_hz - frequency_hz) < 1
    assert line.width_hz == pytest.approx(2.35 * spread_hz, rel=0.45)
    assert line.snr_db_hz == pytest.approx(snr_db_hz, abs=1)


def test_a_line_may_be_wider_at_a_higher_frequency():
    rate, band = 8000, scipy.signal.butter(4, [3285, 3315], "bandpass", fs=8000)
    samples = noise(40, rate=rate) + 4 * scipy.signal.lfilter(*band, noise(40, 1, rate))
    (line,) = search(samples, rate_hz=rate, band_hz=(3000, 3700)).lines.itertuples()
    assert abs(line.frequency_hz - 3300) < 3 and line.width_hz == pytest.approx(30, rel=0.3)


def test_a_broad_hump_is_the_noises_shape():
    hump = scipy.signal.lfilter(*scipy.signal.butter(2, [380, 420], "bandpass", fs=RATE), noise(120, 1))
    assert_lines(search(noise(120) + 5 * hump))


def test_two_close_lines_are_not_one_wide_line():
    found = search(noise(60) + tone(60, 400, 25) + tone(60, 402.5, 25))
    assert_lines(found, 400, 402.5)
    assert (found.lines["width_hz"] == 0).all()


@pytest.mark.parametrize("snr_db_hz", [20, 30, 45, 60, 80])
@pytest.mark.parametrize("seconds", [5, 60])
def test_snr_is_right_at_any_loudness(seconds, snr_db_hz):
    (line,) = search(noise(seconds) + tone(seconds, 377.2, snr_db_hz)).lines.itertuples()
    assert line.snr_db_hz == pytest.approx(snr_db_hz, abs=1)


@pytest.mark.parametrize("snr_db_hz", [20, 40, 60, 80])
@pytest.mark.parametrize("start_s", [0, 20.3])
def test_five_seconds_are_a_line_at_any_loudness(start_s, snr_db_hz):
    assert_lines(search(noise(60) + tone(60, 377.2, snr_db_hz, start_s, start_s + 5)), 377.2)


@pytest.mark.parametrize(
    ("period_s", "length_s", "peak"),
    [(0.7, 0.02, 1.5), (1, 0.02, 8), (3, 0.25, 1), (3, 0.25, 100), (0.25, 0.005, 3), (7, 0.05, 30)],
)
def test_regular_pings_are_not_lines_and_hide_none_elsewhere(period_s, length_s, peak):
    lags_s = np.arange(300 * RATE) / RATE % period_s
    pings = peak * np.sin(np.pi * lags_s / length_s) ** 2 * (lags_s < length_s) * np.cos(2 * np.pi * 520 * lags_s)
    assert_lines(search(noise(300) + pings + tone(300, 187.13, 3)), 187.13)


def test_a_slow_shafts_harmonics_are_not_taken_for_pings():
    lines = search(noise(64) + ship(64, 3.7, dict.fromkeys(range(40, 60), 6))[0]).lines
    assert len(lines) >= 18


def test_narrow_bursts_are_not_lines():
    generator, samples = np.random.default_rng(2), noise(400)
    for start in range(3 * RATE, 395 * RATE, 4 * RATE):
        low_hz, length = generator.uniform(110, 780), round(generator.uniform(0.5, 2.5) * RATE)
        band = scipy.signal.butter(2, [low_hz, low_hz + generator.uniform(1, 6)], "bandpass", fs=RATE, output="sos")
        burst = scipy.signal.sosfilt(band, generator.standard_normal(2 * RATE + length))[-length:]
        samples[start : start + length] += 10 ** generator.uniform(0.3, 2) * burst * np.hanning(length)
    assert_lines(search(samples))


def test_hum_must_be_steady_and_no_harmonic_of_a_ship():
    times_s = np.arange(90 * RATE) / RATE
    wandering = search(noise(90) + along(300 + 0.6 * np.sin(times_s / 7), 25)).lines
    engine = search(noise(90) + ship(90, 12.5, dict.fromkeys((9, 11, 12, 13, 16, 17, 24), 15))[0]).lines
    assert wandering["likely_hum"].tolist() == [False]
    assert len(engine) == 7 and not engine["likely_hum"].any()


@pytest.mark.parametrize(("fundamental_hz", "snr_db_hz"), [(3.0, 20), (3.5, 35), (7.3, 30)])
def test_a_loud_dense_comb_keeps_its_lines_and_their_snr(fundamental_hz, snr_db_hz):
    numbers = range(1, int(300 / fundamental_hz))
    samples = noise(40) + ship(40, fundamental_hz, dict.fromkeys(numbers, snr_db_hz))[0]
    lines = search(samples, band_hz=(100, 200)).lines
    assert len(lines) >= 0.9 * int(100 / fundamental_hz)
    assert lines["snr_db_hz"].median() == pytest.approx(snr_db_hz, abs=1 if fundamental_hz > 3 else 2)


def test_a_wide_line_that_channels_share_makes_no_neighbours():
    assert len(search(noise(60, channels=4) + jittering(60, 300, 2.5, 45)[:, None], band_hz=(200, 400)).lines) == 1


@pytest.mark.parametrize("seconds", [0.55, 0.7, 0.85, 1.0, 1.3])
def test_a_moment_of_noise_holds_no_line(seconds):
    assert_lines(search(noise(seconds)))
    assert_lines(search(np.r_[np.zeros(20 * RATE), noise(seconds), np.zeros(9 * RATE)]))


def test_the_lowest_rate():
    assert_lines(search(noise(60, rate=32) + tone(60, 12.2, 30, rate=32), rate_hz=32, band_hz=None), 12.2)


def test_a_pure_tone_whose_samples_repeat_is_not_clipped():
    assert_lines(search(tone(20, 250, 30)), 250)


def test_combs_in_two_parts_of_the_band_stay_two_families():
    rate, phases = 8000, np.random.default_rng(0).uniform(0, 7, 64)
    lines_hz = np.r_[23.3 * np.arange(5, 30), 61.7 * np.arange(34, 59)]
    turns = np.outer(np.arange(32 * rate) / rate, lines_hz) % 1
    samples = noise(32, rate=rate) + 2 * (10**-0.55 / rate) ** 0.5 * np.cos(2 * np.pi * turns + phases[:50]).sum(axis=1)
    found = search(samples, rate_hz=rate, band_hz=(10, 3800)).lines
    assert sorted(found.groupby("family")["fundamental_hz"].median().round(1)) == [23.3, 61.7]


def test_stray_clicks_do_not_make_faint_lines_pass_for_teeth():
    generator, samples, lines_hz = np.random.default_rng(4), noise(300), 130.3 + 53.7 * np.arange(12) ** 1.02
    samples[generator.integers(len(samples), size=200)] += generator.lognormal(4, 1.2, 200)
    samples += sum(tone(300, hz, 4, 20 * number, 20 * number + 40) for number, hz in enumerate(lines_hz))
    assert_lines(search(samples), *lines_hz, tolerance_hz=0.3)
