"""A Hermitian eigendecomposition whose derivative stays finite on low-rank matrices."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxvb.numerics.products import matmul

Eigen = tuple[Float[Array, " size"], Complex[Array, "size size"]]


@jax.custom_jvp
def eigh(matrix: Complex[Array, "size size"]) -> Eigen:
    """Ascending eigenvalues, and eigenvectors as columns.

    Eigenvectors of equal eigenvalues are taken not to turn into each other. That is exact for any function
    that ignores the null space.
    """
    return tuple(jnp.linalg.eigh(matrix))


@eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Eigen, Eigen]:
    values, vectors = eigh(*primals)
    change = matmul(vectors.conj().T, matmul(tangents[0], vectors))
    gaps = values[None] - values[:, None]
    apart = jnp.abs(gaps) > 16 * jnp.finfo(gaps.dtype).eps * jnp.abs(values).max()
    return (values, vectors), (jnp.diag(change).real, matmul(vectors, change * (apart / jnp.where(apart, gaps, 1.0))))
