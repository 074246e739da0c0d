"""What an AudioMoth writes into its files: the start time, and the silences that a triggered recording leaves out."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone

import numpy as np

from jaxvb.recordings.files.bursts import Burst

_BLOCK_FRAMES = 256
_COUNT_BITS = 32
_SCAN_FRAMES = 2**22


def comment_time(comment: str) -> datetime | None:
    match = re.match(r"Recorded at (\d\d:\d\d:\d\d \d\d/\d\d/\d{4}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)", comment)
    if match is None:
        return None
    offset = timedelta(hours=int(match[3] or 0), minutes=int(match[4] or 0))
    try:
        zone = timezone(-offset if match[2] == "-" else offset)
        return datetime.strptime(match[1], "%H:%M:%S %d/%m/%Y").replace(tzinfo=zone)
    except ValueError:
        return None


def may_be_triggered(stem: str, comment: str) -> bool:
    """The comment tells of a trigger too, so a file that was renamed is known by that."""
    return bool(re.search(r"\d{6}T(?![a-z\d])", stem, re.I) or re.search("AudioMoth.*(threshold|trigger)", comment))


def triggered_bursts(read: Callable[[int, int], np.ndarray], frames: int, rate_hz: float) -> tuple[Burst, ...]:
    """The sound between the markers of a one-channel file, or nothing if it has no marker."""
    markers = list(_markers(read, frames))
    bursts, first, elapsed = [], 0, 0
    for position, blocks in [*markers, (frames, 0)]:
        if position > first:
            bursts.append(Burst(first, position - first, elapsed / rate_hz))
        elapsed += position - first + blocks * _BLOCK_FRAMES
        first = position + _BLOCK_FRAMES
    return tuple(bursts) if markers else ()


def _markers(read: Callable[[int, int], np.ndarray], frames: int) -> Iterator[tuple[int, int]]:
    """Each marker's frame, and the blocks that it stands for: 32 bits as ±1, lowest first, and then zeros."""
    for start in range(0, frames - _BLOCK_FRAMES + 1, _SCAN_FRAMES):
        samples = np.ma.getdata(read(start, min(start + _SCAN_FRAMES + _BLOCK_FRAMES - 1, frames)))[:, 0]
        count = len(samples) - _BLOCK_FRAMES + 1
        places = np.flatnonzero((samples[_COUNT_BITS - 1 :][:count] == -1) & (samples[_COUNT_BITS:][:count] == 0))
        for step in range(_BLOCK_FRAMES):
            places = places[np.abs(samples[places + step]) == (step < _COUNT_BITS)]
        for place in places.tolist():
            if blocks := sum(1 << bit for bit in range(_COUNT_BITS) if samples[place + bit] == 1):
                yield start + place, blocks
