"""Sound that holds no line, for counting false alarms: weather, pings, clicks, narrow bursts and striations.

Each function draws its own settings from `generator` and returns float32 samples of one hydrophone. All but
`changing_noise` give only their own sound, to be added to a `background` that sets their level. By default that
is white noise of unit variance. Hours of sparse events are cheapest on the host, so this is NumPy.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.signal
from jaxtyping import Float

from jaxvb.errors import check_limit
from jaxvb.numerics.checks import require, require_choice

Samples = Float[np.ndarray, " time"]

MAX_SAMPLES = 2**28
_LOWEST_RATE_HZ = 256  # leaves room for a burst, and the band around it that sets its level
_BAND = (0.05, 0.39)  # of the rate, for pings and bursts: about 100 to 800 Hz at 2048 Hz
_GAIN_STEP = 256  # samples for which a slow gain is held
_MAX_PING_DUTY = 0.2  # pings that filled their period would be a true line


def _count(seconds: float, rate_hz: float) -> int:
    require("seconds", seconds, lambda value: value >= 1, "1 or more")
    require("rate_hz", rate_hz, lambda value: value >= _LOWEST_RATE_HZ, f"{_LOWEST_RATE_HZ} or more")
    check_limit("samples of sound", seconds * rate_hz, MAX_SAMPLES, "make it in parts")
    return round(seconds * rate_hz)


def _log_uniform(generator: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** generator.random()


def changing_noise(generator: np.random.Generator, seconds: float, rate_hz: float) -> Samples:
    """Noise whose level and colour drift and jump, with stray clicks, breaking waves and dropouts."""
    count = _count(seconds, rate_hz)
    knots_s = np.arange(-(-count // _GAIN_STEP)) * _GAIN_STEP / rate_hz

    def slow_db(spread_db: float, scale_s: float) -> np.ndarray:
        values = generator.normal(0, spread_db, int(seconds / scale_s) + 2)
        return np.interp(knots_s, np.arange(len(values)) * scale_s, values)

    def part(gain_db: np.ndarray, *filter_: np.typing.ArrayLike) -> Samples:
        noise = generator.standard_normal(len(knots_s) * _GAIN_STEP, np.float32)
        if filter_:
            noise = scipy.signal.lfilter(*(np.asarray(taps, np.float32) for taps in filter_), noise)
        noise.reshape(-1, _GAIN_STEP)[:] *= 10 ** (gain_db[:, None].astype(np.float32) / 20)
        return noise[:count]

    def starts(every_s: float) -> np.ndarray:
        return generator.integers(count, size=generator.poisson(seconds / every_s))

    waves_db = sum(
        generator.uniform(5, 25) * np.exp(-np.abs(knots_s - start / rate_hz) / generator.uniform(0.3, 3))
        for start in starts(60)
    )
    # At 2048 Hz, a hump 80 Hz wide that starts between 150 and 600 Hz.
    hump = scipy.signal.butter(1, generator.uniform(0.15, 0.6) + np.array([0, 0.08]), "bandpass")
    samples = part(slow_db(4, 120))
    samples += part(slow_db(6, 40), [1.0], [1.0, -0.95])
    samples += part(slow_db(8, 60) + waves_db, *hump)
    for start in starts(300):
        samples[start : start + round(200 * rate_hz)] *= 10 ** (generator.uniform(-15, 15) / 20)
    strays = generator.integers(count, size=int(seconds * generator.uniform(0, 3)))
    samples[strays] += generator.choice([-1, 1], len(strays)) * generator.lognormal(4, 1, len(strays))
    for start in starts(200):
        samples[start : start + int(rate_hz * _log_uniform(generator, 0.03, 30))] = 0
    return samples


def _density(background: Samples | None, rate_hz: float, time_s: float, frequency_hz: float) -> float:
    """The background's one-sided density, over 4 s and 20 Hz."""
    if background is None:
        return 2 / rate_hz
    start = max(0, round((time_s - 2) * rate_hz))
    piece = background[start : start + round(4 * rate_hz)]
    taper = np.sin(np.pi * np.arange(len(piece), dtype=np.float32) / len(piece))
    near = np.abs(scipy.fft.rfftfreq(len(piece), 1 / rate_hz) - frequency_hz) < 10
    return float(4 * np.square(np.abs(scipy.fft.rfft(piece * taper)[near])).mean() / (len(piece) * rate_hz))


