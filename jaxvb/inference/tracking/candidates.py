"""One segment under search: its whitened sound, the paths that each bank proposes, and the lines found so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.ndimage import maximum_filter1d

from jaxvb.inference.tracking.banks import TUNINGS
from jaxvb.inference.tracking.checks import crowding
from jaxvb.inference.tracking.frames import Blocks, Framing
from jaxvb.inference.tracking.hypotheses import Hypothesis
from jaxvb.inference.tracking.paths import best_run, least_gain, trace_paths
from jaxvb.inference.tracking.presence import RUN_NATS, any_within, seconds_near
from jaxvb.inference.tracking.pulses import Pulses
from jaxvb.inference.tracking.tracks import NARROW_HZ, RESOLUTION_HZ, Track, around
from jaxvb.signal.bursts import BRIEF_S, energies, is_brief, without_bursts
from jaxvb.signal.spectra import BINS_PER_HZ
from jaxvb.signal.statistics import LOUD
from jaxvb.signal.streams import independent_streams, limit_peaks
from jaxvb.signal.whitening import Whitened

_HUMP = 1.5  # times the background: by chance, the floor is never that much higher
_SKIRT_BINS = 16  # in which the sidelobes of a line of 80 dB-Hz fall to the noise
CEILING = 30.0  # times the floor: a second this loud already passes, so more would only let an instant seem to last


@dataclass(frozen=True)
class Candidate:
    """One path of one bank. A comb has a line for each harmonic."""

    hypothesis: Hypothesis
    blocks: Blocks  # with the power as [block, line]
    times_s: Float[np.ndarray, " block"]
    frequency_hz: Float[np.ndarray, "block line"]
    gains: Float[np.ndarray, " block"]

    def part(self, start: int, stop: int) -> "Candidate":
        rows, lines = slice(start, stop), np.arange(self.frequency_hz.shape[1])[None]
        series = self.times_s, self.frequency_hz, self.gains
        return Candidate(self.hypothesis, self.blocks.along(rows, lines), *(values[rows] for values in series))

    @property
    def seconds(self) -> np.ndarray:
        length = self.hypothesis.band.seconds + 1
        return np.arange(length)[seconds_near(self.times_s, self.hypothesis.span_s / 2, length)]

    @property
    def fundamental_hz(self) -> float:
        """Of a comb, at its start."""
        return float(self.frequency_hz[0, 1] - self.frequency_hz[0, 0])

    def paths_hz(self, seconds: np.ndarray) -> Float[np.ndarray, "line second"]:
        top_hz = np.interp(seconds, self.times_s, self.frequency_hz[:, -1])
        return np.outer(self.frequency_hz[0] / self.frequency_hz[0, -1] if self.hypothesis.combs else 1, top_hz)

    def over(self, levels: Float[np.ndarray, "line second"]) -> "Candidate":
        """The same path, if the noise under it stands at these levels in its `seconds`."""
        at = (self.times_s - self.seconds[0]).astype(int)
        power = self.blocks.power / levels.take(at, axis=1, mode="clip").T
        return replace(self, blocks=self.blocks._replace(power=power))

    @cached_property
    def nats(self) -> Float[np.ndarray, "block line"]:
        """Each line's log factors."""
        return self.hypothesis.line_factors(TUNINGS[self.hypothesis.bank.name], self.blocks)[0]


