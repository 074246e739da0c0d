"""What marginalising the ocean gains on `paper-array`: the mismatch sweep, the ablation and a wrong prior.

python experiments/arrays.py --out results/arrays

An interrupted run resumes from its folder.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import jaxvb
from jaxvb.errors import JaxvbError
from jaxvb.plots.study import draw_snr90, panels, save_figure

SCENE = "paper-array"
STUDIES = ("headline", "sweep", "prior", "blind", "ablation", "blind-ablation")
ASSUMED_MISMATCH = (0.25, 0.5, 1.0, 2.0)


def cued(name: str, **options: Any) -> dict[str, Any]:
    return {"name": name, "cued": True, **options}


def studies(quick: bool) -> dict[str, jaxvb.Study]:
    def study(detectors: dict[str, Any], snr_db: Any, mismatch: list[float], trials: int) -> jaxvb.Study:
        if quick:
            return jaxvb.Study(SCENE, detectors, snr_db[::2], mismatch=mismatch[-1], trials=64, calibration_trials=1000)
        return jaxvb.Study(SCENE, detectors, snr_db, mismatch=mismatch, trials=trials, calibration_trials=4 * trials)

    evidence, nominal = {"evidence": cued("evidence")}, {"f-glrt": cued("f-glrt")}
    baselines = {name: cued(name) for name in ("mc-bayes", "periodogram")}
    baselines["beam-scan"] = cued("beam-scan", max_elevation_deg=30.0)
    ablations = {
        "vb-emd": cued("vb-emd"),
        "no marginalisation": cued("vb-emd", marginalise_environment=False),
        "no sparse prior": cued("vb-emd", sparse_prior=False),
        "neither": cued("vb-emd", marginalise_environment=False, sparse_prior=False),
    }
    blind_ablations = {label: ablations[label] | {"cued": False} for label in ("vb-emd", "no marginalisation")}
    priors = {
        f"assumes {mismatch:g}": jaxvb.make_detector("evidence", jaxvb.load_scene(SCENE, mismatch=mismatch), cued=True)
        for mismatch in ASSUMED_MISMATCH
    }
    blind = {name: name for name in ("evidence", "f-glrt", "periodogram")}
    return {
        "headline": study(evidence | nominal, np.arange(-39.0, -32), [0.0, 1.0], 10_000),
        "sweep": study(evidence | nominal | baselines, np.arange(-39.0, -31), [0.0, 0.25, 0.5, 0.75, 1.0], 2000),
        "prior": study(priors, np.arange(-39.0, -32), [0.5, 1.0, 2.0], 2000),
        "blind": study(blind, np.arange(-37.0, -29), [0.0, 1.0], 1000),
        "ablation": study(ablations, np.arange(-39.0, -27, 1.5), [0.0, 0.5, 1.0], 500),
        "blind-ablation": study(blind_ablations, np.arange(-34.0, -23, 2), [1.0], 250),
    }


def summary(results: xr.Dataset, name: str) -> pd.DataFrame:
    """Each detector's SNR90 and how far it is behind the first, or behind the one with the true prior."""
    results = results.squeeze("uncertainty", drop=True)
    references = [
        f"assumes {mismatch:g}" if name == "prior" else results["detector"].values[0]
        for mismatch in results["mismatch"].values
    ]
    results = results.sel(reference=xr.DataArray(references, dims="mismatch"))
    columns = [metric + bound for metric in ("snr90_db", "snr90_difference_db") for bound in ("", "_low", "_high")]
    return results[[*columns, "false_alarm_rate"]].to_dataframe().reset_index()


def run(out: Path, names: Iterable[str] = (), quick: bool = False) -> dict[str, pd.DataFrame]:
    everything, tables = studies(quick), {}
    for name in names or STUDIES:
        results = jaxvb.run_study(everything[name], out / name)
        tables[name] = summary(results, name)
        print(f"\n{name}\n{tables[name].round(3).to_string(index=False)}", flush=True)
        figure, (axes,) = panels(1)
        draw_snr90(axes, results.squeeze("uncertainty"))
        axes.set_title(f"{SCENE}: {name}")
        save_figure(figure, out / f"{name}.png")
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("results/arrays"))
    parser.add_argument("--only", nargs="+", default=(), choices=STUDIES)
    parser.add_argument("--quick", action="store_true", help="one mismatch and few trials, to check that it runs")
    arguments = parser.parse_args()
    try:
        run(arguments.out, arguments.only, arguments.quick)
    except JaxvbError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
