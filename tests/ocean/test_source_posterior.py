import jax
import numpy as np
import pytest

import jaxvb
from jaxvb import Gaussian, InputError, PlaneWave, Uniform, Waveguide
from jaxvb.inference.locate.source_posterior import source_posterior
from jaxvb.plots.ambiguity import plot_ambiguity

RING = 1.5 * np.array([[np.sin(angle), np.cos(angle), 0] for angle in 2 * np.pi * np.arange(7) / 7])
LINE = np.outer(np.arange(7.0), [1, 0, 0])


def scene_for(positions_m, channel, **extras):
    return jaxvb.make_scene(
        rate_hz=1024, samples=64, band_hz=(100, 450), positions_m=positions_m, channel=channel, **extras
    )


def wave(positions_m, bearing_deg):
    towards = np.stack([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg))], -1)
    return np.exp(2j * np.pi * 400 * towards @ positions_m[:, :2].T / 1500)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def gap_deg(first, second):
    return (first - second + 180) % 360 - 180


@pytest.mark.parametrize("bearing_deg", [0, 40, 130, 180, 220, 310, 359.8])
def test_every_quadrant_and_due_north_reach_the_cramer_rao_bound(bearing_deg):
    posterior = source_posterior(scene_for(RING, PlaneWave()), 10 * wave(RING, bearing_deg), 400)
    assert gap_deg(posterior.best.parameters["bearing_deg"], bearing_deg) == pytest.approx(0, abs=0.01)
    assert posterior.best.weight > 0.999
    bound_deg = np.degrees(1 / (10 * 2 * np.pi * 400 / 1500 * 1.5 * np.sqrt(7)))
    assert posterior.best.std["bearing_deg"] == pytest.approx(bound_deg, rel=0.01)
    assert abs(gap_deg(posterior.axes["bearing_deg"][posterior.ambiguity.argmax()], bearing_deg)) < 5


def test_weights_of_mirror_modes_match_brute_force_integration():
    snapshot = 6 * wave(LINE, 60) + 0.8 * noise(0, 7)
    posterior = source_posterior(scene_for(LINE, PlaneWave(bearing_deg=Gaussian(70, 30))), snapshot, 400)
    bearings_deg = np.linspace(-50, 190, 20001)
    log_density = np.abs(wave(LINE, bearings_deg).conj() @ snapshot) ** 2 / 7 - ((bearings_deg - 70) / 30) ** 2 / 2
    density = np.exp(log_density - log_density.max())
    assert len(posterior.modes) == 2
    for mode, side in zip(posterior.modes, (bearings_deg < 90, bearings_deg >= 90), strict=True):
        mean = np.average(bearings_deg[side], weights=density[side])
        std = np.sqrt(np.average((bearings_deg[side] - mean) ** 2, weights=density[side]))
        assert mode.weight == pytest.approx(density[side].sum() / density.sum(), abs=0.005)
        assert mode.parameters["bearing_deg"] == pytest.approx(bearings_deg[side][density[side].argmax()], abs=0.02)
        assert mode.std["bearing_deg"] == pytest.approx(std, rel=0.03)


def test_a_wrong_model_widens_the_posterior():
    scene = scene_for(RING, PlaneWave())
    miscalibrated = 1e4 * wave(RING, 100) * np.exp(0.1j * np.random.default_rng(3).normal(size=7))
    posterior = source_posterior(scene, miscalibrated, 400)
    assert posterior.misfit > 1e4
    assert abs(posterior.best.parameters["bearing_deg"] - 100) < 3 * posterior.best.std["bearing_deg"] < 10


def test_range_depth_and_ocean_have_honest_error_bars(tmp_path):
    channel = Waveguide(
        water_depth_m=Gaussian(100, 2),
        range_m=Uniform(2000, 4000),
        source_depth_m=Uniform(10, 90),
        bottom_speed_m_s=Gaussian(1650, 20),
    )
    scene = scene_for(np.outer(np.arange(8.0, 92, 5), [0, 0, 1]), channel)
    lines_hz = np.array([110.0, 190.0])
    scene = scene.replace(dictionary=type(scene.dictionary).of(lines_hz))
    truths = np.random.default_rng(0).normal(size=(12, 4))
    fields = np.asarray(jax.vmap(lambda standard: scene.response(standard, lines_hz).T)(truths))
    errors = []
    for seed, (truth, field) in enumerate(zip(truths, fields, strict=True)):
        snapshots = 20 * field / np.linalg.norm(field, axis=1, keepdims=True) + noise(seed, *field.shape)
        posterior = source_posterior(scene, snapshots, lines_hz, draws=32, starts=32)
        best, true = posterior.best, scene.channel_parameters(truth)
        errors.append([(best.parameters[name] - true[name]) / best.std[name] for name in best.std])
        assert best.std["source_depth_m"] < 3 and best.match > 0.9
    assert np.abs(errors).max() < 4
    assert 0.6 < np.std(errors) < 1.4
    assert list(posterior.table().columns[:4]) == ["weight", "match", "range_m", "range_m_std"]
    axes = plot_ambiguity(posterior).axes[0]
    assert axes.get_xlim() == pytest.approx((2000, 4000), abs=1) and axes.get_ylim() == pytest.approx((90, 10), abs=0.1)


def test_an_ocean_without_a_position():
    scene = jaxvb.load_scene("paper-array", mismatch=1.0)
    field = np.asarray(scene.response(np.random.default_rng(1).normal(size=12), np.array([320.0, 640.0]))).T
    posterior = source_posterior(scene, 30 * field, [320, 640])
    assert posterior.best.match > 0.999
    with pytest.raises(InputError, match="no ambiguity surface"):
        plot_ambiguity(posterior)


def test_what_cannot_be_located_is_refused():
    with pytest.raises(InputError, match="7 receivers, but each snapshot has 5"):
        source_posterior(scene_for(RING, PlaneWave()), np.ones(5), 400)
    with pytest.raises(InputError, match="One receiver"):
        source_posterior(scene_for(RING[:1], PlaneWave()), np.ones(1), 400)
    with pytest.raises(InputError, match="no uncertain parameter"):
        source_posterior(scene_for(RING, PlaneWave(bearing_deg=10)), np.ones(7), 400)
    with pytest.raises(InputError, match="nan"):
        source_posterior(scene_for(RING, PlaneWave()), np.full(7, np.nan), 400)
