"""Scenes from TOML files, and the built-in ones."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from jaxvb.errors import InputError, suggest
from jaxvb.model.channels.arrivals import read_arrivals
from jaxvb.model.channels.base import Channel
from jaxvb.model.channels.multipath import Multipath
from jaxvb.model.channels.plane_wave import PlaneWave
from jaxvb.model.channels.waveguide import Waveguide
from jaxvb.model.geometry import read_geometry
from jaxvb.model.noise import Noise, ar1_noise, covariance_noise, white_noise
from jaxvb.model.noise_fit import estimate_noise, spectrum_noise
from jaxvb.model.priors import Gaussian, Prior, Uniform
from jaxvb.model.scene import Scene, make_scene
from jaxvb.model.target import Target
from jaxvb.numerics.checks import require_choice, require_instance
from jaxvb.runtime.settings import Settings, read_toml, validate

FORMAT_VERSION = 1
_BUILT_IN = Path(__file__).parent / "scenes"

# A table's keys are the arguments of the function that its `kind` names. `path` is relative to the scene file.
CHANNELS: dict[str, Callable[..., Channel]] = {
    "multipath": Multipath,
    "plane-wave": PlaneWave,
    "waveguide": Waveguide,
    "arrivals": read_arrivals,
}


def _read_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}); give an array of numbers saved with numpy.save.") from None


NOISES: dict[str, Callable[..., Noise]] = {
    "white": white_noise,
    "ar1": ar1_noise,
    "spectrum": spectrum_noise,
    "covariance": lambda path: covariance_noise(_read_array(path)),
    "estimate": lambda path: estimate_noise(_read_array(path)),
}

Number = Annotated[float, pydantic.Strict()]


class _Sampling(Settings):
    rate_hz: Number
    samples: int
    real: bool = False


class _Dictionary(Settings):
    band_hz: tuple[Number, Number] | None = None
    spacing_hz: Number | None = None
    frequencies_hz: list[Number] | None = None


class _Receivers(Settings):
    positions_m: list[tuple[Number, Number, Number]] | None = None
    depths_m: list[Number] | None = None
    geometry: str | None = None


class _SceneFile(Settings):
    format_version: Literal[1] = 1
    base: str | None = None
    mismatch: Number = 1.0
    sampling: _Sampling
    dictionary: _Dictionary
    receivers: _Receivers = _Receivers(depths_m=[0.0])
    channel: dict[str, Any] = {}
    noise: dict[str, Any] = {}
    target: dict[str, Any] = {}


# Setting a key drops these keys of the base scene, since they say the same thing another way.
_REPLACES = {
    "frequencies_hz": ("band_hz", "spacing_hz"),
    "band_hz": ("frequencies_hz",),
    "tones_hz": ("amplitudes",),
    "fundamental_hz": ("tones_hz", "amplitudes"),
    "doppler": ("tolerance_hz",),
    "tolerance_hz": ("doppler",),
    **dict.fromkeys(_Receivers.model_fields, tuple(_Receivers.model_fields)),
}


def built_in_scenes() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_scene(source: str | Path, *, mismatch: float | None = None) -> Scene:
    """A built-in scene (`paper`, `paper-array`) or a TOML file's. `mismatch` replaces the file's ρ."""
    require_instance("source", source, str | Path, "a built-in name or the path of a scene file")
    path = _BUILT_IN / f"{source}.toml" if source in built_in_scenes() else Path(source).expanduser()
    if not path.exists() and not path.suffix:
        raise InputError(
            f"'{source}' is neither a scene file nor a built-in scene; {suggest(str(source), built_in_scenes())}"
        )
    file = validate(_SceneFile, _read(path), source)
    try:
        scene = make_scene(
            **dict(file.sampling),
            **dict(file.dictionary),
            channel=_build_kind(CHANNELS, {"kind": "multipath"} | file.channel, "channel", path.parent),
            positions_m=_positions(file.receivers, path.parent),
            noise=_noise(file.noise, file.sampling.rate_hz, path.parent),
            target=_build(Target, file.target, "target", path.parent),
            mismatch=file.mismatch,
        )
        return scene if mismatch is None else scene.replace(mismatch=mismatch)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    """A file's tables, laid over those of the built-in scene that it names as `base`."""
    values = read_toml(path)
    if isinstance(version := values.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this release reads {FORMAT_VERSION}; upgrade jaxvb."
        )
    if "base" not in values:
        return values
    require_choice(f"{path}: base", values["base"], built_in_scenes())
    merged = _read(_BUILT_IN / f"{values['base']}.toml")
    for name, table in values.items():
        old = merged.get(name)
        if isinstance(table, dict) and isinstance(old, dict) and table.get("kind") in (None, old.get("kind")):
            dropped = {other for key in table for other in _REPLACES.get(key, ())}
            table = {key: value for key, value in old.items() if key not in dropped} | table
        merged[name] = table
    return merged


