"""`make_scene` and `replace` take the keys of a scene file."""

import pytest

import jaxvb

WINDOW = {"rate_hz": 2000, "samples": 200, "band_hz": (50, 400)}
KEYS = {"depths_m": [10, 12.5], "tones_hz": [110, 220], "amplitudes": [1, 0.5], "tolerance_hz": 1.5}
TABLES = (
    "[receivers]\ndepths_m = [10, 12.5]\n[target]\ntones_hz = [110, 220]\namplitudes = [1, 0.5]\ntolerance_hz = 1.5\n"
)


def test_keys_give_the_scene_that_a_file_does(tmp_path):
    (tmp_path / "a.toml").write_text(
        f"[sampling]\nrate_hz = 2000\nsamples = 200\n[dictionary]\nband_hz = [50, 400]\n{TABLES}"
    )
    (tmp_path / "a.csv").write_text("channel,depth\n1,10\n2,12.5\n")
    scenes = [
        jaxvb.make_scene(**WINDOW, **KEYS),
        jaxvb.make_scene(**WINDOW, **KEYS | {"depths_m": None, "geometry": tmp_path / "a.csv"}),
        jaxvb.make_scene(**WINDOW, tones_hz=[110, 220], amplitudes=[1, 0.5]).replace(
            depths_m=[10, 12.5], tolerance_hz=1.5
        ),
    ]
    assert {scene.fingerprint for scene in scenes} == {jaxvb.load_scene(tmp_path / "a.toml").fingerprint}


def test_a_base_gives_what_is_left_out(tmp_path):
    (tmp_path / "a.toml").write_text(f'base = "paper"\n{TABLES}')
    assert jaxvb.make_scene(base="paper", **KEYS).fingerprint == jaxvb.load_scene(tmp_path / "a.toml").fingerprint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tone_hz": [100]}, "did you mean 'tones_hz'"),
        ({"depths_m": [1], "positions_m": [[0, 0, 1]]}, "only one"),
        ({"samples": None}, "needs rate_hz and samples"),
    ],
)
def test_mistaken_keys(keys, message):
    with pytest.raises(jaxvb.InputError, match=message):
        jaxvb.make_scene(**WINDOW | keys)
