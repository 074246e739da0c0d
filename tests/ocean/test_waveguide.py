import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import hankel2

import jaxvb
from jaxvb import Gaussian, InputError, Transformed, Uniform, Waveguide

LINE = np.outer(np.arange(5.0, 100, 10), [0, 0, 1])
PEKERIS = {
    "water_depth_m": 100,
    "range_m": 5000,
    "source_depth_m": 30,
    "bottom_attenuation_db_per_wavelength": 0,
}
LAYERED = {
    "water_depth_m": 110,
    "range_m": 5000,
    "source_depth_m": 70,
    "sediment_thickness_m": 4,
    "sediment_speed_m_s": [1540, 1590],
    "sediment_density_g_cm3": 1.6,
    "sediment_attenuation_db_per_wavelength": 0.2,
    "bottom_speed_m_s": 1650,
    "bottom_attenuation_db_per_wavelength": 0.1,
}
THERMOCLINE = {"profile_depths_m": [0, 40, 55, 110], "sound_speed_m_s": [1528, 1527, 1509, 1506]}
TWO_DUCTS = {"profile_depths_m": [0, 20, 50, 85, 110], "sound_speed_m_s": [1510, 1495, 1525, 1497, 1512]}
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


def nominal(channel, **changes):
    return {name: prior.nominal for name, prior in channel.priors().items()} | changes


def field(channel, frequency_hz, positions_m=LINE, **changes):
    return np.asarray(channel.response(nominal(channel, **changes), np.array([frequency_hz]), positions_m))[:, 0]


def misfit(found, truth):
    """The relative error of a field, up to the phase that all receivers share."""
    turn = np.vdot(found, truth)
    return np.linalg.norm(found * turn / abs(turn) - truth) / np.linalg.norm(truth)


def pekeris_modes(frequency_hz, depth_m=100.0, bottom_m_s=1700.0, density=1.8):
    """Vertical and horizontal wavenumbers, and amplitudes, from tan(k_z·D) = -ρ·k_z/γ."""
    water, bottom = 2 * np.pi * frequency_hz / np.array([1500, bottom_m_s])
    steepest = np.sqrt(water**2 - bottom**2)

    def phase(vertical, number):
        return vertical * depth_m + np.arctan2(density * vertical, np.sqrt(steepest**2 - vertical**2)) - number * np.pi

    count = int(steepest * depth_m / np.pi + 0.5)
    vertical = np.array([brentq(phase, 0, steepest, (number,), xtol=1e-15) for number in range(1, count + 1)])
    decay = np.sqrt(steepest**2 - vertical**2)
    norm = depth_m / 2 - np.sin(2 * vertical * depth_m) / (4 * vertical)
    norm += np.sin(vertical * depth_m) ** 2 / (2 * decay * density)
    return vertical, np.sqrt(water**2 - vertical**2), norm


def pekeris_field(frequency_hz, ranges_m, depths_m, **ocean):
    vertical, horizontal, norm = pekeris_modes(frequency_hz, **ocean)
    shapes = np.sin(30 * vertical) * np.sin(np.outer(depths_m, vertical)) / norm
    return -1j * np.pi * np.sum(shapes * hankel2(0, np.outer(ranges_m, horizontal)), axis=1)


@pytest.mark.parametrize(("x64", "wavenumber_error", "field_error"), [(False, 3e-7, 5e-4), (True, 1e-9, 2e-5)])
def test_pekeris_closed_form_at_five_kilometres(x64, wavenumber_error, field_error):
    with jax.enable_x64(x64):
        channel = Waveguide(**PEKERIS)
        np.testing.assert_allclose(channel.modes(320.0).wavenumber_per_m, pekeris_modes(320)[1], rtol=wavenumber_error)
        assert misfit(field(channel, 320.0), pekeris_field(320, np.full(10, 5000), LINE[:, 2])) < field_error


WIDE = Waveguide(**PEKERIS | {"water_depth_m": Uniform(96, 140), "bottom_speed_m_s": Uniform(1550, 1800)})
WIDE = WIDE.prepared(np.array([400.0]), LINE)


@given(st.floats(20, 400), st.floats(96, 140), st.floats(1550, 1800), st.floats(1.1, 2.5))
def test_any_ocean_of_the_prior_has_all_its_modes(frequency_hz, depth_m, bottom_m_s, density):
    values = {"water_depth_m": depth_m, "bottom_speed_m_s": bottom_m_s, "bottom_density_g_cm3": density}
    found = field(WIDE, frequency_hz, **{name: np.array(value, np.float32) for name, value in values.items()})
    ocean = {"depth_m": depth_m, "bottom_m_s": bottom_m_s, "density": density}
    assert misfit(found, pekeris_field(frequency_hz, np.full(10, 5000), LINE[:, 2], **ocean)) < 5e-3


