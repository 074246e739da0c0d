import numpy as np
import pytest
import scipy.signal

from tests.recordings.sounds import RATE, assert_lines, assert_two_lines, noise, search, tone, two_lines, write


@pytest.mark.parametrize(("gain", "offset"), [(1e-38, 0), (1e25, 0), (1, 50), (1e-3, 0.5)])
def test_gain_and_offset_change_nothing(gain, offset):
    columns = ["start_s", "end_s", "frequency_hz", "snr_db_hz"]
    plain, scaled = search(two_lines()), search(gain * two_lines() + offset)
    assert_two_lines(plain)
    np.testing.assert_allclose(scaled.lines[columns], plain.lines[columns], atol=0.11)


@pytest.mark.parametrize(("value", "fault"), [(0, "dropout"), (np.nan, "non_finite"), (np.inf, "non_finite")])
def test_gaps_are_left_out_and_reported(value, fault):
    samples = two_lines(60) + 3
    for start_s in (10, 25, 44):
        samples[start_s * RATE : (start_s + 4) * RATE] = value
    found = search(samples)
    assert_two_lines(found, 60)
    assert found.summary["left_out_channel_s"][fault] == 12
    assert found.summary["analysed_s"] == 48


def test_clipping_makes_no_harmonics(tmp_path):
    samples = 0.02 * (noise(60) + tone(60, 131.7, 40))
    samples[20 * RATE : 40 * RATE] *= 20
    found = search(write(tmp_path / "a.wav", np.clip(samples, -1, 1)))
    assert_lines(found, *[131.7] * len(found.lines))
    assert len(found.lines) in (1, 2)
    assert found.summary["left_out_channel_s"]["clipped"] == 20


def test_coarse_quantising_and_pure_tones_are_not_clipping():
    assert_two_lines(search(np.rint(10 * two_lines()).astype(np.int16)))
    for frequency_hz in (250, 440):
        pure = search(np.rint(20000 * np.sin(2 * np.pi * frequency_hz * np.arange(80000) / 8000)), rate_hz=8000)
        assert_lines(pure, frequency_hz)
        assert pure.summary["analysed_s"] == 10


def test_silence_is_no_complete_result():
    found = search(np.zeros(10 * RATE))
    assert (len(found.lines), found.summary["analysed_s"], found.summary["complete"]) == (0, 0, False)


def test_transients_and_changes_of_level_are_not_lines():
    generator, samples = np.random.default_rng(1), noise(300)
    samples[generator.integers(len(samples), size=1500)] += generator.normal(0, 60, 1500)
    wave = scipy.signal.lfilter(*scipy.signal.butter(2, [300, 360], "bandpass", fs=RATE), noise(4, 2))
    for start_s in (30, 95, 200):
        samples[start_s * RATE : (start_s + 4) * RATE] += 100 * wave * np.hanning(len(wave))
        samples += tone(300, 400 + start_s, 45, start_s + 10.3, start_s + 11.3)
    samples[150 * RATE :] *= 30
    assert_lines(search(samples))


def test_a_faint_line_is_found_among_loud_clicks():
    generator, samples = np.random.default_rng(1), noise(64) + tone(64, 333.3, 0)
    samples[generator.integers(len(samples), size=300)] += generator.normal(0, 100, 300)
    assert_lines(search(samples), 333.3)


def test_striations_are_not_lines_but_a_line_among_them_is():
    times_s = np.arange(300 * RATE) / RATE
    source = noise(300)
    delays = np.rint((0.1 + 0.00002 * times_s) * RATE).astype(int)  # ridges 10 Hz apart, which drift
    samples = source + 0.6 * source[np.arange(len(source)) - delays] + tone(300, 405.2, 3)
    assert_lines(search(samples), 405.2)


def test_a_line_that_lasts_throughout_is_one_row():
    found = search(noise(1200) + tone(1200, 612.34, -1))
    assert_lines(found, 612.34, tolerance_hz=0.02)
    np.testing.assert_allclose(found.lines[["start_s", "end_s"]], [[0, 1200]], atol=25)
    assert abs(found.lines["snr_db_hz"][0] + 1) < 0.7


