"""Whitened spectra as streams that long frames can be cut from."""

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxvb.signal.floor import GROUP_BINS
from jaxvb.signal.spectra import synthesise
from jaxvb.signal.whitening import Whitened

_LEAST_DIRECTION = 0.1  # across channels, a direction with less of the noise than this is not amplified in full


def limit_peaks(whitened: Whitened, ceiling: float) -> Complex[np.ndarray, "channel frame bin"]:
    """The cells with each peak scaled down to the power `ceiling`, and its sidelobes to below the noise.

    A loud instant then cannot pass for a faint lasting line, and long untapered windows leak nothing.
    """
    power = whitened.power
    frames, bins = np.divmod(np.flatnonzero(power > ceiling), power.shape[1])
    if not len(frames):
        return whitened.cells
    last = power.shape[1] - 1
    peaks = power[frames, bins]
    keep = (peaks >= power[frames, np.maximum(bins - 1, 0)]) & (peaks >= power[frames, np.minimum(bins + 1, last)])
    divisor = np.ones_like(power)
    for distance in range(64):
        gap = distance - 0.5
        # Beyond the main lobe, ten times the envelope of a Hann window's sidelobes.
        leakage = 1 / ceiling if distance <= 2 else 10 / (np.pi * gap * (gap**2 - 1)) ** 2
        keep &= peaks * leakage > 1
        frames, bins, peaks, keep = frames[keep], bins[keep], peaks[keep], keep[keep]
        for beside in (np.maximum(bins - distance, 0), np.minimum(bins + distance, last)):
            divisor[frames, beside] = np.maximum(divisor[frames, beside], peaks * leakage)
    return whitened.cells * (1 / np.sqrt(divisor))


def independent_streams(
    cells: Complex[np.ndarray, "channel frame bin"],
    coverage: Float[np.ndarray, "channel frame"],
    humps: Bool[np.ndarray, " bin"],
) -> tuple[Complex[np.ndarray, "channel time"], Float[np.ndarray, " group"]]:
    """Streams without the noise that channels share, and the share of power left in equal groups of bins.

    Two copies of one channel, or hydrophones close together, would otherwise count the same noise twice. The
    `humps` may be wide lines, which the floor has levelled: they are no part of the noise either.
    """
    live = coverage.any(axis=1)
    cells = cells[live] if len(cells) > 1 else cells
    kept = np.ones(cells.shape[-1] // GROUP_BINS, np.float32)
    if len(cells) > 1:
        # The power that noise alone would have, so that a line only adds a strong direction and weakens no other.
        scale = np.sqrt(coverage[live].sum(axis=1))
        # Lasting lines stay out of the covariance, or they would cancel themselves.
        loudness = np.square(np.abs(cells)).sum(axis=(0, 1)) / coverage.sum()
        loudest_noise = 1.2 + 3 / scale.max()
        for group in range(len(kept)):
            part = cells[..., group * GROUP_BINS : (group + 1) * GROUP_BINS]
            snapshots = part.reshape(len(cells), -1)
            levels = loudness[group * GROUP_BINS : (group + 1) * GROUP_BINS]
            quiet = levels <= max(loudest_noise, np.median(levels))
            if (plain := quiet & ~humps[group * GROUP_BINS : (group + 1) * GROUP_BINS]).sum() >= GROUP_BINS / 8:
                quiet = plain
            noise = snapshots if quiet.all() else part[..., quiet].reshape(len(cells), -1)
            covariance = noise @ noise.conj().T / np.float32(quiet.sum())
            values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
            transform = (vectors / np.sqrt(np.maximum(values, _LEAST_DIRECTION))) @ vectors.conj().T
            kept[group] = max(np.minimum(values / _LEAST_DIRECTION, 1).mean(), 1 / len(cells))
            mixed = (transform @ snapshots).reshape(part.shape)
            # Bins turned down around a loud line look like weak directions, but the rest must not be turned up.
            before, after = (np.square(np.abs(values)).sum(axis=(0, 1)) + 1e-20 for values in (part, mixed))
            part[:] = mixed / np.sqrt(max(np.median(after / before) / kept[group], 1))
    return synthesise(cells), kept
