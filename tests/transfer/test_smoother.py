"""Compares the smoother with dense solutions of a linear Gaussian model, for which those are exact."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

from conjax.transfer.dynamics import Dynamics
from conjax.transfer.rbf_regressor import RbfRegressor
from conjax.transfer.series import StandardizedTrials
from conjax.transfer.smoother import SmootherState, smooth_states

TRANSITION_MATRIX = np.array([[0.95, -0.3], [0.3, 0.9]])
INPUT_MATRIX = np.array([[0.5], [0.1]])
SENSOR_MATRIX = np.array([[1.0, 0.5], [-0.3, 1.2], [0.7, 0.0]])
NOISE_COVARIANCE = np.array([[0.04, 0.01, 0.0], [0.01, 0.09, 0.0], [0.0, 0.0, 0.02]])
MODEL_ERROR_COVARIANCE = np.array([[0.002, 0.001], [0.001, 0.003]])
PROCESS_NOISE_STD = 0.03
PROCESS_COVARIANCE = MODEL_ERROR_COVARIANCE + PROCESS_NOISE_STD**2 * np.eye(2)
ANCHOR_WEIGHT = 0.01 + 100 * PROCESS_NOISE_STD


def create_linear_regressor(matrix):
    points = np.random.default_rng(0).normal(size=(50, matrix.shape[1]))
    return RbfRegressor.create_affine(points).fit(points, points @ matrix.T, noise_std=1e-6)


def create_dynamics():
    increment_matrix = np.hstack([TRANSITION_MATRIX - np.eye(2), INPUT_MATRIX])
    return Dynamics(create_linear_regressor(increment_matrix), MODEL_ERROR_COVARIANCE)


def simulate_problem(trial_lengths):
    """Returns a series, and an initial estimate with the true sensor and perturbed states."""
    rng = np.random.default_rng(1)
    trials = StandardizedTrials([], [])
    states = []
    for length in trial_lengths:
        inputs = rng.normal(size=(length, 1))
        trial_states = [rng.normal(size=2)]
        for input_row in inputs[:-1]:
            process_noise = rng.multivariate_normal(np.zeros(2), PROCESS_COVARIANCE)
            trial_states.append(
                TRANSITION_MATRIX @ trial_states[-1] + INPUT_MATRIX @ input_row + process_noise
            )
        noise = rng.multivariate_normal(np.zeros(3), NOISE_COVARIANCE, size=length)
        trials.observations.append(trial_states @ SENSOR_MATRIX.T + noise)
        trials.inputs.append(inputs)
        states += trial_states

    initial_states = states + 0.2 * rng.normal(size=(len(states), 2))
    initial = SmootherState(initial_states, create_linear_regressor(SENSOR_MATRIX), NOISE_COVARIANCE)
    return trials.to_series(), initial


def build_dense_prior(series, anchor_states):
    """Returns the (matrix, target) for which the process and anchor terms are `|matrix @ x - target|^2`."""
    size = anchor_states.size
    whitening = linalg.cholesky(np.linalg.inv(PROCESS_COVARIANCE))
    matrices = [np.sqrt(ANCHOR_WEIGHT) * np.eye(size)]
    targets = [np.sqrt(ANCHOR_WEIGHT) * anchor_states.ravel()]
    for row in np.flatnonzero(series.is_contiguous):
        difference = np.zeros((2, size))
        difference[:, 2 * row : 2 * row + 4] = np.hstack([-TRANSITION_MATRIX, np.eye(2)])
        matrices.append(whitening @ difference)
        targets.append(whitening @ INPUT_MATRIX @ series.inputs[row])
    return np.vstack(matrices), np.concatenate(targets)


def compute_dense_log_likelihood(series, anchor_states, noise_covariance):
    """Returns log p(observations), with the states integrated out."""
    matrix, target = build_dense_prior(series, anchor_states)
    prior_covariance = np.linalg.inv(matrix.T @ matrix)
    prior_mean = prior_covariance @ matrix.T @ target
    identity = np.eye(len(anchor_states))
    sensor = np.kron(identity, SENSOR_MATRIX)
    covariance = sensor @ prior_covariance @ sensor.T + np.kron(identity, noise_covariance)
    return stats.multivariate_normal.logpdf(series.observations.ravel(), sensor @ prior_mean, covariance)


@pytest.mark.parametrize("trial_lengths", [[30], [12, 2, 16]])
def test_one_iteration_solves_a_linear_problem_exactly(trial_lengths):
    series, initial = simulate_problem(trial_lengths)
    estimate = smooth_states(series, create_dynamics(), initial, PROCESS_NOISE_STD, 1, fit_sensor=False)

    prior_matrix, prior_target = build_dense_prior(series, initial.states)
    whitening = linalg.cholesky(np.linalg.inv(NOISE_COVARIANCE))
    matrix = np.vstack([prior_matrix, np.kron(np.eye(30), whitening @ SENSOR_MATRIX)])
    target = np.concatenate([prior_target, (series.observations @ whitening.T).ravel()])
    expected_states = np.linalg.lstsq(matrix, target)[0].reshape(30, 2)
    np.testing.assert_allclose(estimate.states, expected_states, atol=1e-8)
    np.testing.assert_array_equal(estimate.sensor.weights, initial.sensor.weights)


def test_differences_of_the_evidence_are_those_of_the_marginal_likelihood():
    series, initial = simulate_problem([12, 18])
    offsets = []
    for factor in (0.25, 1.0, 5.0):
        noise_covariance = factor * NOISE_COVARIANCE
        start = initial._replace(noise_covariance=noise_covariance)
        estimate = smooth_states(series, create_dynamics(), start, PROCESS_NOISE_STD, 1, fit_sensor=False)
        expected = compute_dense_log_likelihood(series, initial.states, noise_covariance)
        offsets.append(estimate.log_evidence - expected)
    np.testing.assert_allclose(offsets, offsets[0], atol=1e-6)


def test_a_joint_iteration_is_the_dense_gauss_newton_step():
    series, initial = simulate_problem([8, 12])
    sensor = RbfRegressor.create(initial.states, center_count=4, bandwidth=1.5, amplitude=0.3)
    sensor = sensor.fit(initial.states, series.observations, noise_std=0.2)
    initial = initial._replace(sensor=sensor)
    estimate = smooth_states(series, create_dynamics(), initial, PROCESS_NOISE_STD, 1)

    prior_matrix, prior_target = build_dense_prior(series, initial.states)
    whitening = linalg.cholesky(np.linalg.inv(NOISE_COVARIANCE))

    def compute_residuals(unknowns):
        states, weights = np.split(unknowns, [initial.states.size])
        features = sensor.compute_features(states.reshape(-1, 2))
        errors = series.observations - features @ weights.reshape(sensor.weights.shape)
        return np.concatenate([prior_matrix @ states - prior_target, (errors @ whitening.T).ravel(), weights])

    start = np.concatenate([initial.states.ravel(), sensor.weights.ravel()])
    jacobian = optimize.approx_fprime(start, compute_residuals)
    expected = start - np.linalg.lstsq(jacobian, compute_residuals(start))[0]
    actual = np.concatenate([estimate.states.ravel(), estimate.sensor.weights.ravel()])
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    # Laplace's approximation, from the dense Hessian.
    cost = np.square(compute_residuals(expected)).sum()
    hessian_term = np.linalg.slogdet(jacobian.T @ jacobian).logabsdet
    process_term = 18 * np.log(np.linalg.det(PROCESS_COVARIANCE))
    noise_term = 20 * np.log(np.linalg.det(NOISE_COVARIANCE))
    expected_evidence = -0.5 * (cost + hessian_term + process_term + noise_term)
    assert estimate.log_evidence == pytest.approx(expected_evidence, abs=1e-3)


def test_the_noise_covariance_is_recovered_from_a_wrong_initial_value():
    series, initial = simulate_problem([2000])
    initial = initial._replace(noise_covariance=np.eye(3))
    estimate = smooth_states(series, create_dynamics(), initial, PROCESS_NOISE_STD, 20, fit_sensor=False)
    np.testing.assert_allclose(estimate.noise_covariance, NOISE_COVARIANCE, rtol=0.06, atol=0.002)
