"""Fit every number in `jaxvb/inference/tracking/fitted.json` again.

    python experiments/fit_tracking.py tunings    # what each bank expects of its source, by gradients through `track`
    python experiments/fit_tracking.py tails      # how often noise reaches each bank's odds; run it after any change

No result uses these seeds. With --quick it only checks that it runs, and writes nothing.
"""

import argparse
import json
import math
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import jaxvb
from jaxvb.inference.tracking import banks
from jaxvb.inference.tracking.banks import BANKS, TUNINGS, USUAL_LIFE_S, Tuning
from jaxvb.inference.tracking.candidates import Segment
from jaxvb.inference.tracking.hypotheses import Band
from jaxvb.inference.tracking.search import search
from jaxvb.model.soundscape import mixed_noise
from jaxvb.numerics.tails import exponential_tail
from jaxvb.recordings.files.stretches import sound_of
from jaxvb.runtime.cores import cores
from jaxvb.signal.spectra import Grid, short_spectra
from jaxvb.signal.whitening import Whitened, whiten

TABLE = Path(banks.__file__).with_name("fitted.json")
SEED = 90_000
BAND_HZ = 100, 800
GRID, SPAN_HZ = Grid.around(*BAND_HZ), BAND_HZ[1] - BAND_HZ[0]
SEARCHED = GRID.within((BAND_HZ,))
THRESHOLD = math.log(SPAN_HZ / (0.01 * 3600 / USUAL_LIFE_S))  # a false alarm in 1% of clips of that band

# Levels in dB and the share that is absent. The steadier a ship's comb, the fewer and more unequal its lines.
EQUAL: dict[str, float] = {}
UNEQUAL = {"amplitude_spread_db": 6.0, "absent_probability": 1 / 3}
SPARSE = {"amplitude_spread_db": 9.0, "absent_probability": 1 / 2}
# The source that each bank is for: its harmonics, the walk of the top one in Hz/√s, and their strengths.
SOURCES = {
    "line-1": (1, 1.0, EQUAL),
    "line-2": (1, 0.3, EQUAL),
    "line-6": (1, 0.05, EQUAL),
    "line-16": (1, 0.01, EQUAL),
    "line-64": (1, 0.0005, EQUAL),
    "four-3": (4, 0.2, EQUAL),
    "four-64": (4, 0.0005, EQUAL),
    "comb-1": (24, 1.0, UNEQUAL),
    "comb-4": (24, 0.3, UNEQUAL),
    "comb-3": (12, 0.06, SPARSE),
    "comb-16": (12, 0.015, SPARSE),
    "comb-64": (24, 0.0005, UNEQUAL),
}
CLIPS = {2: 1500, 6: 1500, 16: 2000, 64: 2000, 512: 240}  # of noise, for each duration in seconds


def fit_tuning(name: str, steps: int) -> dict[str, float]:
    """Raise the chance that the bank's source passes, at the level where it does so in about 85% of clips.

    Sparse combs differ so much that the usual one, at 50%, stands for them.
    The odds are a likelihood ratio whatever the tuning, so the threshold stays where it is.
    """
    import equinox as eqx
    import jax
    import jax.numpy as jnp
    import optax

    harmonics, walk, unequal = SOURCES[name]
    # Only the top harmonic's walk matters, so low frequencies keep the windows small.
    fundamental_hz = {1: 24, 4: 12, 12: 6, 24: 5}[harmonics]
    target = jaxvb.Target(
        fundamental_hz=fundamental_hz,
        harmonics=harmonics,
        doppler=jaxvb.Uniform(-0.02, 0.02),
        walk_hz_sqrt_s=walk / harmonics,
        **unequal,
    )
    band_hz = (3, max(1.04 * fundamental_hz * harmonics + 8 * walk, 45))
    scene = jaxvb.make_scene(rate_hz=512, samples=512 * USUAL_LIFE_S, real=True, band_hz=band_hz, target=target)
    detector = jaxvb.make_detector("track", scene, banks=[name])
    prepared, (hypothesis,) = detector.prepared, detector.hypotheses
    least = hypothesis.tail.log_odds(THRESHOLD) - math.log(hypothesis.bank.share)

    def tuning(free: jax.Array) -> Tuning:
        nats, wander, presence, louder = jnp.exp(free)
        return Tuning(nats, wander, presence / (1 + presence), louder) if unequal else Tuning(nats, wander)

    @jax.jit
    @jax.value_and_grad
    def missed(free: jax.Array, prepared: tuple, key: jax.Array, snr_db: jax.Array) -> jax.Array:
        tuned = eqx.tree_at(lambda track: track.tunings[name], detector, tuning(free))

        def log_odds(key: jax.Array) -> jax.Array:
            return tuned.log_odds(prepared, jaxvb.draw_trial(key, scene).window(snr_db))[0]

        return jax.nn.sigmoid((least - jax.vmap(log_odds)(jax.random.split(key, 96))) / 2).mean()

    start = TUNINGS[name]
    presence = min(start.presence, 0.9)
    free = jnp.log(jnp.array([start.nats, start.wander_bins, presence / (1 - presence), max(start.louder, 0.01)]))
    optimiser = optax.adam(optax.cosine_decay_schedule(0.08, steps))
    state, level_db = optimiser.init(free), {1: 0.0, 4: -5.0}.get(harmonics, -8.0)
    for step in range(steps):
        share, gradient = missed(free, prepared, jax.random.key(SEED + step), jaxvb.to_snr_db(scene, level_db))
        updates, state = optimiser.update(gradient, state)
        free += updates
        level_db += float(np.clip(4 * (share - (0.5 if unequal is SPARSE else 0.15)), -0.6, 0.6))
    fitted = {field: float(f"{value:.3g}") for field, value in tuning(free)._asdict().items()}
    print(f"{name} was fitted at {level_db:.1f} dB-Hz")
    return fitted


