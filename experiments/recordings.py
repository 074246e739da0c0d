"""`jaxvb detect` beside LOFAR and Viterbi tracking, its false-alarm rate, and its lines in real clips.

    python experiments/recordings.py sensitivity [--ambient FILE]
    python experiments/recordings.py false-alarms
    python experiments/recordings.py clips FILE...
    python experiments/recordings.py tails

Each takes --quick, which checks that it runs and measures nothing worth quoting.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.fft
import scipy.optimize
import scipy.signal
import scipy.special
import scipy.stats
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter, uniform_filter1d

import jaxvb
from jaxvb.recordings.banks import BANKS
from jaxvb.recordings.files.stretches import sound_of
from jaxvb.recordings.search import search
from jaxvb.recordings.segments import OVERLAP_S, SEGMENT_S
from jaxvb.signal.spectra import Grid, short_spectra
from jaxvb.signal.whitening import whiten

RATE_HZ = 2048
BAND_HZ = (100.0, 800.0)
CLIP_S = 64
CLIP_FALSE_ALARM = 0.01
LOFAR_WINDOWS_S = (1, 2, 4, 8, 16, 32, 64)
CASES = {  # harmonics, the fundamental's random walk in Hz/√s, and its drift in Hz/s
    "steady": (1, 0.0, 0.0),
    "walk 0.05": (1, 0.05, 0.0),
    "walk 0.3": (1, 0.3, 0.0),
    "drift 0.1": (1, 0.0, 0.1),
    "family, steady": (4, 0.0, 0.0),
    "family, walk 0.05": (4, 0.05, 0.0),
}
Spectrum = tuple[np.ndarray, np.ndarray]  # frequencies, and a score at each


def spectrogram(clip: np.ndarray, window_s: int) -> tuple[np.ndarray, np.ndarray]:
    """Hann windows, overlapped by half and padded to twice their length, from 50 to 850 Hz."""
    length = window_s * RATE_HZ
    window = np.square(np.sin(np.pi * np.arange(length, dtype=np.float32) / length))
    bins = np.arange(100 * window_s, 1700 * window_s)
    spectra = scipy.fft.rfft(sliding_window_view(clip, length)[:: length // 2] * window, 2 * length)
    return bins / (2 * window_s), np.square(np.abs(spectra[:, bins[0] : bins[-1] + 1]))


def split_window_floor(mean: np.ndarray, window_s: int, averages: int) -> np.ndarray:
    """Two-pass split-window normalisation: 20 Hz on each side of a gap, with peaks replaced after one pass."""
    outer, gap = 80 * window_s + 1, 9

    def local_mean(values: np.ndarray) -> np.ndarray:
        return (outer * uniform_filter1d(values, outer) - gap * uniform_filter1d(values, gap)) / (outer - gap)

    first = local_mean(mean)
    return local_mean(np.where(mean > first * (1 + 5 / math.sqrt(averages)), first, mean))


def viterbi(normalised: np.ndarray) -> np.ndarray:
    """The power along the best path that ends in each bin, moving at most one 0.5 Hz bin in each half second."""
    score = np.zeros(normalised.shape[1] + 2, np.float32)
    for frame in normalised:
        score[1:-1] = frame + np.maximum(score[1:-1], np.maximum(score[2:], score[:-2]))
    return score[1:-1]


def baselines(clip: np.ndarray) -> dict[str, Spectrum]:
    spectra = {}
    for window_s in LOFAR_WINDOWS_S:
        frequencies_hz, power = spectrogram(clip, window_s)
        mean = power.mean(axis=0)
        floor = split_window_floor(mean, window_s, len(power))
        inside = (frequencies_hz >= BAND_HZ[0]) & (frequencies_hz <= BAND_HZ[1])
        spectra[f"LOFAR {window_s} s"] = frequencies_hz[inside], (mean / floor)[inside]
        if window_s == 1:
            spectra["Viterbi"] = frequencies_hz[inside], viterbi((power / floor)[:, inside])
    return spectra


def our_lines(clip: np.ndarray) -> np.ndarray:
    rate = CLIP_FALSE_ALARM * 3600 / CLIP_S
    return jaxvb.detect(clip, rate_hz=RATE_HZ, band_hz=BAND_HZ, false_alarms_per_hour=rate).lines["frequency_hz"].values


class Noise:
    """Clips of white noise, or of a recording, with the density that the injected lines are measured against."""

    def __init__(self, path: Path | None) -> None:
        self.samples, self.frequencies_hz, self.density = None, np.zeros(1), np.array([2 / RATE_HZ])
        if path:
            samples, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
            self.samples = soxr.resample(samples[:, 0], rate_hz, RATE_HZ)
            self.frequencies_hz, density = scipy.signal.welch(self.samples, RATE_HZ, nperseg=RATE_HZ)
            self.density = median_filter(density, 11)

    def clip(self, generator: np.random.Generator) -> np.ndarray:
        if self.samples is None:
            return generator.standard_normal(CLIP_S * RATE_HZ, np.float32)
        start = generator.integers(len(self.samples) - CLIP_S * RATE_HZ)
        return self.samples[start : start + CLIP_S * RATE_HZ].copy()


def trials(case: str, noise: Noise, count: int, thresholds: dict[str, float], seed: int) -> Iterator[dict]:
    """For each injected source, its strength and which methods reported a line on its path."""
    harmonics, walk, drift = CASES[case]
    generator, times_s = np.random.default_rng(seed), np.arange(CLIP_S * RATE_HZ) / RATE_HZ
    # Single lines go six to a clip, too far apart to affect each other.
    slots = [(110 + 115 * slot, 200 + 115 * slot) for slot in range(6)] if harmonics == 1 else [(105, 195)]
    for _ in range(math.ceil(count / len(slots))):
        clip, sources = noise.clip(generator), []
        for slot in slots:
            snr_db_hz = generator.uniform(*((-7, 5) if harmonics == 1 else (-9.5, 0.5)))
            steps = generator.standard_normal(CLIP_S * 16 + 1) * walk / 4
            wander_hz = np.interp(times_s, np.arange(len(steps)) / 16, np.cumsum(steps))
            path_hz = generator.uniform(*slot) + wander_hz + drift * (times_s - CLIP_S / 2)
            cycles, numbers = np.cumsum(path_hz) / RATE_HZ, np.arange(1, harmonics + 1)
            for number in numbers:
                power = 10 ** (snr_db_hz / 10) * np.interp(number * path_hz.mean(), noise.frequencies_hz, noise.density)
                turns = ((number * cycles + generator.random()) % 1).astype(np.float32)
                clip += math.sqrt(2 * power) * np.cos(2 * np.pi * turns)
            sources.append((snr_db_hz, numbers * path_hz.min() - 2, numbers * path_hz.max() + 2))
        found = {name: at_hz[score > thresholds[name]] for name, (at_hz, score) in baselines(clip).items()}
        found["jaxvb"] = our_lines(clip)
        for snr_db_hz, low, high in sources:
            hits = {name: ((hz[:, None] > low) & (hz[:, None] < high)).any() for name, hz in found.items()}
            yield {"snr_db_hz": snr_db_hz, **hits}


def snr90(snr_db_hz: np.ndarray, hits: np.ndarray) -> tuple[float, float]:
    """Where a fitted probit curve in amplitude reaches 0.9, and the half-width of its 95% interval."""

    def cost(values: np.ndarray) -> float:
        z = scipy.special.ndtri(0.9) + values[1] * (10 ** ((snr_db_hz - values[0]) / 20) - 1)
        return -np.log(1e-4 + scipy.special.ndtr(np.where(hits, z, -z))).sum()

    best = scipy.optimize.minimize(cost, [np.median(snr_db_hz) + 2, 5.0], method="Nelder-Mead").x
    curvature = scipy.optimize.approx_fprime(best, lambda x: scipy.optimize.approx_fprime(x, cost, 1e-3), 1e-3)
    if not best[0] < snr_db_hz.max() or np.linalg.det(curvature) <= 0:
        return math.inf, math.nan
    return best[0], 1.96 * math.sqrt(abs(np.linalg.inv(curvature)[0, 0]))


def sensitivity(ambient: Path | None, quick: bool, seed: int) -> None:
    """dB-Hz for a detection probability of 0.9 in 64 s, with a false alarm in 1% of clips."""
    generator, white = np.random.default_rng(seed), Noise(None)
    empty_clips, count = (20, 24) if quick else (4000, 3600)
    peaks, alarms = [], 0
    for _ in range(empty_clips):
        clip = white.clip(generator)
        peaks.append({name: score.max() for name, (_, score) in baselines(clip).items()})
        alarms += len(our_lines(clip)) > 0
    thresholds = pd.DataFrame(peaks).quantile(1 - CLIP_FALSE_ALARM).to_dict()
    print(f"Baselines are set to alarm in 1% of {empty_clips} empty clips. jaxvb alarmed in {alarms} of them.")
    for label, noise in [("white", white), *([("ambient", Noise(ambient))] if ambient else [])]:
        if noise.samples is not None:
            clips = noise.samples[: len(noise.samples) // (CLIP_S * RATE_HZ) * CLIP_S * RATE_HZ].reshape(
                -1, CLIP_S * RATE_HZ
            )
            theirs = sum(
                score.max() > thresholds[name] for clip in clips for name, (_, score) in baselines(clip).items()
            )
            ours = sum(len(our_lines(clip)) > 0 for clip in clips)
            print(f"Alarms in {len(clips)} empty ambient clips: jaxvb {ours}, all baselines together {theirs}.")
        print(f"| {label} noise | jaxvb | LOFAR, 1 s | Gain | Best LOFAR | Viterbi |\n|---|---|---|---|---|---|")
        for number, case in enumerate(CASES):
            sources = count if CASES[case][0] == 1 else count * 2 // 5
            table = pd.DataFrame(trials(case, noise, sources, thresholds, seed + 1 + number + 10 * (label != "white")))
            levels = {name: snr90(table["snr_db_hz"].values, table[name].values) for name in table.columns[1:]}
            text = {
                name: f"{db:.1f} ± {error:.1f}" if db < math.inf else "not reached"
                for name, (db, error) in levels.items()
            }
            best = min((name for name in levels if name.startswith("LOFAR")), key=lambda name: levels[name][0])
            (lofar_db, lofar_error), (our_db, our_error) = levels["LOFAR 1 s"], levels["jaxvb"]
            gain = f"{lofar_db - our_db:.2f} ± {math.hypot(lofar_error, our_error):.2f}" if lofar_db < math.inf else ""
            cells = case, text["jaxvb"], text["LOFAR 1 s"], gain, f"{text[best]} ({best[6:]})", text["Viterbi"]
            print("|", " | ".join(cells), "|", flush=True)


def hostile_noise(generator: np.random.Generator, seconds: int) -> np.ndarray:
    """Noise whose level and colour drift and jump, with clicks, breaking waves and dropouts, and no line."""
    count, knots_s = seconds * RATE_HZ, np.arange(seconds * 8 + 1) / 8

    def slow(spread_db: float, scale_s: float) -> np.ndarray:
        values = generator.normal(0, spread_db, int(seconds / scale_s) + 2)
        return np.interp(knots_s, np.arange(len(values)) * scale_s, values)

    def coloured(*filter_: np.ndarray, gain_db: np.ndarray) -> np.ndarray:
        noise = scipy.signal.lfilter(
            *(np.float32(part) for part in filter_), generator.standard_normal(count, np.float32)
        )
        return noise * np.repeat(10 ** (gain_db[:-1] / 20), RATE_HZ // 8).astype(np.float32)

    waves = sum(
        generator.uniform(5, 25) * np.exp(-np.abs(knots_s - start_s) / generator.uniform(0.3, 3))
        for start_s in generator.uniform(0, seconds, seconds // 60 + 1)
    )
    hump = scipy.signal.butter(1, generator.uniform(150, 600) + np.array([0, 80]), "bandpass", fs=RATE_HZ)
    samples = coloured([1.0], [1.0, 0.0], gain_db=slow(4, 120))
    samples += coloured([1.0], [1.0, -0.95], gain_db=slow(6, 40))
    samples += coloured(*hump, gain_db=slow(8, 60) + waves)
    for start in generator.integers(count, size=seconds // 300):
        samples[start : start + 200 * RATE_HZ] *= 10 ** (generator.uniform(-15, 15) / 20)
    clicks = generator.integers(count, size=int(seconds * generator.uniform(0, 3)))
    samples[clicks] += generator.choice([-1, 1], len(clicks)) * generator.lognormal(4, 1, len(clicks))
    for start in generator.integers(count, size=seconds // 200):
        samples[start : start + int(RATE_HZ * 10 ** generator.uniform(-1.5, 1.5))] = 0
    return samples


def false_alarms(quick: bool, seed: int) -> None:
    """Rows in recordings that hold no line. A stricter rate is counted from the same rows, by their evidence."""
    generator = np.random.default_rng(seed)
    print(
        "| Noise | Hours | Requested per hour | False lines | Rate over request (95% interval) |\n" + "|---" * 5 + "|"
    )
    for kind, channels, seconds, hours, rates in (
        ("hostile", 1, 3600, 200, (1, 0.1)),
        ("hostile", 1, 3600, 10, (10,)),
        ("white", 1, 3600, 30, (1,)),
        ("white, in 10 s clips", 1, 10, 5, (10,)),
        ("white, 6 channels", 6, 3600, 6, (10,)),
    ):
        evidence, analysed_h = [], 0.0
        for _ in range(1 if quick else hours * 3600 // seconds):
            length_s = min(seconds, 300) if quick else seconds
            if kind == "hostile":
                samples = hostile_noise(generator, length_s)
            else:
                samples = generator.standard_normal((length_s * RATE_HZ, channels), np.float32)
                samples += samples[:, :1] * np.float32(0.5)  # channels share a part of their noise
            found = jaxvb.detect(samples, rate_hz=RATE_HZ, band_hz=BAND_HZ, false_alarms_per_hour=rates[0])
            evidence += found.lines["evidence"].tolist()
            analysed_h += found.summary["analysed_s"] / 3600
        for rate in rates:
            threshold = math.log((BAND_HZ[1] - BAND_HZ[0]) / rate) if rate < rates[0] else -math.inf
            count, expected = sum(value > threshold for value in evidence), rate * analysed_h
            low, high = np.nan_to_num(scipy.stats.gamma.ppf([0.025, 0.975], [count, count + 1])) / expected
            ratio = f"{count / expected:.2f} ({low:.2f} to {high:.2f})"
            print(f"| {kind} | {analysed_h:.0f} | {rate:g} | {count} | {ratio} |", flush=True)


def clips(paths: list[Path]) -> None:
    """Each file's lines under default settings, with their height in its long-term spectrum."""
    for path in paths:
        lines = jaxvb.detect(path).lines
        samples, rate_hz = soundfile.read(path, always_2d=True)
        frequencies_hz, density = scipy.signal.welch(samples[:, 0], rate_hz, nperseg=2 * rate_hz, nfft=4 * rate_hz)
        height_db = 10 * np.log10(density / median_filter(density, 81))
        strongest = [
            f"{line.frequency_hz:.1f} Hz ({height_db[np.abs(frequencies_hz - line.frequency_hz) < 0.5].max():+.0f} dB)"
            for line in lines.nlargest(5, "evidence").itertuples()
        ]
        print(f"{path.name}: {len(lines)} lines.", ", ".join(strongest))


