"""The default search of one segment: wide lines, then narrow ones, then the combs in what is left."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from jaxvb.inference.tracking.candidates import Segment
from jaxvb.inference.tracking.checks import CHECKS
from jaxvb.inference.tracking.combs import find_combs
from jaxvb.inference.tracking.hypotheses import Band, Hypothesis
from jaxvb.inference.tracking.narrow import find_narrow
from jaxvb.inference.tracking.paths import spans
from jaxvb.inference.tracking.tracks import LONGEST_GAP_S, Track
from jaxvb.inference.tracking.wide import find_speckled, find_wide
from jaxvb.signal.spectra import BINS_PER_HZ, Grid
from jaxvb.signal.whitening import Whitened

USUAL_ALARMS_PER_HOUR = 0.1
CHECK_NAMES = ("bursts", "brief", *CHECKS, "passing ridges", "restless", "ridges", "crowding", "teeth", "instants")


def search(
    whitened: Whitened, searched: np.ndarray, threshold: float, skipped: frozenset[str] = frozenset()
) -> list[Track]:
    """The lines whose evidence passes `threshold`, among the `searched` bins. `skipped` names checks to leave out."""
    if not whitened.coverage.any() or not searched.any():
        return []
    band, hypotheses = _laid_out(whitened.grid, len(whitened.power) - 1, searched.tobytes())
    # Lines that a stricter threshold leaves out must still be found, or combs would be strung together from them.
    usual = math.log(searched.sum() / BINS_PER_HZ / USUAL_ALARMS_PER_HOUR)
    segment = Segment(whitened, min(threshold, usual), skipped)
    speckled = find_wide(segment, [each for each in hypotheses if each.bank.width_hz])
    find_narrow(segment, [each for each in hypotheses if not each.bank.orders and not each.bank.width_hz])
    find_speckled(segment, speckled)
    find_combs(segment, [each for each in hypotheses if each.bank.orders])
    return [part for track in segment.tracks if track.evidence > threshold for part in inside(track, band)]


@lru_cache(maxsize=2)  # the parts of the default band
def _laid_out(grid: Grid, seconds: int, searched: bytes) -> tuple[Band, list[Hypothesis]]:
    band = Band(grid, seconds, np.frombuffer(searched, bool))
    return band, band.hypotheses()


def inside(track: Track, band: Band) -> list[Track]:
    """The parts of a track that lie in the searched bins. It may stray outside for a few seconds at a time."""
    within = band.at(band.searched, track.frequency_hz)
    if within.all():
        return [track]
    kept = within.copy()
    for start, stop in spans(~within):
        kept[start:stop] = stop - start <= LONGEST_GAP_S
    series = ("frequency_hz", "snr_hz", "power")
    return [
        replace(track, start_s=track.start_s + start, **{name: getattr(track, name)[start:stop] for name in series})
        for start, stop in spans(kept)
        if np.count_nonzero(within[start:stop]) >= max((stop - start) / 3, min(3, len(within) / 2))
    ]
