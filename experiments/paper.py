"""Figures 1-9 and Table 1 of the paper, again at SNRs where correct detectors differ, and the true-prior bound.

    python experiments/paper.py --out DIR [--quick]

An interrupted run resumes. docs/paper-results.md discusses the results.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sensitivity
import xarray as xr
from matplotlib.axes import Axes

import jaxvb
from jaxvb.evaluation.results import results_table, summary_text
from jaxvb.plots.study import COLOURS, draw_detection, draw_roc, panels, save_figure
from jaxvb.runtime.output import claim_folder, write_table

SEED = sensitivity.SEED
PAPER_DB, WEAK_DB, MATCHED_DB, ABLATION_DB = -14, -24, -26, -20  # the paper's SNR, and those at which the curves part
SEVERE = 0.8

FIXED = "f-glrt fixed frequency"
MAIN = {
    "energy": "energy",
    FIXED: {"name": "f-glrt", "fixed_frequency": True},
    "f-glrt": "f-glrt",
    "mc-bayes": "mc-bayes",
    "vb-emd": "vb-emd",
    "evidence": "evidence",
}
OTHERS = {
    "a-sbl": "a-sbl",
    "rw-l1": "rw-l1",
    "cnn-stft": "cnn-stft",
    "periodogram": "periodogram",
    "energy whitened": {"name": "energy", "whitened": True},
    **{f"{name} cued": {"name": name, "cued": True} for name in ("f-glrt", "mc-bayes", "vb-emd", "evidence")},
}
ABLATIONS = {
    "vb-emd": "vb-emd",
    "no marginalisation": {"name": "vb-emd", "marginalise_environment": False},
    "no sparse prior": {"name": "vb-emd", "sparse_prior": False},
    "neither": {"name": "vb-emd", "marginalise_environment": False, "sparse_prior": False},
}
STRONGER = [*MAIN, "a-sbl", "rw-l1", "cnn-stft"]
STYLES = {
    "energy": {"color": "#7F7F7F", "marker": "x"},
    FIXED: {"color": "#8C564B", "marker": "v"},
    "f-glrt": {"color": "#009E73", "marker": "D"},
    "mc-bayes": {"color": "#CC79A7", "marker": "P"},
    "a-sbl": {"color": "#E69F00", "marker": "<"},
    "rw-l1": {"color": "#56B4E9", "marker": ">"},
    "cnn-stft": {"color": "#6A3D9A", "marker": "*"},
    "no marginalisation": {"color": "#0072B2", "marker": "o", "linestyle": ":"},
    "no sparse prior": {"color": "#009E73", "marker": "s"},
    "neither": {"color": "#CC79A7", "marker": "x", "linestyle": ":"},
} | sensitivity.STYLES

# What the paper reports at -14 dB. Its one F-GLRT stands beside both of our readings.
PAPER_TABLE_1 = {  # P_FA and P_D
    "energy": (0.0090, 0.2403),
    FIXED: (0.0083, 0.1820),
    "f-glrt": (0.0083, 0.1820),
    "mc-bayes": (0.0083, 0.4553),
    "vb-emd": (0.0115, 0.6045),
    "no marginalisation": (0.0098, 0.22),
    "no sparse prior": (0.0104, 0.46),
    "neither": (0.0099, 0.20),
}
PAPER_AUC = {
    0.0: {"energy": 0.893, FIXED: 0.857, "f-glrt": 0.857, "vb-emd": 0.914},
    SEVERE: {"energy": 0.829, FIXED: 0.749, "f-glrt": 0.749, "mc-bayes": 0.927, "vb-emd": 0.955}
    | {"a-sbl": 0.900, "rw-l1": 0.874, "cnn-stft": 0.924},
}

Panel = tuple[str, Callable[[Axes], None]]


def run_studies(out: Path, quick: bool) -> dict[str, xr.Dataset]:
    counts = {"trials": 1000, "calibration_trials": 5000}
    snr_db, mismatch = list(range(-30, -5, 2)), [0, 0.2, 0.4, 0.6, SEVERE, 1]
    detectors: dict[str, Any] = MAIN | OTHERS | ABLATIONS
    if quick:
        counts = sensitivity.QUICK_COUNTS
        snr_db, mismatch = [MATCHED_DB, WEAK_DB, PAPER_DB], [SEVERE]
        weights = out / "cnn-stft.npz"
        if not weights.exists():
            jaxvb.train_cnn(jaxvb.load_scene("paper"), weights, steps=100)
        detectors["cnn-stft"] = {"name": "cnn-stft", "weights": str(weights)}
    sources = ["frequency", "delay", "gain", "combined"][-1 if quick else 0 :]
    plans: dict[str, tuple[Iterable[str], dict[str, Any]]] = {
        "snr": (STRONGER if quick else MAIN | OTHERS, {"snr_db": snr_db, "mismatch": [0, SEVERE]}),
        "mismatch": (MAIN | ABLATIONS, {"snr_db": [WEAK_DB, ABLATION_DB, PAPER_DB], "mismatch": mismatch}),
        "uncertainty": (MAIN, {"snr_db": [WEAK_DB, PAPER_DB], "uncertainty": sources}),
    }
    results = {}
    for name, (labels, sweep) in plans.items():
        print(f"Sweeping {name} ...", flush=True)
        study = jaxvb.Study("paper", {label: detectors[label] for label in labels}, seed=SEED, **sweep, **counts)
        results[name] = jaxvb.run_study(study, out / "studies" / name)
    return results


def convergence(out: Path, windows: int, mismatches: list[float]) -> tuple[list[Panel], pd.DataFrame]:
    """Figure 1, with the paper's own update of α and with our longer steps."""
    fits, rows = {}, []
    for accelerate in (False, True):
        for mismatch in mismatches:
            scene = jaxvb.load_scene("paper", mismatch=mismatch)
            detector = jaxvb.make_detector("vb-emd", scene, accelerate=accelerate)
            fit = detector.fit(jaxvb.simulate(SEED, scene, windows, PAPER_DB))
            history = fits[accelerate, mismatch] = np.asarray(fit.elbo_history, dtype=float)
            rows.append(
                {
                    "accelerate": accelerate,
                    "mismatch": mismatch,
                    "windows": windows,
                    "mean_iterations": float(np.mean(fit.iterations)),
                    "share_converged": float(np.mean(fit.converged)),
                    "share_monotone": (np.diff(history) > -0.01).all(-1).mean(),
                }
            )

    def draw(accelerate: bool, axes: Axes) -> None:
        for colour, mismatch in zip(COLOURS, mismatches, strict=False):
            history = fits[accelerate, mismatch]
            low, middle, high = np.quantile(
                (history - history[:, :1]) / (history[:, -1:] - history[:, :1]), [0.1, 0.5, 0.9], axis=0
            )
            steps = np.arange(len(middle)) + 1
            axes.plot(steps, middle, color=colour, label=f"ρ = {mismatch:g} (median, 10-90%)")
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0)
        axes.set(xlabel="Iteration", ylabel="ELBO, from its first value to its last")
        axes.grid(alpha=0.3)

    table = pd.DataFrame(rows)
    write_table(table, out / "convergence.csv")
    return [
        ("The paper's updates (default)", partial(draw, False)),
        ("Longer steps (accelerate=True)", partial(draw, True)),
    ], table


