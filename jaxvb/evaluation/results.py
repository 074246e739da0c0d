"""A study's scores and metrics as labelled arrays, and their files."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxvb.errors import InputError
from jaxvb.evaluation import metrics
from jaxvb.evaluation.study import FORMAT, FORMAT_VERSION, Study
from jaxvb.evaluation.threshold import CONFIDENCE
from jaxvb.evaluation.trials import Stream
from jaxvb.numerics.tails import MIN_EXCEEDANCES, upper_quantile
from jaxvb.runtime.output import check_format, replacing, write_table

RESULTS_FILE = "results.nc"
SCORE_NAMES = {
    Stream.CALIBRATION: "calibration_scores",
    Stream.ABSENT: "absent_scores",
    Stream.PRESENT: "present_scores",
}
_CELL = ("detector", "uncertainty", "mismatch")
_ROC_POINTS = 48
# Each metric's axes after those of _CELL. It is stored as NAME, NAME_low and NAME_high.
_METRICS = {
    "false_alarm_rate": (),
    "detection_probability": ("snr_db",),
    "auc": ("snr_db",),
    "roc": ("snr_db", "roc_false_alarm_probability"),
    "snr90_db": (),
    "snr90_difference_db": ("reference",),
}
_TABLES = {
    "summary.csv": ("threshold", "false_alarm_rate", "snr90_db"),
    "detection.csv": ("detection_probability", "auc"),
    "roc.csv": ("roc",),
    "differences.csv": ("snr90_difference_db",),
}


def summarise(study: Study, cued: Sequence[bool], scores: Mapping[Stream, np.ndarray]) -> xr.Dataset:
    """Every metric, from each stream's scores [detector, condition, SNR, trial]."""
    labels = [entrant.label for entrant in study.entrants]
    cells = (len(labels), len(study.uncertainty), len(study.mismatch))
    calibration, absent = (scores[stream].reshape(*cells, -1) for stream in (Stream.CALIBRATION, Stream.ABSENT))
    present = scores[Stream.PRESENT].reshape(*cells, len(study.snr_db), -1)
    least = MIN_EXCEEDANCES / study.calibration_trials
    rates = np.unique(np.r_[np.geomspace(least, 0.5, _ROC_POINTS)[:-1], np.linspace(0.5, 1 - least, 8)])
    rows = [_measure(study, rates, calibration[cell], absent[cell], present[cell]) for cell in np.ndindex(cells)]
    found = {name: np.reshape([row[name] for row in rows], cells + rows[0][name].shape) for name in rows[0]}
    replicates = found.pop("replicates")
    variables = {
        "threshold": (_CELL, found.pop("threshold")),
        SCORE_NAMES[Stream.CALIBRATION]: ((*_CELL, "calibration_trial"), calibration),
        SCORE_NAMES[Stream.ABSENT]: ((*_CELL, "trial"), absent),
        SCORE_NAMES[Stream.PRESENT]: ((*_CELL, "snr_db", "trial"), present),
    }
    intervals = {name: np.moveaxis(values, len(cells), 0) for name, values in found.items()}
    intervals["snr90_db"] = metrics.snr90_interval(replicates, np.array(study.snr_db))
    differences = [metrics.difference_interval(replicates, other[None]) for other in replicates]
    intervals["snr90_difference_db"] = np.stack(differences, axis=-1)
    for name, axes in _METRICS.items():
        for suffix, values in zip(("", "_low", "_high"), intervals[name], strict=True):
            variables[name + suffix] = ((*_CELL, *axes), values)
    coordinates = {
        "detector": labels,
        "knowledge": ("detector", ["cued" if flag else "blind" for flag in cued]),
        "reference": labels,
        "uncertainty": study.uncertainty,
        "mismatch": study.mismatch,
        "snr_db": study.snr_db,
        "roc_false_alarm_probability": rates,
    }
    attributes = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "settings": json.dumps(study.settings()),
        "scene": _describe(study.scene),
        "truth": _describe(study.scene if study.truth is None else study.truth),
        "false_alarm_probability": study.false_alarm_probability,
        "confidence": CONFIDENCE,
        "software": f"jaxvb {version('jaxvb')}, JAX {jax.__version__}",
    }
    return xr.Dataset(variables, coordinates, attributes)


