"""Joining consecutive files into stretches of unbroken sound, and the hydrophones of an array side by side."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from jaxvb.recordings.files.bursts import Burst
from jaxvb.recordings.files.finding import natural_order
from jaxvb.recordings.files.overlaps import repeated_frames
from jaxvb.recordings.files.recorders import group_by_recorder
from jaxvb.recordings.files.stretches import JITTER_S, Piece, Stretch
from jaxvb.recordings.files.timing import TimedFile

_BURST_JITTER_S = 0.05


def join_files(files: list[TimedFile], apart_by_folder: bool = False) -> list[Stretch]:
    """Stretches in order of recorder and time. Overlaps are added to the files' notes.

    With `apart_by_folder`, equal samples in two folders are two hydrophones, and not a copy.
    """
    recorders = [[file] for file in files if file.start is None]
    for is_utc in (False, True):
        recorders += group_by_recorder([file for file in files if file.start and bool(file.start.tzinfo) == is_utc])
    order = {file.file.path: index for index, file in enumerate(files)}
    stretches: list[Stretch] = []
    for recorder in sorted(recorders, key=lambda recorder: min(order[file.file.path] for file in recorder)):
        notes = {file.file.path: file.notes for file in recorder}
        pieces = [piece for file in recorder for piece in _pieces(file)]
        if recorder[0].start is None:
            stretches += [Stretch((piece,)) for piece in pieces]
            continue
        pieces.sort(key=lambda piece: (piece.clock_s, -piece.frames, order[piece.file.path]))
        for run in _by_folder(list(_without_repeats(pieces, notes, apart_by_folder))):
            stretches += _chain(run, notes)
    return stretches


def _pieces(timed: TimedFile) -> Iterator[Piece]:
    for first, frames, after_s in timed.file.bursts or [Burst(0, timed.file.frames, 0.0)]:
        start = timed.start and timed.start + timedelta(seconds=after_s)
        yield Piece(timed.file, first, frames, start, timed.is_soundtrap)


def _without_repeats(pieces: list[Piece], notes: dict[Path, list[str]], apart_by_folder: bool) -> Iterator[Piece]:
    running: list[Piece] = []
    for piece in pieces:
        running = [before for before in running if before.clock_s + before.duration_s > piece.clock_s]
        for before in running:
            elsewhere = apart_by_folder and before.file.path.parent != piece.file.path.parent
            if piece.frames and before.file is not piece.file and not elsewhere:
                piece = _trimmed(piece, before, notes)
        if piece.frames:
            running.append(piece)
            yield piece


def _trimmed(piece: Piece, before: Piece, notes: dict[Path, list[str]]) -> Piece:
    if not (count := repeated_frames(before, piece)):
        return piece
    seconds = count / piece.file.rate_hz
    notes[piece.file.path].append(f"{seconds:.1f} s of it repeat {before.file.path.name}, and count once")
    start = piece.start and piece.start + timedelta(seconds=seconds)
    return replace(piece, first_frame=piece.first_frame + count, frames=piece.frames - count, start=start)


def _gap_s(before: Piece, after: Piece) -> float:
    return after.clock_s - before.clock_s - before.duration_s


def _by_folder(pieces: list[Piece]) -> list[list[Piece]]:
    """Folders that follow each other in time hold one recorder's days. Folders that overlap hold two recorders."""
    pieces.sort(key=lambda piece: piece.clock_s)
    folders: dict[Path, list[Piece]] = defaultdict(list)
    for piece in pieces:
        folders[piece.file.path.parent].append(piece)
    overlap = any(
        _gap_s(before, after) < -JITTER_S or after.clock_s == before.clock_s
        for before, after in itertools.pairwise(pieces)
        if before.file.path.parent != after.file.path.parent
    )
    return list(folders.values()) if overlap else [pieces]


def _chain(pieces: list[Piece], notes: dict[Path, list[str]]) -> list[Stretch]:
    runs: list[list[Piece]] = []
    going: list[list[Piece]] = []  # more than one only where files overlap
    for piece in pieces:
        going = [run for run in going if _gap_s(run[-1], piece) <= JITTER_S]
        if fitting := [run for run in going if _continues(run[-1], piece)]:
            max(fitting, key=lambda run: run[-1].file.path.suffix == piece.file.path.suffix).append(piece)
            continue
        for before in (run[-1] for run in going if _gap_s(run[-1], piece) < -JITTER_S):
            notes[piece.file.path].append(
                f"its time overlaps that of {before.file.path.name} by {-_gap_s(before, piece):.1f} s, but its "
                "samples differ; both are searched, so a line may have a row in each"
            )
        runs.append([piece])
        going.append(runs[-1])
    return [Stretch(tuple(run)) for run in runs]


def _continues(before: Piece, after: Piece) -> bool:
    jitter_s = _BURST_JITTER_S if before.file is after.file else JITTER_S
    return before.form == after.form and abs(_gap_s(before, after)) <= jitter_s and after.clock_s > before.clock_s


def gather_arrays(stretches: list[Stretch], receivers: int, or_more: bool) -> list[Stretch]:
    """Put side by side, in order of name, the stretches that start together and have `receivers` channels in all."""
    together: dict[tuple, list[Stretch]] = defaultdict(list)
    for index, stretch in enumerate(stretches):
        first = stretch.pieces[0]
        key = (index,) if stretch.channels >= receivers else (first.start or first.file.path.parent, stretch.rate_hz)
        together[key].append(stretch)
    gathered = []
    for group in together.values():
        group.sort(key=lambda stretch: natural_order(stretch.pieces[0].file.path))
        channels = sum(stretch.channels for stretch in group)
        whole = channels >= receivers if or_more else channels == receivers
        gathered += [replace(group[0], beside=tuple(group[1:]))] if whole else group
    return gathered
