"""Times in file names.

A time is a date and then a clock, each written from its largest unit down, with any marks between the parts. A date
with its year last is read too, where its day cannot be its month. A name that allows two readings gets a doubt.
"""

import calendar
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone

from jaxvb.errors import InputError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _SHORT_YEAR = r"(?P<year>(?:19[5-9]|20[0-6])\d)", r"(?P<short>\d\d)"
_PART = r"(?:\d\d|(?<![^\W_Tt])\d(?=[-_.: h]))"  # between marks, it needs no leading zero
_DAY = rf"(?P<day>{_PART})"
_WORD = rf"(?P<word>(?i:(?:{'|'.join(_MONTHS)})[a-z]*))"
_MONTH = rf"(?:(?P<month>{_PART})|{_WORD})"
_MARK = r"(?P<mark>[-_. ]?)"
_GAP = r"(?P<gap>(?:[\W_]{0,3}(?:at|[Tth])?[\W_]?))"
_CLOCK = r"(?P<hour>\d\d|(?<!\d)\d(?=[.:h]|[-_]\d\d[-_]\d\d(?!\d)))(?:[hH]|(?P<colon>[-_.: ]?))(?P<minute>\d\d)"
_SECOND = r"(?:[mM]|(?P=colon))(?P<second>\d\d)[sS]?"
_TAIL = (
    r"(?P<fraction>[.,]\d{1,9}(?![\d.]|[A-Ya-y]{1,2}\b)|_\d{3}(?![\d.]|(?!UTC)[A-Ya-z])|\d{3}|\d{6})?(?!\d)"
    r"(?:[\s_]?(?P<half>[AaPp])[Mm](?![^\W_]))?"
    r"(?P<utc>[-_ (]{0,2}(?:UTC|GMT|utc|Z|z)(?![A-Za-z]))?"
    r"(?P<offset>(?(utc)(?<![Zz])[+-]\d\d?|(?:[_ ]?\+\d\d|[_ ]?-\d\d(?=:?\d\d)))"
    r"(?:(?::|(?<=\+\d\d)[_-])?(?:00|30|45))?(?![^\W_]|\.\d))?"  # with a unit after it, it is a gain or a depth
)
_YEAR_FIRST = [f"{_YEAR}{_MARK}{_MONTH}(?P=mark){_DAY}", rf"{_YEAR}{_MARK}(?P<ordinal>\d{{3}})(?=\D)"]
_YEAR_LAST = [f"{_DAY}{_MARK}{_MONTH}(?P=mark){_YEAR}", f"{_MONTH}{_MARK}{_DAY}(?P=mark){_YEAR}"]
_COMPACT = rf"{_SHORT_YEAR}(?P<month>\d\d){_DAY}"
_SHORT = f"{_SHORT_YEAR}{_MARK}{_MONTH}(?P=mark){_DAY}"


def _forms(dates: list[str], seconds: str) -> list[re.Pattern[str]]:
    return [re.compile(rf"(?<!\d){date}{_GAP}{_CLOCK}{seconds}{_TAIL}") for date in dates]


# From the surest to the least sure. Forms of one rank that read a name differently leave it in doubt.
_RANKS = [
    _forms(_YEAR_FIRST, _SECOND),
    _forms(_YEAR_LAST, _SECOND),
    _forms([_COMPACT], _SECOND) + _forms(_YEAR_FIRST[:1], "[mM]?"),
    _forms([_SHORT], _SECOND),
    _forms(_YEAR_LAST, "[mM]?"),
]
_SOUNDTRAP = re.compile(rf"(?:(?<=\d{{3}}\.)|(?<=\d{{4}}_)){_COMPACT}{_CLOCK}{_SECOND}{_TAIL}")
_LOOKS_LIKE_TIME = re.compile(r"\d{6}|\d{1,4}([-_.: ])(?:\d\d?|[A-Za-z]{3,9})\1\d{1,4}[\W_T]+\d\d?[\W_]?\d\d")
_FIELDS = {"Y": r"(?:19|20)\d\d", "j": r"\d{3}", "f": r"\d{1,6}", **dict.fromkeys("ymdHMS", r"\d\d")}
GIVE_PATTERN = "give --time-pattern"


@dataclass(frozen=True)
class Stamp:
    start: datetime  # has a time zone only if the name states one
    span: tuple[int, int]  # in the name
    doubt: str = ""  # about a reading that is likely, but not sure


def read_stamps(stem: str, pattern: str | None = None) -> tuple[list[Stamp], str]:
    """The times in a name, in order, or else why it gives none although it seems to hold one.

    `pattern` is the user's, for `strptime`.
    """
    if pattern:
        stamps = list(_by_pattern(stem, pattern))
        return stamps, "" if stamps else f"its name has no time of the form '{pattern}', so it stands alone"
    for forms in ([_SOUNDTRAP], *_RANKS):
        readings = [stamps for form in forms if (stamps := list(_by_form(stem, form)))]
        overlap = any(b.span[0] < a.span[1] for stamps in readings for a, b in itertools.pairwise(stamps))
        if overlap or len({stamps[0].start for stamps in readings}) > 1:
            return [], f"the time in its name can be read in two ways, so it stands alone; {GIVE_PATTERN}"
        if readings:
            return readings[0], ""
    if stamps := list(_seconds_since_1970(stem)):
        return stamps, ""
    if _LOOKS_LIKE_TIME.search(stem):
        return (
            [],
            f"its name gives no date and time that can be read, so it stands alone; if it has them, {GIVE_PATTERN}",
        )
    return [], ""


