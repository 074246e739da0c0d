"""The one interface between propagation and detection."""

import abc
import dataclasses
from collections.abc import Callable, Mapping

import equinox as eqx
import numpy as np
from jaxtyping import Array, Complex, Float

from jaxvb.model.priors import Prior, as_prior

Parameters = dict[str, Array]

# Parameters with these names say where the source is. All others describe the ocean, and only those
# are scaled by a scene's mismatch.
POSITION_PARAMETERS = ("bearing_deg", "elevation_deg", "range_m", "source_depth_m")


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

    def check(self, frequencies_hz: np.ndarray, positions_m: np.ndarray) -> None:
        """Raise `InputError` for frequencies or receivers that this channel cannot serve."""


def _as_priors(priors: Mapping[str, Prior | float]) -> dict[str, Prior]:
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
