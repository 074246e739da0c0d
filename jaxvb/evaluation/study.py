"""What a study is, from Python or from a TOML file."""

import itertools
import math
import pkgutil
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic

from jaxvb.errors import InputError, check_limit, suggest
from jaxvb.evaluation.conditions import with_uncertainty
from jaxvb.evaluation.entrants import Entrant, read_entrants
from jaxvb.evaluation.threshold import check_resolvable
from jaxvb.model.scene import Scene
from jaxvb.model.scene_file import built_in_scenes, load_scene
from jaxvb.model.simulation import MAX_SEED
from jaxvb.numerics.checks import require_instance
from jaxvb.runtime.output import check_format
from jaxvb.runtime.settings import Settings, read_toml, validate

FORMAT, FORMAT_VERSION = "jaxvb study", 1
MAX_SWEEP = 1000
MAX_SCORES = 2**28


def _as_list(value: Any) -> Any:
    """One value, a list, or {start, stop, step} with both ends included."""
    if not isinstance(value, dict):
        if isinstance(value, range) and value[MAX_SWEEP:]:
            raise ValueError(f"a sweep has at most {MAX_SWEEP} points; take a longer step")
        values = value.tolist() if hasattr(value, "tolist") else value
        return list(values) if isinstance(values, list | tuple | range) else [values]
    numbers: list[Any] = [value.get(key) for key in ("start", "stop", "step")]
    if len(value) != 3 or not all(type(number) in (int, float) and math.isfinite(number) for number in numbers):
        raise ValueError("a range takes three numbers: start, stop and step")
    start, stop, step = value["start"], value["stop"], value["step"]
    if step == 0 or not 0 <= (stop - start) / step < MAX_SWEEP:
        raise ValueError(f"step must lead from start to stop in fewer than {MAX_SWEEP} steps")
    return [round(start + index * step, 10) for index in range(math.floor((stop - start) / step + 1e-9) + 1)]


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("a value appears twice; list each once")
    return values


def _whole(value: Any) -> Any:
    """Counts are often written as 1e6."""
    return int(value) if isinstance(value, np.integer) or isinstance(value, float) and value.is_integer() else value


_SWEEP = (
    pydantic.Field(min_length=1, max_length=MAX_SWEEP),
    pydantic.BeforeValidator(_as_list),
    pydantic.AfterValidator(_distinct),
)
_Count = Annotated[int, pydantic.Strict(), pydantic.BeforeValidator(_whole)]
_Mismatch = Annotated[float, pydantic.Field(strict=True, ge=0)]


class _Numbers(Settings):
    snr_db: Annotated[list[Annotated[float, pydantic.Field(strict=True, ge=-300, le=300)]], *_SWEEP]
    mismatch: Annotated[list[_Mismatch], *_SWEEP] | None = None
    assumed_mismatch: _Mismatch | None = None
    uncertainty: Annotated[list[str], *_SWEEP] = ["combined"]
    false_alarm_probability: Annotated[float, pydantic.Field(strict=True, gt=0, lt=1)] = 0.01
    trials: Annotated[_Count, pydantic.Field(ge=2)] = 1000
    calibration_trials: Annotated[_Count, pydantic.Field(ge=1)] = 5000
    seed: Annotated[_Count, pydantic.Field(ge=0, le=MAX_SEED)] = 0


class _StudyFile(_Numbers):
    format_version: Literal[1] = 1
    scene: str = pydantic.Field(min_length=1)
    truth: str | None = pydantic.Field(None, min_length=1)
    detectors: list[Any]


class Condition(NamedTuple):
    truth: Scene
    assumed: Scene


