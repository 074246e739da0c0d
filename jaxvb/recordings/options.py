"""The settings of a search through recordings. They are the options of `jaxvb detect`."""

import os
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


def _sound_speed(speed_m_s: float) -> float:
    if not 300 <= speed_m_s <= 2000:
        raise ValueError("give it in metres a second, from 300 to 2000; sea water has about 1500")
    return speed_m_s


def _sensitivity(level_db: float) -> float:
    if level_db and not 20 <= abs(level_db) <= 300:
        raise ValueError("give it in dB re full scale per µPa, such as 176, or 0 for samples that are in µPa")
    return level_db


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
    sensitivity_db: Annotated[float, AfterValidator(_sensitivity)] | None = None
    sound_speed_m_s: Annotated[float, AfterValidator(_sound_speed)] = 1500.0
    rate_hz: PositiveFloat | None = None
    variable: str | None = None
    time_axis: Literal[0, 1] | None = None
    time_pattern: str | None = None
    utc_offset_h: float | None = Field(None, ge=-14, le=14)

    @property
    def tracks_before_detecting(self) -> bool:
        return self.detector in ("evidence", "track") and not self.single_window

    @pydantic.field_validator("cues_hz", "channels", "calibrate_on", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str | Path | int | float) else value

    @pydantic.field_validator("channels")
    @classmethod
    def _each_once(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(channels)) < len(channels):
            raise ValueError("give each channel once")
        return channels

    @pydantic.field_serializer("calibrate_on", when_used="json")
    def _as_text(self, paths: tuple[Path, ...]) -> list[str]:
        return [os.fsencode(path).decode(errors="backslashreplace") for path in paths]

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.time_pattern is not None:
            check_pattern(self.time_pattern)
        return self
