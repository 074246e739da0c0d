"""How close the detectors come to the true-prior bound on `paper`, on the same trials.

`python experiments/sensitivity.py --out DIR` runs it alone, and paper.py runs it with the rest.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from true_prior import TruePrior

import jaxvb
from jaxvb.evaluation.metrics import crossing_db
from jaxvb.evaluation.results import interval_text, summary_text
from jaxvb.plots.study import draw_detection, panels, save_figure

SEED = 2026
QUICK_COUNTS = {"trials": 64, "calibration_trials": 128, "false_alarm_probability": 0.1}
BOUND = "true-prior bound"
DETECTORS = {
    "periodogram": "periodogram",
    "evidence": "evidence",
    "evidence cued": {"name": "evidence", "cued": True},
}
STYLES = {
    BOUND: {
        "color": "black",
        "marker": "",
        "linestyle": ":",
        "linewidth": 2,
        "label": "true-prior bound (told the SNR)",
    },
    "periodogram": {"color": "#009E73", "marker": "D"},
    "evidence": {"color": "#0072B2", "marker": "o"},
    "evidence cued": {"color": "#0072B2", "marker": "s"},
    "vb-emd": {"color": "#D55E00", "marker": "^"},
}


def run(out: Path, quick: bool = False) -> str:
    """Save the studies and the figure, and return the report."""
    scene = jaxvb.load_scene("paper")
    many = QUICK_COUNTS if quick else {"trials": 20_000, "calibration_trials": 100_000}
    fewer = many if quick else {"trials": 5000, "calibration_trials": 20_000}
    snr_db = np.array([-32, -24, -16]) if quick else np.arange(-30, -15)

    def study(name: str, detectors: dict, snr_db: object, counts: dict) -> xr.Dataset:
        return jaxvb.run_study(jaxvb.Study(scene, detectors, snr_db, seed=SEED, **counts), out / "studies" / name)

    # The bound is another detector at each SNR, with its own threshold. One seed gives them all the same trials.
    points = [study(f"bound{level:g}", {BOUND: TruePrior(scene, level)}, level, many) for level in snr_db[snr_db < -21]]
    names = [f"detection_probability{suffix}" for suffix in ("", "_low", "_high")]
    curve = xr.concat([point[names] for point in points], "snr_db", coords="minimal", compat="override")
    crossing = crossing_db(curve["snr_db"].values, curve[names[0]].values.ravel(), many["trials"])
    # Told the SNR at which it reaches 0.9, it is the bound on SNR90, and can be paired with the others.
    bound = TruePrior(scene, round(float(crossing), 1))
    fine = study("sensitivity", DETECTORS | {BOUND: bound}, snr_db[snr_db < -18], many)
    # VB-EMD is slower and far behind, so the first of those trials are enough.
    coarse = study("sensitivity-vb-emd", DETECTORS | {"vb-emd": "vb-emd"}, snr_db[snr_db > -28], fewer)

    figure, (axes,) = panels(1)
    figure.set_size_inches(8, 4.2)
    for results in (curve, fine.drop_sel(detector=BOUND), coarse.sel(detector=["vb-emd"])):
        draw_detection(axes, results, styles=STYLES)
    axes.axhline(0.9, color="grey", linewidth=0.6)
    axes.set_title("paper, ρ = 0.8", fontsize=10)
    save_figure(figure, out / "sensitivity.png", out / "sensitivity.pdf")

    pairs = [(fine, "evidence cued", BOUND), (fine, "evidence", "periodogram")]
    pairs += [(coarse, "evidence", "vb-emd"), (coarse, "periodogram", "vb-emd")]
    lines = [summary_text(fine), "", summary_text(coarse), "", "Paired differences in SNR90, dB [95%]:"]
    for results, detector, reference in pairs:
        row = results.sel(detector=detector, reference=reference)
        values = [row[f"snr90_difference_db{suffix}"].item() for suffix in ("", "_low", "_high")]
        lines.append(
            f"  {detector} - {reference}: {'unknown' if np.isnan(values[0]) else interval_text(*values, '+.2f')}"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for results")
    parser.add_argument("--quick", action="store_true", help="a few trials, to check that it runs")
    print(run(**vars(parser.parse_args())))
