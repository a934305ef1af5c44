"""The penalty that keeps the matrix of a map away from singularity."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from conjax import states
from conjax.states import use_full_precision

# After n iterations from the identity, the Newton-Schulz iteration has inverted the eigenvalues above about
# 2^-n. These 15 cover a Gram matrix whose condition number is up to about 1e4, the square of 100.
_NEWTON_SCHULZ_ITERATIONS = 15


@use_full_precision
def conditioning_loss(matrix: ArrayLike) -> jax.Array:
    """Measures the dispersion of the singular values s of a matrix.

        mean(s^2) mean(s^-2) - 1

    Latent states occupy few directions of their space, so the other losses let H become singular in the
    remaining directions. This term prevents that. It does not depend on the scale of the matrix, and it
    saturates beyond a condition number of about 100.

    Args:
        matrix: a real or complex (rows, columns) matrix.

    Returns:
        A real scalar, which is 0 for any multiple of an orthogonal or unitary matrix.

    Raises:
        ValueError: if `matrix` is not two-dimensional.
    """
    matrix = states.promote_to_float32(jnp.asarray(matrix))
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have the shape (rows, columns), not {matrix.shape}")
    if matrix.shape[0] < matrix.shape[1]:
        matrix = matrix.T

    # The loss is scale-invariant, and rescaling keeps the Gram matrix from overflowing or underflowing.
    largest_entry = jax.lax.stop_gradient(jnp.abs(matrix).max())
    matrix = matrix / jnp.maximum(largest_entry, jnp.finfo(matrix.dtype).tiny)

    # The eigenvalues of the Gram matrix are s^2, so the traces of it and its inverse give both means.
    gram = matrix.conj().T @ matrix
    frobenius_norm = jnp.sqrt(states.compute_squared_magnitude(gram).sum())
    gram = gram / frobenius_norm
    inverse = _invert_by_newton_schulz(gram)
    trace_product = jnp.trace(gram) * jnp.trace(inverse)
    return trace_product.real / len(gram) ** 2 - 1


def _invert_by_newton_schulz(gram: jax.Array) -> jax.Array:
    """Inverts a positive definite matrix with eigenvalues of at most 1, using only matrix products.

    A LAPACK inverse would double the time of a training step on a CPU.
    """

    def refine_inverse(inverse: jax.Array, matrix: jax.Array) -> jax.Array:
        return 2 * inverse - inverse @ matrix @ inverse

    constant_gram = jax.lax.stop_gradient(gram)
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    inverse = jax.lax.fori_loop(
        0, _NEWTON_SCHULZ_ITERATIONS, lambda _, inverse: refine_inverse(inverse, constant_gram), identity
    )
    # Each iteration squares the error, so differentiating only two more gives the first three derivatives.
    inverse = refine_inverse(inverse, gram)
    return refine_inverse(inverse, gram)
