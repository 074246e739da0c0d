"""Offsets, units, fills and clipping: what happens to samples before they are searched."""

import numpy as np
import pytest

from jaxvb import LiveDetector
from tests.recordings.sounds import RATE, assert_lines, assert_two_lines, noise, search, tone, two_lines, write


@pytest.mark.parametrize("options", [{"cues_hz": [700], "band_hz": None}, {"band_hz": (650, 750)}])
def test_a_line_at_the_centre_of_the_search(options):
    assert_lines(search(noise(30) + tone(30, 700, 15) + 40, **options), 700)


@pytest.mark.parametrize("band_hz", [(100, 300), (-100, 500)])
def test_complex_samples_lose_their_offset_and_keep_a_central_line(band_hz):
    samples = noise(30, channels=2) @ [1, 1j] + 0.2 * np.exp(2j * np.pi * 200 * np.arange(30 * RATE) / RATE)
    assert_lines(search(samples + 30 - 9j, band_hz=band_hz), 200)


@pytest.mark.parametrize(("gain", "offset"), [(1, 1e9), (1e60, 0), (1e-60, 1e-52)])
def test_doubles_beyond_single_precision(tmp_path, gain, offset):
    samples, options = gain * two_lines() + offset, {"band_hz": (100, 800), "sensitivity_db": 170}
    samples[10 * RATE + 60 : 11 * RATE + 60] = 0
    live = LiveDetector(RATE, **options)
    live.push(samples)
    for lines in (search(write(tmp_path / "a.wav", samples, subtype="DOUBLE"), **options).lines, live.finish()):
        assert_lines(lines, 217.3, 503.9)
        assert lines["level_db_re_1upa"].max() == pytest.approx(140 + 20 * np.log10(gain), abs=1)


def test_levels_hold_across_changes_of_sample_type(tmp_path):
    samples = 0.05 * (noise(9, rate=192_000) + tone(9, 300, 40, rate=192_000))  # a read takes 2 s of these
    for index, subtype in enumerate(["PCM_24", "PCM_16", "PCM_32"]):
        write(tmp_path / f"20230501_12000{3 * index}.wav", np.split(samples, 3)[index], 192_000, subtype=subtype)
    (line,) = search(tmp_path, sensitivity_db=170).lines.itertuples()
    assert line.level_db_re_1upa == pytest.approx(170 + 10 * np.log10(0.05**2 * 2e4 / 192_000), abs=0.5)
    assert line.end_s - line.start_s > 8


@pytest.mark.parametrize(
    ("rise", "store"),
    [(700, np.rint), (-90_000, np.trunc), (700, lambda counts: np.rint(counts) * 0.37), (700, np.float32)],
)
def test_a_gap_filled_with_a_straight_line_is_a_dropout(rise, store):
    samples = 5000 * two_lines(60)
    samples[20 * RATE : 28 * RATE] = np.linspace(-rise / 2, rise / 2, 8 * RATE)
    found = search(store(samples))
    assert_two_lines(found, 60)
    assert found.summary["left_out_channel_s"]["dropout"] == 8 and found.summary["complete"]


def test_a_few_zeros_in_sound_on_an_offset_are_a_dropout():
    samples = two_lines() + 1e6
    samples[10 * RATE + 20 : 10 * RATE + 80] = 0
    found = search(samples)
    assert_two_lines(found)
    assert found.summary["left_out_channel_s"]["dropout"] == 0.125


def test_a_steep_swell_is_no_straight_line():
    found = search(two_lines() + 3000 * np.sin(2 * np.pi * 0.2 * np.arange(30 * RATE) / RATE))
    assert found.summary["analysed_s"] == 30


def clipped(samples, share):
    return np.clip(samples, *np.quantile(samples, [share / 2, 1 - share / 2]))


@pytest.mark.parametrize("share", [0.01, 0.4])
def test_clipped_noise_is_searched_and_its_lines_keep_their_level(share):
    found = search(clipped(noise(60) + tone(60, 217.3, 17), share), sensitivity_db=170)
    assert_lines(found, 217.3)
    assert found.summary["complete"]
    assert found.lines["level_db_re_1upa"][0] == pytest.approx(157, abs=0.6)


@pytest.mark.parametrize(("snr_db_hz", "share"), [(30, 0.3), (45, 0.02), (70, 0.1), (90, 0.002)])
def test_clipped_tones_make_no_products_and_no_complete_result(snr_db_hz, share):
    samples = noise(60) + tone(60, 131.7, snr_db_hz) + tone(60, 190.2, snr_db_hz)
    samples[10 * RATE :] = clipped(samples[10 * RATE :], share)
    found = search(samples)
    assert set(found.lines["frequency_hz"].round()) == {132, 190}
    assert found.summary["left_out_channel_s"]["clipped"] > 5 and not found.summary["complete"]


def test_a_stray_nan_costs_sound_and_names_its_file(tmp_path):
    samples = two_lines(5)
    write(tmp_path / "a.wav", samples)
    samples[3000] = np.nan
    write(tmp_path / "b.wav", samples, subtype="FLOAT")
    found = search(tmp_path)
    assert found.files["status"].tolist() == ["analysed", "incomplete"] and not found.summary["complete"]
    assert "not numbers" in found.files["note"][1]


def test_an_overload_that_holds_the_rail_is_no_dropout():
    samples = two_lines()
    samples[10 * RATE + 50 : 12 * RATE + 50] = 1
    summary = search(samples).summary
    assert summary["left_out_channel_s"]["clipped"] == 2.125 and not summary["complete"]
