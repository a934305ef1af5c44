"""The characteristic time scale of a recording, and its level of white noise."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.preprocessing.segments import compute_typical_length, find_valid_start_indices
from conjax.trials import Trials

# The displacement is measured from this many rows, at every short lag and at geometrically spaced ones.
_SAMPLE_COUNT = 3000
_CONSECUTIVE_LAG_COUNT = 8
_GEOMETRIC_LAG_COUNT = 50
# Weights that extrapolate an even polynomial of degree 0, 2 or 4 from the lags 1, 2 and 3 to lag 0.
_EXTRAPOLATION_WEIGHTS = ([1.0], [4 / 3, -1 / 3], [1.5, -0.6, 0.1])
# A fourth difference multiplies the variance of white noise by 70, and nearly cancels a smooth signal.
_DIFFERENCE_ORDER = 4
_DIFFERENCE_VARIANCE_GAIN = 70
# Converts the median square of Gaussian noise to the mean squared difference of two samples, 2 / 0.455.
_MEDIAN_TO_SQUARED_DIFFERENCE = 4.5
# This quantile of the displacement over all lags estimates its plateau.
_PLATEAU_QUANTILE = 0.9
# A series that reaches this fraction of the plateau in one step is a discrete map, or noise.
_DISCRETE_MAP_FRACTION = 0.85


class TimeScale(NamedTuple):
    """The characteristic lag in time steps, and the total variance of the white noise."""

    lag: float
    noise_variance: float


# Motion that is not smooth cannot be told from noise by its displacement.
_DISCRETE_TIME_SCALE = TimeScale(lag=1.0, noise_variance=0.0)


def estimate_time_scale(segments: Trials) -> TimeScale:
    """Finds the lag at which the mean squared displacement is halfway from the noise level to its plateau.

    For an oscillation, that is about a sixth of a cycle.

    Args:
        segments: Gap-free series, each of shape (time, dim).

    Returns:
        The lag, which is at least 1, and the noise variance summed over the dimensions.
    """
    states = np.concatenate(segments)
    max_lag = max(1, compute_typical_length(segments) // 2)
    consecutive_lags = np.arange(1, min(max_lag, _CONSECUTIVE_LAG_COUNT) + 1)
    geometric_lags = np.geomspace(1, max_lag, _GEOMETRIC_LAG_COUNT).round()
    lags = np.unique(np.r_[consecutive_lags, geometric_lags].astype(int))
    starts = subsample_rows(find_valid_start_indices(segments, max_lag), _SAMPLE_COUNT)
    displacements = np.array(
        [np.square(states[starts + lag] - states[starts]).sum(axis=1).mean() for lag in lags]
    )

    # Smooth motion grows in even powers of the lag, so the displacement that remains at lag 0 is noise.
    noise_estimates = [
        weights @ displacements[: len(weights)]
        for weights in _EXTRAPOLATION_WEIGHTS
        if len(weights) <= len(lags)
    ]
    if max_lag >= _DIFFERENCE_ORDER:
        # A sharp transient also looks like noise, but in few rows, which a median ignores.
        windows = states[starts[:, None] + np.arange(_DIFFERENCE_ORDER + 1)]
        differences = np.diff(windows, _DIFFERENCE_ORDER, axis=1)
        median_square = np.median(np.square(differences).sum(axis=(1, 2)))
        noise_estimates.append(_MEDIAN_TO_SQUARED_DIFFERENCE * median_square / _DIFFERENCE_VARIANCE_GAIN)
    noise_displacement = max(min(noise_estimates), 0)

    plateau = min(np.quantile(displacements, _PLATEAU_QUANTILE), 2 * states.var(axis=0).sum())
    if displacements[0] > _DISCRETE_MAP_FRACTION * plateau:
        return _DISCRETE_TIME_SCALE
    is_alternating = len(lags) > 1 and displacements[1] <= displacements[0]
    if is_alternating and displacements[0] > plateau / 2:
        return _DISCRETE_TIME_SCALE

    half_level = noise_displacement + (plateau - noise_displacement) / 2
    crossing_index = int(np.argmax(displacements >= half_level))
    if crossing_index == 0:
        return _DISCRETE_TIME_SCALE
    bracket = slice(crossing_index - 1, crossing_index + 1)
    lag = np.interp(half_level, displacements[bracket], lags[bracket])
    return TimeScale(float(lag), float(noise_displacement / 2))
