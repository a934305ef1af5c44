"""Reconstructs the state of a driven system from its past outputs and inputs."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.arrays import EPSILON, MIN_SCALE, subsample_rows
from conjax.alignment.numerics.transforms import AffineTransform
from conjax.alignment.preprocessing.delay_embedding import DelaySpec, delay_embed
from conjax.regression import least_squares
from conjax.trials import Trials

# Limits on the size of the state and of the regression.
_MAX_ORDER = 8
_MAX_SAMPLE_COUNT = 20_000
_MIN_SAMPLES_PER_COLUMN = 4
# Delayed copies of a smooth series are nearly collinear.
_RIDGE = 1e-9
# The chance level is the difference between fits on the even and the odd ones of this many blocks.
_BLOCK_COUNT = 16
# A direction that is this much weaker than the first is dropped even in noise-free data.
_MIN_RELATIVE_SINGULAR_VALUE = 2e-3


class IdentifiedStates(NamedTuple):
    """Trials of shape (time, order), and the least-squares map from the delayed outputs to them."""

    states: Trials
    encoder: AffineTransform


def identify_subspace_states(outputs: Trials, inputs: Trials, delays: DelaySpec) -> IdentifiedStates | None:
    """Finds the few directions in which past outputs and inputs predict future outputs.

    This is subspace identification (N4SID; Van Overschee and De Moor 1994). Raw delays of the inputs cannot
    serve as states, because any two systems on the same inputs share them.

    Args:
        outputs: Trials of shape (time, channels).
        inputs: Trials of shape (time, input_dim).
        delays: The number and the spacing of the past and future samples.

    Returns:
        The states, which are NaN where the past is incomplete. None if there are too few rows.
    """
    stacked_trials = [_stack_past_and_future(*trial, delays) for trial in zip(outputs, inputs, strict=True)]
    output_width = delays.coordinate_count * outputs[0].shape[1]
    past_width = output_width + (delays.coordinate_count - 1) * inputs[0].shape[1]

    rows = np.concatenate(stacked_trials)
    rows = subsample_rows(rows[np.isfinite(rows).all(axis=1)], _MAX_SAMPLE_COUNT)
    if len(rows) < _MIN_SAMPLES_PER_COLUMN * rows.shape[1]:
        return None
    mean = rows.mean(axis=0)
    scale = rows.std(axis=0) + MIN_SCALE
    standardized = (rows - mean) / scale

    def fit_past_weights(samples: np.ndarray) -> np.ndarray:
        """Regresses the future outputs on all other columns, and returns the weights of the past ones."""
        matrix, _ = least_squares(samples[:, :-output_width], samples[:, -output_width:], ridge=_RIDGE)
        return matrix[:, :past_width]

    weights = fit_past_weights(standardized)
    is_even_block = np.arange(len(rows)) * _BLOCK_COUNT // len(rows) % 2 == 0
    even_weights = fit_past_weights(standardized[is_even_block])
    odd_weights = fit_past_weights(standardized[~is_even_block])

    past = standardized[:, :past_width]
    _, singular_values, directions = np.linalg.svd(past @ weights.T, full_matrices=False)
    chance_level = np.linalg.norm(past @ (even_weights - odd_weights).T, 2)
    min_singular_value = max(chance_level, _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0])
    order = int(np.clip(np.sum(singular_values > min_singular_value), 1, _MAX_ORDER))
    projection = directions[:order] @ weights

    def compute_states(stacked: np.ndarray) -> np.ndarray:
        return (stacked[:, :past_width] - mean[:past_width]) / scale[:past_width] @ projection.T

    delayed_outputs = rows[:, :output_width]
    states = compute_states(rows)
    forward = least_squares(delayed_outputs, states, ridge=EPSILON)
    inverse = least_squares(states, delayed_outputs)
    state_trials = [compute_states(trial) for trial in stacked_trials]
    return IdentifiedStates(state_trials, AffineTransform(*forward, *inverse))


def _stack_past_and_future(outputs: np.ndarray, inputs: np.ndarray, delays: DelaySpec) -> np.ndarray:
    """Returns the columns of past outputs, past inputs, future inputs and future outputs, in that order."""
    count, lag = delays
    # At each row, the mean of the inputs that acted during the preceding `lag` steps.
    recent_inputs = delay_embed(inputs, lag + 1, 1).reshape(len(inputs), lag + 1, -1)
    mean_inputs = recent_inputs[:, 1:].mean(axis=1)

    def embed_future(series: np.ndarray) -> np.ndarray:
        return delay_embed(series[::-1], count + 1, lag)[::-1, series.shape[1] :]

    past_outputs = delay_embed(outputs, count, lag)
    past_inputs = delay_embed(mean_inputs, count - 1, lag)
    return np.hstack([past_outputs, past_inputs, embed_future(mean_inputs), embed_future(outputs)])
