"""Detectors by name."""

import inspect
from importlib import import_module
from typing import Any

from jaxvb.detectors.base import Detector
from jaxvb.errors import InputError, suggest
from jaxvb.model.scene import Scene, require_scene
from jaxvb.numerics.checks import require_choice, require_type

# Module and class. They load on use, so that one detector does not pay for another's imports.
DETECTORS = {
    "vb-emd": ("vb_emd", "VbEmd"),
    "evidence": ("evidence", "Evidence"),
    "track": ("track", "Track"),
    "energy": ("baselines.energy", "Energy"),
    "periodogram": ("baselines.periodogram", "Periodogram"),
    "lofar": ("baselines.lofar", "Lofar"),
    "harmonic-lofar": ("baselines.lofar", "HarmonicLofar"),
    "viterbi": ("baselines.viterbi", "Viterbi"),
    "f-glrt": ("baselines.f_glrt", "FixedGlrt"),
    "mc-bayes": ("baselines.mc_bayes", "McBayes"),
    "beam-scan": ("baselines.beam_scan", "BeamScan"),
    "a-sbl": ("baselines.a_sbl", "AdaptiveSbl"),
    "rw-l1": ("baselines.rw_l1", "ReweightedL1"),
    "cnn-stft": ("baselines.cnn_stft", "CnnStft"),
}


def detector_class(name: str, options: dict[str, Any]) -> Any:
    """The class behind a name, after checking that it takes these options. Nothing is computed."""
    require_choice("detector", name, DETECTORS)
    module, class_name = DETECTORS[name]
    detector = getattr(import_module(f"jaxvb.detectors.{module}"), class_name)
    known = dict(list(inspect.signature(detector.__init__).parameters.items())[2:])  # after self and scene
    for option, value in options.items():
        if option not in known:
            raise InputError(
                f"{name} has no option '{option}'; {suggest(option, known) if known else 'it takes none.'}"
            )
        require_type(option, value, known[option].annotation)
    return detector


def make_detector(name: str, scene: Scene, **options: Any) -> Detector:
    """The detector of this name for a scene. `options` go to its class."""
    require_scene(scene)
    detector = detector_class(name, options)(scene, **options)
    _ = detector.prepared  # now, so that a later jit of `score` finds it cached
    return detector
