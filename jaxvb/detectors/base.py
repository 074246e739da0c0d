"""The interface of every detector, and the batching that they share."""

import abc
import inspect
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxvb.errors import InputError, NumericalError
from jaxvb.model.scene import Scene
from jaxvb.numerics.batching import chunk_size, map_chunks, map_on_cores, pad_items
from jaxvb.numerics.checks import is_traced

Method = Callable[[Any, Any, Array], Any]


class Detector(eqx.Module):
    """A score for each window; larger means more likely a target.

    A detector chooses its sizes in `__init__`, from `scene.concrete()`, and keeps them in static fields.
    `prepare` computes all that follows from the scene's values, and `score_window` scores one window.
    """

    name: ClassVar[str]
    scene: Scene = eqx.field(converter=Scene.without_original)
    cued: bool = eqx.field(static=True)  # whether it knows the target's signature, or searches the band blind

    def prepare(self) -> Any:
        """Arrays that depend on the scene but not on the window. A pure function; its result is cached."""
        return None

    @abc.abstractmethod
    def score_window(self, prepared: Any, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]: ...

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that rebuild this detector, as plain values. By default, the fields of their names."""
        names = sorted(inspect.signature(type(self).__init__).parameters.keys() - {"self", "scene"})
        values = {name: getattr(self, name) for name in names}
        return json.loads(
            json.dumps(values, default=lambda value: asdict(value) if is_dataclass(value) else value.tolist())
        )

    @property
    def working_bytes(self) -> int:
        """Roughly the memory that scoring one window touches, which sets the size of a chunk."""
        return 32 * self.scene.receivers * self.scene.sampling.samples

    @property
    def prepared(self) -> Any:
        # The cache is no field, so a copy made by grad or tree_at prepares again from its own scene.
        if "prepared" in self._cache:
            return self._cache["prepared"]
        prepared = _prepare(self)
        if not is_traced(prepared):
            self._cache["prepared"] = prepared
        return prepared

    @cached_property
    def _cache(self) -> dict[str, Any]:
        return {}

    def score(self, windows: Inexact[ArrayLike, "... time"]) -> Float[Array, "..."]:
        """Scores for [..., time] windows of one receiver, or [..., receiver, time] windows of an array.

        Inside `jit`, `vmap` or `grad` no error can be raised for a bad sample, so its window scores NaN.
        """
        scores = self.map_windows(type(self).score_window, windows)
        self.check_finite(scores, windows)
        return scores

    def check_finite(self, results: Float[Array, "..."], windows: Inexact[ArrayLike, "... time"]) -> None:
        """Raise for the first window whose result is not finite, naming its bad sample if it has one."""
        if is_traced(results) or np.isfinite(results).all():
            return
        index = tuple(np.argwhere(~np.isfinite(results))[0].tolist())
        window = np.asarray(windows)[index]
        bad = np.argwhere(~np.isfinite(window))
        if len(bad):
            raise InputError(
                f"windows{[*index, *bad[0].tolist()]} is {window[tuple(bad[0])]}; every sample must be finite. "
                "Drop that window, or repair its samples."
            )
        raise NumericalError(
            f"{self.name} gave no finite score for window {list(index)}, whose largest sample is "
            f"{np.abs(window).max():.3g} where the scene's noise has a standard deviation of "
            f"{float(self.scene.noise.std):.3g}. Check that the scene's noise is in the data's unit and that the "
            "window is not silent, or compute in float64 with jax.enable_x64."
        )

    def map_windows(self, method: Method, windows: Inexact[ArrayLike, "... time"], working_bytes: int = 0) -> Any:
        """`method(self, prepared, window)` for each window: compiled, checked, and in chunks of bounded memory."""
        flat, leading = self._flatten(windows)
        chunk = chunk_size(working_bytes or self.working_bytes)
        if "arguments" in self._cache:
            arrays, structure = self._cache["arguments"]
        else:
            arrays, structure = _split((self, self.prepared))
            if not is_traced(arrays):
                self._cache["arguments"] = arrays, structure
        run = partial(_run, method, structure, chunk, arrays)
        if not len(flat):
            results = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(run, flat))
        elif is_traced((arrays, flat)) or is_traced(_probe()):
            results = run(flat)
        else:
            return _run_in_chunks(run, flat, chunk, leading)
        return jax.tree.map(lambda leaf: leaf.reshape(leading + leaf.shape[1:]), results)

    def _flatten(self, windows: Any) -> tuple[Any, tuple[int, ...]]:
        scene = self.scene
        if not isinstance(windows, jax.Array) or not is_traced(windows) and jax.default_backend() == "cpu":
            windows = np.asarray(windows)  # on the CPU a view, which slices for free
        shape = scene.window_shape
        if windows.shape[-len(shape) :] != shape:
            axes = "time" if scene.receivers == 1 else "receiver, time"
            raise InputError(
                f"windows has shape {windows.shape}, but this scene needs [..., {axes}] = "
                f"[..., {', '.join(map(str, shape))}]. Reshape the data, or change the scene's samples or receivers."
            )
        if not jnp.issubdtype(windows.dtype, jnp.number):
            raise InputError(f"windows has the type {windows.dtype}; give an array of numbers.")
        if scene.sampling.real and np.iscomplexobj(windows):
            raise InputError("windows is complex, but the scene's samples are real; build it with real=False.")
        leading = windows.shape[: -len(shape)]
        return windows.reshape(math.prod(leading), scene.receivers, scene.sampling.samples), leading


@dataclass(frozen=True)
class _Structure:
    """The static part of a pytree. Splitting once is far cheaper than `filter_jit` doing so on each call."""

    tree: Any
    others: tuple[Any, ...]


def _split(tree: Any) -> tuple[list[Any], _Structure]:
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
    return arrays, _Structure(structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves))


@eqx.filter_jit
def _prepare(detector: Detector) -> Any:
    return detector.prepare()


@jax.jit
def _probe() -> Array:
    """Traced exactly when the caller is inside `jit`, even if all its inputs are concrete."""
    return jnp.zeros(())


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(method: Method, structure: _Structure, chunk: int, arrays: list[Any], windows: Array) -> Any:
    leaves = [other if array is None else array for array, other in zip(arrays, structure.others, strict=True)]
    detector, prepared = jax.tree.unflatten(structure.tree, leaves)
    windows = windows.astype(float if detector.scene.sampling.real else complex)
    return map_chunks(partial(method, detector, prepared), windows, chunk)


def _run_in_chunks(run: Callable[[Any], Any], windows: Any, chunk: int, leading: tuple[int, ...]) -> Any:
    count = len(windows)
    # Few sizes ever compile: one window, a full chunk and, on a GPU, powers of 64 between them.
    chunk = min(chunk, 64 ** math.ceil(math.log(count, 64)))
    parts = map_on_cores(lambda start: run(pad_items(windows[start : start + chunk], chunk)), range(0, count, chunk))

    def join(*leaves: Array) -> Array:
        return jax.device_put(np.concatenate(leaves)[:count].reshape(leading + leaves[0].shape[1:]))

    return jax.tree.map(join, *parts)