@pytest.mark.parametrize("frequency_hz", [300.0, 300.25])
def test_a_very_strong_line_is_one_row_and_hides_no_neighbour(frequency_hz):
    assert_lines(search(noise(64) + tone(64, frequency_hz, 70) + tone(64, 310.3, 3)), frequency_hz, 310.3)


def test_start_and_end_of_loud_bursts():
    found = search(noise(200) + tone(200, 333, 20, 30, 60) + tone(200, 333, 20, 100, 120) + tone(200, 500, 60, 70, 78))
    np.testing.assert_allclose(found.lines[["start_s", "end_s"]], [[30, 60], [70, 78], [100, 120]], atol=1.5)


@pytest.mark.parametrize(("drift", "snr_db_hz"), [(0.01, 2), (-0.1, 4), (0.8, 12)])
def test_a_drifting_line_is_followed(drift, snr_db_hz):
    found = search(noise(120) + tone(120, 400, snr_db_hz, drift=drift))
    assert len(found.lines) == 1
    assert found.lines["drift_hz_per_s"][0] == pytest.approx(drift, rel=0.1)
    assert np.abs(found.tracks["frequency_hz"] - 400 - drift * found.tracks["time_s"]).median() < 0.2


@pytest.mark.parametrize(("drift", "swing_hz"), [(0.15, 0), (0, 4)])
def test_a_loud_moving_line_is_not_taken_for_bursts(drift, swing_hz):
    times_s = np.arange(120 * RATE) / RATE
    frequency_hz = 400 + drift * times_s + swing_hz * np.sin(2 * np.pi * times_s / 40)
    found = search(noise(120) + 0.3 * np.cos(2 * np.pi * np.cumsum(frequency_hz) / RATE), band_hz=(300, 500))
    np.testing.assert_allclose(found.lines[["start_s", "end_s"]], [[0, 120]], atol=2)


@pytest.mark.parametrize(
    ("outside_hz", "options"),
    [(600.6, {"band_hz": (200, 600)}), (322.7, {"cues_hz": [320, 200]}), (300.02, {"exclude_hz": [(299.9, 300.1)]})],
)
def test_a_loud_line_just_outside_the_search_leaves_no_row(outside_hz, options):
    assert_lines(search(noise(30) + tone(30, outside_hz, 45) + tone(30, 200, 45), **options), 200)


def test_a_family_is_found_where_its_lines_alone_are_not():
    members = [tone(64, 141.3 * harmonic, -6.5) for harmonic in (1, 2, 3, 4)]
    together = sum(len(search(noise(64, seed) + sum(members)).lines) > 1 for seed in range(10))
    alone = sum(len(search(noise(64, seed) + members[1]).lines) > 0 for seed in range(10))
    assert together >= 7 and alone <= 3


def test_families_are_told_apart():
    lines = [*(37.3 * np.array([3, 4, 5, 7, 9])), *(171.9 * np.arange(1, 4)), 444.44]
    found = search(noise(60) + sum(tone(60, frequency_hz, 12) for frequency_hz in lines)).lines
    families = {
        round(rows["fundamental_hz"].mean(), 1): sorted(rows["harmonic"]) for _, rows in found.groupby("family")
    }
    assert families == {37.3: [3, 4, 5, 7, 9], 171.9: [1, 2, 3]}
    assert_lines(found[found["family"].isna()], 444.44)


@pytest.mark.parametrize("mains_hz", [49.98, 60.02])
def test_hum_is_labelled_and_can_be_excluded(mains_hz):
    samples = noise(30) + tone(30, 3 * mains_hz, 40) + tone(30, 7 * mains_hz, 15) + tone(30, 222, 15)
    assert search(samples).lines.sort_values("frequency_hz")["likely_hum"].tolist() == [True, False, True]
    assert_lines(search(samples, exclude_hz=[(h * mains_hz - 0.5, h * mains_hz + 0.5) for h in (3, 7)]), 222)


