import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxvb import InputError, PlaneWave, estimate_bearing

VOLUME = np.array([[0, 0, 0], [1, 0, 0.2], [0, 1, 0.1], [0.3, 0.4, 1.0], [-0.7, 0.2, 0.5], [0.1, -0.8, 0.6]])
QUADRANTS = [(30, (1, 3**0.5)), (135, (1, -1)), (225, (-1, -1)), (300, (-(3**0.5), 1))]


def heard(source_m, positions_m, frequency_hz=500):
    """Fourier coefficients of a tone from a point, built from travel times in the time domain."""
    times_s = np.arange(2000) / 2000
    delays_s = np.linalg.norm(np.asarray(source_m) - positions_m, axis=1) / 1500
    return np.fft.rfft(np.cos(2 * np.pi * frequency_hz * (times_s - delays_s[:, None])))[:, frequency_hz]


@pytest.mark.parametrize(("bearing_deg", "east_north"), QUADRANTS)
def test_bearing_is_clockwise_from_north_and_elevation_is_up(bearing_deg, east_north):
    source_m = 1e5 * np.array([*east_north, -np.hypot(*east_north) * np.tan(np.radians(20))])
    snapshot = heard(source_m, VOLUME)
    found = estimate_bearing(snapshot, 500, VOLUME)
    assert found == pytest.approx((bearing_deg, 20, 1, False), abs=0.1)

    parameters = {"bearing_deg": bearing_deg, "elevation_deg": 20, "sound_speed_m_s": 1500}
    parameters = {name: jnp.asarray(value, float) for name, value in parameters.items()}
    response = np.asarray(PlaneWave().response(parameters, jnp.array([500.0]), jnp.asarray(VOLUME)))[:, 0]
    np.testing.assert_allclose(response / response[0], snapshot / snapshot[0], atol=1e-4)


@given(st.floats(0, 360), st.integers(0, 100))
def test_a_drifting_line_in_noise(bearing_deg, seed):
    random = np.random.default_rng(seed)
    frequencies_hz = np.linspace(400, 600, 200)
    source_m = 1e5 * np.array([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg)), 0])
    clean = np.exp(-2j * np.pi * np.outer(frequencies_hz, np.linalg.norm(source_m - VOLUME, axis=1)) / 1500)
    found = estimate_bearing(clean + 0.5 * random.normal(size=(200, 6, 2)) @ [1, 1j], frequencies_hz, VOLUME)
    assert abs((found.bearing_deg - bearing_deg + 180) % 360 - 180) < 5
    assert found.coherence == pytest.approx((1 + 0.5 / 6) / 1.5, abs=0.05)


def test_what_an_array_cannot_see_is_said():
    source_m = [5e4, 5e4, -1e4]
    line = np.outer(np.arange(6.0), [1, 0, 0])
    assert estimate_bearing(heard(source_m, line), 500, line).ambiguous
    vertical = estimate_bearing(heard(source_m, line[:, ::-1]), 500, line[:, ::-1])
    assert np.isnan(vertical.bearing_deg)
    assert vertical.elevation_deg == pytest.approx(8.05, abs=0.1)
    level = estimate_bearing(heard(source_m, VOLUME * [1, 1, 0]), 500, VOLUME * [1, 1, 0])
    assert (level.bearing_deg, level.ambiguous) == (pytest.approx(45, abs=0.1), False)
    assert np.isnan(level.elevation_deg)
    sparse = 6.0 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    assert estimate_bearing(heard(source_m, sparse), 500, sparse).ambiguous


def test_bad_input():
    with pytest.raises(InputError, match="6 receivers, but each snapshot has 5"):
        estimate_bearing(np.ones((3, 5)), 500, VOLUME)
    with pytest.raises(InputError, match="all zero"):
        estimate_bearing(np.zeros((3, 6)), 500, VOLUME)
    with pytest.raises(InputError, match="sound_speed_m_s has the value 1.5"):
        PlaneWave(sound_speed_m_s=1.5)
