"""Priors, each written as a smooth map from standard normal variables.

Inference works on those variables. Every prior is then N(0, I) to it, and a Gaussian posterior never
puts mass outside a bounded prior's support.
"""

import abc
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.scipy.special import erf
from jaxtyping import Array, ArrayLike, Float

from jaxvb.errors import InputError
from jaxvb.numerics.checks import float_array, is_traced, require, require_instance

Numbers = ArrayLike | Sequence[float]


class Prior(eqx.Module):
    """The distribution of one named parameter, a scalar or a vector."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def from_standard(self, standard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """The parameter's value where the standard normal variables have these values."""

    @property
    def dimension(self) -> int:
        """How many standard normal variables it takes."""
        return math.prod(self.shape)

    @property
    def nominal(self) -> Float[Array, "*shape"]:
        return self.from_standard(jnp.zeros(self.shape))

    def matching_gaussian(self) -> "Gaussian":
        """The Gaussian with the mean and variance of this scalar prior."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(48)
        values, weights = jax.vmap(self.from_standard)(jnp.asarray(nodes, dtype=float)), weights / weights.sum()
        mean = jnp.sum(weights * values)
        return Gaussian(mean, jnp.sqrt(jnp.sum(weights * (values - mean) ** 2) + 1e-30))

    def reach(self, deviations: float) -> float:
        """The largest size of a concrete scalar parameter within this many standard deviations."""
        with jax.ensure_compile_time_eval():
            return max(abs(float(self.from_standard(float_array(sign * deviations)))) for sign in (-1, 1))

    def quadrature(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal nodes and their weights, spread to integrate over a scalar parameter."""
        return scipy.special.ndtri((np.arange(count) + 0.5) / count), np.full(count, 1 / count)


def _common_shape(**arrays: Array) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise InputError(f"In a prior, {shapes}; give them the same length.") from None


class Fixed(Prior):
    """A parameter that is known exactly."""

    value: Float[Array, "*shape"]

    def __init__(self, value: Numbers) -> None:
        self.value = float_array(value)
        require("A fixed parameter", self.value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def dimension(self) -> int:
        return 0

    def from_standard(self, standard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.value


class Gaussian(Prior):
    """Independent normal distributions."""

    mean: Float[Array, "*#shape"]
    std: Float[Array, "*#shape"]

    def __init__(self, mean: Numbers, std: Numbers) -> None:
        self.mean, self.std = float_array(mean, "A prior's mean"), float_array(std, "A prior's std")
        _common_shape(mean=self.mean, std=self.std)
        require("A prior's mean", self.mean)
        require("A prior's std", self.std, lambda std: std >= 0, "zero or more")

    @property
    def shape(self) -> tuple[int, ...]:
        return _common_shape(mean=self.mean, std=self.std)

    def from_standard(self, standard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.mean + self.std * standard

    def quadrature(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        # Even spacing keeps the tails resolved, which cells of equal probability would not.
        nodes = 8 * ((np.arange(count) + 0.5) / count - 0.5)
        return nodes, scipy.special.softmax(-(nodes**2) / 2)


class Uniform(Prior):
    """Independent uniform distributions between two bounds."""

    low: Float[Array, "*#shape"]
    high: Float[Array, "*#shape"]

    def __init__(self, low: Numbers, high: Numbers) -> None:
        self.low, self.high = float_array(low, "A prior's low"), float_array(high, "A prior's high")
        _common_shape(low=self.low, high=self.high)
        if not is_traced(self):
            width = np.asarray(self.high) - np.asarray(self.low)
            require("A prior's high - low", width, lambda width: width >= 0, "zero or more")

    @property
    def shape(self) -> tuple[int, ...]:
        return _common_shape(low=self.low, high=self.high)

    def from_standard(self, standard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return (self.high + self.low) / 2 + (self.high - self.low) / 2 * erf(standard / math.sqrt(2))


class Transformed(Prior):
    """Any other prior: a JAX function of a simpler one, such as `jnp.exp` or a Cholesky factor's product."""

    base: Prior
    function: Callable[[Array], Array]

    def __check_init__(self) -> None:
        require_instance("The base of Transformed", self.base, Prior, "a prior first, and then a function of it")
        require_instance("The function of Transformed", self.function, Callable, "a JAX function of one array")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def dimension(self) -> int:
        return self.base.dimension

    def from_standard(self, standard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.function(self.base.from_standard(standard))

    def quadrature(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.base.quadrature(count)


def as_prior(value: Prior | Numbers) -> Prior:
    """Plain numbers stand for a parameter that is known exactly."""
    return value if isinstance(value, Prior) else Fixed(value)
