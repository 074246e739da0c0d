"""What a newcomer gets wrong is refused with its name, and what is merely unusual gives the right value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxvb
from jaxvb.runtime import batching
from tests.scenes import small_scene


def own_channel(function):
    return small_scene(channel=jaxvb.FunctionChannel(function, {"gain": jaxvb.Gaussian(0, 1)}))


def energy():
    return jaxvb.make_detector("energy", small_scene())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: small_scene(rate_hz="1024"), "rate_hz has the value '1024'"),
        (lambda: small_scene(real="no"), "real .* true or false"),
        (lambda: small_scene(spacing_hz=[1, 2]), "spacing_hz .* single number"),
        (lambda: small_scene(band_hz=None, frequencies_hz=range(10**10)), "atoms is over the limit"),
        (lambda: small_scene(channel="multipath"), "channel is 'multipath'; give"),
        (lambda: small_scene(noise=2.0), r"noise is 2.0; .*white_noise\(variance\)"),
        (lambda: small_scene(target=[121.0]), r"Target\(tones_hz\)"),
        (lambda: small_scene().replace(mismach=1), "did you mean 'mismatch'"),
        (lambda: small_scene().channel_parameters(np.zeros(9)), "channel's 6 uncertain"),
        (lambda: jaxvb.Multipath(gains=np.array([1j])), "gains has the complex value"),
        (lambda: jaxvb.Multipath(sound_speed_m_s=1.5), "metres a second"),
        (lambda: jaxvb.Waveguide(water_depth_m=60, range_m=2, source_depth_m=20), "range_m .* in metres"),
        (lambda: jaxvb.Transformed(jnp.exp, jaxvb.Gaussian(0, 1)), "a prior first"),
        (lambda: jaxvb.covariance_noise("noise.npy"), "'noise.npy'; give numbers"),
        (lambda: jaxvb.white_noise().correlated(4 * np.eye(2)), "diagonal has the value 4"),
        (lambda: own_channel(lambda _, lines_hz, __: 0 * lines_hz[None]), "zero throughout"),
        (lambda: own_channel(lambda _, lines_hz, __: 1 / (lines_hz[None] - 100)), "not finite at 100 Hz"),
        (lambda: own_channel(lambda _, lines_hz, __: np.exp(lines_hz)), "jax.numpy in place of numpy"),
        (lambda: own_channel(lambda _, lines_hz, __: lines_hz), r"\[receiver, frequency\]"),
        (lambda: jaxvb.simulate(small_scene(), 0, 10), "before the scene"),
        (lambda: jaxvb.simulate(2**32, small_scene(), 10), "seed is over the limit"),
        (lambda: jaxvb.Study("paper", ["energy"], range(10**10)), "at most 1000 points"),
        (lambda: energy().score(np.ma.masked_less(np.arange(256), 1)), "masked"),
        (lambda: jaxvb.calibrate(energy(), 0.1, windows=np.zeros((100, 256), np.complex64)), "silent"),
        (lambda: jax.grad(lambda tone_hz: jaxvb.Target([tone_hz]))(100.0), "tones_hz .* no gradient"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(jaxvb.InputError, match=message):
        mistake()


@pytest.mark.parametrize(("dtype", "value"), [("int64", 2**40), (">i2", 300), ("longdouble", 3)])
def test_samples_of_any_type_keep_their_value(dtype, value):
    assert_allclose(energy().score(np.full(256, value, dtype)), 256.0 * value**2, rtol=1e-5)


def test_a_channel_that_only_fades_is_accepted():
    assert own_channel(lambda parameters, lines_hz, _: parameters["gain"] * lines_hz[None]).channel_dimension == 1


def test_a_target_that_the_channel_cancels_is_an_error():
    scene = own_channel(lambda _, lines_hz, __: 1.0 * (lines_hz[None] < 110))
    with pytest.raises(jaxvb.NumericalError, match="target's tones"):
        jaxvb.simulate(0, scene, 1, snr_db=0.0)


@pytest.mark.parametrize(
    ("first", "changes"),
    [
        ({}, {"samples": 512, "real": True}),
        ({"spacing_hz": 1}, {"samples": 512, "band_hz": (110, 130)}),
        ({"band_hz": None, "frequencies_hz": [120, 125]}, {"rate_hz": 2048}),
        ({"band_hz": None, "frequencies_hz": [120]}, {"frequencies_hz": [121, 123]}),
    ],
)
def test_replace_takes_the_arguments_of_make_scene(first, changes):
    assert small_scene(**first).replace(**changes).fingerprint == small_scene(**first | changes).fingerprint


def test_a_cue_that_changes_inside_jit_is_not_taken_from_the_old_scene():
    scene = small_scene()

    def score(mismatch):
        return jaxvb.make_detector("evidence", scene.replace(target=jaxvb.Target([150]), mismatch=mismatch), cued=True)

    with pytest.raises(jaxvb.InputError, match="tones_hz changed inside jit"):
        jax.eval_shape(score, 1.0)


def test_a_waveguide_made_inside_jit_has_the_sizes_of_the_one_it_replaces():
    def ocean(depth_m):
        return jaxvb.Waveguide(water_depth_m=depth_m, range_m=2000, source_depth_m=20)

    scene = small_scene(channel=ocean(60.0), positions_m=[[0, 0, 10], [0, 0, 30]])
    field = jax.eval_shape(lambda depth_m: scene.replace(channel=ocean(depth_m)).response(np.zeros(0), [120.0]), 61.0)
    assert field.shape == (2, 1)


def test_batches_of_factorisations_leave_threads_free(monkeypatch):
    """With one such call on every core, jaxlib's thread pool waits for itself."""
    monkeypatch.setattr(batching, "cores", lambda: 8)

    def calls(detector):
        return batching.concurrent_calls(detector.factorising_cost, batching.chunk_size(detector.working_bytes))

    scene = small_scene()
    assert calls(jaxvb.function_detector(lambda window: abs(window).max(), scene)) == 8
    assert calls(jaxvb.function_detector(lambda window: jnp.linalg.norm(window.reshape(16, 16), 2), scene)) == 4
    assert calls(jaxvb.make_detector("vb-emd", scene)) == 8
    assert calls(jaxvb.make_detector("vb-emd", scene, gram="full")) == 4
