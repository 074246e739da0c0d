"""Blind `evidence` away from the scene that its priors were chosen on, and the accuracy of its frequencies.

Run `python experiments/evidence.py --out DIR`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import jaxvb
from jaxvb.evaluation.results import interval_text
from jaxvb.runtime.output import claim_folder, write_table

SEED = 4104
SLOPE = jaxvb.spectrum_noise([50, 100, 200, 400, 800, 1600], [0, -3, -6, -9, -12, -15], 8000)


def _settings(rate_hz: float, samples: int, low_hz: float, high_hz: float, **others: object) -> dict:
    return {"rate_hz": rate_hz, "samples": samples, "band_hz": (low_hz, high_hz)} | others


# The settings of `make_scene`, a single line, and the fundamental of five harmonics.
SCENES = {
    "1 kHz, 2 s, white": (_settings(1000, 2000, 20, 450), 287.3, 61.7),
    "48 kHz, 0.1 s, white, real": (_settings(48_000, 4800, 200, 6000, real=True), 3310.0, 905.0),
    "2 kHz, 0.5 s, AR(1) -0.4": (_settings(2000, 1000, 60, 900, noise=jaxvb.ar1_noise(-0.4)), 173.1, 141.3),
    "3 kHz, 1 s, AR(1) 0.5": (_settings(3000, 3000, 50, 1000, noise=jaxvb.ar1_noise(0.5)), 811.9, 117.7),
    "8 kHz, 0.25 s, -3 dB an octave, real": (_settings(8000, 2000, 80, 1600, real=True, noise=SLOPE), 523.0, 247.0),
    "3 kHz, 1 s, AR(1) 0.9": (_settings(3000, 3000, 50, 1000, noise=jaxvb.ar1_noise(0.9)), 811.9, 117.7),
}


def lead_over_periodogram(settings: dict, tones_hz: np.ndarray, equal_snr: bool, counts: dict) -> str:
    """The paired difference in SNR90. The tones have equal amplitudes, or equal SNRs over the noise near each."""
    scene = jaxvb.make_scene(**settings)
    gains = np.asarray(scene.whitener().time.gain(tones_hz)) / (1 + scene.sampling.real)
    powers = 1 / gains if equal_snr else np.ones(len(gains))
    scene = scene.replace(target=jaxvb.Target(tones_hz, np.sqrt(powers), tolerance_hz=1 / scene.sampling.duration_s))
    # The sweep puts the best line's coherent SNR between 6 and 14 dB.
    snr_db = np.arange(6, 15) - 10 * np.log10(np.max(gains * powers) / powers.sum())
    results = jaxvb.run_study(jaxvb.Study(scene, ["periodogram", "evidence"], snr_db, seed=SEED, **counts))
    row = results.sel(detector="periodogram", reference="evidence")
    return interval_text(*(row[f"snr90_difference_db{end}"].item() for end in ("", "_low", "_high")), "+.2f")


def frequency_accuracy(coherent_snr_db: float, trials: int) -> dict[str, object]:
    """For a tone at a random frequency in the paper's noise, and the candidate nearest to it."""
    scene, random = jaxvb.load_scene("paper"), np.random.default_rng([SEED, round(coherent_snr_db)])
    truth_hz, snr = random.uniform(110, 790, trials), 10 ** (coherent_snr_db / 10)
    amplitudes = np.sqrt(snr / np.asarray(scene.whitener().time.gain(truth_hz)))
    tones = np.exp(2j * np.pi * (np.outer(truth_hz, scene.sampling.times_s) + random.random((trials, 1))))
    windows = np.asarray(jaxvb.simulate(SEED + round(coherent_snr_db), scene, trials)) + amplitudes[:, None] * tones
    lines = jaxvb.make_detector("evidence", scene, max_lines=1).lines(windows)
    errors_hz, stds_hz = np.asarray(lines.frequency_hz[:, 0]) - truth_hz, np.asarray(lines.frequency_std_hz[:, 0])
    reported = np.asarray(lines.probability[:, 0]) > 0.9
    right = reported & (np.abs(errors_hz) < 1)
    bound_hz = np.sqrt(3 / (2 * np.pi**2 * snr)) / scene.sampling.duration_s
    covered = binomtest(int(np.sum(np.abs(errors_hz[reported]) < 1.96 * stds_hz[reported])), int(reported.sum()))
    return {
        "coherent SNR (dB)": coherent_snr_db,
        "probability > 0.9": f"{reported.sum()} of {trials}",
        "of those, over a bin off": int(np.sum(reported & ~right)),
        "rms error of the rest / Cramér-Rao bound": round(float(np.sqrt(np.mean(errors_hz[right] ** 2)) / bound_hz), 3),
        "inside the 95% interval": interval_text(covered.statistic, *covered.proportion_ci(), ".3f"),
    }


def run(out: Path, quick: bool = False) -> str:
    claim_folder(out, {"format": "jaxvb evidence experiment", "format_version": 1, "quick": quick})
    counts = {"trials": 200, "calibration_trials": 2000} if quick else {"trials": 6000, "calibration_trials": 30_000}
    rows = []
    for name, (settings, line_hz, fundamental_hz) in list(SCENES.items())[: 1 if quick else None]:
        family_hz = fundamental_hz * np.arange(1, 6)
        equal_amplitudes = lead_over_periodogram(settings, family_hz, False, counts)
        rows.append(
            {
                "scene": name,
                "one line": lead_over_periodogram(settings, np.array([line_hz]), False, counts),
                "five, equal SNR": lead_over_periodogram(settings, family_hz, True, counts)
                if "noise" in settings
                else equal_amplitudes,
                "five, equal amplitude": equal_amplitudes,
            }
        )
    leads = pd.DataFrame(rows)
    accuracy = pd.DataFrame(
        [frequency_accuracy(level, 64 if quick else 2000) for level in ([20] if quick else [13, 16, 20, 30, 50])]
    )
    write_table(leads, out / "lead-over-periodogram.csv")
    write_table(accuracy, out / "frequency-accuracy.csv")
    tables = "\n\n".join(table.to_string(index=False) for table in (leads, accuracy))
    return f"Lead over the periodogram in SNR90, dB [95%]:\n{tables}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for results")
    parser.add_argument("--quick", action="store_true", help="a few trials, to check that it runs")
    print(run(**vars(parser.parse_args())))
