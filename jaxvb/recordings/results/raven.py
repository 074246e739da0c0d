"""The lines as a Raven selection table."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from jaxvb.recordings.files.stretches import Piece, Stretch
from jaxvb.recordings.results.tables import in_file_s
from jaxvb.runtime.output import one_line

_OWN_COLUMNS = {"line": "Line", "frequency_hz": "Frequency (Hz)", "snr_db_hz": "SNR (dB-Hz)", "evidence": "Evidence"}


def raven_table(
    lines: pd.DataFrame, files: pd.DataFrame, stretches: list[Stretch], names: Mapping[Path, str]
) -> pd.DataFrame:
    """Raven counts time through the files end to end, in the order of `files`, so gaps between them take none."""
    used = files[files["status"] != "skipped"].set_index("file")
    before_s = used["duration_s"].cumsum() - used["duration_s"]
    lines = _in_own_files(lines, stretches, names)
    paths = lines["file"].map(used["path"]).map(one_line)
    reach_hz = (lines["width_hz"] / 2).clip(lower=1)  # a box needs a height
    table = pd.DataFrame(
        {
            "Selection": np.arange(1, len(lines) + 1),
            "View": "Spectrogram 1",
            "Channel": lines["channel"],
            "Begin Time (s)": (lines["file"].map(before_s) + lines["start_s"]).astype(float).round(6),
            "End Time (s)": (lines["end_file"].map(before_s) + lines["end_file_s"]).astype(float).round(6),
            "Low Freq (Hz)": (lines["low_hz"] - reach_hz).round(3),
            "High Freq (Hz)": (lines["high_hz"] + reach_hz).round(3),
            "Begin Path": paths,
            "File Offset (s)": lines["start_s"],
            "Begin File": paths.map(lambda path: Path(path).name),
            "Annotation": np.where(lines["likely_hum"], "likely hum", "line"),
        }
    )
    return table.join(lines[list(_OWN_COLUMNS)].rename(columns=_OWN_COLUMNS))


def _in_own_files(lines: pd.DataFrame, stretches: list[Stretch], names: Mapping[Path, str]) -> pd.DataFrame:
    """Rows name the files of an array's first hydrophone. Move each to the file and track of its own channel."""
    places: dict[str, list[tuple[Piece, Stretch, int]]] = defaultdict(list)
    for stretch in (stretch for stretch in stretches if stretch.beside):
        for piece, offset in zip(stretch.pieces, stretch.offsets, strict=False):
            places[names[piece.file.path]].append((piece, stretch, offset))
    moved = {}
    for line in lines[lines["file"].isin(places)].itertuples():
        begun = (place for place in places[line.file] if place[0].first_frame / place[1].rate_hz <= line.start_s + 1e-3)
        piece, stretch, offset = max(begun, key=lambda place: place[0].first_frame)
        start_s, channel = line.start_s + (offset - piece.first_frame) / stretch.rate_hz, line.channel
        for column in (stretch, *stretch.beside):
            if channel <= column.pieces[0].file.channels:
                break
            channel -= column.pieces[0].file.channels
        first, first_s = in_file_s(column, start_s)
        last, last_s = in_file_s(column, start_s + line.end_s - line.start_s - 1e-3)
        ends = names[first.file.path], round(first_s, 3), names[last.file.path], round(last_s + 1e-3, 3)
        moved[line.Index] = channel, *ends
    columns = ["channel", "file", "start_s", "end_file", "end_file_s"]
    lines = lines.copy()
    lines.update(pd.DataFrame.from_dict(moved, "index", columns=columns))
    return lines
