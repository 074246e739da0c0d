"""The LOFARgram of a run: its whitened spectrogram, with the lines that were found."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxvb.runtime.output import replacing
from jaxvb.signal.spectra import BINS_PER_HZ

if TYPE_CHECKING:
    from jaxvb.recordings.results.detections import Detections

_ALONE, _HUM = "#d55e00", "#0072b2"
_UNSEARCHED = "#fdf3d0"
_FAMILIES = ("#009e73", "#cc79a7", "#e69f00", "#7b3fbf")
_MOST_LABELS = 30


def _labelled_stretches(starts_s: np.ndarray) -> Iterator[int]:
    """Those that have room for a label. The longest go first, so that none appears under a short neighbour's name."""
    lengths_s = np.diff(starts_s)
    while lengths_s.any():
        yield (index := int(lengths_s.argmax()))
        lengths_s[np.abs(starts_s[:-1] - starts_s[index]) < starts_s[-1] / _MOST_LABELS] = 0


def plot_lofargram(detections: "Detections", path: str | Path | None = None) -> Figure:
    """Frequency runs across and time runs down, with stretches end to end. With `path`, the figure is saved there."""
    overview = detections.overview
    raster, total_s = overview.raster, overview.starts_s[-1]
    unit, unit_s = next(
        pair for pair in (("days", 86400), ("h", 3600), ("min", 60), ("s", 1)) if total_s >= 4 * pair[1] or pair[1] == 1
    )
    # Fixed margins give each row and column its own pixel, and spare a second drawing pass.
    figure = Figure(figsize=(17.5, 8.5), dpi=100)
    axes = figure.add_axes((0.04, 0.07, 0.86, 0.86))

    level_db = 10 * np.log10(overview.power)
    # Long rows average the noise down, so the grey scale follows its spread.
    typical, high = (
        np.nanpercentile(level_db.ravel()[::7], [50, 84]) if np.isfinite(level_db.ravel()[::7]).any() else (0, 1)
    )
    low_hz = raster.low_hz - 0.5 / BINS_PER_HZ
    high_hz = low_hz + raster.columns * raster.pool / BINS_PER_HZ
    image = axes.imshow(
        level_db,
        cmap=colormaps["Greys"].with_extremes(bad=_UNSEARCHED),
        vmin=typical,
        vmax=typical + float(np.clip(8 * (high - typical), 0.5, 15)),
        extent=(low_hz, high_hz, (len(level_db) * raster.row_s - 0.5) / unit_s, -0.5 / unit_s),
        aspect="auto",
        interpolation="nearest",
    )
    figure.colorbar(image, figure.add_axes((0.955, 0.07, 0.008, 0.86)), label="dB over the noise floor")

    lines = detections.lines.set_index("line")
    largest = lines[~lines["likely_hum"]].groupby("family")["evidence"].sum().nlargest(len(_FAMILIES)).index
    colours = lines["family"].astype(float).map(dict(zip(largest, _FAMILIES, strict=False))).astype(object)
    colours = colours.where(colours.notna(), _ALONE).mask(lines["likely_hum"], _HUM)
    points = np.concatenate([np.zeros((0, 3)), *overview.points])
    points = points[np.lexsort((points[:, 1], points[:, 0]))]
    points = points[np.isin(points[:, 0], lines.index)]
    numbers, starts = np.unique(points[:, 0], return_index=True)
    if len(numbers):
        tracks = np.split(points[:, [2, 1]] / [1, unit_s], starts[1:])
        track_colours = colours.loc[numbers].tolist()
        for width, alpha in ((4.0, 0.3), (0.8, 1.0)):  # a halo shows over pale noise, and a core over a dark line
            axes.add_collection(LineCollection(tracks, colors=track_colours, linewidths=width, alpha=alpha))
        # A dot at each start keeps a line of seconds visible in a week.
        axes.scatter(points[starts, 2], points[starts, 1] / unit_s, s=12, c=track_colours, linewidths=0)

    names = {_ALONE: "line", _HUM: "likely hum"}
    for family, colour in zip(largest, _FAMILIES, strict=False):
        names[colour] = f"harmonics of {lines.loc[lines['family'] == family, 'fundamental_hz'].median():.2f} Hz"
    handles = [
        Line2D([], [], color=colour, linewidth=3, label=name)
        for colour, name in names.items()
        if (colours == colour).any()
    ]
    if np.isnan(level_db).any():
        handles.append(Line2D([], [], color=_UNSEARCHED, linewidth=8, label="not analysed"))
    if handles:
        axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(handles), frameon=False)

    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for index in _labelled_stretches(overview.starts_s):
        edges = (overview.starts_s[index : index + 2] - 0.5) / unit_s
        axes.hlines(edges, low_hz, high_hz, color="black", linewidth=0.5)
        label = overview.labels[index][-70:]
        axes.text(high_hz, edges[0], label, ha="right", va="top", size=8, bbox=box, parse_math=False)
    axes.set(xlim=(low_hz, high_hz), ylim=((total_s - 0.5) / unit_s, -0.5 / unit_s))
    axes.set(xlabel="Frequency (Hz)", ylabel=f"Recorded time ({unit})")
    axes.set_title(f"{len(lines)} line{'s' * (len(lines) != 1)}", loc="left")
    if path is not None:
        with replacing(Path(path)) as scratch:
            fast = {"pil_kwargs": {"compress_level": 1}} if scratch.suffix == ".png" else {}
            figure.savefig(scratch, **fast)  # type: ignore[arg-type]
    return figure
