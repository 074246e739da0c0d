"""Lines as rows: the tables of detections and of tracks."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxvb.inference.tracking.numbering import is_likely_hum
from jaxvb.recordings.files.stretches import Piece, Stretch
from jaxvb.recordings.results.lines import Line

COLUMNS = {
    "line": "int64",
    "file": "string",
    **dict.fromkeys(("start_s", "end_s", "frequency_hz", "low_hz", "high_hz", "drift_hz_per_s"), "float64"),
    **dict.fromkeys(("snr_db_hz", "evidence", "coherence_s"), "float64"),
    **dict.fromkeys(("channel", "family", "harmonic"), "Int64"),
    "fundamental_hz": "float64",
    "likely_hum": "bool",
    **dict.fromkeys(("level_db_re_1upa", "bearing_deg", "elevation_deg"), "float64"),
    "bearing_ambiguous": "boolean",
    **dict.fromkeys(("start_time", "end_time", "end_file"), "string"),
    "end_file_s": "float64",
    "width_hz": "float64",
}
TRACK_COLUMNS = ("line", "time_s", "frequency_hz", "snr_db_hz", "bearing_deg")
_CALIBRATION_S = 10.0  # a SoundTrap's calibration tones are over this soon after the start of a file
_CALIBRATION_SNR_HZ = 30.0
_LEAST_SNR_HZ = 0.01


def line_times_s(line: Line, stretch: Stretch) -> tuple[float, float]:
    return max(line.start_s - 0.5, 0.0), min(line.stop_s - 0.5, stretch.duration_s)


def in_file_s(stretch: Stretch, time_s: float) -> tuple[Piece, float]:
    piece, within_s = stretch.locate(time_s)
    return piece, within_s + piece.first_frame / piece.file.rate_hz


def is_calibration_tone(line: Line, stretch: Stretch) -> bool:
    piece, end_s = stretch.locate(line.stop_s - 1)
    at_start = end_s < min(_CALIBRATION_S, piece.duration_s - 3) and line.stop_s - line.start_s < end_s + 4
    return at_start and line.mean("snr") > _CALIBRATION_SNR_HZ and piece.is_soundtrap


def clock_time(piece: Piece, within_s: float = 0.0) -> str | None:
    return iso_time(piece.start and piece.start + timedelta(seconds=within_s))


def iso_time(time: datetime | None) -> str | None:
    """ISO 8601, with a final Z only if the time is known to be UTC."""
    return None if time is None else time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def describe(
    line: Line, stretch: Stretch, names: Mapping[Path, str], channels: tuple[int, ...], sensitivity_db: float | None
) -> dict[str, Any]:
    """The row of a line that has ended."""
    start_s, end_s = line_times_s(line, stretch)
    (first, start_in_file_s), (last, end_in_file_s) = in_file_s(stretch, start_s), in_file_s(stretch, end_s - 1e-6)
    count, frequency_hz = line.stop_s - line.start_s, line.mean("frequency")
    covariance = line.mean("frequency_time") - frequency_hz * (count - 1) / 2
    spread_hz = math.sqrt(max(line.mean("frequency_squared") - frequency_hz**2, 0))
    row = {
        "line": line.number,
        "file": names[first.file.path],
        "start_s": round(start_in_file_s, 3),
        "end_s": round(start_in_file_s + end_s - start_s, 3),
        "frequency_hz": round(frequency_hz, 3),
        "low_hz": round(line.low_hz, 3),
        "high_hz": round(line.high_hz, 3),
        "width_hz": round(line.width_hz, 1),
        "drift_hz_per_s": round(12 * covariance / max(count**2 - 1, 1), 6) + 0.0,
        "snr_db_hz": round(10 * math.log10(max(line.mean("snr"), _LEAST_SNR_HZ)), 1),
        "evidence": round(line.evidence, 1),
        "coherence_s": line.coherences.most_common(1)[0][0],
        "channel": channels[line.channels.most_common(1)[0][0]],
        "start_time": clock_time(*stretch.locate(start_s)),
        "end_time": clock_time(*stretch.locate(end_s)),
        "end_file": names[last.file.path],
        "end_file_s": round(end_in_file_s, 3),
    }
    if line.families:
        family, harmonic = line.families.most_common(1)[0][0]
        row |= {"family": family, "harmonic": harmonic, "fundamental_hz": round(frequency_hz / harmonic, 4)}
    row["likely_hum"] = is_likely_hum(frequency_hz, spread_hz + line.width_hz / 2, row.get("harmonic"))
    if sensitivity_db is not None and line.mean("power") > 0:
        row["level_db_re_1upa"] = round(10 * math.log10(line.mean("power")) + abs(sensitivity_db), 1)
    if line.sums["pointing"]:
        row["bearing_deg"] = round(float(np.angle(line.sums["pointing"], deg=True)) % 360, 1) % 360
        row["bearing_ambiguous"] = line.sums["ambiguous"] > 0
    if line.sums["elevations"]:
        row["elevation_deg"] = round(line.sums["elevation"] / line.sums["elevations"], 1)
    return row


def track_points(line: Line, stretch: Stretch, points: np.ndarray) -> np.ndarray:
    """[point, TRACK_COLUMNS], timed as the line's row is: from the start of its first file."""
    start_s, end_s = line_times_s(line, stretch)
    times_s = np.clip(points[0], start_s, end_s) - start_s + in_file_s(stretch, start_s)[1]
    snr_db_hz = 10 * np.log10(np.maximum(points[2], _LEAST_SNR_HZ))
    numbers = np.full(len(times_s), line.number)
    return np.column_stack([numbers, times_s.round(3), points[1].round(3), snr_db_hz.round(1), points[3].round(1)])


def detections_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(COLUMNS)).sort_values("line", ignore_index=True)
    return table.astype(COLUMNS)


def tracks_table(points: list[np.ndarray]) -> pd.DataFrame:
    values = np.concatenate([np.zeros((0, len(TRACK_COLUMNS))), *points])
    return pd.DataFrame(values, columns=TRACK_COLUMNS).astype({"line": int})


def without_lone_harmonics(table: pd.DataFrame) -> pd.DataFrame:
    """Families renumbered from 1, without those whose other members ended up in another."""
    lone = table.groupby("family")["harmonic"].transform("nunique").fillna(0) < 2
    table.loc[lone, ["family", "harmonic", "fundamental_hz"]] = np.nan
    return table.assign(family=table["family"].rank(method="dense").astype("Int64"))
