"""Detection and location of a field measured at sea, north of Elba in 1993, in simulated noise.

    python experiments/elba.py FOLDER --out results/elba

FOLDER holds elba.in and elba.dat, from examples/snap/ of https://github.com/gerstoft/saga (GPL-3.0-or-later).
The first has the covariance of 48 hydrophones at 169.92 Hz, and the second has the surveyed ocean.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxvb
from jaxvb import Gaussian, Uniform
from jaxvb.errors import InputError, JaxvbError
from jaxvb.runtime.output import claim_folder, write_table
from jaxvb.runtime.settings import read_text

RATE_HZ, SAMPLES = 512, 16  # only the line's one Fourier coefficient matters, so the window is short
POSITION_PRIORS = {
    "near": {"range_m": Gaussian(5600, 200), "source_depth_m": Gaussian(79, 3)},
    "wide": {"range_m": Uniform(4500, 6500), "source_depth_m": Uniform(50, 90)},
}
EVIDENCE = "evidence, near prior"


def numbers_by_line(path: Path) -> list[list[float]]:
    """The numbers on each line after the title, without the comments that follow a '!'."""
    lines = (line.partition("!")[0] for line in read_text(path).splitlines()[1:])
    rows = ([float(word) for word in re.findall(r"[-+]?\d+\.?\d*(?:[Ee][-+]?\d+)?", line)] for line in lines)
    return [row for row in rows if row]


def read_field(path: Path) -> tuple[float, np.ndarray, np.ndarray]:
    """The frequency, the receivers' depths and the measured field: the covariance's leading eigenvector."""
    (frequency_hz, *_), (count,), *rest = numbers_by_line(path)
    depths_m, entries = np.ravel(rest[: int(count)]), np.array(rest[int(count) :])
    covariance = (entries[:, 2] + 1j * entries[:, 3]).reshape(len(depths_m), -1)
    return frequency_hz, depths_m, np.linalg.eigh(covariance)[1][:, -1]


def read_ocean(path: Path, aperture_m: float) -> dict[str, Any]:
    """The surveyed ocean as the means of a prior, with spreads for what a survey leaves uncertain."""
    (water_m, *_), *rows = numbers_by_line(path)[4:]
    end = next(index for index, row in enumerate(rows) if len(row) == 3)
    (thickness_m, density, attenuation), (_, top_m_s), (_, base_m_s), bottom = rows[end : end + 4]
    depths_m, speeds_m_s = np.transpose(rows[:end])
    return {
        "water_depth_m": Gaussian(water_m, 1.5),
        "profile_depths_m": depths_m,
        "sound_speed_m_s": speeds_m_s,
        "sediment_thickness_m": Gaussian(thickness_m, 0.7),
        "sediment_speed_m_s": [top_m_s, base_m_s],
        "sediment_density_g_cm3": density,
        "sediment_attenuation_db_per_wavelength": attenuation,
        "bottom_density_g_cm3": bottom[0],
        "bottom_attenuation_db_per_wavelength": bottom[1],
        "bottom_speed_m_s": Gaussian(bottom[2], 25),
        "array_depth_m": Gaussian(0, 1),
        "tilt_deg": Gaussian(0, np.degrees(1 / aperture_m)),
    }


def build_scenes(folder: Path) -> tuple[dict[str, jaxvb.Scene], np.ndarray]:
    """A scene for each prior on the position, one that fixes it, and one whose channel is the measured field."""
    try:
        frequency_hz, depths_m, field = read_field(folder / "elba.in")
        ocean = read_ocean(folder / "elba.dat", np.ptp(depths_m))
    except InputError:
        raise
    except (ValueError, IndexError, StopIteration):
        raise InputError(f"The files in {folder} are not SAGA's elba.in and elba.dat; copy them again.") from None
    fixed = {name: prior.nominal for name, prior in POSITION_PRIORS["near"].items()}
    channels: dict[str, jaxvb.Channel] = {
        name: jaxvb.Waveguide(**ocean, **position) for name, position in (POSITION_PRIORS | {"fixed": fixed}).items()
    }
    channels["measured"] = jaxvb.FunctionChannel(lambda _, lines_hz, __: jnp.outer(field, jnp.ones_like(lines_hz)), {})
    scenes = {
        name: jaxvb.make_scene(
            rate_hz=RATE_HZ,
            samples=SAMPLES,
            frequencies_hz=[frequency_hz],
            channel=channel,
            positions_m=np.outer(depths_m, [0, 0, 1]),
            target=jaxvb.Target([frequency_hz], tolerance_hz=0),
        )
        for name, channel in channels.items()
    }
    return scenes, field


def build_detectors(scenes: dict[str, jaxvb.Scene], quick: bool) -> dict[str, jaxvb.Detector]:
    rows: dict[str, tuple[str, str, dict[str, Any]]] = {
        EVIDENCE: ("evidence", "near", {}),
        "incoherent sum": ("periodogram", "fixed", {}),
        "fixed nominal replica": ("f-glrt", "fixed", {}),
        "nominal ocean, wide position search": ("f-glrt", "wide", {"positions": 2048}),
    }
    if not quick:
        rows |= {
            "evidence, wide prior": ("evidence", "wide", {}),
            "nominal ocean, near position search": ("f-glrt", "near", {"positions": 2048}),
            "mc-bayes, 2000 draws, near prior": ("mc-bayes", "near", {"draws": 2000}),
            "beam scan": ("beam-scan", "fixed", {"max_elevation_deg": 20.0}),
            "measured field known": ("f-glrt", "measured", {}),
        }
    return {
        label: jaxvb.make_detector(name, scenes[scene], cued=True, **options)
        for label, (name, scene, options) in rows.items()
    }


def sensitivity(scenes: dict[str, jaxvb.Scene], detectors: dict[str, jaxvb.Detector], trials: int) -> pd.DataFrame:
    """SNR90 as the array SNR: the line's coherent SNR, summed over the receivers."""
    gain_db = 10 * np.log10(SAMPLES * scenes["measured"].receivers)
    snr_db = np.arange(8, 20.1, 0.5) - gain_db
    study = jaxvb.Study(scenes["measured"], detectors, snr_db, trials=trials, calibration_trials=10 * trials)
    results = jaxvb.run_study(study).sel(reference=EVIDENCE).squeeze(["uncertainty", "mismatch"])
    table = pd.DataFrame({"detector": list(detectors), "knowledge": results["knowledge"].values})
    for suffix in ("", "_low", "_high"):
        table[f"array_snr90_db{suffix}"] = results[f"snr90_db{suffix}"].values + gain_db
    for suffix in ("", "_low", "_high"):
        table[f"behind_evidence_db{suffix}"] = results[f"snr90_difference_db{suffix}"].values
    return table.assign(false_alarm_rate=results["false_alarm_rate"].values)