def _pulse_train(
    generator: np.random.Generator,
    seconds: float,
    rate_hz: float,
    background: Samples | None,
    *,
    waveform: Callable[[np.ndarray], np.ndarray],
    length_s: float,
    period_s: float,
    centre_hz: float,
) -> Samples:
    """`waveform` of the time from each pulse's centre, under a Hann taper.

    A pulse's energy is 3 to 50 dB over the background's usual density: from too faint to see alone to very loud.
    Half of all trains keep exact time, so that their spectrum is a comb. The others jitter by up to 2% of a period.
    """
    count = _count(seconds, rate_hz)
    centres_s = np.arange(generator.uniform(0, min(period_s, seconds)), seconds, period_s)
    if generator.random() < 0.5:
        centres_s += generator.uniform(-1, 1, len(centres_s)) * period_s * _log_uniform(generator, 1e-4, 0.02)
    reach = math.ceil(length_s * rate_hz / 2) + 1
    indices = np.round(centres_s * rate_hz).astype(int)[:, None] + np.arange(-reach, reach + 1)
    lags_s = (indices / rate_hz - centres_s[:, None]).astype(np.float32)
    pulses = waveform(lags_s) * np.square(np.cos(np.pi * np.clip(lags_s / length_s, -0.5, 0.5)))
    density = np.median([_density(background, rate_hz, at_s, centre_hz) for at_s in np.linspace(0, seconds, 15)])
    energy = density * 10 ** (generator.uniform(3, 50) / 10)
    pulses *= math.sqrt(energy * rate_hz / np.square(pulses).sum(1).mean())
    samples, inside = np.zeros(count, np.float32), (indices >= 0) & (indices < count)
    samples[indices[inside]] = pulses[inside]
    return samples


def pings(generator: np.random.Generator, seconds: float, rate_hz: float, background: Samples | None = None) -> Samples:
    """An echo sounder: pings of 5 to 300 ms, of one frequency or chirped, every 0.3 to 10 s."""
    period_s = _log_uniform(generator, 0.3, 10)
    length_s = _log_uniform(generator, 0.005, min(0.3, _MAX_PING_DUTY * period_s))
    centre_hz = rate_hz * generator.uniform(*_BAND)
    sweep_hz = rate_hz * _BAND[0] * generator.uniform(-2, 2) * int(generator.integers(2))

    def ping(lags_s: np.ndarray) -> np.ndarray:
        return np.cos(2 * np.pi * lags_s * (centre_hz + sweep_hz * lags_s / (2 * length_s)))

    return _pulse_train(
        generator,
        seconds,
        rate_hz,
        background,
        waveform=ping,
        length_s=length_s,
        period_s=period_s,
        centre_hz=centre_hz,
    )


def clicks(
    generator: np.random.Generator, seconds: float, rate_hz: float, background: Samples | None = None
) -> Samples:
    """Regular clicks that fill the band, from one in 2 s to 5 a second."""
    return _pulse_train(
        generator,
        seconds,
        rate_hz,
        background,
        waveform=lambda lags_s: np.sinc(0.85 * rate_hz * lags_s),
        length_s=24 / rate_hz,
        period_s=_log_uniform(generator, 0.2, 2),
        centre_hz=rate_hz / 4,
    )


