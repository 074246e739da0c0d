"""Running a function of one item over many, in chunks of bounded memory and on every core."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint

from jaxvb.runtime.cores import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_CPU_CHUNK_BYTES = 2**23  # about what a core keeps in its caches
_MAX_CPU_CHUNK = 64
_SHARED_BATCH_COST = 200_000  # from which jaxlib shares a batch of matrices between its threads
_DEVICE_MEMORY_SHARE = 1 / 16  # estimates of working memory are rough


def compiler_options(iterative: bool) -> dict[str, Any]:
    """For the outermost `jit` only. `iterative` code runs many small operations in a loop."""
    return {
        "xla_cpu_prefer_vector_width": 512,
        # A threaded FFT waits on the pool that must compute it, so one on every core hangs JAX 0.11.
        "xla_cpu_multi_thread_eigen": False,
        # XLA's own loops for sums: the library that it prefers is tens of times slower on short axes.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        # Splitting a small operation over cores, or a short sum into stages, costs more than it saves.
        **({"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"} if iterative else {}),
    }


def chunk_size(item_bytes: int) -> int:
    """How many items to process at once on the default device, given the working memory of one."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        fitting = min(_CPU_CHUNK_BYTES / item_bytes, _MAX_CPU_CHUNK)
    else:
        fitting = device.memory_stats()["bytes_limit"] * _DEVICE_MEMORY_SHARE / item_bytes
    return 2 ** int(np.log2(max(fitting, 1)))


def pad_items(items: Any, count: int) -> Any:
    """Repeat the last item up to `count`: a short chunk would compile again, and zeros may be invalid."""

    def pad(leaf: Any) -> Any:
        library = np if isinstance(leaf, np.ndarray) else jnp
        widths = [(0, count - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return leaf if len(leaf) == count else library.pad(leaf, widths, mode="edge")

    return jax.tree.map(pad, items)


def map_chunks(function: Callable[[Any], Any], items: Any, chunk: int) -> Any:
    """`vmap(function)(items)` inside a trace, `chunk` items at a time. Its gradient holds one chunk too."""
    count = len(jax.tree.leaves(items)[0])
    if count <= chunk:
        return jax.vmap(function)(items)
    chunks = -(-count // chunk)
    grouped = jax.tree.map(lambda leaf: leaf.reshape(chunks, chunk, *leaf.shape[1:]), pad_items(items, chunks * chunk))
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), grouped)
    return jax.tree.map(lambda leaf: leaf.reshape(chunks * chunk, *leaf.shape[2:])[:count], results)


def batch_last(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """Make `vmap` put its axis last, for a function that accepts any trailing axes and closes over no array.

    Gathering rows then moves whole vectors of the batch at once, instead of one number at a time.
    """

    @jax.custom_batching.custom_vmap
    def mapped(values: jax.Array) -> jax.Array:
        # Without a fixed layout, XLA folds the transposition back into each gather.
        return function(with_layout_constraint(values, Layout(tuple(range(values.ndim)))))

    mapped.def_vmap(lambda size, batched, values: (jnp.moveaxis(mapped(jnp.moveaxis(values, 0, -1)), -1, 0), True))
    differentiable = jax.custom_jvp(lambda values: mapped(values))
    differentiable.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return differentiable


def concurrent_calls(factorising_cost: float, chunk: int) -> int:
    """How many compiled calls, of `chunk` windows each, may run at once on the CPU.

    jaxlib hands a costly batch of matrices to its thread pool and waits for it on a thread of that pool. With one
    such call on every core, no thread is left to do the work, and the process hangs.
    """
    single = chunk == 1 and math.isfinite(factorising_cost)  # one matrix is never shared
    return cores() if single or chunk * factorising_cost < _SHARED_BATCH_COST else max(1, cores() // 2)


@cache
def turns(calls: int) -> threading.Semaphore:
    """Lets that many threads of the process in at once."""
    return threading.Semaphore(calls)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="jaxvb")


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]` for a compiled function, with one call running on each core.

    XLA leaves a core idle on the small operations of a cache-sized chunk. `function` must not call this again.
    """
    if len(items) < 2 or jax.default_backend() != "cpu":
        return [function(item) for item in items]
    x64 = jax.config.read("jax_enable_x64")

    def run(item: Item) -> Result:
        with jax.enable_x64(x64):  # the setting belongs to a thread
            return jax.block_until_ready(function(item))

    return list(_threads().map(run, items))
