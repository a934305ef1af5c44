"""Symmetric iterative closest points (ICP; Besl and McKay 1992), for any family of transforms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class ClosestPointMatch(NamedTuple):
    """Pairs `source[source_indices[i]]` with `target[target_indices[i]]`, at a mean distance of `error`."""

    source_indices: np.ndarray
    target_indices: np.ndarray
    error: float


def join_closest_points(
    nearest_targets: np.ndarray, nearest_sources: np.ndarray, error: float = np.inf
) -> ClosestPointMatch:
    """Joins the nearest neighbours of both directions into one set of pairs.

    Matching in one direction alone would let the source collapse onto a part of the target.

    Args:
        nearest_targets: For each of the first n source points, the index of its nearest target point.
        nearest_sources: For each of the first m target points, the index of its nearest source point.
        error: The mean distance between matched points, if it was measured.

    Returns:
        The n + m pairs.
    """
    source_indices = np.concatenate([np.arange(len(nearest_targets)), nearest_sources])
    target_indices = np.concatenate([nearest_targets, np.arange(len(nearest_sources))])
    return ClosestPointMatch(source_indices, target_indices, error)


def iterate_closest_points[Transform](
    transform: Transform,
    match_points: Callable[[Transform], ClosestPointMatch],
    fit_transform: Callable[[ClosestPointMatch], Transform],
    *,
    max_iterations: int = 10,
    max_error_ratio: float | None = None,
) -> ClosestPointMatch:
    """Alternates between matching points under a transform and fitting the transform to the matches.

    Args:
        transform: The initial transform.
        match_points: Finds the closest points under a transform; see `join_closest_points`.
        fit_transform: Fits a transform to matched points.
        max_iterations: The maximum number of calls of `match_points`.
        max_error_ratio: If given, the iteration stops once the error exceeds this multiple of the last one.

    Returns:
        The last match.
    """
    match = match_points(transform)
    for _ in range(max_iterations - 1):
        previous_error = match.error
        match = match_points(fit_transform(match))
        if max_error_ratio is not None and match.error > max_error_ratio * previous_error:
            break
    return match
