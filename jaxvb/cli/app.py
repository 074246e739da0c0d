"""The `jaxvb` command. Commands import their work inside their bodies, so that `--help` is instant."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import platformdirs
import typer

from jaxvb.cli.demo import demo
from jaxvb.cli.detect import detect
from jaxvb.cli.messages import quiet_libraries
from jaxvb.cli.study import study, train
from jaxvb.errors import JaxvbError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"jaxvb {version('jaxvb')}")
        raise typer.Exit


def _examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *(f"jaxvb {command}" for command in commands)])


@app.callback(epilog=_examples("demo", "detect deployment/ --out results/", "detect --help"))
def _keep_compiled_code(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Find weak tones in underwater sound when the ocean is not known exactly."""
    # Set through the environment, which worker processes inherit and which needs no import of JAX.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("jaxvb"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


app.command(epilog=_examples("demo --snr-db -25 --seed 3"))(demo)
app.command(
    epilog=_examples(
        "detect deployment/ --out results/",
        "detect a.wav b.wav --out quiet/ --band 20 500 --exclude 59.5-60.5",
        "detect deployment/ --out cued/ --cue 320 --cue 640 --sensitivity 176",
        "detect array/ --out bearings/ --geometry hydrophones.csv",
    )
)(detect)
app.command(epilog=_examples("study study.toml --out results/ --workers 4"))(study)
app.command(epilog=_examples("train harbour.toml --out harbour.npz"))(train)


def main() -> None:
    # Importing and tracing make many lasting objects. Sweeping them often, and again at exit, costs a second.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    try:
        with quiet_libraries():
            app()
    except (JaxvbError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"Cannot use {error.filename}: {error.strerror}. Check the path."
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
