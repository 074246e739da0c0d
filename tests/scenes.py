"""Small scenes that several test files share."""

import numpy as np
from scipy.linalg import toeplitz

import jaxvb


def small_scene(**changes):
    """A quarter-second window with two uncertain paths."""
    channel = jaxvb.Multipath(
        delays_s=[0.0, 4e-3],
        gains=[1.0, 0.6],
        phases_rad=[0.0, 2.0],
        depth_sensitivity=[0.1, -0.3],
        sound_speed_error_m_s=jaxvb.Gaussian(0, 8),
        delay_error_s=jaxvb.Gaussian(0, 4e-4),
        gain_error_db=jaxvb.Gaussian(0, 1.5),
        depth_error_m=jaxvb.Gaussian(0, 2),
    )
    settings = {
        "rate_hz": 1024,
        "samples": 256,
        "band_hz": (100, 260),
        "channel": channel,
        "noise": jaxvb.ar1_noise(0.5),
        "target": jaxvb.Target([121.0, 242.0], [1.0, 0.6], tolerance_hz=1.0),
        "mismatch": 0.8,
    }
    return jaxvb.make_scene(**settings | changes)


def ar1_covariance(correlation, samples):
    return toeplitz(correlation ** np.arange(samples))


def tones(scene, frequencies_hz):
    """[tone, time] unit phasors."""
    return np.exp(2j * np.pi * np.outer(frequencies_hz, scene.sampling.times_s))
