"""The layouts of BELLHOP's two-dimensional ASCII `.arr` files."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from jaxvb.errors import InputError, check_limit
from jaxvb.numerics.checks import require, require_single
from jaxvb.runtime.settings import read_text

MAX_FILE_BYTES = 200_000_000
COLUMNS = 8  # amplitude, phase, complex delay, launch and arrival angles, surface and bottom bounces
_IMAGINARY_DELAY = 3  # the column that old releases lack, since their amplitudes include the absorption


def read_tables(path: Path, range_m: float | None, source_depth_m: float | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """The receiver depths and, at the chosen range and source, a table of arrivals for each."""
    if path.is_file():
        check_limit(f"bytes in {path}", path.stat().st_size, MAX_FILE_BYTES, "compute only the array's range")
        with path.open("rb") as file:
            if b"\0" in file.read(8):
                raise InputError(f"{path} is binary; run BELLHOP with the run type 'A', for ASCII arrivals.")
    text = read_text(path).replace(",", " ")
    words = text.split()
    kind = words[0].strip("'\"").upper() if words else ""
    if kind == "3D":
        raise InputError(f"{path} comes from BELLHOP3D; give the arrivals of a two-dimensional run.")
    stream = _Numbers(iter(words[kind == "2D" :]), path)
    stream.take(1, "the frequency")
    axes = ("source depths", "receiver depths", "ranges")
    if kind == "2D":
        sources_m, depths_m, ranges_m = (stream.take(stream.count(axis), axis) for axis in axes)
    else:  # older releases write all three counts first
        counts = [stream.count(axis) for axis in axes]
        sources_m, depths_m, ranges_m = map(stream.take, counts, axes)
    if not (sources_m.size and depths_m.size and ranges_m.size):
        raise InputError(f"{path} lists no source, receiver or range; give a BELLHOP .arr file.")
    source = _choose("source_depth_m", source_depth_m, sources_m, path)
    distance = _choose("range_m", range_m, ranges_m, path)

    # The file does not state its layout, so it has the one that accounts for every value.
    # An irregular grid has one receiver at each range, at the depth with the same place in its list.
    body, errors = list(stream.words), []
    for rows in (len(depths_m), *[1] * (len(depths_m) == len(ranges_m) > 1)):
        for columns in _likely_columns(text):
            shape = len(sources_m), rows, len(ranges_m)
            try:
                tables = _tables(_Numbers(iter(body), path), shape, columns, (source, distance))
            except InputError as error:
                errors.append(error)
            else:
                return depths_m if rows == len(depths_m) else depths_m[[distance]], tables
    raise errors[0]


def _likely_columns(text: str) -> list[int]:
    """By the lengths of the lines below the header, unless the compiler that wrote them wrapped them."""
    lengths = Counter(len(line.split()) for line in text.splitlines()[5:1000])
    return [
        columns for columns in (COLUMNS, COLUMNS - 1) if lengths[columns] == max(lengths[COLUMNS], lengths[COLUMNS - 1])
    ]


def _tables(stream: "_Numbers", shape: tuple[int, int, int], columns: int, chosen: tuple[int, int]) -> list[np.ndarray]:
    """`shape` counts sources, depths at each range, and ranges. A source and a range are `chosen`."""
    tables = []
    for source in range(shape[0]):
        stream.count("arrivals")
        for _, distance in np.ndindex(shape[1:]):
            table = stream.take(columns * stream.count("arrivals"), "an arrival").reshape(-1, columns)
            if (source, distance) == chosen:
                tables.append(table if columns == COLUMNS else np.insert(table, _IMAGINARY_DELAY, 0, axis=1))
    if next(stream.words, None) is not None:
        raise InputError(f"{stream.path} has more values than its counts say; write it again with BELLHOP.")
    return tables


@dataclasses.dataclass
class _Numbers:
    words: Iterator[str]
    path: Path

    def take(self, count: int, what: str) -> np.ndarray:
        words = list(islice(self.words, count))
        if len(words) < count:
            raise InputError(f"{self.path} ends inside {what}; it is cut short, or is not a BELLHOP .arr file.")
        try:
            values = np.array(words, dtype=float)
        except ValueError as error:
            raise InputError(f"{self.path}, in {what}: {error}; give a BELLHOP .arr file in ASCII.") from None
        require(f"In {self.path}, {what}", values)
        return values

    def count(self, what: str) -> int:
        value = self.take(1, f"the count of {what}")
        whole = "a whole number; give a BELLHOP .arr file with 7 or 8 values to an arrival"
        require(
            f"In {self.path}, the count of {what}",
            value,
            lambda n: (n % 1 == 0) & (n >= 0) & (n < 1e9),
            whole,
        )
        return int(value[0])


def _choose(name: str, wanted: float | None, values: np.ndarray, path: Path) -> int:
    if wanted is None and len(values) == 1:
        return 0
    if wanted is not None:
        require_single(**{name: wanted})
        require(name, wanted)
        nearest = int(np.abs(values - wanted).argmin())
        # The file's values are rounded, but a request well on the way to the next one is for neither.
        gaps = np.abs(values[values != values[nearest]] - values[nearest])
        if abs(values[nearest] - wanted) <= min(1e-5 * abs(wanted), gaps.min(initial=np.inf) / 4):
            return nearest
    listed = np.array2string(values, threshold=8, separator=", ", formatter={"float": "{:.8g}".format})
    raise InputError(f"{name} is {wanted}, and {path} has {listed}; set it to one of those.")
