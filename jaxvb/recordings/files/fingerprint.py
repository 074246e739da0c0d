"""A digest of a run's recordings, by which a results folder knows whether they have changed."""

import hashlib
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from jaxvb.recordings.files.timing import TimedFile

_READ_WHOLE_BYTES = 2**28  # of all files together: more would hold up the start of the run
_BLOCK_BYTES = 2**20
_END_BYTES = 8192


def fingerprint(files: list[TimedFile], names: Mapping[Path, str], skipped: Iterable[Path]) -> str:
    """It covers names, times and contents. For a large archive, times of last change stand in for the contents."""
    digest = hashlib.sha256(repr(sorted(names[path] for path in skipped)).encode())
    is_small = sum(timed.file.path.stat().st_size for timed in files) <= _READ_WHOLE_BYTES
    for timed in files:
        file = timed.file
        if (samples := getattr(file, "samples", None)) is not None:
            blocks = np.array_split(samples, 1 + samples.nbytes // _BLOCK_BYTES)
            contents: object = samples.dtype.str, _checksum(block.tobytes() for block in blocks)
        else:
            contents = _whole(file.path) if is_small else _outline(file.path)
        digest.update(repr((names[file.path], file.frames, file.rate_hz, str(timed.start), contents)).encode())
    return digest.hexdigest()[:16]


def _checksum(blocks: Iterable[bytes]) -> int:
    value = 0
    for block in blocks:
        value = zlib.crc32(block, value)
    return value


def _whole(path: Path) -> int:
    with path.open("rb") as raw:
        return _checksum(iter(lambda: raw.read(_BLOCK_BYTES), b""))


def _outline(path: Path) -> tuple[int, int, int]:
    with path.open("rb") as raw:
        start = raw.read(_END_BYTES)
        raw.seek(max(0, raw.seek(0, os.SEEK_END) - _END_BYTES))
        # Whole seconds, which a copy to another disk can keep.
        return _checksum([start, raw.read()]), raw.tell(), int(path.stat().st_mtime)
