"""Gauss-Newton descent on the distance between two sets of windows.

Alternating between matching and regression converges slowly wherever windows can slide along the other set.
Penalizing only the distance normal to the set converges in a few steps, and lets the map be nonlinear.
"""

from dataclasses import dataclass

import numpy as np

from conjax.alignment.numerics.arrays import compute_squared_norms
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.numerics.neighbors import (
    compute_barycentric_weights,
    compute_weighted_sum,
    find_nearest_neighbors,
)
from conjax.alignment.numerics.residuals import compute_robust_weights

# The number of neighbours that span the local tangent space of a set.
_NEIGHBOR_COUNT = 8
# The descent stops after this many consecutive steps that do not bring the error below this ratio.
_MAX_STAGNANT_STEP_COUNT = 3
_IMPROVEMENT_RATIO = 0.99
# An error at the level of float32 rounding.
_CONVERGED_ERROR = 1e-7
# With `until_stationary`: the smallest movement of the image that counts as progress, and the factor by
# which a later iterate's error may exceed the best one's and still replace it.
_MIN_IMAGE_MOVEMENT = 1e-4
_STATIONARY_ERROR_RATIO = 1.03
# The damping of the normal equations, relative to their diagonal. It must exceed their rounding error.
_MIN_RELATIVE_DAMPING = 1e-7
_DAMPING_IN_MACHINE_EPSILONS = 40
_ABSOLUTE_DAMPING = 1e-14


@dataclass(frozen=True)
class NeighborInterpolation:
    """For each of n queries, the (n, k) indices of its neighbours and the weights that reconstruct it."""

    indices: np.ndarray
    weights: np.ndarray

    def interpolate_values(self, values: np.ndarray) -> np.ndarray:
        """Returns the (n, ...) weighted sums of `values`, which has one entry for each reference."""
        return compute_weighted_sum(self.weights, values.take(self.indices, axis=0))


@dataclass(frozen=True)
class GaussNewtonResult:
    """The best iterate of a descent.

    Attributes:
        coefficients: Shape (feature_count, dim). `features @ coefficients` approximates the target.
        error: The mean distance between the two sets, over both directions.
        forward: Reconstructs the images of the first source windows from the target windows.
        backward: Reconstructs the first target windows from the images of the source windows.
    """

    coefficients: np.ndarray
    error: float
    forward: NeighborInterpolation
    backward: NeighborInterpolation

    def build_correspondences(self, source: np.ndarray, target: np.ndarray) -> Correspondences:
        """Returns the matched windows, in whatever coordinates `source` and `target` give the two sets."""
        source_queries = source[: len(self.forward.weights)]
        target_queries = target[: len(self.backward.weights)]
        return Correspondences(
            a=np.concatenate([source_queries, self.backward.interpolate_values(source)]),
            b=np.concatenate([self.forward.interpolate_values(target), target_queries]),
            error=self.error,
        )


