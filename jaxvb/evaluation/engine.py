"""Running a study: its tasks, its progress, and resuming it."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import xarray as xr

from jaxvb.detectors.base import Detector
from jaxvb.errors import InputError
from jaxvb.evaluation.calibration import scores_agree
from jaxvb.evaluation.results import RESULTS_FILE, SCORE_NAMES, load_results, summarise, write_results
from jaxvb.evaluation.study import Study, load_study
from jaxvb.evaluation.trials import Scorer, Stream, Task
from jaxvb.runtime.output import replacing
from jaxvb.runtime.resuming import Checkpoints, finished_results, hold_folder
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
    scorer = Scorer(
        [condition.truth for condition in study.conditions],
        _build_detectors(study),
        [entrant.label for entrant in study.entrants],
        study.snr_db,
        study.seed,
        min(study.trials, study.calibration_trials),
    )
    if out is None:
        return _score(study, scorer, None, workers, scheduler, progress)
    folder = Path(out).expanduser()
    with hold_folder(folder / RESULTS_FILE, folder / _PARTS, study.settings()) as finished:
        if finished:
            results = load_results(folder)
            stored = results[SCORE_NAMES[Stream.ABSENT]].values
            _check_unchanged(scorer, Task(Stream.ABSENT, 0, study.trials), stored, folder)
        else:
            results = _score(study, scorer, folder, workers, scheduler, progress)
            write_results(results, folder)
    return results


def _score(
    study: Study,
    scorer: Scorer,
    folder: Path | None,
    workers: int,
    scheduler: str | None,
    progress: Callable[[int, int], None] | None,
) -> xr.Dataset:
    counts = dict.fromkeys(Stream, study.trials) | {Stream.CALIBRATION: study.calibration_trials}
    scores = {
        stream: np.empty(scorer.shape(Task(stream, 0, count)), np.float64 if scorer.x64 else np.float32)
        for stream, count in counts.items()
    }
    # The longest tasks go first, so that no core waits for one at the end.
    tasks = [task for stream in sorted(Stream) for task in scorer.tasks(stream, counts[stream])]
    checkpoints = _checkpoints(scorer, tasks, folder) if folder else None
    total, done = sum(array.size for array in scores.values()), 0
    if progress:
        progress(0, total)
    parts = finished_results(
        scorer,
        tasks.__getitem__,
        len(tasks),
        checkpoints,
        workers=workers,
        scheduler=scheduler,
        threads=scorer.threads(),
        in_order=False,
    )
    with closing(parts):
        for index, part in parts:
            task = tasks[index]
            scores[task.stream][..., task.start : task.stop] = part
            done += part.size
            if progress:
                progress(done, total)
    return summarise(study, [row[0].cued for row in scorer.detectors], scores)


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


def _save_part(part: np.ndarray, path: Path) -> None:
    with replacing(path) as scratch:
        np.save(scratch, part)


def _checkpoints(scorer: Scorer, tasks: list[Task], folder: Path) -> Checkpoints[np.ndarray]:
    paths = [folder / _PARTS / f"{task.stream.name.lower()}-{task.start}-{task.stop}.npy" for task in tasks]
    checkpoints = Checkpoints[np.ndarray](paths, _save_part, np.load)
    for index in reversed(range(len(tasks))):  # the cheapest come last
        if (part := checkpoints.read(index)) is not None:
            _check_unchanged(scorer, tasks[index], part, folder)
            break
    return checkpoints


def _check_unchanged(scorer: Scorer, task: Task, stored: np.ndarray, folder: Path) -> None:
    """Score a few stored trials again: settings cannot show that a function's code or a network's weights changed."""
    count = min(_CHECKED_TRIALS, task.stop - task.start)
    fresh = scorer(Task(task.stream, task.start, task.start + count))
    for label, new, old in zip(scorer.labels, fresh, stored.reshape(scorer.shape(task)), strict=True):
        if not scores_agree(new, old[..., :count]):
            raise InputError(f"{folder} holds scores from a '{label}' that has since changed; choose another folder.")
