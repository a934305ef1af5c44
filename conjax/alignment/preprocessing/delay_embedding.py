"""Reconstructs a state from the past of a single channel."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.numerics.neighbors import find_nearest_neighbors
from conjax.alignment.preprocessing.segments import compute_typical_length, find_valid_start_indices
from conjax.alignment.preprocessing.time_scales import estimate_time_scale
from conjax.trials import Trials

# The limits on an embedding: its number of coordinates, and a span of a third of a segment.
_MAX_DELAY_COUNT = 5
_EMBEDDINGS_PER_SEGMENT = 3
# The sample on which nearest-neighbour forecasts compare the numbers of coordinates.
_MIN_WINDOW_COUNT = 20
_MAX_WINDOW_COUNT = 4000
_QUERY_COUNT = 500
# An embedding suffices if its forecast error is within this factor of the best, or is negligible.
_MAX_ERROR_RATIO = 1.5
_NEGLIGIBLE_ERROR = 0.02
# The fewest coordinates for a discrete map, for a flow, and for a densely sampled flow.
_MIN_MAP_DELAY_COUNT = 2
_MIN_FLOW_DELAY_COUNT = 3
_MIN_DENSE_DELAY_COUNT = 4
# The characteristic lags from which a series counts as a flow, and as densely sampled.
_MIN_FLOW_LAG = 2
_MIN_DENSE_LAG = 4
# The lag of a densely sampled series is divided by one of these, according to its fraction of noise.
_CLEAN_LAG_DIVISOR = 4
_NOISY_LAG_DIVISOR = 2
_MAX_CLEAN_NOISE_FRACTION = 1e-3


class DelaySpec(NamedTuple):
    """The number of delay coordinates for each channel, and the time steps between them."""

    coordinate_count: int
    lag: int


NO_DELAYS = DelaySpec(1, 1)


def delay_embed(series: np.ndarray, count: int, lag: int) -> np.ndarray:
    """Stacks delayed copies of a series, so that row t is `x[t], x[t - lag], x[t - 2 lag], ...`.

    Args:
        series: Shape (..., time, dim).
        count: The number of copies.
        lag: The time steps between copies.

    Returns:
        Shape (..., time, count * dim), with NaN for the times before the start.
    """
    times = np.arange(series.shape[-2])[:, None] - lag * np.arange(count)
    delayed = np.where(times[..., None] >= 0, series[..., np.maximum(times, 0), :], np.nan)
    return delayed.reshape(*series.shape[:-1], -1)


def choose_delays(segments: Trials) -> DelaySpec:
    """Chooses the smallest delay embedding that makes a series predictable.

    Args:
        segments: Gap-free series, each of shape (time, 1).

    Returns:
        The embedding, which is `NO_DELAYS` if the series is too short or is already a complete state.
    """
    length = compute_typical_length(segments)
    time_scale = estimate_time_scale(segments)
    lag = max(1, min(round(time_scale.lag), length // (_EMBEDDINGS_PER_SEGMENT * _MAX_DELAY_COUNT)))
    max_count = min(_MAX_DELAY_COUNT, max(1, length // _EMBEDDINGS_PER_SEGMENT))

    values = np.concatenate(segments)[:, 0]
    starts = subsample_rows(find_valid_start_indices(segments, max_count * lag), _MAX_WINDOW_COUNT)
    if len(starts) < _MIN_WINDOW_COUNT:
        return NO_DELAYS
    windows = values[starts[:, None] + lag * np.arange(max_count + 1)]
    errors = _compute_forecast_errors((windows - values.mean()) / values.std())
    sufficient_error = max(_MAX_ERROR_RATIO * min(errors), _NEGLIGIBLE_ERROR)
    count = 1 + int(np.argmax(np.array(errors) <= sufficient_error))
    if count == 1 and errors[0] <= _NEGLIGIBLE_ERROR:
        return NO_DELAYS

    if lag < _MIN_DENSE_LAG:
        min_count = _MIN_MAP_DELAY_COUNT if time_scale.lag < _MIN_FLOW_LAG else _MIN_FLOW_DELAY_COUNT
        return DelaySpec(min(max_count, max(count, min_count)), lag)

    # Closer delays fold the attractor less, but their differences are more sensitive to noise.
    is_clean = time_scale.noise_variance < _MAX_CLEAN_NOISE_FRACTION * values.var()
    divisor = _CLEAN_LAG_DIVISOR if is_clean else _NOISY_LAG_DIVISOR
    return DelaySpec(max(count + 1, _MIN_DENSE_DELAY_COUNT), max(_MIN_FLOW_LAG, round(lag / divisor)))


def _compute_forecast_errors(windows: np.ndarray) -> list[float]:
    """Returns the RMS errors of nearest-neighbour forecasts of the last column from 1, 2, ... before it."""
    references = windows[: len(windows) // 2]
    queries = subsample_rows(windows[len(windows) // 2 :], _QUERY_COUNT)
    errors = []
    for count in range(1, windows.shape[1]):
        history = slice(-1 - count, -1)
        nearest_indices = find_nearest_neighbors(queries[:, history], references[:, history])[:, 0]
        errors.append(np.sqrt(np.square(queries[:, -1] - references[nearest_indices, -1]).mean()))
    return errors
