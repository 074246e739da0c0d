"""A Hermitian eigendecomposition whose derivative stays finite on low-rank matrices."""

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Complex, Float

from jaxvb.numerics.products import matmul

Eigen = tuple[Float[Array, " size"], Complex[Array, "size size"]]

# The policy for any `jax.checkpoint` that returns eigenvectors. Computed again with other rounding, one can
# change its sign, and the gradient's would change with it.
KEEP_EIGENVECTORS = jax.checkpoint_policies.save_only_these_names("eigh")


@jax.custom_jvp
def eigh(matrix: Complex[Array, "size size"]) -> Eigen:
    """Ascending eigenvalues, and eigenvectors as columns.

    Eigenvectors of equal eigenvalues are taken not to turn into each other. That is exact for any function
    that ignores the null space.
    """
    return tuple(jnp.linalg.eigh(matrix))


@eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Eigen, Eigen]:
    values, vectors = (checkpoint_name(part, "eigh") for part in eigh(*primals))
    change = matmul(vectors.conj().T, matmul(tangents[0], vectors))
    gaps = values[None] - values[:, None]
    apart = jnp.abs(gaps) > 16 * jnp.finfo(gaps.dtype).eps * jnp.abs(values).max()
    return (values, vectors), (jnp.diag(change).real, matmul(vectors, change * (apart / jnp.where(apart, gaps, 1.0))))
