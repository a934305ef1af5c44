"""Initial affine maps between the windows of two unpaired, autonomous systems."""

import numpy as np

from conjax.alignment.numerics.affine_fitting import fit_affine
from conjax.alignment.numerics.arrays import (
    compute_squared_distances,
    flatten_to_rows,
    orthogonalize_matrices,
)
from conjax.alignment.numerics.correspondences import Correspondences, deduplicate_correspondences
from conjax.alignment.numerics.icp import ClosestPointMatch, iterate_closest_points, join_closest_points
from conjax.alignment.numerics.neighbors import MATCHED_DIMENSION_COUNT, find_nearest_neighbors
from conjax.alignment.numerics.transforms import AffineTransform
from conjax.alignment.scoring.windows import WindowedSystem
from conjax.regression import fit_whitening

# The numbers of windows for whitening, for the first match under a rotation, for ICP, and for ranking.
_WHITENING_WINDOW_COUNT = 2000
_REFERENCE_COUNT = 800
_FIRST_MATCH_QUERY_COUNT = 200
_ICP_QUERY_COUNT = 150
_RANKING_REFERENCE_COUNT = 300
_RANKING_QUERY_COUNT = 24
# ICP stops once an iteration leaves this fraction of the error.
_ICP_MAX_ERROR_RATIO = 0.98
# Most attractors have three dimensions. Other dimensions get a quarter of the starts.
_TYPICAL_DIMENSION = 3
_OTHER_DIMENSION_START_DIVISOR = 4
# The numbers of proposed rotations. Random ones cover the group only in two and three dimensions.
_GRAM_ROTATION_COUNT = 96
_TYPICAL_RANDOM_ROTATION_COUNT = 96
_OTHER_RANDOM_ROTATION_COUNT = 16
# Rotations that are closer than this in the Frobenius norm lead to the same local optimum.
_MIN_ROTATION_DISTANCE = 0.9


def run_multistart_icp(
    a: WindowedSystem, b: WindowedSystem, seed: int, start_count: int = 8
) -> list[Correspondences]:
    """Takes proposed affine maps to their local optima, by iterative closest points on windows.

    Args:
        a: The source system.
        b: The target system.
        seed: Seeds the random proposals.
        start_count: The number of proposals in the typical dimension.

    Returns:
        The distinct optima, best first.
    """
    x = a.training_windows.points[:_REFERENCE_COUNT]
    y = b.training_windows.points[:_REFERENCE_COUNT]
    proposals = _propose_maps(a, b, np.random.default_rng(seed), start_count)
    return deduplicate_correspondences([_run_icp(x, y, proposal) for proposal in proposals])


def _run_icp(x: np.ndarray, y: np.ndarray, initial_map: AffineTransform) -> Correspondences:
    leading_x = x[..., :MATCHED_DIMENSION_COUNT]
    leading_y = y[..., :MATCHED_DIMENSION_COUNT]

    def match_windows(transform: AffineTransform) -> ClosestPointMatch:
        images = transform(x[:_ICP_QUERY_COUNT])[..., :MATCHED_DIMENSION_COUNT]
        preimages = transform.invert()(y[:_ICP_QUERY_COUNT])[..., :MATCHED_DIMENSION_COUNT]
        nearest_targets = find_nearest_neighbors(images, leading_y)[:, 0]
        nearest_sources = find_nearest_neighbors(preimages, leading_x)[:, 0]
        forward_error = np.linalg.norm(images - leading_y[nearest_targets], axis=-1).mean()
        backward_error = np.linalg.norm(preimages - leading_x[nearest_sources], axis=-1).mean()
        return join_closest_points(nearest_targets, nearest_sources, (forward_error + backward_error) / 2)

    def fit_map(match: ClosestPointMatch) -> AffineTransform:
        return fit_affine(x[match.source_indices], y[match.target_indices])

    match = iterate_closest_points(initial_map, match_windows, fit_map, max_error_ratio=_ICP_MAX_ERROR_RATIO)
    return Correspondences(x[match.source_indices], y[match.target_indices], match.error)


