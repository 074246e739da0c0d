"""The detectors of a study, as the user lists them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxvb.detectors.base import Detector
from jaxvb.detectors.function import function_detector
from jaxvb.detectors.registry import detector_class, make_detector
from jaxvb.errors import InputError, check_limit, suggest
from jaxvb.evaluation.calibration import CalibratedDetector
from jaxvb.model.scene import Scene
from jaxvb.numerics.checks import require_type

MAX_DETECTORS = 100
_KINDS = ("name", "function", "detector")


@dataclass(frozen=True)
class Entrant:
    """`source` is a detector's name, a scoring function, or a finished detector that no sweep changes."""

    label: str
    source: Any
    options: dict[str, Any]

    def build(self, scene: Scene) -> Detector:
        try:
            if isinstance(self.source, str):
                return make_detector(self.source, scene, **self.options)
            if not isinstance(self.source, Detector):
                return function_detector(self.source, scene, **self.options)
        except InputError as error:
            raise InputError(f"detectors, '{self.label}': {error}") from error.__cause__
        if (self.source.scene.sampling, self.source.scene.receivers) != (scene.sampling, scene.receivers):
            raise InputError(f"detectors, '{self.label}': its scene has other sampling or receivers than the study's.")
        return self.source

    def describe(self) -> dict[str, Any]:
        options = json.loads(json.dumps(self.options, default=str))
        return {"label": self.label, "detector": _name(self.source), "options": options}


def read_entrants(entries: Any) -> tuple[Entrant, ...]:
    """From a list of entries, or a mapping from labels to entries. Nothing is computed."""
    if isinstance(entries, Mapping):
        entries = [_as_table(entry) | {"label": label} for label, entry in entries.items()]
    if not isinstance(entries, list | tuple) or not entries:
        raise InputError(f'detectors is {entries!r}; give a list such as ["energy", "periodogram"].')
    check_limit("detectors", len(entries), MAX_DETECTORS, "split the study")
    entrants: dict[str, Entrant] = {}
    for index, entry in enumerate(entries):
        try:
            entrant = _entrant(_as_table(entry))
        except InputError as error:
            raise InputError(f"detectors.{index}: {error}") from None
        if entrants.setdefault(entrant.label, entrant) is not entrant:
            raise InputError(f"detectors.{index}: two detectors are called '{entrant.label}'; give one a label.")
    return tuple(entrants.values())


def _as_table(entry: Any) -> dict[str, Any]:
    if isinstance(entry, Mapping):
        return dict(entry)
    if isinstance(entry, Detector | CalibratedDetector):
        return {"detector": entry}
    return {"function" if callable(entry) else "name": entry}


def _name(source: Any) -> str:
    source = getattr(source, "function", source)
    if isinstance(source, str):
        return source
    return getattr(source, "name" if isinstance(source, Detector) else "__name__", type(source).__name__)


def _entrant(table: dict[str, Any]) -> Entrant:
    kinds = [kind for kind in _KINDS if kind in table]
    if len(kinds) != 1:
        raise InputError(f"it has the keys {', '.join(table) or 'none'}; give exactly one of 'name' and 'function'.")
    kind = kinds[0]
    source, label = table.pop(kind), table.pop("label", None)
    source = source.detector if isinstance(source, CalibratedDetector) else source
    if kind == "name" and isinstance(source, str):
        detector_class(source, table)
    elif (kind == "function" and callable(source)) or (kind == "detector" and isinstance(source, Detector)):
        known = ["label", "cued"] if kind == "function" else ["label"]
        for option in table.keys() - known:
            raise InputError(f"unknown key '{option}'; {suggest(option, known)}")
        require_type("cued", table.get("cued", False), bool)
    else:
        raise InputError(f"{kind} is {source!r}; give a detector's name, a scoring function or a Detector.")
    if label is None:
        words = [option if value is True else f"{option}={value}" for option, value in table.items()]
        label = " ".join([_name(source), *(["cued"] if getattr(source, "cued", False) else words)])
    if not isinstance(label, str) or not label.strip():
        raise InputError(f"label is {label!r}; give some text.")
    return Entrant(label, source, table)
