"""Curves from a study's results, with their 95% intervals.

Each `draw_` function takes results in which every axis but `detector` and its own has one value.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxvb.numerics.checks import require_instance
from jaxvb.runtime.output import replacing

# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more. Markers repeat the distinction.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#8C564B", "#7F7F7F")
_MARKERS = "osD^vP<>X*h"
_AXIS_LABELS = {"snr_db": "SNR (dB)", "mismatch": "Mismatch ρ", "uncertainty": "Uncertainty source"}
_MAX_PANELS = 12
_DETECTION = "Detection probability"

Styles = dict[str, dict[str, Any]]


def _curves(results: xr.Dataset, styles: Styles | None) -> Iterator[tuple[xr.Dataset, dict[str, Any]]]:
    for index, label in enumerate(results["detector"].values.tolist()):
        row = results.isel(detector=index)
        knowledge = row["knowledge"].item()
        style = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "linestyle": "--" if knowledge == "cued" else "-",
            "label": _text(label if knowledge in label else f"{label} ({knowledge})"),
        }
        yield row, style | {"markersize": 3.5, "linewidth": 1.3} | (styles or {}).get(label, {})


def _text(words: str) -> str:
    """Matplotlib reads $ as mathematics, and leaves a label that starts with _ out of the legend."""
    return ("\u200b" if words.startswith("_") else "") + words.replace("$", r"\$")


def _interval(row: xr.Dataset, name: str) -> list[np.ndarray]:
    return [row[name + suffix].values.ravel() for suffix in ("", "_low", "_high")]


def _draw(axes: Axes, results: xr.Dataset, name: str, along: str, styles: Styles | None) -> None:
    places, count = results[along].values, results.sizes["detector"]
    for index, (row, style) in enumerate(_curves(results, styles)):
        estimate, low, high = _interval(row, name)
        if along != "uncertainty" and len(places) > 1:
            axes.plot(places, estimate, **style)
            axes.fill_between(places, low, high, where=~np.isnan(estimate), color=style["color"], alpha=0.15, lw=0)
            continue
        offset = 0.7 * (index + 0.5) / count - 0.35
        errors = np.nan_to_num(np.abs([estimate - low, high - estimate]), posinf=0)
        style["linestyle"] = "none"
        axes.errorbar(np.arange(len(places)) + offset, estimate, errors, **style)
        axes.set_xticks(range(len(places)), [_text(str(place)) for place in places])
        axes.set_xlim(-0.5, len(places) - 0.5)
    axes.set_xlabel(_AXIS_LABELS[along])
    axes.grid(alpha=0.3)


def draw_detection(axes: Axes, results: xr.Dataset, along: str = "snr_db", styles: Styles | None = None) -> None:
    """P_D along `snr_db`, `mismatch` or `uncertainty`. `styles` maps a label to keywords of `Axes.plot`."""
    _draw(axes, results, "detection_probability", along, styles)
    axes.set(ylim=(-0.02, 1.02), ylabel=f"{_DETECTION} at $P_{{FA}}$ = {results.attrs['false_alarm_probability']:g}")


def draw_snr90(axes: Axes, results: xr.Dataset, along: str = "mismatch", styles: Styles | None = None) -> None:
    _draw(axes, results, "snr90_db", along, styles)
    axes.set_ylabel("SNR90 (dB); lower is better")


def draw_roc(axes: Axes, results: xr.Dataset, styles: Styles | None = None) -> None:
    rates = results["roc_false_alarm_probability"].values
    for row, style in _curves(results, styles):
        estimate, low, high = _interval(row, "roc")
        axes.plot(rates, estimate, markevery=6, **style)
        axes.fill_between(rates, low, high, color=style["color"], alpha=0.15, lw=0)
    axes.set(xscale="log", xlim=(rates[0], 1), ylim=(-0.02, 1.02), xlabel="False-alarm probability", ylabel=_DETECTION)
    axes.grid(alpha=0.3)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, with room for a legend at its right."""
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(4.2 * columns + 2.6, 3.5 * rows + 0.2), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def save_figure(figure: Figure, *paths: Path) -> None:
    """Add one legend for all the panels, and save in the format of each path's suffix."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside right upper", fontsize=8, frameon=False)
    for path in paths:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)


def _title(point: dict[str, Any]) -> str:
    formats = {"snr_db": "SNR {:g} dB", "mismatch": "ρ = {:g}", "uncertainty": "{}"}
    return _text(", ".join(formats[axis].format(value) for axis, value in point.items()))


def plot_study(results: xr.Dataset, folder: str | Path) -> list[Path]:
    """Save a study's standard plots as PNG and PDF, and return their paths. Existing files are left alone.

    Plots at one SNR use the one at which the detectors differ most. Each has a panel for each condition, up to 12.
    """
    require_instance("results", results, xr.Dataset, "what run_study or load_results returns")
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    probability = results["detection_probability"]
    spread = probability.var("detector") + 0.01 * (probability * (1 - probability)).mean("detector")
    telling = results.isel(snr_db=[int(spread.mean(["uncertainty", "mismatch"]).values.argmax())])
    plots: dict[str, tuple[xr.Dataset, list[str], Callable[[Axes, xr.Dataset], None]]] = {
        "detection-by-snr": (results, ["uncertainty", "mismatch"], draw_detection),
        "roc": (telling, ["uncertainty", "mismatch", "snr_db"], draw_roc),
    }
    for along, other in (("mismatch", "uncertainty"), ("uncertainty", "mismatch")):
        if results.sizes[along] > 1:
            plots[f"detection-by-{along}"] = telling, [other, "snr_db"], partial(draw_detection, along=along)
            if results["snr90_db"].notnull().any():
                plots[f"snr90-by-{along}"] = results, [other], partial(draw_snr90, along=along)
    paths = []
    for name, (data, fixed, draw) in plots.items():
        wanted = [folder / f"{name}.{suffix}" for suffix in ("png", "pdf")]
        paths += wanted
        if missing := [path for path in wanted if not path.exists()]:
            points = list(itertools.product(*(data[axis].values.tolist() for axis in fixed)))
            chosen = np.linspace(0, len(points) - 1, min(len(points), _MAX_PANELS)).round().astype(int)
            figure, all_axes = panels(len(chosen))
            for axes, index in zip(all_axes, chosen, strict=True):
                point = dict(zip(fixed, points[index], strict=True))
                draw(axes, data.sel(point))
                axes.set_title(_title(point), fontsize=10)
            save_figure(figure, *missing)
    return paths
