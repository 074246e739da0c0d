"""Simulate twelve hours from a hydrophone, find their lines and draw the LOFARgram.

python examples/deployment.py [PICTURE.png]
"""

import sys

import numpy as np

import jaxvb

RATE_HZ = 512


def line(frequency_hz, snr_db_hz):
    """A tone that follows these frequencies, at this power over the density of unit white noise."""
    amplitude = 2 * np.sqrt(10 ** (snr_db_hz / 10) / RATE_HZ)
    return amplitude * np.cos(2 * np.pi * np.cumsum(frequency_hz) / RATE_HZ)


def simulate(hours):
    random = np.random.default_rng(0)
    along = np.linspace(0, 1, round(hours * 3600 * RATE_HZ))
    samples = random.standard_normal(len(along)) + line(np.full(len(along), 60.0), 12)
    # A vessel passes: its harmonics swell, fall in frequency together, and fade.
    fundamental_hz = 23.7 * (1 - 0.006 * np.tanh((along - 0.45) / 0.02))
    for harmonic in range(3, 9):
        samples += line(harmonic * fundamental_hz, 14 - harmonic - 20 * np.log10(1 + ((along - 0.45) / 0.07) ** 2))
    # A steady line with a third of the power that the noise has in 1 Hz.
    return samples + line(np.full(len(along), 131.3), -5) * (abs(along - 0.7) < 0.22)


def main(picture="lofargram.png", hours=12):
    found = jaxvb.detect(simulate(hours), rate_hz=RATE_HZ, band_hz=(40, 200))
    print(found.lines[["start_s", "end_s", "frequency_hz", "snr_db_hz", "fundamental_hz", "likely_hum"]])
    figure = jaxvb.plot_lofargram(found)
    figure.set_size_inches(11, 4.2)
    figure.savefig(picture, dpi=90, bbox_inches="tight")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:2])
