"""The interface of every detector, and the batching that they share."""

import abc
import inspect
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxvb.errors import InputError, NumericalError
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import is_traced, number_array
from jaxvb.runtime.batching import (
    chunk_size,
    compiler_options,
    concurrent_calls,
    map_chunks,
    map_on_cores,
    pad_items,
    turns,
)
from jaxvb.runtime.cores import cores

Method = Callable[[Any, Any, Array], Any]


class Detector(eqx.Module):
    """A score for each window; larger means more likely a target.

    A detector chooses its sizes in `__init__`, from `scene.concrete()`, and keeps them in static fields.
    `prepare` computes all that follows from the scene's values, and `score_window` scores one window.
    """

    name: ClassVar[str]
    iterative: ClassVar[bool] = False  # chooses the compiler's options
    scene: Scene = eqx.field(converter=Scene.without_original)
    cued: bool = eqx.field(static=True)  # whether it knows the target's signature, or searches the band blind

    def __hash__(self) -> int:
        return id(self)  # arrays have no hash, and `jax.jit(detector.score)` needs one

    def __getstate__(self) -> dict[str, Any]:
        # The cache holds tree structures that do not survive the way to a worker.
        return {name: value for name, value in self.__dict__.items() if name != "_caches"}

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
        return json.loads(json.dumps(values, default=_plain))

    @property
    def working_bytes(self) -> int:
        """Roughly the memory that scoring one window touches, which sets the size of a chunk."""
        return 32 * self.scene.receivers * self.scene.sampling.samples

    @property
    def factorising_cost(self) -> float:
        """Of one window's largest factorisation or solve: n³ if real, 3n³ if complex. See `concurrent_calls`.

        The built-in detectors state theirs. For any other, the code is searched for one, whose cost is unknown.
        """
        if "factorises" not in self._cache:
            scene = self.scene
            window = jnp.zeros((scene.receivers, scene.sampling.samples), float if scene.sampling.real else complex)
            code = jax.jit(partial(self.score_window, self.prepared)).lower(window).as_text()
            self._cache["factorises"] = "lapack_" in code
        return math.inf if self._cache["factorises"] else 0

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
    def _caches(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {}

    @property
    def _cache(self) -> dict[str, Any]:
        return self._caches[jax.config.read("jax_enable_x64")]

    def score(self, windows: Inexact[ArrayLike, "... time"]) -> Float[Array, "..."]:
        """Scores for [..., time] windows of one receiver, or [..., receiver, time] windows of an array.

        Inside `jit`, `vmap` or `grad` no error can be raised for a bad sample, so its window scores NaN.
        """
        return map_windows(self, type(self).score_window, windows)


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(type(value)) else value.tolist()


def map_windows(
    detector: Detector,
    method: Method,
    windows: Inexact[ArrayLike, "... time"],
    weight: int = 1,
    factorises: bool = False,
) -> Any:
    """`method(detector, prepared, window)` for each window: compiled, checked, and in chunks of bounded memory.

    The first leaf of its result must be finite. It may need `weight` times the detector's working memory.
    `factorises` says that it factorises matrices which scoring does not.
    """
    flat, leading = flatten_windows(detector.scene, windows)
    if (call := detector._cache.get("call")) is None:
        call = (*_split((detector, detector.prepared)), detector.working_bytes)
        if not is_traced(call[0]):
            detector._cache["call"] = call
    arrays, structure, working_bytes = call
    arguments = (method, structure, chunk_size(weight * working_bytes), arrays)
    if not len(flat):
        shapes = jax.eval_shape(partial(_run_nested, *arguments), jnp.zeros((1, *flat.shape[1:]), flat.dtype))
        return jax.tree.map(lambda leaf: jnp.zeros(leading + leaf.shape[1:], leaf.dtype), shapes)
    if "call" not in detector._cache or is_traced((flat, _probe())):
        return jax.tree.map(lambda leaf: leaf.reshape(leading + leaf.shape[1:]), _run_nested(*arguments, flat))
    calls = concurrent_calls(math.inf if factorises else detector.factorising_cost, arguments[2])
    results = _run_in_chunks(partial(_outermost(detector.iterative), *arguments), flat, arguments[2], calls, leading)
    check_finite(detector, jax.tree.leaves(results)[0], leading, windows)
    return jax.device_put(results)


def flatten_windows(scene: Scene, windows: Any) -> tuple[Any, tuple[int, ...]]:
    if is_traced(windows):
        windows = jnp.asarray(windows)
    elif not isinstance(windows, jax.Array) or jax.default_backend() == "cpu":
        windows = number_array("windows", windows)  # on the CPU a view, which slices for free
        # JAX would wrap 64-bit integers round, and takes neither long doubles nor a file's foreign byte order.
        if not windows.dtype.isnative or windows.dtype.char in "lLqQgG":
            windows = windows.astype(complex if np.iscomplexobj(windows) else float)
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


def check_finite(detector: Detector, results: np.ndarray, leading: tuple[int, ...], windows: Any) -> None:
    """Raise for the first window whose result is not finite, naming its bad sample if it has one."""
    if np.isfinite(results).all():
        return
    index = tuple(np.argwhere(~np.isfinite(results))[0].tolist())[: len(leading)]
    window = np.asarray(windows)[index]
    bad = np.argwhere(~np.isfinite(window))
    if len(bad):
        raise InputError(
            f"windows{[*index, *bad[0].tolist()]} is {window[tuple(bad[0])]}; every sample must be finite. "
            "Drop that window, or repair its samples."
        )
    which = f"window {list(index)}" if index else "the window"
    raise NumericalError(
        f"{detector.name} gave no finite score for {which}, whose largest sample is "
        f"{np.abs(window).max():.3g} where the scene's noise has a standard deviation of "
        f"{float(detector.scene.noise.std):.3g}. Check that the scene's noise is in the data's unit and that the "
        "window is not silent, or compute in float64 with jax.enable_x64."
    )


@dataclass(frozen=True)
class _Structure:
    """The static part of a pytree. Splitting once is far cheaper than `filter_jit` doing so on each call."""

    tree: Any
    others: tuple[Any, ...]


def _split(tree: Any) -> tuple[list[Any], _Structure]:
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
    return arrays, _Structure(structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves))


