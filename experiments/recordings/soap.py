"""The `viterbi` detector against soapcw 0.2.4, on a spectrogram that NumPy makes."""

import importlib
import importlib.util
import sys
from types import ModuleType

import numpy as np

import jaxvb
from experiments.recordings.cases import BAND_HZ, BLIND_SCENE, CLIP_S, RATE_HZ, Clips


def _import_soap() -> ModuleType:
    """Without the package's `__init__`, which needs PyTorch."""
    spec = importlib.util.find_spec("soapcw")
    if spec is None:
        raise jaxvb.InputError("soapcw is not installed; run pip install --no-deps soapcw==0.2.4")
    sys.modules["soapcw"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("soapcw.soap")


def compare(seed: int, count: int) -> None:
    soap, clips = _import_soap(), Clips(seed, "walk-0.3")
    windows = np.concatenate([batch for level in (None, 2.0) for batch, _ in clips(count // 2, level)])
    for frame_s, move_cost, max_step, oversampling in ((1, 0.0, 1, 1), (2, 1.0, 1, 1), (2, 0.5, 3, 4)):
        options = {"frame_s": frame_s, "move_cost": move_cost, "max_step": max_step, "oversampling": oversampling}
        ours = jaxvb.make_detector("viterbi", BLIND_SCENE, taper="none", overlap=0, **options).score(windows)
        low, high = (round(hz * frame_s * oversampling) for hz in BAND_HZ)
        transitions, theirs = -move_cost * np.arange(-max_step, max_step + 1) ** 2, []
        for frames in windows.reshape(len(windows), -1, frame_s * RATE_HZ):
            spectra = np.fft.rfft(frames.astype(float), oversampling * frames.shape[1])[:, low : high + 1]
            found = soap.single_detector(transitions, np.abs(spectra) ** 2 / frames.shape[1], make_vitmap=False)
            theirs.append(found.max_end_prob - CLIP_S / frame_s)  # ours leaves out the noise's mean
        print(f"{options}: {len(windows)} scores differ by at most {np.abs(ours / np.array(theirs) - 1).max():.1e}")
