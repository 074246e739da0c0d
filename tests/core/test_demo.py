import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parents[2]


def jaxvb_command(folder, *words):
    program = [sys.executable, "-c", "from jaxvb.cli.app import main; main()", *words]
    return subprocess.run(program, cwd=folder, capture_output=True, text=True)


def test_the_demo_detects_and_keeps_an_earlier_picture(tmp_path):
    (tmp_path / "jaxvb-demo.png").write_text("mine")
    done = jaxvb_command(tmp_path, "demo")
    assert done.stdout.count("target detected") == 2, done.stderr
    assert abs(float(re.search(r"line is at ([\d.]+) Hz", done.stdout)[1]) - 640) <= 4.2
    assert imread(tmp_path / "jaxvb-demo-2.png").std() > 0.05
    refused = jaxvb_command(tmp_path, "demo", "--out", "jaxvb-demo.png")
    assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)
    assert (tmp_path / "jaxvb-demo.png").read_text() == "mine"


def test_the_example_recovers_the_simulated_prior():
    names = runpy.run_path(str(ROOT / "examples" / "fit_prior.py"))
    assert names["std_ms"] == pytest.approx(names["TRUE_STD_MS"], rel=0.15)
    assert names["delay_ms"] == pytest.approx(names["TRUE_DELAY_MS"], abs=0.05)


def test_the_evidence_experiment_runs(tmp_path):
    report = runpy.run_path(str(ROOT / "experiments" / "evidence.py"))["run"](tmp_path, quick=True)
    assert "64 of 64" in report
    assert (tmp_path / "lead-over-periodogram.csv").exists()
