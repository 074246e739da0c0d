"""A convolutional network on the spectrogram."""

from pathlib import Path
from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float, Inexact

from jaxvb.detectors.base import Detector
from jaxvb.detectors.baselines.cnn_network import Network, band_bins, log_spectrogram
from jaxvb.detectors.baselines.cnn_training import load_network
from jaxvb.model.scene import Scene
from jaxvb.model.whitening import Whitener


class CnnStft(Detector):
    """The logit of a network that was trained on simulations of this scene.

    `weights` is a file from `jaxvb train`. Without one, the network trains on first use and is kept in the cache.
    """

    name: ClassVar[str] = "cnn-stft"
    factorising_cost: ClassVar[float] = 0
    network: Network
    weights: str | None = eqx.field(static=True)

    def __init__(self, scene: Scene, *, cued: bool = False, weights: str | Path | None = None) -> None:
        self.scene, self.cued, self.weights = scene, cued, None if weights is None else str(weights)
        self.network = load_network(scene.concrete(), cued, self.weights)

    @property
    def working_bytes(self) -> int:
        return 2 * super().working_bytes

    def prepare(self) -> Whitener:
        return self.scene.whitener()

    def score_window(self, prepared: Whitener, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return self.network(log_spectrogram(prepared, band_bins(self.scene), window))
