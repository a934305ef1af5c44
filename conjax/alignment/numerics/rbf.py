"""Radial basis functions (RBFs): the choice of their centres, and Gaussian features."""

import numpy as np

from conjax.alignment.numerics.arrays import (
    EPSILON,
    compute_squared_distances,
    flatten_to_rows,
    subsample_rows,
)


def sample_farthest_points(
    points: np.ndarray,
    count: int,
    *,
    candidate_count: int = 1000,
    min_squared_distance: float = EPSILON,
    exact_distances: bool = False,
) -> np.ndarray:
    """Selects points that cover a set evenly: the first, and then repeatedly the farthest from those chosen.

    Args:
        points: Shape (n, dim).
        count: The maximum number of points to select.
        candidate_count: The selection is made from a subsample of this many points.
        min_squared_distance: The selection stops once every candidate is this close to a selected point.
        exact_distances: Whether to subtract coordinates. By default distances come from inner products,
            which is faster, and less accurate between close points.

    Returns:
        The selected points, of shape (at most count, dim).
    """
    points = subsample_rows(points, candidate_count)
    squared_norms = np.square(points).sum(axis=1)
    selected = [0]
    squared_distances = np.square(points - points[0]).sum(axis=1)
    while len(selected) < count and squared_distances.max() > min_squared_distance:
        index = int(squared_distances.argmax())
        selected.append(index)
        if exact_distances:
            to_new_point = np.square(points - points[index]).sum(axis=1)
        else:
            to_new_point = squared_norms - 2 * (points @ points[index]) + squared_norms[index]
        squared_distances = np.minimum(squared_distances, to_new_point)
    return points[selected]


def compute_rbf_features(
    points: np.ndarray, centers: np.ndarray, bandwidth: float, *, exact_distances: bool = False
) -> np.ndarray:
    """Computes the Gaussian features `exp(-|point - center|^2 / (2 bandwidth^2))`.

    Args:
        points: Shape (..., dim).
        centers: Shape (center_count, dim).
        bandwidth: The standard deviation of each Gaussian.
        exact_distances: See `sample_farthest_points`.

    Returns:
        Shape (..., center_count).
    """
    rows = flatten_to_rows(points)
    if exact_distances:
        from scipy.spatial.distance import cdist  # Slow to import, and `align` does not need it.

        exponents = cdist(rows, centers, "sqeuclidean")
    else:
        exponents = compute_squared_distances(rows, centers)
    exponents *= -0.5 / bandwidth**2
    features = np.exp(exponents, out=exponents)
    return features.reshape(*points.shape[:-1], len(centers))
