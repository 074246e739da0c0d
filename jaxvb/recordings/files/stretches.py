"""Finding recordings, and joining consecutive files into stretches of unbroken sound."""

import bisect
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxvb.errors import InputError, check_limit
from jaxvb.recordings.files import array_files, audio_files
from jaxvb.recordings.files.array_files import MAX_CHANNELS, ArrayFile
from jaxvb.recordings.files.audio_files import AudioFile
from jaxvb.recordings.files.names import read_stamp
from jaxvb.recordings.options import Options
from jaxvb.signal.spectra import sample_unit

MAX_FILES = 1_000_000
_RATES_HZ = 32, 10_000_000
JITTER_S = 2.05  # each of two names can be a second out
_SYSTEM_FOLDERS = ".", "$", "__MACOSX", "lost+found", "System Volume Information"

File = AudioFile | ArrayFile


@dataclass(frozen=True)
class Piece:
    """Unbroken sound in one file: all of it, unless it was recorded in bursts."""

    file: File
    first_frame: int
    frames: int
    start: datetime | None = None  # has a time zone only if it is known

    @property
    def duration_s(self) -> float:
        return self.frames / self.file.rate_hz


@dataclass(frozen=True)
class Stretch:
    """Consecutive pieces of one recorder, with those of any other hydrophones of the same array `beside` them."""

    pieces: tuple[Piece, ...]
    beside: tuple["Stretch", ...] = ()

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *itertools.accumulate(piece.frames for piece in self.pieces)]

    @property
    def rate_hz(self) -> float:
        return self.pieces[0].file.rate_hz

    @property
    def is_complex(self) -> bool:
        return self.pieces[0].file.is_complex

    @property
    def channels(self) -> int:
        return self.pieces[0].file.channels + sum(other.channels for other in self.beside)

    @property
    def frames(self) -> int:
        return min([self.offsets[-1], *(other.frames for other in self.beside)])

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate_hz

    @property
    def all_pieces(self) -> list[Piece]:
        return [piece for stretch in (self, *self.beside) for piece in stretch.pieces]

    def locate(self, time_s: float) -> tuple[Piece, float]:
        """The piece that holds this time of the stretch, and the time within it."""
        index = min(bisect.bisect_right(self.offsets, time_s * self.rate_hz), len(self.pieces)) - 1
        return self.pieces[max(index, 0)], time_s - self.offsets[max(index, 0)] / self.rate_hz

    def between(self, start: int, stop: int) -> Iterator[tuple[int, Piece]]:
        """The pieces that hold any of these frames, each with its offset in the stretch."""
        first, last = bisect.bisect_right(self.offsets, start) - 1, bisect.bisect_left(self.offsets, stop)
        return zip(self.offsets[first:last], self.pieces[first:last], strict=False)

    def excerpt(self, start_s: float, stop_s: float, channels: tuple[int, ...] | None) -> "Excerpt":
        start, stop = int(start_s * self.rate_hz), int(stop_s * self.rate_hz) + 1
        columns = [list(stretch.between(start, stop)) for stretch in (self, *self.beside)]
        count = self.channels if channels is None else len(channels)
        return Excerpt(self.rate_hz, count, self.frames, self.is_complex, columns, channels)


class Excerpt:
    """Reads a stretch's frames from the few files that one task needs, which is all that travels to a worker."""

    def __init__(
        self,
        rate_hz: float,
        channels: int,
        frames: int,
        is_complex: bool,
        columns: list[list[tuple[int, Piece]]],
        chosen: tuple[int, ...] | None,
    ) -> None:
        self.rate_hz, self.channels, self.frames, self.is_complex = rate_hz, channels, frames, is_complex
        self.columns, self.chosen = columns, chosen
        self.readers: dict[int, tuple[File, Any]] = {}
        self.damaged: set[str] = set()  # the paths of files with samples that did not decode

    def read(self, start: int, stop: int) -> np.ndarray:
        columns = [
            _join(
                [
                    self._read(column, piece, max(start - offset, 0), min(stop - offset, piece.frames))
                    for offset, piece in pieces
                    if offset < stop and offset + piece.frames > start
                ],
                axis=0,
            )
            for column, pieces in enumerate(self.columns)
        ]
        samples = _join(columns, axis=1)
        return samples if self.chosen is None else samples[:, [channel - 1 for channel in self.chosen]]

    def _read(self, column: int, piece: Piece, start: int, stop: int) -> np.ndarray:
        file = piece.file
        if column in self.readers and self.readers[column][0] is not file:
            self.readers.pop(column)[1].close()
        if column not in self.readers:
            self.readers[column] = file, file.open()
        samples = self.readers[column][1].read(piece.first_frame + start, piece.first_frame + stop)
        if np.ma.is_masked(samples):
            self.damaged.add(str(file.path))
        return samples

    def close(self) -> None:
        while self.readers:
            self.readers.popitem()[1][1].close()


def _join(parts: list[np.ndarray], axis: int) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    if len({part.dtype for part in parts}) > 1:
        parts = [part * np.float32(sample_unit(part.dtype)) for part in parts]
    return (np.ma if any(map(np.ma.is_masked, parts)) else np).concatenate(parts, axis=axis)