def _by_form(stem: str, form: re.Pattern[str]) -> Iterator[Stamp]:
    position = 0
    while match := form.search(stem, position):
        position = match.start() + 1  # a serial number may have passed for the date
        parts = match.groupdict()
        if (parts["fraction"] or "").isdigit() and not (parts.get("year") and parts.get("second")):
            continue  # only a full date and clock make so long a number a time
        with suppress(ValueError):
            stamp = _finished(_clock_time(parts), match)
            if parts.get("short") and form is not _SOUNDTRAP and not stamp.doubt:
                stamp = replace(stamp, doubt=_order_doubt(parts))
            yield stamp


def _clock_time(parts: dict[str, str]) -> datetime:
    year = int(parts.get("year") or 1970 + (int(parts["short"]) - 70) % 100)
    clock = int(parts["hour"]), int(parts["minute"]), int(parts.get("second") or 0)
    if ordinal := parts.get("ordinal"):
        if not 1 <= int(ordinal) <= 365 + calendar.isleap(year):
            raise ValueError
        return datetime(year, 1, 1, *clock) + timedelta(days=int(ordinal) - 1)
    month = int(parts["month"] or _MONTHS.index(parts["word"][:3].lower()) + 1)
    return datetime(year, month, int(parts["day"]), *clock)


def _order_doubt(parts: dict[str, str]) -> str:
    """Recorders put a two-digit year first, but people may put it last. A 'T' marks the order of ISO 8601."""
    if parts["gap"] == "T" or not (1 <= int(parts["short"]) <= 31):
        return ""
    return f"the date in its name is read as year, month, day; if it is in another order, {GIVE_PATTERN}"


def _finished(start: datetime, match: re.Match[str]) -> Stamp:
    """The stamp, with the fraction of a second and the time zone that follow the clock."""
    start += timedelta(seconds=float("0." + (match["fraction"] or "0").lstrip("._,")))
    stop, doubt, offset = match.end(), "", (match["offset"] or "").lstrip("_ ")
    if match["half"] and 1 <= start.hour <= 12:
        start = start.replace(hour=start.hour % 12 + 12 * (match["half"] in "Pp"))
    if match["utc"]:
        start = start.replace(tzinfo=UTC)
    if offset:
        digits = re.sub(r"\D", "", offset)
        hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        # Outside ISO 8601, a hyphen more often leads to a counter or an end time.
        is_sure = offset[0] == "+" or match["utc"] or ":" in offset or match.groupdict().get("gap") == "T"
        if hours <= 14 and (is_sure or 2 <= hours <= 12):
            ahead = timedelta(hours=hours, minutes=minutes)
            start = start.replace(tzinfo=timezone(-ahead if offset[0] == "-" else ahead))
            doubt = "" if is_sure else f"the '{offset}' in its name is read as an offset from UTC"
        else:
            stop = match.start("offset")
    elif (
        not match["utc"] and match.groupdict().get("gap") == "T" and re.match(r"-(0[3-9]|1[0-2])$", match.string[stop:])
    ):
        doubt = "the last number in its name is not taken for an offset from UTC; if it is one, give --utc-offset"
    return Stamp(start, (match.start(), stop), doubt)


def _seconds_since_1970(stem: str) -> Iterator[Stamp]:
    """The first AudioMoths wrote these in hexadecimal, as the whole name."""
    doubt = f"the number in its name is read as seconds since 1970; if it is not, {GIVE_PATTERN}"
    for match in re.finditer(r"(?<![^\W_])(?:([56][\dA-Fa-f]{7})|(1[2-9]\d{8})(\d{3})?)(?![^\W_])", stem):
        is_whole = match[0] == stem
        if match[2]:
            yield Stamp(datetime.fromtimestamp(float(f"{match[2]}.{match[3] or 0}"), UTC), match.span(), doubt)
        elif is_whole or re.fullmatch(r"\d+[A-F][\dA-F]*", match[1]):
            yield Stamp(datetime.fromtimestamp(int(match[1], 16), UTC), match.span(), "" if is_whole else doubt)


def _by_pattern(stem: str, pattern: str) -> Iterator[Stamp]:
    for match in re.finditer(_expression(pattern), stem):
        with suppress(ValueError):
            yield _finished(datetime.strptime(match["stamp"], pattern), match)


def _expression(pattern: str) -> str:
    """Each field has a fixed width, so that a 12-digit stamp is never read with a 4-digit year."""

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
