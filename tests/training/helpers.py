"""Helpers for the tests of training and evaluation."""

import numpy as np
from scipy.integrate import solve_ivp

from conjax.config.validation import validate_config
from conjax.experiments.context import create_run_context
from conjax.experiments.vmapped_runs import VmappedRuns, stack_on_devices


def simulate_lorenz(trajectory_count, length):
    """Returns (trajectory_count, length, 3) states on the Lorenz attractor at dt = 0.02, from SciPy."""

    def evaluate_field(_, state):
        x, y, z = state
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    times = 10 + 0.02 * np.arange(trajectory_count * length)
    solution = solve_ivp(evaluate_field, (0, times[-1]), [1, 1, 20], t_eval=times, rtol=1e-8)
    return solution.y.T.reshape(trajectory_count, length, 3)


def create_context(config):
    return create_run_context(validate_config(config))


def create_joint_variant(config):
    return create_context(config).variants["conjugacy"]


def train_joint_variants(step_count, *configs):
    """Trains the joint variant of each config in one call of one program, and returns each result."""
    variants = [create_joint_variant(config) for config in configs]
    step_configs, hyperparameters, sources, states = zip(*variants, strict=True)
    stacked_sources = stack_on_devices(sources, step_configs[0])
    return VmappedRuns(step_configs[0], step_count, hyperparameters, stacked_sources, states).advance()
