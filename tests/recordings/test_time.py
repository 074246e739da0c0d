import struct
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from jaxvb import InputError
from jaxvb.recordings.files.array_files import ArrayFile
from jaxvb.recordings.files.names import read_stamp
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
    ],
)
def test_name_forms(stem, is_utc):
    stamp = read_stamp(stem)
    assert (stamp.start, stamp.is_utc) == (NOON, is_utc)


def test_fractions_patterns_and_non_times():
    assert read_stamp("a_20230501T123005.250Z").start == NOON.replace(microsecond=250000)
    assert read_stamp("buoy7_01052023-123005", "%d%m%Y-%H%M%S").start == NOON
    assert read_stamp("run_230501123005", "%Y%m%d%H%M%S") is None
    assert read_stamp("take 20231399_250000") is None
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


def harp_file(path, samples, minutes, extra=b""):
    content = write(path, samples).read_bytes()
    size = 2 * len(samples) // len(minutes)
    bursts = b"".join(struct.pack("<6BHIIIIB7x", 23, 5, 1, 12, minute, 0, 0, 0, size, 0, RATE, 1) for minute in minutes)
    chunk = struct.pack("<36xH18x", len(minutes)) + bursts + extra
    body = content[8:36] + b"harp" + struct.pack("<I", len(chunk)) + chunk + content[36:]
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


def test_a_duty_cycled_harp_file_has_right_times(tmp_path):
    samples, path = line(180), tmp_path / "H_230501_120000.x.wav"
    lines = search(harp_file(path, samples, [0, 1, 30])).lines
    assert lines["start_time"].tolist() == ["2023-05-01T12:00:00.000", "2023-05-01T12:30:00.000"]
    assert lines[["start_s", "end_s"]].values.tolist() == [[0, 120], [120, 180]]
    unknown = search(harp_file(path, samples, [0, 1, 30], extra=bytes(8)))
    assert unknown.lines["start_time"].isna().all()
    assert "not known" in unknown.files["note"][0]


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
