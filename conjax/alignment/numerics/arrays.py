"""Reshaping, subsampling, norms and distances of arrays of points."""

import functools

import numpy as np

TINY = 1e-300
"""Added to a denominator, or to the argument of a logarithm, that may be exactly zero."""

MIN_SCALE = 1e-100
"""Added to a scale in the user's units that may be zero. Its square is still a normal float."""

EPSILON = 1e-12
"""The size of rounding errors in float64 quantities of order one."""


def flatten_to_rows(points: np.ndarray) -> np.ndarray:
    """Reshapes (..., dim) points to (n, dim)."""
    return points.reshape(-1, points.shape[-1])


def subsample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Returns at most `count` entries along the first axis of `rows`, in their original order.

    The choice is random with a fixed seed, because a regular stride could alias with a cycle in the data.
    """
    if len(rows) <= count:
        return rows
    return rows[_sample_indices(len(rows), count)]


@functools.lru_cache(32)
def _sample_indices(total: int, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(total, count, replace=False))


def compute_column_std(rows: np.ndarray) -> np.ndarray:
    """Returns each column's standard deviation, or infinity for a constant one so that division gives 0."""
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)


def standardize_columns(rows: np.ndarray) -> np.ndarray:
    """Gives each column of (n, dim) rows zero mean and unit variance. A constant column becomes zero."""
    return (rows - rows.mean(axis=0)) / compute_column_std(rows)


def compute_squared_norms(points: np.ndarray) -> np.ndarray:
    """Returns the (...,) squared Euclidean norms of (..., dim) points."""
    return np.einsum("...i,...i->...", points, points)


def compute_squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Computes `|p|^2 - 2 p.o + |o|^2` for every pair of points, as one matrix product.

    Args:
        points: Shape (n, dim).
        others: Shape (m, dim).

    Returns:
        Squared distances, of shape (n, m). Rounding can make an entry slightly negative.
    """
    left = np.column_stack([points, compute_squared_norms(points), np.ones_like(points[:, 0])])
    right = np.column_stack([-2 * others, np.ones_like(others[:, 0]), compute_squared_norms(others)])
    return left @ right.T


def orthogonalize_matrices(matrices: np.ndarray) -> np.ndarray:
    """Returns the nearest matrix with orthonormal rows or columns to each of the (..., m, n) matrices."""
    left_vectors, _, right_vectors = np.linalg.svd(matrices, full_matrices=False)
    return left_vectors @ right_vectors
