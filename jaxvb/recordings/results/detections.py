"""Collecting the findings of segments, in order, into the result of a run."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxvb.errors import InputError
from jaxvb.recordings.files.stretches import Stretch
from jaxvb.recordings.plan import Plan
from jaxvb.recordings.results import tables
from jaxvb.recordings.results.lines import Stitcher
from jaxvb.recordings.results.overview import Overview
from jaxvb.recordings.segments import OVERLAP_S, Findings, Span
from jaxvb.runtime.output import FORMULA_START, check_format, replacing, write_table
from jaxvb.runtime.settings import read_text
from jaxvb.signal.screening import Fault

FORMAT, FORMAT_VERSION = "jaxvb detections", 2
LINES_FILE, TRACKS_FILE, FILES_FILE = "detections.csv", "tracks.csv", "files.csv"
SUMMARY_FILE, OVERVIEW_FILE = "summary.json", "overview.npz"
RAVEN_FILE = "detections.Table.1.selections.txt"
_LOSSES = {Fault.CLIPPED: "clipping that would make false lines", Fault.NON_FINITE: "samples that are not numbers"}


@dataclass(frozen=True)
class Detections:
    """The result of `detect`. The columns of its tables are those of the files that `jaxvb detect` writes."""

    lines: pd.DataFrame
    files: pd.DataFrame
    summary: dict[str, Any]
    overview: Overview
    read_tracks: Callable[[], pd.DataFrame]

    @cached_property
    def tracks(self) -> pd.DataFrame:
        """A point every 4 s of each line. They are read on first use, since a long run has millions."""
        return self.read_tracks().sort_values(["line", "time_s"], ignore_index=True)

    def __repr__(self) -> str:
        return f"Detections({len(self.lines)} lines in {self.summary['analysed_s']:g} s of sound)"

    def save(self, folder: Path, raven: pd.DataFrame) -> None:
        """Write all but the tracks. The summary goes last, since it marks the run as finished."""
        write_table(self.lines, folder / LINES_FILE)
        write_table(self.files, folder / FILES_FILE)
        write_table(raven, folder / RAVEN_FILE, "\t")
        self.overview.save(folder / OVERVIEW_FILE)
        with replacing(folder / SUMMARY_FILE) as scratch:
            scratch.write_text(json.dumps(self.summary, indent=2) + "\n", encoding="utf-8")


def load_detections(folder: str | Path) -> Detections:
    """The result of a finished run, from the folder that it wrote."""
    folder = Path(folder).expanduser()
    try:
        summary = json.loads(read_text(folder / SUMMARY_FILE))
        check_format(summary if isinstance(summary, dict) else {}, FORMAT, FORMAT_VERSION, folder / SUMMARY_FILE)
        text = {"keep_default_na": False, "na_values": [""]}
        lines = pd.read_csv(folder / LINES_FILE, dtype=tables.COLUMNS, **text)
        if summary["format_version"] == 1:
            lines["width_hz"] = np.nan  # which it did not measure
        files = pd.read_csv(folder / FILES_FILE, dtype={"file": "str", "stretch": "Int64"}, **text)
        for table, column in ((lines, "file"), (lines, "end_file"), (files, "file")):
            table[column] = table[column].str.replace(f"^'(?={FORMULA_START})", "", regex=True)
        overview = Overview.load(folder / OVERVIEW_FILE)
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"The results in {folder} have been changed or are incomplete ({error}); run again into a new folder."
        ) from None
    return Detections(lines, files, summary, overview, partial(read_tracks, folder))


def read_tracks(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / TRACKS_FILE)


class Collector:
    def __init__(self, names: Mapping[Path, str], sum_evidence: bool, overview: Overview | None = None) -> None:
        self.names, self.overview = names, overview
        self.stitcher = Stitcher(sum_evidence)
        self.rows: list[dict[str, Any]] = []
        self._lines = tables.detections_table([])
        self.points: list[np.ndarray] = []
        self.analysed_s, self.calibration_tones = 0.0, 0
        self.fault_s = np.zeros(len(Fault))
        self.losses: dict[Path, set[str]] = defaultdict(set)  # why sound of each file was left out
        self.suspicions: dict[Path, set[str]] = defaultdict(set)  # where a segment's loss may lie in several files

    def add(self, plan: Plan, stretch: Stretch, span: Span, findings: Findings, offset_s: int = 0) -> None:
        self.analysed_s += findings.analysed_s
        self.fault_s += findings.fault_s.sum(axis=0)
        self._note_losses(stretch, span, findings)
        if self.overview:
            self.overview.add_picture(offset_s + span.start_s + span.new_s, findings.picture)
        self.stitcher.add(span, findings.tracks)
        self.settle(plan, stretch, span.stop_s - OVERLAP_S, offset_s)

    def _note_losses(self, stretch: Stretch, span: Span, findings: Findings) -> None:
        for path in map(Path, findings.damaged):
            self.losses[path].add("parts of it are damaged, and are left out")
        start, stop = (round(time_s * stretch.rate_hz) for time_s in (span.start_s + span.new_s, span.stop_s))
        for cause in (cause for fault, cause in _LOSSES.items() if findings.fault_s[:, fault].any()):
            paths = {piece.file.path for part in (stretch, *stretch.beside) for _, piece in part.between(start, stop)}
            for path in paths:
                if len(paths) == 1:
                    self.losses[path].add(f"parts of it are left out for {cause}")
                else:
                    self.suspicions[path].add(f"parts of it, or of the files around it, are left out for {cause}")

    def settle(self, plan: Plan, stretch: Stretch, next_start_s: float, offset_s: int = 0) -> None:
        """Take in what no later segment can change. With an infinite `next_start_s`, end the stretch."""
        for line, points, ended in self.stitcher.settle(next_start_s):
            if ended and tables.is_calibration_tone(line, stretch):
                self.calibration_tones += 1
                continue
            self.points.append(tables.track_points(line, stretch, points))
            if self.overview:
                self.overview.add_track(line, offset_s, points[0], points[1], ended)
            if ended:
                sensitivity_db = plan.request.options.sensitivity_db
                self.rows.append(tables.describe(line, stretch, self.names, plan.channels, sensitivity_db))

    @property
    def lines(self) -> pd.DataFrame:
        """The lines that have ended. Asking moves the new ones into this table, where they take far less room."""
        if self.rows:
            self._lines = pd.concat([self._lines, tables.detections_table(self.rows)]).sort_values(
                "line", ignore_index=True
            )
            self.rows = []
        return self._lines

    def take_points(self) -> pd.DataFrame:
        points, self.points = self.points, []
        return tables.tracks_table(points)

    @property
    def searched_all(self) -> bool:
        """Whether there was sound, and none was left out. A dropout holds none."""
        return self.analysed_s > 0 and not self.fault_s[[*_LOSSES, Fault.UNREADABLE]].any()

    @property
    def time_record(self) -> dict[str, Any]:
        left_out = {fault.name.lower(): self.fault_s[fault].item() for fault in Fault if fault > Fault.OUTSIDE}
        return {"analysed_s": round(self.analysed_s, 6), "left_out_channel_s": left_out}
