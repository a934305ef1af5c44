"""A model of A's transition, fitted by regression of each step on the state and the input."""

import functools
from typing import NamedTuple

import numpy as np

from conjax.regression import search_ridge
from conjax.transfer.rbf_regressor import RbfRegressor
from conjax.transfer.series import Series

# These two bound the cost of a fit, and of every evaluation of the model in the smoother.
_CENTER_COUNT = 200
_MAX_TRANSITION_COUNT = 8000
# One transition in this many is used for validation.
_VALIDATION_DIVISOR = 5
# The candidate bandwidths, relative to sqrt(dimension), which is the typical norm of a standardized point.
_RELATIVE_BANDWIDTHS = (0.5, 1.0, 2.0)
# The candidate noise levels, from an exact simulation to a noisy recording.
_NOISE_STDS = (1e-5, 1e-3, 3e-2)
# The prior amplitude of the nonlinear part, which may be as large as the standardized state.
_AMPLITUDE = 1.0


class Dynamics(NamedTuple):
    """The transition `F(x, u) = x + increment(x, u)`, and its error.

    Attributes:
        increment: Maps a state and an input, concatenated, to the change of the state in one step.
        error_covariance: The (state_dim, state_dim) covariance of the error of F on validation data.
    """

    increment: RbfRegressor
    error_covariance: np.ndarray

    def predict_increments(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Returns `F(x, u) - x` for (n, state_dim) states and (n, input_count) inputs."""
        return self.increment.predict(np.hstack([states, inputs]))

    def compute_jacobians(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Returns the (n, state_dim, state_dim) derivatives of F with respect to the state."""
        state_dim = states.shape[1]
        increment_jacobians = self.increment.compute_jacobians(np.hstack([states, inputs]))
        return np.eye(state_dim) + increment_jacobians[..., :state_dim]


def fit_dynamics(series: Series) -> Dynamics:
    """Fits a transition, with the bandwidth and the ridge that best predict a random validation set.

    Args:
        series: Its observations are taken as the states. Steps between two trials are ignored.

    Returns:
        The model with the lowest mean squared validation error.
    """
    points = np.hstack([series.observations, series.inputs])[:-1][series.is_contiguous]
    increments = np.diff(series.observations, axis=0)[series.is_contiguous]
    indices = np.random.default_rng(0).permutation(len(points))[:_MAX_TRANSITION_COUNT]
    validation_indices, training_indices = np.split(indices, [len(indices) // _VALIDATION_DIVISOR])

    def fit_candidate(regressor: RbfRegressor, noise_std: float) -> Dynamics:
        increment = regressor.fit(points[training_indices], increments[training_indices], noise_std)
        errors = increment.predict(points[validation_indices]) - increments[validation_indices]
        return Dynamics(increment, errors.T @ errors / len(errors))

    def compute_error(dynamics: Dynamics) -> float:
        return np.trace(dynamics.error_covariance)

    searches = []
    for bandwidth in np.array(_RELATIVE_BANDWIDTHS) * points.shape[1] ** 0.5:
        regressor = RbfRegressor.create(points[training_indices], _CENTER_COUNT, bandwidth, _AMPLITUDE)
        searches.append(search_ridge(_NOISE_STDS, functools.partial(fit_candidate, regressor), compute_error))
    return min(searches, key=lambda search: search.error).model
