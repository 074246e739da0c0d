"""The scene: one validated, immutable description of the world that simulators and detectors share."""

import dataclasses
import hashlib
import inspect
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from jaxvb.errors import InputError, check_limit
from jaxvb.model.channels.base import POSITION_PARAMETERS, Channel, Parameters, check_response_shape
from jaxvb.model.channels.multipath import Multipath
from jaxvb.model.geometry import read_geometry
from jaxvb.model.noise import Noise, white_noise
from jaxvb.model.sampling import MAX_WINDOW_VALUES, Dictionary, Sampling
from jaxvb.model.target import Target
from jaxvb.model.whitening import Whitener, atoms
from jaxvb.numerics.checks import (
    float_array,
    is_traced,
    require,
    require_choice,
    require_instance,
    require_single,
)

MAX_RECEIVERS = 1024
MAX_DOPPLER = 0.2
PRIOR_REACH = 4.0  # standard deviations beyond which a prior counts as empty
_TARGET_KEYS = tuple(inspect.signature(Target.__init__).parameters)[1:]
_SHORTHANDS = ("depths_m", "geometry", *_TARGET_KEYS)  # the keys of a scene file that stand for a whole field


@dataclasses.dataclass(frozen=True, eq=False)
class _Original:
    """A scene as it was built. It rides along in the static part, so that it stays concrete in a trace."""

    scene: "Scene"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Original) and self.scene.fingerprint == other.scene.fingerprint

    def __hash__(self) -> int:
        return hash(self.scene.fingerprint)