def bursts(
    generator: np.random.Generator, seconds: float, rate_hz: float, background: Samples | None = None
) -> Samples:
    """30 to 300 an hour of noise 1 to 8 Hz wide and 0.3 to 2.5 s long, peaking 5 to 35 dB over the density there."""
    samples = np.zeros(_count(seconds, rate_hz), np.float32)
    for start in generator.integers(len(samples), size=generator.poisson(seconds / _log_uniform(generator, 12, 120))):
        width_hz, length_s = generator.uniform(1, 8), generator.uniform(0.3, 2.5)
        centre_hz, length = rate_hz * generator.uniform(*_BAND), round(length_s * rate_hz)
        density = _density(background, rate_hz, start / rate_hz + length_s / 2, centre_hz)
        # Cut from a longer period, whose bins are fine enough to fill the narrowest band.
        size = scipy.fft.next_fast_len(round(4 * rate_hz), real=True)
        inside = np.abs(scipy.fft.rfftfreq(size, 1 / rate_hz) - centre_hz) < width_hz / 2
        spectrum = np.zeros(len(inside), complex)
        spectrum[inside] = generator.standard_normal(2 * inside.sum()).view(complex)
        scale = math.sqrt(density * 10 ** (generator.uniform(5, 35) / 10) * rate_hz * size) / 2
        burst = scale * scipy.fft.irfft(spectrum, size)[:length] * np.sin(np.pi * np.arange(length) / length)
        samples[start : start + length] += burst[: len(samples) - start]
    return samples


def striations(
    generator: np.random.Generator, seconds: float, rate_hz: float, background: Samples | None = None
) -> Samples:
    """A broadband source that passes every 20 minutes or so, heard by two paths that interfere.

    At its closest it is 0 to 20 dB over the background in mid band, and its stripes are 15 to 80 Hz apart. They
    spread in proportion to the range, as in a waveguide whose invariant is 1.
    """
    count, hop = _count(seconds, rate_hz), scipy.fft.next_fast_len(round(rate_hz / 2), real=True)
    frames = count // hop + 2
    frequencies_hz = scipy.fft.rfftfreq(2 * hop, 1 / rate_hz).astype(np.float32)
    taper = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    blocks = np.zeros((frames + 1, hop), np.float32)
    for closest_s in generator.uniform(0, seconds, math.ceil(seconds / 1200)):
        # The time from the closest approach, in units of the time to travel the closest range.
        along = (np.arange(frames) * hop / rate_hz - closest_s) / generator.uniform(20, 100)
        heard = np.flatnonzero(np.abs(along) < 4)
        ranges = np.hypot(1, along[heard, None]).astype(np.float32)
        fades = np.cos(np.pi * along[heard, None] / 8).astype(np.float32) / ranges
        stripes = np.cos(2 * np.pi * frequencies_hz / (generator.uniform(15, 80) * ranges))
        density = _density(background, rate_hz, closest_s, rate_hz / 4) * 10 ** (generator.uniform(0, 20) / 10)
        sizes = math.sqrt(density * rate_hz * hop / 2) * fades * np.sqrt(1 - generator.uniform(0.5, 1) * stripes)
        spectra = generator.standard_normal((len(heard), 2 * hop + 2), np.float32).view(np.complex64) * sizes
        pieces = scipy.fft.irfft(spectra) * taper
        blocks[heard] += pieces[:, :hop]
        blocks[heard + 1] += pieces[:, hop:]
    return blocks.ravel()[hop : hop + count]


INTERFERENCE = {"pings": pings, "clicks": clicks, "bursts": bursts, "striations": striations}


class Soundscape(NamedTuple):
    samples: Samples
    kinds: tuple[str, ...]  # of INTERFERENCE


def mixed_noise(
    generator: np.random.Generator, seconds: float, rate_hz: float, kinds: Collection[str] | None = None
) -> Soundscape:
    """Changing noise with these `kinds` of interference. By default, each is there with a chance of one half."""
    if kinds is None:
        kinds = [kind for kind in INTERFERENCE if generator.random() < 0.5]
    for kind in kinds:
        require_choice("A kind of interference", kind, INTERFERENCE)
    background = changing_noise(generator, seconds, rate_hz)
    samples = background.copy()
    for kind in kinds:
        samples += INTERFERENCE[kind](generator, seconds, rate_hz, background)
    samples[background == 0] = 0  # a dropout is the recorder's, and silences everything
    return Soundscape(samples, tuple(kinds))
