"""Correspondence between driven systems: each one's model is run under the other's recorded inputs."""

from dataclasses import replace

import numpy as np

from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod, MapCandidate
from conjax.alignment.correspondence.linear_models import find_linear_maps
from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.numerics.affine_fitting import fit_regularized_affine
from conjax.alignment.numerics.arrays import flatten_to_rows, orthogonalize_matrices
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.numerics.residuals import compute_window_errors
from conjax.alignment.numerics.transforms import (
    COARSE_INVERSE_TOLERANCE,
    AffineTransform,
    Transform,
    compose_transforms,
)
from conjax.alignment.scoring.synchronization import compute_long_span, select_initial_windows
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import WindowBatch

# The duration of a simulation, in characteristic lags.
_SIMULATION_LAG_COUNT = 8
# The first sixth of a simulation depends mostly on its initial state, and is discarded.
_TRANSIENT_DIVISOR = 6
# A learned model sometimes ends in the wrong basin, so pairs beyond this many median errors are dropped.
_OUTLIER_ERROR_IN_MEDIANS = 3
# The numbers of simulations in one search.
_AFFINE_ROUND_COUNT = 6
_FLOW_ROUND_COUNT = 3
# An affine search stops once a round leaves more than this fraction of the previous error.
_MAX_AFFINE_ERROR_RATIO = 0.9
# Up to this dimension, a few random orthogonal maps cover the possible initial maps.
_MAX_RANDOM_START_DIMENSION = 3


class SimulationMethod(CorrespondenceMethod):
    """Pairs each system's recorded states with the other's simulated response to the same inputs.

    A system that forgets its initial state soon reaches the corresponding state. One that does not forget
    comes closer to it each time that the map is fitted again.
    """

    name = "simulations"

    def is_applicable(self, pair: SystemPair) -> bool:
        return pair.is_driven

    def search_affine_map(
        self, pair: SystemPair, previous: MapCandidate | None, fit_time_scale: bool
    ) -> AffineSearchResult:
        # One search starts without a map, and one from the first map between the linear fits, if any.
        linear_maps = find_linear_maps(pair, initial_guesses=[])
        initial_maps = [None, *linear_maps[:1]]
        results = [_iterate_affine_simulations(pair, initial_map) for initial_map in initial_maps]
        if min(result.error for result in results) > pair.thresholds.close_fit_error:
            # A system that retains its initial state needs a nearly correct initial map.
            for initial_map in _sample_orthogonal_maps(pair):
                results.append(_iterate_affine_simulations(pair, initial_map))
        best = min(results, key=lambda result: result.error)
        return AffineSearchResult(self.build_candidate(pair, "affine", [best]))

    def fit_flow(
        self, affine: MapCandidate, flow_starts: tuple[Correspondences, ...], fit_time_scale: bool
    ) -> MapCandidate:
        pair = affine.pair
        correspondences = _simulate_correspondences(pair, affine.score.transform)
        for _ in range(_FLOW_ROUND_COUNT - 1):
            correspondences = _simulate_correspondences(pair, fit_transform(pair, "flow", correspondences))
        return self.build_candidate(pair, "flow", [correspondences])


def _iterate_affine_simulations(pair: SystemPair, initial_map: Transform | None) -> Correspondences:
    """Alternates between simulating and fitting an affine map, for as long as the error falls."""
    correspondences = _simulate_correspondences(pair, initial_map)
    for _ in range(_AFFINE_ROUND_COUNT - 1):
        updated = _simulate_correspondences(pair, fit_transform(pair, "affine", correspondences))
        if updated.error > _MAX_AFFINE_ERROR_RATIO * correspondences.error:
            break
        correspondences = updated
    return correspondences


def _simulate_correspondences(pair: SystemPair, transform: Transform | None) -> Correspondences:
    """Starts each simulation where `transform` maps the other system's state, or else at the mean start."""
    a, b = pair.windowed_systems
    span = min(compute_long_span(system, _SIMULATION_LAG_COUNT) for system in pair.systems)
    windows_a, offsets = select_initial_windows(a, span)
    windows_b, _ = select_initial_windows(b, span)

    if transform is None:
        initial_states_b = _repeat_mean_initial_state(windows_b, len(windows_a))
        initial_states_a = _repeat_mean_initial_state(windows_a, len(windows_b))
    else:
        initial_states_b = transform(windows_a.points[:, :1])
        initial_states_a = transform.invert()(windows_b.points[:, :1], COARSE_INVERSE_TOLERANCE)
    simulated_b = b.simulate_windows(replace(windows_a, points=initial_states_b), offsets=offsets)
    simulated_a = a.simulate_windows(replace(windows_b, points=initial_states_a), offsets=offsets)

    transient_count = len(offsets) // _TRANSIENT_DIVISOR
    trajectories_a = np.concatenate([windows_a.points, simulated_a])
    trajectories_b = np.concatenate([simulated_b, windows_b.points])
    points_a = flatten_to_rows(trajectories_a[:, transient_count:])[:, None]
    points_b = flatten_to_rows(trajectories_b[:, transient_count:])[:, None]

    errors = compute_window_errors(fit_regularized_affine(points_a, points_b)(points_a) - points_b)
    is_inlier = errors <= _OUTLIER_ERROR_IN_MEDIANS * np.median(errors)
    return Correspondences(points_a[is_inlier], points_b[is_inlier], float(errors.mean()))


def _repeat_mean_initial_state(windows: WindowBatch, count: int) -> np.ndarray:
    mean_state = windows.points[:, :1].mean(axis=0)
    return np.broadcast_to(mean_state, (count, *mean_state.shape))


def _sample_orthogonal_maps(pair: SystemPair) -> list[Transform]:
    """Returns random orthogonal maps and their negatives; none if a system has too many dimensions."""
    dimension = max(pair.a.dimension, pair.b.dimension)
    if dimension > _MAX_RANDOM_START_DIMENSION:
        return []
    count = dimension**2 // 2 + 1  # It grows like the number of angles of a rotation.
    gaussian = np.random.default_rng(pair.seed).normal(size=(count, pair.b.dimension, pair.a.dimension))
    maps = []
    for matrix in orthogonalize_matrices(gaussian):
        maps.append(compose_transforms(AffineTransform.from_matrix(matrix)))
        maps.append(compose_transforms(AffineTransform.from_matrix(-matrix)))
    return maps
