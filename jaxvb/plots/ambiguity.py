"""The ambiguity surface of a source's position, with the posterior's modes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxvb.errors import InputError
from jaxvb.inference.locate.source_posterior import SourcePosterior
from jaxvb.numerics.checks import require_instance

_LABELS = {
    "bearing_deg": "Bearing (degrees clockwise from north)",
    "elevation_deg": "Elevation (degrees)",
    "range_m": "Range (m)",
    "source_depth_m": "Source depth (m)",
}
_MATCH = "Share of the power explained, in the best ocean"
_MOST_MODES = 5
_LEAST_WEIGHT = 0.01


def plot_ambiguity(posterior: SourcePosterior) -> Figure:
    """A curve over one coordinate, or a map for each neighbouring pair. Modes have bars of two deviations."""
    require_instance("posterior", posterior, SourcePosterior, "what locate or source_posterior returns")
    names = list(posterior.axes)
    if not names:
        raise InputError("The source's position is not uncertain in this scene, so it has no ambiguity surface.")
    panels: list[tuple[str, ...]] = list(zip(names, names[1:], strict=False)) or [(names[0],)]
    figure = Figure(figsize=(7.5, 4.2 * len(panels)), layout="constrained")
    for axes, shown in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        surface = posterior.ambiguity.max(axis=tuple(index for index, name in enumerate(names) if name not in shown))
        if len(shown) == 1:
            axes.plot(posterior.axes[shown[0]], surface)
            axes.set(ylabel=_MATCH, ylim=(0, 1.1))
            axes.margins(x=0)
        else:
            mesh = axes.pcolormesh(*(posterior.axes[name] for name in shown), surface.T, vmin=0, rasterized=True)
            figure.colorbar(mesh, label=_MATCH)
            axes.set(ylabel=_LABELS[shown[1]], xlim=axes.get_xlim(), ylim=axes.get_ylim())
            axes.yaxis.set_inverted(shown[1] == "source_depth_m")
        axes.set_xlabel(_LABELS[shown[0]])
        _mark_modes(axes, posterior, shown)
    lines = ", ".join(f"{frequency:.1f}" for frequency in posterior.frequencies_hz[:6])
    figure.suptitle(f"Source position from {lines}{' …' * (len(posterior.frequencies_hz) > 6)} Hz")
    return figure


def _mark_modes(axes: Axes, posterior: SourcePosterior, shown: tuple[str, ...]) -> None:
    likely = [mode for mode in posterior.modes[:_MOST_MODES] if mode.weight >= _LEAST_WEIGHT]
    for mode, marker in zip(likely, "os^Dv", strict=False):
        x, y = [*(float(mode.parameters[name]) for name in shown), mode.match][:2]
        x_error, y_error = [*(2 * float(mode.std[name]) for name in shown), np.nan][:2]
        axes.errorbar(
            x, y, y_error, x_error, fmt=marker, color="crimson", markeredgecolor="white", label=f"{mode.weight:.2f}"
        )
    axes.legend(title="Probability", fontsize="small", title_fontsize="small")
