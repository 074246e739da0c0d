"""Simulating and scoring Monte Carlo trials, a block at a time, over all local devices."""

import enum
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Inexact, Int, PRNGKeyArray

from jaxvb.detectors.base import Detector
from jaxvb.detectors.function import HostFunctionDetector
from jaxvb.errors import NumericalError
from jaxvb.model.scene import Scene
from jaxvb.model.simulation import draw_noise, draw_trial
from jaxvb.runtime.batching import chunk_size, compiler_options, concurrent_calls, map_chunks, turns
from jaxvb.runtime.cores import cores
from jaxvb.runtime.workers import run_tasks

_LEVELS = 32  # SNRs to a call; unused places cost nothing, so every sweep shares one compiled program
_CPU_BLOCK_VALUES = 2**19
_MAX_BLOCK = 2**14
_TASK_WINDOWS = 512
_MAX_TASK_VALUES = 2**28
_ENOUGH_TASKS = 128
_PROBE_LOCK = threading.Lock()


class Stream(enum.IntEnum):
    """Independent sets of trials. They count down from the top, away from the trials of `simulate`."""

    CALIBRATION = 2**31 - 1
    ABSENT = 2**31 - 2
    PRESENT = 2**31 - 3


def stream_key(seed: int, stream: Stream) -> PRNGKeyArray:
    """`simulate` with this key gives the very windows that a study scores."""
    return jax.random.fold_in(jax.random.key(seed), int(stream))


class Task(NamedTuple):
    stream: Stream
    start: int
    stop: int


@dataclass
class Scorer:
    """The scores of any run of trials. It holds all that a worker needs.

    The true scenes share their noise, and a trial keeps its random numbers in every condition and at every SNR.
    """

    truths: Sequence[Scene]  # one for each condition
    detectors: Sequence[Sequence[Detector]]  # [detector][condition]
    labels: Sequence[str]
    snr_db: Sequence[float]
    seed: int
    fewest_trials: int  # in any stream; a block is no longer than it needs to be

    def __post_init__(self) -> None:
        self.x64 = jax.config.read("jax_enable_x64")
        self.truths = [truth.without_original() for truth in self.truths]
        self._twins: list[list[int]] | None = None

    @property
    def _window_values(self) -> int:
        return math.prod(self.truths[0].window_shape)

    def shape(self, task: Task) -> tuple[int, int, int, int]:
        """Of a task's scores: [detector, condition, SNR, trial]. Without a target the SNR axis has one place."""
        levels = len(self.snr_db) if task.stream is Stream.PRESENT else 1
        return len(self.detectors), len(self.truths), levels, task.stop - task.start

    def tasks(self, stream: Stream, trials: int) -> list[Task]:
        """The units of work and of resuming. They depend on the study alone, never on the machine."""
        windows = math.prod(self.shape(Task(stream, 0, 1))[1:])
        wanted = max(_TASK_WINDOWS / windows, trials / _ENOUGH_TASKS, 128)
        size = _power_of_two(min(wanted, _MAX_TASK_VALUES / windows / self._window_values))
        return [Task(stream, start, min(start + size, trials)) for start in range(0, trials, size)]

    def run(
        self, tasks: Sequence[Task], workers: int = 1, scheduler: str | None = None
    ) -> Iterator[tuple[Task, np.ndarray]]:
        for index, scores in run_tasks(self, tasks, workers=workers, scheduler=scheduler, threads=self.threads()):
            yield tasks[index], scores

    def threads(self) -> int:
        """One compiled call keeps one core busy, and a second thread keeps an accelerator fed."""
        if jax.local_device_count() > 1 or any(isinstance(row[0], HostFunctionDetector) for row in self.detectors):
            return 1
        return self._concurrent_calls

    @property
    def _concurrent_calls(self) -> int:
        if jax.default_backend() != "cpu":
            return 2
        detectors = (each for row in self.detectors for each in row if not isinstance(each, HostFunctionDetector))
        calls = (concurrent_calls(each.factorising_cost, chunk_size(each.working_bytes)) for each in detectors)
        return min(calls, default=cores())

    def __call__(self, task: Task) -> np.ndarray:
        count = task.stop - task.start
        # A Dask worker chooses its own number of threads, and x64 is a setting of each.
        with jax.enable_x64(self.x64), turns(self._concurrent_calls):
            block = self._block(count)
            blocks = [self._score_block(task.stream, start, block) for start in range(task.start, task.stop, block)]
        scores = np.concatenate(blocks, axis=-1)[..., :count]
        if not np.isfinite(scores).all():
            detector, _, level, trial = place = np.argwhere(~np.isfinite(scores))[0]
            where = f"at {self.snr_db[level]:g} dB" if task.stream is Stream.PRESENT else "without a target"
            raise NumericalError(
                f"{self.labels[detector]} scored {scores[tuple(place)]} on trial {task.start + trial} {where}. "
                "Every score must be finite: check that detector, and that the channel carries the target's tones."
            )
        return scores

    def _block(self, count: int) -> int:
        """Trials to a compiled call, a whole number for each device."""
        devices = jax.local_device_count()
        if jax.default_backend() == "cpu":
            each = min(_power_of_two(_CPU_BLOCK_VALUES / self._window_values), 128)
            return devices * min(each, _power_of_two(2 * self.fewest_trials - 1))
        fitting = min(chunk_size(128 * self._window_values), _MAX_BLOCK)
        return devices * min(fitting, _power_of_two(2 * max(count, 1024) / devices - 1))

    def _score_block(self, stream: Stream, start: int, block: int) -> np.ndarray:
        indices = np.arange(start, start + block, dtype=np.int32)
        stream_id = (np.asarray(self.seed, np.uint32), np.asarray(stream, np.int32))
        noise = _over_devices(_noise, (stream_id, self.truths[0]), indices)
        if stream is not Stream.PRESENT:
            return self._score_noise(noise, self._find_twins(block))
        amplitudes = 10 ** (np.array(self.snr_db) / 20)
        scores = []
        for condition, truth in enumerate(self.truths):
            signal = _over_devices(_signal, (stream_id, truth), indices)
            scores.append([_score(row[condition], noise, signal, amplitudes) for row in self.detectors])
        return np.swapaxes(scores, 0, 1)

    def _score_noise(self, noise: Array, twins: Sequence[Sequence[int]]) -> np.ndarray:
        scores = []
        for row, twin in zip(self.detectors, twins, strict=True):
            own = {condition: _score(row[condition], noise, noise, np.zeros(1)) for condition in set(twin)}
            scores.append([own[condition] for condition in twin])
        return np.array(scores)

    def _find_twins(self, block: int) -> list[list[int]]:
        """For each detector and condition, the first condition in which it scores noise in just the same way.

        Most detectors ignore most of the scene. Scores that all differ from trial to trial, yet agree to the last
        bit between two conditions, show that; the detector is then calibrated once.
        """
        conditions = range(len(self.truths))
        if len(conditions) == 1:
            return [[0]] * len(self.detectors)
        with _PROBE_LOCK:
            if self._twins is None:
                stream_id = (np.asarray(self.seed, np.uint32), np.asarray(Stream.CALIBRATION, np.int32))
                noise = _over_devices(_noise, (stream_id, self.truths[0]), np.arange(block, dtype=np.int32))
                probes = self._score_noise(noise, [conditions] * len(self.detectors))[:, :, 0]
                self._twins = [
                    [
                        int((row == probe).all(-1).argmax()) if len(set(probe)) > max(7, 0.9 * block) else condition
                        for condition, probe in enumerate(row)
                    ]
                    for row in probes
                ]
        return self._twins


