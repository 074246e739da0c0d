"""VB-EMD: the paper's variational detector, with the environment marginalised."""

import math
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int

from jaxvb.detectors.base import Detector, map_windows
from jaxvb.errors import InputError, check_limit
from jaxvb.inference.sigma_points import Normal
from jaxvb.inference.vb import variational
from jaxvb.inference.vb.elbo import ElboTerms, Gamma, elbo_terms, precision_posterior
from jaxvb.inference.vb.factored_model import FactoredModel, Layout
from jaxvb.inference.vb.gram import DiagonalGram
from jaxvb.model.channels.base import Parameters
from jaxvb.model.priors import Prior
from jaxvb.model.sampling import Dictionary
from jaxvb.model.scene import PRIOR_REACH, Scene
from jaxvb.model.signature import Signature
from jaxvb.numerics.checks import require, require_choice, require_count, require_positive
from jaxvb.numerics.planning import evaluate_now
from jaxvb.numerics.xla.phasor import power

MAX_ITERATIONS = 100_000
MAX_WORKING_BYTES = 2**34


class Identifiability(NamedTuple):
    """Remark 2: the curvature of J in ξ, in coordinates where the prior alone gives the identity.

    It holds x at q(x), so it overstates what one receiver can tell: there x can absorb any channel.
    """

    information: Float[Array, "... dimension dimension"]
    eigenvalues: Float[Array, "... dimension"]  # ascending
    condition_number: Float[Array, "..."]  # infinite where the information is not positive definite
    informed_directions: Int[Array, "..."]  # in which the window says at least as much as the prior
    identifiable: Bool[Array, "..."]  # whether that is so in every direction


class VbFit(NamedTuple):
    """The result of Algorithm 1. Each field has the windows' leading axes."""

    score: Float[Array, "..."]  # (84), in nats
    elbo: Float[Array, "..."]
    terms: ElboTerms
    elbo_history: Float[Array, "... iteration"]  # constant after `iterations`
    iterations: Int[Array, "..."]
    converged: Bool[Array, "..."]
    frequencies_hz: Float[Array, "... atom"]  # of the atoms, at the Doppler factor found
    coefficient_mean: Complex[Array, "... atom"]  # q(x), in the data's unit
    coefficient_std: Float[Array, "... atom"]
    atom_snr: Float[Array, "... atom"]  # |μ|²·G: each atom's coherent SNR, as a ratio
    precision: Gamma  # q(α), for x in units of the noise's standard deviation
    doppler: Float[Array, "..."]  # ν
    doppler_std: Float[Array, "..."]
    environment: Normal  # q(ξ), in standard normal coordinates
    parameters: Parameters  # the channel's, at the mean of q(ξ)
    identifiability: Identifiability


