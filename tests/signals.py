"""Recordings that several test modules share, made without conjax."""

import numpy as np
from scipy.integrate import odeint


def simulate_lorenz(sample_count, seed):
    """Returns one standardized (sample_count, 3) run of Lorenz-63 at dt 0.02."""

    def compute_field(state, time):
        x, y, z = state
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    initial_state = np.random.default_rng(seed).normal(size=3)
    states = odeint(compute_field, initial_state, 0.02 * np.arange(1000 + sample_count))[1000:]
    return (states - states.mean(axis=0)) / states.std(axis=0)


def render_pendulum(frame_count):
    """Returns (frame_count, 256) flattened 16 x 16 frames of a lightly damped pendulum's Gaussian bob."""

    def compute_field(state, time):
        return [state[1], -np.sin(state[0]) - 0.004 * state[1]]

    angles = odeint(compute_field, [1.6, 0.0], 0.15 * np.arange(frame_count))[:, 0, None, None]
    rows, columns = np.mgrid[:16, :16] - 7.5
    squared_distances = (rows - 6 * np.cos(angles)) ** 2 + (columns - 6 * np.sin(angles)) ** 2
    return np.exp(-squared_distances / 3).reshape(frame_count, 256)
