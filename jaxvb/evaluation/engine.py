"""Running a study: its tasks, its progress, and resuming it."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xarray as xr

from jaxvb.detectors.base import Detector
from jaxvb.errors import InputError
from jaxvb.evaluation.calibration import scores_agree
from jaxvb.evaluation.results import RESULTS_FILE, SCORE_NAMES, load_results, summarise, write_results
from jaxvb.evaluation.study import Study, load_study
from jaxvb.evaluation.trials import Scorer, Stream, Task
from jaxvb.runtime.output import claim_folder, replacing
from jaxvb.runtime.workers import check_workers

_PARTS = "parts"
_CHECKED_TRIALS = 32


def run_study(
    study: Study | str | Path,
    out: str | Path | None = None,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> xr.Dataset:
    """Run a Study, or the one in a TOML file, and return its scores and metrics.

    With `out`, they are saved in that folder, and an interrupted study resumes from it. The work is shared by all
    local devices, by `workers` processes, or by the Dask cluster at `scheduler`; the trials are the same each way.
    `progress(done, total)` is called with counts of windows.
    """
    study = study if isinstance(study, Study) else load_study(study)
    check_workers(workers, scheduler)
    folder = None if out is None else Path(out).expanduser()
    scorer = Scorer(
        [condition.truth for condition in study.conditions],
        _build_detectors(study),
        [entrant.label for entrant in study.entrants],
        study.snr_db,
        study.seed,
        min(study.trials, study.calibration_trials),
    )
    if folder and claim_folder(folder, study.settings()) and (folder / RESULTS_FILE).exists():
        results = load_results(folder)
        stored = results[SCORE_NAMES[Stream.ABSENT]].values
        _check_unchanged(scorer, Task(Stream.ABSENT, 0, study.trials), stored, folder)
        return results

    counts = dict.fromkeys(Stream, study.trials) | {Stream.CALIBRATION: study.calibration_trials}
    scores = {
        stream: np.empty(scorer.shape(Task(stream, 0, count)), np.float64 if scorer.x64 else np.float32)
        for stream, count in counts.items()
    }
    # The longest tasks go first, so that no core waits for one at the end.
    tasks = [task for stream in sorted(Stream) for task in scorer.tasks(stream, counts[stream])]
    finished = _read_parts(scorer, tasks, folder) if folder else {}
    total, done = sum(array.size for array in scores.values()), 0

    def record(task: Task, part: np.ndarray) -> None:
        nonlocal done
        scores[task.stream][..., task.start : task.stop] = part
        done += part.size
        if progress:
            progress(done, total)

    if progress:
        progress(0, total)
    for task, part in finished.items():
        record(task, part)
    for task, part in scorer.run([task for task in tasks if task not in finished], workers, scheduler):
        if folder:
            with replacing(_part_path(folder, task)) as scratch:
                np.save(scratch, part)
        record(task, part)
    results = summarise(study, [row[0].cued for row in scorer.detectors], scores)
    if folder:
        write_results(results, folder)
        shutil.rmtree(folder / _PARTS)
    return results


def _build_detectors(study: Study) -> list[list[Detector]]:
    """[detector][condition]. One that may have to train comes last, so that mistakes in the others show at once."""
    scenes = {condition.assumed.fingerprint: condition.assumed for condition in study.conditions}
    built = {
        entrant.label: {fingerprint: entrant.build(scene) for fingerprint, scene in scenes.items()}
        for entrant in sorted(study.entrants, key=lambda entrant: entrant.describe()["detector"] == "cnn-stft")
    }
    return [
        [built[entrant.label][condition.assumed.fingerprint] for condition in study.conditions]
        for entrant in study.entrants
    ]


def _part_path(folder: Path, task: Task) -> Path:
    return folder / _PARTS / f"{task.stream.name.lower()}-{task.start}-{task.stop}.npy"


def _read_parts(scorer: Scorer, tasks: list[Task], folder: Path) -> dict[Task, np.ndarray]:
    (folder / _PARTS).mkdir(exist_ok=True)
    finished = {}
    for task in tasks:
        # A part that is missing, or that a power cut left short, is computed again.
        with suppress(OSError, ValueError, EOFError):
            finished[task] = np.load(_part_path(folder, task)).reshape(scorer.shape(task))
    if finished:
        cheapest = max(finished, key=lambda task: task.stream)
        _check_unchanged(scorer, cheapest, finished[cheapest], folder)
    return finished


def _check_unchanged(scorer: Scorer, task: Task, stored: np.ndarray, folder: Path) -> None:
    """Score a few stored trials again: settings cannot show that a function's code or a network's weights changed."""
    count = min(_CHECKED_TRIALS, task.stop - task.start)
    fresh = scorer(Task(task.stream, task.start, task.start + count))
    for label, new, old in zip(scorer.labels, fresh, stored.reshape(scorer.shape(task)), strict=True):
        if not scores_agree(new, old[..., :count]):
            raise InputError(f"{folder} holds scores from a '{label}' that has since changed; choose another folder.")
