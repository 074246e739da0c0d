"""What HARPs, AudioMoths and SoundTraps write into and beside their files."""

import struct

import numpy as np
import pytest
import soundfile

from tests.recordings.sounds import RATE, assert_lines, noise, search, tone, write


def line(seconds, seed=0):
    return np.rint(3000 * (noise(seconds, seed) + tone(seconds, 300, 20))).astype("<i2")


def harp_file(path, samples, minutes, version=1, header_rate=RATE, extra=b""):
    """Bursts of equal length, on 1 May 2023 from noon."""
    more, size = bytes(4 * (version == 2)), 2 * len(samples) // len(minutes)
    records = (struct.pack("<6BHIIIIB7x", 23, 5, 1, 12, minute, 0, 0, 0, size, 0, RATE, 1) + more for minute in minutes)
    chunk = struct.pack("<B35xH18x", version, len(minutes)) + more + b"".join(records) + extra
    content = write(path, samples, header_rate, format="WAV").read_bytes()
    body = content[8:36] + b"harp" + struct.pack("<I", len(chunk)) + chunk + content[36:]
    content = b"RIFF" + struct.pack("<I", len(body)) + body
    if path.suffix == ".flac":
        block, flac = b"riff" + content[: -samples.nbytes], write(path, samples, header_rate).read_bytes()
        content = flac[:42] + b"\2" + len(block).to_bytes(3, "big") + block + flac[42:]
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(("suffix", "version", "header_rate"), [("wav", 1, RATE), ("wav", 2, 8000), ("flac", 2, 8000)])
def test_a_duty_cycled_harp_file_has_right_times(tmp_path, suffix, version, header_rate):
    path = harp_file(tmp_path / f"H_230501_120000.x.{suffix}", line(180), [0, 1, 30], version, header_rate)
    lines = search(path).lines
    assert_lines(lines, 300, 300)
    assert lines["start_time"].tolist() == ["2023-05-01T12:00:00.000", "2023-05-01T12:30:00.000"]
    assert lines[["start_s", "end_s"]].values.tolist() == [[0, 120], [120, 180]]


def test_a_harp_header_that_is_damaged_or_lost_is_reported(tmp_path):
    unknown = search(harp_file(tmp_path / "H_230501_120000.x.wav", line(6), [0, 30], extra=bytes(8)))
    assert unknown.files["start_time"].isna().all() and "not known" in unknown.files["note"][0]
    assert "lost its HARP header" in search(write(tmp_path / "H_230501_120000.x.flac", line(6))).files["note"][0]


def audiomoth_file(path, samples, zone="UTC", more=""):
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        file.comment = f"Recorded at 12:00:00 01/05/2023 ({zone}) by AudioMoth 0123456789ABCDEF. {more}"
        file.write(samples)
    return path


@pytest.mark.parametrize(("name", "more"), [("20230501_120000T.WAV", ""), ("reef.flac", "Amplitude threshold was 5.")])
def test_a_triggered_audiomoth_file_has_right_times(tmp_path, name, more):
    def silence(blocks):
        return np.r_[[1 if blocks >> bit & 1 else -1 for bit in range(32)], np.zeros(224)].astype("<i2")

    samples = np.r_[silence(125), line(8), silence(1000), line(8, 1), silence(64)]  # a block is 0.128 s
    found = search(audiomoth_file(tmp_path / name, samples, more=more))
    assert found.lines["start_time"].tolist() == ["2023-05-01T12:00:16.000Z", "2023-05-01T12:02:32.000Z"]
    assert found.lines["start_s"].tolist() == [0.128, 8.256]
    assert found.files["start_time"][0] == "2023-05-01T12:00:00.000Z"


@pytest.mark.parametrize(
    ("name", "start_time"), [("20230501_120000", "15:30:00.000Z"), ("20230501_121500", "12:15:00.000")]
)
def test_an_audiomoth_header_gives_the_zone_unless_the_file_was_cut_from_another(tmp_path, name, start_time):
    files = search(audiomoth_file(tmp_path / f"{name}.WAV", line(2), "UTC-3:30")).files
    assert files["start_time"][0] == f"2023-05-01T{start_time}"
    assert files["note"].isna()[0] == start_time.endswith("Z")


@pytest.mark.parametrize("hour", [10, 12])
@pytest.mark.parametrize("logged", ["2023-05-01T10:00:00", "5/1/2023 10:00:00 AM", "01.05.2023 10:00:00"])
def test_a_soundtrap_log_gives_utc_for_its_file_and_the_next(tmp_path, hour, logged):
    for second in (0, 5):
        write(tmp_path / f"1234.230501{hour}000{second}.wav", line(5, second))
    (tmp_path / f"1234.230501{hour}0000.log.xml").write_text(
        '<ST><CFG ID="2"><SUFFIX> dwv </SUFFIX></CFG><CFG ID="4"><SUFFIX> wav </SUFFIX></CFG>'
        '<PROC_EVENT ID="2"><WavFileHandler SamplingStartTimeUTC="2023-05-01T10:00:03"/></PROC_EVENT>'
        f'<PROC_EVENT ID="4">\n<WavFileHandler SamplingStartTimeUTC="{logged}"/></PROC_EVENT>'
    )
    found = search(tmp_path)
    assert found.files["start_time"].tolist() == ["2023-05-01T10:00:00.000Z", "2023-05-01T10:00:05.000Z"]
    assert found.summary["stretches"] == 1


def test_a_soundtrap_log_without_a_time_is_reported(tmp_path):
    (tmp_path / "1234.230501120000.log.xml").write_text("<ST><EVENT>")
    files = search(write(tmp_path / "1234.230501120000.wav", line(2))).files
    assert files["start_time"][0] == "2023-05-01T12:00:00.000" and "its log" in files["note"][0]


@pytest.mark.parametrize(
    ("stem", "tones"),
    [
        ("SanctSound_MB01_01_671399971_20230501T120000Z", 1),
        ("reef_5678_230501120000", 1),
        ("ST5678 reef", 1),
        ("reef_2023_20230501_120000", 0),
        ("SBW1234_20230501_120000", 0),
    ],
)
def test_renamed_soundtrap_files_keep_their_calibration_tones(tmp_path, stem, tones):
    found = search(write(tmp_path / f"{stem}.wav", 0.002 * (noise(20) + tone(20, 700, 50, 0, 4))))
    assert (found.summary["calibration_tones"], len(found.lines)) == (tones, 1 - tones)
