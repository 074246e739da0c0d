import numpy as np
import pytest

import jaxvb


def near(lines, frequency_hz, tolerance_hz=0.4):
    return lines[abs(lines["frequency_hz"] - frequency_hz) < tolerance_hz]


def test_a_vessel_is_one_family_across_three_files(data_folder):
    found = jaxvb.detect(data_folder / "soundtrap", band_hz=(50, 800))
    assert found.summary["stretches"] == 1
    longest = [near(found.lines, hz).sort_values("evidence").iloc[-1] for hz in (66.5, 99.8, 108.1)]
    assert [line["harmonic"] for line in longest] == [8, 12, 13]
    assert len({line["family"] for line in longest}) == 1
    assert all(line["start_s"] < 5 and line["end_s"] > 603 for line in longest)
    # Striations sweep through this band, and a row that followed one would span many Hz.
    striated = found.lines.query("150 < frequency_hz < 260")
    assert (striated["high_hz"] - striated["low_hz"]).max() < 4


@pytest.mark.parametrize("kind", ["wind", "rain", "shrimp", "hurricane"])
def test_weather_and_shrimp_give_no_lines(data_folder, kind):
    lines = jaxvb.detect(sorted((data_folder / "sanctsound").glob(f"*{kind}*"))).lines
    # One wind clip has a peak at 23 Hz in its long-term spectrum.
    assert lines.drop(near(lines, 23, 2).index).empty


def test_ships_and_hum(data_folder):
    ship = jaxvb.detect(sorted((data_folder / "sanctsound").glob("*largeship*"))).lines
    assert all(len(near(ship, hz)) for hz in (239.9, 1106.7, 1116.5))
    for path in (data_folder / "orcasound").iterdir():
        lines = jaxvb.detect(path, band_hz=(30, 730)).lines
        assert [near(lines, hz)["likely_hum"].tolist() for hz in (60, 180, 300)] == [[True]] * 3


@pytest.mark.parametrize("detector", ["evidence", "vb-emd"])
def test_a_vessel_has_its_lines_and_ambient_noise_none(data_folder, detector):
    vessel = jaxvb.detect(
        data_folder / "soundtrap" / "67416073.210610033655.flac", band_hz=(50, 800), detector=detector
    )
    assert all(len(near(vessel.lines, hz)) for hz in (66.5, 99.8, 108.2))
    assert jaxvb.detect(data_folder / "imos", band_hz=(100, 850), detector=detector).lines.empty


def test_an_array_of_one_file_for_each_hydrophone(data_folder):
    folder = data_folder / "xav-array"
    found = jaxvb.detect(folder, geometry=folder / "hydrophones_config_07-HI.csv", band_hz=(100, 1300))
    assert found.summary["stretches"] == 1
    assert len(near(found.lines, 120)) == 1 and len(near(found.lines, 1202, 1.5)) >= 1
    assert np.isfinite(found.lines["bearing_deg"]).all()
