"""Estimates the states and the dynamics of A together, from a recording that may be noisy."""

import numpy as np

from conjax.transfer.dynamics import Dynamics, fit_dynamics
from conjax.transfer.rbf_regressor import RbfRegressor
from conjax.transfer.series import Series
from conjax.transfer.smoother import MIN_NOISE_STD, PROCESS_NOISE_SCHEDULE, SmootherState, smooth_states

# The number of alternations between the smoother and the regression.
_ROUND_COUNT = 3
# Each call of the smoother starts from the previous result, so it needs few iterations.
_SMOOTHER_ITERATIONS = 2


def fit_denoised_dynamics(series: Series) -> tuple[np.ndarray, Dynamics]:
    """Alternates between smoothing the states and refitting their transition.

    Observation noise biases a regression of one sample on the previous one, so a single fit is not enough.

    Args:
        series: Observations of the whole state.

    Returns:
        The (rows, state_dim) states and their dynamics. If the first fit is nearly exact, the states are the
        observations. Otherwise the error covariance of the dynamics includes the estimated process noise.
    """
    observations = series.observations
    state_dim = observations.shape[1]
    dynamics = fit_dynamics(series)
    if np.trace(dynamics.error_covariance) < state_dim * MIN_NOISE_STD**2:
        return observations, dynamics

    identity_sensor = RbfRegressor.create_affine(observations).fit(observations, observations, MIN_NOISE_STD)
    # The error of a step contains the observation noise of two samples.
    estimate = SmootherState(observations, identity_sensor, dynamics.error_covariance / 2)
    for _ in range(_ROUND_COUNT):
        estimate, process_noise_std = _smooth_with_best_process_noise(series, dynamics, estimate)
        dynamics = fit_dynamics(series._replace(observations=estimate.states))

    error_covariance = dynamics.error_covariance + process_noise_std**2 * np.eye(state_dim)
    return estimate.states, dynamics._replace(error_covariance=error_covariance)


def _smooth_with_best_process_noise(
    series: Series, dynamics: Dynamics, initial: SmootherState
) -> tuple[SmootherState, float]:
    """Lowers the process noise until the evidence falls. Returns the best estimate and its process noise."""
    # The error covariance is mostly observation noise, so it must not count as process noise.
    exact_dynamics = dynamics._replace(error_covariance=np.zeros_like(dynamics.error_covariance))
    best = initial._replace(log_evidence=-np.inf)
    best_noise_std = PROCESS_NOISE_SCHEDULE[0]
    for noise_std in PROCESS_NOISE_SCHEDULE:
        estimate = smooth_states(
            series, exact_dynamics, best, noise_std, _SMOOTHER_ITERATIONS, fit_sensor=False
        )
        if estimate.log_evidence < best.log_evidence:
            break
        best = estimate
        best_noise_std = noise_std
    return best, best_noise_std
