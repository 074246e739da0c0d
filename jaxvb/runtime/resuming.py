"""Runs that can be interrupted: one at a time in a folder, with each task's result kept as it finishes."""

import shutil
import zipfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import filelock

from jaxvb.errors import InputError, WriteError
from jaxvb.runtime.output import check_folder, claim_folder, writing
from jaxvb.runtime.workers import Result, Task, run_tasks

_LOCK_FILE = ".lock"


@contextmanager
def hold_folder(last_file: Path, checkpoints: Path, settings: Mapping[str, Any]) -> Iterator[bool]:
    """Keep other runs out of the folder of `last_file`, and yield whether this run has already finished there.

    A run writes `last_file` when all else is written. Its `checkpoints` are then deleted.
    """
    folder = last_file.parent
    if check_folder(folder, settings) and last_file.exists():  # it is only read, so it needs no lock
        yield True
        return
    with ExitStack() as stack:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                # The system frees this lock when its process dies.
                stack.enter_context(filelock.FileLock(folder / _LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"{folder} is in use by another run. Wait for it to end, or choose another folder."
                ) from None
            claim_folder(folder, settings)
            checkpoints.mkdir(exist_ok=True)
        try:
            yield last_file.exists()
        except WriteError as error:
            raise WriteError(f"{error} The finished work is kept: repeat the command to resume.") from None
        shutil.rmtree(checkpoints)


@dataclass(frozen=True)
class Checkpoints(Generic[Result]):
    """Where the result of each task is kept, and how."""

    paths: Sequence[Path]
    save: Callable[[Result, Path], None]
    load: Callable[[Path], Result]

    def read(self, index: int) -> Result | None:
        """None if it is missing, or if a power cut left it short."""
        try:
            return self.load(self.paths[index])
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None


def finished_results(
    function: Callable[[Task], Result],
    task: Callable[[int], Task],
    count: int,
    checkpoints: Checkpoints[Result] | None,
    *,
    workers: int,
    scheduler: str | None,
    threads: int,
    in_order: bool,
) -> Generator[tuple[int, Result], None, None]:
    """Yield each index below `count` with `function(task(index))`: from its checkpoint, or else computed now.

    Unless they are wanted `in_order`, no result waits for a slower one.
    """
    missing = [index for index in range(count) if checkpoints is None or checkpoints.read(index) is None]
    to_compute = set(missing)
    early: dict[int, Result] = {}
    threads = max(1, min(threads, len(missing)))
    with closing(
        run_tasks(function, map(task, missing), workers=workers, scheduler=scheduler, threads=threads)
    ) as done:
        for index in range(count):
            if checkpoints and index not in to_compute:
                yield index, checkpoints.load(checkpoints.paths[index])
                continue
            while not early or (in_order and index not in early):
                position, result = next(done)
                early[missing[position]] = result
                if checkpoints:
                    checkpoints.save(result, checkpoints.paths[missing[position]])
            yield (index, early.pop(index)) if in_order else early.popitem()