def _power_of_two(at_most: float) -> int:
    return 2 ** int(math.log2(max(at_most, 1)))


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("trial",))


def _over_devices(function: Callable[..., Array], shared: Any, *per_trial: Any, iterative: bool = False) -> Array:
    """`function(shared, *per_trial)`, with the leading trial axis split between the local devices."""
    return _compiled(iterative)(function, shared, per_trial)


@cache
def _compiled(iterative: bool) -> Callable[..., Array]:
    return eqx.filter_jit(_sharded, compiler_options=compiler_options(iterative))  # type: ignore[call-overload]


def _sharded(function: Callable[..., Array], shared: Any, per_trial: Any) -> Array:
    arrays, rest = eqx.partition(shared, eqx.is_array)
    split = PartitionSpec("trial")
    return jax.shard_map(
        lambda arrays, per_trial: function(eqx.combine(arrays, rest), *per_trial),
        mesh=_mesh(),
        in_specs=(PartitionSpec(), split),
        out_specs=split,
        check_vma=False,
    )(arrays, per_trial)


def _draw(part: Callable[[PRNGKeyArray, Scene], Array], shared: Any, indices: Int[Array, " trial"]) -> Array:
    (seed, stream), scene = shared
    key = jax.random.fold_in(jax.random.key(seed), stream)
    chunk = chunk_size(64 * math.prod(scene.window_shape))
    return map_chunks(lambda index: part(jax.random.fold_in(key, index), scene), indices, chunk)


def _noise(shared: Any, indices: Int[Array, " trial"]) -> Inexact[Array, "trial receiver time"]:
    return _draw(draw_noise, shared, indices)


def _signal(shared: Any, indices: Int[Array, " trial"]) -> Inexact[Array, "trial receiver time"]:
    return _draw(lambda key, scene: draw_trial(key, scene).signal, shared, indices)


def _score(detector: Detector, noise: Array, signal: Array, amplitudes: np.ndarray) -> np.ndarray:
    """Scores [amplitude, trial] of noise + amplitude·signal."""
    if isinstance(detector, HostFunctionDetector):
        parts = [np.asarray(part).reshape(-1, *detector.scene.window_shape) for part in (noise, signal)]
        return np.array([detector.score_each(parts[0] + level * parts[1]) for level in amplitudes.tolist()])
    scores = []
    for levels in np.split(amplitudes, range(_LEVELS, len(amplitudes), _LEVELS)):
        padded = np.zeros(_LEVELS)
        padded[: len(levels)] = levels
        shared = (detector, detector.prepared, padded, np.asarray(len(levels)))
        found = _over_devices(_score_levels, shared, noise, signal, iterative=detector.iterative)
        scores.append(np.asarray(found).T[: len(levels)])
    return np.concatenate(scores)


def _score_levels(shared: Any, noise: Array, signal: Array) -> Float[Array, "trial level"]:
    detector, prepared, amplitudes, count = shared

    def score_level(level: Array, scores: Array) -> Array:
        def score(parts: tuple[Array, Array]) -> Array:
            return detector.score_window(prepared, parts[0] + amplitudes[level] * parts[1])

        found = map_chunks(score, (noise, signal), chunk_size(detector.working_bytes))
        return scores.at[level].set(found.astype(float))

    return jax.lax.fori_loop(0, count, score_level, jnp.zeros((_LEVELS, len(noise)))).T
