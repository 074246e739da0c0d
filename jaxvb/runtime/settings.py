"""Reading TOML files and checking their keys, with errors that name the key."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from jaxvb.errors import InputError, suggest


class Settings(pydantic.BaseModel):
    """A table of a settings file: immutable, with no unknown keys and no NaN."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


SettingsT = TypeVar("SettingsT", bound=pydantic.BaseModel)


def read_text(path: Path) -> str:
    """The text of a user's UTF-8 file, without its byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again with the UTF-8 encoding.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write decimals with a point, text in straight quotes, "
            "and Windows paths in 'single quotes'."
        ) from None


def validate(model: type[SettingsT], values: Mapping[str, Any], source: object, table: str = "") -> SettingsT:
    """Build `model` from `values`, or name each wrong key of `source` (inside `table`, if given)."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        problems = "\n  ".join(dict.fromkeys(_problems(model, error, table)))
        raise InputError(f"{source}: {problems}") from None


def _problems(model: type[pydantic.BaseModel], error: pydantic.ValidationError, table: str) -> Iterator[str]:
    for problem in error.errors():
        key = ".".join(str(part) for part in (table, *problem["loc"]) if part != "")
        if problem["type"] == "extra_forbidden":
            yield f"unknown key '{key}'; {suggest(str(problem['loc'][-1]), _keys(model, problem['loc'][:-1]))}"
        elif problem["type"] == "missing":
            yield f"the key '{key}' is missing; add it."
        else:
            message = problem["msg"].removeprefix("Value error, ").rstrip(".").replace("Input should", "it must")
            yield f"{key} = {problem['input']!r}: {message}." if key else f"{message}."


def _keys(model: type[pydantic.BaseModel], location: tuple[int | str, ...]) -> set[str]:
    """The keys that are valid in the table at `location`."""
    tables = [model]
    for part in location:
        fields = [table.model_fields[part] for table in tables if part in table.model_fields]
        tables = [inner for field in fields for inner in _tables(field.annotation)] or tables
    return {key for table in tables for key in table.model_fields}


def _tables(annotation: Any) -> Iterator[type[pydantic.BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _tables(argument)
