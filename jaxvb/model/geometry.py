"""Reading receiver positions from a table."""

import csv
import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.numerics.checks import is_traced, numbers
from jaxvb.runtime.settings import read_text

MAX_TABLE_BYTES = 10_000_000
# Single precision holds a position this far from the origin to a millimetre.
_LOCAL_EXTENT_M = 10_000.0

# In order of preference, since a table may number both its channels and its hydrophones.
_CHANNEL_NAMES = ("array channel", "channel", "chan", "ch", "receiver", "hydrophone", "sensor", "element")
_TRACK_NAMES = ("audio file channel", "file channel", "audio channel", "wav channel", "track")
_FILE_NAMES = ("data path", "file name root", "file name", "filename", "audio file", "file")
_AXES = {  # column name: (axis, sign)
    **dict.fromkeys(("x", "east", "easting"), (0, 1)),
    **dict.fromkeys(("y", "north", "northing"), (1, 1)),
    **dict.fromkeys(("z", "down", "depth"), (2, 1)),
    **dict.fromkeys(("up", "height"), (2, -1)),
}
_METRES_PER_UNIT = {
    **dict.fromkeys(("", "m", "metres", "meters"), 1.0),
    **{"mm": 1e-3, "cm": 1e-2, "km": 1e3, "ft": 0.3048, "feet": 0.3048},
}

Row = tuple[int, list[str]]  # line number, cells


def read_geometry(path: str | Path) -> Float[np.ndarray, "receiver 3"]:
    """Receiver positions in metres east, north and down, in channel order, from a CSV table.

    The table has a `channel` column, counted from 0 or 1, and the columns `x` (east), `y` (north) and
    `z` (down) or `up`. An `audio_file_channel` column says which track of the recording holds each receiver, and
    then sets the order. Map coordinates, over 10 km from their origin, are moved to the array's centre.
    """
    channels, positions_m = _read_table(Path(path))
    _require_every_channel(channels, path)
    return positions_m


def place_channels(geometry: str | Path | ArrayLike, chosen: Sequence[int]) -> tuple[np.ndarray, bool]:
    """Positions with a row for each channel of a recording, and whether only those of the `chosen` are known.

    `geometry` is a table or [receiver, 3] positions, of all channels or of the chosen ones. These count from 1.
    """
    if isinstance(geometry, str | Path):
        source, (channels, positions_m) = geometry, _read_table(Path(geometry))
    else:
        source, positions_m = "The geometry", numbers("geometry", geometry)
        if positions_m.shape[1:] != (3,) or not positions_m.size or not np.isfinite(positions_m).all():
            raise InputError("geometry must be a table's path, or one finite [east, north, down] for each channel.")
        channels = np.arange(len(positions_m))
    has_gaps = channels[0] > 1 or channels[-1] - channels[0] >= len(channels)
    if not chosen or not (has_gaps or len(chosen) == len(channels)):
        _require_every_channel(channels, source)
        return positions_m, False
    wanted = np.sort(chosen)
    if len(wanted) == len(channels) and np.array_equal(channels + 1, wanted):
        channels = wanted
    elif not has_gaps and not np.array_equal(channels, wanted):
        if list(chosen) != sorted(chosen):
            raise InputError(
                f"{source} could list the chosen channels in the order given, or in rising order; "
                "choose them in rising order, and list them so."
            )
        channels = wanted
    elif channels[0] == 0:
        channels = channels + 1
    if absent := set(chosen) - set(channels):
        raise InputError(f"{source} has no row for channel {min(absent)}, counted from 1; add one, or leave it out.")
    placed_m = np.zeros((wanted[-1], 3))
    placed_m[wanted - 1] = positions_m[np.searchsorted(channels, wanted)]
    return placed_m, True


