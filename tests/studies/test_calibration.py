import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxvb

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def calibrated(small_scene):
    return jaxvb.calibrate(jaxvb.make_detector("f-glrt", small_scene, cued=True), 0.05, 4000)


def test_decisions_hold_the_rate(calibrated, small_scene):
    alarms = int(calibrated.decide(jaxvb.simulate(0, small_scene, 4000)).sum())
    low, high = scipy.stats.betabinom(4000, 200, 3801).interval(0.999)
    assert low <= alarms <= high
    assert calibrated.decide(jaxvb.simulate(0, small_scene, 50, 0.0)).all()


def test_recorded_windows_set_the_threshold(small_scene):
    detector = jaxvb.make_detector("energy", small_scene)
    windows = 3 * jaxvb.simulate(1, small_scene, 999)
    assert jaxvb.calibrate(detector, 0.1, windows=windows).threshold == pytest.approx(
        np.sort(detector.score(windows))[-100]
    )
    with pytest.raises(jaxvb.InputError, match="at least 1,000"):
        jaxvb.calibrate(detector, 0.01, windows=windows)


def test_a_bad_window_is_never_a_miss(calibrated):
    assert jax.jit(calibrated.decide)(jnp.full(256, jnp.nan, complex))


def test_saving_and_loading(calibrated, small_scene, tmp_path):
    path = tmp_path / "detector.json"
    calibrated.save(path)
    loaded = jaxvb.load_calibrated(path, small_scene)
    assert (loaded.threshold, loaded.trials, loaded.detector.cued) == (calibrated.threshold, 4000, True)
    with pytest.raises(jaxvb.InputError, match="exists"):
        calibrated.save(path)
    for other in (small_scene.replace(noise=jaxvb.ar1_noise(0.84)), small_scene.replace(mismatch=0.5)):
        with pytest.raises(jaxvb.InputError, match="another scene"):
            jaxvb.load_calibrated(path, other)
    with pytest.raises(jaxvb.InputError, match="no longer scores"):
        jaxvb.load_calibrated(path, jaxvb.make_detector("energy", small_scene))


def test_a_users_function_can_be_calibrated_and_saved(small_scene, tmp_path):
    detector = jaxvb.function_detector(lambda window: np.abs(np.asarray(window)).max(), small_scene)
    calibrated = jaxvb.calibrate(detector, 0.1, 200)
    calibrated.save(tmp_path / "own.json")
    assert jaxvb.load_calibrated(tmp_path / "own.json", detector).threshold == calibrated.threshold
    with pytest.raises(jaxvb.InputError, match="your own"):
        jaxvb.load_calibrated(tmp_path / "own.json", small_scene)


def test_the_committed_sample_loads(small_scene):
    loaded = jaxvb.load_calibrated(SAMPLES / "calibration-1.json", small_scene)
    assert loaded.detector.name == "periodogram"
    assert 0.003 < loaded.decide(jaxvb.simulate(0, small_scene, 4000)).mean() < 0.02


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "upgrade"), ({"format": "x"}, "not a"), ({"threshold": "?"}, "threshold")],
)
def test_damaged_files_are_refused(change, message, small_scene, tmp_path):
    record = json.loads((SAMPLES / "calibration-1.json").read_text())
    (tmp_path / "file.json").write_text(json.dumps(record | change))
    with pytest.raises(jaxvb.InputError, match=message):
        jaxvb.load_calibrated(tmp_path / "file.json", small_scene)
