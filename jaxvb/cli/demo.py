"""`jaxvb demo`."""

import itertools
import math
from pathlib import Path
from typing import Annotated

import typer

from jaxvb.errors import InputError

_FALSE_ALARM_PROBABILITY = 0.01
_CALIBRATION_TRIALS = 1023
_DETECTORS: dict[str, dict] = {"vb-emd": {"max_iterations": 18}, "evidence": {}}  # 18 is the paper's average


def demo(
    snr_db: Annotated[float, typer.Option(help="The target's power over the noise's, in the whole band.")] = -22.0,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Another seed draws another ocean.")] = 0,
    out: Annotated[Path | None, typer.Option(metavar="FILE.png", help="By default, a new jaxvb-demo.png.")] = None,
) -> None:
    """Simulate a weak target, calibrate two detectors, detect it and save a picture."""
    if not math.isfinite(snr_db) or abs(snr_db) > 100:
        raise InputError(f"--snr-db is {snr_db:g}; give a level from -100 to 100 dB, such as -22.")
    if out is None:
        names = (Path(f"jaxvb-demo{f'-{count}' if count > 1 else ''}.png") for count in itertools.count(1))
        out = next(name for name in names if not name.exists())
    if out.exists() or out.suffix.lower() not in (".png", ".pdf", ".svg") or not out.parent.is_dir():
        raise InputError(f"Cannot save the picture as {out}; name a new .png, .pdf or .svg in an existing folder.")

    import jax
    import numpy as np

    from jaxvb.detectors.registry import make_detector
    from jaxvb.evaluation.threshold import find_threshold
    from jaxvb.inference.spectrum import BandSpectrum, band_grid
    from jaxvb.model.scene_file import load_scene
    from jaxvb.model.simulation import simulate
    from jaxvb.plots.demo import plot_demo

    scene = load_scene("paper")
    typer.echo(
        f"One second of coloured noise hides tones near 320 and 640 Hz at an SNR of {snr_db:g} dB.\n"
        "The ocean is drawn at random, and the detectors search 100 to 800 Hz blind.\n"
        f"Thresholds come from {_CALIBRATION_TRIALS} noise windows, for {_FALSE_ALARM_PROBABILITY:.0%} false alarms.\n"
    )
    # The first window holds the target. Scoring it with the others spares a compilation.
    windows = np.asarray(
        simulate(seed, scene, 1 + _CALIBRATION_TRIALS, np.r_[snr_db, np.full(_CALIBRATION_TRIALS, -300)])
    )
    scores, thresholds = {}, {}
    for name, options in _DETECTORS.items():
        scores[name] = np.asarray(make_detector(name, scene, **options).score(windows))
        thresholds[name] = find_threshold(scores[name][1:], _FALSE_ALARM_PROBABILITY)
        verdict = "target detected" if scores[name][0] > thresholds[name] else "nothing detected"
        typer.echo(f"{name:9} score {scores[name][0]:8.1f}   threshold {thresholds[name]:8.1f}   {verdict}")

    grid = band_grid(scene, oversampling=4)
    powers = np.abs(jax.jit(lambda window: BandSpectrum(scene, grid)(window))(windows[:1])[0]) ** 2
    typer.echo(f"\nThe strongest line is at {grid.frequencies_hz[powers.argmax()]:.1f} Hz.")
    plot_demo(grid.frequencies_hz, powers, scene.target.tones_hz, scores, thresholds, snr_db).savefig(out, dpi=110)
    typer.echo(f"The picture is in {out}")
