import jax
import numpy as np
import pytest

import jaxvb
from jaxvb import InputError, PlaneWave, Uniform
from jaxvb.inference.evidence.field_model import FieldLayout, FieldModel

VOLUME = np.random.default_rng(0).uniform(-3, 3, (10, 3))


def scene_for(channel, positions_m=VOLUME, **extras):
    target = jaxvb.Target([200, 400], tolerance_hz=1)
    return jaxvb.make_scene(
        rate_hz=1024, samples=256, band_hz=(150, 450), channel=channel, positions_m=positions_m, target=target, **extras
    )


@pytest.mark.parametrize("receivers", [12, 100], ids=["more-draws", "more-receivers"])
def test_field_covariance_matches_the_closed_form(receivers):
    """A plane wave whose direction cosine is uniform in (0, 0.2) has a sinc covariance."""
    depths_m = np.linspace(0, 30, receivers)
    elevation = jaxvb.Transformed(Uniform(0, 0.2), lambda sine: jax.numpy.degrees(jax.numpy.arcsin(sine)))
    scene = scene_for(PlaneWave(bearing_deg=0, elevation_deg=elevation), np.outer(depths_m, [0, 0, 1]))
    layout = FieldLayout(cells=((0, 2),), draws=64, rank=4)
    model = jax.jit(lambda: FieldModel.build(scene, layout, np.array([[400.0]])))()
    found = np.einsum("ck,ckr,cks->rs", model.shares[0], model.beams[0].conj(), model.beams[0]) / 2
    cycles = np.subtract.outer(depths_m, depths_m) * 400 / 1500
    np.testing.assert_allclose(found * receivers, np.exp(-0.2j * np.pi * cycles) * np.sinc(0.2 * cycles), atol=0.02)


@pytest.mark.parametrize("cued", [False, True])
def test_locate_from_real_samples_in_correlated_noise(cued):
    scene = scene_for(PlaneWave(), real=True, noise=jaxvb.ar1_noise(0.5).correlated(length_m=3.0))
    detector = jaxvb.make_detector("evidence", scene, cued=cued)
    times_s = np.arange(256) / 1024
    for bearing_deg, noise in zip([25, 115, 205, 295], jaxvb.simulate(0, scene, 4), strict=True):
        source_m = 1e5 * np.array([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg)), 0])
        heard_s = times_s - np.linalg.norm(source_m - VOLUME, axis=1)[:, None] / 1500
        posterior = detector.locate(noise + 0.4 * sum(np.cos(2 * np.pi * tone * heard_s) for tone in (200.5, 401)))
        assert sorted(posterior.frequencies_hz) == pytest.approx([200.5, 401], abs=1.01)
        best = posterior.best
        assert abs(best.parameters["bearing_deg"] - bearing_deg) < 3.5 * best.std["bearing_deg"] < 5
    assert jaxvb.plot_ambiguity(posterior).axes[0].get_xlabel().startswith("Bearing")
    with pytest.raises(InputError, match="one window at a time"):
        detector.locate(jaxvb.simulate(0, scene, 2))


def test_a_cued_line_beyond_the_waveguides_band_is_refused():
    channel = jaxvb.Waveguide(water_depth_m=50, range_m=2000, source_depth_m=10, array_depth_m=20)
    with pytest.raises(InputError, match="widen the scene's band"):
        jaxvb.make_detector("evidence", scene_for(channel), signature=jaxvb.Signature([500], 1))
