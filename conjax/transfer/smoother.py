"""Estimates hidden states and an unknown sensor from observations, given the dynamics of the states.

The model has a transition F, a sensor s with weights W, and Gaussian noise:

    x[t + 1] = F(x[t], u[t]) + process noise of covariance Q
    y[t]     = s(x[t]; W)    + observation noise of covariance R

The smoother minimizes this cost over the states and the weights, with `|r|^2_C = r.T @ inverse(C) @ r`:

    J(x, W) = sum_t |y[t] - s(x[t]; W)|^2_R             the observation (pairing) residuals
            + sum_t |x[t + 1] - F(x[t], u[t])|^2_Q      the process (commuting) residuals, within trials
            + anchor_weight * sum_t |x[t] - x0[t]|^2    a weak prior around the initial estimate x0
            + |W|^2                                     the prior of the sensor

This is weak-constraint 4D-Var. It is solved by Gauss-Newton iterations (Bell 1994), whose Hessian H is block
tridiagonal in the states, so an iteration takes time linear in the number of samples. R is re-estimated after
each iteration. Fits are compared by Laplace's approximation of the log evidence (MacKay 1992). For N samples
and M transitions it is, up to a constant:

    log_evidence = -(J + log det H + M log det Q + N log det R) / 2
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from conjax.transfer.block_tridiagonal import BandedCholesky, factor_block_tridiagonal
from conjax.transfer.dynamics import Dynamics
from conjax.transfer.rbf_regressor import RbfRegressor
from conjax.transfer.series import Series

MIN_NOISE_STD = 1e-3
"""The floor of the estimated observation noise, which keeps R invertible for noise-free data."""

PROCESS_NOISE_SCHEDULE = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)
"""Values of `process_noise_std` for annealing. A large value has few local optima, so it comes first."""

# With large process noise, the cost can be lowered by shrinking all states toward a fixed point of F. The
# anchor prevents that, so its weight grows with the process noise.
_MIN_ANCHOR_WEIGHT = 0.01
_ANCHOR_WEIGHT_PER_NOISE_STD = 100
# The backtracking line search takes the first of these fractions of a step that lowers the cost.
_STEP_SIZES = (1.0, 0.5, 0.2, 0.05)
# Each posterior sample covers every row, so a few suffice to estimate a covariance averaged over time.
_POSTERIOR_SAMPLE_COUNT = 4
# The iteration has converged once the decrease of J and the relative change of R are below these.
_COST_TOLERANCE = 0.1
_NOISE_TOLERANCE = 0.02


class SmootherState(NamedTuple):
    """An estimate of everything that the smoother fits.

    Attributes:
        states: The (rows, state_dim) hidden states x.
        sensor: The map s from a state to an observation.
        noise_covariance: The (channels, channels) covariance R of the observation noise.
        log_evidence: See the module's docstring. It is minus infinity before the first iteration.
    """

    states: np.ndarray
    sensor: RbfRegressor
    noise_covariance: np.ndarray
    log_evidence: float = -np.inf


def smooth_states(
    series: Series,
    dynamics: Dynamics,
    initial: SmootherState,
    process_noise_std: float,
    max_iterations: int,
    *,
    fit_sensor: bool = True,
) -> SmootherState:
    """Minimizes the cost J that the module's docstring defines.

    Args:
        series: The observations y and the inputs u.
        dynamics: The transition F.
        initial: The initial estimate. Its states are also the anchor x0.
        process_noise_std: How far a step may deviate from F, beyond the error of F itself:
            `Q = dynamics.error_covariance + process_noise_std^2 I`.
        max_iterations: The maximum number of Gauss-Newton iterations.
        fit_sensor: Whether to optimize the weights of the sensor. R is re-estimated in either case.

    Returns:
        The improved estimate. Its log evidence is that of the last iteration, before the update of R.
    """
    state_dim = initial.states.shape[1]
    process_covariance = dynamics.error_covariance + process_noise_std**2 * np.eye(state_dim)
    objective = _Objective(
        series=series,
        dynamics=dynamics,
        process_precision=np.linalg.inv(process_covariance),
        anchor_states=initial.states,
        anchor_weight=_MIN_ANCHOR_WEIGHT + _ANCHOR_WEIGHT_PER_NOISE_STD * process_noise_std,
    )
    standard_normals = np.random.default_rng(0).normal(size=(initial.states.size, _POSTERIOR_SAMPLE_COUNT))

    iterate = objective.create_iterate(initial.states, initial.sensor)
    noise_covariance = initial.noise_covariance
    log_evidence = initial.log_evidence
    for _ in range(max_iterations):
        noise_precision = np.linalg.inv(noise_covariance)
        equations = _build_normal_equations(objective, iterate, noise_precision)
        if fit_sensor:
            step = _solve_for_states_and_sensor(equations, iterate, noise_precision)
        else:
            step = _solve_for_states(equations, iterate)

        previous_cost = objective.compute_cost(iterate, noise_precision)
        iterate, cost = _search_line(objective, iterate, previous_cost, step, noise_precision)
        log_evidence = _compute_log_evidence(objective, cost, equations, step, noise_covariance)
        noise_covariance = _estimate_noise_covariance(iterate, equations, standard_normals)

        noise_ratio = np.vdot(noise_covariance, noise_precision) / len(noise_covariance)
        if previous_cost - cost < _COST_TOLERANCE and abs(noise_ratio - 1) < _NOISE_TOLERANCE:
            break
    return SmootherState(iterate.states, iterate.sensor, noise_covariance, log_evidence)


class _Iterate(NamedTuple):
    """States and a sensor, with their (rows, channels) and (rows - 1, state_dim) residuals."""

    states: np.ndarray
    sensor: RbfRegressor
    observation_residuals: np.ndarray
    process_residuals: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Objective:
    """The parts of J that stay constant during one call of `smooth_states`."""

    series: Series
    dynamics: Dynamics
    process_precision: np.ndarray
    anchor_states: np.ndarray
    anchor_weight: float

    def create_iterate(self, states: np.ndarray, sensor: RbfRegressor) -> _Iterate:
        """Computes the residuals. The process residual between two trials is zero."""
        observation_residuals = self.series.observations - sensor.predict(states)
        increments = self.dynamics.predict_increments(states[:-1], self.series.inputs[:-1])
        process_residuals = (states[1:] - states[:-1] - increments) * self.series.is_contiguous[:, None]
        return _Iterate(states, sensor, observation_residuals, process_residuals)

    def compute_cost(self, iterate: _Iterate, noise_precision: np.ndarray) -> float:
        """Computes J, where `noise_precision` is the inverse of R."""
        states, sensor, observation_residuals, process_residuals = iterate
        observation_cost = np.vdot(observation_residuals @ noise_precision, observation_residuals)
        process_cost = np.vdot(process_residuals @ self.process_precision, process_residuals)
        anchor_cost = self.anchor_weight * np.square(states - self.anchor_states).sum()
        sensor_cost = np.square(sensor.weights).sum()
        return observation_cost + process_cost + anchor_cost + sensor_cost


class _NormalEquations(NamedTuple):
    """The Gauss-Newton equations for the states: `L @ L.T @ state_step = negative_gradient`.

    Attributes:
        cholesky: The factor L of the Hessian of J / 2 with respect to the states.
        negative_gradient: (rows * state_dim, 1), of J / 2 with respect to the states.
        sensor_jacobians: (rows, channels, state_dim), the derivatives of s with respect to the state.
        weighted_jacobians: (rows, state_dim, channels), their transposes times the inverse of R.
    """

    cholesky: BandedCholesky
    negative_gradient: np.ndarray
    sensor_jacobians: np.ndarray
    weighted_jacobians: np.ndarray


class _GaussNewtonStep(NamedTuple):
    """The changes of the states and of the sensor's weights, and the weights' term of log det H."""

    states: np.ndarray
    weights: np.ndarray
    weights_log_determinant: float


def _build_normal_equations(
    objective: _Objective, iterate: _Iterate, noise_precision: np.ndarray
) -> _NormalEquations:
    """Linearizes s and F at the states of `iterate`."""
    states = iterate.states
    process_precision = objective.process_precision
    is_contiguous = objective.series.is_contiguous[:, None, None]

    sensor_jacobians = iterate.sensor.compute_jacobians(states)
    weighted_jacobians = sensor_jacobians.mT @ noise_precision
    transition_jacobians = objective.dynamics.compute_jacobians(states[:-1], objective.series.inputs[:-1])
    transition_jacobians = transition_jacobians * is_contiguous

    # The process residual t depends on the states t and t + 1, so it adds to the rows of both.
    anchor_hessian = objective.anchor_weight * np.eye(states.shape[1])
    diagonal_blocks = weighted_jacobians @ sensor_jacobians + anchor_hessian
    diagonal_blocks[:-1] += transition_jacobians.mT @ process_precision @ transition_jacobians
    diagonal_blocks[1:] += process_precision * is_contiguous
    lower_blocks = -process_precision @ transition_jacobians

    weighted_process_residuals = iterate.process_residuals @ process_precision
    negative_gradient = np.einsum("tio,to->ti", weighted_jacobians, iterate.observation_residuals)
    negative_gradient += objective.anchor_weight * (objective.anchor_states - states)
    negative_gradient[:-1] += np.einsum("tji,tj->ti", transition_jacobians, weighted_process_residuals)
    negative_gradient[1:] -= weighted_process_residuals

    cholesky = factor_block_tridiagonal(diagonal_blocks, lower_blocks)
    return _NormalEquations(cholesky, negative_gradient.reshape(-1, 1), sensor_jacobians, weighted_jacobians)


def _solve_for_states(equations: _NormalEquations, iterate: _Iterate) -> _GaussNewtonStep:
    """Computes the step of the states for a fixed sensor."""
    whitened_gradient = equations.cholesky.solve_lower(equations.negative_gradient)
    state_step = equations.cholesky.solve_upper(whitened_gradient).reshape(iterate.states.shape)
    return _GaussNewtonStep(state_step, np.zeros_like(iterate.sensor.weights), 0.0)


def _solve_for_states_and_sensor(
    equations: _NormalEquations, iterate: _Iterate, noise_precision: np.ndarray
) -> _GaussNewtonStep:
    """Computes the joint step. The states are eliminated first, which leaves a small dense system."""
    cholesky = equations.cholesky
    weights = iterate.sensor.weights
    features = iterate.sensor.compute_features(iterate.states)

    # The blocks of the joint equations that involve the weights, flattened as (feature, channel).
    weight_hessian = np.kron(features.T @ features, noise_precision) + np.eye(weights.size)
    weight_gradient = features.T @ iterate.observation_residuals @ noise_precision - weights
    cross_hessian = features[:, None, :, None] * equations.weighted_jacobians[:, :, None]

    whitened_gradient = cholesky.solve_lower(equations.negative_gradient)
    whitened_cross_hessian = cholesky.solve_lower(cross_hessian.reshape(iterate.states.size, -1))
    schur_complement = weight_hessian - whitened_cross_hessian.T @ whitened_cross_hessian
    reduced_gradient = weight_gradient.reshape(-1, 1) - whitened_cross_hessian.T @ whitened_gradient

    weight_step = np.linalg.solve(schur_complement, reduced_gradient)
    state_step = cholesky.solve_upper(whitened_gradient - whitened_cross_hessian @ weight_step)
    return _GaussNewtonStep(
        states=state_step.reshape(iterate.states.shape),
        weights=weight_step.reshape(weights.shape),
        weights_log_determinant=np.linalg.slogdet(schur_complement).logabsdet,
    )


def _search_line(
    objective: _Objective, iterate: _Iterate, cost: float, step: _GaussNewtonStep, noise_precision: np.ndarray
) -> tuple[_Iterate, float]:
    """Returns the first point along `step` with a cost below `cost`, or else `iterate`, and its cost."""
    for step_size in _STEP_SIZES:
        states = iterate.states + step_size * step.states
        weights = iterate.sensor.weights + step_size * step.weights
        candidate = objective.create_iterate(states, dataclasses.replace(iterate.sensor, weights=weights))
        candidate_cost = objective.compute_cost(candidate, noise_precision)
        if candidate_cost < cost:
            return candidate, candidate_cost
    return iterate, cost


def _compute_log_evidence(
    objective: _Objective,
    cost: float,
    equations: _NormalEquations,
    step: _GaussNewtonStep,
    noise_covariance: np.ndarray,
) -> float:
    row_count = len(objective.series.observations)
    transition_count = objective.series.is_contiguous.sum()
    process_term = -transition_count * np.linalg.slogdet(objective.process_precision).logabsdet
    noise_term = row_count * np.linalg.slogdet(noise_covariance).logabsdet
    state_term = equations.cholesky.compute_log_determinant() + process_term
    complexity = step.weights_log_determinant + state_term
    return -0.5 * (cost + complexity + noise_term)


def _estimate_noise_covariance(
    iterate: _Iterate, equations: _NormalEquations, standard_normals: np.ndarray
) -> np.ndarray:
    """Updates R as expectation-maximization does.

    The residuals alone underestimate R, because the fitted states absorb part of the noise. That part is the
    posterior covariance of s(x), which is estimated from samples of the posterior of the states.
    """
    residuals = iterate.observation_residuals
    row_count, channel_count = residuals.shape
    state_samples = equations.cholesky.solve_upper(standard_normals).reshape(*iterate.states.shape, -1)
    observation_samples = (equations.sensor_jacobians @ state_samples).mT.reshape(-1, channel_count)

    residual_covariance = residuals.T @ residuals / row_count
    posterior_covariance = observation_samples.T @ observation_samples / len(observation_samples)
    return residual_covariance + posterior_covariance + MIN_NOISE_STD**2 * np.eye(channel_count)
