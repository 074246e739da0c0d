"""Detection metrics from scores, each as [estimate, low, high] with a 95% interval.

Intervals of P_D and SNR90 include the error of the threshold, as well as that of the test trials.
"""

from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, gammaincinv, ndtr, ndtri

from jaxvb.evaluation.threshold import TAILS, achieved_interval
from jaxvb.numerics.tails import upper_quantile

TARGET_PROBABILITY = 0.9
_REPLICATES = 1000
_GROUPS = 500


def proportion(successes: np.ndarray, trials: np.ndarray | int) -> np.ndarray:
    """With the exact (Clopper-Pearson) interval."""
    failures = trials - successes
    low = np.where(successes > 0, betaincinv(successes, failures + 1, TAILS[0]), 0.0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, TAILS[1]), 1.0)
    return np.array([successes / trials, low, high])


def event_rate(count: int, exposure: float) -> np.ndarray:
    """Independent events to a unit of exposure, with the exact (Poisson) interval."""
    low = gammaincinv(count, TAILS[0]) if count else 0.0
    return np.array([count, low, gammaincinv(count + 1, TAILS[1])]) / exposure


def count_above(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How many of each row's scores, in rising order, exceed each level: [row, level]."""
    return np.array([len(row) - np.searchsorted(row, levels, side="right") for row in ordered.astype(float)])


def detection_probability(calibration: np.ndarray, present: np.ndarray, false_alarms: np.ndarray) -> np.ndarray:
    """P_D [3, SNR, P_FA] from sorted scores. Its two errors add in quadrature, on each side."""
    trials = present.shape[-1]
    estimate, low, high = proportion(count_above(present, upper_quantile(calibration, false_alarms)), trials)
    strict, lax = (
        count_above(present, upper_quantile(calibration, bound)) / trials
        for bound in achieved_interval(false_alarms, len(calibration))
    )
    below, above = np.hypot(estimate - low, estimate - strict), np.hypot(high - estimate, lax - estimate)
    return np.clip([estimate, estimate - below, estimate + above], 0, 1)


def area_under_curve(absent: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The Mann-Whitney AUC of sorted scores. DeLong's variance sets the size of an equivalent binomial."""

    def share_below(ordered: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2 / len(ordered)

    wins, losses = share_below(absent, present), share_below(present, absent)
    area = wins.mean()
    variance = wins.var(ddof=1) / len(wins) + losses.var(ddof=1) / len(losses)
    # Near 1, a few rare trials carry the whole error, and their variance cannot be estimated from the sample.
    size = fewest = min(len(absent), len(present))
    if variance > 0:
        size = np.clip(area * (1 - area) / variance, fewest, 4 * fewest)
    return proportion(area * size, size)


def crossing_db(snr_db: np.ndarray, probability: np.ndarray, trials: int) -> np.ndarray:
    """Where curves [..., SNR] last rise through 0.9: -inf if all is above, and +inf if they end below.

    Between two points, the normal quantile of P_D is taken as linear in the signal's amplitude.
    """
    gaps = ndtri(np.clip(probability, 0.5 / trials, 1 - min(0.5 / trials, 0.05))) - ndtri(TARGET_PROBABILITY)
    below = gaps < 0
    last = len(snr_db) - 1 - below[..., ::-1].argmax(-1)
    after = np.minimum(last + 1, len(snr_db) - 1)
    start, end = (np.take_along_axis(gaps, index[..., None], -1)[..., 0] for index in (last, after))
    amplitudes = 10 ** (snr_db / 20)
    share = np.clip(start / np.minimum(start - end, -1e-12), 0, 1)
    crossing = 20 * np.log10(amplitudes[last] + share * (amplitudes[after] - amplitudes[last]))
    return np.where(below[..., -1], np.inf, np.where(below.any(-1), crossing, -np.inf))


def snr90_replicates(
    snr_db: np.ndarray, calibration: np.ndarray, present: np.ndarray, false_alarm_probability: float
) -> np.ndarray:
    """SNR90, then its bootstrap replicates, from scores in trial order.

    Every detector gets the same resamples, so differences between replicates are paired. Trials are resampled in
    groups, and the two errors are added to first order, which keeps the cost that of one sort.
    """
    ordered, trials = np.sort(calibration), present.shape[-1]
    threshold = upper_quantile(ordered, false_alarm_probability)
    alarms = _resampled_rate(calibration[None] > threshold, seed=0)[:, 0]
    # A resample with more alarms at the old threshold would have set a higher one.
    shifted = false_alarm_probability * (alarms[0] + 1e-12) / (alarms + 1e-12)
    curves = count_above(np.sort(present), upper_quantile(ordered, np.minimum(shifted, 1))).T / trials
    resampled = _resampled_rate(present > threshold, seed=1)
    floor = 0.5 / trials
    moved, varied, measured = (ndtri(np.clip(rate, floor, 1 - floor)) for rate in (curves, resampled, resampled[0]))
    replicates = ndtr(moved + varied - measured)
    replicates[0] = resampled[0]
    return crossing_db(snr_db, replicates, trials)


def _resampled_rate(events: np.ndarray, seed: int) -> np.ndarray:
    """The rate of events [row, trial] in the sample, then in each resample: [1 + replicate, row]."""
    trials = events.shape[-1]
    groups = min(trials, _GROUPS)
    edges = np.arange(groups + 1) * trials // groups
    weights = _resampling_weights(groups, seed)
    return weights @ np.add.reduceat(events, edges[:-1], axis=-1, dtype=float).T / (weights @ np.diff(edges))[:, None]


@lru_cache(maxsize=4)
def _resampling_weights(groups: int, seed: int) -> np.ndarray:
    drawn = np.random.default_rng(seed).multinomial(groups, np.full(groups, 1 / groups), _REPLICATES)
    return np.vstack([np.ones(groups), drawn])


def snr90_interval(replicates: np.ndarray, snr_db: np.ndarray) -> np.ndarray:
    """From [..., 1 + replicate]. Outside the sweep the estimate is NaN, and the interval says on which side."""
    estimate, low, high = _percentiles(replicates)
    return np.array([estimate, np.minimum(low, snr_db[-1]), np.maximum(high, snr_db[0])])


def difference_interval(replicates: np.ndarray, others: np.ndarray) -> np.ndarray:
    """SNR90 less that of another detector on the same trials. It is NaN unless the sweep holds both."""
    with np.errstate(invalid="ignore"):
        differences = replicates - others
    # Where both leave the sweep on one side the difference is unknown, so it counts against both ends.
    estimate, low, _ = _percentiles(np.where(np.isnan(differences), -np.inf, differences))
    high = _percentiles(np.where(np.isnan(differences), np.inf, differences))[2]
    return np.where(np.isnan(estimate), np.nan, [estimate, low, high])


def _percentiles(replicates: np.ndarray) -> np.ndarray:
    estimate = replicates[..., 0]
    bounds = np.quantile(replicates[..., 1:], TAILS, axis=-1, method="inverted_cdf")
    return np.array([np.where(np.isfinite(estimate), estimate, np.nan), *bounds])
