"""The errors that users are meant to read. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class JaxvbError(Exception):
    """Base of every error that jaxvb raises on purpose."""


class InputError(JaxvbError, ValueError):
    """A value cannot be used. The message names it and the remedy."""


class OtherRunError(InputError):
    """A results folder belongs to a run in which these settings `changed`."""

    def __init__(self, folder: object, changed: list[str]) -> None:
        super().__init__(folder, changed)
        self.folder, self.changed = folder, changed

    def __str__(self) -> str:
        return (
            f"{self.folder} holds a run with other settings or inputs ({', '.join(self.changed)}). "
            "Choose another folder, or repeat those in its settings.json to resume."
        )


class NumericalError(JaxvbError, ArithmeticError):
    """A computation on valid input gave no usable number."""


class WriteError(JaxvbError, OSError):
    """A file cannot be written. The message names it and the remedy."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    names = sorted(choices)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}."


def check_limit(what: str, size: float, limit: float, remedy: str) -> None:
    """Refuse a request whose size passes one of the documented limits."""
    if size > limit:
        raise InputError(f"{size:,.0f} {what} is over the limit of {limit:,.0f}; {remedy}.")