def _propose_maps(
    a: WindowedSystem, b: WindowedSystem, rng: np.random.Generator, start_count: int
) -> list[AffineTransform]:
    """Proposes rotations of the leading coordinates: between whitened systems, an affine conjugacy is one."""
    x = a.training_windows.points[:_WHITENING_WINDOW_COUNT]
    y = b.training_windows.points[:_WHITENING_WINDOW_COUNT]
    rank = min(x.shape[2], y.shape[2])
    # Without a gap in the spectrum, the number of leading directions that the systems share is unknown.
    dimensions = [rank]
    if rank >= _TYPICAL_DIMENSION:
        nearby_dimensions = (_TYPICAL_DIMENSION - 1, _TYPICAL_DIMENSION, _TYPICAL_DIMENSION + 1)
        point_count = x.shape[1]
        dimensions = sorted({min(rank, dimension) for dimension in (*nearby_dimensions, point_count)})

    maps = []
    for dimension in dimensions:
        count = start_count
        if dimension != min(rank, _TYPICAL_DIMENSION):
            count = max(1, start_count // _OTHER_DIMENSION_START_DIVISOR)
        whitened_x = _whiten_windows(x[..., :dimension])
        whitened_y = _whiten_windows(y[..., :dimension])
        gram_rotations = _propose_gram_rotations(whitened_x, whitened_y)
        rotations = np.concatenate([gram_rotations, _sample_rotations(dimension, rng)])

        for rotation in _select_best_rotations(rotations, whitened_x, whitened_y, count):
            rotated_x = whitened_x @ rotation.T
            match = join_closest_points(
                find_nearest_neighbors(rotated_x[:_FIRST_MATCH_QUERY_COUNT], whitened_y[:_REFERENCE_COUNT])[
                    :, 0
                ],
                find_nearest_neighbors(whitened_y[:_FIRST_MATCH_QUERY_COUNT], rotated_x[:_REFERENCE_COUNT])[
                    :, 0
                ],
            )
            maps.append(fit_affine(x[match.source_indices], y[match.target_indices]))
    return maps


def _whiten_windows(windows: np.ndarray) -> np.ndarray:
    matrix, offset = fit_whitening(flatten_to_rows(windows))
    return AffineTransform.from_matrix(matrix, offset)(windows)


def _propose_gram_rotations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A rotation preserves a window's Gram matrix, so each pair with similar ones suggests a rotation."""
    x = x[:_GRAM_ROTATION_COUNT]
    partners = y[find_nearest_neighbors(x @ x.mT, y @ y.mT)[:, 0]]
    return orthogonalize_matrices(partners.mT @ x)


def _sample_rotations(dimension: int, rng: np.random.Generator) -> np.ndarray:
    """A nonlinear map changes the Gram matrices, so random rotations are proposed too."""
    count = (
        _TYPICAL_RANDOM_ROTATION_COUNT if dimension == _TYPICAL_DIMENSION else _OTHER_RANDOM_ROTATION_COUNT
    )
    return orthogonalize_matrices(rng.normal(size=(count, dimension, dimension)))


def _select_best_rotations(
    rotations: np.ndarray, x: np.ndarray, y: np.ndarray, count: int
) -> list[np.ndarray]:
    """Returns up to `count` distinct rotations with the lowest distance between the two sets of windows."""
    costs = np.zeros(len(rotations))
    costs += _compute_rotation_costs(rotations.mT, x, y)
    costs += _compute_rotation_costs(rotations, y, x)

    selected: list[np.ndarray] = []
    for rotation in rotations[np.argsort(costs)]:
        if all(np.linalg.norm(rotation - other) > _MIN_ROTATION_DISTANCE for other in selected):
            selected.append(rotation)
        if len(selected) == count:
            break
    return selected


def _compute_rotation_costs(matrices: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns, for each matrix, the mean distance from `source @ matrix` to the nearest target window."""
    window_size = source[0].size
    # The queries are the last windows, because the first ones proposed the rotations.
    images = source[None, -_RANKING_QUERY_COUNT:] @ matrices[:, None]
    queries = images.reshape(-1, window_size).astype(np.float32)
    references = target[:_RANKING_REFERENCE_COUNT].reshape(-1, window_size).astype(np.float32)
    squared_distances = compute_squared_distances(queries, references).min(axis=1)
    return np.sqrt(np.maximum(squared_distances, 0)).reshape(len(matrices), -1).mean(axis=1)
