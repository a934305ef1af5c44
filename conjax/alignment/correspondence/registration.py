"""Refines the correspondences between two sets of windows by Gauss-Newton descent, from coarse to fine."""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from conjax.alignment.correspondence.initialization import run_multistart_icp
from conjax.alignment.numerics.arrays import flatten_to_rows
from conjax.alignment.numerics.correspondences import (
    Correspondences,
    deduplicate_correspondences,
    filter_near_best,
)
from conjax.alignment.numerics.gauss_newton import minimize_set_distance
from conjax.alignment.numerics.neighbors import MATCHED_DIMENSION_COUNT
from conjax.alignment.numerics.rbf import compute_rbf_features, sample_farthest_points
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import WindowedSystem

# The descent fits this many leading coordinates of the target, from this many of the source. The others
# follow from the correspondences.
_TARGET_DIMENSION_COUNT = 5
_SOURCE_DIMENSION_COUNT = 32
# The weight of the penalty on the RBF coefficients.
_RBF_STIFFNESS = 0.01
# Keep the normal equations of collinear or zero features solvable.
_RELATIVE_RIDGE = 1e-9
_ABSOLUTE_RIDGE = 1e-14
# Below this error the data is clean, so the weakest tangents are not noise and can have a low cost.
_CLEAN_DATA_ERROR = 0.02
_CLEAN_TANGENTIAL_COST = 1e-5
# The number of starts of a restart, and the numbers of searches that reach the medium and fine resolutions.
_RESTART_COUNT = 16
_MEDIUM_SEARCH_COUNT = 4
_FINE_SEARCH_COUNT = 2


class _AffineResolution(NamedTuple):
    reference_count: int
    query_count: int
    max_steps: int
    tangential_cost: float


class _RbfResolution(NamedTuple):
    rbf_count: int
    bandwidth: float
    reference_count: int
    query_count: int
    max_steps: int


_COARSE_AFFINE = _AffineResolution(reference_count=1000, query_count=150, max_steps=6, tangential_cost=0.01)
_FINE_AFFINE = _AffineResolution(reference_count=2500, query_count=400, max_steps=8, tangential_cost=1e-3)

_COARSE = _RbfResolution(rbf_count=20, bandwidth=0.9, reference_count=500, query_count=100, max_steps=2)
_MEDIUM = _RbfResolution(rbf_count=40, bandwidth=0.6, reference_count=1000, query_count=200, max_steps=12)
_FINE = _RbfResolution(rbf_count=72, bandwidth=0.45, reference_count=2000, query_count=400, max_steps=10)
_FINEST = _RbfResolution(rbf_count=140, bandwidth=0.3, reference_count=3000, query_count=600, max_steps=10)


def register_affine(pair: SystemPair, start: Correspondences, *, is_fine: bool) -> Correspondences:
    """Descends to the nearest local optimum among affine maps.

    Args:
        pair: The two systems.
        start: The initial correspondences.
        is_fine: Whether to use more windows, and to converge fully on clean data.

    Returns:
        The correspondences at the optimum.
    """
    resolution = _FINE_AFFINE if is_fine else _COARSE_AFFINE
    a, b = pair.windowed_systems
    source = a.training_windows.points[: resolution.reference_count]
    target = b.training_windows.points[: resolution.reference_count]
    descend = functools.partial(
        minimize_set_distance,
        _compute_affine_features(source),
        target[..., :_TARGET_DIMENSION_COUNT],
        query_count=resolution.query_count,
        max_steps=resolution.max_steps,
    )

    coefficients = _fit_coefficients(_compute_affine_features(start.a), start.b, penalty=0.0)
    result = descend(coefficients, tangential_cost=resolution.tangential_cost)
    if is_fine and result.error < _CLEAN_DATA_ERROR:
        result = descend(result.coefficients, tangential_cost=_CLEAN_TANGENTIAL_COST, until_stationary=True)
    return result.build_correspondences(source, target)


def register_nonlinear(
    pair: SystemPair, starts: list[Correspondences], restart_seed: int | None = None
) -> list[Correspondences]:
    """Descends over nonlinear maps from several starts, and drops the worse ones at each resolution.

    A map can be smooth in one direction and steep in the other, so both directions are searched.

    Args:
        pair: The two systems.
        starts: The initial correspondences.
        restart_seed: If given, more starts are drawn with this seed when none of `starts` comes close.

    Returns:
        The best correspondences, followed by any distinct ones that are about as good.
    """
    registrations = _create_registrations(pair)
    searches = _advance_searches(itertools.product(registrations, starts), _COARSE)

    restart_error = np.hypot(pair.thresholds.restart_error, pair.floor)
    if restart_seed is not None and searches[0].correspondences.error > restart_error:
        drawn_starts = run_multistart_icp(*pair.windowed_systems, restart_seed, _RESTART_COUNT)
        distinct_starts = deduplicate_correspondences([*starts, *drawn_starts])
        tried_ids = {id(start) for start in starts}
        new_starts = [start for start in distinct_starts if id(start) not in tried_ids]
        searches += _advance_searches(itertools.product(registrations, new_starts), _COARSE)
        searches.sort(key=lambda search: search.correspondences.error)

    if searches[0].correspondences.error > pair.thresholds.prune_error + pair.floor:
        return [searches[0].correspondences]

    searches = _advance_searches(searches[:_MEDIUM_SEARCH_COUNT], _MEDIUM)
    best = _advance_searches(searches[:_FINE_SEARCH_COUNT], _FINE)[0]
    alternatives = filter_near_best([search.correspondences for search in searches])[1:]
    return [best.correspondences, *alternatives]