class Scene(eqx.Module):
    """Sampling, dictionary, channel, receivers, noise and target. `make_scene` builds one from plain numbers.

    Sizes are static. Every physical quantity is a leaf, which `jax.grad` can reach.
    `mismatch` is the paper's ρ: it scales each environmental parameter's departure from its nominal value.
    """

    sampling: Sampling = eqx.field(static=True)
    dictionary: Dictionary = eqx.field(static=True)
    channel: Channel
    positions_m: Float[Array, "receiver 3"]
    noise: Noise
    target: Target
    mismatch: Float[Array, ""]
    _original: _Original | None = eqx.field(static=True, default=None, repr=False)

    def __post_init__(self) -> None:
        require_instance("channel", self.channel, Channel, "one such as Multipath(...) or FunctionChannel(...)")
        require_instance(
            "noise", self.noise, Noise, "a model such as white_noise(variance) or covariance_noise(matrix)"
        )
        require_instance("target", self.target, Target, "Target(tones_hz)")
        self.positions_m = float_array(self.positions_m, "positions_m")
        self.mismatch = float_array(self.mismatch, "mismatch")
        self._check_sizes()
        if not is_traced(self):
            with jax.ensure_compile_time_eval():
                self._check_values()
            self._original = None
            self._original = _Original(self.without_original())
        elif self._original is not None:
            self.channel = self.channel.sized_like(self._original.scene.channel)

    def _check_sizes(self) -> None:
        if self.positions_m.ndim != 2 or self.positions_m.shape[1] != 3 or not len(self.positions_m):
            raise InputError(f"positions_m has shape {self.positions_m.shape}; give one [x, y, z] for each receiver.")
        check_limit("receivers", self.receivers, MAX_RECEIVERS, "split the array")
        check_limit(
            "samples in a window, over all receivers,",
            self.receivers * self.sampling.samples,
            MAX_WINDOW_VALUES,
            "shorten the window or lower the rate",
        )

    def _check_values(self) -> None:
        require("positions_m", self.positions_m)
        require_single(mismatch=self.mismatch)
        require("mismatch", self.mismatch, lambda value: value >= 0, "zero or more")
        reach = self.doppler_reach
        require("The Doppler factor ν", reach, lambda value: value <= MAX_DOPPLER, f"within ±{MAX_DOPPLER}")
        reach = self.frequency_reach
        require(
            "The share of its frequency by which a tone can move",
            reach,
            lambda value: value < 1,
            "below 1: lower walk_hz_sqrt_s or drift_hz_s, or shorten the window",
        )
        nyquist_hz = self.sampling.rate_hz / 2
        below_nyquist = f"below the Nyquist frequency, {nyquist_hz:g} Hz: lower it or raise the rate"
        require("The band's top", self.dictionary.high_hz, lambda high: high < nyquist_hz, below_nyquist)
        require("tones_hz", self.target.tones_hz, lambda tones: tones * (1 + reach) < nyquist_hz, below_nyquist)
        positions_m = np.asarray(self.positions_m)
        self.noise.check(self.sampling, positions_m)
        frequencies_hz = np.append(self.dictionary.frequencies_hz, self.target.tones_hz)
        self.channel = self.channel.prepared(frequencies_hz, self.positions_m)
        self.channel.check(frequencies_hz, positions_m)

    def replace(self, **changes: Any) -> "Scene":
        """A validated copy with other values for some fields, or for some arguments of `make_scene`."""
        sampling_keys, dictionary_keys = ("rate_hz", "samples", "real"), ("band_hz", "spacing_hz", "frequencies_hz")
        fields = [field.name for field in dataclasses.fields(self) if field.repr]
        for key in changes:
            require_choice("A key of replace", key, [*fields, *sampling_keys, *dictionary_keys, *_SHORTHANDS])
        changes = _without_shorthands(changes, self.target)
        window, search = (
            {key: changes.pop(key) for key in keys if key in changes} for keys in (sampling_keys, dictionary_keys)
        )
        if window or search:
            old, sampling = self.dictionary, dataclasses.replace(changes.get("sampling", self.sampling), **window)
            kept: dict[str, Any] = dict.fromkeys(dictionary_keys)
            if old.listed_hz and not search:
                kept["frequencies_hz"] = old.listed_hz
            elif "frequencies_hz" not in search:
                kept["band_hz"] = (old.low_hz, old.high_hz)
                # The default spacing follows the window, and one that was chosen stays.
                if not old.listed_hz and old.spacing_hz != 1 / self.sampling.duration_s:
                    kept["spacing_hz"] = old.spacing_hz
            changes = {"dictionary": Dictionary.choose(sampling, **kept | search)} | changes | {"sampling": sampling}
        return dataclasses.replace(self, **changes)

    def concrete(self) -> "Scene":
        """This scene or, inside `jit`, the one that it came from. Array sizes are chosen from it."""
        if not is_traced(self):
            return self
        # Under `grad` alone, the values themselves are still at hand.
        plain = jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, self)
        if not is_traced(plain):
            return plain
        if self._original is None:
            raise InputError(
                "This scene was built from traced values, so the sizes of its grids are unknown. "
                "Build it outside the transformation, and change it inside with scene.replace or equinox.tree_at."
            )
        sizes = self._original.scene._sizes()
        for name, value in self._sizes().items():
            if value != sizes[name]:
                raise InputError(
                    f"This scene's {name} changed inside jit or vmap, where the sizes of its grids cannot follow. "
                    "Make that change outside the transformation."
                )
        return self._original.scene

    def _sizes(self) -> dict[str, Any]:
        return {
            "sampling": self.sampling,
            "dictionary": self.dictionary,
            "tones_hz": self.target.tones_hz,
            "number of receivers": self.receivers,
            "set of uncertain parameters": self.channel_slices(),
        }

    def without_original(self) -> "Scene":
        """A copy that forgets its first values, so that scenes of one shape share compiled code."""
        copy = object.__new__(Scene)
        for field in dataclasses.fields(self):
            object.__setattr__(copy, field.name, None if field.name == "_original" else getattr(self, field.name))
        return copy

    @cached_property
    def fingerprint(self) -> str:
        """A digest of every value in the scene, the same in each process and with or without x64."""
        digest = hashlib.sha256()
        sizes = (self.sampling.rate_hz, self.sampling.samples, self.sampling.real, *self.target.tones_hz)
        digest.update(np.append(self.dictionary.frequencies_hz, sizes).tobytes())
        for path, leaf in jax.tree.leaves_with_path(self):
            digest.update(jax.tree_util.keystr(path).encode())
            if eqx.is_array_like(leaf):
                digest.update(np.asarray(leaf, dtype=np.complex64).tobytes())
            else:
                digest.update(getattr(leaf, "__qualname__", type(leaf).__qualname__).encode())
        return digest.hexdigest()[:16]

    @property
    def receivers(self) -> int:
        return len(self.positions_m)

    @property
    def window_shape(self) -> tuple[int, ...]:
        """[time] for one receiver, and [receiver, time] for an array."""
        return (self.sampling.samples,) if self.receivers == 1 else (self.receivers, self.sampling.samples)

    @property
    def doppler_reach(self) -> float:
        """The largest |ν| that the target's prior allows."""
        return self.concrete().target.doppler.reach(PRIOR_REACH)

    @property
    def frequency_reach(self) -> float:
        """The share of its frequency by which Doppler, walk and drift together can move a tone."""
        return self.doppler_reach + self.concrete().target.wander_reach(self.sampling.duration_s, PRIOR_REACH)

    @property
    def channel_dimension(self) -> int:
        """The length of ξ: one standard normal variable for each uncertain number of the channel."""
        return sum(prior.dimension for prior in self.channel.priors().values())

    def channel_slices(self) -> dict[str, slice]:
        """Where each uncertain parameter sits in ξ."""
        priors = {name: prior for name, prior in self.channel.priors().items() if prior.dimension}
        ends = np.cumsum([prior.dimension for prior in priors.values()]).tolist()
        return {
            name: slice(end - prior.dimension, end) for (name, prior), end in zip(priors.items(), ends, strict=True)
        }

    def channel_parameters(self, standard: Float[Array, " dimension"]) -> Parameters:
        """The channel's parameters in their own units, from ξ in standard normal coordinates."""
        if np.shape(standard) != (self.channel_dimension,):
            raise InputError(
                f"The draw has shape {np.shape(standard)}; give one standard normal number for each of the "
                f"channel's {self.channel_dimension} uncertain ones, and use jax.vmap for several draws."
            )
        slices, parameters = self.channel_slices(), {}
        for name, prior in self.channel.priors().items():
            value = prior.nominal
            if name in slices:
                drawn = prior.from_standard(standard[slices[name]].reshape(prior.shape))
                value = drawn if name in POSITION_PARAMETERS else value + self.mismatch * (drawn - value)
            parameters[name] = value
        return parameters

    def response(
        self, standard: Float[Array, " dimension"], frequencies_hz: Float[ArrayLike, " frequency"]
    ) -> Complex[Array, "receiver frequency"]:
        """h(ξ, f). Zero `standard` is the nominal channel, and N(0, I) is the prior."""
        frequencies = jnp.atleast_1d(jnp.asarray(frequencies_hz, dtype=float))
        response = self.channel.response(self.channel_parameters(standard), frequencies, self.positions_m)
        check_response_shape(response, self.positions_m, frequencies)
        return response.astype(complex)

    def whitener(self) -> Whitener:
        return self.noise.whitener(self.sampling, self.positions_m)


