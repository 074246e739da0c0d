"""How much sound a file really holds, judged by what decodes."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from jaxvb.errors import InputError
from jaxvb.recordings.files.decoding import AS_IT_IS, View, decoding

_SAMPLE_BYTES = {
    **dict.fromkeys(("PCM_U8", "PCM_S8", "ULAW", "ALAW"), 1),
    **{"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8},
}
_BYTE_ORDER = {
    **dict.fromkeys(("WAV", "WAVEX", "RF64", "W64"), "LITTLE"),
    **dict.fromkeys(("AIFF", "CAF", "AU"), "BIG"),
}
_UNKNOWN_LENGTH = 2**62
_MP3_FRAME = 1152  # samples
_MP3_PADDING = 5 * _MP3_FRAME  # the frame of a length tag, and the silence that it says to trim


@dataclass(frozen=True)
class Header:
    """What a file says of itself."""

    rate_hz: int
    channels: int
    frames: int
    kind: str
    subtype: str
    endian: str
    comment: str
    log: str  # libsndfile's, from reading it
    data_start: int
    view: View  # through which it could be read


@dataclass(frozen=True)
class Length:
    frames: int
    view: View = AS_IT_IS  # through which they decode
    note: str = ""
    incomplete: bool = False


def read_header(path: Path) -> Header:
    cause = ""
    for view in _views(path):
        try:
            with decoding(path, view) as (sound, file):
                form = sound.samplerate, sound.channels, sound.frames, sound.format, sound.subtype, sound.endian
                return Header(*form, sound.comment, sound.extra_info, file.seek(0, io.SEEK_CUR), view)
        except soundfile.LibsndfileError as error:
            cause = cause or error.error_string.rstrip(".")
    raise InputError(f"it is not a sound file that can be read ({cause})")


def _views(path: Path) -> Iterator[View]:
    """libsndfile refuses a CAF file that is shorter than its header says, or whose length was never filled in."""
    yield AS_IT_IS
    with path.open("rb") as raw:
        start = raw.read(2**16)
    if start.startswith(b"caff"):
        if (size_at := start.find(b"data" + b"\xff" * 8) + 4) >= 4:
            yield View(patch=(size_at, (path.stat().st_size - size_at - 8).to_bytes(8, "big")))
        yield View(endless=True)


def measure(path: Path, header: Header) -> Length:
    if header.kind in _BYTE_ORDER and header.subtype in _SAMPLE_BYTES:
        return _plain_length(path, header)
    if header.kind == "FLAC":
        return _flac_length(path, header)
    if header.kind == "MP3":
        return _mp3_length(path, header)
    frames, *_ = _decode_all(path, header.view)
    if header.kind == "OGG" and (fault := _ogg_fault(path)):
        return Length(frames, header.view, f"{fault}; {frames / header.rate_hz:.1f} s decode", True)
    if frames < header.frames or _missing_bytes(header.log) > 8:
        return Length(frames, header.view, f"cut short or damaged: {frames / header.rate_hz:.1f} s decode", True)
    return Length(frames, header.view)


def _compared(header: Header, frames: int, view: View) -> Length:
    """The length of a file that holds other than its header counts."""
    held, counted = f"{frames / header.rate_hz:.1f} s", f"{header.frames / header.rate_hz:.1f} s"
    if header.frames >= _UNKNOWN_LENGTH:
        return Length(frames, view, f"its header gives no length; {held} decode")
    if frames < header.frames:
        return Length(frames, view, f"cut short: {held} of {counted} decode", True)
    return Length(frames, view, f"its header counts {counted}, but it holds {held}; all are read")


def _plain_length(path: Path, header: Header) -> Length:
    """Samples that are stored as they are can be counted from the file's size."""
    size, frame_bytes = path.stat().st_size, header.channels * _SAMPLE_BYTES[header.subtype]
    present, counted = (size - header.data_start) // frame_bytes, header.frames
    order = _BYTE_ORDER[header.kind] if header.endian == "FILE" else header.endian
    headerless = View(header.data_start, (header.rate_hz, header.channels, header.subtype, order))
    if present < counted:
        return _compared(header, present, headerless)
    if present > counted + 8:
        with path.open("rb") as raw:
            if counted == 0 or not _chunk_at(raw, header.data_start + counted * frame_bytes, size):
                return _compared(header, present, headerless)
    elif (missing := _missing_bytes(header.log)) >= frame_bytes:
        seconds = missing / frame_bytes / header.rate_hz
        return Length(counted, header.view, f"cut short: {seconds:.1f} s that its header counts are missing", True)
    return Length(counted, header.view)