def _noise(seconds: int, seed: int, mixed: bool = False) -> Whitened:
    generator = np.random.default_rng(seed)
    samples = (
        mixed_noise(generator, seconds, 2048).samples
        if mixed
        else generator.standard_normal(2048 * seconds, np.float32)
    )
    return whiten(short_spectra(sound_of(samples[:, None], 2048), 0, seconds, GRID))


def highest_log_odds(seconds: int, seed: int) -> list[float]:
    """Of each bank in one clip of white noise, for each Hz searched."""
    segment, peaks = Segment(_noise(seconds, seed), THRESHOLD), {}
    for each in Band(GRID, seconds, SEARCHED).hypotheses():
        odds = segment.odds(each, segment.line_factors(each)[0], each.births[None])
        peaks[each.bank.name] = float(each.peak(odds)) - each.density_nats
    return [peaks.get(bank.name, math.nan) for bank in BANKS]


def highest_evidence(seconds: int, seed: int) -> float:
    """Of any row of the whole search in one clip, at a threshold that about half of all clips pass."""
    least = math.log(SPAN_HZ * seconds / 3600 / 0.7)
    # Over minutes, real noise changes and meets interference. Two in three of the long clips do so.
    whitened = _noise(seconds, seed, mixed=seconds > USUAL_LIFE_S and seed % 3 > 0)
    return max((track.evidence for track in search(whitened, SEARCHED, least)), default=least)


def in_clips(function: Callable, clips: dict[int, int], seed: int) -> Iterator[tuple[np.ndarray, int, float]]:
    """For each duration: its results, how many of the highest to fit, and the logarithm of its Hz times hours."""
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        for seconds, count in clips.items():
            seeds = range(seed * seconds, seed * seconds + count)
            found = np.array(list(pool.map(function, [seconds] * count, seeds, chunksize=20)))
            yield found, max(2, min(50, count // 6)), math.log(SPAN_HZ * count * seconds / 3600)


def unit_offset(scores: np.ndarray, top: int) -> np.ndarray:
    """As in `exponential_tail`, where the scale is known to be 1."""
    return np.sort(scores, axis=0)[-top:].mean(axis=0) - 1 + math.log(top)


def fit_tails(clips: dict[int, int]) -> dict:
    """Each bank's own offset. They are not yet joined."""
    offsets = np.array([unit_offset(peaks, top) - size for peaks, top, size in in_clips(highest_log_odds, clips, SEED)])
    # A bank that this band cannot hold is like the one before it.
    offsets = offsets[:, np.maximum.accumulate(np.where(np.isfinite(offsets[0]), np.arange(len(BANKS)), 0))]
    return {
        "durations_s": list(clips),
        "offsets": dict(zip((bank.name for bank in BANKS), offsets.round(2).T.tolist(), strict=True)),
        "joint_offsets": [0.0] * len(clips),
        "joint_scales": [1.0] * len(clips),
    }


def fit_joint(clips: dict[int, int]) -> dict:
    """What makes the rows of all banks together, after the checks, come at the rate that their evidence states."""
    fits = []
    for seconds, (evidence, top, size) in zip(clips, in_clips(highest_evidence, clips, SEED + 10_000), strict=True):
        if seconds > USUAL_LIFE_S:
            # Interference that gets through is one false alarm, however loud, so it counts as the highest of noise.
            offset, scale = unit_offset(np.minimum(evidence, np.sort(evidence)[-top] + math.log(top)), top), 1.0
        else:
            # A floor from few frames makes the tail heavier, so the scale errs by a standard error on the safe side.
            offset, fitted = exponential_tail(evidence, top)
            scale = max(1, fitted * (1 + 1 / math.sqrt(top)))
            offset -= (scale - fitted) * (1 - math.log(top))
        fits.append((offset - scale * size, scale))
    return dict(zip(("joint_offsets", "joint_scales"), np.round(fits, 2).T.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["tunings", "tails"])
    parser.add_argument("banks", nargs="*", help="fit only these tunings")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()

    def store(part: str, fitted: dict) -> None:
        print(fitted, flush=True)
        if not arguments.quick:
            table = json.loads(TABLE.read_text(encoding="utf-8"))
            table[part] |= fitted
            text = re.sub(r"\n {3,}|\n  (?=[]}])", " ", json.dumps(table, indent=1))
            TABLE.write_text(text + "\n", encoding="utf-8")

    if arguments.part == "tunings":
        for name in arguments.banks or SOURCES:
            store("tunings", {name: fit_tuning(name, 2 if arguments.quick else 50)})
    else:
        for fit in (fit_tails, fit_joint):  # the workers of the second read what the first has stored
            store("tails", fit({6: 24} if arguments.quick else CLIPS))


if __name__ == "__main__":
    main()
