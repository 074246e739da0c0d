"""Writing results so that nothing is lost: whole files, safe tables, and folders that keep to one run."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from jaxvb.errors import InputError, OtherRunError, WriteError

SETTINGS_FILE = "settings.json"
FORMULA_START = "'*[-=+@\t\r]"  # with any apostrophes before it, so that taking one off again is always right


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in any failure to write it. The system's own error names a scratch file, or none."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        remedy = (
            "Close it in any program that has it open, and check that you may write there"
            if isinstance(error, PermissionError)
            else "Check that its folder exists, on a disk with room"
        )
        raise WriteError(f"Cannot write {path}: {error.strerror or error}. {remedy}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so that a kill never leaves half a file."""
    scratch = path.with_name(f".partial-{path.name}")
    with writing(path):
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_table(table: pd.DataFrame, path: Path, separator: str = ",") -> None:
    """Write a table in which text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA_START, cell) else cell

    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{column: table[column].map(as_text) for column in text_columns})
    # The csv module quotes only the line ending that it writes, but readers also end a row at a carriage return.
    has_return = any("\r" in str(cell) for column in text_columns for cell in safe[column])
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    with replacing(path) as scratch:
        safe.to_csv(scratch, sep=separator, index=False, lineterminator="\n", quoting=quoting)


def one_line(text: str) -> str:
    """The text with its control characters spelt out, for places that have no way to quote them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def check_format(record: Mapping[str, Any], name: str, version: int, source: object) -> None:
    """Refuse a stored record that is of another kind, or newer than this release."""
    if record.get("format") != name:
        raise InputError(f"{source} is not a {name} file; give one that jaxvb wrote.")
    if record.get("format_version") not in range(1, version + 1):
        raise InputError(
            f"{source} has format version {record.get('format_version')}, and this release reads up to "
            f"{version}; upgrade jaxvb."
        )


def check_folder(folder: Path, settings: Mapping[str, Any]) -> bool:
    """Whether `folder` holds an earlier part of the run with these settings. One with other contents is refused."""
    record = folder / SETTINGS_FILE
    wanted = json.loads(json.dumps(settings))
    if record.exists():
        try:
            stored = json.loads(record.read_text(encoding="utf-8"))
        except ValueError:
            raise InputError(f"{record} is not a record of a jaxvb run; choose another folder.") from None
        changed = sorted(key for key in stored | wanted if stored.get(key) != wanted.get(key))
        if changed:
            raise OtherRunError(folder, changed)
        return True
    if folder.is_file() or any(not entry.name.startswith(".") for entry in folder.glob("*")):
        raise InputError(f"{folder} exists and is not an empty folder; choose a new one for the results.")
    return False


def claim_folder(folder: Path, settings: Mapping[str, Any]) -> None:
    """Reserve `folder` for the run with these settings, which must hold `format` and `format_version`."""
    if not check_folder(folder, settings):
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / SETTINGS_FILE) as scratch:
            scratch.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
