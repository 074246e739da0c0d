import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxvb
from tests.scenes import small_scene

ARRAY = [[0, 0, -2], [1, 0, 0], [0, 1, 3]]
LEAVES = {
    "delay prior width": lambda scene: scene.channel.delay_error_s.std,
    "delays": lambda scene: scene.channel.delays_s,
    "noise level": lambda scene: scene.noise.std,
    "noise correlation": lambda scene: scene.noise.reflection,
    "positions": lambda scene: scene.positions_m,
    "mismatch": lambda scene: scene.mismatch,
    "doppler bound": lambda scene: scene.target.doppler.high,
}


@pytest.mark.parametrize(
    ("name", "options"), [("vb-emd", {}), ("evidence", {"cued": True}), ("evidence", {"noise_level": "unknown"})]
)
def test_gradients_agree_with_finite_differences(float64, name, options):
    scene = small_scene(positions_m=ARRAY)
    window = jaxvb.simulate(1, scene, 1, -12.0)[0]

    def score(pair):
        return jaxvb.make_detector(name, pair[0], **options).score(pair[1])

    differentiated = eqx.filter_jit(eqx.filter_value_and_grad(score))
    _, gradient = differentiated((scene, window))
    random = np.random.default_rng(0)
    leaves = {label: (lambda pair, where=where: where(pair[0])) for label, where in LEAVES.items()}
    for label, where in (leaves | {"waveform": lambda pair: pair[1]}).items():
        value = where((scene, window))
        direction = (
            1e-6 * jnp.abs(value).max() * random.normal(size=value.shape) * (1 + 1j if label == "waveform" else 1)
        )
        ahead, behind = (
            differentiated(eqx.tree_at(where, (scene, window), value + sign * direction))[0] for sign in (1, -1)
        )
        assert_allclose(
            jnp.sum(where(gradient) * direction).real, (ahead - behind) / 2, rtol=2e-3, atol=1e-11, err_msg=label
        )
        assert label == "doppler bound" or ahead != behind


def test_a_gradient_through_the_detector_reaches_its_scene():
    scene = small_scene()
    windows = jaxvb.simulate(2, scene, 70, -10.0)
    through_detector = eqx.filter_grad(lambda detector: detector.score(windows).sum())(
        jaxvb.make_detector("evidence", scene)
    )

    def total(variance):
        return jaxvb.make_detector("evidence", scene.replace(noise=jaxvb.ar1_noise(0.5, variance))).score(windows).sum()

    assert_allclose(through_detector.scene.noise.std, 2 * jax.grad(total)(1.0), rtol=1e-3)
    assert_allclose(through_detector.scene.noise.std, (total(1.01) - total(0.99)) / 0.01, rtol=1e-2)


def test_gradients_are_finite_where_the_field_has_rank_one():
    scene = small_scene(positions_m=ARRAY, mismatch=0.0)
    window = jaxvb.simulate(3, scene, 1, -10.0)[0]
    gradient = eqx.filter_jit(eqx.filter_grad(lambda s: jaxvb.make_detector("evidence", s, cued=True).score(window)))(
        scene
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert np.abs(gradient.positions_m).max() > 0.1


def test_the_forward_operator_has_its_finite_difference_derivatives(float64):
    scene = small_scene(positions_m=ARRAY)
    operator = jax.jit(lambda z: jaxvb.forward_operator(scene, 1e-3 * z[0], z[1:]))
    point, direction = np.random.default_rng(1).normal(size=(2, 7))
    expected = (operator(point + 1e-6 * direction) - operator(point - 1e-6 * direction)) / 2e-6
    assert_allclose(jax.jvp(operator, (point,), (direction,))[1], expected, atol=1e-6)


def test_a_scene_may_be_built_from_the_value_that_is_differentiated():
    window = jaxvb.simulate(4, small_scene(positions_m=ARRAY), 1, -10.0)[0]

    def score(depth_m):
        scene = small_scene(positions_m=jnp.array(ARRAY, float).at[2, 2].set(depth_m))
        return jaxvb.make_detector("evidence", scene, cued=True).score(window)

    assert_allclose(jax.grad(score)(3.0), (score(3.01) - score(2.99)) / 0.02, rtol=0.02)
