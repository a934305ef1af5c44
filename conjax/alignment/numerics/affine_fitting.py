"""Invertible affine maps fitted to paired points."""

import numpy as np

from conjax.alignment.numerics.arrays import (
    compute_squared_norms,
    flatten_to_rows,
    orthogonalize_matrices,
    subsample_rows,
)
from conjax.alignment.numerics.transforms import AffineTransform

# Up to this many dimensions, no direction fits by chance, so no ridge is needed.
_MAX_UNREGULARIZED_DIMENSION = 12
# A ridge is added above this median error, in proportion to its square, measured on this many rows.
_MAX_UNREGULARIZED_ERROR = 0.15
_RIDGE_PER_SQUARED_ERROR = 0.15
_ERROR_SAMPLE_COUNT = 400
# Keep the whitening finite for rank-deficient and for constant data.
_MIN_RIDGE = 1e-13
_MIN_VARIANCE = 1e-30


def fit_affine(x: np.ndarray, y: np.ndarray) -> AffineTransform:
    """Whitens both sets of points and rotates one onto the other, which pairs their canonical variates.

    Least squares shrinks the directions that it cannot predict, so its inverse explodes, and it collapses
    when iterated. This map has at most twice the squared error of least squares in both directions, and its
    image has the covariance of the target.

    Args:
        x: Source points, of shape (..., x_dim).
        y: The corresponding target points, of shape (..., y_dim).

    Returns:
        The map from `x` to `y`.
    """
    return _CanonicalCorrelation(x, y).build_transform(ridge=0.0)


def fit_regularized_affine(x: np.ndarray, y: np.ndarray) -> AffineTransform:
    """Like `fit_affine`, with a ridge if the fit is poor: of many weak directions, some fit by chance."""
    correlation = _CanonicalCorrelation(x, y)
    unregularized = correlation.build_transform(ridge=0.0)
    if min(unregularized.matrix.shape) <= _MAX_UNREGULARIZED_DIMENSION:
        return unregularized

    x = subsample_rows(flatten_to_rows(x), _ERROR_SAMPLE_COUNT)
    y = subsample_rows(flatten_to_rows(y), _ERROR_SAMPLE_COUNT)
    forward_error = np.median(compute_squared_norms(unregularized(x) - y))
    inverse_error = np.median(compute_squared_norms(unregularized.invert()(y) - x))
    squared_error = max(forward_error, inverse_error)
    if squared_error > _MAX_UNREGULARIZED_ERROR**2:
        return correlation.build_transform(ridge=_RIDGE_PER_SQUARED_ERROR * squared_error)
    return unregularized


class _CanonicalCorrelation:
    """The moments of paired points in their principal axes, which give the map for any ridge."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        x = flatten_to_rows(x)
        y = flatten_to_rows(y)
        row_count = len(x)
        self.x_mean = np.ones(row_count) @ x / row_count
        self.y_mean = np.ones(row_count) @ y / row_count
        x = x - self.x_mean
        y = y - self.y_mean
        self.x_variances, self.x_axes = np.linalg.eigh(x.T @ x / row_count)
        self.y_variances, self.y_axes = np.linalg.eigh(y.T @ y / row_count)
        self.cross_covariance = self.y_axes.T @ (y.T @ x / row_count) @ self.x_axes

    def build_transform(self, ridge: float) -> AffineTransform:
        """A ridge damps weak directions both ways, so the two directions are then not exact inverses."""
        x_damped_stds = _compute_damped_stds(self.x_variances, ridge)
        y_damped_stds = _compute_damped_stds(self.y_variances, ridge)
        rotation = orthogonalize_matrices(self.cross_covariance / y_damped_stds[:, None] / x_damped_stds)

        x_coloring = self.x_axes * _compute_damped_stds(self.x_variances, 0)
        y_coloring = self.y_axes * _compute_damped_stds(self.y_variances, 0)
        matrix = y_coloring @ rotation @ (self.x_axes / x_damped_stds).T
        inverse_matrix = x_coloring @ rotation.T @ (self.y_axes / y_damped_stds).T
        return AffineTransform(
            matrix=matrix,
            offset=self.y_mean - matrix @ self.x_mean,
            inverse_matrix=inverse_matrix,
            inverse_offset=self.x_mean - inverse_matrix @ self.y_mean,
        )


def _compute_damped_stds(variances: np.ndarray, ridge: float) -> np.ndarray:
    """`variances` are in ascending order, and `ridge` is relative to the largest."""
    return np.sqrt(np.maximum(variances, 0) + max(ridge, _MIN_RIDGE) * variances[-1] + _MIN_VARIANCE)
