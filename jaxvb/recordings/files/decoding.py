"""Opening sound with libsndfile, which believes a header even where the bytes behind it say otherwise."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import soundfile

_ENDLESS_BYTES = 2**40
_TRAILER_BYTES = 128  # where an MP3 decoder looks for a tag


class Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which fails at the end of an unfinished FLAC file.
        return False


@dataclass(frozen=True)
class View:
    """How a file is shown to the decoder, so that a wrong length in it hides no sound."""

    start: int = 0  # the bytes before this are hidden
    raw: tuple[int, int, str, str] | None = None  # with no header: the rate, channels, subtype and byte order
    endless: bool = False  # the decoder cannot work out a length from the file's size
    patch: tuple[int, bytes] | None = None  # the bytes at this position read as these


AS_IT_IS = View()


class _ViewedFile(io.FileIO):
    def __init__(self, path: Path, view: View) -> None:
        super().__init__(path)
        self.view, self.position = view, 0
        self.size = _ENDLESS_BYTES if view.endless else path.stat().st_size - view.start

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, position + (0, self.position, self.size)[whence])
        return self.position

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        first, target = self.view.start + self.position, memoryview(buffer)
        if self.view.endless and self.position >= self.size - _TRAILER_BYTES:
            count = max(0, min(len(target), self.size - self.position))
            target[:count] = bytes(count)
        else:
            super().seek(first)
            count = super().readinto(target) or 0
        if self.view.patch:
            for place, value in enumerate(self.view.patch[1], self.view.patch[0] - first):
                if 0 <= place < count:
                    target[place] = value
        self.position += count
        return count


@contextmanager
def decoding(path: Path, view: View = AS_IT_IS) -> Iterator[tuple[Decoder, io.FileIO]]:
    """The decoder, and the file under it. Python opens that, since libsndfile cannot take every name."""
    with io.FileIO(path) if view == AS_IT_IS else _ViewedFile(path, view) as file:
        form = (*view.raw, "RAW") if view.raw else ()
        with Decoder(file.fileno() if view == AS_IT_IS else file, "r", *form, closefd=False) as decoder:
            yield decoder, file
