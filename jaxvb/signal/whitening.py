"""Spectra with their clicks cut out, divided by a noise floor that follows the data in time and frequency."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Complex, Float
from scipy.ndimage import label

from jaxvb.signal.clicks import are_lines, clicks
from jaxvb.signal.floor import POOL_BINS, background, broad_shape, noise_floor, spread_pools
from jaxvb.signal.spectra import Grid, Spectra

_LEAST_ISLAND = 0.65  # of whole frames, or 0.9 s of sound: less has too few independent bins to give a floor
_LEAST_COVERAGE = 0.05  # a frame with less sound holds only the fade into a fault


@dataclass(frozen=True)
class Whitened:
    grid: Grid
    cells: Complex[np.ndarray, "channel frame bin"]  # in noise, the mean power is `coverage`
    floor: Float[np.ndarray, "channel frame bin"]
    background: Float[np.ndarray, "channel frame pool"]  # the floor without what may be wide lines
    density: float  # turns those two into squared sample units per Hz
    coverage: Float[np.ndarray, "channel frame"]
    power: Float[np.ndarray, "frame bin"]  # over all channels and relative to the floor, so 1 in noise
    broad_power: Float[np.ndarray, "frame bin"]  # the same, relative to the background
    clicks: dict[int, Complex[np.ndarray, "frame bin"]]  # what was cut out of each channel's `cells`, if anything

    @cached_property
    def sound_s(self) -> int:
        """The seconds in which any channel holds sound."""
        return int(self.coverage.any(axis=0).sum()) - 1

    @cached_property
    def variance(self) -> float:
        """Of `power` in noise: 1 for one channel, and less for several that differ."""
        frames = self.power[self.coverage.max(axis=0) > 0.5]
        if len(self.cells) == 1 or len(frames) < 5:
            return 1.0
        # The median of variances from n frames is low by up to 9 / n.
        return min(1.0, (1 + min(9 / len(frames), 0.5)) * float(np.median(frames.var(axis=0))))


def whiten(spectra: Spectra) -> Whitened:
    coverage = np.where(spectra.coverage > _LEAST_COVERAGE, spectra.coverage, 0)
    for weights in coverage:
        islands = label(weights > 0)[0]
        weights *= np.bincount(islands, weights)[islands] > _LEAST_ISLAND
    floor = np.ones(spectra.cells.shape, np.float32)
    backgrounds = floor[..., ::POOL_BINS].copy()
    cells = np.zeros_like(spectra.cells)
    totals = np.zeros((2, *floor.shape[1:]), np.float32)
    cuts = {}
    for channel, weights in enumerate(coverage):
        if not weights.any():
            continue
        live = slice(None) if weights.all() else weights > 0
        least = spectra.least_power[channel, live, None] + np.float32(1e-30)
        raw, share = spectra.cells[channel], weights[live, None]
        cut, power, shapes = _without_clicks(raw, live, least, share)
        raw, full = raw if cut is None else raw - cut, (power + least) / share
        floor[channel, live] = estimate = np.maximum(noise_floor(full, *shapes), least)
        backgrounds[channel, live] = level = background(full, spectra.grid.frequencies_hz())
        cells[channel, live] = raw[live] * (1 / np.sqrt(estimate))
        if cut is not None:
            cuts[channel] = cut * ((weights > 0)[:, None] / np.sqrt(floor[channel]))
        totals[0, live] += power / estimate
        totals[1, live] += power * spread_pools(1 / level)
    totals /= np.maximum(coverage.sum(axis=0), _LEAST_COVERAGE)[:, None]
    return Whitened(spectra.grid, cells, floor, backgrounds, spectra.density, coverage, totals[0], totals[1], cuts)


def _without_clicks(
    cells: Complex[np.ndarray, "frame bin"], live: slice | np.ndarray, least: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """One channel's clicks, if it has any, and the power and `broad_shape` of its `live` frames without them."""

    def measured(cells: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        power = np.square(np.abs(cells[live]))
        return power, broad_shape((power + least) / share)

    power, shapes = measured(cells)
    cut, spared = None, np.zeros(0, bool)
    # A line that the clicks drowned is cut with them, which gives it sidebands. A second cut can spare it.
    for _ in range(2):
        if cut is not None and not (are_lines(*shapes) & ~spared).any():
            break
        spared = are_lines(*shapes)
        if (found := clicks(cells, *shapes)) is None:
            break
        cut = found
        power, shapes = measured(cells - cut)
    return cut, power, shapes