def _read_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The recording's channel numbers, in rising order, and their positions."""
    path = path.expanduser()
    if path.is_file():
        check_limit(f"bytes in {path}", path.stat().st_size, MAX_TABLE_BYTES, "give the geometry table")
    header, rows = _find_table(unicodedata.normalize("NFKC", read_text(path)), path)

    def column(index: int) -> np.ndarray:
        return np.array([_number(row, index, header[index], path) for row in rows])

    channel_columns = [_column(header, names) for names in (_CHANNEL_NAMES, _TRACK_NAMES)]
    channels, tracks = (None if index is None else column(index) for index in channel_columns)
    file_columns = [index for name in _FILE_NAMES if (index := _column(header, [name])) is not None]
    files = ["/".join(cells[index] for index in file_columns if index < len(cells)) for _, cells in rows]
    channels = _recorded_channels(channels, tracks, files, path)
    order = np.argsort(channels)
    axes = _axis_columns(header, path)
    _refuse_mixed_marks(rows, [index for index, _ in axes.values()], path)
    if len(axes) < 3:
        _refuse_unread_numbers(
            header, rows, {*channel_columns, *file_columns, *(index for index, _ in axes.values())}, path
        )
    positions_m = np.zeros((len(rows), 3))
    for axis, (index, scale) in axes.items():
        positions_m[:, axis] = scale * column(index)[order]
    if np.abs(positions_m[:, :2]).max() > _LOCAL_EXTENT_M:
        positions_m[:, :2] -= positions_m[:, :2].mean(axis=0)
    if len(rows) > 1 and not np.ptp(positions_m, axis=0).any():
        raise InputError(f"{path} puts every receiver at the same point; give each its own position.")
    return channels[order], positions_m


def check_geometry(positions_m: Float[ArrayLike, "receiver 3"], channels: int, source: object) -> None:
    """Refuse a geometry that does not have one receiver for each of the `channels` of `source`."""
    receivers = np.shape(positions_m)[0]
    if receivers != channels:
        raise InputError(
            f"The geometry has {receivers} receivers, but {source} has {channels} channels; "
            "give a geometry with one row for each channel."
        )


def is_vertical(positions_m: Float[ArrayLike, "receiver 3"]) -> bool:
    """Whether the receivers are known to lie on one vertical line, which cannot see a bearing."""
    return not is_traced(positions_m) and not np.ptp(np.asarray(positions_m)[:, :2], axis=0).any()


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", title.lower())


def _column(header: list[str], wanted: Sequence[str]) -> int | None:
    names = [re.sub(r" ?(number|no|id|index)$", "", " ".join(_words(title))) for title in header]
    return next((names.index(name) for name in wanted if name in names), None)


def _is_axis(title: str) -> bool:
    return any(word in _AXES for word in _words(title)[:1])


def _is_remark(cells: list[str]) -> bool:
    """A comment, or a row that a spreadsheet has summed up."""
    return cells[0].startswith(("#", "```")) or any(
        cell.lower() in ("total", "sum", "mean", "average") for cell in cells
    )


def _find_table(text: str, path: Path) -> tuple[list[str], list[Row]]:
    """The header, under whichever separator reveals one, and the rows below it."""
    for separator in ",;\t| ":
        reader = csv.reader(text.splitlines(), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        lines = [(number, cells) for number, cells in lines if any(cells)]
        for start, (_, header) in enumerate(lines):
            if _column(header, _CHANNEL_NAMES + _TRACK_NAMES) is None or not any(map(_is_axis, header)):
                continue
            rows = [row for row in lines[start + 1 :] if row[1] != header and not _is_remark(row[1])]
            if not rows:
                raise InputError(f"{path} has a header but no receivers; add one row for each channel.")
            for number, cells in rows:
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{path}, line {number}: {len(cells)} values under {len(header)} column names; "
                        "write decimals with a point, or separate the columns with semicolons."
                    )
            return header, rows
    raise InputError(
        f"{path} has no header row with a channel column and positions; "
        "start the table with 'channel,x,y,z' (metres east, north and down)."
    )


def _axis_columns(header: list[str], path: Path) -> dict[int, tuple[int, float]]:
    """For each axis in the table, its column and the factor that turns that into metres."""
    columns: dict[int, tuple[int, float]] = {}
    for index, title in enumerate(header):
        name, *rest = _words(title) or [""]
        if name == "z" and rest[:1] in (["up"], ["down"]):
            name, *rest = rest
        unit = " ".join(rest)
        if name not in _AXES or unit not in _METRES_PER_UNIT:
            continue
        axis, sign = _AXES[name]
        if axis in columns:
            raise InputError(f"{path} gives one axis twice, as '{header[columns[axis][0]]}' and '{title}'; remove one.")
        columns[axis] = index, sign * _METRES_PER_UNIT[unit]
    return columns