class VbEmd(Detector):
    """Algorithm 1, with the paper's defaults. The score is the ELBO less ln p(y | H₀), (84).

    Args:
        cued: keep only the atoms near the target's tones.
        tolerance: stop when the ELBO changes by less than this; 0 runs all `max_iterations`.
        a0, b0: the Gamma hyperprior (30), for x in units of the noise's standard deviation.
        marginalise_environment, sparse_prior: turn either off for the ablations of section 5.3.
        doppler_prior: "gaussian" has the variance of the target's prior, as in the paper; "exact" is that prior.
        gram: "auto" uses the diagonal of G only where that is accurate; or "diagonal", or "full".
        accelerate: take longer steps in α than (45), toward the same fixed points.
        oversampling: points to a DFT bin in the spectrum that the spline passes through.
    """

    name: ClassVar[str] = "vb-emd"
    iterative: ClassVar[bool] = True
    algorithm: variational.Algorithm = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    doppler_prior: str = eqx.field(static=True)
    gram: str = eqx.field(static=True)
    oversampling: float = eqx.field(static=True)

    def __init__(
        self,
        scene: Scene,
        *,
        cued: bool = False,
        max_iterations: int = 50,
        tolerance: float = 1e-4,
        a0: float = 1e-6,
        b0: float = 1e-6,
        kappa: float = 1.0,
        marginalise_environment: bool = True,
        sparse_prior: bool = True,
        doppler_prior: str = "gaussian",
        gram: str = "auto",
        accelerate: bool = False,
        oversampling: float = 8,
    ) -> None:
        require_count("max_iterations", max_iterations)
        check_limit("iterations", max_iterations, MAX_ITERATIONS, "lower max_iterations")
        require("tolerance", tolerance, lambda value: value >= 0, "zero or more")
        for option, value in (("a0", a0), ("b0", b0), ("kappa", kappa)):
            require_positive(option, value)
        require("oversampling", oversampling, lambda value: value >= 4, "4 or more")
        require_choice("doppler_prior", doppler_prior, ("gaussian", "exact"))
        self.scene, self.cued, self.doppler_prior = scene, cued, doppler_prior
        self.gram, self.oversampling = gram, oversampling
        self.algorithm = variational.Algorithm(
            max_iterations, tolerance, a0, b0, kappa, marginalise_environment, sparse_prior, accelerate
        )
        concrete = scene.concrete()
        deviations = max(PRIOR_REACH, math.sqrt(1 + scene.channel_dimension + kappa))
        prior = evaluate_now(_doppler_prior, concrete.target.doppler, doppler_prior)
        dictionary = _atoms_near_tones(concrete) if cued else scene.dictionary
        self.layout = Layout.choose(concrete, dictionary, gram, oversampling, 1.05 * prior.reach(deviations))
        check_limit("bytes for one window", self.working_bytes, MAX_WORKING_BYTES, "use fewer atoms or receivers")

    @property
    def options(self) -> dict[str, Any]:
        own = ("cued", "doppler_prior", "gram", "oversampling")
        return asdict(self.algorithm) | {option: getattr(self, option) for option in own}

    @property
    def working_bytes(self) -> int:
        layout, scene = self.layout, self.scene
        atoms, nodes = layout.dictionary.size, len(layout.nodes_hz)
        squares = (
            0 if isinstance(layout.gram, DiagonalGram) else 100 * atoms**2 + 32 * scene.channel_dimension * nodes**2
        )
        return squares + scene.receivers * (16 * layout.grid.size + 96 * atoms + 32 * scene.channel_dimension * nodes)

    @property
    def factorising_cost(self) -> float:
        atoms = 0 if isinstance(self.layout.gram, DiagonalGram) else self.layout.dictionary.size
        dimension = self.scene.channel_dimension
        # The Laplace step factorises two matrices together, so with a large ξ even one window is a costly batch.
        return max(3 * atoms**3, dimension**3) if dimension <= 50 else math.inf

    def prepare(self) -> FactoredModel:
        return FactoredModel(self.layout, self.scene, _doppler_prior(self.scene.target.doppler, self.doppler_prior))

    def score_window(self, prepared: FactoredModel, window: Inexact[Array, "receiver time"]) -> Float[Array, ""]:
        return variational.run(prepared, self.algorithm, prepared.table(window)).score_history[-1]

    def fit(self, windows: Inexact[ArrayLike, "... time"]) -> VbFit:
        """The posteriors and diagnostics behind `score`."""
        return map_windows(self, VbEmd._fit_window, windows, factorises=True)

    def _fit_window(self, model: FactoredModel, window: Inexact[Array, "receiver time"]) -> VbFit:
        run = variational.run(model, self.algorithm, model.table(window))
        posterior, prior = run.outcome.posterior, self.algorithm.precision_prior
        x, theta, xi = posterior.coefficients, posterior.doppler, posterior.environment
        noise_only = model.whitener.log_likelihood(window)
        doppler, slope = jax.value_and_grad(model.doppler)(theta.mean)
        return VbFit(
            score=run.score_history[-1],
            elbo=run.score_history[-1] + noise_only,
            terms=elbo_terms(posterior, prior, run.outcome.data_fit + noise_only),
            elbo_history=run.score_history + noise_only,
            iterations=run.iterations,
            converged=run.converged,
            frequencies_hz=self.layout.dictionary.frequencies_hz * (1 + doppler),
            coefficient_mean=(x.mean * model.coefficient_unit).joined(),
            coefficient_std=jnp.sqrt(x.variance) * model.coefficient_unit,
            atom_snr=power(x.mean) * run.outcome.gram_diagonal,
            precision=precision_posterior(posterior, prior),
            doppler=doppler,
            doppler_std=jnp.sum(jnp.abs(slope) * jnp.diag(theta.factor)),
            environment=xi,
            parameters=self.scene.channel_parameters(
                xi.mean if len(xi.mean) else jnp.zeros(self.scene.channel_dimension)
            ),
            identifiability=_identifiability(run.outcome.information),
        )


def _doppler_prior(prior: Prior, kind: str) -> Prior:
    return prior.matching_gaussian() if kind == "gaussian" and prior.dimension else prior


def _atoms_near_tones(scene: Scene) -> Dictionary:
    signature, atoms_hz = Signature.of_target(scene), scene.dictionary.frequencies_hz
    reaches_hz = signature.reaches_hz + 0.5 / scene.sampling.duration_s
    near = (np.abs(np.subtract.outer(atoms_hz, signature.lines_hz)) <= reaches_hz).any(1)
    if not near.any():
        raise InputError(f"No atom lies near the target's tones, {signature.lines_hz} Hz; widen the scene's band.")
    return Dictionary.of(atoms_hz[near])


def _identifiability(information: Float[Array, "dimension dimension"]) -> Identifiability:
    eigenvalues = jnp.linalg.eigvalsh(information) if len(information) else jnp.zeros(0)
    smallest, largest = (eigenvalues[0], eigenvalues[-1]) if len(information) else (1.0, 1.0)
    informed = jnp.sum(eigenvalues >= 2)
    condition = jnp.where(smallest > 0, largest / smallest, jnp.inf)
    return Identifiability(information, eigenvalues, condition, informed, informed == len(information))
