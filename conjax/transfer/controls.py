"""Observation models that omit the refinement. They are controls, which measure what it contributes."""

import math

import numpy as np
from scipy.spatial import KDTree

from conjax.alignment.api import align
from conjax.alignment.numerics.arrays import orthogonalize_matrices
from conjax.alignment.numerics.icp import ClosestPointMatch, iterate_closest_points, join_closest_points
from conjax.regression import fit_whitening, least_squares
from conjax.transfer.initialization import ALIGNED_ROW_COUNT
from conjax.transfer.series import ObservationModelFit, StandardizedTrials

# Iterative closest points (ICP) has many local optima, so it runs from many rotations of small point clouds.
_ICP_POINT_COUNT = 600
_ICP_START_COUNT = 32
# A smooth signal nearly vanishes in differences of this order.
_DIFFERENCE_ORDER = 4


def fit_aligned_model(
    a: StandardizedTrials, b: StandardizedTrials, seed: int, *, map_family: str
) -> ObservationModelFit:
    """Uses the map that `align` finds as B's sensor.

    Args:
        a: A's whitened states.
        b: B's observations.
        seed: Seeds the sample of A, and `align`.
        map_family: The `map` argument of `align`.

    Returns:
        The fit, with no statistics.
    """
    segments = a.sample_segments(ALIGNED_ROW_COUNT, np.random.default_rng(seed))
    alignment = align(segments.to_recording(), b.to_recording(), map=map_family, seed=seed)
    observations = [alignment.forward(trial)[:, : b.channel_count] for trial in a.observations]
    return ObservationModelFit(observations, _estimate_white_noise_covariance(b), {})


def fit_icp_model(a: StandardizedTrials, b: StandardizedTrials, seed: int) -> ObservationModelFit:
    """Fits an affine sensor that ignores time, by ICP between the whitened point clouds of A and B.

    Args:
        a: A's whitened states.
        b: B's observations.
        seed: Seeds the samples of the clouds and the initial rotations.

    Returns:
        The fit, with no statistics.
    """
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.concatenate(a.observations))[:_ICP_POINT_COUNT]
    target = rng.permutation(np.concatenate(b.observations))[:_ICP_POINT_COUNT]
    whitened_source = _whiten_points(source)
    whitened_target = _whiten_points(target)
    target_tree = KDTree(whitened_target)

    def match_points(matrix: np.ndarray) -> ClosestPointMatch:
        rotated_source = whitened_source @ orthogonalize_matrices(matrix).T
        forward_distances, nearest_targets = target_tree.query(rotated_source)
        backward_distances, nearest_sources = KDTree(rotated_source).query(whitened_target)
        error = forward_distances.mean() + backward_distances.mean()
        return join_closest_points(nearest_targets, nearest_sources, error)

    def compute_cross_covariance(match: ClosestPointMatch) -> np.ndarray:
        return whitened_target[match.target_indices].T @ whitened_source[match.source_indices]

    matches = []
    for initial_matrix in rng.normal(size=(_ICP_START_COUNT, b.channel_count, a.channel_count)):
        matches.append(iterate_closest_points(initial_matrix, match_points, compute_cross_covariance))
    best = min(matches, key=lambda match: match.error)

    matrix, offset = least_squares(source[best.source_indices], target[best.target_indices])
    observations = [trial @ matrix.T + offset for trial in a.observations]
    return ObservationModelFit(observations, _estimate_white_noise_covariance(b), {})


def _whiten_points(points: np.ndarray) -> np.ndarray:
    matrix, offset = fit_whitening(points)
    return points @ matrix.T + offset


def _estimate_white_noise_covariance(trials: StandardizedTrials) -> np.ndarray:
    """Estimates a diagonal noise covariance from finite differences of the observations."""
    differences = np.concatenate([np.diff(trial, _DIFFERENCE_ORDER, axis=0) for trial in trials.observations])
    # Differencing multiplies the variance of white noise by the sum of the squared binomial coefficients.
    variance_gain = math.comb(2 * _DIFFERENCE_ORDER, _DIFFERENCE_ORDER)
    return np.diag(np.square(differences).mean(axis=0) / variance_gain)
