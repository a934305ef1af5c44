import jax
import jax.numpy as jnp
import numpy as np
import pytest

import conjax

# mean(s^2) mean(s^-2) - 1 for the singular values 1 and 2.
LOSS_OF_DIAGONAL_1_2 = 2.5 * 0.625 - 1


@pytest.mark.usefixtures("forbid_rank_promotion")
def test_a_diagonal_matrix_gives_the_closed_form_value():
    assert conjax.conditioning_loss(jnp.diag(jnp.array([1.0, 2.0]))) == pytest.approx(LOSS_OF_DIAGONAL_1_2)


@pytest.mark.parametrize("scale", [1e-15, 1e15, 1j])
def test_the_loss_is_invariant_to_scale_and_phase(scale):
    assert conjax.conditioning_loss(scale * np.diag([1.0, 2.0])) == pytest.approx(LOSS_OF_DIAGONAL_1_2, 1e-4)


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@pytest.mark.parametrize("differentiate", [lambda function: function, jax.grad, jax.jacfwd, jax.hessian])
def test_the_value_and_derivatives_match_an_exact_matrix_inverse(shape, differentiate):
    def compute_reference_loss(matrix):
        gram = matrix @ matrix.T if shape[0] < shape[1] else matrix.T @ matrix
        return jnp.trace(gram) * jnp.trace(jnp.linalg.inv(gram)) / len(gram) ** 2 - 1

    matrix = np.eye(*shape) + 0.3 * np.random.default_rng(0).normal(size=shape)
    actual = jax.jit(differentiate(conjax.conditioning_loss))(matrix)
    expected = jax.jit(differentiate(compute_reference_loss))(matrix)
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
