"""Echo state networks that reproduce an attractor, as high-dimensional systems with known dynamics."""

import numpy as np
from numpy.random import Generator

from benchmarks.align_systems import Sampler

# The scales of the random weights. A spectral radius below 1 makes the network forget its initial state.
_SPECTRAL_RADIUS = 0.5
_INPUT_WEIGHT_STD = 0.25
_BIAS_STD = 0.5

# Input noise and a ridge penalty keep the network stable when it runs on its own predictions.
_TRAINING_NOISE_STD = 1e-2
_READOUT_RIDGE = 1e-4

# The initial steps that are discarded, because they depend on the initial state.
_TRAINING_BURN_IN_STEPS = 100
_FREE_RUN_BURN_IN_STEPS = 500

# The teacher is standardized, so the readout of a network that learned it has a standard deviation near 1.
_MAX_READOUT_STD_ERROR = 0.15


def train_reservoir(teacher: Sampler, unit_count: int, seed: int) -> Sampler:
    """Fits the linear readout of a random tanh network to predict the next state of `teacher`.

    Args:
        teacher: Simulates the trajectory to learn, with shape (steps, dimension).
        unit_count: The number of hidden units.
        seed: The seed of the weights and of the training trajectory.

    Returns:
        A sampler that runs the network on its own predictions, and returns the hidden states with shape
        (steps, unit_count). It raises RuntimeError if the network leaves the teacher's attractor.
    """
    training_rng = np.random.default_rng(seed)
    targets = teacher(training_rng)
    targets = (targets - targets.mean(axis=0)) / targets.std(axis=0)
    step_count, dimension = targets.shape

    unscaled_weights = training_rng.normal(size=(unit_count, unit_count))
    recurrent_weights = _SPECTRAL_RADIUS * unscaled_weights / np.sqrt(unit_count)
    input_weights = _INPUT_WEIGHT_STD * training_rng.normal(size=(unit_count, dimension))
    bias = _BIAS_STD * training_rng.normal(size=unit_count)

    def update_state(state: np.ndarray, observation: np.ndarray) -> np.ndarray:
        return np.tanh(recurrent_weights @ state + input_weights @ observation + bias)

    noise = _TRAINING_NOISE_STD * training_rng.normal(size=(step_count - 1, dimension))
    driven_states = [np.zeros(unit_count)]
    for observation in targets[:-1] + noise:
        driven_states.append(update_state(driven_states[-1], observation))

    training_states = np.array(driven_states[_TRAINING_BURN_IN_STEPS:])
    regularized_gram = training_states.T @ training_states + _READOUT_RIDGE * np.eye(unit_count)
    readout = np.linalg.solve(regularized_gram, training_states.T @ targets[_TRAINING_BURN_IN_STEPS:])

    def simulate_free_run(rng: Generator) -> np.ndarray:
        states = [training_states[rng.integers(len(training_states))]]
        while len(states) < _FREE_RUN_BURN_IN_STEPS + step_count:
            prediction = states[-1] @ readout
            states.append(update_state(states[-1], prediction))
        trajectory = np.array(states[_FREE_RUN_BURN_IN_STEPS:])

        readout_std = (trajectory @ readout).std(axis=0)
        if not np.allclose(readout_std, 1, atol=_MAX_READOUT_STD_ERROR):
            raise RuntimeError(
                f"the network with unit_count={unit_count} and seed={seed} did not learn its teacher's "
                f"attractor, so its cases have no known answer: the readout's standard deviations are "
                f"{readout_std}, expected 1 +- {_MAX_READOUT_STD_ERROR}"
            )
        return trajectory

    return simulate_free_run
