import runpy
from pathlib import Path

import numpy as np
import pytest

import jaxvb
from benchmarks import array_speed
from experiments import arrays, elba

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_own_channel_finds_its_source():
    names = runpy.run_path(str(EXAMPLES / "own_channel.py"))
    best, truth = names["best"], names["truth"]
    for name in ("range_m", "source_depth_m"):
        assert abs(best.parameters[name] - truth[name]) < 3 * best.std[name] < 0.1 * truth[name]


def test_moving_the_receivers_gains_sensitivity():
    names = runpy.run_path(str(EXAMPLES / "move_receivers.py"))
    (_, lowest_before, _), (_, _, highest_after) = names["before"], names["after"]
    assert highest_after < lowest_before - 1


def test_marginalising_beats_the_nominal_field(tmp_path):
    table = arrays.run(tmp_path, ["headline"], quick=True)["headline"].set_index("detector")
    assert table.loc["evidence", "snr90_db"] == pytest.approx(-36.7, abs=1)
    assert table.loc["f-glrt", "snr90_db_low"] > table.loc["evidence", "snr90_db"]
    assert (tmp_path / "headline.png").exists()


def test_elba(data_folder, tmp_path):
    table, locations = elba.run(data_folder / "elba", tmp_path, quick=True)
    behind_db = table.set_index("detector")["behind_evidence_db_high"]
    assert behind_db["incoherent sum"] > 3 and behind_db["fixed nominal replica"] > 5
    assert locations["squared_correlation"].min() > 0.9


def test_elba_names_a_wrong_folder(tmp_path):
    with pytest.raises(jaxvb.InputError, match="elba.in"):
        elba.run(tmp_path, tmp_path / "out")


def test_the_benchmarks_baseline_is_a_real_average_over_draws():
    scene = array_speed.line_array(4)
    windows = np.asarray(jaxvb.simulate(0, scene, 32, np.linspace(-45, -28, 32)))
    ours = jaxvb.make_detector("mc-bayes", scene, cued=True).score(windows)
    theirs = array_speed.numpy_draws(scene)(windows)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.99
    assert np.median(np.abs(ours - theirs)) < 0.5