def _positions(table: _Receivers, folder: Path) -> Any:
    if len(table.model_fields_set) != 1:
        raise InputError(f"[receivers] needs exactly one of {', '.join(_Receivers.model_fields)}.")
    if table.geometry is not None:
        return read_geometry(folder / table.geometry)
    return table.positions_m or [(0.0, 0.0, depth_m) for depth_m in table.depths_m or ()]


def _noise(table: dict[str, Any], rate_hz: float, folder: Path) -> Noise:
    shared = ("receiver_correlation", "correlation_length_m")
    own = {"kind": "white"} | {key: value for key, value in table.items() if key not in shared}
    if own["kind"] == "spectrum":
        own["rate_hz"] = rate_hz
    noise = _build_kind(NOISES, own, "noise", folder, shared)
    if not table.keys() & shared:
        return noise
    matrix, length_m = (_value(table[key], f"noise.{key}") if key in table else None for key in shared)
    return noise.correlated(matrix, length_m=length_m)


def _build_kind(
    kinds: dict[str, Any], table: dict[str, Any], name: str, folder: Path, others: tuple[str, ...] = ()
) -> Any:
    require_choice(f"{name}.kind", table["kind"], list(kinds))
    arguments = {key: value for key, value in table.items() if key != "kind"}
    return _build(kinds[table["kind"]], arguments, name, folder, ("kind", *others))


def _build(builder: Any, table: dict[str, Any], name: str, folder: Path, others: tuple[str, ...] = ()) -> Any:
    """Call `builder` with a table's keys as its arguments."""
    signature = inspect.signature(builder.__init__ if inspect.isclass(builder) else builder)
    known = {key: value for key, value in signature.parameters.items() if key != "self" and key[0] != "_"}
    for key in table.keys() - known.keys():
        raise InputError(f"unknown key '{name}.{key}'; {suggest(key, [*known, *others])}")
    for key, parameter in known.items():
        if key not in table and parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
            raise InputError(f"the key '{name}.{key}' is missing; add it.")
    arguments = {
        key: folder / str(value) if key == "path" else _value(value, f"{name}.{key}") for key, value in table.items()
    }
    for key, value in arguments.items():
        if isinstance(value, Prior) and "Prior" not in str(known[key].annotation) + str(
            builder.__annotations__.get(key)
        ):
            raise InputError(f"{name}.{key} cannot be uncertain; give it as plain numbers.")
    try:
        return builder(**arguments)
    except InputError as error:
        raise InputError(f"in [{name}]: {error}") from None


def _value(value: Any, key: str) -> Any:
    """Numbers, or a prior: {mean, std} or {low, high}."""
    if isinstance(value, dict):
        if value.keys() not in ({"mean", "std"}, {"low", "high"}):
            raise InputError(f"{key} has the keys {', '.join(value)}; a prior takes mean and std, or low and high.")
        numbers = {part: _value(number, f"{key}.{part}") for part, number in value.items()}
        return Gaussian(**numbers) if "std" in value else Uniform(**numbers)
    if isinstance(value, list):
        return [_value(item, key) for item in value]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"{key} has the value {value!r}; give a number, with no quotes and no unit.")
    return value
