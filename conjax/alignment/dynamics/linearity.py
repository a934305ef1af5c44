"""Tests whether a linear model accounts for a recording."""

import itertools
from collections.abc import Iterator

import numpy as np

from conjax.alignment.dynamics.linear_model import LinearModel
from conjax.alignment.numerics.arrays import standardize_columns, subsample_rows
from conjax.alignment.thresholds import Thresholds
from conjax.regression import compute_explained_variance

# The horizons are 1 step, 1 lag, this many lags, and the longest that the segments allow up to this limit.
_MEDIUM_HORIZON_IN_LAGS = 8
_MAX_HORIZON = 300
# Long forecasts cost more, so fewer are made.
_LONG_HORIZON = 50
_SHORT_FORECAST_COUNT = 4000
_LONG_FORECAST_COUNT = 1500
# A horizon is tested only with this many forecasts.
_MIN_FORECASTS_PER_DIMENSION = 4
_MIN_EXTRA_FORECAST_COUNT = 20
# The nonlinear alternative has this many random tanh features, in which inputs have this weight.
_RANDOM_FEATURE_COUNT = 32
_INPUT_WEIGHT = 0.5
# A model that grows by more than this over the longest horizon cannot be simulated.
_MAX_GROWTH = 1e40
# A model whose one-step error exceeds this fraction of the variance predicts too little to count.
_MAX_UNEXPLAINED_FRACTION = 0.75
# Successive one-step errors may have this correlation, and this covariance from rounding.
_MAX_ERROR_CORRELATION = 0.1
_ROUNDING_COVARIANCE = 1e-9
# The squared forecast error may be this many times what independent one-step errors add up to.
_ERROR_ACCUMULATION_FACTOR = 5


def is_linear_model_adequate(
    model: LinearModel,
    states: np.ndarray,
    inputs: np.ndarray,
    *,
    rows_before: np.ndarray,
    rows_after: np.ndarray,
    lag: int,
    embedding_span: int,
    thresholds: Thresholds,
) -> bool:
    """Tests whether a model predicts, and neither nonlinear features nor a longer past improve on it.

    Args:
        model: The fitted model.
        states: Shape (time, model.rank).
        inputs: Shape (time, input_dim).
        rows_before: For each row, the number of earlier rows in its segment.
        rows_after: For each row, the number of later rows in its segment.
        lag: The characteristic lag, in time steps.
        embedding_span: The number of successive rows that share noise.
        thresholds: Gives the allowed nonlinearity and forecast error.

    Returns:
        Whether the model passes at every horizon that has enough data, from one step upward.
    """
    longest_horizon = int(np.clip(np.median(rows_after), 1, _MAX_HORIZON))
    horizons = {min(steps, longest_horizon) for steps in (1, lag, _MEDIUM_HORIZON_IN_LAGS * lag)}
    history_lag = embedding_span + max(1, min(lag, longest_horizon // 2))
    standardized_inputs = standardize_columns(inputs)
    feature_weights, feature_biases = _sample_random_features(model.rank, inputs.shape[1])

    for horizon in sorted({*horizons, longest_horizon}):
        rows = np.flatnonzero((rows_before >= history_lag) & (rows_after >= horizon))
        forecast_count = _SHORT_FORECAST_COUNT if horizon < _LONG_HORIZON else _LONG_FORECAST_COUNT
        rows = subsample_rows(rows, forecast_count)
        if len(rows) < _MIN_FORECASTS_PER_DIMENSION * model.rank + _MIN_EXTRA_FORECAST_COUNT:
            return horizon > 1

        errors = states[rows + horizon] - _forecast_states(model, states, inputs, rows, horizon)
        mean_squared_error = np.square(errors).mean()
        # The present state would predict its own noise, so its forecast from the past stands in for it.
        predicted_states = _forecast_states(model, states, inputs, rows - embedding_span, embedding_span)

        if horizon == 1:
            one_step_squared_error = mean_squared_error
            if abs(model.multipliers.values[0]) > _MAX_GROWTH ** (1 / longest_horizon):
                return False
            if mean_squared_error > _MAX_UNEXPLAINED_FRACTION * states.var():
                return False
            # Under white noise successive errors are uncorrelated or opposed. Smoothed noise persists.
            error_covariance = ((states[rows] - predicted_states) @ model.state_weights * errors).mean()
            max_covariance = _MAX_ERROR_CORRELATION * mean_squared_error + _ROUNDING_COVARIANCE
            if embedding_span == 1 and error_covariance > max_covariance:
                return False

        linear_features = np.hstack([predicted_states, standardized_inputs[rows]])
        random_features = np.tanh(linear_features @ feature_weights + feature_biases)
        all_features = np.hstack([linear_features, states[rows - history_lag], random_features])
        linear_gain = 0.0
        if horizon > lag:
            linear_gain = compute_explained_variance(linear_features, errors)
        nonlinear_gain = compute_explained_variance(all_features, errors) - linear_gain
        if nonlinear_gain > thresholds.max_nonlinearity**2:
            return False

        # Errors that grow faster than a sum of independent ones come from the model, not from noise.
        noise_gain = _compute_noise_gain(model, horizon)
        accumulated_error = _ERROR_ACCUMULATION_FACTOR * one_step_squared_error * noise_gain
        if mean_squared_error - linear_gain > thresholds.default_tolerance**2 + accumulated_error:
            return False
    return True


def _sample_random_features(rank: int, input_dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weights and biases of tanh features that emphasize the leading coordinates."""
    rng = np.random.default_rng(0)
    biases = rng.normal(size=_RANDOM_FEATURE_COUNT)
    scales = np.r_[1 / (1 + np.arange(rank)), np.full(input_dimension, _INPUT_WEIGHT)]
    weights = scales[:, None] * rng.normal(size=(len(scales), _RANDOM_FEATURE_COUNT))
    return weights / np.linalg.norm(scales), biases


def _forecast_states(
    model: LinearModel, states: np.ndarray, inputs: np.ndarray, rows: np.ndarray, step_count: int
) -> np.ndarray:
    forecasts = states[rows]
    for step in range(step_count):
        forecasts = model.advance_states(forecasts, inputs[rows + step])
    return forecasts


def _compute_noise_gain(model: LinearModel, horizon: int) -> float:
    """Returns `1 + |A|^2 + ... + |A^horizon|^2`, by which independent one-step errors accumulate."""
    powers: Iterator[np.ndarray] = itertools.accumulate([model.state_weights] * horizon, np.matmul)
    return 1 + sum(np.square(power).sum() for power in powers)
