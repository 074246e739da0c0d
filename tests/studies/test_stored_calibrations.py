"""Calibrations that release 0.1.0 saved still load. Loading scores four windows again, and compares."""

from pathlib import Path

import pytest

import jaxvb

SAMPLES = Path(__file__).parents[1] / "samples"
SCENES = {"paper": "paper", "waveguide": SAMPLES / "waveguide-array-1.toml"}


@pytest.mark.parametrize("label", SCENES)
@pytest.mark.parametrize("name", ["evidence", "vb-emd", "f-glrt"])
def test_a_released_calibration_loads(name, label):
    scene = jaxvb.load_scene(SCENES[label])
    loaded = jaxvb.load_calibrated(SAMPLES / f"calibration-1-{name}-{label}.json", scene)
    assert (loaded.detector.name, loaded.false_alarm_probability) == (name, 0.05)
    assert loaded.decide(jaxvb.simulate(1, scene, 4, 0.0)).all()
