"""One damped Newton step toward a mode, and the Laplace approximation there: (64), (65), (67), (68)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax.linalg import cholesky
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float

from jaxvb.inference.sigma_points import Normal

_LEAST_PRECISION = 0.25  # of the prior's: flatter than this counts as not positive definite


class LaplaceStep(NamedTuple):
    posterior: Normal
    information: Float[Array, "dimension dimension"]  # -∇²J at the start, before any loading


def laplace_step(
    log_likelihood: Callable[[Array], Float[Array, ""]],
    start: Float[Array, " dimension"],
    max_step: Float[ArrayLike, ""] = 1.0,
    backtracking: tuple[float, ...] = (1.0, 0.25, 0.0625),
) -> LaplaceStep:
    """Climb J(u) = log_likelihood(u) - |u|²/2 from `start`, in standard normal coordinates.

    No coordinate moves more than `max_step`. The step is then the first of the `backtracking` fractions
    that does not lower J, or none. The covariance comes from the Hessian at `start`, so repeating this
    converges to the Laplace approximation at a mode.
    """

    def objective(point: Array) -> Array:
        return log_likelihood(point) - jnp.sum(point**2) / 2

    value, gradient, information = _derivatives(objective, start)
    factor = _covariance_factor(information)
    step = jnp.sum(factor * jnp.sum(factor * gradient[:, None], axis=0)[None], axis=1)
    step = step * (max_step / jnp.maximum(jnp.abs(step).max(), max_step))
    if backtracking:
        fractions = jnp.array(backtracking)
        values = jax.lax.stop_gradient(jax.vmap(objective)(start[None] + fractions[:, None] * step[None]))
        # Near the mode the gain is below rounding, which must not stop the last steps.
        rounding = 16 * jnp.finfo(value.dtype).eps * jnp.abs(value)
        step = step * jnp.max(jnp.where(values >= value - rounding, fractions, 0.0))
    return LaplaceStep(Normal(start + step, factor), information)


def _derivatives(objective: Callable[[Array], Array], point: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient and minus the Hessian."""

    def slope(at: Array) -> tuple[Array, tuple[Array, Array]]:
        if len(at) == 1:  # forward mode needs no scatter
            value, gradient = jax.jvp(objective, (at,), (jnp.ones_like(at),))
            return gradient[None], (value, gradient[None])
        value, gradient = jax.value_and_grad(objective)(at)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(point)
    return value, gradient, -hessian


def _covariance_factor(information: Float[Array, "dimension dimension"]) -> Float[Array, "dimension dimension"]:
    """The lower Cholesky factor of (information + δI)⁻¹, with δ = 0 wherever that is safely positive definite."""
    if len(information) == 1:
        return jax.lax.rsqrt(jnp.where(information < _LEAST_PRECISION, 1.0, information))
    identity, diagonal = jnp.eye(len(information)), jnp.diag(information)
    # A strong signal's curvature buries the prior's in rounding, so the diagonal gets a relative margin.
    margin = identity * (64 * jnp.finfo(diagonal.dtype).eps * jnp.abs(diagonal))[None]
    # By Gershgorin's theorem this loading is always enough, and a small part of it usually is.
    enough = 1 + jnp.max(jnp.abs(information).sum(1) - jnp.abs(diagonal) - diagonal)
    shares = jnp.array([0.0, 1 / 32])
    trials = (information + margin / 2)[None] + (shares * enough - _LEAST_PRECISION)[:, None, None] * identity[None]
    works = jnp.isfinite(cholesky(jax.lax.stop_gradient(trials), symmetrize_input=False)[:, -1, -1])
    loaded = information + margin + jnp.min(jnp.where(works, shares, 1.0)) * enough * identity
    # Factoring in reverse order makes the inverse of the factor lower triangular.
    reversed_factor = jnp.linalg.cholesky(loaded[::-1, ::-1])
    return solve_triangular(reversed_factor, identity, lower=True).T[::-1, ::-1]
