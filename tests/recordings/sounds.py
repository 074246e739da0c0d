"""Small sounds with known lines."""

import numpy as np
import soundfile

import jaxvb

RATE = 2000
BAND = (100, 800)


def noise(seconds, seed=0, rate=RATE, channels=None):
    shape = round(seconds * rate) if channels is None else (round(seconds * rate), channels)
    return np.random.default_rng(seed).standard_normal(shape)


def tone(seconds, frequency_hz, snr_db_hz, start_s=0, stop_s=np.inf, rate=RATE, drift=0.0):
    """A line of this strength against `noise`."""
    times_s = np.arange(round(seconds * rate)) / rate
    wave = np.cos(2 * np.pi * (frequency_hz + drift * times_s / 2) * times_s)
    return 2 * np.sqrt(10 ** (snr_db_hz / 10) / rate) * wave * (times_s >= start_s) * (times_s < stop_s)


def two_lines(seconds=30, rate=RATE, seed=0):
    """Lines at 217.3 and 503.9 Hz, well inside full scale."""
    return 0.1 * (
        noise(seconds, seed, rate) + tone(seconds, 217.3, 20, rate=rate) + tone(seconds, 503.9, 12, rate=rate)
    )


def write(path, samples, rate=RATE, **form):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **form)
    return path


def search(source, out=None, **options):
    rate = {"rate_hz": RATE} if isinstance(source, np.ndarray) else {}
    return jaxvb.detect(source, out, **{"band_hz": BAND} | rate | options)


def assert_lines(found, *frequencies_hz, tolerance_hz=0.1):
    lines = getattr(found, "lines", found)
    np.testing.assert_allclose(np.sort(lines["frequency_hz"]), frequencies_hz, atol=tolerance_hz)


def assert_two_lines(found, seconds=30):
    assert_lines(found, 217.3, 503.9)
    np.testing.assert_allclose(found.lines.sort_values("frequency_hz")["snr_db_hz"], [20, 12], atol=1.3)
    np.testing.assert_allclose(found.lines[["start_s", "end_s"]], [[0, seconds]] * 2, atol=2)