@pytest.mark.parametrize("bearing_deg", [40, 130, 200, 290])
def test_a_long_tilted_array_near_the_source(bearing_deg):
    positions_m = np.array([[-60, 10, 20], [70, -40, 50], [0, 55, 80], [-10, -25, 50.0]])
    channel = Waveguide(**PEKERIS | {"range_m": 800, "bearing_deg": bearing_deg, "tilt_deg": 2, "array_depth_m": 3})
    towards = np.array([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg))])
    above_m = 50 - positions_m[:, 2]
    ranges_m = np.linalg.norm(800 * towards - positions_m[:, :2], axis=1) - above_m * np.sin(np.radians(2))
    truth = pekeris_field(100, ranges_m, 53 - above_m * np.cos(np.radians(2)))
    assert misfit(field(channel, 100.0, positions_m), truth) < 1e-3


@pytest.mark.parametrize(("profile", "frequency_hz"), [(THERMOCLINE, 170.0), (THERMOCLINE, 1500.0), (TWO_DUCTS, 700.0)])
def test_layered_ocean_agrees_with_kraken(tmp_path, profile, frequency_hz):
    pelagic = pytest.importorskip("pelagic")
    water = "".join(f"{z} {c} 0 1 0 0 /\n" for z, c in zip(*profile.values(), strict=True))
    (tmp_path / "ocean.env").write_text(
        f"'ocean'\n{frequency_hz}\n2\n'CVW'\n4400 0 110\n{water}200 0 114\n110 1540 0 1.6 0.2 0 /\n"
        "114 1590 0 1.6 0.2 0 /\n'A' 0\n114 1650 0 1.8 0.1 0 /\n1400 1650\n20\n1\n70 /\n10\n5 95 /\n"
    )
    (tmp_path / "ocean.flp").write_text("/\n'RA'\n9999\n1\n0.0 /\n1\n5.0 /\n1\n70 /\n10\n5 95 /\n10\n0.0 0.0 /\n")
    kraken = pelagic.kraken.load(tmp_path / "ocean.env", flp=tmp_path / "ocean.flp").run().frequencies[0]
    channel = Waveguide(**LAYERED, **profile)
    modes, truth = channel.modes(frequency_hz), kraken.profiles[0].modes.wavenumbers
    assert len(modes.weight) == len(truth)
    # KRAKEN treats the half-space's loss beyond first order, which tells near cut-off.
    clear = slice(0, int(0.8 * len(truth)))
    np.testing.assert_allclose(modes.wavenumber_per_m[clear], truth.real[clear], rtol=3e-6)
    np.testing.assert_allclose(modes.attenuation_per_m[clear], -truth.imag[clear], rtol=0.01, atol=1e-9)
    assert misfit(field(channel, frequency_hz), kraken.field.pressure.ravel()) < 0.02


def test_derivatives_match_finite_differences():
    spreads = {
        "water_depth_m": 1.0,
        "range_m": 30.0,
        "source_depth_m": 1.0,
        "sound_speed_m_s": np.array([0.3, -0.2, 0.4, 0.1]),
        "sediment_thickness_m": 0.5,
        "sediment_speed_m_s": np.array([5.0, -8.0]),
        "sediment_density_g_cm3": 0.1,
        "bottom_speed_m_s": 10.0,
        "bottom_density_g_cm3": 0.2,
        "bottom_attenuation_db_per_wavelength": 0.05,
        "array_depth_m": 0.5,
        "tilt_deg": 0.3,
    }

    def derivatives(step):
        channel = Waveguide(**LAYERED | THERMOCLINE | {"water_depth_m": 108}).prepared(np.array([100.0]), LINE)
        centre = nominal(channel)

        def along(step):
            moved = {name: centre[name] + step * spread for name, spread in spreads.items()}
            # Off the profile's corners, where the field itself has no third derivative in depth.
            return (channel.response(centre | moved, jnp.array([100.0]), LINE + [0, 0, 0.7])[:, 0],)

        def deepen(function):
            def deeper(step):
                values, slopes = jax.jvp(function, (step,), (jnp.ones_like(step),))
                return *values, slopes[-1]

            return deeper

        return np.array(
            jax.jit(jax.vmap(deepen(deepen(deepen(along)))), compiler_options=QUICK_TO_COMPILE)(jnp.asarray(step))
        )

    with jax.enable_x64(True):
        exact = derivatives(np.array([-1e-4, 0, 1e-4]))
    for order in (1, 2, 3):
        difference = (exact[order - 1, 2] - exact[order - 1, 0]) / 2e-4
        assert np.linalg.norm(exact[order, 1] - difference) < 1e-3 * np.linalg.norm(difference)


