"""What a run will analyse: its files, their stretches and the plan for each, with all that was skipped."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxvb.errors import InputError, check_limit
from jaxvb.recordings.files.array_files import in_memory
from jaxvb.recordings.files.finding import check_sound, find_files, probe
from jaxvb.recordings.files.fingerprint import fingerprint
from jaxvb.recordings.files.joining import gather_arrays, join_files
from jaxvb.recordings.files.stretches import JITTER_S, File, Stretch
from jaxvb.recordings.files.timing import TimedFile, time_files
from jaxvb.recordings.plan import Plan, Request
from jaxvb.recordings.results.overview import Overview, Raster
from jaxvb.recordings.results.tables import clock_time, iso_time
from jaxvb.recordings.segments import Span, segment_spans
from jaxvb.runtime.output import one_line

MAX_HOURS = 100_000
Form = tuple[float, int, bool]


def form_of(stretch: Stretch) -> Form:
    return stretch.rate_hz, stretch.channels, stretch.is_complex


@dataclass(frozen=True)
class Survey:
    stretches: list[Stretch]
    plans: dict[Form, Plan]
    files: dict[Path, TimedFile]  # all that were not skipped
    skipped: dict[Path, str]  # and why
    names: dict[Path, str]  # as tables show them: from the folder that holds them all

    @classmethod
    def of(cls, source: Any, request: Request) -> "Survey":
        """Raises `InputError` if nothing in `source` can be analysed."""
        options, skipped = request.options, {}
        files: list[File] = []
        if hasattr(source, "__array__"):
            if options.rate_hz is None:
                raise InputError("An array has no sampling rate; give it as rate_hz.")
            names = {Path(): "array"}
            try:
                files.append(check_sound(in_memory(source, options.rate_hz, options.time_axis)))
            except InputError as error:
                skipped[Path()] = str(error)
        else:
            given: list = [source] if isinstance(source, str | os.PathLike) else list(source)
            if not given or not all(isinstance(path, str | os.PathLike) for path in given):
                raise InputError("Give the paths of files or folders, or a NumPy array of samples.")
            paths = find_files(given, with_arrays=options.rate_hz is not None)
            root = os.path.commonpath([path.parent for path in paths] or [Path()])
            names = {path: _printable(path.relative_to(root).as_posix()) for path in paths}
            for path in paths:
                try:
                    files.append(probe(path, options))
                except InputError as error:
                    skipped[path] = str(error)
        timed = time_files(files, options)
        stretches = join_files(timed, apart_by_folder=request.positions_m is not None)
        if request.positions_m is not None:
            stretches = gather_arrays(stretches, len(request.positions_m), request.lists_chosen_only)
        check_limit("hours", sum(stretch.duration_s for stretch in stretches) / 3600, MAX_HOURS, "take fewer files")
        check_band(request, stretches)
        plans = {}
        for form in dict.fromkeys(map(form_of, stretches)):
            try:
                plans[form] = Plan.make(request, *form)
            except InputError as error:
                unusable = (stretch for stretch in stretches if form_of(stretch) == form)
                skipped |= {piece.file.path: str(error) for stretch in unusable for piece in stretch.all_pieces}
        if not plans:
            causes = [f"{one_line(names[path])}: {cause.rstrip('.')}." for path, cause in list(skipped.items())[:10]]
            raise InputError("\n  ".join(["Nothing can be analysed.", *causes]))
        kept = {entry.file.path: entry for entry in timed if entry.file.path not in skipped}
        return cls([stretch for stretch in stretches if form_of(stretch) in plans], plans, kept, skipped, names)

    @cached_property
    def offsets_s(self) -> list[int]:
        """Where each stretch starts when all are laid end to end, and where the last ends."""
        return [0, *itertools.accumulate(math.ceil(stretch.duration_s) for stretch in self.stretches)]

    def segments(self) -> Iterator[tuple[int, Span]]:
        for index, stretch in enumerate(self.stretches):
            for span in segment_spans(stretch.duration_s):
                yield index, span

    def blank_overview(self) -> Overview:
        bands = np.array([plan.band_hz for plan in self.plans.values()])
        raster = Raster.covering(bands.min(), bands.max(), self.offsets_s[-1])
        sums = raster.blank(np.array([0, self.offsets_s[-1] - 1]))
        firsts = [stretch.pieces[0] for stretch in self.stretches]
        labels = [
            (piece.first_frame and clock_time(piece)) or one_line(self.names[piece.file.path]) for piece in firsts
        ]
        return Overview(raster, sums, np.array(self.offsets_s), np.array(labels))

    def files_table(self, lost: Mapping[Path, set[str]], suspicions: Mapping[Path, set[str]]) -> pd.DataFrame:
        """`lost` and `suspicions` say why sound of a file was, or may have been, left out of the search."""
        rows: dict[Path, dict[str, Any]] = {}
        for number, stretch in enumerate(self.stretches, 1):
            plan = self.plans[form_of(stretch)]
            unmatched = _unmatched_files(stretch)
            for path in (piece.file.path for piece in stretch.all_pieces):
                losses = sorted(lost.get(path, ()))
                losses += ["its end is left out, since another hydrophone's files stop sooner"] * (path in unmatched)
                if path not in rows:
                    remarks = [*sorted(suspicions.get(path, ())), *_remarks(plan, stretch)]
                    rows[path] = _file_row(self.files[path], number, losses, remarks)
        rows |= {path: _file_row(timed, None, [], []) for path, timed in self.files.items() if path not in rows}
        rows |= {path: {"status": "skipped", "note": cause} for path, cause in self.skipped.items()}
        table = pd.DataFrame(
            [{"file": self.names[path], **row, "path": _printable(str(path))} for path, row in rows.items()]
        )
        return table.astype({"stretch": "Int64", "channels": "Int64"})

    @property
    def fingerprint(self) -> str:
        return fingerprint(list(self.files.values()), self.names, self.skipped)


def _file_row(timed: TimedFile, stretch: int | None, losses: list[str], remarks: list[str]) -> dict[str, Any]:
    """A file that only repeats another is in no stretch."""
    file = timed.file
    notes = dict.fromkeys(filter(None, (file.note, *losses, *timed.notes, *remarks)))
    return {
        "status": "incomplete" if file.incomplete or losses else "analysed",
        "note": _printable("; ".join(notes)) or None,
        "stretch": stretch,
        "start_time": iso_time(timed.start),
        "duration_s": timed.duration_s,
        "rate_hz": file.rate_hz,
        "channels": file.channels,
    }


def _unmatched_files(stretch: Stretch) -> set[Path]:
    """The files of an array that go on after its shortest channel has ended."""
    end = stretch.frames + int(JITTER_S * stretch.rate_hz)
    longer = (column for column in (stretch, *stretch.beside) if column.offsets[-1] > end)
    return {piece.file.path for column in longer for _, piece in column.between(end, column.offsets[-1])}


def _remarks(plan: Plan, stretch: Stretch) -> Iterator[str]:
    """Where the search of a stretch falls short of what the user expects."""
    asked_hz = plan.request.asked_band_hz
    if asked_hz and asked_hz[1] > plan.band_hz[1]:
        yield f"searched only up to {plan.band_hz[1]:g} Hz"
    if unreached := [low for low, _ in plan.request.cues if low >= plan.band_hz[1]]:
        yield f"cues from {min(unreached):g} Hz up are not searched, since its rate is too low"
    if stretch.is_complex and any(low <= 0 <= high for low, high in plan.request.cues):
        yield "a line that stays at exactly 0 Hz is taken for an offset"
    if stretch.duration_s < 1:
        yield "it lasts under 1 s, in which even a loud line may not show"


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def check_band(request: Request, stretches: list[Stretch]) -> None:
    """A band or cue that no file reaches is a mistake. If only some fall short, they are searched in part."""
    if not stretches:
        return
    top_hz = max(stretch.rate_hz / (1 if stretch.is_complex else 2) for stretch in stretches)
    band_hz = request.asked_band_hz or (0.0, 0.0)
    asked_hz = [*band_hz, *request.options.cues_hz]
    if max(asked_hz) > top_hz:
        raise InputError(
            f"{max(asked_hz):g} Hz is above the Nyquist frequency of this sound, {top_hz:g} Hz; search below that."
        )
    if min(asked_hz) < 0 and not any(stretch.is_complex for stretch in stretches):
        raise InputError(f"{min(asked_hz):g} Hz is negative, and these samples are real; search from 0 Hz up.")
    if min(request.options.cues_hz, default=1) < 1 and not any(stretch.is_complex for stretch in stretches):
        raise InputError(f"The cue at {min(request.options.cues_hz):g} Hz is below 1 Hz; give it in Hz, not in kHz.")
