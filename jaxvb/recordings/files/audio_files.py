"""Sound files as recorders leave them: what each really holds, whatever its header says."""

import io
import re
import struct
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from jaxvb.errors import InputError

SUFFIXES = {".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".caf", ".au", ".ogg", ".mp3"}
_SAMPLE_BYTES = {
    "PCM_U8": 1,
    "PCM_S8": 1,
    "ULAW": 1,
    "ALAW": 1,
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}
_BYTE_ORDER = {
    **dict.fromkeys(("WAV", "WAVEX", "RF64", "W64"), "LITTLE"),
    **dict.fromkeys(("AIFF", "CAF", "AU"), "BIG"),
}
_UNKNOWN_LENGTH = 2**62
_RETRY_FRAMES = 4096


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which fails at the end of an unfinished FLAC file.
        return False


class _Tail(io.FileIO):
    """A file from `offset` on, so that its samples can be read without their header."""

    def __init__(self, path: Path, offset: int) -> None:
        super().__init__(path)
        self.offset = offset
        self.seek(0)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(position + self.offset * (whence == io.SEEK_SET), whence) - self.offset

    def tell(self) -> int:
        return super().tell() - self.offset


@dataclass(frozen=True)
class AudioFile:
    path: Path
    rate_hz: float
    channels: int
    frames: int
    subtype: str
    note: str = ""  # what the user should know about it
    incomplete: bool = False
    headerless: tuple[int, str] | None = None  # the offset and byte order of samples that the header omits
    bursts: tuple[tuple[int, datetime | None], ...] = ()  # first frame and time of each part, if it says
    is_complex = False

    def open(self) -> "AudioReader":
        return AudioReader(self)


class AudioReader:
    def __init__(self, file: AudioFile) -> None:
        self.file = file
        self.dtype = "int16" if file.subtype == "PCM_16" else "float32"  # int16 is read several times as fast
        self.decoder: _Decoder | None = None
        self.tail: _Tail | None = None
        self.position = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        """[time, channel], masked where the file is damaged."""
        samples = np.empty((stop - start, self.file.channels), self.dtype)
        if self._fill(samples, start):
            return samples
        if not self.file.path.exists():
            raise InputError(f"{self.file.path} has gone. Put it back and repeat the command, which resumes.")
        damaged = np.zeros(samples.shape, bool)
        for first in range(0, len(samples), _RETRY_FRAMES):
            part = slice(first, first + _RETRY_FRAMES)
            if not self._fill(samples[part], start + first):
                samples[part], damaged[part] = 0, True
        return np.ma.MaskedArray(samples, damaged)

    def _fill(self, samples: np.ndarray, start: int) -> bool:
        try:
            decoder = self.decoder = self.decoder or self._open()
            if start != self.position:
                decoder.seek(start)
            count = decoder.buffer_read_into(samples, self.dtype)
        except soundfile.LibsndfileError:
            self.close()
            return False
        self.position = start + count
        return count == len(samples)

    def _open(self) -> _Decoder:
        file, self.position = self.file, 0
        if file.headerless is None:
            return _Decoder(file.path)
        self.tail = _Tail(file.path, file.headerless[0])
        return _Decoder(self.tail, "r", int(file.rate_hz), file.channels, file.subtype, file.headerless[1], "RAW")

    def close(self) -> None:
        for opened in (self.decoder, self.tail):
            if opened is not None:
                opened.close()
        self.decoder = self.tail = None


def probe_audio(path: Path) -> AudioFile:
    """Describe a sound file. Raises `InputError` with the cause if nothing can be read from it."""
    size = path.stat().st_size
    if size == 0:
        raise InputError("the file is empty")
    with path.open("rb") as raw:
        try:
            with _Decoder(raw.fileno(), closefd=False) as sound:
                offset = raw.seek(0, io.SEEK_CUR)
                rate_hz, channels, frames = sound.samplerate, sound.channels, sound.frames
                kind, subtype, endian, log = sound.format, sound.subtype, sound.endian, sound.extra_info
        except soundfile.LibsndfileError as error:
            raise InputError(f"it is not a sound file that can be read ({error.error_string.rstrip('.')})") from None
    note, incomplete, headerless = "", False, None
    bursts: tuple[tuple[int, datetime | None], ...] = ()
    if kind == "FLAC":
        declared, frames = frames, _decodable_frames(path, frames, size)
        if declared >= _UNKNOWN_LENGTH:
            note = f"its header gives no length; {frames / rate_hz:.1f} s decode"
        elif frames < declared:
            note, incomplete = f"cut short: {frames / rate_hz:.1f} s of {declared / rate_hz:.1f} s decode", True
    elif kind in _BYTE_ORDER and subtype in _SAMPLE_BYTES:
        frame_bytes = channels * _SAMPLE_BYTES[subtype]
        order = _BYTE_ORDER[kind] if endian == "FILE" else endian
        present = (size - offset) // frame_bytes
        with path.open("rb") as raw:
            if present > frames + 8 and (frames == 0 or not _chunk_at(raw, offset + frames * frame_bytes, size)):
                note = (
                    f"its header counts {frames / rate_hz:.1f} s, but it holds {present / rate_hz:.1f} s; all are read"
                )
                frames, headerless = present, (offset, order)
            elif (missing := _missing_bytes(log)) >= frame_bytes and present <= frames + 8:
                seconds = missing / frame_bytes / rate_hz
                note, incomplete = f"cut short: {seconds:.1f} s that its header counts are missing", True
            bursts, times_note = _harp_bursts(raw, offset, frame_bytes)
        note = "; ".join(filter(None, (note, times_note)))
    if frames <= 0:
        raise InputError("it holds no samples")
    return AudioFile(path, rate_hz, channels, frames, subtype, note, incomplete, headerless, bursts)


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


def _decodable_frames(path: Path, declared: int, size: int) -> int:
    def reaches(count: int) -> bool:
        try:
            with _Decoder(path) as sound:
                sound.seek(count - 1)
                return len(sound.read(1)) == 1
        except soundfile.LibsndfileError:
            return False

    if declared < _UNKNOWN_LENGTH and reaches(declared):
        return declared
    good, bad = 0, min(declared, 2**16 * size)
    while bad - good > 1:
        middle = min((good + bad) // 2, max(2 * good, size))
        good, bad = (middle, bad) if reaches(middle) else (good, middle)
    return good


def _harp_bursts(raw: BinaryIO, offset: int, frame_bytes: int) -> tuple[tuple[tuple[int, datetime | None], ...], str]:
    """The 'harp' chunk of an .x.wav file lists the start time and length of each burst of recording."""
    raw.seek(0)
    header = raw.read(min(offset, 2**22))
    if header[36:40] != b"harp":
        return (), ""
    try:
        (length,), (count,) = struct.unpack_from("<I", header, 40), struct.unpack_from("<H", header, 80)
        if length != 56 + 32 * count:
            raise ValueError
        bursts, frame = [], 0
        for year, *clock, milliseconds, _, burst_bytes in struct.iter_unpack("<6BHII16x", header[100 : 44 + length]):
            bursts.append((frame, datetime(2000 + year, *clock) + timedelta(milliseconds=milliseconds)))
            frame += burst_bytes // frame_bytes
    except (struct.error, ValueError):
        return ((0, None),), "its HARP header cannot be read, so clock times and any gaps inside it are not known"
    return tuple(bursts), ""
