"""A user's own scoring function, as a detector."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxvb.detectors.base import Detector, check_finite, flatten_windows
from jaxvb.errors import InputError
from jaxvb.model.scene import Scene, require_scene
from jaxvb.numerics.checks import number_array, require_instance, require_type


class FunctionDetector(Detector):
    """A JAX function of one window, compiled and batched like any other detector."""

    name: ClassVar[str] = "function"
    function: Callable[..., Any]
    takes_scene: bool = eqx.field(static=True)

    def call(self, window: Any) -> Any:
        return self.function(window, scene=self.scene) if self.takes_scene else self.function(window)

    def score_window(self, prepared: None, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return jnp.asarray(self.call(window.reshape(self.scene.window_shape)), dtype=float)


class HostFunctionDetector(FunctionDetector):
    """A function that JAX cannot trace, such as one in NumPy. It is called on each window in turn."""

    def score_each(self, windows: np.ndarray) -> np.ndarray:
        return np.array([self.call(window) for window in windows], dtype=windows.real.dtype)

    def score(self, windows: Inexact[ArrayLike, "... time"]) -> Float[Array, "..."]:
        flat, leading = flatten_windows(self.scene, number_array("windows", windows))
        flat = flat.astype(np.result_type(flat, np.float32)).reshape(-1, *self.scene.window_shape)
        scores = self.score_each(flat).reshape(leading)
        check_finite(self, scores, leading, windows)
        return jnp.asarray(scores)


def function_detector(function: Callable[..., Any], scene: Scene, *, cued: bool = False) -> FunctionDetector:
    """A detector from `function(window)` or `function(window, scene)`, which returns one real number.

    The window is [time], or [receiver, time] for an array. Say with `cued` whether the function knows the
    target's signature.
    """
    require_instance("function", function, Callable, "a function of one window, and then the scene")
    require_scene(scene)
    require_type("cued", cued, bool)
    label = getattr(function, "__name__", type(function).__name__)
    takes_scene = "scene" in inspect.signature(function).parameters
    detector = FunctionDetector(scene, cued, function, takes_scene)
    window = np.random.default_rng(0).standard_normal(scene.window_shape, np.float32) * float(
        scene.concrete().noise.std
    )
    window = window if scene.sampling.real else window.astype(np.complex64)
    try:
        result = eqx.filter_eval_shape(FunctionDetector.call, detector, window)
    except Exception:  # Libraries refuse traced arrays in many ways. A true fault shows again just below.
        detector = HostFunctionDetector(scene, cued, function, takes_scene)
        try:
            result = detector.call(window)
        except Exception as error:
            raise InputError(
                f"The scoring function {label} failed on a window of shape {window.shape} with {error!r}. "
                "It must take (window) or (window, scene)."
            ) from error
    result = result if isinstance(result, jax.ShapeDtypeStruct) else np.asarray(result)
    if result.shape or result.dtype.kind not in "fiub":
        raise InputError(
            f"The scoring function {label} returned {result.dtype} of shape {result.shape}; it must return one "
            "real number for one window."
        )
    return detector
