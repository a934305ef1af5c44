"""The arrays behind the figure of an alignment. Their names are keys of the stored file."""

from dataclasses import replace

import numpy as np

from conjax.alignment.correspondence.base import MapCandidate
from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.correspondence.trial_grid import build_trial_grid
from conjax.alignment.invariants.attractors import find_attractors
from conjax.alignment.numerics.arrays import flatten_to_rows, subsample_rows
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.numerics.residuals import compute_point_errors
from conjax.alignment.numerics.transforms import COARSE_INVERSE_TOLERANCE, Transform
from conjax.alignment.scoring.map_score import estimate_map_error
from conjax.alignment.scoring.windows import WindowedSystem, get_default_windows

# Limits on the size of the stored arrays.
_WINDOW_COUNT = 250
_TRIAL_COUNT = 200
_TRIAL_DIMENSION_COUNT = 3
# The Procrustes baseline is fitted to this many pairs.
_PROCRUSTES_SAMPLE_COUNT = 500
# A floor of zero could not be drawn on a logarithmic axis.
_MIN_DRAWN_FLOOR = 1e-6
# The condition code of a trial that has no label.
_UNLABELLED = -1


def compute_figure_data(candidate: MapCandidate, user_transform: Transform) -> dict[str, np.ndarray]:
    """Computes the arrays that `reports.alignment_figures` draws.

    Args:
        candidate: The selected map.
        user_transform: The same map in the user's units.

    Returns:
        Arrays by name. Positions are in the leading scoring coordinates of system b, where "image" means
        system a under the map and "target" means system b.
    """
    pair = candidate.pair
    score = candidate.score
    a, b = pair.windowed_systems
    windows_a, windows_b = pair.paired_windows or (a.held_out_windows, b.held_out_windows)
    durations = [a.duration, *(horizon.duration for horizon in score.long_horizon_scores)]
    singular_values = np.linalg.svd(user_transform.affine_part.matrix, compute_uv=False)
    point_errors = compute_point_errors(score.forward_residuals[:_WINDOW_COUNT, :-1])

    data = {
        "target": _project_to_2d(windows_b.points[:_WINDOW_COUNT]),
        "image": _project_to_2d(windows_a[:_WINDOW_COUNT].apply_transform(score.transform).points),
        "residual": point_errors.astype(np.float32).ravel(),
        "horizon": np.array(durations) * (pair.a.dt or 1.0),
        "errors": _compute_error_curves(candidate),
        "singular_values": singular_values[: min(pair.a.dimension, pair.b.dimension)],
    }
    if pair.b.dimension == 1:
        return data

    fixed_points_a = _find_fixed_points(a)
    if fixed_points_a is not None:
        data["image_fixed_points"] = score.transform(fixed_points_a, COARSE_INVERSE_TOLERANCE)[:, :2]
    fixed_points_b = _find_fixed_points(b)
    if fixed_points_b is not None:
        data["target_fixed_points"] = fixed_points_b[:, :2]
    if candidate.method.matches_whole_trials or pair.a.conditions or pair.b.conditions:
        data |= _compute_trial_data(candidate)
    return data


def _project_to_2d(windows: np.ndarray) -> np.ndarray:
    """Returns two coordinates of all points but each window's last. A single one gets its next value."""
    coordinates = np.dstack([windows[:, :-1, :2], windows[:, 1:, :1]])
    return flatten_to_rows(coordinates[..., :2].astype(np.float32))


def _compute_error_curves(candidate: MapCandidate) -> np.ndarray:
    """Returns the rows map, Procrustes, floor and null by horizon, with NaN where one is not measured."""
    score = candidate.score
    first_direction = max(score.directions, key=lambda direction: direction.error)
    directions = [first_direction, *(horizon.worst_direction for horizon in score.long_horizon_scores)]

    best = candidate.correspondences[0]
    sample = Correspondences(
        subsample_rows(flatten_to_rows(best.a), _PROCRUSTES_SAMPLE_COUNT),
        subsample_rows(flatten_to_rows(best.b), _PROCRUSTES_SAMPLE_COUNT),
    )
    procrustes_error = estimate_map_error(candidate.pair, fit_transform(candidate.pair, "orthogonal", sample))
    unmeasured = [np.nan] * len(score.long_horizon_scores)
    return np.array(
        [
            [direction.error for direction in directions],
            [procrustes_error, *unmeasured],
            [max(direction.floor, _MIN_DRAWN_FLOOR) for direction in directions],
            [first_direction.null, *unmeasured],
        ]
    )


def _find_fixed_points(windowed: WindowedSystem) -> np.ndarray | None:
    """Returns a nonlinear system's attractors in the scoring coordinates of `windowed`."""
    if windowed.system.is_linear:
        return None
    attractors = find_attractors(windowed.system)
    if attractors is None:
        return None
    whitened_centers = get_default_windows(windowed.system).scaling.invert()(attractors.centers)
    return windowed.scaling(whitened_centers)


def _compute_trial_data(candidate: MapCandidate) -> dict[str, np.ndarray]:
    grid = build_trial_grid(replace(candidate.pair, paired_trial_indices=None))
    names = sorted({str(label) for label in grid.a.labels + grid.b.labels if label is not None})
    images = candidate.score.transform(grid.a.states, COARSE_INVERSE_TOLERANCE)

    data = {"conditions": np.array(names, str)}
    for prefix, states, labels in (
        ("image", images, grid.a.labels),
        ("target", grid.b.states, grid.b.labels),
    ):
        codes = [_UNLABELLED if label is None else names.index(str(label)) for label in labels]
        data[f"{prefix}_trials"] = states[:_TRIAL_COUNT, :, :_TRIAL_DIMENSION_COUNT]
        data[f"{prefix}_conditions"] = np.array(codes[:_TRIAL_COUNT])
    return data
