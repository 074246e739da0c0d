"""The lines of real recordings, checked against their long-term spectra."""

from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
from scipy.ndimage import median_filter

import jaxvb


def describe(paths: list[Path]) -> None:
    """Each file's lines under default settings, with their height in its long-term spectrum."""
    for path in paths:
        lines = jaxvb.detect(path).lines
        samples, rate_hz = soundfile.read(path, always_2d=True)
        frequencies_hz, density = scipy.signal.welch(samples[:, 0], rate_hz, nperseg=2 * rate_hz, nfft=4 * rate_hz)
        height_db = 10 * np.log10(density / median_filter(density, 81))
        strongest = [
            f"{line.frequency_hz:.1f} Hz ({height_db[np.abs(frequencies_hz - line.frequency_hz) < 0.5].max():+.0f} dB)"
            for line in lines.nlargest(5, "evidence").itertuples()
        ]
        print(f"{path.name}: {len(lines)} lines.", ", ".join(strongest))
