"""Which files come from one recorder.

A recorder is a file name without its times, and without the numbers that change as one recording goes on, such as a
battery voltage or a counter. Such a number shows itself: files that differ in it follow each other, and never run
side by side.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from jaxvb.recordings.files.stretches import JITTER_S
from jaxvb.recordings.files.timing import TimedFile, clock_s

_NUMBER = r"(?<![\d.])-?\d+(?:[.,p]\d+)?"
_WITH_UNIT = re.compile(
    rf"{_NUMBER}(?=(?:m?V|[°d]?[CF]|deg[CF]?|%|pct|hPa|m?bar|psi|s|sec)(?![^\W_]))"
    rf"|(?:(?<=bat)|(?<=batt)|(?<=temp))[_=]?{_NUMBER}",
    re.IGNORECASE,
)
# Not a gain or a rate: a change of those is a new recording.
_DECIMAL = re.compile(r"(?<![\d.])-?\d+[.,]\d+(?!\d|dB|k?Hz)", re.IGNORECASE)
_WHOLE = re.compile(r"(?<![\d.])\d+(?![\d.]|dB|k?Hz)", re.IGNORECASE)

Groups = dict[str, list[TimedFile]]


def group_by_recorder(files: list[TimedFile]) -> list[list[TimedFile]]:
    """The files must all have start times."""
    groups: Groups = defaultdict(list)
    for file in files:
        groups[file.label].append(file)
    groups = _merge(groups, lambda label: _DECIMAL.sub("#", _WITH_UNIT.sub("#", label)), _follow_each_other)
    groups = _merge(groups, lambda label: _WITH_UNIT.sub("#", label), _follow_each_other)
    for place in range(max((len(_WHOLE.findall(label)) for label in groups), default=0)):
        groups = _merge_counter(groups, place)
    return list(groups.values())


def _merge(groups: Groups, masked: Callable[[str], str], belong: Callable[[Groups], bool]) -> Groups:
    """Join the groups whose labels are alike once `masked`, if they `belong` together."""
    alike: dict[str, Groups] = defaultdict(dict)
    for label, files in groups.items():
        alike[masked(label)][label] = files
    merged: Groups = defaultdict(list)
    for mask, members in alike.items():
        together = len(members) > 1 and belong(members)
        for label, files in members.items():
            merged[mask if together else label] += files
    return merged


def _merge_counter(groups: Groups, place: int) -> Groups:
    def masked(label: str) -> str:
        numbers = list(_WHOLE.finditer(label))[place : place + 1]
        return f"{label[: numbers[0].start()]}#{label[numbers[0].end() :]}" if numbers else label

    def counts(members: Groups) -> bool:
        """Serial numbers also differ, so each file must have its own number, and two files are seldom proof."""
        if any(len(files) > 1 for files in members.values()) or not _follow_each_other(members):
            return False
        numbers = [_WHOLE.findall(label)[place] for label in sorted(members, key=lambda key: _start_s(members[key][0]))]
        return len(numbers) > 2 or (numbers[0].startswith("00") and int(numbers[1]) == int(numbers[0]) + 1)

    return _merge(groups, masked, counts)


def _start_s(file: TimedFile) -> float:
    assert file.start is not None
    return clock_s(file.start)


def _follow_each_other(members: Groups) -> bool:
    files: Iterable[TimedFile] = sorted(itertools.chain(*members.values()), key=_start_s)
    return all(
        _start_s(after) - _start_s(before) > max(before.duration_s / 2, min(JITTER_S, before.duration_s - 1))
        for before, after in itertools.pairwise(files)
        if before.label != after.label
    )
