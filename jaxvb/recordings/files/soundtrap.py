"""SoundTrap files: knowing them under other names, and the start time in their logs."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

_MOST_LOG_BYTES = 2**22
# Older software wrote times in the style of the computer that offloaded them.
_LOG_FORMS = [
    f"{day} {clock}"
    for day in ("%Y %m %d", "%d %m %Y", "%m %d %Y")
    for clock in ("%H %M %S", "%H %M %S %f", "%I %M %S %p")
]


def log_path(path: Path) -> Path:
    return path.parent / f"{path.stem}.log.xml"


def is_soundtrap(path: Path, before_time: str) -> bool:
    """By its log, by the maker's name, or by a serial number just before the time, which archives keep."""
    serial = r"(?<![^\W_])(?!(?:19|20)\d\d\D)(?:\d{3}\.|[1-9]\d{3,9}[\W_])$"
    maker = r"(?i:sound[ _-]?trap)|(?<![^\W_])ST[_-]?\d{3,}"
    return bool(re.search(serial, before_time) or re.search(maker, path.stem)) or log_path(path).is_file()


def logged_start(path: Path, named: datetime | None) -> datetime | None:
    """The start in UTC, if there is a log. Raises `ValueError` if it gives none that fits the time in the name."""
    if not log_path(path).is_file():
        return None
    try:
        with log_path(path).open("rb") as file:
            log = file.read(_MOST_LOG_BYTES).decode("latin-1")
    except OSError:
        raise ValueError from None
    # Patterns and not a parser, since a recorder that lost power leaves its log unfinished.
    starts = dict(re.findall(r'<PROC_EVENT ID="(\d+)">\s*<[^>]*SamplingStartTimeUTC="([^"]*)"', log)[::-1])
    sound = re.search(r'<CFG ID="(\d+)"(?:(?!</CFG>).)*<SUFFIX>\s*wav\s*<', log, re.DOTALL)
    first = re.search(r'SamplingStartTimeUTC="([^"]*)"', log)
    text = starts.get(sound[1] if sound else "") or (first[1] if first else "")  # the click detector has its own
    readings = set()
    for form in _LOG_FORMS:
        with suppress(ValueError):
            readings.add(datetime.strptime(" ".join(re.findall(r"\d+|[AP]M", text.upper().replace(".M", "M"))), form))
    (start,) = (time for time in readings if named is None or abs(time - named) < timedelta(hours=15))
    return start.replace(tzinfo=UTC)
