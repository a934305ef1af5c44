"""The "refined" observation model: `align` proposes B's states, and the smoother refines them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from conjax.transfer.denoising import fit_denoised_dynamics
from conjax.transfer.dynamics import Dynamics
from conjax.transfer.initialization import MAX_SMOOTHED_ROW_COUNT, SCREENED_ROW_COUNT, propose_initial_states
from conjax.transfer.principal_axes import find_principal_axes
from conjax.transfer.rbf_regressor import RbfRegressor
from conjax.transfer.series import ObservationModelFit, Series, StandardizedTrials
from conjax.transfer.smoother import PROCESS_NOISE_SCHEDULE, SmootherState, smooth_states


class _SensorPrior(NamedTuple):
    """The Gaussian process of a nonlinear sensor. The bandwidth is for a state of `_REFERENCE_STATE_DIM`."""

    bandwidth: float
    amplitude: float


# The nonlinear sensors among which the evidence chooses, from nearly affine to strongly nonlinear.
_SENSOR_PRIORS = (
    _SensorPrior(bandwidth=2.5, amplitude=0.1),
    _SensorPrior(bandwidth=1.5, amplitude=0.3),
    _SensorPrior(bandwidth=2.5, amplitude=1.0),
    _SensorPrior(bandwidth=4.0, amplitude=3.0),
)
# Initial estimates are compared with one nonlinear sensor only, to save time.
_SCREENING_PRIOR = _SENSOR_PRIORS[2]
# Distances between standardized states grow with the square root of the dimension, and so does a bandwidth.
_REFERENCE_STATE_DIM = 3
# The number of a sensor's RBFs, and of the states among which their centers are chosen.
_CENTER_COUNT = 40
_MAX_CENTER_CANDIDATE_COUNT = 2000
# The observation noise that is assumed before the smoother has estimated it.
_INITIAL_NOISE_STD = 0.1
_INITIAL_NOISE_VARIANCE = 0.01
# The smoother's iterations at each level of process noise, while that is lowered and while it is raised.
_ANNEALING_ITERATIONS = 8
_RELAXATION_ITERATIONS = 12
# A smaller difference of log evidence does not count as a better fit.
_SIGNIFICANT_LOG_EVIDENCE = 10.0
# The number of A's states in the nearest-neighbor search that inverts a sensor.
_MAX_SEARCHED_STATE_COUNT = 20_000


class _Candidate(NamedTuple):
    """A fit to B's first rows, and the initial states, for all of B's rows, from which it started."""

    estimate: SmootherState
    initial_states: np.ndarray


def fit_refined_model(a: StandardizedTrials, b: StandardizedTrials, seed: int) -> ObservationModelFit:
    """Fits B's sensor so that B's hidden states follow A's dynamics.

    Args:
        a: A's whitened states, which may be noisy.
        b: B's observations.
        seed: Seeds the initial estimates.

    Returns:
        The fit, with these statistics:

        - "bent": whether the evidence chose a nonlinear sensor.
        - "misfit": the RMS residual, in standard deviations, that enforcing A's dynamics adds to B's noise.
        - "explained": the fraction of the variance of B's principal components that is not noise.
    """
    a_states, dynamics = fit_denoised_dynamics(a.to_series())
    a = a._replace(observations=a.split_rows(a_states))

    full_series = b.to_series()
    axes = find_principal_axes(full_series.observations).axes
    series = full_series._replace(observations=full_series.observations @ axes)
    series = series.truncate(MAX_SMOOTHED_ROW_COUNT)

    center_candidates = a_states[:: math.ceil(len(a_states) / _MAX_CENTER_CANDIDATE_COUNT)]
    proposals = propose_initial_states(a, b, dynamics, seed)
    candidate = _screen_proposals(proposals, series.truncate(SCREENED_ROW_COUNT), dynamics, center_candidates)
    states = _extend_states(candidate, series, dynamics, a_states)
    constrained = _select_sensor(series, dynamics, states, center_candidates)
    estimate = _relax_process_noise(series, dynamics, constrained)

    added_variance = np.diag(constrained.noise_covariance - estimate.noise_covariance).mean()
    statistics: dict[str, float | bool] = {
        "bent": estimate.sensor.is_nonlinear,
        "misfit": np.sqrt(max(added_variance, 0)),
        "explained": 1 - np.trace(estimate.noise_covariance) / series.observations.var(axis=0).sum(),
    }
    # What B's principal axes omit is modeled as independent noise on each channel.
    omitted = full_series.observations - full_series.observations @ axes @ axes.T
    noise_covariance = axes @ estimate.noise_covariance @ axes.T + np.diag(omitted.var(axis=0))
    observations = estimate.sensor.predict(a_states) @ axes.T
    return ObservationModelFit(a.split_rows(observations), noise_covariance, statistics)


def _screen_proposals(
    proposals: Iterable[list[np.ndarray]], series: Series, dynamics: Dynamics, center_candidates: np.ndarray
) -> _Candidate:
    """Anneals each proposed state sequence, and returns the one that ends with the highest evidence."""
    affine_sensor = RbfRegressor.create_affine(center_candidates)
    nonlinear_sensor = _create_nonlinear_sensor(center_candidates, _SCREENING_PRIOR)
    schedule = PROCESS_NOISE_SCHEDULE[1:]

    candidates = []
    for group in proposals:
        group_evidences: list[float] = []
        for initial_states in group:
            # The nonlinear sensor starts from the first affine estimate. Either may be the one to converge.
            affine_path = _anneal_process_noise(series, dynamics, initial_states, affine_sensor, schedule)
            nonlinear_path = _anneal_process_noise(
                series, dynamics, affine_path[0].states, nonlinear_sensor, schedule
            )
            for path in (affine_path, nonlinear_path):
                candidates.append(_Candidate(path[-1], initial_states))
                group_evidences.extend(estimate.log_evidence for estimate in path)

        best = max(candidates, key=lambda candidate: candidate.estimate.log_evidence)
        # Further groups cannot help once a fit with the least process noise is as good as any with more.
        if best.estimate.log_evidence > max(group_evidences) - _SIGNIFICANT_LOG_EVIDENCE:
            break
    return best


def _extend_states(
    candidate: _Candidate, series: Series, dynamics: Dynamics, a_states: np.ndarray
) -> np.ndarray:
    """Estimates states for all rows of `series`, with the sensor that was fitted to its first rows."""
    estimate = candidate.estimate
    row_count, channel_count = series.observations.shape
    if row_count == len(estimate.states):
        return estimate.states

    if channel_count < a_states.shape[1]:
        # One observation does not determine the state, so the sensor cannot be inverted.
        states = candidate.initial_states[:row_count]
    else:
        a_observations = estimate.sensor.predict(a_states[:_MAX_SEARCHED_STATE_COUNT])
        _, nearest_indices = KDTree(a_observations).query(series.observations)
        states = a_states[nearest_indices]

    estimate = estimate._replace(states=states)
    for noise_std in PROCESS_NOISE_SCHEDULE[:2]:
        estimate = smooth_states(
            series, dynamics, estimate, noise_std, _ANNEALING_ITERATIONS, fit_sensor=False
        )
    return estimate.states


def _select_sensor(
    series: Series, dynamics: Dynamics, states: np.ndarray, center_candidates: np.ndarray
) -> SmootherState:
    """Fits the affine sensor and each nonlinear one, and returns the best at the least process noise."""
    sensors = [RbfRegressor.create_affine(center_candidates)]
    sensors += [_create_nonlinear_sensor(center_candidates, prior) for prior in _SENSOR_PRIORS]
    estimates = []
    for sensor in sensors:
        path = _anneal_process_noise(series, dynamics, states, sensor, PROCESS_NOISE_SCHEDULE[2:])
        estimates.append(path[-1])
    return max(estimates, key=lambda estimate: estimate.log_evidence)


def _relax_process_noise(series: Series, dynamics: Dynamics, constrained: SmootherState) -> SmootherState:
    """Raises the process noise again, which explains B better only if B deviates from A's dynamics.

    Returns the estimate with the highest evidence if its gain is significant, and `constrained` otherwise.
    """
    path = [constrained]
    for noise_std in reversed(PROCESS_NOISE_SCHEDULE[:-1]):
        path.append(smooth_states(series, dynamics, path[-1], noise_std, _RELAXATION_ITERATIONS))
    best = max(path, key=lambda estimate: estimate.log_evidence)
    if best.log_evidence > constrained.log_evidence + _SIGNIFICANT_LOG_EVIDENCE:
        return best
    return constrained


def _anneal_process_noise(
    series: Series, dynamics: Dynamics, states: np.ndarray, sensor: RbfRegressor, schedule: Sequence[float]
) -> list[SmootherState]:
    """Fits `sensor` to `states`, and returns the smoother's estimate at each process noise in turn."""
    row_count, channel_count = series.observations.shape
    states = states[:row_count]
    sensor = sensor.fit(states, series.observations, _INITIAL_NOISE_STD)
    estimate = SmootherState(states, sensor, _INITIAL_NOISE_VARIANCE * np.eye(channel_count))
    path = []
    for noise_std in schedule:
        estimate = smooth_states(series, dynamics, estimate, noise_std, _ANNEALING_ITERATIONS)
        path.append(estimate)
    return path


def _create_nonlinear_sensor(center_candidates: np.ndarray, prior: _SensorPrior) -> RbfRegressor:
    state_dim = center_candidates.shape[1]
    bandwidth = prior.bandwidth * (state_dim / _REFERENCE_STATE_DIM) ** 0.5
    return RbfRegressor.create(center_candidates, _CENTER_COUNT, bandwidth, prior.amplitude)