def tails(quick: bool, seed: int) -> None:
    """Fit each bank's `offset` and `scale` to its own false lines in white noise."""
    generator, grid = np.random.default_rng(seed), Grid.around(*BAND_HZ)
    searched = (grid.frequencies_hz() >= BAND_HZ[0]) & (grid.frequencies_hz() <= BAND_HZ[1])
    segments = 2 if quick else 500
    hz_hours = (BAND_HZ[1] - BAND_HZ[0]) * segments * (SEGMENT_S - OVERLAP_S / 2) / 3600
    # Low enough for about 6 false events an hour in each bank.
    floors = {bank: math.log(700 / 6 / bank.harmonics**0.7 * bank.share) for bank in BANKS}
    excesses: dict = {bank: [] for bank in BANKS}
    for _ in range(segments):
        sound = sound_of(generator.standard_normal((SEGMENT_S * RATE_HZ, 1), np.float32), RATE_HZ)
        whitened = whiten(short_spectra(sound, 0, SEGMENT_S, grid))
        for bank, floor in floors.items():
            excesses[bank] += [
                bank.scale * (line.evidence - floor) for line in search(whitened, searched, floor, (bank,))
            ]
    for bank, excess in excesses.items():
        if excess:
            scale = np.mean(excess)
            offset = bank.log_odds(floors[bank]) + scale * math.log(len(excess) / hz_hours)
            print(f"{bank}: {len(excess)} lines give offset={offset:.2f}, scale={scale:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["sensitivity", "false-alarms", "clips", "tails"])
    parser.add_argument("files", nargs="*", type=Path, help="the recordings, for clips")
    parser.add_argument("--ambient", type=Path, help="a recording without lines, of over 64 s, to inject lines into")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.part == "sensitivity":
        sensitivity(arguments.ambient, arguments.quick, 1000 + arguments.seed)
    elif arguments.part == "false-alarms":
        false_alarms(arguments.quick, 2000 + arguments.seed)
    elif arguments.part == "clips":
        clips(arguments.files)
    else:
        tails(arguments.quick, 3000 + arguments.seed)


if __name__ == "__main__":
    main()