def _in_working_precision(tree: Any) -> Any:
    """So that a scene built in float32 can be scored in float64."""

    def convert(leaf: Any) -> Any:
        return leaf.astype(complex if jnp.iscomplexobj(leaf) else float) if eqx.is_inexact_array(leaf) else leaf

    return jax.tree.map(convert, tree)


@eqx.filter_jit
def _prepare(detector: Detector) -> Any:
    return _in_working_precision(detector).prepare()


@jax.jit
def _probe() -> Array:
    """Traced exactly when the caller is inside `jit`, even if all its inputs are concrete."""
    return jnp.zeros(())


def _apply(method: Method, structure: _Structure, chunk: int, arrays: list[Any], windows: Array) -> Any:
    leaves = [other if array is None else array for array, other in zip(arrays, structure.others, strict=True)]
    detector, prepared = _in_working_precision(jax.tree.unflatten(structure.tree, leaves))
    windows = windows.astype(float if detector.scene.sampling.real else complex)
    return map_chunks(partial(method, detector, prepared), windows, chunk)


_run_nested = jax.jit(_apply, static_argnums=(0, 1, 2))


@cache
def _outermost(iterative: bool) -> Callable[..., Any]:
    return jax.jit(_apply, static_argnums=(0, 1, 2), compiler_options=compiler_options(iterative))


def _run_in_chunks(run: Callable[[Any], Any], windows: Any, chunk: int, calls: int, leading: tuple[int, ...]) -> Any:
    count = len(windows)
    # Few sizes ever compile: one window, a full chunk and, on a GPU, powers of 64 between them.
    chunk = min(chunk, 64 ** math.ceil(math.log(count, 64)))

    def run_chunk(start: int) -> Any:
        with turns(calls):
            results = run(pad_items(windows[start : start + chunk], chunk))
            return jax.block_until_ready(results) if calls < cores() else results

    parts = map_on_cores(run_chunk, range(0, count, chunk))

    def join(*leaves: Array) -> np.ndarray:
        return np.concatenate(leaves)[:count].reshape(leading + leaves[0].shape[1:])

    return jax.tree.map(join, *parts)
