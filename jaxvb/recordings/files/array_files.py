"""Samples in arrays: in memory, or in .npy and .mat files."""

import zlib
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np

from jaxvb.errors import InputError
from jaxvb.recordings.files.bursts import Burst

SUFFIXES = {".npy", ".mat"}
MAX_CHANNELS = 256
_RATE_NAMES = ("fs", "rate", "rate_hz", "samplerate", "sample_rate", "sampling_rate")


def time_first(samples: np.ndarray, time_axis: int | None) -> np.ndarray:
    """A view as [time, channel]. Without `time_axis`, the shape must leave no doubt which axis is time."""
    if samples.dtype.kind not in "iufc":
        raise InputError(f"the array holds {samples.dtype}, not numbers")
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim != 2:
        raise InputError(f"the array has shape {samples.shape}; give it one axis of time and at most one of channels")
    if time_axis is None:
        short, long = sorted(samples.shape)
        if short > 64 or short > 1 and long < 1024:
            raise InputError(f"either axis of the shape {samples.shape} could be time; say which with --time-axis")
        time_axis = samples.shape.index(long)
    return samples.T if time_axis else samples


class ArrayReader:
    def __init__(self, samples: np.ndarray) -> None:
        self.samples = samples

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.samples[start:stop]

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class ArrayFile:
    """An array in a file or, if `samples` is set, in memory."""

    path: Path
    rate_hz: float
    channels: int
    frames: int
    is_complex: bool
    variable: str | None = None
    time_axis: int | None = None
    samples: np.ndarray | None = None
    note: str = ""
    incomplete: bool = False
    start: datetime | None = None
    bursts: tuple[Burst, ...] = ()
    gaps_unknown: bool = False

    def open(self) -> ArrayReader:
        if self.samples is not None:
            return ArrayReader(self.samples)
        return ArrayReader(time_first(_load(self.path, self.variable), self.time_axis))


def in_memory(samples: np.ndarray, rate_hz: float, time_axis: int | None) -> ArrayFile:
    samples = time_first(np.asarray(samples), time_axis)
    return ArrayFile(Path(), rate_hz, samples.shape[1], len(samples), np.iscomplexobj(samples), samples=samples)


def probe_array(path: Path, rate_hz: float | None, variable: str | None, time_axis: int | None) -> ArrayFile:
    """Describe a .npy or .mat file. Raises `InputError` with the cause if it cannot be used."""
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    note = ""
    if path.suffix.lower() == ".mat":
        variables = _matlab_variables(path, path.stat().st_mtime_ns)
        variable = _choose_variable(variables, variable)
        rates = [value for name, value in variables.items() if name.lower() in _RATE_NAMES and value.size == 1]
        own_hz = float(rates[0].real.item()) if len(rates) == 1 else None
        if rate_hz and own_hz and rate_hz != own_hz:
            note = f"it gives its rate as {own_hz:g} Hz, but --rate {rate_hz:g} is used"
        rate_hz = rate_hz or own_hz
    if rate_hz is None:
        raise InputError("an array has no sampling rate; give it with --rate")
    samples = time_first(_load(path, variable), time_axis)
    if not samples.size:
        raise InputError("it holds no samples")
    return ArrayFile(
        path, rate_hz, samples.shape[1], len(samples), np.iscomplexobj(samples), variable, time_axis, note=note
    )


def _load(path: Path, variable: str | None) -> np.ndarray:
    if path.suffix.lower() == ".mat":
        return _matlab_variables(path, path.stat().st_mtime_ns)[str(variable)]
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"it is not a whole .npy array of numbers ({error})") from None


@lru_cache(maxsize=1)
def _matlab_variables(path: Path, _modified_ns: int) -> dict[str, np.ndarray]:
    import scipy.io

    try:
        # Names with underscores are MATLAB's own, such as the workspace of a function handle.
        contents = {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("__")}
        # MATLAB stores whole numbers in the smallest type that holds them. Their class sets the full scale.
        packed = [name for name, value in contents.items() if _holds(value, "iu")]
        if packed:
            contents |= scipy.io.loadmat(path, mat_dtype=True, variable_names=packed)
    except NotImplementedError:
        raise InputError("it is in MATLAB's version 7.3 format; save it again with '-v7'") from None
    except (ValueError, TypeError, IndexError, OSError, zlib.error, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"it is not a MATLAB file that can be read ({error})") from None
    return {name: value for name, value in contents.items() if _holds(value, "iufc") and not name.startswith("__")}


def _holds(value: object, kinds: str) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds


def _choose_variable(variables: dict[str, np.ndarray], wanted: str | None) -> str:
    long = [name for name, value in variables.items() if value.size > 64]
    if not long:
        raise InputError("it holds no array of samples; save them as a variable of their own, outside any struct")
    if wanted is not None and wanted not in long:
        raise InputError(f"it has no samples named '{wanted}'; give --variable one of {', '.join(long)}")
    if wanted is None and len(long) > 1:
        raise InputError(f"any of {', '.join(long)} could be the samples; say which with --variable")
    return wanted or long[0]
