import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxvb
from jaxvb.evaluation import trials
from jaxvb.evaluation.conditions import with_uncertainty
from jaxvb.evaluation.trials import Stream, stream_key

COUNTS = {"trials": 300, "calibration_trials": 1100}
CUED = {"name": "mc-bayes", "cued": True}


@pytest.fixture(scope="module")
def study(small_scene):
    return jaxvb.Study(small_scene, ["periodogram", CUED], [-16, -12, -8], mismatch=[0, 1], seed=5, **COUNTS)


@pytest.fixture(scope="module")
def results(study):
    return jaxvb.run_study(study)


def test_scores_are_those_of_the_public_simulator_and_detector(results, small_scene):
    scene = small_scene.replace(mismatch=1.0)
    detector = jaxvb.make_detector("mc-bayes", scene, cued=True)
    row = results.sel(detector="mc-bayes cued", mismatch=1, snr_db=-12)
    for stream, name, snr_db in [
        (Stream.PRESENT, "present_scores", -12.0),
        (Stream.ABSENT, "absent_scores", None),
        (Stream.CALIBRATION, "calibration_scores", None),
    ]:
        windows = jaxvb.simulate(stream_key(5, stream), scene, 300, snr_db)
        assert_allclose(row[name].values.ravel()[:300], detector.score(windows), atol=2e-3)
    assert abs(np.corrcoef(row["absent_scores"].values[0], row["calibration_scores"].values[0, :300])[0, 1]) < 0.2


def test_trials_do_not_depend_on_the_chunks(study, results, monkeypatch):
    monkeypatch.setattr(trials, "_CPU_BLOCK_VALUES", 2**12)
    monkeypatch.setattr(trials, "_TASK_WINDOWS", 2**13)
    other = jaxvb.run_study(study)
    for name in ("present_scores", "absent_scores", "calibration_scores"):
        assert_allclose(other[name], results[name], atol=1e-3)


def test_a_detector_that_ignores_the_sweep_is_calibrated_once(small_scene):
    calls = {"ignores": 0, "uses": 0}

    def ignores(window):
        calls["ignores"] += 1
        return np.abs(np.asarray(window)).max()

    def uses(window, scene):
        calls["uses"] += 1
        return np.abs(np.asarray(window)).max() + float(scene.mismatch)

    found = jaxvb.run_study(jaxvb.Study(small_scene, [ignores, uses], 0, mismatch=[0, 0.5, 1], **COUNTS))
    assert calls["ignores"] < 0.55 * calls["uses"]
    assert_allclose(found["threshold"].squeeze() - found["threshold"][0, 0, 0], [[0, 0, 0], [0, 0.5, 1]], atol=1e-5)


def test_functions_in_jax_or_numpy_and_finished_detectors_join(small_scene):
    detectors = {
        "built in": "energy",
        "jax": lambda window: jnp.sum(jnp.abs(window) ** 2),
        "numpy": {"function": lambda window: float(np.vdot(window, window).real), "cued": True},
        "finished": jaxvb.make_detector("energy", small_scene),
    }
    found = jaxvb.run_study(jaxvb.Study(small_scene, detectors, np.linspace(-5, 5, 35), **COUNTS))
    assert found["knowledge"].values.tolist() == ["blind", "blind", "cued", "blind"]
    assert_allclose(found["present_scores"] / found["present_scores"].sel(detector="built in"), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda window: jnp.log(window[0].real), jaxvb.NumericalError, "scored nan on trial"),
        (lambda window: jnp.abs(window), jaxvb.InputError, "one real number"),
        (lambda window, other: 0.0, jaxvb.InputError, r"\(window, scene\)"),
    ],
)
def test_a_faulty_function_stops_the_study(function, error, message, small_scene):
    with pytest.raises(error, match=message):
        jaxvb.run_study(jaxvb.Study(small_scene, [function], 0, **COUNTS))