def _describe(scene: Any) -> str:
    """A scene's values before the sweep, for a reader: the settings hold only fingerprints."""
    return eqx.tree_pformat(scene, short_arrays=False)


def _measure(
    study: Study, rates: np.ndarray, calibration: np.ndarray, absent: np.ndarray, present: np.ndarray
) -> dict[str, np.ndarray]:
    probability = study.false_alarm_probability
    replicates = metrics.snr90_replicates(np.array(study.snr_db), calibration, present, probability)
    calibration, absent, present = np.sort(calibration), np.sort(absent), np.sort(present)
    threshold = upper_quantile(calibration, probability)
    curves = metrics.detection_probability(calibration, present, np.append(probability, rates))
    return {
        "threshold": threshold,
        "false_alarm_rate": metrics.proportion((absent > threshold).sum(), len(absent)),
        "detection_probability": curves[..., 0],
        "roc": curves[..., 1:],
        "auc": np.transpose([metrics.area_under_curve(absent, row) for row in present]),
        "replicates": replicates,
    }


def results_table(results: xr.Dataset, names: Sequence[str]) -> pd.DataFrame:
    """One row for each point of these metrics, with their intervals."""
    columns = [name + suffix for name in names for suffix in ("", "_low", "_high") if name + suffix in results]
    axes = results[names[0]].dims
    table = results[columns].to_dataframe(dim_order=axes).reset_index()
    if "reference" in axes:
        table = table[table["detector"] != table["reference"]]
        knowledge = dict(zip(results["detector"].values, results["knowledge"].values, strict=True))
        return table.assign(reference_knowledge=table["reference"].map(knowledge))[
            ["detector", "knowledge", "reference", "reference_knowledge", *_CELL[1:], *columns]
        ]
    return table[["detector", "knowledge", *axes[1:], *columns]]


def summary_text(results: xr.Dataset) -> str:
    """Each detector's false-alarm rate and SNR90, as a table to print."""
    rows = results_table(results, ["false_alarm_rate", "snr90_db"])
    swept = [axis for axis in _CELL[1:] if results.sizes[axis] > 1]

    def with_interval(name: str, form: str) -> list[str]:
        values = rows[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        return [interval_text(estimate, low, high, form) for estimate, low, high in values]

    columns = {
        "false alarms [95%]": with_interval("false_alarm_rate", ".2g"),
        "SNR90, dB [95%]": with_interval("snr90_db", ".2f"),
    }
    return rows[["detector", "knowledge", *swept]].assign(**columns).to_string(index=False, max_rows=60)


def interval_text(estimate: float, low: float, high: float, form: str) -> str:
    """An estimate and its interval or, for an SNR90 outside the sweep, the side on which it lies."""
    if np.isnan(estimate):
        return f"above {low:{form}}" if high == np.inf else f"below {high:{form}}"
    return f"{estimate:{form}} [{low:{form}}, {high:{form}}]"


def write_results(results: xr.Dataset, folder: Path) -> None:
    """The tables, and then the NetCDF file, which marks the study as finished."""
    for name, columns in _TABLES.items():
        write_table(results_table(results, columns), folder / name)
    with replacing(folder / RESULTS_FILE) as scratch:
        results.to_netcdf(scratch, engine="scipy")


def load_results(path: str | Path) -> xr.Dataset:
    """The results of a finished study, from its folder or its NetCDF file."""
    path = Path(path).expanduser()
    path = path / RESULTS_FILE if path.is_dir() else path
    try:
        results = xr.load_dataset(path, engine="scipy")
    except (OSError, TypeError, ValueError, IndexError) as error:
        reason = getattr(error, "strerror", None) or "it is not a whole NetCDF 3 file"
        raise InputError(f"Cannot read {path}: {reason}. Give the results of a finished study.") from None
    check_format(results.attrs, FORMAT, FORMAT_VERSION, path)
    return results
