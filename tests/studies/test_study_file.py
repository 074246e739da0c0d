import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxvb
from jaxvb.cli.app import main
from jaxvb.evaluation import trials

GOOD = {"scene": '"paper"', "detectors": '["energy"]', "snr_db": "[-20, -10]"}


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["jaxvb", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("trails", "10", "unknown key 'trails'; did you mean 'trials'"),
        ("snr_db", None, "'snr_db' is missing"),
        ("snr_db", "[]", "snr_db"),
        ("snr_db", "[-20, nan]", "snr_db.1"),
        ("snr_db", '["-20 dB"]', "snr_db.0"),
        ("snr_db", "[1, 1]", "snr_db = [1, 1]: a value appears twice"),
        ("snr_db", "{ start = -30, stop = -10, step = -1 }", "step must lead"),
        ("snr_db", "{ start = 0, stop = 1, step = 1e-12 }", "fewer than 1000"),
        ("snr_db", "{ from = 0, to = 1 }", "start, stop and step"),
        ("mismatch", "[0, -1]", "mismatch.1"),
        ("uncertainty", '"dealy"', "uncertainty has the unknown value 'dealy'; did you mean 'delay'"),
        ("trials", "0", "trials = 0"),
        ("trials", "true", "trials = True"),
        ("trials", "1e12", "lower trials"),
        ("seed", "-1", "seed"),
        ("false_alarm_probability", "1.5", "false_alarm_probability"),
        ("false_alarm_probability", "1e-6", "Raise calibration_trials"),
        ("scene", '"papr"', "scene: 'papr' is neither"),
        ("scene", '""', "scene = ''"),
        ("format_version", '"1"', "format_version = '1'"),
        ("truth", '"paper-array"', "truth has 16 receivers"),
        ("format_version", "2", "upgrade"),
        ("detectors", "[]", "detectors is []"),
        ("detectors", '["energy", "vbemd"]', "detectors.1: detector has the unknown value 'vbemd'"),
        ("detectors", '["energy", "energy"]', "give one a label"),
        ("detectors", "[3]", "detectors.0"),
        ("detectors", '[{ label = "x" }]', "exactly one of 'name'"),
        ("detectors", '[{ name = "energy", whiten = true }]', "did you mean 'whitened'"),
        ("detectors", '[{ name = "f-glrt", cued = "no" }]', "cued has the value 'no'"),
        ("detectors", '["cnn-stft", { name = "mc-bayes", draws = 0 }]', "draws has the value 0"),
        ("detectors", '[{ name = "energy", trials = 5 }]', "move it above"),
        ("detectors", '[{ function = "absent.py:score" }]', "detectors.0.function: loading absent.py"),
        ("detectors", '[{ function = "numpy:maxx" }]', "has no 'maxx'"),
    ],
)
def test_a_bad_file_is_refused_by_key_before_any_trial(key, value, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trials.Scorer, "__call__", None)
    monkeypatch.setattr("jaxvb.detectors.baselines.cnn_training.train_cnn", None)
    path = tmp_path / "study.toml"
    path.write_text("".join(f"{key} = {value}\n" for key, value in (GOOD | {key: value}).items() if value))
    assert command(monkeypatch, "study", path, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_committed_sample_loads_however_it_is_saved(encoding, tmp_path):
    text = (Path(__file__).parents[1] / "samples" / "study-1.toml").read_text()
    (tmp_path / "study.toml").write_text(text, encoding=encoding, newline="\r\n")
    study = jaxvb.load_study(tmp_path / "study.toml")
    assert study.snr_db == [-28, -26, -24, -22, -20]
    assert (study.mismatch, study.calibration_trials) == ([0, 0.8], 5000)
    assert [entrant.label for entrant in study.entrants] == ["periodogram", "f-glrt cued", "whitened"]


def test_the_command_writes_tables_and_plots_and_keeps_text_as_text(small_scene_file, tmp_path, monkeypatch, capsys):
    (tmp_path / "scene.toml").write_text(small_scene_file.read_text())
    (tmp_path / "mine.py").write_text("import numpy as np\ndef peak(window):\n    return np.abs(window).max()\n")
    label = r"=$\bad{$ [/b] é"
    (tmp_path / "study.toml").write_text(
        'scene = "scene.toml"\nsnr_db = [-20, -10, 0]\ntrials = 300\ncalibration_trials = 1100\n'
        'uncertainty = ["gain", "combined"]\n'
        f"[[detectors]]\nname = 'periodogram'\n[[detectors]]\nfunction = 'mine.py:peak'\nlabel = '{label}'\n",
        encoding="utf-8",
    )
    out = tmp_path / "out"
    assert command(monkeypatch, "study", tmp_path / "study.toml", "--out", out) == 0
    assert label in capsys.readouterr().out
    assert pd.read_csv(out / "summary.csv")["detector"].tolist() == ["periodogram"] * 2 + [f"'{label}"] * 2
    assert jaxvb.load_results(out)["detector"].values[1] == label
    plots = {"roc", "detection-by-snr", "detection-by-uncertainty", "snr90-by-uncertainty"}
    assert {path.stem for path in out.glob("*.png")} == {path.stem for path in out.glob("*.pdf")} == plots
