"""Closed-form affine fits between paired real or complex points, and the search for a ridge coefficient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# Keeps the whitening of constant data finite.
_MIN_VARIANCE = 1e-30
# Cross-validation alternates between contiguous blocks, because adjacent rows of a series are correlated.
_CROSS_VALIDATION_BLOCK_COUNT = 20
_CROSS_VALIDATION_RIDGE = 1e-6
# The fraction of the targets' mean square that a regression may explain by chance.
_CHANCE_EXPLAINED_FRACTION = 0.02


@dataclass(frozen=True)
class RidgeSearchResult[Model]:
    """The best ridge coefficient, the model that was fitted with it, and that model's error."""

    ridge: float
    model: Model
    error: float


class _SampleMoments(NamedTuple):
    x_mean: np.ndarray
    y_mean: np.ndarray
    x_covariance: np.ndarray
    cross_covariance: np.ndarray


def least_squares(x: np.ndarray, y: np.ndarray, *, ridge: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Fits the affine map that minimizes the mean of `|matrix @ x + offset - y|^2`.

    Args:
        x: Inputs, of shape (n, x_dim).
        y: Targets, of shape (n, y_dim).
        ridge: The weight of a penalty on `|matrix|^2`, relative to the mean variance of the columns of `x`.

    Returns:
        The matrix, of shape (y_dim, x_dim), and the offset, of shape (y_dim,).
    """
    x_mean, y_mean, covariance, cross_covariance = _compute_moments(x, y)
    dimension = len(covariance)
    penalty = ridge * np.trace(covariance) / dimension * np.eye(dimension)
    matrix = np.linalg.lstsq((covariance + penalty).conj(), cross_covariance.T, rcond=None)[0].T
    return matrix, y_mean - matrix @ x_mean


def procrustes(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minimizes the mean of `|matrix @ x + offset - y|^2` over scalar multiples of orthogonal matrices.

    Reflections are included.

    Args:
        x: Inputs, of shape (n, x_dim).
        y: Targets, of shape (n, y_dim).

    Returns:
        The matrix, of shape (y_dim, x_dim), and the offset, of shape (y_dim,).
    """
    x_mean, y_mean, covariance, cross_covariance = _compute_moments(x, y)
    left_vectors, singular_values, right_vectors = np.linalg.svd(cross_covariance, full_matrices=False)
    rotation = left_vectors @ right_vectors
    scale = singular_values.sum() / np.trace(rotation @ covariance @ rotation.conj().T).real
    matrix = scale * rotation
    return matrix, y_mean - matrix @ x_mean


def fit_whitening(x: np.ndarray, *, ridge: float = 1e-12) -> tuple[np.ndarray, np.ndarray]:
    """Fits the affine map that gives `x` zero mean and identity covariance.

    Args:
        x: Points, of shape (n, dim).
        ridge: Added to each principal variance, relative to the largest one.

    Returns:
        The matrix, of shape (dim, dim), and the offset, of shape (dim,).
    """
    moments = _compute_moments(x, x)
    variances, directions = np.linalg.eigh(moments.x_covariance)
    damped_variances = np.maximum(variances, 0) + ridge * variances[-1] + _MIN_VARIANCE
    matrix = (directions / np.sqrt(damped_variances)).conj().T
    return matrix, -matrix @ moments.x_mean


def search_ridge[Model](
    ridges: Iterable[float], fit_model: Callable[[float], Model], compute_error: Callable[[Model], float]
) -> RidgeSearchResult[Model]:
    """Fits one model for each ridge coefficient, and selects the one with the lowest error.

    Args:
        ridges: The coefficients to try.
        fit_model: Fits a model with a given coefficient.
        compute_error: Evaluates a fitted model, usually on validation data.

    Returns:
        The best coefficient, with its model and error. The first one wins a tie.
    """
    results = []
    for ridge in ridges:
        model = fit_model(ridge)
        results.append(RidgeSearchResult(ridge, model, compute_error(model)))
    return min(results, key=lambda result: result.error)


def compute_explained_variance(features: np.ndarray, targets: np.ndarray) -> float:
    """Computes how much of the targets' mean square an affine regression predicts beyond chance.

    Args:
        features: Regressors in time order, of shape (n, feature_count).
        targets: Targets in time order, of shape (n, target_count).

    Returns:
        The reduction of the mean square under twofold cross-validation, less an allowance for chance. It is
        in the squared units of `targets`, and is negative if the features predict nothing.
    """
    row_count = len(targets)
    is_even_block = np.arange(row_count) * _CROSS_VALIDATION_BLOCK_COUNT // row_count % 2 == 0
    reductions = []
    for is_training in (is_even_block, ~is_even_block):
        matrix, offset = least_squares(
            features[is_training], targets[is_training], ridge=_CROSS_VALIDATION_RIDGE
        )
        validation_targets = targets[~is_training]
        residuals = validation_targets - features[~is_training] @ matrix.T - offset
        reductions.append(np.square(validation_targets).mean() - np.square(residuals).mean())
    chance_level = _CHANCE_EXPLAINED_FRACTION * np.square(targets).mean()
    return float(np.mean(reductions) - chance_level)


def promote_to_double(values: ArrayLike) -> np.ndarray:
    """Returns `values` as float64, or as complex128 if they are complex."""
    return np.asarray(values, np.complex128 if np.iscomplexobj(values) else np.float64)


def _compute_moments(x: np.ndarray, y: np.ndarray) -> _SampleMoments:
    x = promote_to_double(x)
    y = promote_to_double(y)
    x_mean = x.mean(axis=0)
    y_mean = y.mean(axis=0)
    x = x - x_mean
    y = y - y_mean
    return _SampleMoments(x_mean, y_mean, x.T @ x.conj() / len(x), y.T @ x.conj() / len(x))
