"""`jaxvb study` and `jaxvb train`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxvb.cli.messages import option_names
from jaxvb.cli.progress import progress_bar


def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The scene, the detectors and the sweep.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or that of an interrupted run.")],
    workers: Annotated[int, typer.Option(metavar="N", help="Worker processes on this machine.")] = 1,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A running Dask scheduler.")] = None,
) -> None:
    """Compare detectors by Monte Carlo: ROC, detection probability and SNR90, with intervals."""
    from jaxvb.evaluation.engine import run_study
    from jaxvb.evaluation.results import summary_text
    from jaxvb.evaluation.study import load_study

    plan = load_study(file)
    names = option_names(workers="--workers", scheduler="--scheduler")
    with names, progress_bar("Scoring trials", "Repeat the command to resume.") as progress:
        results = run_study(plan, out, workers=workers, scheduler=scheduler, progress=progress)

    from jaxvb.plots.study import plot_study

    typer.echo(summary_text(results))
    plot_study(results, out.expanduser())
    typer.echo(f"Tables, plots and results.nc are in {out}")


def train(
    scene: Annotated[str, typer.Argument(metavar="SCENE", help="A built-in name or a scene file.")] = "paper",
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Where to save; by default, the cache.")] = None,
    cued: Annotated[bool, typer.Option("--cued", help="Let the network learn where the target's tones are.")] = False,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Training steps.")] = None,
) -> None:
    """Train cnn-stft for a scene. Without this, it trains itself on first use."""
    from jaxvb.detectors.baselines.cnn_training import train_cnn
    from jaxvb.model.scene_file import load_scene

    loaded = load_scene(scene)
    with option_names(steps="--steps"), progress_bar("Training", "No weights were saved.") as progress:
        path = train_cnn(loaded, out, cued=cued, steps=steps, progress=progress)
    typer.echo(f"The weights are in {path}")
