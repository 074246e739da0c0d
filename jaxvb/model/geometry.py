"""Reading receiver positions from a table."""

import csv
import math
import re
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.numerics.checks import is_traced
from jaxvb.runtime.settings import read_text

MAX_TABLE_BYTES = 10_000_000
# Single precision holds a position this far from the origin to a millimetre.
_LOCAL_EXTENT_M = 10_000.0

# In order of preference, since a table may number both its channels and its hydrophones.
_CHANNEL_NAMES = ("array channel", "channel", "chan", "ch", "receiver", "hydrophone", "sensor", "element")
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
    `z` (down) or `up`. Map coordinates, over 10 km from their origin, are moved to the array's centre.
    """
    path = Path(path)
    if path.is_file():
        check_limit(f"bytes in {path}", path.stat().st_size, MAX_TABLE_BYTES, "give the geometry table")
    header, rows = _find_table(read_text(path), path)

    def column(index: int) -> np.ndarray:
        return np.array([_number(row, index, header[index], path) for row in rows])

    channel_column = _channel_column(header)
    assert channel_column is not None
    order = _channel_order(column(channel_column), path)
    axes = _axis_columns(header, path)
    if len(axes) < 3:
        _refuse_unread_numbers(header, rows, {channel_column, *(index for index, _ in axes.values())}, path)
    positions_m = np.zeros((len(rows), 3))
    for axis, (index, scale) in axes.items():
        positions_m[:, axis] = scale * column(index)[order]
    if np.abs(positions_m[:, :2]).max() > _LOCAL_EXTENT_M:
        positions_m[:, :2] -= positions_m[:, :2].mean(axis=0)
    if len(rows) > 1 and not np.ptp(positions_m, axis=0).any():
        raise InputError(f"{path} puts every receiver at the same point; give each its own position.")
    return positions_m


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


def _channel_column(header: list[str]) -> int | None:
    names = [re.sub(r" ?(number|no|id|index)$", "", " ".join(_words(title))) for title in header]
    return next((names.index(name) for name in _CHANNEL_NAMES if name in names), None)


def _is_axis(title: str) -> bool:
    return any(word in _AXES for word in _words(title)[:1])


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
            if _channel_column(header) is None or not any(map(_is_axis, header)):
                continue
            rows = [row for row in lines[start + 1 :] if row[1] != header and not row[1][0].startswith("#")]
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


def _refuse_unread_numbers(header: list[str], rows: list[Row], read: set[int], path: Path) -> None:
    """An absent axis is zero, unless another column might be that axis under a name that we do not know."""
    for index, (title, cell) in enumerate(zip(header, rows[0][1], strict=False)):
        if index not in read and math.isfinite(_parse(cell)):
            raise InputError(
                f"{path} lacks one of the columns x, y and z, and has the unknown column '{title}'; "
                "rename that column, or add the missing ones (metres east, north and down)."
            )


def _channel_order(channels: np.ndarray, path: Path) -> np.ndarray:
    order = np.argsort(channels)
    expected = np.arange(len(channels)) + (channels.min() != 0)
    if (wrong := np.flatnonzero(channels[order] != expected)).size:
        raise InputError(
            f"{path} has channel {channels[order][wrong[0]]:g} where channel {expected[wrong[0]]} should be; "
            "list each channel once, counting from 0 or from 1."
        )
    return order
