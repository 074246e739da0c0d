from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.special

import jaxvb
from experiments.true_prior import TruePrior
from jaxvb.model.simulation import draw_trial


def test_the_bound_is_the_mean_likelihood_ratio_over_the_simulators_signals(small_scene):
    snr_db, whiten = -24.0, jax.vmap(small_scene.whitener().whiten)
    keys = jax.random.split(jax.random.key(0), 20_000)
    signals = (
        10 ** (snr_db / 20)
        * np.asarray(whiten(jax.jit(jax.vmap(lambda key: draw_trial(key, small_scene).signal))(keys)))[:, 0]
    )
    windows = jaxvb.simulate(1, small_scene, 12, snr_db)
    logs = 2 * (np.asarray(whiten(windows[:, None]))[:, 0] @ signals.conj().T).real - np.sum(np.abs(signals) ** 2, 1)
    expected = scipy.special.logsumexp(logs, axis=1) - np.log(len(keys))
    assert np.ptp(expected) > 2
    standard_error = np.exp(logs - expected[:, None]).std(1) / len(keys) ** 0.5
    assert np.all(np.abs(TruePrior(small_scene, snr_db).score(windows) - expected) < 4 * standard_error + 0.03)
    assert np.median(standard_error) < 0.05


def test_quick_mode_makes_every_figure_and_table(run_python, tmp_path):
    run = run_python(Path(__file__).parents[2] / "experiments" / "paper.py", "--quick", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    figures = {f"figure-{number}" for number in range(1, 10)} | {"sensitivity"}
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
    table = pd.read_csv(tmp_path / "table-1.csv", index_col="detector")
    assert table["paper_detection_probability"]["vb-emd"] == 0.6045
    assert table["detection_probability"][["vb-emd", "evidence", "f-glrt", "cnn-stft"]].min() > 0.9
    assert "evidence cued - true-prior bound" in (tmp_path / "report.txt").read_text()