class Segment:
    def __init__(self, whitened: Whitened, threshold: float, skipped: frozenset[str] = frozenset()) -> None:
        self.with_bursts = whitened.power
        whitened = whitened if "bursts" in skipped else without_bursts(whitened)
        self.whitened, self.threshold, self.skipped = whitened, threshold, skipped
        self.coverage = whitened.coverage[whitened.coverage.any(axis=1)]
        humps = whitened.broad_power.mean(axis=0) > _HUMP * whitened.power.mean(axis=0)
        self.streams, kept = independent_streams(limit_peaks(whitened, CEILING), whitened.coverage, humps)
        self.kept = np.repeat(kept, whitened.power.shape[1] // len(kept))
        self.pulses = Pulses(whitened)
        self.powers: dict[Framing, np.ndarray] = {}
        self.taken: np.ndarray = np.zeros(whitened.power.shape, bool)  # the cells that are explained, by lines or not
        self.tracks: list[Track] = []

    def line_factors(self, hypothesis: Hypothesis) -> tuple[np.ndarray, Blocks]:
        framing, kept = hypothesis.framing, self.kept.mean()
        if hypothesis.bank.width_hz:
            # The streams' floor follows wide lines, so these powers come from the spectra: each one for two frames.
            heard = self.whitened.broad_power[:, framing.low_hz * BINS_PER_HZ : framing.high_hz * BINS_PER_HZ]
            shares = (framing.shares(self.coverage).sum(axis=0) * kept).astype(np.float32)
            power = heard[np.arange(framing.count) // 2] * shares[:, None]
        else:
            if framing not in self.powers:
                self.powers[framing] = framing.power(self.streams)
            power = self.powers[framing]
            if len(self.streams) > 1:
                kept = hypothesis.band.at(self.kept, hypothesis.frequencies_hz[None])
        blocks = hypothesis.blocks(power, self.coverage)._replace(kept=kept)
        return hypothesis.line_factors(TUNINGS[hypothesis.bank.name], blocks)

    def odds(self, hypothesis: Hypothesis, factors: np.ndarray, births: np.ndarray) -> np.ndarray:
        return hypothesis.odds(TUNINGS[hypothesis.bank.name], hypothesis.point_factors(factors), births)

    def least(self, hypothesis: Hypothesis) -> float:
        """What a path must gain to pass."""
        return least_gain(hypothesis.tail.log_odds(self.threshold))

    def evidence(self, hypothesis: Hypothesis, gain: float) -> float:
        return self.threshold + (gain - self.least(hypothesis)) / hypothesis.tail.scale

    def candidates(self, hypothesis: Hypothesis, most: int, births: np.ndarray | None = None) -> list[Candidate]:
        """The `most` promising paths. For a comb, the cells that are taken count for nothing."""
        (factors, blocks), tuning = self.line_factors(hypothesis), TUNINGS[hypothesis.bank.name]
        if hypothesis.combs and self.taken.any():
            factors *= ~self.hidden(hypothesis)
        if hypothesis.combs and "crowding" not in self.skipped:
            factors -= crowding(factors, hypothesis.searched)
        odds = self.odds(hypothesis, factors, hypothesis.births[None] if births is None else births)
        found = []
        for path in trace_paths(odds, hypothesis.moves(tuning).bins, self.least(hypothesis), most):
            if hypothesis.combs:  # a path may step from the end of one run of fundamentals into the next
                runs = np.searchsorted(hypothesis.combs.run_edges, path.points, "right")
                if runs.min() < runs.max():
                    continue
            rows = slice(path.first_frame, path.first_frame + len(path.points))
            bins, frequency_hz = hypothesis.lines(path.points)
            if hypothesis.combs and bins.shape[1] < 2:
                continue
            cells = blocks.along(rows, bins)
            found.append(Candidate(hypothesis, cells, hypothesis.times_s[rows], frequency_hz, path.gains))
        return found

    def near(self, frequency_hz: np.ndarray, reach_hz: float) -> np.ndarray:
        reach = round(reach_hz * BINS_PER_HZ)
        bins = np.add.outer(self.whitened.grid.nearest_bin(frequency_hz), np.arange(-reach, reach + 1))
        return np.clip(bins, 0, self.taken.shape[1] - 1)

    def take(self, track: Track) -> None:
        """A line's cells, and a loud one's skirts as far as they fall."""
        reach = round(max(RESOLUTION_HZ, 1.2 * track.width_hz) * BINS_PER_HZ)
        sides, bins = [reach, reach], self.whitened.grid.nearest_bin(track.frequency_hz)
        if track.snr_hz.mean() > CEILING:
            near = around(self.whitened.broad_power, track.seconds, bins, furthest := 4 * reach + _SKIRT_BINS)
            # A line that jitters reaches its skirts only now and then. Noise is under 1.6 for this share of the time.
            profile = np.quantile(near, 0.8, axis=0)
            for side, skirt in enumerate((profile[furthest - reach :: -1], profile[furthest + reach :])):
                ended = (skirt < LOUD) | (skirt > 2 * np.minimum.accumulate(skirt))
                sides[side] += int(np.argmin(skirt[: ended.argmax() + 1 if ended.any() else None]))
        columns = np.clip(bins[:, None] + np.arange(-sides[0], sides[1] + 1), 0, self.taken.shape[1] - 1)
        self.taken[track.seconds[:, None], columns] = True

    def share_taken(self, seconds: np.ndarray, path_hz: np.ndarray) -> float:
        return float(self.taken[seconds, self.whitened.grid.nearest_bin(path_hz)].mean())

    def explained(self, candidate: Candidate) -> np.ndarray:
        """[block, line]: whether its frames' main lobe touches a cell that is taken."""
        seconds, hypothesis = candidate.seconds, candidate.hypothesis
        taken = self.taken[seconds[:, None], self.near(candidate.paths_hz(seconds), hypothesis.lobe_hz)].any(axis=-1)
        return any_within(taken.T, candidate.times_s - seconds[0], hypothesis.span_s / 2)

    def unexplained(self, candidate: Candidate) -> Iterator[Candidate]:
        """The runs of a single line's path that pass, without the cells that are taken."""
        least = self.least(candidate.hypothesis)
        length = len(self.taken)
        if self.share_taken(np.minimum(candidate.times_s.astype(int), length - 1), candidate.frequency_hz[:, 0]) == 1:
            return  # as most are, beside a loud line
        gains = np.where(self.explained(candidate)[:, 0], -least, candidate.gains)
        while (run := best_run(gains))[2] > least:
            yield replace(candidate, gains=gains.copy()).part(*run[:2])
            gains[run[0] : run[1]] = -least - run[2]

    def hidden(self, hypothesis: Hypothesis) -> np.ndarray:
        """The same for all of a bank's cells, as [block, bin]."""
        columns, blocks = self.taken.any(axis=0), np.zeros((len(hypothesis.times_s), self.taken.shape[1]), bool)
        blocks[:, columns] = any_within(self.taken[:, columns], hypothesis.times_s, hypothesis.span_s / 2)
        blocks = maximum_filter1d(blocks, 1 + 2 * round(hypothesis.lobe_hz * BINS_PER_HZ))
        return blocks.take(self.whitened.grid.nearest_bin(hypothesis.frequencies_hz), axis=1)

    def lasts(self, track: Track, wide: bool = False) -> bool:
        """Whether a track is more than a burst that was too faint, or too near another sound, to be turned down."""
        whitened, bins = self.whitened, self.near(track.frequency_hz, max(track.width_hz, RESOLUTION_HZ) / 2)
        # A few seconds may hold only a part of a line, so what passes by far there counts however brief it is.
        if whitened.sound_s < 2 * BRIEF_S and track.evidence > self.threshold + RUN_NATS:
            return True
        # The floor follows a wide or a very loud line in part. The background follows no hump under a faint one.
        followed = track.width_hz > NARROW_HZ or whitened.power[track.seconds[:, None], bins].max() > CEILING
        power, frames = whitened.broad_power if followed else whitened.power, track.seconds[:, None]
        energy = energies(whitened, power, np.broadcast_to(frames, bins.shape), bins).mean(axis=1)
        # A path from a loud burst runs on through the noise's peaks, which must not count as its length.
        energy = np.maximum(energy - (LOUD if energy.max() > 4 * LOUD else 1), 0)
        return "brief" in self.skipped or not is_brief(energy, wide, self.whitened.sound_s)

    def is_pulsed(self, track: Track, ratios: Sequence[float] = (1.0,)) -> bool:
        """Whether a source's lines, at these `ratios` to one track, are only the spectrum of pings or clicks."""
        # The floor has levelled a wide line, so any teeth beside it would seem as strong.
        if (
            "teeth" not in self.skipped
            and track.width_hz <= NARROW_HZ
            and self.pulses.are_teeth(track, np.array(ratios))
        ):
            return True
        return "instants" not in self.skipped and self.pulses.are_instants(track)
