"""Nearest neighbours, and the local linear reconstruction of a point from its neighbours."""

import numpy as np

from conjax.alignment.numerics.arrays import compute_squared_norms

MATCHED_DIMENSION_COUNT = 12
"""Neighbours are searched in this many leading coordinates. Further ones hardly change the distances."""

# The number of reference windows from which a window is reconstructed.
_PROJECTION_NEIGHBOR_COUNT = 10
# A block of this many float32 distances stays in the CPU cache.
_DISTANCES_PER_BLOCK = 150_000
# Keeps the Gram matrix of coincident neighbours positive definite.
_GRAM_JITTER = 1e-14


def find_nearest_neighbors(queries: np.ndarray, references: np.ndarray, count: int = 1) -> np.ndarray:
    """Finds each query's nearest references by brute force, in float32.

    A matrix product is faster than a k-d tree here: a window has 24 to 100 numbers, and during a search
    most queries are far from every reference.

    Args:
        queries: Shape (n, ...). Trailing axes are flattened.
        references: Shape (m, ...).
        count: The number of neighbours of each query.

    Returns:
        Indices into `references`, nearest first, of shape (n, min(count, m)).
    """
    queries = queries.reshape(len(queries), -1)
    references = references.reshape(len(references), -1)
    # The product of these is |q - r|^2 without the term |q|^2, which does not change a query's ranking.
    keys = np.vstack([-2 * references.T, compute_squared_norms(references)], dtype=np.float32)
    queries = np.hstack([queries, np.ones((len(queries), 1))], dtype=np.float32)

    indices = np.empty((len(queries), min(count, len(references))), int)
    block_size = 1 + _DISTANCES_PER_BLOCK // len(references)
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        distances = queries[block] @ keys
        block_rows = np.arange(len(distances))
        # Within the cache, a few scans for the minimum are faster than a partition.
        for column in indices[block].T:
            column[:] = distances.argmin(axis=1)
            distances[block_rows, column] = np.inf
    return indices


def compute_barycentric_weights(
    queries: np.ndarray, neighbors: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Projects each query onto the affine subspace through its neighbours.

    Args:
        queries: Shape (n, ...).
        neighbors: Shape (n, k, ...).
        ridge: Relative to the squared distances between a query and its neighbours, so that a distant query
            is hardly extrapolated to.

    Returns:
        Weights of shape (n, k) that sum to one, and tangents T of shape (n, k, ...). If a query moves by a
        small vector v, its projection moves by T'Tv.
    """
    flat_neighbors = neighbors.reshape(*neighbors.shape[:2], -1)
    count = flat_neighbors.shape[1]
    centroid = np.full((1, count), 1 / count, flat_neighbors.dtype) @ flat_neighbors
    centered_neighbors = flat_neighbors - centroid
    centered_query = queries.reshape(centroid.shape) - centroid

    gram = centered_neighbors @ centered_neighbors.mT
    total_squared_distance = np.einsum("nii->n", gram) + count * compute_squared_norms(centered_query[:, 0])
    gram[:, range(count), range(count)] += (ridge * total_squared_distance + _GRAM_JITTER)[:, None]

    whitening = _invert_lower_triangular(np.linalg.cholesky(gram))
    tangents = whitening @ centered_neighbors
    weights = 1 / count + (whitening.mT @ (tangents @ centered_query.mT))[..., 0]
    return weights, tangents.reshape(neighbors.shape)


def _invert_lower_triangular(matrices: np.ndarray) -> np.ndarray:
    """Forward substitution on all (n, k, k) matrices at once. LAPACK would invert them one at a time."""
    inverses = np.zeros_like(matrices)
    for row in range(matrices.shape[1]):
        inverses[:, row] = -(matrices[:, row, None, :row] @ inverses[:, :row])[:, 0]
        inverses[:, row, row] = 1
        inverses[:, row] /= matrices[:, row, row, None]
    return inverses


def compute_weighted_sum(weights: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Returns the (n, ...) sums of (n, k, ...) neighbours under (n, k) weights."""
    flat_sums = weights[:, None] @ neighbors.reshape(*weights.shape, -1)
    return flat_sums.reshape(len(weights), *neighbors.shape[2:])


def project_windows(windows: np.ndarray, references: np.ndarray, ridge: float = 0.01) -> np.ndarray:
    """Reconstructs each window as a weighted sum of the nearest reference windows.

    Args:
        windows: Shape (n, points, dim).
        references: Shape (m, reference_points, dim), with `reference_points >= points`.
        ridge: See `compute_barycentric_weights`. A large value gives the mean of the neighbours.

    Returns:
        Shape (n, reference_points, dim). Any points beyond those of `windows` are a forecast.
    """
    queries = windows[..., :MATCHED_DIMENSION_COUNT]
    keys = references[:, : windows.shape[1], :MATCHED_DIMENSION_COUNT]
    indices = find_nearest_neighbors(queries, keys, _PROJECTION_NEIGHBOR_COUNT)
    weights, _ = compute_barycentric_weights(queries, keys[indices], ridge)
    return compute_weighted_sum(weights, references[indices])
