"""Cutting a stretch into overlapping segments, and what the analysis of one returns.

Segments lie on a grid from the stretch's first sample, and each is analysed from its own samples alone. So the
result cannot depend on files, blocks, workers or interruptions.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxvb.inference.tracking.tracks import Track
from jaxvb.runtime.output import replacing

SEGMENT_S = 512
OVERLAP_S = 64  # the longest coherence time, so that every such span lies whole in one segment
_SCALARS = ("start_s", "evidence", "coherence_s", "channel", "width_hz", "family", "harmonic")


@dataclass(frozen=True)
class Span:
    start_s: int
    stop_s: int

    @property
    def new_s(self) -> int:
        """Where the part that no earlier segment covers begins, from the start of this one."""
        return OVERLAP_S if self.start_s else 0


def segment_spans(duration_s: float) -> list[Span]:
    end_s = math.ceil(duration_s)
    starts = range(0, max(1, end_s - OVERLAP_S), SEGMENT_S - OVERLAP_S)
    return [Span(start, min(start + SEGMENT_S, end_s)) for start in starts]


@dataclass(frozen=True)
class Findings:
    tracks: list[Track]  # timed from the start of the segment
    margins: np.ndarray  # of each score over the threshold, for calibration
    fault_s: np.ndarray  # [channel, fault]: seconds of the new part
    analysed_s: float  # of the new part, in which any channel was usable
    picture: np.ndarray  # [row, column]: sums of whitened power, with their counts in the last column
    damaged: tuple[str, ...] = ()  # the paths of files with samples that did not decode

    def save(self, path: Path) -> None:
        tracks = self.tracks
        series = [
            np.vstack(
                [track.frequency_hz, track.snr_hz, track.power, *([] if track.direction is None else [track.direction])]
            )
            for track in tracks
        ]
        with replacing(path) as scratch:
            np.savez(
                scratch,
                scalars=np.array([[getattr(track, name) for name in _SCALARS] for track in tracks], float),
                lengths=np.array([len(track.frequency_hz) for track in tracks], int),
                series=np.hstack(series) if series else np.zeros((3, 0)),
                margins=self.margins,
                fault_s=self.fault_s,
                analysed_s=self.analysed_s,
                picture=self.picture,
                damaged=np.array(self.damaged, str),
            )

    @classmethod
    def load(cls, path: Path) -> "Findings":
        with np.load(path) as stored:
            series = np.split(stored["series"], np.cumsum(stored["lengths"])[:-1], axis=1)
            tracks = [
                Track(
                    int(start),
                    part[0],
                    part[1],
                    part[2],
                    evidence,
                    coherence_s,
                    int(channel),
                    width_hz,
                    int(family),
                    int(harmonic),
                    part[3:] if len(part) > 3 else None,
                )
                for (start, evidence, coherence_s, channel, width_hz, family, harmonic), part in zip(
                    stored["scalars"].tolist(), series, strict=False
                )
            ]
            analysed_s, damaged = float(stored["analysed_s"]), tuple(stored["damaged"].tolist())
            return cls(tracks, stored["margins"], stored["fault_s"], analysed_s, stored["picture"], damaged)