def test_single_precision_gradients_over_the_whole_prior():
    channel = Waveguide(
        **LAYERED
        | THERMOCLINE
        | {
            "water_depth_m": Gaussian(110, 8),  # sometimes above the lowest receiver
            "sediment_thickness_m": Gaussian(1, 2),  # often below zero
            "bottom_speed_m_s": Gaussian(1560, 30),  # often slower than the sediment, or the water
            "source_depth_m": Uniform(0, 110),
        }
    )
    scene = jaxvb.make_scene(rate_hz=2000, samples=64, frequencies_hz=[500], channel=channel, positions_m=LINE)

    def loudness(standard):
        response = scene.response(standard, np.array([500.0]))
        return 1e6 * jnp.sum(response.real**2 + response.imag**2)

    draws = np.random.default_rng(0).normal(size=(200, scene.channel_dimension)).astype(np.float32)
    run = jax.jit(jax.vmap(jax.value_and_grad(loudness)), compiler_options=QUICK_TO_COMPILE)
    values, gradients = map(np.asarray, run(draws))
    assert np.isfinite(values).all() and np.isfinite(gradients).all()
    step = np.array([0, 2e-3, 0, 0], np.float32)
    differences = (np.asarray(run(draws + step)[0]) - np.asarray(run(draws - step)[0])) / 4e-3
    assert np.median(np.abs(differences - gradients[:, 1]) / (np.abs(differences) + 1e-9)) < 0.01


def test_profile_from_empirical_orthogonal_functions():
    shapes = np.array([[1, 1, 0, 0], [0, 1, -1, 0.0]])
    profile = Transformed(Gaussian([0, 0], 2.0), lambda weights: np.array([1528, 1527, 1509, 1506]) + weights @ shapes)
    uncertain = Waveguide(**LAYERED | THERMOCLINE | {"sound_speed_m_s": profile})
    drawn = field(uncertain, 170.0, sound_speed_m_s=profile.from_standard(jnp.array([1.0, -1.0])))
    known = Waveguide(**LAYERED | THERMOCLINE | {"sound_speed_m_s": [1530, 1527, 1511, 1506]})
    assert misfit(drawn, field(known, 170.0)) < 5e-3


def scene_with(channel, positions_m=LINE, band_hz=(100, 200)):
    return jaxvb.make_scene(rate_hz=1000, samples=100, band_hz=band_hz, channel=channel, positions_m=positions_m)


def test_receivers_must_be_in_the_water():
    with pytest.raises(InputError, match="Receiver 10 is at a depth of 105 m, below the bottom at 100 m"):
        scene_with(Waveguide(**PEKERIS, array_depth_m=10))
    with pytest.raises(InputError, match="Receiver 1 is at a depth of -45 m.*array_depth_m"):
        scene_with(Waveguide(**PEKERIS), LINE - [0, 0, 50])


def test_a_frequency_needs_a_trapped_mode():
    cut_off_hz = 1500 / (4 * 100 * np.sqrt(1 - (1500 / 1700) ** 2))
    scene_with(Waveguide(**PEKERIS), band_hz=(1.01 * cut_off_hz, 200))
    with pytest.raises(InputError, match="no trapped mode at 7.8.* Hz.*cut-off"):
        scene_with(Waveguide(**PEKERIS), band_hz=(0.99 * cut_off_hz, 200))
    with pytest.raises(InputError, match=r"no trapped mode at 100 Hz; bottom_speed_m_s \(1480\)"):
        scene_with(Waveguide(**PEKERIS, bottom_speed_m_s=1480))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source_depth_m": Uniform(10, 120)}, "source_depth_m has the value 120"),
        ({"bottom_density_g_cm3": 1800}, "g/cm³"),
        ({"sound_speed_m_s": [1500, 1490]}, "2 values and profile_depths_m has 1"),
        ({"profile_depths_m": [0, 50, 50], "sound_speed_m_s": [1500] * 3}, "deeper than the one before"),
        ({"range_m": [1000, 5000]}, "range_m has shape"),
        ({"water_depth_m": 100_000, "range_m": 1e6}, "over the limit"),
    ],
)
def test_bad_oceans_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        scene_with(Waveguide(**PEKERIS | changes))


def test_a_frequency_above_the_prepared_band_cannot_pass():
    assert np.isnan(field(WIDE, 500.0)).all()
    channel = Waveguide(**PEKERIS)
    with pytest.raises(InputError, match="prepared"):
        eqx.filter_jit(channel.response)(nominal(channel), jnp.array([100.0]), LINE)


def test_scene_file(tmp_path):
    (tmp_path / "ocean.toml").write_text(
        'base = "paper-array"\n[channel]\nkind = "waveguide"\nwater_depth_m = {mean = 100, std = 1}\n'
        "range_m = {low = 1000, high = 3000}\nsource_depth_m = 30\narray_depth_m = 50\n"
        "profile_depths_m = [0, 100]\nsound_speed_m_s = {mean = [1510, 1500], std = 0.5}\n"
    )
    assert list(jaxvb.load_scene(tmp_path / "ocean.toml").channel_slices()) == [
        "water_depth_m",
        "range_m",
        "sound_speed_m_s",
    ]
