"""`jaxvb detect` as a whole process, against reading the same files and taking a SciPy spectrogram."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import soundfile

RATE_HZ = 48_000
FILE_S = 600
LINES_DB_HZ = {150.0: 20, 321.5: 6, 643.0: 0}

# SciPy's default overlap of an eighth, single precision and one minute at a time are each its quicker choice.
_YARDSTICK = """
import pathlib, sys, scipy.signal, soundfile
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    for block in soundfile.blocks(path, 60 * 48000, dtype="float32"):
        scipy.signal.spectrogram(block, 48000, nperseg=48000)
"""
_DETECT = "from jaxvb.cli.app import main; main()"


def _write_recordings(folder: Path, hours: float) -> None:
    """Consecutive 16-bit files of noise with three lines. They are links to one file, so all are in memory."""
    folder.mkdir()
    times = [datetime(2024, 1, 1) + timedelta(seconds=start) for start in range(0, round(hours * 3600), FILE_S)]
    first, *others = (folder / f"{start:%Y%m%d_%H%M%S}.wav" for start in times)
    generator, times_s = np.random.default_rng(0), np.arange(10 * RATE_HZ) / RATE_HZ
    lines = sum(
        2 * np.sqrt(10 ** (db / 10) / RATE_HZ) * np.cos(2 * np.pi * hz * times_s) for hz, db in LINES_DB_HZ.items()
    )
    with soundfile.SoundFile(first, "w", RATE_HZ, 1, "PCM_16") as file:
        for _ in range(FILE_S // 10):
            file.write(0.03 * (generator.standard_normal(len(times_s)) + lines))
    for path in others:
        path.hardlink_to(first)


def _run(*arguments: object) -> tuple[float, float]:
    """The seconds and peak MiB of one Python process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    errors = process.stderr.read()  # type: ignore[union-attr]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(errors.decode())
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure_detect(hours: float, repeats: int) -> dict[str, float]:
    """The least time of `repeats` runs of each, and our peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        sound, out = Path(scratch, "sound"), Path(scratch, "out")
        _write_recordings(sound, hours)
        _run(_DETECT, "detect", min(sound.iterdir()), "--band", 100, 800, "--out", out)
        ours, theirs = [], []
        for _ in range(repeats):
            shutil.rmtree(out)
            ours.append(_run(_DETECT, "detect", sound, "--band", 100, 800, "--out", out))
            theirs.append(_run(_YARDSTICK, sound)[0])
        lines = len((out / "detections.csv").read_text().splitlines()) - 1
    detect_s = min(seconds for seconds, _ in ours)
    return {
        "hours": hours,
        "detect_s": detect_s,
        "spectrogram_s": min(theirs),
        "ratio": detect_s / min(theirs),
        "times_real_time": hours * 3600 / detect_s,
        "peak_mib": max(mib for _, mib in ours),
        "lines": lines,
    }
