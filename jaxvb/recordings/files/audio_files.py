"""Sound files as recorders leave them: what each really holds, whatever its header says."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import soundfile

from jaxvb.errors import InputError
from jaxvb.recordings.files import audiomoth
from jaxvb.recordings.files.bursts import Burst
from jaxvb.recordings.files.decoding import Decoder, View, decoding
from jaxvb.recordings.files.harp import read_harp
from jaxvb.recordings.files.lengths import measure, read_header

SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".caf", ".au"),
    *(".ogg", ".oga", ".opus", ".mp3"),
}
# The narrowest type that holds every digit. int16 is read several times as fast as the others.
_DTYPES = {"PCM_16": "int16", "PCM_32": "float64", "DOUBLE": "float64"}
_RETRY_FRAMES = 4096


@dataclass(frozen=True)
class AudioFile:
    path: Path
    rate_hz: float
    channels: int
    frames: int
    dtype: str
    view: View
    note: str = ""  # what the user should know about it
    incomplete: bool = False
    start: datetime | None = None  # by its header
    bursts: tuple[Burst, ...] = ()  # if it has gaps
    gaps_unknown: bool = False
    is_complex = False

    def open(self) -> "AudioReader":
        return AudioReader(self)

    def noting(self, note: str) -> "AudioFile":
        return replace(self, note="; ".join(filter(None, (self.note, note))))


class AudioReader:
    def __init__(self, file: AudioFile) -> None:
        self.file = file
        self.decoder: Decoder | None = None
        self.opened = ExitStack()
        self.position = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        """[time, channel], masked where the file is damaged."""
        samples = np.empty((stop - start, self.file.channels), self.file.dtype)
        if self._fill(samples, start):
            return samples
        damaged = np.zeros(samples.shape, bool)
        for first in range(0, len(samples), _RETRY_FRAMES):
            part = slice(first, first + _RETRY_FRAMES)
            if not self._fill(samples[part], start + first):
                samples[part], damaged[part] = 0, True
        return np.ma.MaskedArray(samples, damaged)

    def _fill(self, samples: np.ndarray, start: int) -> bool:
        try:
            if self.decoder is None:
                self.decoder, _ = self.opened.enter_context(decoding(self.file.path, self.file.view))
                self.position = 0
            if start != self.position:
                self.decoder.seek(start)
            count = self.decoder.buffer_read_into(samples, self.file.dtype)
        except soundfile.LibsndfileError:
            self.close()
            return False
        except OSError as error:
            raise InputError(
                f"{self.file.path} has gone ({error.strerror}). Put it back and repeat the command, which resumes."
            ) from None
        self.position = start + count
        return count == len(samples)

    def close(self) -> None:
        self.opened.close()
        self.decoder = None


def probe_audio(path: Path) -> AudioFile:
    """Describe a sound file. Raises `InputError` with the cause if nothing can be read from it."""
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    header = read_header(path)
    try:
        length = measure(path, header)
    except soundfile.LibsndfileError as error:
        raise InputError(f"its sound does not decode ({error.error_string.rstrip('.')})") from None
    if length.frames <= 0:
        raise InputError("it holds no samples")
    dtype, start = _DTYPES.get(header.subtype, "float32"), audiomoth.comment_time(header.comment)
    file = AudioFile(
        path, header.rate_hz, header.channels, length.frames, dtype, length.view, length.note, length.incomplete, start
    )
    if dtype == "int16" and file.channels == 1 and audiomoth.may_be_triggered(path.stem, header.comment):
        with closing(file.open()) as reader:
            return replace(file, bursts=audiomoth.triggered_bursts(reader.read, file.frames, file.rate_hz))
    return _with_harp_header(file)


def _with_harp_header(file: AudioFile) -> AudioFile:
    try:
        harp = read_harp(file.path, file.frames)
    except ValueError:
        unknown = replace(file, gaps_unknown=True)
        return unknown.noting("its HARP header cannot be read, so clock times and any gaps inside it are not known")
    if harp is None:
        is_harp = file.path.stem.lower().endswith(".x")
        return file.noting("it has lost its HARP header, so times assume that it has no gaps") if is_harp else file
    if harp.rate_hz != file.rate_hz:
        file = file.noting(f"it was recorded at {harp.rate_hz} Hz, though other programs play it at {file.rate_hz} Hz")
    return replace(file, rate_hz=harp.rate_hz, start=harp.start, bursts=harp.bursts)
