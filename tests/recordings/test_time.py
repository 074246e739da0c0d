from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from jaxvb import InputError
from jaxvb.recordings.files.array_files import ArrayFile
from jaxvb.recordings.files.names import read_stamps
from jaxvb.recordings.files.stretches import Piece, Stretch
from jaxvb.recordings.plan import Plan, Request
from jaxvb.recordings.segments import Span
from tests.recordings.sounds import RATE, noise, search, tone, write

NOON = datetime(2023, 5, 1, 12, 30, 5)


def line(seconds=20, rate=RATE, start_s=0, seed=0):
    return 0.1 * (noise(seconds, seed, rate) + tone(seconds, 300, 20, start_s, rate=rate))


@pytest.mark.parametrize(
    ("stem", "is_utc"),
    [
        ("67416073.230501123005", False),
        ("20230501_123005", False),
        ("SBW1234_20230501_123005", False),
        ("S4A01234_0+1_20230501_123005", False),
        ("PAM_20230501_123005_000", False),
        ("MARS-20230501T123005Z-2kHz", True),
        ("AMAR173.4.20230501T123005Z", True),
        ("ICLISTENHF1251_20230501T123005.000Z", True),
        ("SanctSound_MB01_01_671399971_20230501T123005Z", True),
        ("SOCAL_H_65_230501_123005.x", False),
        ("site 2023-05-01 12-30-05", False),
        ("NRS01_230501T123005Z", True),
        ("1234.20230501.123005", False),
        ("SanctSound_XX01_02_671883305_230501123005", False),
        ("671883_230501_123005", False),
        ("buoy_2023_05_01__12h30m05s", False),
        ("2023.121.12.30.05", False),
        ("01May2023 at 12.30.05 UTC", True),
        ("20230501T223005+1000_REC", True),
        ("2023-05-01T07:00:05-05:30", True),
        ("20230501_093005_UTC-3", True),
        ("20230501_123005-0001", False),
        ("20230501T123005Z-0300", True),
        ("20230501_123005_384kHz", False),
        ("20230501_123005_123.5V", False),
        ("2023-5-1 at 12.30.05 PM", False),
        ("1_May_2023_2.30.05pm (UTC+2)", True),
        ("S20230501T223005000000+1000", True),
        ("20230501_133005_+0100", True),
        ("GOM_10_03_1_230501_123005", False),
        ("23-05-01_12-30-05", False),
        ("644FB0CD", True),
        ("node_1682944205000", True),
    ],
)
def test_name_forms(stem, is_utc):
    (stamp,), _ = read_stamps(stem)
    assert stamp.start == NOON.replace(tzinfo=UTC if is_utc else None)


def start(stem, pattern=None):
    return next((stamp.start for stamp in read_stamps(stem, pattern)[0]), None)


@pytest.mark.parametrize(
    ("stem", "note", "has_time"),
    [
        ("01-05-2023_123005", "two ways", False),
        ("210305_230501_123005", "two ways", False),
        ("take_201103051015", "two ways", False),
        ("take 20231399_250000", "no date and time", False),
        ("123005", "no date and time", False),
        ("take_010523_123005", "year, month, day", True),
        ("20230501_123005-0500", "offset from UTC", True),
        ("20230401_000000_20230501_123005", "several times", True),
    ],
)
def test_doubtful_names_are_reported(tmp_path, stem, note, has_time):
    files = search(write(tmp_path / f"{stem}.wav", line(2))).files
    assert note in files["note"][0] and files["start_time"].notna()[0] == has_time


def test_fractions_patterns_and_non_times():
    assert start("a_20230501T123005.250") == NOON.replace(microsecond=250000)
    assert start("buoy7_01052023-123005", "%d%m%Y-%H%M%S") == NOON
    assert start("20230501-1230") == start("202305011230") == NOON.replace(second=0)
    assert start("05-21-2023_123005") == start("21052023_123005") == NOON.replace(day=21)
    assert start("2023-05-01_12.30.05AM") == NOON.replace(hour=0)
    assert start("run_230501123005", "%Y%m%d%H%M%S") is None
    with pytest.raises(InputError, match="%Q"):
        search(line(), time_pattern="%Y%Q")


@pytest.mark.parametrize(
    ("second", "rows"),
    [("120020", 1), ("120021", 1), ("120019", 1), ("120026", 2)],
)
def test_names_may_jitter_but_a_gap_is_real(tmp_path, second, rows):
    for stamp in ("120000", second):
        write(tmp_path / f"a_20230501_{stamp}.wav", line(seed=int(stamp)))
    found = search(tmp_path)
    assert len(found.lines) == found.summary["stretches"] == rows
    assert (found.lines["end_s"] - found.lines["start_s"]).sum() == pytest.approx(40, abs=1)
    assert found.lines["end_file"].iloc[-1] == f"a_20230501_{second}.wav"