def require_scene(scene: Any) -> None:
    require_instance("scene", scene, Scene, "a Scene, such as jaxvb.load_scene('paper')")


def forward_operator(
    scene: Scene, doppler: Float[ArrayLike, ""], standard: Float[Array, " dimension"]
) -> Complex[Array, "receiver time atom"]:
    """A(θ, ξ) of (5) as a dense array, for θ = `doppler` and ξ in standard normal coordinates.

    Time counts from the window's centre. Real samples are 2·Re(A·x).
    """
    frequencies_hz = scene.dictionary.frequencies_hz
    return scene.response(standard, frequencies_hz)[:, None] * atoms(scene.sampling, frequencies_hz, doppler).T[None]


def make_scene(
    *,
    rate_hz: float | None = None,
    samples: int | None = None,
    band_hz: Sequence[float] | None = None,
    spacing_hz: float | None = None,
    frequencies_hz: ArrayLike | Sequence[float] | None = None,
    real: bool | None = None,
    channel: Channel | None = None,
    positions_m: ArrayLike | Sequence[Sequence[float]] | None = None,
    depths_m: ArrayLike | Sequence[float] | None = None,
    geometry: str | Path | None = None,
    noise: Noise | None = None,
    target: Target | None = None,
    mismatch: float | None = None,
    base: str | None = None,
    **target_keys: Any,
) -> Scene:
    """A scene that searches `band_hz` with atoms `spacing_hz` apart (1 / duration), or `frequencies_hz`.

    Give the receivers as `positions_m`, as the `depths_m` of a vertical line, or as a `geometry` table. The
    arguments of `Target`, such as `tones_hz`, can stand in for `target`. What is left out comes from the built-in
    scene `base` or, without one, is complex samples, one receiver, no channel and white noise of unit variance.
    """
    search = {"band_hz": band_hz, "spacing_hz": spacing_hz, "frequencies_hz": frequencies_hz}
    window = {"rate_hz": rate_hz, "samples": samples, "real": real}
    world = {"channel": channel, "positions_m": positions_m, "noise": noise, "target": target, "mismatch": mismatch}
    given: dict[str, Any] = window | search | world | {"depths_m": depths_m, "geometry": geometry}
    for key in target_keys:
        require_choice("A key of make_scene", key, [*given, "base", *_TARGET_KEYS])
    given = {key: value for key, value in (given | target_keys).items() if value is not None}
    if base is not None:
        from jaxvb.model.scene_file import load_scene  # which builds its scenes with this function

        return load_scene(base).replace(**given)
    if rate_hz is None or samples is None:
        raise InputError("A scene needs rate_hz and samples; give both, or a built-in scene as base.")
    given = _without_shorthands(given, Target())
    sampling = Sampling(rate_hz, samples, False if real is None else real)
    return Scene(
        sampling,
        Dictionary.choose(sampling, band_hz, spacing_hz, frequencies_hz),
        Multipath() if channel is None else channel,
        float_array(given.get("positions_m", [[0.0, 0.0, 0.0]]), "positions_m"),
        white_noise() if noise is None else noise,
        given.get("target", Target()),
        float_array(given.get("mismatch", 1.0), "mismatch"),
    )


