"""Sound that two files both hold."""

from contextlib import closing

import numpy as np

from jaxvb.recordings.files.stretches import JITTER_S, Piece
from jaxvb.signal.conditioning import sample_unit

_PROBE_FRAMES = 256
_LEAST_OVERLAP_S = 0.5


def repeated_frames(before: Piece, after: Piece) -> int:
    """How many of the first frames of `after` repeat those of `before`. The clocks say where to look."""
    rate_hz = before.file.rate_hz
    lag_s = after.clock_s - before.clock_s
    if before.form != after.form or before.duration_s - lag_s < _LEAST_OVERLAP_S:
        return 0
    # From well inside the overlap, since a file may start with silence.
    first = max(0, int((min(before.duration_s - lag_s, after.duration_s) - JITTER_S) / 2 * rate_hz))
    probe = _read(after, first, first + _PROBE_FRAMES)
    if len(probe) < _PROBE_FRAMES or (probe == probe[0]).all():
        return 0
    expected, reach = round(lag_s * rate_hz) + first, int(JITTER_S * rate_hz)
    start = max(expected - reach, 0)
    nearby = _read(before, start, expected + reach + _PROBE_FRAMES)
    places = np.arange(len(nearby) - _PROBE_FRAMES + 1)
    # A copy may have been rounded to 16 bits.
    tolerance = min(2.0**-14, np.abs(np.diff(probe, axis=0)).mean() / 20)
    for step, frame in enumerate(probe):
        places = places[(np.abs(nearby[places + step] - frame) <= tolerance).all(axis=1)]
    if not len(places):
        return 0
    lag = start + int(places[np.abs(start + places - expected).argmin()]) - first
    count = min(before.frames - lag, after.frames)
    ends = _read(before, lag + count - _PROBE_FRAMES, lag + count), _read(after, count - _PROBE_FRAMES, count)
    return count if lag >= 0 and (np.abs(ends[0] - ends[1]) <= tolerance).all() else 0


def _read(piece: Piece, start: int, stop: int) -> np.ndarray:
    with closing(piece.file.open()) as reader:
        stop = max(start, min(stop, piece.frames))
        samples = reader.read(piece.first_frame + start, piece.first_frame + stop)
    return np.ma.getdata(samples) * np.float64(sample_unit(samples.dtype))
