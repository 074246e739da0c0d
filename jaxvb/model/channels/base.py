"""The one interface between propagation and detection."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sized
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jaxvb.errors import InputError
from jaxvb.model.priors import Prior, as_prior
from jaxvb.numerics.checks import is_traced, require_instance

Parameters = dict[str, Array]

# Parameters with these names say where the source is. All others describe the ocean, and only those
# are scaled by a scene's mismatch.
POSITION_PARAMETERS = ("bearing_deg", "elevation_deg", "range_m", "source_depth_m")
_CHECKED_FREQUENCIES = 16


class Channel(eqx.Module):
    """A differentiable function from parameters and frequencies to a response at each receiver.

    Coordinates are metres east, north and down. Bearings run clockwise from north to the source.
    A delay τ is the factor exp(-2πj·f·τ). A gain or phase that all receivers share does not matter,
    so leave out the bulk travel time: the response is then smooth in frequency, and cheaper to use.
    """

    def priors(self) -> dict[str, Prior]:
        """The prior of each parameter: by default, every field that holds one."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Prior)}

    @abc.abstractmethod
    def response(
        self,
        parameters: Parameters,
        frequencies_hz: Float[Array, " frequency"],
        positions_m: Float[Array, "receiver 3"],
    ) -> Complex[Array, "receiver frequency"]: ...

    def prepared(self, frequencies_hz: np.ndarray, positions_m: Float[Array, "receiver 3"]) -> "Channel":
        """This channel with any internal sizes chosen for these frequencies. A scene calls it once."""
        return self

    def sized_like(self, other: "Channel") -> "Channel":
        """In place of `prepared` inside a transformation: this channel with the sizes of the one that it replaces."""
        return self

    def check(self, frequencies_hz: np.ndarray, positions_m: np.ndarray) -> None:
        """Raise `InputError` for frequencies or receivers that this channel cannot serve."""


def _as_priors(priors: Mapping[str, Prior | float]) -> dict[str, Prior]:
    require_instance("parameters", priors, Mapping, "the function first, and then a dict of numbers or priors")
    return {name: as_prior(prior) for name, prior in priors.items()}


class FunctionChannel(Channel):
    """A channel from a plain JAX function with the signature of `Channel.response`."""

    function: Callable[[Parameters, Array, Array], Array]
    parameters: dict[str, Prior] = eqx.field(converter=_as_priors)

    def priors(self) -> dict[str, Prior]:
        # Sorted, as JAX orders the keys whenever the channel passes through a transformation.
        return dict(sorted(self.parameters.items()))

    def response(
        self,
        parameters: Parameters,
        frequencies_hz: Float[Array, " frequency"],
        positions_m: Float[Array, "receiver 3"],
    ) -> Complex[Array, "receiver frequency"]:
        return self.function(parameters, frequencies_hz, positions_m)

    def check(self, frequencies_hz: np.ndarray, positions_m: np.ndarray) -> None:
        """Try the function once, so that a fault shows here and not as a score of 'no target'."""
        probes_hz = np.quantile(frequencies_hz, np.linspace(0, 1, _CHECKED_FREQUENCIES), method="nearest")
        try:
            response = self._try(probes_hz, positions_m)
        except Exception as error:  # it is the user's code, so anything may go wrong
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"The channel's function failed with {type(error).__name__}: {reason}. It "
                "must take (parameters, frequencies_hz, positions_m), and use jax.numpy in place of numpy."
            ) from error
        check_response_shape(response, positions_m, probes_hz)
        if is_traced(response):
            return
        broken = ~np.isfinite(response).all(0)
        if broken.any():
            raise InputError(
                f"The channel's response is not finite at {probes_hz[broken][0]:g} Hz; check its function and priors."
            )
        if not np.asarray(response).any():
            raise InputError("The channel's response is zero throughout the band; check its function and its scale.")

    @eqx.filter_jit
    def _try(self, frequencies_hz: Any, positions_m: Any) -> Array:
        # Off the nominal ocean, where a field that only fades about a mean of zero would vanish.
        draws = np.random.default_rng(0)
        parameters = {
            name: prior.from_standard(jnp.asarray(draws.uniform(-1, 1, prior.shape), dtype=float))
            for name, prior in self.priors().items()
        }
        return jnp.asarray(self.response(parameters, frequencies_hz, positions_m))


def check_response_shape(response: Array, positions_m: Sized, frequencies_hz: Sized) -> None:
    if response.shape != (shape := (len(positions_m), len(frequencies_hz))):
        raise InputError(
            f"The channel returned shape {response.shape}; it must return [receiver, frequency], here {shape}."
        )
