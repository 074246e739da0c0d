"""Searching files or an array from start to end: in parallel, writing as it goes, and able to resume."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from jaxvb.errors import InputError
from jaxvb.numerics.tails import tail_level
from jaxvb.recordings.files.stretches import Excerpt
from jaxvb.recordings.plan import Plan, Request
from jaxvb.recordings.results import detections as results
from jaxvb.recordings.results import tables
from jaxvb.recordings.results.detections import Collector, Detections, load_detections
from jaxvb.recordings.results.growing import GrowingTables
from jaxvb.recordings.results.overview import Raster
from jaxvb.recordings.results.raven import raven_table
from jaxvb.recordings.segments import Findings, Span
from jaxvb.recordings.survey import Form, Survey, form_of
from jaxvb.runtime.cores import cores
from jaxvb.runtime.resuming import Checkpoints, finished_results, hold_folder
from jaxvb.runtime.workers import check_workers

_CHECKPOINTS = ".segments"
_MEMORY_BYTES = 600_000_000  # for all threads together
_CALIBRATION_NATS = 6.5  # calibration sees the false alarms of this many e-folds above 1 an hour
_LEAST_CALIBRATION_SCORES = 50

Progress = Callable[[float, float], None]


def detect(
    source: Any,
    out: str | Path | None = None,
    *,
    scene: Any = None,
    geometry: Any = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Detections:
    """Find the lines in files, folders, or an array of samples (with `rate_hz`).

    `options` are the fields of `jaxvb.recordings.options.Options`, such as `band_hz=(100, 800)` and
    `false_alarms_per_hour`. `geometry` is a table's path or [channel, 3] positions. With `out`, results are
    written there as they come, and the same call resumes an interrupted run. `progress` is called with the
    seconds of sound done and in all.
    """
    check_workers(workers, scheduler)
    request = Request.of(scene, geometry, options)
    survey = Survey.of(source, request)
    raised_by = calibration_margin(request, workers, scheduler)
    survey = replace(survey, plans={form: replace(plan, raised_by=raised_by) for form, plan in survey.plans.items()})
    header = {"format": results.FORMAT, "format_version": results.FORMAT_VERSION}
    raised = {"threshold_raised_by": round(raised_by, 2)}
    if out is None:
        return _search(survey, request, None, header | raised, workers, scheduler, progress)
    folder = Path(out).expanduser()
    settings = header | request.record | {"jaxvb": version("jaxvb"), "recordings": survey.fingerprint} | raised
    with hold_folder(folder / results.SUMMARY_FILE, folder / _CHECKPOINTS, settings) as finished:
        if finished:
            return load_detections(folder)
        return _search(survey, request, folder, header | raised, workers, scheduler, progress)


def _search(
    survey: Survey,
    request: Request,
    folder: Path | None,
    header: dict[str, Any],
    workers: int,
    scheduler: str | None,
    progress: Progress | None,
) -> Detections:
    overview = survey.blank_overview()
    collector = Collector(survey.names, request.options.tracks_before_detecting, overview)
    growing = GrowingTables(folder, collector) if folder else None
    with closing(_findings(survey, overview.raster, folder, workers, scheduler)) as segments:
        for index, span, findings in segments:
            stretch, offset_s = survey.stretches[index], survey.offsets_s[index]
            collector.add(survey.plans[form_of(stretch)], stretch, span, findings, offset_s)
            if span.stop_s >= stretch.duration_s:
                collector.settle(survey.plans[form_of(stretch)], stretch, np.inf, offset_s)
            if growing:
                growing.update()
            if progress:
                progress(offset_s + span.stop_s, survey.offsets_s[-1])

    lines = tables.without_lone_harmonics(collector.lines)
    files = survey.files_table(collector.losses, collector.suspicions)
    summary = header | _summary(survey, collector, files)
    if not growing:
        return Detections(lines, files, summary, overview, collector.take_points)
    growing.write_tracks()
    detections = Detections(lines, files, summary, overview, partial(results.read_tracks, growing.folder))
    detections.save(growing.folder, raven_table(lines, files, survey.stretches, survey.names))
    return detections


def _summary(survey: Survey, collector: Collector, files: Any) -> dict[str, Any]:
    return {
        "complete": bool((files["status"] == "analysed").all() and collector.searched_all),
        "lines": len(collector.lines),
        "files": len(files),
        "stretches": len(survey.stretches),
        "recorded_s": round(sum(stretch.duration_s for stretch in survey.stretches), 6),
        **collector.time_record,
        "bands_hz": sorted(map(list, {plan.band_hz for plan in survey.plans.values()})),
        "calibration_tones": collector.calibration_tones,
        "skipped": {survey.names[path]: cause for path, cause in survey.skipped.items()},
    }


def _analyse(plans: dict[Form, Plan], raster: Raster | None, task: tuple[Form, Excerpt, Span, int]) -> Findings:
    form, excerpt, span, offset_s = task
    with closing(excerpt):
        findings = plans[form].analyse(excerpt, span, raster, offset_s)
    return replace(findings, damaged=tuple(excerpt.damaged))


def _findings(
    survey: Survey, raster: Raster | None, folder: Path | None, workers: int, scheduler: str | None
) -> Generator[tuple[int, Span, Findings], None, None]:
    """Each segment in order, with the number of its stretch: from its checkpoint, or else analysed now."""
    segments = list(survey.segments())
    checkpoints = None
    if folder:
        paths = [folder / _CHECKPOINTS / f"{number}.npz" for number in range(len(segments))]
        checkpoints = Checkpoints(paths, Findings.save, Findings.load)

    def task(number: int) -> tuple[Form, Excerpt, Span, int]:
        index, span = segments[number]
        stretch = survey.stretches[index]
        chosen = survey.plans[form_of(stretch)].request.options.channels or None
        return form_of(stretch), stretch.excerpt(span.start_s, span.stop_s, chosen), span, survey.offsets_s[index]

    fitting = _MEMORY_BYTES // max(plan.working_bytes for plan in survey.plans.values())
    function, threads = partial(_analyse, survey.plans, raster), min(cores(), fitting)
    done = finished_results(
        function, task, len(segments), checkpoints, workers=workers, scheduler=scheduler, threads=threads, in_order=True
    )
    with closing(done):
        for number, findings in done:
            yield *segments[number], findings


def calibration_margin(request: Request, workers: int = 1, scheduler: str | None = None) -> float:
    """How far the threshold must rise to give the requested rate on the user's recordings without a target."""
    options = request.options
    if not options.calibrate_on:
        return 0.0
    survey = Survey.of(options.calibrate_on, request)
    for path, cause in survey.skipped.items():
        raise InputError(f"Cannot calibrate on {path}: {cause}. Remove it from the calibration recordings.")
    lowered = (
        min(0, np.log(options.false_alarms_per_hour) - _CALIBRATION_NATS) if options.tracks_before_detecting else np.inf
    )
    survey = replace(survey, plans={form: replace(plan, raised_by=lowered) for form, plan in survey.plans.items()})
    kept = [
        (findings.margins, findings.analysed_s) for *_, findings in _findings(survey, None, None, workers, scheduler)
    ]
    margins, hours = np.concatenate([margins for margins, _ in kept]), sum(seconds for _, seconds in kept) / 3600
    if len(margins) < _LEAST_CALIBRATION_SCORES:
        raise InputError(
            f"The {hours * 60:.1f} minutes of calibration recordings are too few to set a threshold; give 15 or more."
        )
    # Real noise is never kinder than Gaussian noise, so a lower estimate would only be chance.
    # A site's own lines may be only the highest few scores, with a heavier tail than the rest.
    return max(0.0, *(tail_level(margins, options.false_alarms_per_hour * hours, top) for top in (20, 100)))
