"""The 'harp' chunk of .x.wav and .x.flac files: the true rate, and the time of each burst of a duty cycle."""

import io
import struct
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from jaxvb.recordings.files.bursts import Burst

_FLAC_APPLICATION = 2
_MOST_BYTES = 2**24


@dataclass(frozen=True)
class HarpHeader:
    rate_hz: int  # the WAV header may give another, for playback
    start: datetime
    bursts: tuple[Burst, ...]


def read_harp(path: Path, frames: int) -> HarpHeader | None:
    """None if the file has no such chunk. Raises `ValueError` if it has one that cannot be understood."""
    chunks = _chunks(path)
    if b"harp" not in chunks:
        return None
    harp = chunks[b"harp"]
    try:
        channels, frame_bytes = struct.unpack_from("<2xH8xH", chunks.get(b"fmt ", b""))
        version, count = struct.unpack_from("<B35xH", harp)
        more = 4 * channels * (version == 2)  # a float for each channel, in the header and in every record
        records = list(struct.iter_unpack(f"<6BH4xI4xI{8 + more}x", harp[56 + more :]))
    except struct.error:
        raise ValueError from None
    rates_hz = {record[-1] for record in records}
    if len(records) != count or len(rates_hz) != 1 or 0 in rates_hz or not frame_bytes:
        raise ValueError
    starts = [datetime(2000 + record[0], *record[1:6]) + timedelta(milliseconds=record[6]) for record in records]
    bursts, first = [], 0
    for number, (start, record) in enumerate(zip(starts, records, strict=True), 1):
        stop = frames if number == count else min(first + record[7] // frame_bytes, frames)
        if stop > first:
            bursts.append(Burst(first, stop - first, (start - starts[0]).total_seconds()))
        first = stop
    return HarpHeader(rates_hz.pop(), starts[0], tuple(bursts))


def _chunks(path: Path) -> dict[bytes, bytes]:
    """The chunks before a WAV file's samples. FLAC can keep them, in application blocks named 'riff'."""
    with path.open("rb") as raw:
        source: io.BufferedIOBase = raw
        if raw.read(4) == b"fLaC":
            source, is_last = io.BytesIO(), False
            while not is_last and len(head := raw.read(4)) == 4:
                is_last, block = head[0] >= 128, raw.read(int.from_bytes(head[1:], "big"))
                if head[0] % 128 == _FLAC_APPLICATION and block.startswith(b"riff"):
                    source.write(block[4:])
        source.seek(0)
        chunks: dict[bytes, bytes] = {}
        if source.read(12).endswith(b"WAVE"):
            while len(head := source.read(8)) == 8 and head[:4] != b"data":
                size = int.from_bytes(head[4:], "little")
                chunks[head[:4]] = source.read(min(size + size % 2, _MOST_BYTES))[:size]
        return chunks
