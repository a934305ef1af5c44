"""Windows of two systems that correspond to each other, and the comparison of several such sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjax.alignment.numerics.affine_fitting import fit_affine
from conjax.alignment.numerics.arrays import compute_squared_distances, flatten_to_rows, subsample_rows

# The distortion is measured on this many points, of which one in eleven is a query.
_DISTORTION_SAMPLE_COUNT = 1100
_POINTS_PER_DISTORTION_QUERY = 11
# Keeps the distortion finite where points repeat.
_MIN_NEIGHBOR_DISTANCE = 1e-3
# Two maps are distinct if their images of this many windows are further apart than this on average.
_COMPARED_WINDOW_COUNT = 100
_MIN_DISTINCT_DISTANCE = 0.3
# Errors that differ by less than this are equivalent.
_ERROR_MARGIN = 0.02


@dataclass(frozen=True)
class Correspondences:
    """Pairs of corresponding windows.

    Attributes:
        a: Windows of system a, of shape (n, points, a_dim).
        b: The corresponding windows of system b, of shape (n, points, b_dim).
        error: The mean distance that the search left between the pairs, if it measured one.
    """

    a: np.ndarray
    b: np.ndarray
    error: float = np.inf

    def swap_systems(self) -> "Correspondences":
        """Returns the same pairs with a and b exchanged."""
        return Correspondences(self.b, self.a, self.error)

    @cached_property
    def neighbor_distortion(self) -> float:
        """The distance to a point's nearest neighbour of the other system, over that to its own nearest.

        It is near 1 under any smooth invertible map, even one that is too curved to fit.
        """
        distance_matrices = []
        for windows in (self.a, self.b):
            points = subsample_rows(flatten_to_rows(windows), _DISTORTION_SAMPLE_COUNT).astype(np.float32)
            query_count = 1 + len(points) // _POINTS_PER_DISTORTION_QUERY
            squared_distances = compute_squared_distances(points[:query_count], points[query_count:])
            distance_matrices.append(np.maximum(squared_distances, 0))

        # Entry (i, j) is the mean distance in system i to the neighbours that are nearest in system j.
        nearest_indices = [matrix.argmin(axis=1) for matrix in distance_matrices]
        mean_distances = np.empty((2, 2), np.float32)
        for i, matrix in enumerate(distance_matrices):
            for j, indices in enumerate(nearest_indices):
                mean_distances[i, j] = np.sqrt(matrix[range(query_count), indices]).mean()
        nearest_distances = mean_distances.diagonal()[:, None] + _MIN_NEIGHBOR_DISTANCE
        return float(np.max(mean_distances / nearest_distances))


def deduplicate_correspondences(candidates: list[Correspondences]) -> list[Correspondences]:
    """Sorts `candidates` by error, and drops each whose affine map is close to that of a better one."""
    candidates = sorted(candidates, key=lambda candidate: candidate.error)
    distinct_candidates = []
    distinct_images: list[np.ndarray] = []
    for candidate in candidates:
        image = fit_affine(candidate.a, candidate.b)(candidates[0].a[:_COMPARED_WINDOW_COUNT])
        squared_distances = [np.square(image - other).sum(axis=-1).mean() for other in distinct_images]
        if all(distance > _MIN_DISTINCT_DISTANCE**2 for distance in squared_distances):
            distinct_candidates.append(candidate)
            distinct_images.append(image)
    return distinct_candidates


def filter_near_best(
    candidates: list[Correspondences], max_error_ratio: float = 1.5
) -> list[Correspondences]:
    """Returns the distinct candidates with at most `max_error_ratio` times the lowest error, best first."""
    candidates = deduplicate_correspondences(candidates)
    max_error = max_error_ratio * candidates[0].error + _ERROR_MARGIN
    return [candidate for candidate in candidates if candidate.error <= max_error]