def _parse(cell: str) -> float:
    # A mark that groups thousands is plain where it is a space, or where another mark follows it.
    grouped = re.fullmatch(r"[-+\N{MINUS SIGN}]?\d{1,3}(?:([,.' ])\d{3})(?:\1\d{3})*((?!\1)[.,]\d+)?", cell)
    if grouped and (grouped[2] or grouped[1] in "' " or cell.count(grouped[1]) > 1):
        cell = cell.replace(grouped[1], "")
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _number(row: Row, index: int, title: str, path: Path) -> float:
    line, cells = row
    cell = cells[index] if index < len(cells) else ""
    if not math.isfinite(value := _parse(cell)):
        raise InputError(f"{path}, line {line}: '{title}' is {cell!r}; write a plain number, or remove the row.")
    return value


def _refuse_mixed_marks(rows: list[Row], columns: list[int], path: Path) -> None:
    """Beside 0.5, 1,200 may mean twelve hundred, and so may 1.200 beside 0,5."""
    cells = [(line, cells[index]) for line, cells in rows for index in columns if index < len(cells)]
    marks = {match[0] for _, cell in cells if (match := re.search(r"[.,](?=\d+$)", cell))}
    for line, cell in cells if len(marks) > 1 else ():
        if re.fullmatch(r"\D?[1-9]\d{0,2}[.,]\d{3}", cell):
            raise InputError(
                f"{path}, line {line}: {cell!r} could be a decimal or a number of thousands; "
                "use one decimal mark throughout, and none between thousands."
            )


def _refuse_unread_numbers(header: list[str], rows: list[Row], read: set[int | None], path: Path) -> None:
    """An absent axis is zero, unless another column might be that axis under a name that we do not know."""
    for index, (title, cell) in enumerate(zip(header, rows[0][1], strict=False)):
        if index not in read and math.isfinite(_parse(cell)):
            raise InputError(
                f"{path} lacks one of the columns x, y and z, and has the unknown column '{title}'; "
                "rename that column, or add the missing ones (metres east, north and down)."
            )


def _recorded_channels(
    channels: np.ndarray | None, tracks: np.ndarray | None, files: list[str], path: Path
) -> np.ndarray:
    """Each row's channel in the recording. Where files stand side by side, their tracks follow in order of name."""
    if tracks is not None and len(set(files)) > 1 and len(set(zip(files, tracks, strict=True))) == len(files):
        keys = [
            (re.sub(r"\d+", lambda digits: digits[0].zfill(20), file), track)
            for file, track in zip(files, tracks, strict=True)
        ]
        channels = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    elif tracks is not None and (channels is None or len(set(tracks)) == len(tracks)):
        channels = tracks
    elif tracks is not None and channels is not None:
        in_order = tracks[np.argsort(channels)]
        if not ((np.diff(in_order) == 1) | (in_order[1:] == in_order[0])).all() or in_order[0] != tracks.min():
            raise InputError(
                f"{path} puts several hydrophones on one track, and does not say in which files; "
                "add a 'file' column with their names."
            )
    assert channels is not None
    values, counts = np.unique(channels, return_counts=True)
    for value in values[(counts > 1) | (values < 0) | (values % 1 != 0) | (values > 1e9)][:1]:
        raise InputError(f"{path} repeats or cannot have channel {value:g}; list each once, counting from 0 or from 1.")
    return channels.astype(int)


def _require_every_channel(channels: np.ndarray, source: object) -> None:
    expected = np.arange(len(channels)) + (channels[0] != 0)
    if (wrong := np.flatnonzero(channels != expected)).size:
        raise InputError(
            f"{source} has channel {channels[wrong[0]]} where channel {expected[wrong[0]]} should be; "
            "list each channel once, counting from 0 or from 1, or choose those that it has with --channel."
        )