def test_the_truth_may_differ_from_what_is_assumed(small_scene):
    study = jaxvb.Study(small_scene, ["energy"], 0, mismatch=[0.5, 2], assumed_mismatch=1, **COUNTS)
    assert [(float(pair.truth.mismatch), float(pair.assumed.mismatch)) for pair in study.conditions] == [
        (0.5, 1),
        (2, 1),
    ]
    louder = small_scene.replace(noise=jaxvb.ar1_noise(0.85, 4.0))
    plain, loud = (
        jaxvb.run_study(jaxvb.Study(small_scene, ["energy"], 0, truth=truth, **COUNTS)) for truth in (None, louder)
    )
    assert_allclose(loud["present_scores"], 4 * plain["present_scores"], rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "moving"),
    [
        ("frequency", set()),
        ("gain", {"gain_error_db"}),
        ("delay", {"delay_error_s", "sound_speed_error_m_s", "depth_error_m"}),
        ("depth_error_m", {"depth_error_m"}),
    ],
)
def test_an_uncertainty_source_leaves_the_others_nominal(source, moving, small_scene):
    scene = with_uncertainty(small_scene, source)
    parameters = scene.channel_parameters(jnp.ones(12))
    assert {name for name, value in parameters.items() if np.any(value)} == moving
    assert (scene.doppler_reach > 0) == (source == "frequency")


def test_an_interrupted_study_resumes_and_a_finished_one_is_kept(study, results, tmp_path):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxvb.run_study(study, tmp_path, progress=interrupt)
    first, *kept = sorted((tmp_path / "parts").glob("*.npy"))
    first.write_bytes(first.read_bytes()[:200])
    times, steps = [path.stat().st_mtime_ns for path in kept], []

    def check(done, total):
        steps.append((done, total))
        assert [path.stat().st_mtime_ns for path in kept] == times

    xr.testing.assert_identical(jaxvb.run_study(study, tmp_path, progress=check), results)
    assert kept
    assert steps[-1] == (2 * 2 * (1100 + 4 * 300),) * 2
    assert not (tmp_path / "parts").exists()

    stored = jaxvb.load_results(tmp_path)
    xr.testing.assert_equal(stored, results)
    assert json.loads(stored.attrs["settings"])["seed"] == 5
    assert "0.85" in stored.attrs["scene"]
    table = pd.read_csv(tmp_path / "detection.csv")
    assert_allclose(table["detection_probability"], results["detection_probability"].values.ravel())
    assert_array_equal(table["knowledge"], ["blind"] * 6 + ["cued"] * 6)
    (tmp_path / "summary.csv").write_text("edited")
    xr.testing.assert_equal(jaxvb.run_study(study, tmp_path), results)
    assert (tmp_path / "summary.csv").read_text() == "edited"


def test_a_folder_is_not_shared_with_another_study(small_scene, tmp_path):
    def run(gain, **changes):
        detectors = {"mine": lambda window: gain * jnp.abs(window).max()}
        return jaxvb.run_study(jaxvb.Study(small_scene, detectors, 0, **COUNTS | changes), tmp_path)

    run(1)
    with pytest.raises(jaxvb.InputError, match=r"other settings or inputs \(seed\)"):
        run(1, seed=1)
    with pytest.raises(jaxvb.InputError, match="'mine' that has since changed"):
        run(2)


def test_the_committed_sample_loads(tmp_path):
    results = jaxvb.load_results(Path(__file__).parents[1] / "samples" / "study-results-1.nc")
    detected = (results["present_scores"] > results["threshold"]).mean("trial")
    assert_allclose(results["detection_probability"], detected)
    assert results["detector"].values.tolist() == ["periodogram"]
    (tmp_path / "results.nc").write_text("something else")
    with pytest.raises(jaxvb.InputError, match="NetCDF"):
        jaxvb.load_results(tmp_path)


def test_a_folder_in_use_is_refused(small_scene, tmp_path):
    study = jaxvb.Study(small_scene, ["energy"], 0, **COUNTS)

    def run_again(done, total):
        with pytest.raises(jaxvb.InputError, match="in use by another run"):
            jaxvb.run_study(study, tmp_path)

    jaxvb.run_study(study, tmp_path, progress=run_again)
