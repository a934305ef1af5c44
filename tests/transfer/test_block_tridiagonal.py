import numpy as np
import pytest

from conjax.transfer.block_tridiagonal import factor_block_tridiagonal


@pytest.mark.parametrize("dim", [1, 3])
def test_the_factor_is_the_dense_cholesky_factor(dim):
    rng = np.random.default_rng(0)
    block_count = 5
    lower_blocks = rng.normal(size=(block_count - 1, dim, dim))
    square_roots = rng.normal(size=(block_count, dim, dim))
    diagonal_blocks = square_roots @ square_roots.mT + 10 * np.eye(dim)

    dense = np.zeros((block_count, dim, block_count, dim))
    for index, block in enumerate(diagonal_blocks):
        dense[index, :, index] = block
    for index, block in enumerate(lower_blocks):
        dense[index + 1, :, index] = block
        dense[index, :, index + 1] = block.T
    dense = dense.reshape(block_count * dim, -1)
    expected_inverse = np.linalg.inv(np.linalg.cholesky(dense))

    cholesky = factor_block_tridiagonal(diagonal_blocks, lower_blocks)
    np.testing.assert_allclose(cholesky.solve_lower(np.eye(len(dense))), expected_inverse, atol=1e-12)
    np.testing.assert_allclose(cholesky.solve_upper(np.eye(len(dense))), expected_inverse.T, atol=1e-12)
    assert cholesky.compute_log_determinant() == pytest.approx(np.log(np.linalg.det(dense)))
