"""The hypotheses that the tracker weighs: a line, a wide line or a comb, at each coherence time.

What is chosen stands here. What is fitted stands in `fitted.json`, which `experiments/fit_tracking.py` writes.
"""

import json
import math
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from jaxvb.numerics.arrays import Array

LOWEST_FUNDAMENTAL_HZ = 2.9  # so that a comb at 3 Hz may wander
USUAL_LIFE_S = 64  # a bank's strength is that of a line that just passes in this time
_LONGEST_TAPERED_S = 8


@dataclass(frozen=True)
class Bank:
    name: str
    share: float  # of the false alarms: the prior probability of this kind of source
    coherence_s: int
    orders: tuple[int, ...] = ()  # for a comb, the numbers of harmonics that it may have
    block_s: float = 0  # frames add their powers for this long, in which each line keeps its strength and its bin
    width_hz: float = 0  # of a wide line
    oversampling: int = 2  # bins in 1 / coherence_s

    @property
    def unequal(self) -> bool:
        """A few harmonics are sought as equal ones, since so few gain little from being weighed apart."""
        return max(self.orders, default=0) > 4

    @property
    def tapered(self) -> bool:
        """Short frames overlap by half under a sine taper, which suits a wandering phase. Long ones are plain."""
        return self.coherence_s <= _LONGEST_TAPERED_S


BANKS = (
    Bank("line-1", 0.02, 1),
    Bank("line-2", 0.2, 2),
    Bank("line-6", 0.2, 6),
    Bank("line-16", 0.02, 16),
    Bank("line-64", 0.08, 64, oversampling=3),
    Bank("wide-3", 0.01, 1, block_s=2, width_hz=3),
    Bank("wide-8", 0.005, 1, block_s=2, width_hz=8),
    Bank("wide-24", 0.005, 1, block_s=2, width_hz=24),
    Bank("four-3", 0.07, 3, (4,)),
    Bank("four-64", 0.07, 64, (4,), oversampling=3),
    Bank("comb-1", 0.03, 1, (16, 64), block_s=2, oversampling=1),
    Bank("comb-4", 0.1, 4, (16, 64), block_s=4, oversampling=1),
    Bank("comb-3", 0.07, 3, (16, 64, 256), block_s=16),
    Bank("comb-16", 0.09, 16, (4, 16, 64)),
    Bank("comb-64", 0.03, 64, (8, 32)),
)


class Tuning(NamedTuple):
    """What a bank expects of its source. Gradients reach each of these."""

    nats: Array  # that one line adds in a block, on average
    wander_bins: Array  # from block to block, at the top harmonic
    presence: Array = 1.0  # the chance that a comb has a given harmonic
    louder: Array = 0.0  # the odds that a harmonic is `LOUDER` times stronger still, and then again


LOUDER = 4.0

_FITTED = json.loads(files(__package__).joinpath("fitted.json").read_text(encoding="utf-8"))
TUNINGS = {name: Tuning(*np.array(Tuning(**values), np.float32)) for name, values in _FITTED["tunings"].items()}
# A wide line is sought at twice the background, the least that can count. Each of its looks then adds 1 - ln 2 nats,
# and it may move by a quarter of its width.
TUNINGS |= {
    bank.name: Tuning(*np.array([bank.width_hz * bank.block_s * (1 - math.log(2)), 0.75, 1, 0], np.float32))
    for bank in BANKS
    if bank.width_hz
}


@dataclass(frozen=True)
class Tail:
    """Turns a bank's log odds into evidence: noise makes exp(-evidence) such lines an hour in each Hz searched."""

    offset: float
    scale: float

    @classmethod
    def of(cls, name: str, share: float, duration_s: float) -> "Tail":
        """Each bank's odds are a likelihood ratio, so its own tail has the slope 1. Banks often share a false
        alarm, and a short clip leaves noise less time, so one more fit joins them at each duration."""
        tails, at = _FITTED["tails"], math.log(duration_s)
        own, offset, scale = (
            float(np.interp(at, np.log(tails["durations_s"]), values))
            for values in (tails["offsets"][name], tails["joint_offsets"], tails["joint_scales"])
        )
        return cls(own - math.log(share) + offset, scale)

    def evidence(self, log_odds: Array) -> Array:
        return (log_odds - self.offset) / self.scale

    def log_odds(self, evidence: float) -> float:
        return self.offset + self.scale * evidence