def squared_correlation(scene: jaxvb.Scene, parameters: dict[str, Any], field: np.ndarray) -> float:
    replica = np.ravel(scene.channel.response(parameters, np.array(scene.target.tones_hz), scene.positions_m))
    return float(abs(np.vdot(replica / np.linalg.norm(replica), field)) ** 2)


def locate(
    detector: Any, scenes: dict[str, jaxvb.Scene], field: np.ndarray, array_snr_db: float, trials: int
) -> tuple[pd.DataFrame, Any]:
    """The most probable mode in each of some noisy windows, and the first window's whole posterior."""
    snr_db = array_snr_db - 10 * np.log10(SAMPLES * len(field))
    posteriors = [detector.locate(window) for window in jaxvb.simulate(1, scenes["measured"], trials, snr_db)]
    table = pd.concat([posterior.table().head(1) for posterior in posteriors], ignore_index=True)
    correlations = [squared_correlation(detector.scene, posterior.best.parameters, field) for posterior in posteriors]
    return table.assign(array_snr_db=array_snr_db, squared_correlation=correlations), posteriors[0]


def run(folder: Path, out: Path, quick: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    scenes, field = build_scenes(folder)
    claim_folder(out, {"format": "jaxvb elba experiment", "format_version": 1, "quick": quick})
    nominal = scenes["fixed"].channel_parameters(jnp.zeros(scenes["fixed"].channel_dimension))
    print(f"Squared correlation of the nominal replica: {squared_correlation(scenes['fixed'], nominal, field):.3f}")

    detectors = build_detectors(scenes, quick)
    table = sensitivity(scenes, detectors, 1000 if quick else 10_000)
    write_table(table.round(4), out / "sensitivity.csv")
    print(table.round(2).to_string(index=False))

    if not quick:
        # The lead over the incoherent sum is near 3 dB, and ten times the trials tell on which side.
        closer = sensitivity(scenes, {label: detectors[label] for label in (EVIDENCE, "incoherent sum")}, 100_000)
        write_table(closer.round(4), out / "sensitivity-100000.csv")
        print(closer.round(2).to_string(index=False))

    found = []
    for prior in ["near"] if quick else POSITION_PRIORS:
        for array_snr_db in [40] if quick else [20, 30, 40]:
            modes, posterior = locate(
                detectors[f"evidence, {prior} prior"], scenes, field, array_snr_db, 1 if quick else 10
            )
            found.append(modes.assign(prior=prior))
        jaxvb.plot_ambiguity(posterior).savefig(out / f"ambiguity-{prior}.png", dpi=90)
    locations = pd.concat(found, ignore_index=True)
    write_table(locations.round(4), out / "locations.csv")
    shown = ["squared_correlation", "range_m", "source_depth_m", "water_depth_m"]
    print(locations.groupby(["prior", "array_snr_db"])[shown].agg(["min", "median", "max"]).round(3).to_string())
    return table, locations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder with elba.in and elba.dat")
    parser.add_argument("--out", type=Path, default=Path("results/elba"))
    parser.add_argument("--quick", action="store_true", help="fewer trials and detectors")
    arguments = parser.parse_args()
    try:
        run(arguments.folder, arguments.out, arguments.quick)
    except JaxvbError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
