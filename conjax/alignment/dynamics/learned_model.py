"""A nonlinear step function learned from a recording, by ridge regression on fixed features."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from conjax.alignment.numerics.arrays import compute_column_std, compute_squared_distances, subsample_rows
from conjax.alignment.numerics.rbf import sample_farthest_points
from conjax.regression import search_ridge

# The size of a full model, and of a small one that only has to measure the noise.
_FULL_SAMPLE_COUNT = 6000
_FULL_CENTER_COUNT = 600
_SMALL_SAMPLE_COUNT = 2500
_SMALL_CENTER_COUNT = 100
_SAMPLES_PER_CENTER = 4
_CANDIDATES_PER_CENTER = 5

# The ridge is validated on the middle one of every five contiguous blocks of time.
_RIDGES = (1e-10, 1e-8, 1e-6, 1e-4)
_BLOCK_COUNT = 20
_FOLD_COUNT = 5
# Predictions are clipped to this multiple of the range of the data, beyond which the model is unreliable.
_RANGE_FACTOR = 1.5

# The numbers of leading coordinates in the nonlinear features, which limit the number of features.
_NONLINEAR_STATE_COUNT = 20
_QUADRATIC_COORDINATE_COUNT = 9
_GATING_INPUT_COUNT = 8
# The total standard deviation of the scaled inputs, beside states of unit total variance.
_INPUT_STD = 0.3
# A multiquadric is sqrt(scale * squared distance + offset).
_MULTIQUADRIC_SCALE = 0.15
_MULTIQUADRIC_OFFSET = 0.1
# The scales of the groups of features set how strongly the ridge penalizes each.
_POLYNOMIAL_SCALE = 3
_GATE_SCALE = 5
_GATE_DIVISOR = 3

_get_product_indices = functools.cache(np.triu_indices)


@dataclass(frozen=True)
class _FeatureMap:
    """Linear, quadratic, multiquadric (Hardy 1971) and input-gated features of a state and its input."""

    input_mean: np.ndarray
    input_scale: np.ndarray
    centers: np.ndarray

    def join_inputs_and_states(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        scaled_inputs = (inputs - self.input_mean) * self.input_scale
        return np.concatenate([scaled_inputs, states[:, :_NONLINEAR_STATE_COUNT]], axis=1)

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        points = self.join_inputs_and_states(states, inputs)
        point_count, dimension = points.shape

        left, right = _get_product_indices(min(dimension, _QUADRATIC_COORDINATE_COUNT))
        products = points[:, left] * points[:, right]
        remaining_states = states[:, _NONLINEAR_STATE_COUNT:]
        constant = np.ones((point_count, 1))
        polynomials = _POLYNOMIAL_SCALE * np.hstack([points, remaining_states, constant, products])

        distance_scale = _MULTIQUADRIC_SCALE**0.5
        multiquadrics = compute_squared_distances(distance_scale * points, distance_scale * self.centers)
        multiquadrics += _MULTIQUADRIC_OFFSET
        np.sqrt(multiquadrics, out=multiquadrics)

        input_dimension = inputs.shape[1]
        if not input_dimension:
            return np.hstack([polynomials, multiquadrics])

        # The square of an input lets a pulse of either sign gate the state.
        scaled_inputs = _GATE_SCALE * points[:, : min(input_dimension, _GATING_INPUT_COUNT)]
        gates = np.hstack([scaled_inputs, scaled_inputs**2 / _GATE_DIVISOR])
        gated_states = gates[:, :, None] * (states[:, None, :_NONLINEAR_STATE_COUNT] / _GATE_DIVISOR)
        return np.hstack([gated_states.reshape(point_count, -1), polynomials, multiquadrics])


@dataclass(frozen=True)
class LearnedStepFunction:
    """The step `x + feature_map(x, u) @ weights`, with each coordinate clipped to its bound."""

    feature_map: _FeatureMap
    weights: np.ndarray
    bounds: np.ndarray

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        next_states = states + self.feature_map(states, inputs) @ self.weights
        return np.minimum(np.maximum(next_states, -self.bounds), self.bounds)


def learn_step_function(
    states: np.ndarray, inputs: np.ndarray, rows: np.ndarray, stride: int, *, is_small: bool
) -> LearnedStepFunction:
    """Regresses the change of the state over `stride` time steps on features of the state and the input.

    The RBF centres are farthest points, so that the rarest states and inputs are covered too.

    Args:
        states: Shape (time, dim), with a total variance of about one.
        inputs: Shape (time, input_dim), where `input_dim` may be 0.
        rows: The rows to train on. Each must have `stride` later rows in its segment.
        stride: The number of time steps that the model advances.
        is_small: Whether to fit a cheaper model, on fewer rows and centres.

    Returns:
        A function of (n, dim) states and their (n, input_dim) mean inputs over the stride.
    """
    if is_small:
        rows = subsample_rows(rows, _SMALL_SAMPLE_COUNT)
        max_center_count = _SMALL_CENTER_COUNT
    else:
        rows = subsample_rows(rows, _FULL_SAMPLE_COUNT)
        max_center_count = _FULL_CENTER_COUNT
    training_states = states[rows]
    training_inputs = inputs[rows[:, None] + np.arange(stride)].mean(axis=1)

    input_scale = _INPUT_STD / (compute_column_std(inputs) * inputs.shape[1] ** 0.5)
    feature_map = _FeatureMap(inputs.mean(axis=0), input_scale, centers=np.empty(0))
    centers = sample_farthest_points(
        feature_map.join_inputs_and_states(training_states, training_inputs),
        min(max_center_count, 1 + len(rows) // _SAMPLES_PER_CENTER),
        candidate_count=_CANDIDATES_PER_CENTER * max_center_count,
    )
    feature_map = replace(feature_map, centers=centers)

    features = feature_map(training_states, training_inputs)
    weights = _fit_weights(features, states[rows + stride] - training_states)
    return LearnedStepFunction(feature_map, weights, _RANGE_FACTOR * abs(states).max(axis=0))


def _fit_weights(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ridge regression on all rows, with the ridge that has the lowest absolute validation error."""
    row_count, feature_count = features.shape
    blocks = np.arange(row_count) * _BLOCK_COUNT // row_count
    is_validation = blocks % _FOLD_COUNT == _FOLD_COUNT // 2
    validation_features = features[is_validation]
    validation_targets = targets[is_validation]

    gram = features.T @ features
    cross_moment = features.T @ targets
    training_gram = gram - validation_features.T @ validation_features
    training_cross_moment = cross_moment - validation_features.T @ validation_targets
    penalty = row_count * np.eye(feature_count)

    def fit_training_rows(ridge: float) -> np.ndarray:
        return np.linalg.solve(training_gram + ridge * penalty, training_cross_moment)

    def compute_validation_error(weights: np.ndarray) -> float:
        return abs(validation_features @ weights - validation_targets).sum()

    best = search_ridge(_RIDGES, fit_training_rows, compute_validation_error)
    return np.linalg.solve(gram + best.ridge * penalty, cross_moment)
