import numpy as np
import pytest

import jaxvb

LINE = np.outer(1.5 * np.arange(12), [0, 0, 1])
ARRAYS = {
    "vertical": LINE,
    "slanting": np.outer(1.5 * np.arange(12), [0.6, 0.64, 0.48]),
    "level": np.random.default_rng(0).uniform(-4, 4, (12, 3)) * [1, 1, 0],
    "volume": np.random.default_rng(1).uniform(-4, 4, (12, 3)),
}


def scene_for(positions_m, **extras):
    target = jaxvb.Target([200.0, 400.0], tolerance_hz=0.0)
    return jaxvb.make_scene(
        rate_hz=1024, samples=64, band_hz=(160, 448), positions_m=positions_m, target=target, **extras
    )


def waves(positions_m, directions):
    lead_s = directions @ positions_m.T / 1500
    return np.exp(2j * np.pi * 400 * (np.arange(64) / 1024 + lead_s[..., None]))


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("cued", [False, True])
def test_no_direction_loses_a_decibel(name, cued):
    directions = np.random.default_rng(2).normal(size=(60, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    scores = jaxvb.make_detector("beam-scan", scene_for(ARRAYS[name]), cued=cued).score(waves(ARRAYS[name], directions))
    gains = np.asarray(scores) / (12 * 64)
    assert gains.min() > 10**-0.1 and gains.max() < 1.01


def test_elevation_limit_rejects_steep_sound():
    detector = jaxvb.make_detector("beam-scan", scene_for(LINE), cued=True, max_elevation_deg=20)
    inside, outside = detector.score(waves(LINE, np.array([[0.95, 0, -0.31], [0.5, 0, -0.87]]))) / (12 * 64)
    assert inside > 0.9 and outside < 0.05


def test_one_receiver_is_the_periodogram():
    scene = scene_for(LINE[:1])
    windows = jaxvb.simulate(0, scene, 4)
    scores = [jaxvb.make_detector(name, scene).score(windows) for name in ("beam-scan", "periodogram")]
    np.testing.assert_allclose(*scores, rtol=1e-5)


def test_correlated_noise_gives_the_matched_filter():
    correlation = 0.7 ** np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
    scene = scene_for(LINE, noise=jaxvb.white_noise().correlated(correlation))
    detector = jaxvb.make_detector("beam-scan", scene, cued=True)
    window = waves(LINE, detector.directions[3])
    best = 64 * np.vdot(window[:, 0], np.linalg.solve(correlation, window[:, 0])).real
    assert detector.score(window) == pytest.approx(best, rel=2e-3)


def test_data_from_another_array_is_refused():
    with pytest.raises(jaxvb.InputError, match=r"shape \(8, 64\).*\[\.\.\., 12, 64\]"):
        jaxvb.make_detector("beam-scan", scene_for(LINE)).score(np.zeros((8, 64)))
