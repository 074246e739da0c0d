"""Finding the recordings under some paths, and describing each."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxvb.errors import InputError, check_limit
from jaxvb.recordings.files import array_files, audio_files
from jaxvb.recordings.files.array_files import MAX_CHANNELS
from jaxvb.recordings.files.names import read_stamps
from jaxvb.recordings.files.stretches import File
from jaxvb.recordings.options import Options

MAX_FILES = 1_000_000
_RATES_HZ = 32, 10_000_000
_SYSTEM_FOLDERS = ".", "$", "__MACOSX", "lost+found", "System Volume Information"
# Sound that libsndfile cannot decode, and the remedy.
_PACKED = {
    ".sud": "it is a packed SoundTrap file; unpack it to WAV with SoundTrap Host",
    ".dtg": "it is a packed DTAG file; unpack it to WAV with the tag's own software",
    **dict.fromkeys((".wac", ".w4v"), "it is a packed Wildlife Acoustics file; convert it to WAV with Kaleidoscope"),
    **dict.fromkeys(
        (".m4a", ".aac", ".wma", ".wv", ".ape", ".dsg", ".x3a", ".mseed"),
        "its format cannot be read; convert it to WAV or FLAC",
    ),
}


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
            files += [entry for entry in entries if entry.suffix.lower() in _PACKED]
            files += locked  # so that they are reported as skipped
            if not files:
                raise InputError(f"{path} holds no WAV, FLAC, AIFF, .npy or .mat file; give a folder of recordings.")
        elif path.name.startswith("._"):  # macOS metadata, which a shell's * can pick up
            continue
        found |= {file.resolve(): Path(os.path.abspath(file)) for file in files}  # noqa: PTH100
    check_limit("files", len(found), MAX_FILES, "analyse a part of them at a time")
    unpacked = {path.stem for path in found.values() if path.suffix.lower() in audio_files.SUFFIXES}
    wanted = (path for path in found.values() if path.suffix.lower() not in _PACKED or path.stem not in unpacked)
    return sorted(wanted, key=natural_order)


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


def natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def check_sound(file: File, time_pattern: str | None = None) -> File:
    if not _RATES_HZ[0] <= file.rate_hz <= _RATES_HZ[1]:
        raise InputError(f"its rate of {file.rate_hz:g} Hz is outside {_RATES_HZ[0]} to {_RATES_HZ[1]:,} Hz")
    if file.channels > MAX_CHANNELS:
        raise InputError(f"it has {file.channels} channels, and the limit is {MAX_CHANNELS}")
    if file.frames < file.rate_hz / 2 and not read_stamps(file.path.stem, time_pattern)[0]:
        raise InputError(f"it lasts {file.frames / file.rate_hz:.2g} s, and a line needs at least 0.5 s")
    return file


def probe(path: Path, options: Options) -> File:
    """Raises `InputError` with the cause if the file cannot be used."""
    if path.suffix.lower() in _PACKED:
        raise InputError(_PACKED[path.suffix.lower()])
    try:
        if path.suffix.lower() in array_files.SUFFIXES:
            file: File = array_files.probe_array(path, options.rate_hz, options.variable, options.time_axis)
        else:
            file = audio_files.probe_audio(path)
            if options.rate_hz not in (None, file.rate_hz):
                file = file.noting(f"its own rate of {file.rate_hz:g} Hz is used, since --rate is for arrays")
    except OSError as error:
        raise InputError(f"it cannot be opened ({error.strerror})") from None
    return check_sound(file, options.time_pattern)
