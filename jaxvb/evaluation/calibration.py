"""Detectors with a threshold for a chosen false-alarm probability, and their files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact

from jaxvb.detectors.base import Detector
from jaxvb.detectors.registry import DETECTORS, make_detector
from jaxvb.errors import InputError, check_limit
from jaxvb.evaluation.threshold import achieved_interval, check_resolvable, find_threshold
from jaxvb.evaluation.trials import Scorer, Stream
from jaxvb.model.scene import Scene, require_scene
from jaxvb.model.simulation import require_seed, simulate
from jaxvb.numerics.checks import require_count, require_instance
from jaxvb.runtime.output import check_format, replacing
from jaxvb.runtime.settings import Settings, read_text, validate

FORMAT, FORMAT_VERSION = "jaxvb calibration", 1
MAX_TRIALS = 2**28


@dataclass(frozen=True)
class CalibratedDetector:
    """A detector and the threshold that noise exceeds with `false_alarm_probability`, from `trials` windows."""

    detector: Detector
    threshold: float
    false_alarm_probability: float
    trials: int

    @property
    def false_alarm_interval(self) -> tuple[float, float]:
        """The 95% interval of this threshold's true false-alarm probability."""
        low, high = achieved_interval(self.false_alarm_probability, self.trials)
        return float(low), float(high)

    def score(self, windows: Inexact[ArrayLike, "... time"]) -> Float[Array, "..."]:
        return self.detector.score(windows)

    def decide(self, windows: Inexact[ArrayLike, "... time"]) -> Bool[Array, "..."]:
        """The rule (85). Inside `jit`, where a bad window cannot raise, it gives an alarm and not a miss."""
        return ~(self.score(windows) <= self.threshold)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a small JSON file for `load_calibrated`."""
        path, detector, name = Path(path).expanduser(), self.detector, detector_name(self.detector)
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another name, or give overwrite=True.")
        record = _Record(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            detector=name,
            options=detector.options if name in DETECTORS else {},
            scene_fingerprint=detector.scene.fingerprint,
            threshold=self.threshold,
            false_alarm_probability=self.false_alarm_probability,
            trials=self.trials,
            check_scores=_check_scores(detector).tolist(),
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")


class _Record(Settings):
    format: str
    format_version: int
    detector: str
    options: dict[str, Any]
    scene_fingerprint: str
    threshold: float
    false_alarm_probability: float = pydantic.Field(gt=0, lt=1)
    trials: int = pydantic.Field(gt=0)
    check_scores: tuple[float, float, float, float]


def calibrate(
    detector: Detector,
    false_alarm_probability: float = 0.01,
    trials: int = 5000,
    *,
    seed: int = 0,
    windows: Inexact[ArrayLike, "... time"] | None = None,
) -> CalibratedDetector:
    """Set a threshold by (86), from `trials` windows of the scene's noise or from recorded `windows`.

    Recorded windows must hold no target, and should not overlap. Simulated ones are independent of those that
    `simulate` gives for any seed. A probability too small for their number is refused.
    """
    require_instance("detector", detector, Detector, "one from make_detector or function_detector")
    if windows is None:
        require_count("trials", trials)
        require_seed("seed", seed)
        check_limit("trials", trials, MAX_TRIALS, "ask for fewer")
        check_resolvable(false_alarm_probability, trials)
        scorer = Scorer([detector.scene], [[detector]], [detector_name(detector)], [], seed, trials)
        scores = np.concatenate([part.ravel() for _, part in scorer.run(scorer.tasks(Stream.CALIBRATION, trials))])
    else:
        scores = np.ravel(detector.score(windows))
        if not np.any(windows):
            raise InputError("windows is silent, so any sound would cross its threshold; give real background noise.")
    threshold = find_threshold(scores, false_alarm_probability)
    return CalibratedDetector(detector, threshold, float(false_alarm_probability), len(scores))


def load_calibrated(path: str | Path, scene: Scene | Detector) -> CalibratedDetector:
    """A saved detector, for the scene that it was calibrated for. Any other scene is refused.

    The file holds no code, so for a detector of your own give that detector in place of the scene.
    """
    try:
        values = json.loads(read_text(Path(path).expanduser()))
    except json.JSONDecodeError:
        values = None
    check_format(values if isinstance(values, dict) else {}, FORMAT, FORMAT_VERSION, path)
    record = validate(_Record, values, path)
    if not isinstance(scene, Detector):
        require_scene(scene)
    fingerprint = (scene if isinstance(scene, Scene) else scene.scene).fingerprint
    if fingerprint != record.scene_fingerprint:
        raise InputError(
            f"{path} was calibrated for another scene (fingerprint {record.scene_fingerprint}, and this one has "
            f"{fingerprint}), so its threshold does not hold here. Calibrate again for this scene."
        )
    if isinstance(scene, Scene) and record.detector not in DETECTORS:
        raise InputError(f"{path} is for a detector of your own; give that detector in place of the scene.")
    detector = make_detector(record.detector, scene, **record.options) if isinstance(scene, Scene) else scene
    if not scores_agree(_check_scores(detector), np.array(record.check_scores)):
        raise InputError(
            f"{record.detector} no longer scores as it did when {path} was saved: its options, weights or code "
            "have changed. Calibrate it again."
        )
    return CalibratedDetector(detector, record.threshold, record.false_alarm_probability, record.trials)


def detector_name(detector: Detector) -> str:
    """A user's own class need not set `name`."""
    return getattr(detector, "name", type(detector).__name__)


def scores_agree(scores: np.ndarray, stored: np.ndarray) -> bool:
    """Whether one detector could have given both sets of scores [..., trial], on different machines."""
    tolerance = 0.02 * stored.std(-1, keepdims=True) + 1e-4 * np.abs(stored)
    # An iterative detector may settle elsewhere on the odd window.
    return bool(((np.abs(scores - stored) <= tolerance).mean(-1) >= 0.75).all())


def _check_scores(detector: Detector) -> np.ndarray:
    """Scores of four fixed windows, which show whether a detector is still the one that was calibrated."""
    return np.asarray(detector.score(simulate(0, detector.scene, 4)), dtype=float)
