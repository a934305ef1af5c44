"""Recordings for the tests of transfers. SciPy integrates them, independently of conjax."""

import numpy as np
from scipy.integrate import odeint

from conjax.transfer.series import StandardizedTrials

SENSOR_MATRIX = np.array([[1.0, 0.8, 0.0], [0.0, 1.0, 0.6], [0.3, 0.0, 1.0], [1.0, -1.0, 0.5]])
SENSOR_OFFSET = 100
NOISE_STD = 0.05
BURN_IN_STEPS = 500


def simulate_lorenz(seed, step_count, rho=28.0):
    def compute_velocity(state, _):
        x, y, z = state
        return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]

    initial_state = np.random.default_rng(seed).normal(size=3) * 5 + [0, 0, 25]
    times = np.arange(BURN_IN_STEPS + step_count) * 0.02
    return odeint(compute_velocity, initial_state, times)[BURN_IN_STEPS:]


def simulate_rossler(step_count):
    def compute_velocity(state, _):
        x, y, z = state
        return [-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)]

    times = np.arange(BURN_IN_STEPS + step_count) * 0.15
    return odeint(compute_velocity, [1, 5, 0], times)[BURN_IN_STEPS:]


def apply_sensor(states):
    return states @ SENSOR_MATRIX.T + SENSOR_OFFSET


def observe_with_noise(states, seed=0):
    observations = apply_sensor(states)
    white_noise = np.random.default_rng(seed).normal(size=observations.shape)
    return observations + NOISE_STD * observations.std(axis=0) * white_noise


def standardize_trial(trial):
    standardized = (trial - trial.mean(axis=0)) / trial.std(axis=0)
    return StandardizedTrials([standardized], [np.zeros((len(trial), 0))])