def _without_shorthands(values: dict[str, Any], target: Target) -> dict[str, Any]:
    """The values, with `positions_m` and a changed `target` in place of the keys that stand for those."""
    fields = {key: value for key, value in values.items() if key not in _SHORTHANDS}
    if len(receivers := [key for key in ("positions_m", "depths_m", "geometry") if key in values]) > 1:
        raise InputError(f"{' and '.join(receivers)} both place the receivers; give only one.")
    if "depths_m" in values:
        depths_m = jnp.ravel(float_array(values["depths_m"], "depths_m"))
        fields["positions_m"] = jnp.pad(depths_m[:, None], ((0, 0), (2, 0)))
    if "geometry" in values:
        require_instance("geometry", values["geometry"], str | Path, "a table's path, or else positions_m")
        fields["positions_m"] = read_geometry(values["geometry"])
    if changes := {key: value for key, value in values.items() if key in _TARGET_KEYS}:
        target = values.get("target", target)
        require_instance("target", target, Target, "Target(tones_hz)")
        kept = {field.name: getattr(target, field.name) for field in dataclasses.fields(target)}
        if changes.keys() & {"tones_hz", "fundamental_hz"}:
            del kept["tones_hz"], kept["amplitudes"]
        if "tolerance_hz" in changes:
            del kept["doppler"]
        fields["target"] = Target(**{key: value for key, value in kept.items() if key in _TARGET_KEYS} | changes)
    return fields