def refine_nonlinear(pair: SystemPair, start: Correspondences) -> Correspondences:
    """Descends from `start` at the finest resolution, and returns the better of the two directions."""
    searches = _advance_searches(itertools.product(_create_registrations(pair), [start]), _FINEST)
    return searches[0].correspondences


class _RbfBasis(NamedTuple):
    centers: np.ndarray
    source_features: np.ndarray
    penalty: np.ndarray


class _RbfRegistration:
    """Descent over an affine map plus RBFs in one direction. The basis of each resolution is cached."""

    def __init__(self, source: WindowedSystem, target: WindowedSystem, *, is_from_b: bool) -> None:
        self.source = source.training_windows.points
        self.target = target.training_windows.points
        self.is_from_b = is_from_b
        self._bases: dict[_RbfResolution, _RbfBasis] = {}

    def run_descent(self, start: Correspondences, resolution: _RbfResolution) -> Correspondences:
        if self.is_from_b:
            start = start.swap_systems()
        if resolution not in self._bases:
            self._bases[resolution] = self._build_basis(resolution)
        basis = self._bases[resolution]
        source = self.source[: resolution.reference_count]
        target = self.target[: resolution.reference_count]

        start_features = _compute_nonlinear_features(start.a, basis.centers, resolution.bandwidth)
        result = minimize_set_distance(
            basis.source_features,
            target[..., :_TARGET_DIMENSION_COUNT],
            _fit_coefficients(start_features, start.b, basis.penalty * start.error**2),
            max_steps=resolution.max_steps,
            query_count=resolution.query_count,
            penalty=basis.penalty,
        )
        correspondences = result.build_correspondences(source, target)
        return correspondences.swap_systems() if self.is_from_b else correspondences

    def _build_basis(self, resolution: _RbfResolution) -> _RbfBasis:
        leading_states = flatten_to_rows(self.source)[:, :MATCHED_DIMENSION_COUNT]
        centers = sample_farthest_points(leading_states, resolution.rbf_count)
        source = self.source[: resolution.reference_count].astype(np.float32)
        features = _compute_nonlinear_features(source, centers.astype(np.float32), resolution.bandwidth)
        # The penalty is the norm in the kernel's Hilbert space. The affine features have none.
        kernel_matrix = compute_rbf_features(centers, centers, resolution.bandwidth)
        penalty = _RBF_STIFFNESS * np.pad(kernel_matrix, (0, features.shape[2] - len(centers)))
        return _RbfBasis(centers, features, penalty)


class _Search(NamedTuple):
    registration: _RbfRegistration
    correspondences: Correspondences


def _create_registrations(pair: SystemPair) -> list[_RbfRegistration]:
    a, b = pair.windowed_systems
    return [_RbfRegistration(a, b, is_from_b=False), _RbfRegistration(b, a, is_from_b=True)]


def _advance_searches(
    searches: Iterable[tuple[_RbfRegistration, Correspondences]], resolution: _RbfResolution
) -> list[_Search]:
    """Runs each search at `resolution`, and sorts the results by error."""
    results = [
        _Search(registration, registration.run_descent(start, resolution)) for registration, start in searches
    ]
    return sorted(results, key=lambda search: search.correspondences.error)


def _compute_affine_features(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points[..., :_SOURCE_DIMENSION_COUNT], np.ones_like(points[..., :1])], axis=-1)


def _compute_nonlinear_features(points: np.ndarray, centers: np.ndarray, bandwidth: float) -> np.ndarray:
    leading = points[..., :MATCHED_DIMENSION_COUNT]
    rbf_features = compute_rbf_features(leading, centers, bandwidth)
    return np.concatenate([rbf_features, _compute_affine_features(leading)], axis=-1)


def _fit_coefficients(features: np.ndarray, targets: np.ndarray, penalty: np.ndarray | float) -> np.ndarray:
    """Regresses the leading coordinates of `targets` on `features`, under a quadratic penalty."""
    rows = flatten_to_rows(features)
    gram = rows.T @ rows / len(rows)
    gram += penalty + np.diag(_RELATIVE_RIDGE * np.diag(gram) + _ABSOLUTE_RIDGE)
    cross_moment = rows.T @ flatten_to_rows(targets[..., :_TARGET_DIMENSION_COUNT]) / len(rows)
    return np.linalg.solve(gram, cross_moment)
