import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxvb
from jaxvb.detectors import base
from tests.scenes import small_scene


@pytest.fixture(scope="module", params=["vb-emd", "evidence"])
def case(request):
    scene = small_scene()
    options = {"max_iterations": 5} if request.param == "vb-emd" else {}
    return jaxvb.make_detector(request.param, scene, **options), np.array(jaxvb.simulate(0, scene, 150, -12.0))


def test_any_leading_axes_and_array_types_give_the_same_scores(case):
    detector, windows = case
    scores = detector.score(windows)
    assert detector.score(windows[0]).shape == ()
    assert detector.score(windows[:0]).shape == (0,)
    assert_allclose(detector.score(windows[0].tolist()), scores[0], atol=0.01)
    assert_allclose(detector.score(windows.reshape(3, 50, -1).astype(complex)), scores.reshape(3, 50), atol=0.01)
    assert_allclose(detector.score(jnp.asarray(windows)[5:12]), scores[5:12], atol=0.01)


def test_score_works_inside_jit_and_vmap(case):
    detector, windows = case
    scores = detector.score(windows)
    assert_allclose(jax.jit(detector.score)(windows), scores, atol=0.01)
    assert_allclose(jax.vmap(detector.score)(windows.reshape(50, 3, -1)), scores.reshape(50, 3), atol=0.01)
    assert_allclose(jax.jit(lambda: detector.score(windows[0]))(), scores[0], atol=0.01)


def test_ragged_batches_and_new_values_compile_nothing(case):
    detector, windows = case
    other = jaxvb.make_detector(detector.name, small_scene(mismatch=0.79), **detector.options)
    detector.score(windows)
    before = base._outermost(False)._cache_size()
    for count in (2, 17, 149):
        other.score(windows[:count])
    assert base._outermost(False)._cache_size() == before


@pytest.mark.parametrize("bad", [np.nan, np.inf, complex(0, -np.inf)])
@pytest.mark.parametrize("sample", [0, 77, 255])
def test_a_non_finite_sample_is_named(case, bad, sample):
    detector, windows = case
    spoilt = windows.copy()
    spoilt[131, sample] = bad
    with pytest.raises(jaxvb.InputError, match=rf"windows\[131, {sample}\] is .* finite"):
        detector.score(spoilt)


def test_overflow_is_an_error_and_never_a_low_score(case):
    detector, windows = case
    with pytest.raises(jaxvb.NumericalError, match="data's unit"):
        detector.score(windows * 1e30)
    assert np.isfinite(detector.score(np.zeros((2, 256))))[0]


def test_wrong_shapes_and_types_are_refused(case):
    detector, windows = case
    for wrong in (windows.T, windows[:, :-1], 3.0):
        with pytest.raises(jaxvb.InputError, match=r"needs \[\.\.\., time\] = \[\.\.\., 256\]"):
            detector.score(wrong)
    with pytest.raises(jaxvb.InputError, match="give numbers"):
        detector.score(["a"] * 256)
    with pytest.raises(jaxvb.InputError, match="real=False"):
        jaxvb.make_detector("evidence", small_scene(real=True)).score(windows)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("vbemd", {}, "did you mean 'vb-emd'"),
        ("vb-emd", {"max_iteration": 3}, "did you mean 'max_iterations'"),
        ("vb-emd", {"max_iterations": 0}, "1 or more"),
        ("vb-emd", {"tolerance": "small"}, "tolerance"),
        ("vb-emd", {"gram": "ful"}, "did you mean 'full'"),
        ("evidence", {"cued": "no"}, "cued"),
        ("evidence", {"signature": {"lines_hz": [600], "tolerance_hz": 1}}, "Nyquist"),
        ("evidence", {"signature": {"lines_hz": [120, 121], "tolerance_hz": 1}}, "cannot be told apart"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(jaxvb.InputError, match=message):
        jaxvb.make_detector(name, small_scene(), **options)


def test_importing_loads_no_jax_and_using_changes_no_setting():
    program = """
import sys, jaxvb, jaxvb.cli.app
assert "jax" not in sys.modules and "numpy" not in sys.modules
import jax
before = dict(jax.config.values)
for name in jaxvb.__all__:
    getattr(jaxvb, name)
assert all(jax.config.values[key] == value for key, value in before.items())
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_detector_built_in_float32_scores_alike_in_float64(case):
    detector, windows = case
    single = detector.score(windows[0])
    with jax.enable_x64(True):
        double = detector.score(windows[0])
    assert double.dtype == np.float64
    assert_allclose(double, single, atol=0.01)


def test_a_large_fft_on_every_core_does_not_hang():
    scene = jaxvb.load_scene("paper")
    detector, windows = jaxvb.make_detector("periodogram", scene), jaxvb.simulate(0, scene, 512)
    first = detector.score(windows)
    assert all((detector.score(windows) == first).all() for _ in range(50))
