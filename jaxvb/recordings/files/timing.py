"""When each file starts, from its name, its header, its log and the user."""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from jaxvb.recordings.files import soundtrap
from jaxvb.recordings.files.names import GIVE_PATTERN, Stamp, read_stamps
from jaxvb.recordings.files.stretches import JITTER_S, File
from jaxvb.recordings.options import Options

_ZONE_STEP = timedelta(minutes=15)


@dataclass
class TimedFile:
    file: File
    label: str  # its name with a * for each time in it
    named: datetime | None = None  # the clock time in its name
    start: datetime | None = None  # in UTC, or with no time zone if that is not known
    is_soundtrap: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def duration_s(self) -> float:
        return self.file.frames / self.file.rate_hz


def clock_s(time: datetime) -> float:
    return time.replace(tzinfo=UTC).timestamp()


def time_files(files: list[File], options: Options) -> list[TimedFile]:
    timed: list[TimedFile] = []
    alike: dict[str, list[tuple[TimedFile, list[Stamp], str]]] = defaultdict(list)
    for file in files:
        stamps, doubt = read_stamps(file.path.stem, options.time_pattern)
        timed.append(TimedFile(file, _label(file, stamps)))
        alike[timed[-1].label].append((timed[-1], stamps, doubt))
    for group in alike.values():
        # A time that every name shares is the deployment's. Of a start and an end, the start comes first.
        columns = zip(*([stamp.start for stamp in stamps] for _, stamps, _ in group), strict=False)
        variety = [len(set(column)) for column in columns]
        for entry, stamps, doubt in group:
            stamp = stamps[variety.index(max(variety))] if variety else None
            _set_start(entry, stamp, doubt)
            if stamp and variety.count(max(variety)) > 1:
                apart_s = clock_s(stamps[-1].start) - clock_s(stamp.start)
                if abs(apart_s - entry.duration_s) > JITTER_S:
                    entry.notes.append(
                        f"its name has several times, and the first is taken; if wrongly, {GIVE_PATTERN}"
                    )
        _share_zones([entry for entry, *_ in group], options.utc_offset_h)
    return timed


def _label(file: File, stamps: list[Stamp]) -> str:
    label = file.path.stem
    for stamp in reversed(stamps):
        label = f"{label[: stamp.span[0]]}*{label[stamp.span[1] :]}"
    if len(stamps) == 1:  # an end time may come without its date
        end = stamps[0].start + timedelta(seconds=file.frames / file.rate_hz)
        before, _, after = label.rpartition("*")
        for slip_s in range(-2, 3):
            for form in ("%H%M%S", "%H-%M-%S", "%H_%M_%S", "%H.%M.%S", "%H:%M:%S"):
                after = after and after.replace((end + timedelta(seconds=slip_s)).strftime(form), "*")
        label = f"{before}*{after}"
    return label


def _set_start(entry: TimedFile, stamp: Stamp | None, doubt: str) -> None:
    file, start = entry.file, stamp.start if stamp else None
    entry.named = start and start.replace(tzinfo=None)
    entry.is_soundtrap = soundtrap.is_soundtrap(file.path, file.path.stem[: stamp.span[0] if stamp else 0])
    doubt = stamp.doubt if stamp else doubt
    try:
        logged = soundtrap.logged_start(file.path, entry.named)
    except ValueError:
        logged = None
        entry.notes.append("its log gives no start time that fits it, and is not used")
    if logged:
        start, doubt = logged, ""
    elif file.start and file.start.tzinfo is None:  # a HARP header, which is exact but states no zone
        start, doubt = file.start.replace(tzinfo=start.tzinfo if start else None), ""
    elif file.start and start:
        # Programs that cut a file up rename the parts and leave the header, so the name decides.
        readings = (file.start, file.start.astimezone(UTC))
        if any(abs(clock_s(reading) - clock_s(start)) <= JITTER_S for reading in readings):
            start, doubt = file.start + timedelta(microseconds=start.microsecond), ""
        else:
            entry.notes.append("its header gives another start time than its name, which is used")
    elif file.start:
        start, doubt = file.start, ""
    if start and not file.gaps_unknown:
        entry.start = start.astimezone(UTC) if start.tzinfo else start
    entry.notes += filter(None, [doubt])


def _share_zones(group: list[TimedFile], utc_offset_h: float | None) -> None:
    """Give the starts that have no zone the user's, or else that of the nearest namesake in their folder."""
    known = defaultdict(list)
    for entry in group:
        if entry.start and entry.start.tzinfo and entry.named:
            ahead = round((entry.named - entry.start.replace(tzinfo=None)) / _ZONE_STEP) * _ZONE_STEP
            known[entry.file.path.parent].append((entry.named, ahead))
    for pairs in known.values():
        pairs.sort()
    for entry in group:
        if not entry.start or entry.start.tzinfo:
            continue
        if utc_offset_h is not None:
            entry.start = (entry.start - timedelta(hours=utc_offset_h)).replace(tzinfo=UTC)
        elif pairs := known[entry.file.path.parent]:
            place = bisect.bisect(pairs, (entry.start,))
            _, ahead = min((abs(named - entry.start), ahead) for named, ahead in pairs[max(place - 1, 0) : place + 1])
            entry.start = (entry.start - ahead).replace(tzinfo=UTC)