def draw_scores(axes: Axes, results: xr.Dataset) -> None:
    """Figure 7, for one detector."""
    absent, present = results["absent_scores"].values.ravel(), results["present_scores"].values.ravel()
    edges = np.histogram_bin_edges(np.append(absent, present), 80)
    axes.hist(absent, edges, color=COLOURS[0], alpha=0.6, label="no target")
    axes.hist(present, edges, color=COLOURS[1], alpha=0.6, label="target")
    axes.axvline(results["threshold"].item(), color="black", linestyle="--", label="threshold")
    axes.set(xlabel="Score of vb-emd (nats)", ylabel="Trials")


def figures(studies: dict[str, xr.Dataset]) -> dict[str, list[Panel]]:
    """Figures 2-9. The first panel is the paper's, and the second repeats it at a lower SNR."""

    def both(draw: Callable[..., None], results: xr.Dataset, title: str, weak_db: int = WEAK_DB, **more: Any) -> list:
        return [
            (f"{title}SNR {level} dB", partial(draw, results=results.sel(snr_db=level), **more))
            for level in (PAPER_DB, weak_db)
        ]

    roc, detection = partial(draw_roc, styles=STYLES), partial(draw_detection, styles=STYLES)
    matched, severe = (studies["snr"].sel(mismatch=mismatch) for mismatch in (0, SEVERE))
    main, sweep, title = list(MAIN), studies["mismatch"], f"ρ = {SEVERE}, "
    return {
        "figure-2": both(roc, matched.sel(detector=main), "ρ = 0, ", MATCHED_DB),
        "figure-3": [
            ("ρ = 0", partial(detection, results=matched.sel(detector=main))),
            (f"ρ = {SEVERE}", partial(detection, results=severe.sel(detector=main))),
        ],
        "figure-4": both(detection, sweep.sel(detector=main), "", along="mismatch"),
        "figure-5": both(roc, severe.sel(detector=main), title),
        "figure-6": both(roc, severe.sel(detector=STRONGER), title),
        "figure-7": both(draw_scores, severe.sel(detector="vb-emd"), title),
        "figure-8": both(detection, studies["uncertainty"], title, along="uncertainty"),
        "figure-9": both(detection, sweep.sel(detector=list(ABLATIONS)), "", ABLATION_DB, along="mismatch"),
    }


