import runpy
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import crowsetta
import numpy as np
import pandas as pd
import pytest

import jaxvb
from jaxvb.cli.app import main
from tests.recordings.sounds import assert_lines, noise, search, tone, two_lines, write


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(*arguments, band=(100, 800)):
        line = ["jaxvb", "detect", "--out", tmp_path / "out", "--band", *band, *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, line)))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_a_run_writes_its_files_and_text_stays_text(tmp_path, command):
    status, text = command(write(tmp_path / "=$a_[b]^$.wav", two_lines()), "--exclude", "500-510")
    assert status == 0 and "1 line in 30.0 s" in text and "=$a_[b]^$.wav" in text
    assert pd.read_csv(tmp_path / "out" / "detections.csv")["file"].tolist() == ["'=$a_[b]^$.wav"]
    assert jaxvb.load_detections(tmp_path / "out").lines["file"].tolist() == ["=$a_[b]^$.wav"]
    assert (tmp_path / "out" / "lofargram.png").read_bytes().startswith(b"\x89PNG")


def test_nothing_found_leaves_a_header_and_a_skipped_file_shows_in_the_status(tmp_path, command):
    write(tmp_path / "in" / "a.wav", 0.1 * noise(10))
    (tmp_path / "in" / "b.wav").touch()
    status, text = command(tmp_path / "in")
    assert status == 1 and "Skipped b.wav: the file is empty" in text
    (header,) = (tmp_path / "out" / "detections.csv").read_text().splitlines()
    assert {"file", "start_s", "end_s", "frequency_hz"} < set(header.split(","))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--band", 100, 1200], "Nyquist"),
        (["--band", 800, 100], "--band 800 100: give the low frequency first"),
        (["--band", -100, 100], "negative"),
        (["--false-alarms-per-hour", 0], "--false-alarms-per-hour 0: it must be greater than 0"),
        (["--false-alarms-per-hour", "nan"], "finite"),
        (["--detector", "vbemd"], "did you mean 'vb-emd'"),
        (["--channel", 2], "no channel 2"),
        (["--cue", 900], "outside the band"),
        (["--cued"], "--scene"),
        (["--exclude", "60"], "two frequencies"),
        (["--exclude", "0-1000"], "nothing to search"),
        (["--exclude", "61-59"], "--exclude 61 59: give the low"),
        (["--workers", 0], "--workers has the value 0"),
        (["--sound-speed", 1.5], "--sound-speed 1.5: give it in metres a second"),
        (["--sensitivity", 1.76, "--utc-offset", 600], "--utc-offset 600: it must be"),
        (["--sensitivity", 1.76], "--sensitivity 1.76: give it in dB"),
        (["--channel", 1, "--channel", 1], "--channel 1 1: give each channel once"),
        (["--cue", 0.32, "--band", 0, 800], "not in kHz"),
        (["missing.wav"], "does not exist"),
    ],
)
def test_bad_requests_get_a_message_and_write_nothing(tmp_path, command, arguments, message):
    status, text = command(write(tmp_path / "a.wav", two_lines(3)), *arguments)
    assert status == 2 and message in text
    assert not (tmp_path / "out").exists()


def test_a_changed_setting_is_named_by_its_option(tmp_path, command):
    path = write(tmp_path / "a.wav", two_lines(3))
    search(path, tmp_path / "out")
    status, text = command(path, "--sensitivity", 170)
    assert status == 2 and "(--sensitivity)" in text


def test_version_and_examples(monkeypatch, capsys):
    for arguments, expected in (
        (["--version"], f"jaxvb {version('jaxvb')}"),
        (["detect", "--help"], "jaxvb detect array/"),
    ):
        monkeypatch.setattr(sys, "argv", ["jaxvb", *arguments])
        with pytest.raises(SystemExit, match="0"):
            main()
        assert expected in capsys.readouterr().out


def test_only_our_own_words_reach_the_terminal(tmp_path):
    path = write(tmp_path / "in" / "a.mp3", two_lines(8, 8000), 8000)  # its decoder complains of a cut
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    write(tmp_path / "in" / "鯨.wav", two_lines(5))  # and the picture's font lacks this letter
    program = [sys.executable, "-c", "from jaxvb.cli.app import main; main()"]
    run = subprocess.run([*program, "detect", path.parent, "--out", tmp_path / "out"], capture_output=True, text=True)
    (message,) = run.stderr.splitlines()
    assert run.returncode == 1 and message.startswith("Note on a.mp3: cut short")


def test_raven_counts_exact_durations_and_no_gaps(tmp_path):
    write(tmp_path / "in" / "20230501_120000.wav", 0.1 * noise(20.125))
    path = write(tmp_path / "in" / "20230501_130000.wav", 0.1 * (noise(30) + tone(30, 300, 25, 10, 20)))
    start_s = search(tmp_path / "in", tmp_path / "out").lines["start_s"][0]
    table = tmp_path / "out" / "detections.Table.1.selections.txt"
    assert table.read_bytes().startswith(
        b"Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
        b"Begin Path\tFile Offset (s)\tBegin File\t"
    )
    (row,) = pd.read_csv(table, sep="\t").values.tolist()
    assert row[:4] == [1, "Spectrogram 1", 1, 20.125 + start_s] and row[7:10] == [str(path), start_s, path.name]
    (box,) = crowsetta.formats.bbox.Raven.from_file(table).to_bbox()
    np.testing.assert_allclose([box.onset, box.offset, box.low_freq, box.high_freq], [30.1, 40.1, 299, 301], atol=1.5)


@pytest.mark.parametrize(
    "options",
    [{"detector": "periodogram"}, {"single_window": True}, {"detector": "periodogram", "scene": "paper", "cued": True}],
)
def test_single_window_detectors(options):
    rumble = 30 * np.convolve(noise(60, 1), np.ones(20) / 20, "same")
    found = search(noise(60) + 0.1 * rumble + tone(60, 640.6, 20, 20, 40), **options)
    assert_lines(found, 640.6)
    np.testing.assert_allclose(found.lines[["start_s", "end_s"]], [[20, 40]], atol=2)


def test_the_picture_of_a_long_run_is_small_and_shows_every_line():
    found = search(noise(3000) + tone(3000, 200, 0) + tone(3000, 650, 25, 1500, 1506))
    assert found.overview.power.shape[0] <= 700
    assert np.nanmean(found.overview.power, axis=0).argmax() == 2 * (200 - 100)
    tracks = jaxvb.plot_lofargram(found).axes[0].collections[0].get_segments()
    np.testing.assert_allclose([track[0] for track in tracks], [[200, 0], [650, 25]], atol=0.5)


def test_the_picture_names_the_long_stretch_and_draws_a_line_to_its_ends(tmp_path):
    write(tmp_path / "a.wav", 0.1 * noise(1))
    write(tmp_path / "b.wav", 0.1 * (noise(60) + tone(60, 300, 30)))
    axes = jaxvb.plot_lofargram(search(tmp_path)).axes[0]
    assert [text.get_text() for text in axes.texts] == ["b.wav"]
    assert axes.collections[0].get_segments()[0][[0, -1], 1].tolist() == [1, 61]


def test_the_deployment_example_finds_what_it_simulates(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "deployment.py"))
    lines = example["main"](tmp_path / "picture.png", hours=1).lines
    assert lines.loc[lines["likely_hum"], "frequency_hz"].round(1).tolist() == [60.0]
    assert set(lines["harmonic"].dropna()) == set(range(3, 9))
    assert (abs(lines["frequency_hz"] - 131.3) < 0.05).any() and (tmp_path / "picture.png").exists()
