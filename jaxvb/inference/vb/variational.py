"""Algorithm 1: coordinate ascent on the ELBO, for one window."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxvb.inference.laplace import laplace_step
from jaxvb.inference.sigma_points import Averaged, Normal, average_product, sigma_average
from jaxvb.inference.vb.elbo import Gamma, Posterior, complexity_cost, precision_posterior
from jaxvb.inference.vb.factored_model import FactoredModel, Table, Terms
from jaxvb.inference.vb.gram import Coefficients, Square
from jaxvb.numerics.xla.phasor import power
from jaxvb.numerics.xla.short_axis import short_sum
from jaxvb.numerics.xla.split import Split


@dataclass(frozen=True)
class Algorithm:
    """The settings of Algorithm 1."""

    max_iterations: int
    tolerance: float
    a0: float
    b0: float
    kappa: float
    marginalise_environment: bool
    sparse_prior: bool
    accelerate: bool

    @property
    def precision_prior(self) -> Gamma:
        return Gamma(self.a0, self.b0)


class State(NamedTuple):
    """What one iteration hands to the next."""

    precision: Float[Array, "#atom"]
    doppler: Normal
    environment: Normal
    channel: Terms  # h and its square, averaged over q(ξ)
    gram: Square  # G of (59)
    correlation: Split  # g of (60)


class Outcome(NamedTuple):
    """An iteration's result."""

    posterior: Posterior
    data_fit: Float[Array, ""]  # (73) less ln p(y | H₀)
    information: Float[Array, "dimension dimension"]  # of Remark 2
    gram_diagonal: Float[Array, " atom"]


class Run(NamedTuple):
    outcome: Outcome
    score_history: Float[Array, " iteration"]  # (84); constant after the last iteration
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


def run(model: FactoredModel, algorithm: Algorithm, table: Table) -> Run:
    """Iterate until the ELBO changes by less than the tolerance.

    The loop has a fixed length, so that it has a gradient. Only its record stops at convergence.
    """

    advance = jax.jit(partial(iterate, model, algorithm, table))  # traced once for its two uses

    @jax.checkpoint
    def step(carry: tuple, _: None) -> tuple[tuple, Array]:
        state, kept, previous, iterations, converged = carry
        state, outcome = advance(state)
        cost, constant = complexity_cost(outcome.posterior, algorithm.precision_prior)
        kept, level = jax.tree.map(
            lambda old, new: jnp.where(converged, old, new), (kept, previous), (outcome, outcome.data_fit - cost)
        )
        settled = converged | (jnp.abs(level - previous) < algorithm.tolerance)
        return (state, kept, level, iterations + ~converged, settled), level - constant

    state = initial_state(model, algorithm, table)
    shapes = advance.eval_shape(state)[1]
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    start = (state, blank, jnp.array(-jnp.inf), jnp.array(0), jnp.array(False))
    (_, outcome, _, iterations, converged), history = jax.lax.scan(step, start, length=algorithm.max_iterations)
    return Run(outcome, history, iterations, converged)


def initial_state(model: FactoredModel, algorithm: Algorithm, table: Table) -> State:
    """q(θ) and q(ξ) are their priors, and each coefficient's prior is as wide as its noise."""
    doppler = Normal.standard(model.doppler_prior.dimension)
    environment = Normal.standard(model.scene.channel_dimension * algorithm.marginalise_environment)
    spread = len(doppler.mean) + len(environment.mean) + algorithm.kappa
    atoms = sigma_average(lambda theta: model.atom_terms(table, theta), doppler, spread)
    channel, gram, correlation = _expectations(model, atoms, environment, spread)
    diagonal = model.gram.diagonal(gram)
    precision = diagonal + 1e-6 * diagonal.mean() if algorithm.sparse_prior else diagonal.mean(keepdims=True)
    return State(precision, doppler, environment, channel, gram, correlation)


def iterate(model: FactoredModel, algorithm: Algorithm, table: Table, state: State) -> tuple[State, Outcome]:
    """Lines 8 to 12 of Algorithm 1, then lines 5 to 7 for the next iteration."""
    doppler, environment, gram = state.doppler, state.environment, model.gram
    spread = len(doppler.mean) + len(environment.mean) + algorithm.kappa
    x = gram.posterior(state.gram, state.correlation, jnp.broadcast_to(state.precision, state.correlation.real.shape))

    def weights(terms: Terms, mean: Split) -> Terms:
        return terms[0] * mean[None], terms[1] * x.moment

    def fit(terms: Terms, against: Terms) -> Array:
        """-Q of (63), without its constant. It is linear in the atoms' terms and in the channel's."""
        matched = terms[0].real * against[0].real + terms[0].imag * against[0].imag
        return 2 * jnp.sum(matched) - gram.pair(terms[1], against[1])

    if len(doppler.mean):  # (62)
        expected = weights(state.channel, x.mean)
        doppler = laplace_step(
            lambda theta: fit(model.atom_terms(table, theta), expected),
            doppler.mean,
            model.max_doppler_step(doppler.mean),
            backtracking=(),
        ).posterior
    atoms = sigma_average(lambda theta: model.atom_terms(table, theta), doppler, spread)

    information = jnp.zeros((0, 0))
    if len(environment.mean):  # (66)
        observed = model.interpolate(weights(atoms.mean, x.mean.conj()), transpose=True)
        environment, information = laplace_step(lambda xi: fit(model.channel_terms(xi), observed), environment.mean)

    channel, expected_gram, correlation = _expectations(model, atoms, environment, spread)
    data_fit = fit((correlation, expected_gram), (x.mean, x.moment))
    posterior = Posterior(
        x, algorithm.precision_prior.rate + _pool(algorithm, power(x.mean) + x.variance), doppler, environment
    )
    precision = precision_posterior(posterior, algorithm.precision_prior).mean
    if algorithm.accelerate:
        precision = _further(algorithm, x, state.precision, precision)
    state = State(precision, doppler, environment, channel, expected_gram, correlation)
    return state, Outcome(posterior, data_fit, information, gram.diagonal(expected_gram))


def _expectations(
    model: FactoredModel, atoms: Averaged, environment: Normal, spread: float
) -> tuple[Terms, Square, Split]:
    """The channel's terms averaged over q(ξ), then G and g of (59) and (60)."""
    at_nodes = sigma_average(model.channel_terms, environment, spread)
    centre, mean = model.interpolate(at_nodes.centre), model.interpolate(at_nodes.mean)
    sums, squares = (Averaged(*pair) for pair in zip(*atoms, strict=True))
    correlation = jax.tree.map(short_sum, average_product(sums, Averaged(centre[0].conj(), mean[0].conj())))
    return mean, average_product(squares, Averaged(centre[1], mean[1])), correlation


def _pool(algorithm: Algorithm, values: Float[Array, " atom"]) -> Float[Array, "#atom"]:
    """Without the sparse prior, all atoms share one precision."""
    return values if algorithm.sparse_prior else values.sum(keepdims=True)


def _further(algorithm: Algorithm, x: Coefficients, old: Array, updated: Array) -> Float[Array, "#atom"]:
    """A longer step in E[α] than (45), with the same fixed points.

    (45) switches a noise atom off only linearly in the iterations. Minimising a convex bound on the cost
    with x integrated out does so geometrically. Both move α the same way; this takes whichever goes further.
    """
    prior = algorithm.precision_prior
    bound = jnp.sqrt(
        old * (prior.shape + _pool(algorithm, x.determined)) / (prior.rate + _pool(algorithm, power(x.mean)))
    )
    return jnp.where(updated > old, jnp.maximum(bound, updated), jnp.minimum(bound, updated))
