"""The settings of a search through recordings. They are the options of `jaxvb detect`."""

from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from jaxvb.recordings.files.names import check_pattern
from jaxvb.runtime.settings import Settings

DEFAULT_BAND_HZ = 10.0, 4000.0


def _rising(band: tuple[float, float]) -> tuple[float, float]:
    if band[0] >= band[1]:
        raise ValueError("give the low frequency first, and a higher one second")
    return band


Band = Annotated[tuple[float, float], AfterValidator(_rising)]


class Options(Settings):
    band_hz: Band | None = None
    false_alarms_per_hour: float = Field(0.1, gt=0, le=3600)
    detector: str = "evidence"
    single_window: bool = False  # score each window alone, as every detector but `evidence` always does
    cues_hz: tuple[float, ...] = ()
    cue_width_hz: float = Field(2.0, ge=0.5)
    cued: bool = False  # take the cues from the scene's target
    exclude_hz: tuple[Band, ...] = ()
    channels: tuple[PositiveInt, ...] = ()
    calibrate_on: tuple[Path, ...] = ()
    sensitivity_db: float | None = Field(None, gt=-400, lt=400)
    sound_speed_m_s: PositiveFloat = 1500.0
    rate_hz: PositiveFloat | None = None
    variable: str | None = None
    time_axis: Literal[0, 1] | None = None
    time_pattern: str | None = None
    utc_offset_h: float | None = Field(None, ge=-14, le=14)

    @property
    def tracks_before_detecting(self) -> bool:
        return self.detector == "evidence" and not self.single_window

    @pydantic.field_validator("cues_hz", "channels", "calibrate_on", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str | Path | int | float) else value

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.time_pattern is not None:
            check_pattern(self.time_pattern)
        if len(set(self.channels)) < len(self.channels):
            raise ValueError(f"channels = {self.channels} repeats a channel; give each once")
        return self
