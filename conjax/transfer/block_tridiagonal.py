"""The Cholesky factorization of a block tridiagonal matrix, in time linear in the number of blocks."""

from typing import NamedTuple

import numpy as np
from scipy import linalg


class BandedCholesky(NamedTuple):
    """The lower triangular factor L of a matrix `L @ L.T`, in LAPACK's lower band storage."""

    bands: np.ndarray

    def solve_lower(self, right_hand_side: np.ndarray) -> np.ndarray:
        """Returns `inverse(L) @ right_hand_side`, for a right-hand side of shape (size, columns)."""
        solution, _ = linalg.lapack.dtbtrs(self.bands, right_hand_side, "L", "N")
        return solution

    def solve_upper(self, right_hand_side: np.ndarray) -> np.ndarray:
        """Returns `inverse(L.T) @ right_hand_side`, for a right-hand side of shape (size, columns)."""
        solution, _ = linalg.lapack.dtbtrs(self.bands, right_hand_side, "L", "T")
        return solution

    def compute_log_determinant(self) -> float:
        """Returns the logarithm of the determinant of `L @ L.T`."""
        diagonal = self.bands[0]
        return 2 * np.log(diagonal).sum()


def factor_block_tridiagonal(diagonal_blocks: np.ndarray, lower_blocks: np.ndarray) -> BandedCholesky:
    """Factors a symmetric positive definite block tridiagonal matrix.

    Args:
        diagonal_blocks: (block_count, dim, dim). Entry t is the block in block row t and block column t.
        lower_blocks: (block_count - 1, dim, dim). Entry t is the block in block row t + 1 and block column t.

    Returns:
        The Cholesky factor of the matrix, whose size is `block_count * dim`.

    Raises:
        numpy.linalg.LinAlgError: If the matrix is not positive definite.
    """
    block_count, dim, _ = diagonal_blocks.shape
    band_count = 2 * dim

    # Each block column from the diagonal down. The outer bands reach into a third block, which is zero.
    block_columns = np.zeros((block_count, 3 * dim, dim))
    block_columns[:, :dim] = diagonal_blocks
    block_columns[:-1, dim : 2 * dim] = lower_blocks

    # Band k of column j is the entry k rows below the diagonal.
    column_indices = np.arange(dim)
    row_indices = np.arange(band_count)[:, None] + column_indices
    bands_by_block = block_columns[:, row_indices, column_indices]
    bands = bands_by_block.transpose(1, 0, 2).reshape(band_count, -1)
    return BandedCholesky(linalg.cholesky_banded(bands, lower=True, check_finite=False))