def test_soundtrap_calibration_tones_are_not_targets(tmp_path):
    samples = 0.002 * (noise(120) + tone(120, 250, 15, 70, 100))
    for start_s, name in ((0, "5678.230501120000.wav"), (60, "5678.230501120100.wav")):
        part = samples[start_s * RATE : (start_s + 60) * RATE] + 0.002 * tone(60, 700, 60, 0, 4)
        write(tmp_path / name, part)
    found = search(tmp_path)
    assert_lines(found, 250)
    assert found.lines["file"][0] == name and abs(found.lines["start_s"][0] - 10) < 1.5
    assert found.summary["calibration_tones"] == 2


@pytest.mark.parametrize("band_hz", [(100, 800), (9000, 9700)])
def test_resampling_keeps_a_faint_tone_coherent(band_hz):
    frequency_hz = band_hz[0] + 321.07
    samples = noise(64, rate=44100) + tone(64, frequency_hz, -1.5, rate=44100)
    found = search(samples, rate_hz=44100, band_hz=band_hz)
    assert_lines(found, frequency_hz, tolerance_hz=0.01)
    assert found.lines["coherence_s"][0] == 64


def test_the_default_band_is_searched_in_parts_without_a_seam():
    samples = noise(20, rate=16000) + sum(tone(20, hz, 40, rate=16000) for hz in (12.3, 2005.6, 3911))
    assert_lines(search(samples, rate_hz=16000, band_hz=None), 12.3, 2005.6, 3911)


@pytest.mark.parametrize("seconds", [1, 2.6])
def test_a_very_short_clip(seconds):
    assert_lines(search(noise(seconds) + tone(seconds, 320.2, 25)), 320.2, tolerance_hz=0.3)
    assert_lines(search(noise(seconds)))


def test_level_in_micropascals(tmp_path):
    path = write(tmp_path / "a.wav", 0.001 * noise(30) + 0.01 * np.sin(2 * np.pi * 300.2 * np.arange(30 * RATE) / RATE))
    for sensitivity_db in (-170, 170):
        level = search(path, sensitivity_db=sensitivity_db).lines["level_db_re_1upa"][0]
        assert level == pytest.approx(170 + 20 * np.log10(0.01 / np.sqrt(2)), abs=0.2)


def test_a_cued_search_is_narrower_and_more_sensitive():
    clips = [noise(64, seed) + tone(64, 320.7, -6) + tone(64, 500, 20) for seed in range(16)]
    cued = [search(clip, cues_hz=[320]).lines for clip in clips]
    assert all((abs(lines["frequency_hz"] - 320.7) < 0.2).all() for lines in cued)
    assert sum(map(len, cued)) >= 3 + sum(len(search(clip).lines) - 1 for clip in clips)
    assert_lines(search(clips[0] + tone(64, 639, 10), scene="paper", cued=True).lines.nlargest(1, "evidence"), 639)


def test_false_alarms_come_at_the_requested_rate():
    families = search(noise(3600, seed=5), false_alarms_per_hour=50).lines["family"]
    assert 25 <= families.isna().sum() + families.nunique() <= 100  # a false comb counts once


def test_calibration_raises_the_threshold_for_noise_with_its_own_lines(tmp_path):
    def site(seed):
        generator, samples = np.random.default_rng(seed), noise(1200, seed)
        for start_s in range(0, 1190, 12):
            samples[start_s * RATE : (start_s + 10) * RATE] += tone(
                10, generator.uniform(110, 790), generator.uniform(0, 8)
            )
        return 0.1 * samples

    plain = search(site(1), false_alarms_per_hour=3)
    calibrated = search(site(1), false_alarms_per_hour=3, calibrate_on=[write(tmp_path / "quiet.wav", site(2))])
    assert len(plain.lines) > 25 and len(calibrated.lines) <= 5


@pytest.mark.parametrize(("clicks_per_s", "height"), [(1, 1000), (2, 100), (4, 25)])
def test_regular_clicks_make_no_comb(clicks_per_s, height):
    samples = noise(64) + tone(64, 333.3, 6)
    samples[700 :: RATE // clicks_per_s] += height
    assert_lines(search(samples), 333.3)