@dataclass
class Study:
    """A Monte Carlo comparison of detectors. Building one checks it, and computes nothing.

    Args:
        scene: what the detectors assume: a Scene, a built-in name or a TOML path.
        detectors: a list, or a mapping from labels. Each is a name; a dict of `name`, options and `label`;
            a scoring function (see `function_detector`), or a dict of `function`, `cued` and `label`; or a Detector.
        snr_db, mismatch, uncertainty: the sweep. Each is one value or several, and every combination runs.
        truth: the scene that the trials come from, if not `scene`. The sweep then changes the truth alone.
        assumed_mismatch: the ρ that the detectors assume, whatever the true one.
        trials: test trials with the target at each point, and as many again without it.
        calibration_trials: further trials without the target, which set the thresholds.
    """

    scene: Scene | str | Path
    detectors: Sequence[Any] | Mapping[str, Any]
    snr_db: Any
    _: KW_ONLY
    mismatch: Any = None
    uncertainty: Any = "combined"
    truth: Scene | str | Path | None = None
    assumed_mismatch: float | None = None
    false_alarm_probability: float = 0.01
    trials: int = 1000
    calibration_trials: int = 5000
    seed: int = 0
    entrants: tuple[Entrant, ...] = field(init=False, repr=False)
    conditions: tuple[Condition, ...] = field(init=False, repr=False)  # by uncertainty, then by mismatch

    def __post_init__(self) -> None:
        numbers = validate(_Numbers, {key: getattr(self, key) for key in _Numbers.model_fields}, "Study")
        for key, value in numbers:
            setattr(self, key, value)
        check_resolvable(self.false_alarm_probability, self.calibration_trials, "calibration_trials")
        self.entrants = read_entrants(self.detectors)
        self.scene = truth = scene = _scene("scene", self.scene)
        if self.truth is not None:
            self.truth = truth = _scene("truth", self.truth)
        self.snr_db = sorted(self.snr_db)
        self.mismatch = sorted(self.mismatch or [float(f"{float(truth.mismatch):.6g}")])
        self._check(scene, truth)
        self.conditions = tuple(self._conditions(scene, truth))

    def _check(self, scene: Scene, truth: Scene) -> None:
        if not truth.target.tones_hz:
            raise InputError("The target of the simulated scene has no tones; give it tones_hz.")
        if (truth.sampling, truth.receivers) != (scene.sampling, scene.receivers):
            raise InputError(
                f"truth has {truth.receivers} receivers and {truth.sampling}, but scene has {scene.receivers} and "
                f"{scene.sampling}; they must agree."
            )
        conditions = len(self.mismatch) * len(self.uncertainty)
        check_limit("combinations of mismatch and uncertainty", conditions, MAX_SWEEP, "split the study")
        each = self.calibration_trials + self.trials * (1 + len(self.snr_db))
        remedy = "lower trials or calibration_trials, or split the study"
        check_limit("scores", len(self.entrants) * conditions * each, MAX_SCORES, remedy)

    def _conditions(self, scene: Scene, truth: Scene) -> list[Condition]:
        conditions = []
        for source, mismatch in itertools.product(self.uncertainty, self.mismatch):
            swept = with_uncertainty(truth, source).replace(mismatch=mismatch)
            assumed = swept if self.truth is None else scene
            if self.assumed_mismatch is not None:
                assumed = assumed.replace(mismatch=self.assumed_mismatch)
            conditions.append(Condition(swept, assumed))
        return conditions

    def settings(self) -> dict[str, Any]:
        """All that decides the results, as plain data."""
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            **{key: getattr(self, key) for key in _Numbers.model_fields},
            "detectors": [entrant.describe() for entrant in self.entrants],
            "scene": [condition.assumed.fingerprint for condition in self.conditions],
            "truth": [condition.truth.fingerprint for condition in self.conditions],
        }


def _scene(key: str, value: Any) -> Scene:
    require_instance(key, value, Scene | str | Path, "a Scene, a built-in name or the path of a scene file")
    try:
        return value if isinstance(value, Scene) else load_scene(value)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def load_study(path: str | Path) -> Study:
    """The study in a TOML file. Paths in it are relative to the file. A `function` in it is imported, and so run."""
    path = Path(path).expanduser()
    values = read_toml(path)
    if isinstance(version := values.get("format_version"), int):
        check_format({"format": FORMAT, "format_version": version}, FORMAT, FORMAT_VERSION, path)
    _check_placement(values, path)
    arguments = dict(validate(_StudyFile, values, path))
    del arguments["format_version"]
    for key in ("scene", "truth"):
        beside = path.parent / Path(arguments[key] or "").expanduser()
        if arguments[key] not in (None, *built_in_scenes()) and (beside.suffix or beside.is_file()):
            arguments[key] = beside
    try:
        entries = enumerate(arguments["detectors"])
        arguments["detectors"] = [_resolve(entry, path.parent, f"detectors.{index}") for index, entry in entries]
        return Study(**arguments)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check_placement(values: dict[str, Any], path: Path) -> None:
    """TOML gives every key after a [[detectors]] header to that detector, which is easy to overlook."""
    entries = values.get("detectors")
    for entry in entries if isinstance(entries, list) else ():
        for key in entry.keys() & _StudyFile.model_fields.keys() if isinstance(entry, dict) else ():
            raise InputError(f"{path}: '{key}' is inside a detector's table; move it above the first [[detectors]].")


def _resolve(entry: Any, folder: Path, key: str) -> Any:
    if not isinstance(entry, dict):
        return entry
    if isinstance(entry.get("weights"), str):
        entry = entry | {"weights": str((folder / Path(entry["weights"]).expanduser()).resolve())}
    if "function" not in entry:
        return entry
    module, _, name = str(entry["function"]).rpartition(":")
    if not module:
        raise InputError(f"{key}.function is {entry['function']!r}; write it as 'file.py:name' or 'module:name'.")
    try:
        if module.endswith(".py"):
            names = runpy.run_path(str(folder / Path(module).expanduser()))
        else:
            names = vars(pkgutil.resolve_name(module))
    except Exception as error:  # it is the user's code, so anything may go wrong
        raise InputError(f"{key}.function: loading {module} failed with {type(error).__name__}: {error}") from None
    if name not in names:
        choices = [other for other, value in names.items() if callable(value)]
        raise InputError(f"{key}.function: {module} has no '{name}'; {suggest(name, choices)}")
    return entry | {"function": names[name]}
