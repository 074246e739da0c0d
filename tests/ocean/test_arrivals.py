import numpy as np
import pytest

import jaxvb
from jaxvb import InputError, Waveguide, read_arrivals

ROWS = "2\n1.0e-3 0 0.70 0 -1.0 30.0 0 0\n5.0e-4 540.0 0.7011 -1.0e-4 -9.0 -10.0 1 0\n"
SMALL = "'2D'\n320.0\n1 30.0\n1 50.0\n1 1000.0\n2\n" + ROWS


def field(channel, depths_m, frequency_hz=320.0, **changes):
    parameters = {name: prior.nominal for name, prior in channel.priors().items()} | changes
    return np.asarray(channel.response(parameters, np.array([frequency_hz]), np.outer(depths_m, [0, 0, 1.0])))[:, 0]


def correlation(first, second):
    return abs(np.vdot(first, second)) ** 2 / (np.vdot(first, first) * np.vdot(second, second)).real


@pytest.mark.parametrize(
    "text",
    [SMALL, "\ufeff" + SMALL.replace("\n", "\r\n"), "320.0 1 1 1\n30.0\n50.0\n1000.0\n2\n" + ROWS],
    ids=["current", "windows", "older"],
)
@pytest.mark.parametrize("centre_m", [0, 50])
def test_two_paths_by_formula(tmp_path, text, centre_m):
    (tmp_path / "two.arr").write_bytes(text.encode())
    below_m = np.array([-1.0, 0, 1])
    first = 1e-3 * np.exp(-2j * np.pi * 400 * below_m * 0.5 / 1500)
    second = -5e-4 * np.exp(-2j * np.pi * 400 * (0.0011 - 1e-4j - below_m * np.sin(np.radians(10)) / 1500))
    np.testing.assert_allclose(
        field(read_arrivals(tmp_path / "two.arr"), centre_m + below_m, 400.0), first + second, rtol=1e-5
    )


def one_arrival_each(gains, absorption="0 "):
    return "1\n" + "".join(f"1\n{gain} 0 0.7 {absorption}-1.0 30.0 2 1\n" for gain in gains)


def test_the_nearest_of_close_ranges_is_taken(tmp_path):
    (tmp_path / "a.arr").write_text("'2D'\n320\n1 30\n1 50\n3 80000 80000.2 80000.4\n" + one_arrival_each([1, 2, 3]))
    assert read_arrivals(tmp_path / "a.arr", range_m=80000.4).gains.tolist() == [[3]]
    with pytest.raises(InputError, match="80000.2, 80000.4"):
        read_arrivals(tmp_path / "a.arr", range_m=80000.3)


@pytest.mark.parametrize("absorption", ["0 ", ""], ids=["8 columns", "7 columns"])
@pytest.mark.parametrize(
    ("gains", "expected"), [([1, 2, 3, 4], {40: 2, 60: 4}), ([1, 2], {60: 2})], ids=["grid", "irregular"]
)
def test_every_layout(tmp_path, absorption, gains, expected):
    (tmp_path / "a.arr").write_text("320 1 2 2\n30\n40 60\n500 900\n" + one_arrival_each(gains, absorption))
    channel = read_arrivals(tmp_path / "a.arr", range_m=900)
    assert dict(zip(channel.depths_m.tolist(), channel.gains[:, 0].tolist(), strict=True)) == expected
    assert (channel.angles_deg == 30).all() and not channel.absorption_s.any()


def test_each_path_has_its_own_error(tmp_path):
    (tmp_path / "two.arr").write_text(SMALL)
    (tmp_path / "scene.toml").write_text(
        'base = "paper-array"\n[channel]\nkind = "arrivals"\npath = "two.arr"\ndelay_error_s = {mean = 0, std = 1e-3}\n'
    )
    scene = jaxvb.load_scene(tmp_path / "scene.toml")
    assert scene.channel_slices() == {"delay_error_s": slice(0, 2), "gain_error_db": slice(2, 4)}
    changes = {"gain_error_db": np.array([20.0, -400]), "delay_error_s": np.array([1 / 1280, 0])}
    np.testing.assert_allclose(field(scene.channel, [0.0], **changes), [-1e-2j], atol=1e-7)


def test_a_vertical_array_matches_bellhop_and_the_modes(tmp_path):
    pelagic = pytest.importorskip("pelagic")

    def bellhop(run_type):
        (tmp_path / "sea.env").write_text(
            "'sea'\n320\n1\n'CVW'\n0 0 100\n0 1500 /\n100 1500 /\n'A' 0\n100 1700 0 1.8 0.5 /\n"
            f"2\n30 60 /\n9\n10 90 /\n2\n1.0 2.0 /\n'{run_type}'\n1500\n-50 50 /\n0 101 2.1\n"
        )
        return pelagic.bellhop.load(tmp_path / "sea.env").run()

    bellhop("A").write_native(tmp_path / "out")
    (path,) = (tmp_path / "out").glob("*.arr")
    with pytest.raises(InputError, match=r"source_depth_m is None.*\[30, 60\]"):
        read_arrivals(path)
    channel = read_arrivals(path, source_depth_m=60, range_m=1000)
    depths_m = np.arange(10.0, 91, 10)
    assert correlation(field(channel, depths_m), bellhop("C").field.pressure[1, :, 0]) > 0.999
    modes = Waveguide(water_depth_m=100, range_m=1000, source_depth_m=60)
    assert correlation(field(channel, depths_m + 1), field(modes, depths_m + 1)) > 0.95
    with pytest.raises(InputError, match="near the arrivals' depths, 10 to 90 m"):
        channel.check(np.array([320.0]), np.array([[0, 0, -15.0]]))


def test_real_file_matches_the_modes_of_its_ocean(data_folder):
    depths_m = np.arange(44.0, 57)
    rays = field(read_arrivals(data_folder / "bellhop" / "pekeris.arr"), depths_m)
    modes = field(Waveguide(water_depth_m=100, range_m=1000, source_depth_m=30), depths_m)
    assert correlation(rays, modes) > 0.9
    assert np.linalg.norm(rays) == pytest.approx(np.linalg.norm(modes), rel=0.15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL[:-10], "cut short"),
        (SMALL[:-4], "cut short"),
        (SMALL + "1 2 3", "more values"),
        (SMALL.replace("2D", "3D"), "BELLHOP3D"),
        (SMALL.replace("540.0", "NaN"), "an arrival has the value nan"),
        (SMALL.replace(ROWS, "0\n"), "no arrival"),
        ("channel,x,y,z\n", "BELLHOP .arr"),
        ("\x04\0\0\0'2D'", "binary"),
        ("", "cut short"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "bad.arr").write_text(text)
    with pytest.raises(InputError, match=message):
        read_arrivals(tmp_path / "bad.arr")
