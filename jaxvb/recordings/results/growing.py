"""The tables that grow while a run lasts, so that users can look at its results so far."""

import time
from contextlib import suppress
from pathlib import Path

import pandas as pd

from jaxvb.errors import WriteError
from jaxvb.recordings.results.detections import LINES_FILE, TRACKS_FILE, Collector
from jaxvb.runtime.output import write_table, writing

_WRITE_EVERY_S = 10.0
_MOST_WAITING_TRACKS = 2000


class GrowingTables:
    def __init__(self, folder: Path, collector: Collector) -> None:
        self.folder, self.collector = folder, collector
        self.unwritten: list[pd.DataFrame] = []
        self.written_bytes = 0
        self.next_write_s = 0.0

    def update(self) -> None:
        """Write now and then. Windows locks a table that a spreadsheet has open, so a failure waits for later."""
        started_s = time.monotonic()
        is_due = started_s >= self.next_write_s
        if is_due or len(self.collector.points) > _MOST_WAITING_TRACKS:
            with suppress(WriteError):
                self.write_tracks()
        if is_due:
            with suppress(WriteError):
                write_table(self.collector.lines, self.folder / LINES_FILE)
            self.next_write_s = started_s + _WRITE_EVERY_S + 50 * (time.monotonic() - started_s)

    def write_tracks(self) -> None:
        self.unwritten.append(self.collector.take_points())
        path = self.folder / TRACKS_FILE
        with writing(path), path.open("ab") as file:
            file.truncate(self.written_bytes)  # what an earlier run or a failed write left
            text = pd.concat(self.unwritten).to_csv(header=not self.written_bytes, index=False, lineterminator="\n")
            added_bytes = file.write(text.encode())
        self.unwritten, self.written_bytes = [], self.written_bytes + added_bytes
