import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxvb


def scene_of(target, seconds=16, rate_hz=512, **options):
    return jaxvb.make_scene(
        rate_hz=rate_hz, samples=round(seconds * rate_hz), band_hz=(20, 200), target=target, **options
    )


def many_lines(scene, trials):
    return jax.jit(jax.vmap(lambda seed: jaxvb.draw_lines(seed, scene)))(jnp.arange(trials))


@pytest.mark.parametrize("real", [False, True])
def test_ten_minutes_in_float32_keep_the_phase_of_the_true_lines(real):
    target = jaxvb.Target([50.3, 173.9], [1, 0.5], doppler=0.125, walk_hz_sqrt_s=0.05, drift_hz_s=2**-5)
    scene = scene_of(target, seconds=600.1, real=real)
    signal = np.asarray(jaxvb.simulate(0, scene, 1, snr_db=200.0)[0], complex)
    with jax.enable_x64(True):
        lines = jax.device_get(jaxvb.draw_lines(jax.random.fold_in(jax.random.key(0), 0), scene))
    midpoints_s = (np.arange(len(signal)) - 0.5) / 512
    cycles = np.array([np.cumsum(np.interp(midpoints_s, lines.times_s, hz)) / 512 for hz in lines.frequencies_hz])
    tones = np.exp(2j * np.pi * np.concatenate([cycles, -cycles])).T
    gains = np.linalg.lstsq(tones, signal)[0]
    assert abs(gains[1] / gains[0]) == pytest.approx(0.5, rel=1e-4)
    assert np.linalg.norm(signal - tones @ gains) < 1e-3 * np.linalg.norm(signal)


def test_the_walk_and_the_drift_have_their_stated_sizes():
    target = jaxvb.Target(fundamental_hz=40, harmonics=3, doppler=0, walk_hz_sqrt_s=0.2, drift_hz_s=-0.1)
    paths_hz = np.asarray(many_lines(scene_of(target), 2000).frequencies_hz)
    changes_hz = paths_hz[:, 0, -1] - paths_hz[:, 0, 0]
    assert changes_hz.mean() == pytest.approx(-0.1 * 16, abs=0.06)
    assert changes_hz.std() == pytest.approx(0.2 * 4, rel=0.05)
    np.testing.assert_allclose(paths_hz[:, 2], 3 * paths_hz[:, 0], rtol=1e-6)
    np.testing.assert_allclose(paths_hz[:, 0, 128], 40, atol=1e-3)


def test_levels_spread_and_tones_go_absent_but_never_all():
    target = jaxvb.Target([30, 60, 90, 120], [1, 1, 1, 0], amplitude_spread_db=6, absent_probability=0.6)
    amplitudes = np.asarray(many_lines(scene_of(target), 4000).amplitudes)
    assert amplitudes.any(1).all() and not amplitudes[:, 3].any()
    assert (amplitudes > 0).sum(1).mean() == pytest.approx(3 * 0.4 + 0.6**3, abs=0.03)
    assert np.std(20 * np.log10(amplitudes[amplitudes > 0])) == pytest.approx(6, rel=0.03)


def test_a_walk_of_zero_gives_the_steady_windows_on_an_array():
    scene = jaxvb.load_scene("paper-array")
    target = eqx.tree_at(lambda tree: tree.walk_hz_sqrt_s, scene.target, jnp.zeros(()), is_leaf=lambda x: x is None)
    steady, still = (jaxvb.simulate(0, each, 2, snr_db=0.0) for each in (scene, scene.replace(target=target)))
    np.testing.assert_allclose(still, steady, atol=1e-3)


def test_gradients_match_differences(float64):
    scene = scene_of(jaxvb.Target([50, 100]), seconds=2, real=True)

    @jax.jit
    def loss(values):
        walk, drift, spread, doppler = values
        target = jaxvb.Target(
            [50, 100], doppler=jaxvb.Fixed(doppler), walk_hz_sqrt_s=walk, drift_hz_s=drift, amplitude_spread_db=spread
        )
        return jaxvb.simulate(0, scene.replace(target=target), 1, snr_db=0.0)[0, ::97].sum()

    values = jnp.array([0.3, 0.2, 4.0, 0.01])
    differences = [(loss(values + step) - loss(values - step)) / 2e-7 for step in 1e-7 * np.eye(4)]
    np.testing.assert_allclose(jax.grad(loss)(values), differences, rtol=1e-4)


@pytest.mark.parametrize("real", [False, True])
def test_a_level_in_db_hz_is_that_of_a_measured_spectrum(real):
    scene = scene_of(jaxvb.Target([100, 104], doppler=0), seconds=400, real=real, noise=jaxvb.ar1_noise(0.8, 5.0))
    window = jaxvb.simulate(0, scene, 1, snr_db=jaxvb.to_snr_db(scene, 30))[0]
    _, density = scipy.signal.welch(np.asarray(window), 512, nperseg=512, return_onesided=real)
    assert 10 * np.log10(density[99:106].sum() / 2 / density[np.r_[90:97, 108:115]].mean()) == pytest.approx(
        30, abs=0.2
    )


def test_a_file_describes_a_wandering_comb(tmp_path):
    options = {"fundamental_hz": 20, "harmonics": 32, "walk_hz_sqrt_s": 0.01, "absent_probability": 0.3}
    path = tmp_path / "ship.toml"
    path.write_text('base = "paper"\n[target]\n' + "".join(f"{key} = {value}\n" for key, value in options.items()))
    target = jaxvb.load_scene(path).target
    assert target.tones_hz == tuple(range(20, 641, 20))
    assert (target.walk_hz_sqrt_s, target.absent_probability) == pytest.approx((0.01, 0.3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"harmonics": 3}, "both fundamental_hz and harmonics"),
        ({"fundamental_hz": 20, "harmonics": 2.5}, "whole number"),
        ({"tones_hz": [50], "walk_hz_sqrt_s": -1}, "walk_hz_sqrt_s has the value -1"),
        ({"tones_hz": [50], "absent_probability": 1}, "absent_probability has the value 1"),
        ({"tones_hz": [50], "drift_hz_s": -7}, "lower walk_hz_sqrt_s or drift_hz_s"),
        ({"tones_hz": [50, 250], "drift_hz_s": 0.2}, "Nyquist"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(jaxvb.InputError, match=message):
        scene_of(jaxvb.Target(**options))
