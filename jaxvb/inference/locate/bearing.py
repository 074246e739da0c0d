"""The direction of a line from its snapshots, in NumPy: each call has a new shape, and takes milliseconds."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Complex, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.model.geometry import check_geometry
from jaxvb.numerics.checks import require, require_positive

_RIVAL_SHARE = 0.9  # of the best beam's power, for another bearing to make the answer ambiguous
_MAX_BEAMS = 20_000_000
_BLOCK_VALUES = 1 << 20


class Bearing(NamedTuple):
    bearing_deg: float  # clockwise from north to the source; NaN for a vertical line
    elevation_deg: float  # up from the horizontal; NaN for a level array, which cannot tell up from down
    coherence: float  # the share of the snapshots' power that this plane wave explains
    ambiguous: bool  # another bearing fits almost as well


def estimate_bearing(
    snapshots: Complex[ArrayLike, "snapshot receiver"],
    frequency_hz: Float[ArrayLike, "*#snapshot"],
    positions_m: Float[ArrayLike, "receiver 3"],
    sound_speed_m_s: float = 1500.0,
) -> Bearing:
    """The plane wave of most power, which is the maximum-likelihood direction in white noise.

    Snapshots are forward Fourier coefficients at the line's frequency, or at one frequency each. A
    horizontal line sees only a cone, so its source is taken to be level with it.
    """
    snapshots, positions = np.atleast_2d(np.asarray(snapshots)), np.asarray(positions_m, dtype=float)
    check_geometry(positions, snapshots.shape[-1], "each snapshot")
    require("A snapshot's magnitude", np.abs(snapshots))
    require_positive("frequency_hz", frequency_hz)
    if not snapshots.any():
        raise InputError("The snapshots are all zero; give the Fourier coefficients of a line.")
    positions = positions - positions.mean(axis=0)
    wavenumbers = np.broadcast_to(2 * np.pi * np.asarray(frequency_hz) / sound_speed_m_s, len(snapshots))
    radius_m = np.linalg.norm(positions, axis=1).max()
    if radius_m == 0:
        return Bearing(np.nan, np.nan, 1.0, True)
    groups = _group(snapshots / np.linalg.norm(snapshots), wavenumbers, radius_m)

    vertical, level = (np.abs(part).max() < 1e-4 * radius_m for part in (positions[:, :2], positions[:, 2]))
    line = np.linalg.matrix_rank(positions, tol=1e-3 * radius_m) == 1
    # Half a step turns no receiver's phase by more than a quarter of a radian.
    step = min(np.radians(6), 0.5 / (wavenumbers.max() * radius_m))
    bearings = np.zeros(1) if vertical else np.linspace(0, 2 * np.pi, int(2 * np.pi / step), endpoint=False)
    elevations = np.linspace(0 if level else -np.pi / 2, np.pi / 2, int(np.pi / step / (1 + level)) | 1)
    if line and not vertical:
        elevations = np.zeros(1)
    check_limit("beams", bearings.size * elevations.size, _MAX_BEAMS, "use a smaller part of the array")
    power = _beam_power(groups, positions, bearings, elevations)

    row, column = np.unravel_index(power.argmax(), power.shape)
    # Bearings that fit well form one arc around the best, unless there is a rival.
    good = power.max(axis=1) >= _RIVAL_SHARE * power.max()
    ambiguous = line or np.count_nonzero(good & ~np.roll(good, 1)) != 1
    bearing, elevation = bearings[row], elevations[column]
    for zoom in (1, 4, 16):
        offsets = np.linspace(-step, step, 9) / zoom
        near = bearing + offsets * (bearings.size > 1)
        heights = np.clip(elevation + offsets * (elevations.size > 1), -np.pi / 2, np.pi / 2)
        power = _beam_power(groups, positions, near, heights)
        row, column = np.unravel_index(power.argmax(), power.shape)
        bearing, elevation = near[row], heights[column]
    return Bearing(
        np.nan if vertical else float(np.round(np.degrees(bearing), 6) % 360),
        np.nan if level or elevations.size == 1 else float(np.degrees(elevation)),
        float(power.max()),
        bool(ambiguous),
    )


def _group(snapshots: np.ndarray, wavenumbers: np.ndarray, radius_m: float) -> list[tuple[float, np.ndarray]]:
    """Snapshots that share a steering vector to 0.05 rad, reduced to at most one for each receiver."""
    labels = np.round((wavenumbers - wavenumbers.min()) * radius_m / 0.1)
    return [
        (wavenumbers[labels == label].mean(), np.linalg.qr(snapshots[labels == label]).R) for label in np.unique(labels)
    ]


def _beam_power(
    groups: list[tuple[float, np.ndarray]],
    positions: np.ndarray,
    bearings: np.ndarray,
    elevations: np.ndarray,
) -> Float[np.ndarray, "bearing elevation"]:
    towards_m = np.column_stack([np.sin(bearings), np.cos(bearings)]) @ positions[:, :2].T
    level, up = np.cos(elevations)[:, None], np.sin(elevations)[:, None]
    power = np.zeros((bearings.size, elevations.size))
    rows = max(1, _BLOCK_VALUES // (elevations.size * len(positions)))
    for start in range(0, bearings.size, rows):
        lead_m = (towards_m[start : start + rows, None] * level - positions[:, 2] * up).astype(np.float32)
        for wavenumber, factor in groups:
            phase = np.float32(wavenumber) * lead_m
            beams = (np.cos(phase) - 1j * np.sin(phase)) @ factor.T
            power[start : start + rows] += np.sum(np.abs(beams) ** 2, axis=-1)
    return power / len(positions)
