"""The progress display of long commands."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

_LOG_EVERY_S = 30.0


@contextmanager
def progress_bar(description: str, on_interrupt: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of the work done and in all. A terminal gets a bar, and a log file an occasional line."""
    from rich.console import Console
    from rich.progress import Progress

    console, logged_at = Console(stderr=True), time.monotonic()
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(description, total=None)

    def show(done: float, total: float) -> None:
        nonlocal logged_at
        bar.update(task, completed=done, total=total)
        if bar.disable and time.monotonic() > logged_at + _LOG_EVERY_S:
            logged_at = time.monotonic()
            typer.echo(f"{description}: {done / total:.0%}", err=True)

    try:
        with bar:
            yield show
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. {on_interrupt}", err=True)
        raise typer.Exit(130) from None