@pytest.mark.parametrize(
    ("names", "stretches"),
    [
        (["1111.230501120000", "2222.230501120020"], 2),
        (["1111.230501120000", "1111.230501120020", "2222.230501120000", "2222.230501120020"], 2),
        (["east/20230501_120000", "east/20230501_120020", "west/20230501_120000", "west/20230501_120020"], 2),
        (["monday/20230501_235940", "tuesday/20230502_000000"], 1),
        (["take1", "take2"], 2),
        (["20230501T120000_7_3.9V_21C", "20230501T120020_7_3.8V_20C"], 1),
        (["20230501T120000_3.91", "20230501T120020_3.89"], 1),
        (["20230501T120000_12dB", "20230501T120020_24dB"], 2),
        (["A.1.20230501T120000_3.9V", "A.1.20230501T120020_3.8V", "A.2.20230501T120000_3.9V"], 2),
        (["site_1C_20230501_120000", "site_2C_20230501_120000", "site_1C_20230501_120020"], 2),
        (["20230501T120000_20230501T120020", "20230501T120020_20230501T120040"], 1),
        (["20230501_120000-120020", "20230501_120020-120040"], 1),
        (["20230401T000000_20230501T120000", "20230401T000000_20230501T120020"], 1),
        (["rec9_20230501_120000", "rec10_20230501_120020", "rec11_20230501_120040"], 1),
        (["0001_20230501_120000", "0002_20230501_120020"], 1),
    ],
)
def test_which_files_belong_together(tmp_path, names, stretches):
    for seed, name in enumerate(names):
        write(tmp_path / f"{name}.wav", line(seed=seed))
    found = search(tmp_path)
    assert len(found.lines) == found.summary["stretches"] == stretches


def test_a_name_that_the_pattern_misses_and_a_scrap_of_sound_get_notes(tmp_path):
    write(tmp_path / "01052023-120000.wav", line(0.2))
    write(tmp_path / "20230501_120000.wav", line(3))
    notes = search(tmp_path, time_pattern="%d%m%Y-%H%M%S").files["note"]
    assert "under 1 s" in notes[0] and "no time of the form '%d%m%Y-%H%M%S'" in notes[1]


def test_a_change_of_rate_or_channels_starts_a_stretch(tmp_path):
    write(tmp_path / "20230501_120000.wav", line())
    write(tmp_path / "20230501_120020.wav", line(rate=4000), 4000)
    write(tmp_path / "20230501_120040.wav", np.column_stack([line(rate=4000)] * 2), 4000)
    assert search(tmp_path).files["stretch"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "options", "start_time"),
    [
        ("1234.230501120000.wav", {}, "2023-05-01T12:00:00.000"),
        ("1234.230501120000.wav", {"utc_offset_h": 2}, "2023-05-01T10:00:00.000Z"),
        ("a_20230501T120000Z.wav", {"utc_offset_h": 2}, "2023-05-01T12:00:00.000Z"),
    ],
)
def test_utc_only_where_it_is_known(tmp_path, name, options, start_time):
    assert search(write(tmp_path / name, line()), **options).lines["start_time"][0] == start_time


@pytest.mark.parametrize("second", ["a_20230501_120011.flac", "day 2/a_20230501_120010.wav"])
def test_sound_that_two_files_hold_counts_once(tmp_path, second):
    samples = np.rint(20000 * line(30)).astype(np.int16)
    write(tmp_path / "a_20230501_120000.wav", samples[: 20 * RATE])
    write(tmp_path / "copy" / "a_20230501_120000.wav", samples[: 20 * RATE])
    write(tmp_path / second, samples[10 * RATE + 500 :])
    found = search(tmp_path)
    assert found.lines[["evidence", "end_s"]].equals(search(samples).lines[["evidence", "end_s"]])
    assert found.summary["recorded_s"] == 30 and found.files["note"].str.contains("count once").sum() == 2


def test_files_that_overlap_with_other_sound_are_reported(tmp_path):
    for seed, stamp in enumerate(("120000", "120010")):
        write(tmp_path / f"a_20230501_{stamp}.wav", line(seed=seed))
    found = search(tmp_path)
    assert found.summary["analysed_s"] == 40 and "by 10.0 s, but its samples differ" in found.files["note"][1]


def test_a_segment_a_week_into_a_recording_reads_the_right_samples():
    rate, week_s = 48000, 7 * 86400
    samples = line(20, rate, start_s=8)[:, None]
    before, after = (
        ArrayFile(Path(), rate, 1, frames, False, samples=samples) for frames in (week_s * rate, len(samples))
    )
    stretch = Stretch((Piece(before, 0, before.frames), Piece(after, 0, after.frames)))
    plan = Plan.make(Request.of(None, None, {"band_hz": (100, 800)}), rate, 1, False)
    (track,) = plan.analyse(stretch.excerpt(week_s, week_s + 20, None), Span(week_s, week_s + 20)).tracks
    assert abs(track.start_s - 8) <= 1 and abs(track.frequency_hz.mean() - 300) < 0.02
    assert stretch.locate(week_s + 8.25)[1] == 8.25


@pytest.mark.parametrize("ending", ["+12dB", "+10m", "-0800Hz", "+12.5dB"])
def test_a_number_with_a_unit_is_no_offset(tmp_path, ending):
    found = search(write(tmp_path / f"x_20230501T123005{ending}.wav", 0.1 * noise(2)))
    assert found.files["start_time"][0] == "2023-05-01T12:30:05.000"
