from pathlib import Path

import jax
import numpy as np
import pytest

import jaxvb
from jaxvb.detectors.baselines import cnn_training

SAMPLE = Path(__file__).parents[1] / "samples" / "cnn-stft-1.npz"


def test_it_trains_itself_once_and_comes_near_the_periodogram(small_scene, monkeypatch):
    monkeypatch.setattr(cnn_training, "STEPS", 600)
    study = jaxvb.Study(small_scene, ["periodogram", "cnn-stft"], [-22, -19, -16, -13, 30], trials=600)
    results = jaxvb.run_study(study).squeeze()
    assert results["snr90_difference_db"].sel(detector="cnn-stft", reference="periodogram") < 1.5
    assert np.all(results["detection_probability"].sel(snr_db=30) == 1)

    monkeypatch.setattr(cnn_training, "train_cnn", None)
    jaxvb.make_detector("cnn-stft", small_scene.replace(mismatch=0.2))  # within the range that it trained on
    assert not cnn_training.cached_weights(small_scene.replace(noise=jaxvb.white_noise()), False).exists()


def test_a_cued_network_learns_a_real_array_under_x64(tmp_path):
    with jax.enable_x64(True):
        scene = jaxvb.make_scene(
            rate_hz=100, samples=101, real=True, band_hz=(5, 45), positions_m=np.eye(3), target=jaxvb.Target([20])
        )
        weights = jaxvb.train_cnn(scene, tmp_path / "weights", cued=True, steps=300)
        detector = jaxvb.make_detector("cnn-stft", scene, cued=True, weights=weights)
        threshold = np.quantile(detector.score(jaxvb.simulate(0, scene, 200)), 0.95)
        assert np.mean(detector.score(jaxvb.simulate(1, scene, 200, -6.0)) > threshold) > 0.9


def test_the_committed_sample_loads_for_its_own_scene_only(small_scene, tmp_path):
    detector = jaxvb.make_detector("cnn-stft", small_scene, weights=SAMPLE)
    absent, present = (detector.score(jaxvb.simulate(0, small_scene, 100, level)) for level in (None, 0.0))
    assert present.min() > absent.max()
    with pytest.raises(jaxvb.InputError, match="another scene"):
        jaxvb.make_detector("cnn-stft", small_scene.replace(noise=jaxvb.white_noise()), weights=SAMPLE)
    with pytest.raises(jaxvb.InputError, match="cued = False"):
        jaxvb.make_detector("cnn-stft", small_scene, cued=True, weights=SAMPLE)
    (tmp_path / "cut.npz").write_bytes(SAMPLE.read_bytes()[:500])
    with pytest.raises(jaxvb.InputError, match="not a weights file"):
        jaxvb.make_detector("cnn-stft", small_scene, weights=tmp_path / "cut.npz")
    with pytest.raises(jaxvb.InputError, match="exists"):
        jaxvb.train_cnn(small_scene, tmp_path / "cut.npz")
