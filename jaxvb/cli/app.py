"""The `jaxvb` command. Commands import their work inside their bodies, so that `--help` is instant."""

import atexit
import gc
import os
import sys

import platformdirs
import typer

from jaxvb.cli.demo import demo
from jaxvb.cli.detect import detect
from jaxvb.cli.study import study, train
from jaxvb.errors import JaxvbError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _keep_compiled_code() -> None:
    """Find weak tones in underwater sound when the ocean is not known exactly."""
    # Set through the environment, which worker processes inherit and which needs no import of JAX.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("jaxvb"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


app.command()(demo)
app.command()(detect)
app.command()(study)
app.command()(train)


def main() -> None:
    # Importing and tracing make many lasting objects. Sweeping them often, and again at exit, costs a second.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    try:
        app()
    except (JaxvbError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
