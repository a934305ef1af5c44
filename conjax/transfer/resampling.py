"""Brings A's trials to the sampling interval of B, and estimates that interval if it is unknown."""

import numpy as np
from scipy.interpolate import CubicSpline

from conjax.alignment.api import align
from conjax.alignment.preprocessing.time_scales import estimate_time_scale
from conjax.data.views import Views, filter_by_min_length, truncate_to_row_count
from conjax.observations import Standardizer
from conjax.trials import Trials

# A ratio of sampling intervals this close to 1 is rounding error in a time column.
_RATIO_TOLERANCE = 1e-3
# No sensor makes a system appear this many times faster or slower, so the units of time must differ.
_MAX_APPARENT_SPEED_RATIO = 3.0
# The time scale is fitted with about this many samples in a characteristic lag, on this many rows of A.
_SAMPLES_PER_LAG = 8
_FITTED_ROW_COUNT = 5000


def resample_views(views: Views, ratio: float) -> Views:
    """Resamples A's trials. Observations are interpolated by cubic splines, and inputs are averaged.

    Args:
        views: Trials under "a" and, if A is driven, "inputs".
        ratio: The new sampling interval, in rows of `views`.

    Returns:
        The resampled trials, without those that are too short to resample.

    Raises:
        ValueError: If every trial is too short.
    """
    if abs(ratio - 1) < _RATIO_TOLERANCE:
        return views

    # A trial must span two new intervals, and have enough rows for a cubic spline.
    min_length = int(2 * max(ratio, 2)) + 1
    views = filter_by_min_length(views, min_length)
    if not views["a"]:
        raise ValueError(
            f"A's trials are too short to resample: one of B's samples spans {ratio:.3g} of A's, so a trial "
            f"needs {min_length} samples; check transfer.time_scale"
        )

    resampled = {"a": [_interpolate_observations(trial, ratio) for trial in views["a"]]}
    if "inputs" in views:
        resampled["inputs"] = [_average_inputs(trial, ratio) for trial in views["inputs"]]
    return resampled


def fit_relative_time_scale(a: Trials, b: Trials, stated_ratio: float, seed: int) -> float:
    """Estimates a mismatch between the units of time of A and B, as when one file states no unit.

    Args:
        a: A's observations.
        b: B's observations.
        stated_ratio: B's sampling interval divided by A's, according to the data.
        seed: Seeds `align`.

    Returns:
        The factor that corrects `stated_ratio`. It is exactly 1, unless the characteristic lags of the two
        systems contradict `stated_ratio` by a factor of 3 or more.
    """
    a_lag = _compute_characteristic_lag(a)
    b_lag = _compute_characteristic_lag(b)
    initial_scale = a_lag / b_lag / stated_ratio
    is_undersampled = min(a_lag, b_lag) <= 1
    if is_undersampled or 1 / _MAX_APPARENT_SPEED_RATIO < initial_scale < _MAX_APPARENT_SPEED_RATIO:
        return 1.0

    b_stride = max(round(b_lag / _SAMPLES_PER_LAG), 1)
    strided_b = [trial[::b_stride] for trial in b]
    a_row_count = int(_FITTED_ROW_COUNT * initial_scale * stated_ratio * b_stride)
    truncated_a = truncate_to_row_count({"a": a}, a_row_count)
    resampled_a = resample_views(truncated_a, initial_scale * stated_ratio * b_stride)["a"]
    alignment = align(resampled_a, strided_b, map="affine", fit_time_scale=True, seed=seed)
    return initial_scale * (alignment.time_scale or 1.0)


def _compute_characteristic_lag(trials: Trials) -> float:
    standardizer = Standardizer.fit(np.concatenate(trials))
    lag, _ = estimate_time_scale([standardizer.standardize(trial) for trial in trials])
    return lag


def _compute_sample_times(row_count: int, ratio: float) -> np.ndarray:
    """Returns the times, in rows, of the new samples whose interval lies within the trial."""
    return np.arange(0, row_count - max(ratio, 1), ratio)


def _interpolate_observations(trial: np.ndarray, ratio: float) -> np.ndarray:
    spline = CubicSpline(np.arange(len(trial)), trial)
    return spline(_compute_sample_times(len(trial), ratio))


def _average_inputs(trial: np.ndarray, ratio: float) -> np.ndarray:
    """Averages piecewise constant inputs over each new interval, which preserves their integral."""
    row_times = np.arange(len(trial) + 1)
    row_integrals = np.cumsum(np.pad(trial, ((1, 0), (0, 0))), axis=0)

    def integrate_until(times: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(times, row_times, column) for column in row_integrals.T])

    start_times = _compute_sample_times(len(trial), ratio)
    return (integrate_until(start_times + ratio) - integrate_until(start_times)) / ratio
