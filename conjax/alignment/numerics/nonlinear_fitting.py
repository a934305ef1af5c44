"""Nonlinear maps fitted to paired points whose total variance is about one."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.affine_fitting import fit_regularized_affine
from conjax.alignment.numerics.arrays import flatten_to_rows, subsample_rows
from conjax.alignment.numerics.neighbors import find_nearest_neighbors
from conjax.alignment.numerics.rbf import compute_rbf_features, sample_farthest_points
from conjax.alignment.numerics.transforms import (
    AffineTransform,
    KernelTransform,
    RbfResidualLayer,
    Transform,
    compose_transforms,
)
from conjax.regression import RidgeSearchResult, search_ridge

# Limits on the cost of a flow.
_MAX_LAYER_COUNT = 40
_FLOW_SAMPLE_COUNT = 2500
# The bound on the Lipschitz constant of one layer's displacement. Any value below one keeps it invertible.
_MAX_LIPSCHITZ_CONSTANT = 0.95
# The bandwidth of the layers decays by this factor, from the size of the data down to a tenth of it.
_INITIAL_BANDWIDTH = 1.0
_MIN_BANDWIDTH = 0.1
_BANDWIDTH_DECAY = 0.7
# Ratios of the squared error after a layer to that before it. A layer is kept below the first, and the
# bandwidth decays above the second.
_MAX_ACCEPTED_ERROR_RATIO = 0.97
_STAGNATION_ERROR_RATIO = 0.9
# A squared error that is far below any tolerance.
_CONVERGED_SQUARED_ERROR = 1e-5
# Narrow RBFs need more centres to cover the data.
_WIDE_BANDWIDTH = 0.6
_WIDE_CENTER_COUNT = 32
_NARROW_CENTER_COUNT = 64
_LAYER_RIDGES = 10.0 ** np.arange(-6, 0)
# Keeps the kernel matrix of close centres positive definite.
_KERNEL_JITTER = 1e-7

# Limits on the cost of a kernel map, and on its number of parameters.
_KERNEL_SAMPLE_COUNT = 6000
_MAX_KERNEL_CENTER_COUNT = 600
_POINTS_PER_KERNEL_CENTER = 8
# The grid of the kernel map's validation, which holds out the points around one centre in every five.
_KERNEL_BANDWIDTHS = (0.8, 0.4, 0.25, 0.15)
_KERNEL_RIDGES = (1e-9, 1e-7, 1e-5)
_KERNEL_FOLD_COUNT = 5


class _KernelRegression(NamedTuple):
    centers: np.ndarray
    bandwidth: float
    weights: np.ndarray


def fit_flow(x: np.ndarray, y: np.ndarray) -> Transform:
    """Fits a residual flow: an affine map, then RBF layers of decreasing bandwidth, each on the residuals.

    The layers act in the space of higher dimension, in which the other set of points can be curved.

    Args:
        x: Source points, of shape (..., x_dim).
        y: The corresponding target points, of shape (..., y_dim).

    Returns:
        The map from `x` to `y`, which has an exact inverse.
    """
    if x.shape[-1] > y.shape[-1]:
        return fit_flow(y, x).invert()
    x = subsample_rows(flatten_to_rows(x), _FLOW_SAMPLE_COUNT)
    y = subsample_rows(flatten_to_rows(y), _FLOW_SAMPLE_COUNT)
    affine = fit_regularized_affine(x, y)

    layers: list[RbfResidualLayer] = []
    image = affine(x)
    bandwidth = _INITIAL_BANDWIDTH
    while len(layers) < _MAX_LAYER_COUNT and bandwidth > _MIN_BANDWIDTH:
        layer = _fit_residual_layer(image, y - image, bandwidth)
        next_image = layer(image)
        error_before = np.square(y - image).sum(axis=1).mean()
        error_after = np.square(y - next_image).sum(axis=1).mean()
        if error_after < _MAX_ACCEPTED_ERROR_RATIO * error_before:
            layers.append(layer)
            image = next_image
        if error_after < _CONVERGED_SQUARED_ERROR:
            break
        if error_after > _STAGNATION_ERROR_RATIO * error_before:
            bandwidth *= _BANDWIDTH_DECAY

    identity = AffineTransform.from_matrix(np.eye(y.shape[1]))
    return compose_transforms(affine, *layers, identity)


def _fit_residual_layer(points: np.ndarray, displacements: np.ndarray, bandwidth: float) -> RbfResidualLayer:
    """Fits the invertible layer that comes closest to moving `points` by `displacements`."""
    center_count = _WIDE_CENTER_COUNT if bandwidth > _WIDE_BANDWIDTH else _NARROW_CENTER_COUNT
    centers = sample_farthest_points(points, center_count)
    features = compute_rbf_features(points, centers, bandwidth)
    gram = features.T @ features / len(points)
    cross_moment = features.T @ displacements / len(points)
    kernel_matrix = compute_rbf_features(centers, centers, bandwidth) + _KERNEL_JITTER * np.eye(len(centers))

    def fit_weights(ridge: float) -> np.ndarray:
        weights = np.linalg.solve(gram + ridge * kernel_matrix, cross_moment)
        # The norm in the kernel's Hilbert space bounds the slope everywhere, also where there is no data.
        lipschitz_bound = np.sqrt(np.linalg.eigvalsh(weights.T @ kernel_matrix @ weights)[-1]) / bandwidth
        weights *= _MAX_LIPSCHITZ_CONSTANT / max(_MAX_LIPSCHITZ_CONSTANT, lipschitz_bound)
        return weights

    def compute_error_change(weights: np.ndarray) -> float:
        return -np.sum(weights * (2 * cross_moment - gram @ weights))

    best = search_ridge(_LAYER_RIDGES, fit_weights, compute_error_change)
    if best.error < 0:
        return RbfResidualLayer(centers, bandwidth, best.model)
    return RbfResidualLayer(centers, bandwidth, np.zeros_like(cross_moment))


def fit_kernel_map(x: np.ndarray, y: np.ndarray) -> Transform:
    """Fits an affine map, followed by a separate kernel regression for each direction.

    Args:
        x: Source points, of shape (..., x_dim).
        y: The corresponding target points, of shape (..., y_dim).

    Returns:
        The map from `x` to `y`, whose inverse is approximate and holds only near the data.
    """
    if x.shape[-1] > y.shape[-1]:
        return fit_kernel_map(y, x).invert()
    x = subsample_rows(flatten_to_rows(x), _KERNEL_SAMPLE_COUNT)
    y = subsample_rows(flatten_to_rows(y), _KERNEL_SAMPLE_COUNT)
    affine = fit_regularized_affine(x, y)
    image = affine(x)
    forward = _regress_displacements(image, y)
    inverse = _regress_displacements(y, image)
    identity = AffineTransform.from_matrix(np.eye(y.shape[1]))
    return compose_transforms(affine, KernelTransform(*forward, *inverse), identity)


def _regress_displacements(points: np.ndarray, targets: np.ndarray) -> _KernelRegression:
    """Selects the bandwidth and the ridge on held-out regions, and then fits all the points."""
    center_count = min(_MAX_KERNEL_CENTER_COUNT, 1 + len(points) // _POINTS_PER_KERNEL_CENTER)
    centers = sample_farthest_points(points, center_count)
    displacements = targets - points
    # Whole regions are held out: windows overlap, so a single point has near duplicates among the rest.
    nearest_centers = find_nearest_neighbors(points, centers)[:, 0]
    is_validation = nearest_centers % _KERNEL_FOLD_COUNT == _KERNEL_FOLD_COUNT - 1

    best_problem = None
    best_search = None
    for bandwidth in _KERNEL_BANDWIDTHS:
        features = compute_rbf_features(points, centers, bandwidth)
        problem = _ValidatedRidgeProblem(features, displacements, is_validation)
        search = problem.select_ridge()
        if best_search is not None and search.error > best_search.error:
            break  # A still narrower kernel would interpolate the held-out regions even worse.
        best_problem = problem
        best_search = search
        best_bandwidth = bandwidth
    assert best_problem is not None and best_search is not None
    return _KernelRegression(centers, best_bandwidth, best_problem.fit_all_rows(best_search.ridge))


class _ValidatedRidgeProblem:
    """The normal equations of the training rows, and the validation rows on which to test their solution."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, is_validation: np.ndarray) -> None:
        training_features = features[~is_validation]
        self.gram = training_features.T @ training_features
        self.cross_moment = training_features.T @ targets[~is_validation]
        self.validation_features = features[is_validation]
        self.validation_targets = targets[is_validation]
        self.penalty = len(features) * np.eye(features.shape[1])

    def select_ridge(self) -> RidgeSearchResult[np.ndarray]:
        def fit_weights(ridge: float) -> np.ndarray:
            return np.linalg.solve(self.gram + ridge * self.penalty, self.cross_moment)

        def compute_validation_error(weights: np.ndarray) -> float:
            return np.square(self.validation_features @ weights - self.validation_targets).sum()

        return search_ridge(_KERNEL_RIDGES, fit_weights, compute_validation_error)

    def fit_all_rows(self, ridge: float) -> np.ndarray:
        gram = self.gram + self.validation_features.T @ self.validation_features
        cross_moment = self.cross_moment + self.validation_features.T @ self.validation_targets
        return np.linalg.solve(gram + ridge * self.penalty, cross_moment)
