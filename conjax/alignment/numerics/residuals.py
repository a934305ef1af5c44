"""Error measures of residuals between windows, which have the shape (..., points, dim)."""

import numpy as np

from conjax.alignment.numerics.arrays import EPSILON, compute_squared_norms

# An error of this many medians gets half the weight in a least-squares fit.
_ROBUST_SCALE_IN_MEDIANS = 2


def compute_point_errors(residuals: np.ndarray) -> np.ndarray:
    """Returns the Euclidean norm of the residual at each point, of shape (..., points)."""
    return np.sqrt(compute_squared_norms(residuals))


def compute_window_errors(residuals: np.ndarray) -> np.ndarray:
    """Returns the root mean square of each window's point errors, of shape (...,)."""
    point_count = residuals.shape[-2]
    return np.sqrt(np.einsum("...ij,...ij->...", residuals, residuals) / point_count)


def compute_mean_error(residuals: np.ndarray) -> float:
    """Returns the mean of the window errors."""
    return float(compute_window_errors(residuals).mean())


def subtract_in_quadrature(error: float, floor: float) -> float:
    """Returns `sqrt(max(max(error, 0)^2 - floor^2, 0))`, which assumes independent sources of error."""
    return float(np.sqrt(max(0.0, max(error, 0.0) ** 2 - floor**2)))


def compute_robust_weights(errors: np.ndarray) -> np.ndarray:
    """Returns the square roots of Cauchy weights, by which to multiply the rows of a least-squares fit."""
    scale = _ROBUST_SCALE_IN_MEDIANS * np.median(errors) + EPSILON
    return 1 / np.sqrt(1 + np.square(errors / scale))