def minimize_set_distance(
    features: np.ndarray,
    target: np.ndarray,
    coefficients: np.ndarray,
    *,
    max_steps: int,
    query_count: int,
    penalty: np.ndarray | None = None,
    tangential_cost: float = 0.01,
    until_stationary: bool = False,
) -> GaussNewtonResult:
    """Moves the windows `features @ coefficients` onto the set of windows `target`, and makes them cover it.

    Args:
        features: Features of the source windows, of shape (n, points, feature_count). Their dtype sets the
            precision of the descent.
        target: Target windows in any order, of shape (m, points, dim).
        coefficients: The initial value, of shape (feature_count, dim).
        max_steps: The maximum number of updates. The descent stops sooner once the error stagnates.
        query_count: The number of windows of each set that are matched to the other set.
        penalty: The (feature_count, feature_count) matrix of a quadratic penalty on the coefficients. It is
            multiplied by the squared error, so that the map is stiff while the matches are poor.
        tangential_cost: The cost of moving along the other set, relative to moving away from it.
        until_stationary: Whether to continue until the map stops changing. Along an approximate symmetry,
            such as the phase of a small oscillation, the error hardly reflects the progress.

    Returns:
        The best iterate.
    """
    feature_count, dimension = coefficients.shape
    neighbor_count = min(_NEIGHBOR_COUNT, len(features), len(target))
    target = target.astype(features.dtype)
    target_queries = target[:query_count]
    accepted_error_ratio = _STATIONARY_ERROR_RATIO if until_stationary else 1

    best = None
    stagnant_step_count = 0
    previous_queries = np.zeros(1)
    for step in range(max_steps + 1):
        image = features.reshape(-1, feature_count) @ coefficients.astype(features.dtype)
        image = image.reshape(len(features), -1, dimension)
        image_queries = image[:query_count]

        forward, forward_tangents = _match_windows(image_queries, target, neighbor_count, tangential_cost)
        backward, backward_tangents = _match_windows(target_queries, image, neighbor_count, tangential_cost)
        forward_residuals = forward.interpolate_values(target) - image_queries
        backward_residuals = target_queries - backward.interpolate_values(image)
        residuals = np.concatenate([forward_residuals, backward_residuals])
        squared_norms = compute_squared_norms(residuals.reshape(len(residuals), -1))
        distances = np.sqrt(squared_norms / residuals.shape[1])
        error = float(distances.mean())

        has_progress = best is None or error < _IMPROVEMENT_RATIO * best.error
        if until_stationary and not has_progress:
            squared_movement = compute_squared_norms(image_queries - previous_queries).mean()
            has_progress = squared_movement > _MIN_IMAGE_MOVEMENT**2
        stagnant_step_count = 0 if has_progress else stagnant_step_count + 1
        previous_queries = image_queries

        if best is None or error < best.error * accepted_error_ratio:
            best = GaussNewtonResult(coefficients, error, forward, backward)
        if step == max_steps or stagnant_step_count == _MAX_STAGNANT_STEP_COUNT or error < _CONVERGED_ERROR:
            break

        weights = compute_robust_weights(distances)[:, None, None]
        weighted_features = np.concatenate([features[:query_count], backward.interpolate_values(features)])
        weighted_features *= weights
        tangents = np.concatenate([forward_tangents, backward_tangents])
        prior = np.zeros((feature_count, feature_count)) if penalty is None else penalty * error**2
        update = _solve_update(weighted_features, tangents, residuals * weights, prior, coefficients)
        coefficients = coefficients + update

    assert best is not None
    return best


def _match_windows(
    queries: np.ndarray, references: np.ndarray, neighbor_count: int, tangential_cost: float
) -> tuple[NeighborInterpolation, np.ndarray]:
    """Returns the reconstruction of each query from `references`, and the tangents of that set there."""
    indices = find_nearest_neighbors(queries, references, neighbor_count)
    neighbors = references.take(indices, axis=0)
    weights, tangents = compute_barycentric_weights(queries, neighbors, tangential_cost)
    return NeighborInterpolation(indices, weights), tangents


def _solve_update(
    features: np.ndarray,
    tangents: np.ndarray,
    residuals: np.ndarray,
    prior: np.ndarray,
    coefficients: np.ndarray,
) -> np.ndarray:
    """Solves the normal equations, from whose Hessian the motion along the tangents is removed."""
    feature_count, dimension = coefficients.shape
    window_count, point_count = features.shape[:2]
    rows = features.reshape(-1, feature_count)
    gram = rows.T @ rows / len(rows)
    rounding_error = _DAMPING_IN_MACHINE_EPSILONS * np.finfo(features.dtype).eps
    damping = np.diag(max(_MIN_RELATIVE_DAMPING, rounding_error) * np.diag(gram) + _ABSOLUTE_DAMPING)

    tangential_jacobian = tangents.mT.reshape(window_count, -1, point_count) @ features
    tangential_jacobian = tangential_jacobian.reshape(-1, dimension * feature_count)
    hessian = (tangential_jacobian.T @ tangential_jacobian).astype(float) / -len(rows)
    hessian_blocks = hessian.reshape(dimension, feature_count, dimension, feature_count)
    hessian_blocks[range(dimension), :, range(dimension)] += gram + prior + damping

    negative_gradient = rows.T @ residuals.reshape(-1, dimension) / len(rows) - prior @ coefficients
    update = np.linalg.solve(hessian, negative_gradient.T.ravel())
    return update.reshape(dimension, feature_count).T