def tables(studies: dict[str, xr.Dataset]) -> dict[str, pd.DataFrame]:
    """Table 1 and the AUCs of Figures 2 and 6, beside the paper's."""
    ablated = studies["mismatch"].sel(detector=list(ABLATIONS)[1:])
    table_1 = pd.concat(
        results_table(results.sel(mismatch=[SEVERE], snr_db=[PAPER_DB]), ["detection_probability", "false_alarm_rate"])
        for results in (studies["snr"], ablated)
    ).drop(columns=["uncertainty", "mismatch", "snr_db"])
    paper = pd.DataFrame(PAPER_TABLE_1, index=["paper_false_alarm_rate", "paper_detection_probability"]).T
    auc = results_table(studies["snr"].sel(snr_db=[PAPER_DB]), ["auc"]).drop(columns=["uncertainty", "snr_db"])
    auc["paper_auc"] = [PAPER_AUC[row.mismatch].get(row.detector, np.nan) for row in auc.itertuples()]
    return {"table-1": table_1.join(paper, on="detector"), "auc": auc}


def main(out: Path, quick: bool) -> None:
    claim_folder(out, {"format": "jaxvb paper experiment", "format_version": 1, "quick": quick})
    studies = run_studies(out, quick)
    figure_1, iterations = convergence(out, 16, [SEVERE]) if quick else convergence(out, 500, [0, 0.4, SEVERE])
    for name, parts in ({"figure-1": figure_1} | figures(studies)).items():
        figure, all_axes = panels(len(parts))
        for axes, (title, draw) in zip(all_axes, parts, strict=True):
            draw(axes)
            axes.set_title(title, fontsize=10)
        save_figure(figure, *(out / f"{name}.{suffix}" for suffix in (["png"] if quick else ["png", "pdf"])))
    report = [iterations.round(3).to_string(index=False)]
    for name, table in tables(studies).items():
        write_table(table, out / f"{name}.csv")
        report.append(table.round(4).to_string(index=False, na_rep=""))
    print("Comparing with the bound ...", flush=True)
    text = "\n\n".join([*report, summary_text(studies["snr"]), sensitivity.run(out, quick)])
    (out / "report.txt").write_text(text + "\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a new folder, or that of an interrupted run")
    parser.add_argument("--quick", action="store_true", help="a few trials, to check that it runs")
    try:
        main(**vars(parser.parse_args()))
    except jaxvb.JaxvbError as error:
        parser.exit(2, f"Error: {error}\n")
