"""Start times in the file names that recorders write."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from jaxvb.errors import InputError

_FIELDS = {"Y": r"(?:19|20)\d\d", "j": r"\d{3}", "f": r"\d{1,6}", **dict.fromkeys("ymdHMS", r"\d\d")}
# Each field has a fixed width, so that a 12-digit stamp is never read with a 4-digit year.
_FORMS = (
    *(f"%Y%m%d{gap}%H%M%S" for gap in ("T", "_", "-", "$", "")),
    *(f"%Y-%m-%d{gap}%H{mark}%M{mark}%S" for gap in "T_ " for mark in ("-", "_", ":", ".", "")),
    ".%y%m%d%H%M%S",  # SoundTrap
    "%y%m%d_%H%M%S",  # HARP
    "%y%m%d-%H%M%S",
)
_TAIL = r"(?P<fraction>\.\d{1,6}|_\d{3})?(?!\d)(?P<utc>Z|_?UTC)?"


@dataclass(frozen=True)
class Stamp:
    start: datetime
    is_utc: bool
    recorder: str  # the name without its time


def _expression(pattern: str) -> str:
    def field(match: re.Match[str]) -> str:
        if match[1] is None:
            return re.escape(match[0])
        if match[1] not in _FIELDS:
            raise InputError(f"The time pattern '{pattern}' has '{match[0]}'; use only %{', %'.join(_FIELDS)}.")
        return _FIELDS[match[1]]

    edge = r"(?<!\d)" if pattern.startswith("%") else ""
    return f"{edge}(?P<stamp>{re.sub(r'%(.?)|[^%]', field, pattern)}){_TAIL}"


def check_pattern(pattern: str) -> None:
    _expression(pattern)
    fields = re.findall("%(.)", pattern)
    if len(set(fields)) < len(fields) or not {"Y", "y"} & set(fields) or not {"d", "j"} & set(fields):
        raise InputError(
            f"The time pattern '{pattern}' needs a year and a day, and each field once, as in '%d%m%Y-%H%M%S'."
        )


_EXPRESSIONS = {form: re.compile(_expression(form)) for form in _FORMS}


def read_stamp(stem: str, pattern: str | None = None) -> Stamp | None:
    """The time in a file's name, by the user's `strptime` pattern or else by the forms of common recorders."""
    for form, expression in ({pattern: re.compile(_expression(pattern))} if pattern else _EXPRESSIONS).items():
        for match in expression.finditer(stem):
            try:
                start = datetime.strptime(match["stamp"], form)
            except ValueError:
                continue
            start += timedelta(seconds=float("0." + (match["fraction"] or ".0")[1:]))
            return Stamp(start, match["utc"] is not None, f"{stem[: match.start()]}*{stem[match.end() :]}")
    return None


def is_soundtrap(stem: str) -> bool:
    return re.search(r"\d{3,}\.\d{12}(?!\d)", stem) is not None
