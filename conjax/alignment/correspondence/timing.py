"""Fits the two freedoms of a conjugacy in time: a time scale, and a shift along the trajectories."""

from dataclasses import replace

import numpy as np

from conjax.alignment.numerics.affine_fitting import fit_affine
from conjax.alignment.numerics.arrays import flatten_to_rows
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.numerics.neighbors import project_windows
from conjax.alignment.numerics.residuals import compute_point_errors, compute_window_errors
from conjax.alignment.numerics.transforms import Transform
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.window_spec import MIN_SMOOTH_LAG
from conjax.alignment.scoring.windows import WindowedSystem
from conjax.regression import least_squares

# The number of windows on which each time scale or shift is evaluated.
_QUERY_COUNT = 200
# The local search for a time scale.
_TIME_SCALE_REFERENCE_COUNT = 2000
_TIME_SCALE_FACTOR_BOUNDS = (0.85, 1.18)
_TIME_SCALE_TOLERANCE = 1e-4
# Lengthened windows can pass the end of their segment, so only this fraction of the errors is averaged.
_TRIMMED_FRACTION = 0.8

# From this rank upward, an affine map can shift time.
_MIN_SHIFT_RANK = 6
# The candidate shifts, in characteristic lags, and the number of pairs that the best one returns.
_SHIFTS_IN_LAGS = np.linspace(-0.6, 0.6, 37)
_SHIFTED_PAIR_COUNT = 1000
# Shifts within this factor of the lowest error count as fitting.
_MAX_SHIFT_ERROR_RATIO = 1.25
# With this ridge, a regression cannot amplify weak directions.
_DISTORTION_RIDGE = 1.0


def optimize_time_scale(pair: SystemPair, transform: Transform) -> SystemPair:
    """Returns `pair` at the nearby time scale at which `transform` best matches the training windows."""
    from scipy.optimize import minimize_scalar  # Slow to import, and most comparisons do not need it.

    a, b = pair.windowed_systems
    references = a.training_windows[:_TIME_SCALE_REFERENCE_COUNT].apply_transform(transform).points

    def compute_trimmed_error(factor: float) -> float:
        windows = b.resample_windows(_QUERY_COUNT, length_factor=factor)
        errors = np.sort(compute_window_errors(windows - project_windows(windows, references)))
        return float(errors[: 1 + int(_TRIMMED_FRACTION * len(errors))].mean())

    result = minimize_scalar(
        compute_trimmed_error,
        bounds=_TIME_SCALE_FACTOR_BOUNDS,
        method="bounded",
        options={"xatol": _TIME_SCALE_TOLERANCE},
    )
    return replace(pair, time_scale=pair.time_scale * float(result.x))


def select_time_shift(pair: SystemPair, transform: Transform, search_error: float) -> Correspondences | None:
    """Chooses among conjugacies that differ only by a shift in time.

    If h is a conjugacy, so is h followed by the flow over a short time. In few dimensions that map is not
    affine, but a network's state holds enough of its past and future for an affine map to shift time. Of the
    shifts that fit, the one closest to a similarity transform best pairs simultaneous states.

    Args:
        pair: The two systems.
        transform: A map that fits.
        search_error: The error of the correspondences behind `transform`.

    Returns:
        The correspondences of the shifted map, or None if no shift is needed.
    """
    rank = min(pair.a.signal_rank, pair.b.signal_rank)
    is_smooth = pair.a.characteristic_lag >= MIN_SMOOTH_LAG
    if rank < _MIN_SHIFT_RANK or not is_smooth or search_error > pair.thresholds.close_fit_error:
        return None

    a, b = pair.windowed_systems
    images = transform(a.training_windows.points[:_SHIFTED_PAIR_COUNT])
    partners = project_windows(images, b.training_windows.points)
    y = flatten_to_rows(partners[:_QUERY_COUNT])

    shifts = pair.a.characteristic_lag * _SHIFTS_IN_LAGS
    errors = np.empty(len(shifts))
    distortions = np.empty(len(shifts))
    for index, shift in enumerate(shifts):
        x = flatten_to_rows(a.resample_windows(_QUERY_COUNT, shift=shift))
        errors[index] = _compute_affine_error(x, y)
        distortions[index] = _compute_distortion(_restore_channel_metric(a, x), _restore_channel_metric(b, y))

    is_fitting = errors <= _MAX_SHIFT_ERROR_RATIO * errors.min()
    best_index = np.argmin(np.where(is_fitting, distortions, np.inf))
    zero_shift_index = len(shifts) // 2
    if abs(best_index - zero_shift_index) <= 1:
        return None
    shifted_windows = a.resample_windows(_SHIFTED_PAIR_COUNT, shift=shifts[best_index])
    return Correspondences(shifted_windows, partners, search_error)


def _compute_affine_error(x: np.ndarray, y: np.ndarray) -> float:
    affine = fit_affine(x, y)
    forward_error = np.median(compute_point_errors(affine(x) - y))
    return forward_error + np.median(compute_point_errors(affine.invert()(y) - x))


def _restore_channel_metric(windowed: WindowedSystem, states: np.ndarray) -> np.ndarray:
    """Applies the triangular factor of the decoder, which gives the channels' distances in few columns."""
    return states @ np.transpose(np.linalg.qr(windowed.encoder.inverse_matrix, mode="r"))


def _compute_distortion(x: np.ndarray, y: np.ndarray) -> float:
    """Returns the relative squared error of strongly regularized regressions, summed over both directions."""
    distortion = 0.0
    for source, target in ((x, y), (y, x)):
        matrix, offset = least_squares(source, target, ridge=_DISTORTION_RIDGE)
        distortion += np.square(source @ matrix.T + offset - target).mean() / target.var(axis=0).mean()
    return distortion
