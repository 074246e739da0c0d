"""`track`: the search of files, as a detector."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxvb

BANKS = ["line-2", "line-16", "wide-3", "comb-4"]


@pytest.fixture(scope="module")
def scene():
    target = jaxvb.Target(fundamental_hz=11, harmonics=10, walk_hz_sqrt_s=0.02, amplitude_spread_db=4)
    return jaxvb.make_scene(rate_hz=512, samples=32 * 512, real=True, band_hz=(20, 120), target=target)


def test_its_score_is_the_evidence_that_detect_reports(scene):
    windows = jaxvb.simulate(0, scene.replace(target=jaxvb.Target([71.3])), 8, -23.5)
    scores = jaxvb.make_detector("track", scene).score(windows)
    options = {"rate_hz": 512, "band_hz": (20, 120), "false_alarms_per_hour": 100}
    rows = [jaxvb.detect(np.asarray(window), **options).lines["evidence"].max() for window in windows]
    assert min(scores) > 5
    np.testing.assert_allclose(rows, scores, rtol=0.25)  # detect must estimate the noise


def test_a_study_finds_it_ahead_of_lofar_on_a_wandering_comb(scene):
    entries = {"track": {"name": "track", "banks": BANKS}, "lofar": {"name": "lofar", "window_s": 2}}
    levels = jaxvb.to_snr_db(scene, np.arange(-7, 4, 2)).tolist()
    study = jaxvb.Study(scene, entries, snr_db=levels, trials=64, calibration_trials=200, false_alarm_probability=0.05)
    needed = jaxvb.run_study(study)["snr90_db"].squeeze().to_pandas()
    assert needed["track"] < needed["lofar"] - 1


def test_gradients_reach_the_tunings_and_the_window(scene, float64):
    detector = jaxvb.make_detector("track", scene, banks=["comb-4"])
    window = jaxvb.simulate(1, scene, 1, -16.0)[0]

    @jax.jit
    def score(values):
        tuned = eqx.tree_at(lambda track: track.tunings["comb-4"].nats, detector, values[0])
        return tuned.score(values[1] * window)

    at, steps = np.array([0.05, 1.0]), 1e-6 * np.eye(2)
    differences = [(score(at + step) - score(at - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(jax.grad(score)(at), differences, rtol=1e-3)


def test_a_cue_leaves_out_other_lines(scene):
    cued = jaxvb.make_detector("track", scene.replace(target=jaxvb.Target([50.0])), cued=True, banks=BANKS)
    on, off = (cued.score(jaxvb.simulate(0, scene.replace(target=jaxvb.Target([hz])), 4, -18.0)) for hz in (50, 90))
    assert min(on) > 15 and max(off) < 7


def test_unknown_or_impossible_banks_are_refused(scene):
    with pytest.raises(jaxvb.InputError, match="did you mean 'line-2'"):
        jaxvb.make_detector("track", scene, banks=["lin-2"])
    with pytest.raises(jaxvb.InputError, match="fits in this band"):
        jaxvb.make_detector("track", scene, banks=["wide-24"])
