"""The picture of `jaxvb demo`."""

import numpy as np
from matplotlib.figure import Figure


def plot_demo(
    frequencies_hz: np.ndarray,
    powers: np.ndarray,
    tones_hz: tuple[float, ...],
    scores: dict[str, np.ndarray],
    thresholds: dict[str, float],
    snr_db: float,
) -> Figure:
    """One window's whitened spectrum, and for each detector its score (the first) among those of noise."""
    figure = Figure(figsize=(9, 5))
    axes = figure.subplot_mosaic(
        [["spectrum"] * len(scores), list(scores)],  # type: ignore[arg-type]
        gridspec_kw={"left": 0.08, "right": 0.98, "bottom": 0.1, "top": 0.93, "hspace": 0.55, "wspace": 0.18},
    )
    spectrum = axes["spectrum"]
    spectrum.plot(frequencies_hz, powers, color="#0072B2", linewidth=0.6)
    spectrum.plot(tones_hz, [1.08 * powers.max()] * len(tones_hz), "v", color="#D55E00", label="the target's tones")
    spectrum.set(xlabel="Frequency (Hz)", ylabel="Whitened power", title=f"One window at an SNR of {snr_db:g} dB")
    spectrum.legend(frameon=False, loc="upper left")
    for name, values in scores.items():
        axes[name].hist(values[1:], 40, color="0.7", histtype="stepfilled", label="noise alone")
        axes[name].axvline(thresholds[name], color="black", linestyle="--", linewidth=1, label="threshold")
        axes[name].axvline(values[0], color="#D55E00", linewidth=2, label="this window")
        axes[name].set(xlabel="Score (nats)", title=name)
        axes[name].locator_params(nbins=5)
    axes[next(iter(scores))].set_ylabel("Windows")
    axes[name].legend(frameon=False, loc="upper center")
    return figure
