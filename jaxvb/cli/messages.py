"""What reaches the terminal: our own errors, in the words of the command line, and no library's chatter."""

import faulthandler
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import TextIO

from jaxvb.errors import InputError, OtherRunError

_STDERR = 2


@contextmanager
def option_names(**options: str) -> Iterator[None]:
    """Where a line of an error starts with the name of one of these Python arguments, name its option instead."""

    def as_option(match: re.Match[str]) -> str:
        typed = re.sub(r"[][(),]|\.0\b", "", match["value"] or "")
        return f"{match['indent']}{options[match['name']]}{f' {typed}:' if match['value'] else ''}"

    subject = rf"(?P<name>{'|'.join(options)})(?:\.\d+)*(?: = (?P<value>[^:\n]*):|(?= has the | is ))"
    try:
        yield
    except OtherRunError as error:
        raise OtherRunError(error.folder, [options.get(key, key) for key in error.changed]) from None
    except InputError as error:
        raise InputError(
            re.sub(rf"^(?P<indent> *|Cannot search: ){subject}", as_option, str(error), flags=re.M)
        ) from None


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the warnings and logs of libraries, unless PYTHONWARNINGS asks for them."""
    with ExitStack() as stack:
        if not sys.warnoptions:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            own_logs = logging.StreamHandler(_divert_native_output(stack))
            own_logs.addFilter(logging.Filter("jaxvb"))
            logging.root.addHandler(own_logs)
            stack.callback(logging.root.removeHandler, own_logs)
        yield


def _divert_native_output(stack: ExitStack) -> TextIO:
    """Decoders and compilers write straight to the descriptor, so Python gets a copy of it and they get none."""
    if sys.__stderr__ is None or sys.stderr is not sys.__stderr__:
        return sys.stderr
    terminal = stack.enter_context(os.fdopen(os.dup(_STDERR), "w", 1, sys.__stderr__.encoding, "backslashreplace"))
    stack.enter_context(redirect_stderr(terminal))
    faulthandler.enable(terminal)  # a crash must still show
    stack.callback(faulthandler.disable)
    stack.callback(os.dup2, terminal.fileno(), _STDERR)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
    return terminal