def find_files(paths: Iterable[str | Path], with_arrays: bool) -> list[Path]:
    """The files named, and the recordings in the folders named. Arrays beside sound files count `with_arrays`."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path.")
        files = [path]
        if path.is_dir():
            entries, locked = _walk(path)
            files = [entry for entry in entries if entry.suffix.lower() in audio_files.SUFFIXES]
            if with_arrays or not files:
                files += [entry for entry in entries if entry.suffix.lower() in array_files.SUFFIXES]
            files += locked  # so that they are reported as skipped
            if not files:
                raise InputError(f"{path} holds no WAV, FLAC, AIFF, .npy or .mat file; give a folder of recordings.")
        elif path.name.startswith("._"):  # macOS metadata, which a shell's * can pick up
            continue
        found |= {file.resolve(): Path(os.path.abspath(file)) for file in files}  # noqa: PTH100
    check_limit("files", len(found), MAX_FILES, "analyse a part of them at a time")
    return sorted(found.values(), key=_natural_order)


def _walk(root: Path) -> tuple[list[Path], list[Path]]:
    """The visible files under a folder, through links too, and the folders that cannot be listed."""
    entries: list[Path] = []
    errors: list[OSError] = []
    visited = set()
    for folder, folders, names in os.walk(root, onerror=errors.append, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_SYSTEM_FOLDERS))
        entries += [Path(folder, name) for name in names if not name.startswith(".")]
    return entries, [Path(error.filename) for error in errors]


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def check_sound(file: File, time_pattern: str | None = None) -> File:
    if not _RATES_HZ[0] <= file.rate_hz <= _RATES_HZ[1]:
        raise InputError(f"its rate of {file.rate_hz:g} Hz is outside {_RATES_HZ[0]} to {_RATES_HZ[1]:,} Hz")
    if file.channels > MAX_CHANNELS:
        raise InputError(f"it has {file.channels} channels, and the limit is {MAX_CHANNELS}")
    if file.frames < file.rate_hz / 2 and read_stamp(file.path.stem, time_pattern) is None:
        raise InputError(f"it lasts {file.frames / file.rate_hz:.2g} s, and a line needs at least 0.5 s")
    return file


def probe(path: Path, options: Options) -> File:
    """Raises `InputError` with the cause if the file cannot be used."""
    try:
        if path.suffix.lower() in array_files.SUFFIXES:
            file: File = array_files.probe_array(path, options.rate_hz, options.variable, options.time_axis)
        else:
            file = audio_files.probe_audio(path)
    except OSError as error:
        raise InputError(f"it cannot be opened ({error.strerror})") from None
    return check_sound(file, options.time_pattern)


def join_files(files: Iterable[File], options: Options) -> list[Stretch]:
    """Stretches in order of recorder and time. A file with no time in its name is a stretch of its own."""
    recorders: dict[tuple, list[Piece]] = defaultdict(list)
    for file in files:
        stamp = read_stamp(file.path.stem, options.time_pattern)
        name = stamp.recorder if stamp else str(file.path)
        bursts = file.bursts or ((0, stamp.start if stamp else None),)
        for (first, start), (stop, _) in itertools.pairwise([*bursts, (file.frames, None)]):
            if start and stamp and stamp.is_utc:
                start = start.replace(tzinfo=UTC)
            elif start and options.utc_offset_h is not None:
                start = (start - timedelta(hours=options.utc_offset_h)).replace(tzinfo=UTC)
            if first < file.frames:
                key = name if start else str(file.path), bool(start and start.tzinfo)
                recorders[key].append(Piece(file, first, min(stop, file.frames) - first, start))
    return [stretch for pieces in recorders.values() for run in _by_folder(pieces) for stretch in _chain(run)]


def _clock_s(piece: Piece) -> float:
    return piece.start.replace(tzinfo=UTC).timestamp() if piece.start else 0.0


def _by_folder(pieces: list[Piece]) -> list[list[Piece]]:
    """Folders that follow each other in time hold one recorder's days. Folders that overlap hold two recorders."""
    pieces = sorted(pieces, key=_clock_s)
    folders: dict[tuple, list[Piece]] = defaultdict(list)
    for piece in pieces:
        folders[piece.file.path.parent, piece.file.path.suffix.lower()].append(piece)
    overlap = any(
        _clock_s(after) < _clock_s(before) + before.duration_s - JITTER_S or _clock_s(after) == _clock_s(before)
        for before, after in itertools.pairwise(pieces)
    )
    return list(folders.values()) if overlap else [pieces]


def _chain(pieces: list[Piece]) -> Iterator[Stretch]:
    run = pieces[:1]
    for before, after in itertools.pairwise(pieces):
        gap_s = _clock_s(after) - _clock_s(before) - before.duration_s
        forms = {(piece.file.rate_hz, piece.file.channels, piece.file.is_complex) for piece in (before, after)}
        if len(forms) > 1 or abs(gap_s) > (0.05 if before.file is after.file else JITTER_S):
            yield Stretch(tuple(run))
            run = []
        run.append(after)
    yield Stretch(tuple(run))


def gather_arrays(stretches: list[Stretch], receivers: int) -> list[Stretch]:
    """Put side by side, in order of name, the stretches that start together and have `receivers` channels in all."""
    together: dict[tuple, list[Stretch]] = defaultdict(list)
    for index, stretch in enumerate(stretches):
        first = stretch.pieces[0]
        key = (index,) if stretch.channels >= receivers else (first.start or first.file.path.parent, stretch.rate_hz)
        together[key].append(stretch)
    gathered = []
    for group in together.values():
        group.sort(key=lambda stretch: _natural_order(stretch.pieces[0].file.path))
        whole = sum(stretch.channels for stretch in group) == receivers
        gathered += [replace(group[0], beside=tuple(group[1:]))] if whole else group
    return gathered


def sound_of(samples: np.ndarray, rate_hz: float) -> Excerpt:
    """All of an array [time, channel], to be read as a recording is."""
    file = array_files.in_memory(samples, rate_hz, 0)
    return Stretch((Piece(file, 0, file.frames),)).excerpt(0, file.frames / rate_hz, None)
