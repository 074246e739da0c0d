import numpy as np
import pandas as pd
import pytest

from jaxvb import InputError
from tests.recordings.sounds import RATE, assert_lines, noise, search, tone, write

POSITIONS_M = np.array([[0, 0, 0], [1.5, 0, 0], [0, 1.7, 0], [-1.1, -0.9, 0]])


def plane_wave(bearing_deg, seconds=20):
    towards = np.array([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg)), 0])
    times_s = np.arange(seconds * RATE)[:, None] / RATE + POSITIONS_M @ towards / 1500
    return 0.05 * (noise(seconds, channels=4) + 0.4 * np.cos(2 * np.pi * 311 * times_s))


@pytest.fixture
def geometry(tmp_path):
    rows = [f"{channel + 1};{x};{y};{z}".replace(".", ",") for channel, (x, y, z) in enumerate(POSITIONS_M)]
    path = tmp_path / "array.csv"
    path.write_text("\r\n".join(["Channel;X;Y;Z", *rows[::-1]]), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize("bearing_deg", [30, 120, 215, 359])
def test_bearings_in_every_quadrant(tmp_path, geometry, bearing_deg):
    found = search(write(tmp_path / "a.wav", plane_wave(bearing_deg)), geometry=geometry)
    assert_lines(found, 311)
    for bearings in (found.lines["bearing_deg"], found.tracks["bearing_deg"]):
        assert (abs((bearings - bearing_deg + 180) % 360 - 180) < 2).all()


def test_one_file_for_each_hydrophone(tmp_path, geometry):
    samples = plane_wave(120, 40)
    for channel in range(4):
        for part, stamp in zip(np.split(samples[:, channel], 2), ("120000", "120020"), strict=True):
            write(tmp_path / "apart" / f"AMAR.{channel + 8}.20230501T{stamp}Z.wav", part)
    apart = search(tmp_path / "apart", geometry=geometry).lines
    together = search(write(tmp_path / "a.wav", samples), geometry=geometry).lines
    columns = ["end_s", "frequency_hz", "evidence", "bearing_deg"]
    assert len(apart) == 1 and apart[columns].equals(together[columns])


def test_raven_shows_a_line_in_the_file_of_its_own_hydrophone(tmp_path, geometry):
    samples = noise(40, channels=4)
    samples[:, 3] += tone(40, 311, 25, 25, 35)
    for recorder, pair in zip("AB", np.split(0.1 * samples, 2, axis=1), strict=True):
        for part, stamp in zip(np.split(pair, 2), ("120000", "120020"), strict=True):
            write(tmp_path / "in" / f"{recorder}_20230501_{stamp}.wav", part)
    files = search(tmp_path / "in", tmp_path / "out", geometry=geometry).files
    ((_, row),) = pd.read_csv(tmp_path / "out" / "detections.Table.1.selections.txt", sep="\t").iterrows()
    assert (row["Begin File"], row["Channel"]) == (files["file"][3], 2) == ("B_20230501_120020.wav", 2)
    assert row[["File Offset (s)", "Begin Time (s)", "End Time (s)"]].tolist() == pytest.approx([5, 65, 75], abs=1.5)


def test_a_geometry_of_the_chosen_channels(geometry):
    samples = noise(20, 1, channels=7)
    samples[:, [0, 2, 3, 5]] = plane_wave(120)
    assert search(samples, geometry=geometry, channels=[1, 3, 4, 6]).lines["bearing_deg"][0] == pytest.approx(
        120, abs=3
    )


def test_a_hydrophone_that_stops_early_is_reported(tmp_path, geometry):
    for channel, samples in enumerate(plane_wave(120).T):
        write(tmp_path / "in" / f"h{channel}.wav", samples[: 8 * RATE] if channel == 2 else samples)
    found = search(tmp_path / "in", geometry=geometry)
    assert found.files["status"].tolist() == ["incomplete", "incomplete", "analysed", "incomplete"]
    assert (found.summary["analysed_s"], found.summary["complete"]) == (8, False)


def test_a_geometry_of_another_size_is_refused(geometry):
    with pytest.raises(InputError, match="2 channels.*4 receivers"):
        search(noise(5, channels=2), geometry=geometry)


def test_a_dead_channel_is_reported_and_spoils_nothing():
    samples = plane_wave(215)
    samples[:, 0] = 0
    found = search(samples, geometry=POSITIONS_M)
    assert_lines(found, 311)
    assert abs(found.lines["bearing_deg"][0] - 215) < 3
    assert (found.summary["left_out_channel_s"]["dropout"], found.summary["analysed_s"]) == (20, 20)


def test_each_line_names_its_loudest_channel_and_channels_can_be_chosen():
    samples = noise(30, channels=3) * [1, 1000, 1]
    samples[:, 0] += tone(30, 200, 12)
    samples[:, 2] += tone(30, 431, 12)
    assert search(samples).lines.sort_values("frequency_hz")["channel"].tolist() == [1, 3]
    chosen = search(samples, channels=[3])
    assert_lines(chosen, 431)
    assert chosen.lines["channel"][0] == 3


def test_copies_of_a_channel_count_once():
    samples = noise(400) + tone(400, 200, 0)
    one, copies = search(samples), search(np.column_stack([samples] * 4))
    assert_lines(copies, 200)
    assert copies.lines["evidence"][0] == pytest.approx(one.lines["evidence"][0], rel=0.35)


def test_channels_add_up():
    clips = [noise(64, seed, channels=6) + tone(64, 345.6, -8)[:, None] for seed in range(6)]
    assert sum(len(search(clip).lines) for clip in clips) >= 5
    assert sum(len(search(clip[:, 0]).lines) for clip in clips) <= 1


def test_a_loud_restless_line_on_many_channels_makes_no_neighbours():
    frequencies_hz = 320 + np.random.default_rng(0).uniform(-2, 2, 30)
    source = np.concatenate([tone(1, frequency_hz, 21) for frequency_hz in frequencies_hz])
    found = search(noise(30, channels=16) + source[:, None]).lines
    assert len(found) > 0 and (abs(found["frequency_hz"] - 320) < 3).all()
