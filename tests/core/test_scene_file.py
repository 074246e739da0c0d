from pathlib import Path

import equinox as eqx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxvb

SAMPLE = Path(__file__).parents[1] / "samples" / "scene-v1.toml"


def load(folder, text):
    path = folder / "scene.toml"
    path.write_bytes(text.encode())
    return jaxvb.load_scene(path)


def test_the_version_1_sample_is_the_scene_built_in_python():
    expected = jaxvb.make_scene(
        rate_hz=2000,
        samples=1000,
        real=True,
        band_hz=(50, 400),
        positions_m=[[0, 0, 10], [0, 0, 12.5]],
        channel=jaxvb.Multipath(
            delays_s=[0, 0.004],
            gains=[1, 0.5],
            delay_error_s=jaxvb.Gaussian(0, 2e-4),
            gain_error_db=jaxvb.Uniform(-2, 2),
        ),
        noise=jaxvb.ar1_noise(0.7, 4).correlated(length_m=1.5),
        target=jaxvb.Target([110, 220], [1, 0.5], tolerance_hz=1.5),
        mismatch=0.5,
    )
    assert eqx.tree_equal(jaxvb.load_scene(SAMPLE), expected)
    assert jaxvb.load_scene(SAMPLE).fingerprint != expected.replace(mismatch=0.51).fingerprint


def test_the_built_in_scenes_are_the_papers():
    paper, array = jaxvb.load_scene("paper"), jaxvb.load_scene("paper-array", mismatch=1.0)
    assert (paper.window_shape, paper.dictionary.size, paper.channel_dimension) == ((4096,), 701, 12)
    assert_allclose([paper.mismatch, array.mismatch, paper.doppler_reach], [0.8, 1, 2 / 320], rtol=1e-4)
    assert_allclose(array.positions_m[:, 2], np.arange(-15, 16, 2))
    with pytest.raises(AttributeError):
        paper.mismatch = 0.0


def test_a_file_saved_on_windows_is_the_same_scene(tmp_path):
    text = "\ufeff" + SAMPLE.read_text().replace("\n", "\r\n")
    assert load(tmp_path, text).fingerprint == jaxvb.load_scene(SAMPLE).fingerprint


def test_a_base_scene_gives_what_the_file_leaves_out(tmp_path):
    np.save(tmp_path / "quiet.npy", np.random.default_rng(0).normal(0, 3, 50_000))
    text = 'base = "paper"\n[dictionary]\nfrequencies_hz = [300, 310.5]\n[target]\ntones_hz = [300]\n'
    scene = load(tmp_path, text + '[noise]\nkind = "estimate"\npath = "quiet.npy"\n[channel]\ndepth_error_m = 0')
    assert scene.dictionary.frequencies_hz.tolist() == [300, 310.5]
    assert scene.channel_dimension == 11
    assert_allclose(scene.noise.std, 3, rtol=0.02)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mismatch", "missmatch", "unknown key 'missmatch'; did you mean 'mismatch'"),
        ("rate_hz", "Rate_Hz", "unknown key 'sampling.Rate_Hz'; did you mean 'rate_hz'"),
        ("[noise]", "[noice]", "did you mean 'noise'"),
        ("gains", "gain", "unknown key 'channel.gain'; did you mean 'gains'"),
        ("correlation = 0.7", "", "'noise.correlation' is missing"),
        ("ar1", "AR-1", "did you mean 'ar1'"),
        ("std = 0.0002", "sigma = 0.0002", "mean and std, or low and high"),
        ("std = 0.0002", "std = -1", "zero or more"),
        ("variance = 4", 'variance = "4 Pa"', "noise.variance has the value '4 Pa'"),
        ("variance = 4", "variance = [4, 2]", "variance"),
        ("variance = 4", "variance = { mean = 4, std = 1 }", "cannot be uncertain"),
        ("correlation = 0.7", "correlation = 0,7", "decimals with a point"),
        ("correlation = 0.7", "correlation = [0.7, 0.1]", "correlation"),
        ("correlation_length_m = 1.5", "correlation_length_m = [1, 2]", "correlation_length_m"),
        ("tolerance_hz = 1.5", "tolerance_hz = [1, 2]", "tolerance_hz"),
        ("gains = [1, 0.5]", "gains = [1, 0.5, 2]", "3 values for 2 paths"),
        ("gains = [1, 0.5]", "sound_speed_m_s = [1500, 1490]", "sound_speed_m_s"),
        ("[50, 400]", "[50, 1400]", "Nyquist frequency, 1000 Hz"),
        ("[50, 400]", "[400, 50]", "at least 400 Hz"),
        ("[50, 400]", "[50, 400]\nspacing_hz = 1e-7", "over the limit of 1,000,000"),
        ("samples = 1000", "samples = 100_000_000_000", "over the limit"),
        ("[110, 220]", "[110, 2200]", "tones_hz has the value 2200"),
        ("[110, 220]", "[[110], [220, 1]]", "rows of equal length"),
        ("format_version = 1", "format_version = 2", "upgrade jaxvb"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(jaxvb.InputError, match=message):
        load(tmp_path, SAMPLE.read_text().replace(old, new))


def test_a_missing_scene_is_named(tmp_path):
    with pytest.raises(jaxvb.InputError, match="did you mean 'paper-array'"):
        jaxvb.load_scene("paper_array")
    with pytest.raises(jaxvb.InputError, match="No such file"):
        jaxvb.load_scene(tmp_path / "absent.toml")
