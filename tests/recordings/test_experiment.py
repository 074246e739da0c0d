import json

import numpy as np
import pandas as pd
import pytest
import scipy.special
import soundfile

from experiments.recordings import cases, columns, false_alarms, sensitivity, tuning
from experiments.recordings.__main__ import main


@pytest.mark.parametrize("start_db_hz", [-8, 3])
def test_trials_gather_at_the_90_percent_point_of_a_known_curve(start_db_hz):
    generator = np.random.default_rng(0)

    def column(request):
        count, level = request
        return generator.standard_normal(count) + (scipy.special.ndtri(0.99) + scipy.special.ndtri(0.9)) * 10 ** (
            (level - 1) / 10
        )

    cell = sensitivity.level90(column, generator.standard_normal(5000), lambda *request: request, start_db_hz, 400)
    _, low, high = cell["db_hz"]
    assert low < 1 < high < low + 0.6 and len(cell["hits"]) <= 3


def test_clips_hold_their_true_lines_at_the_level_asked_for():
    clips = cases.Clips(0, "four-steady")
    ((windows, lines),), ((later, _),) = clips(2, 20.0), clips(2, 20.0)
    tones = np.exp(-2j * np.pi * np.outer(lines.frequencies_hz[1, :, 0], np.arange(windows.shape[1]) / cases.RATE_HZ))
    powers = 2 * np.abs(tones @ windows[1] / windows.shape[1]) ** 2
    np.testing.assert_allclose(10 * np.log10(powers / (2 / cases.RATE_HZ)), 20, atol=0.3)
    assert abs(np.corrcoef(windows[0], later[0])[0, 1]) < 0.05


def test_detect_scores_only_for_a_row_on_a_true_line():
    ((windows, lines),) = cases.Clips(0, "four-steady")(1, 10.0)
    elsewhere = lines._replace(frequencies_hz=lines.frequencies_hz + 30)
    found = columns.make_column("detect")([(windows, lines), (windows, elsewhere), (windows, None)])
    assert found.tolist() == [1, 0, 1]


def test_ambient_sound_is_whitened(tmp_path):
    noise = np.random.default_rng(0).standard_normal(70 * cases.RATE_HZ)
    soundfile.write(tmp_path / "sea.wav", 0.01 * (noise + 0.8 * np.roll(noise, 1)), cases.RATE_HZ)
    (((clip,), _),) = cases.Clips(0, ambient=cases.read_ambient(tmp_path / "sea.wav"))(1)
    assert abs(np.mean(clip[1:] * clip[:-1])) < 0.02


def test_tuning_climbs_to_the_best_rungs():
    def merit(frame_s, move_cost, harmonics):
        return -abs(np.log(frame_s / 6)) - abs(move_cost - 0.5)

    best = tuning.climb(merit, {"frame_s": 1, "move_cost": 4, "harmonics": 4})
    assert best == {"frame_s": 6, "move_cost": 0.5, "harmonics": 4}


def test_the_published_baselines_were_measured_at_the_stored_options():
    for case, baselines in columns.read_options().items():
        for name, options in baselines.items():
            assert json.loads((sensitivity.MEASURED / f"{name}.json").read_text())[case]["options"] == options


def test_the_lead_is_over_the_best_baseline(tmp_path, capsys):
    for name, db_hz in {"track": -3.0, "lofar": -1.0, "viterbi": -2.5}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"steady": {"db_hz": [db_hz, db_hz - 0.1, db_hz + 0.1]}}))
    main(["sensitivity", "--columns", "--out", str(tmp_path)])
    assert "| steady |  | −3.0 ± 0.10 | −1.0 ± 0.10 |  | −2.5 ± 0.10 |  | 0.5 ± 0.14 |" in capsys.readouterr().out


def test_a_false_comb_counts_once():
    assert false_alarms.count_alarms(pd.DataFrame({"family": pd.array([1, 1, 1, None, 2, None], "Int64")})) == 4


def test_changing_noise_raises_about_the_false_alarms_asked_for():
    _, row, _ = false_alarms.table_rows("mixed", seed=0, hours=0.5, alarms_per_hour=60, kinds=[])
    assert 30 / 4 <= int(row.split("|")[4]) <= 2 * 30