def _missing_bytes(log: str) -> int:
    """From libsndfile's log of the header. The largest sizes mean 'unknown', as a program that streams writes."""
    sizes = [(int(said), int(found)) for said, found in re.findall(r": (\d+) \(should be (\d+)\)", log)]
    unknown = [abs(said - limit) < 8192 for said, _ in sizes for limit in (2**31, 2**32)]
    return 0 if any(unknown) else max((said - found for said, found in sizes), default=0)


def _chunk_at(raw: BinaryIO, position: int, size: int) -> bool:
    """Whether metadata, and not more samples, follows the declared end of the data."""
    raw.seek(position)
    after = raw.read(24)
    for padding in (0, position % 2, -position % 8):
        name, length = after[padding : padding + 4], after[padding + 4 : padding + 8]
        if name.startswith(b"ID3") or name.startswith(b"TAG") and size - position <= 256:
            return True
        fits = min(int.from_bytes(length, "little"), int.from_bytes(length, "big")) <= size - position
        if re.fullmatch(rb"[A-Za-z_][\w ]{3}", name) and fits:
            return True
    return False


def _flac_length(path: Path, header: Header) -> Length:
    """FLAC can seek, so its last sample is found by bisection."""

    def reaches(count: int, view: View) -> bool:
        try:
            with decoding(path, view) as (sound, _):
                sound.seek(count - 1)
                return len(sound.read(1)) == 1
        except soundfile.LibsndfileError:
            return False

    size, good, view = path.stat().st_size, 0, AS_IT_IS
    bad = min(header.frames, 2**16 * size)
    if header.frames < _UNKNOWN_LENGTH and reaches(header.frames, view):
        with path.open("rb") as raw:
            start = raw.read(26)
        if not start.startswith(b"fLaC"):
            return Length(header.frames)
        view = View(patch=(21, bytes([start[21] & 0xF0, 0, 0, 0, 0])))  # the count, where 0 means unknown
        if not reaches(header.frames + 1, view):
            return Length(header.frames)
        good, bad = header.frames + 1, 2**16 * size
    while bad - good > 1:
        middle = min((good + bad) // 2, max(2 * good, size))
        good, bad = (middle, bad) if reaches(middle, view) else (good, middle)
    return _compared(header, good, view)


def _decode_all(path: Path, view: View) -> tuple[int, int, bool]:
    """The frames that decode from the start, the bytes that the decoder did not get to, and whether it failed."""
    frames, failed = 0, False
    with decoding(path, view) as (sound, file):
        block = np.empty((4 * _MP3_FRAME, sound.channels), np.float32)
        try:
            while count := sound.buffer_read_into(block, "float32"):
                frames += count
        except soundfile.LibsndfileError:
            failed = True
        return frames, path.stat().st_size - file.tell(), failed


def _mp3_length(path: Path, header: Header) -> Length:
    """The decoder stops at the length in the tag or, with no tag, at a guess from the first frame's size."""
    with path.open("rb") as raw:
        start = raw.read(10)
        title_bytes = 0
        if start.startswith(b"ID3"):
            title_bytes = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(start[6:])))
        raw.seek(title_bytes)
        tag = re.search(b"Xing|Info", raw.read(4096))
        raw.seek(max(0, path.stat().st_size - 4096))
        end = raw.read()
    view = View(endless=True, patch=tag and (title_bytes + tag.start(), bytes(4)))
    frames, unread_bytes, failed = _decode_all(path, view)
    has_trailer = b"APETAGEX" in end or b"LYRICS" in end or not any(end[-512:])  # tags or padding, and no sound
    if unread_bytes > 4096 and not has_trailer:
        return Length(frames, view, f"damaged: only its first {frames / header.rate_hz:.1f} s decode", True)
    if tag and abs(frames - header.frames) > _MP3_PADDING:
        return _compared(header, frames, view)
    if tag and frames >= header.frames:
        return Length(header.frames)
    if failed and not has_trailer:
        return Length(frames, view, f"cut short inside a frame: {frames / header.rate_hz:.1f} s decode", True)
    return Length(frames, view)


def _ogg_fault(path: Path) -> str:
    """An Ogg file states no length, but its pages follow each other up to one that is marked as the last."""
    size, flags = path.stat().st_size, 0
    with path.open("rb") as raw:
        while not flags & 4:
            page = raw.read(27)
            if len(page) < 27 or not page.startswith(b"OggS") or raw.seek(sum(raw.read(page[26])), io.SEEK_CUR) > size:
                return "cut short or damaged"
            flags = page[5]
        return "it holds several streams, and only the first is read" if raw.read(4) == b"OggS" else ""
