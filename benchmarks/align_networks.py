"""The task networks of the alignment benchmark: RNNs, GRUs and LSTMs that are trained on pulse sequences."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import conjax


class CellConfig(NamedTuple):
    """The size and the training schedule of one type of recurrent cell."""

    gate_count: int
    unit_count: int
    step_count: int
    learning_rate: float


CELLS = {
    # A plain RNN needs a lower learning rate and more steps than a gated cell.
    "rnn": CellConfig(gate_count=1, unit_count=64, step_count=10_000, learning_rate=0.002),
    "gru": CellConfig(gate_count=3, unit_count=32, step_count=2500, learning_rate=0.01),
    "lstm": CellConfig(gate_count=4, unit_count=24, step_count=2500, learning_rate=0.01),
}

_CACHE_DIRECTORY = Path("runs/align-networks")

_CHANNEL_COUNT = 3
_TRIAL_LENGTH = 100
_PULSE_PROBABILITY = 0.06  # For each channel and step, which gives 6 pulses per channel in a trial.
_INTEGRATOR_GAIN = 0.3  # Keeps the sum of a trial's pulses near unit size.
_DECISION_BOUND = 2

_TRAINING_TRIAL_COUNT = 4096
_BATCH_SIZE = 8
_RECURRENT_WEIGHT_GAIN = 0.5  # Below 1, so that an untrained network is stable.
_FINAL_LOSS_STEPS = 100  # The reported loss is averaged over this many steps, because batches are small.


def sample_pulses(rng: np.random.Generator, trials: int = 64) -> np.ndarray:
    """Draws sparse inputs of -1 and +1, with shape (trials, 100, 3)."""
    shape = (trials, _TRIAL_LENGTH, _CHANNEL_COUNT)
    signs = rng.choice([-1.0, 1.0], shape)
    has_pulse = rng.random(shape) < _PULSE_PROBABILITY
    return (signs * has_pulse).astype(np.float32)


def _scan_pulses(update: Callable[[np.ndarray, np.ndarray], np.ndarray], pulses: np.ndarray) -> np.ndarray:
    """Returns the state after each step's pulse, starting from zero, with the shape of `pulses`."""
    states = [np.zeros_like(pulses[:, 0])]
    for pulse in pulses.swapaxes(0, 1):
        states.append(update(states[-1], pulse))
    return np.stack(states[1:], axis=1)


def _compute_flip_flop_targets(pulses: np.ndarray) -> np.ndarray:
    """Each channel holds the sign of its most recent pulse."""
    return _scan_pulses(lambda bits, pulse: np.where(pulse == 0, bits, pulse), pulses)


def _compute_integrator_targets(pulses: np.ndarray) -> np.ndarray:
    """Each channel holds the scaled sum of its pulses."""
    return _INTEGRATOR_GAIN * pulses.cumsum(axis=1)


def _compute_decision_targets(pulses: np.ndarray) -> np.ndarray:
    """Each channel accumulates its pulses until the sum reaches a bound, and is constant afterwards."""

    def accumulate_evidence(evidence: np.ndarray, pulse: np.ndarray) -> np.ndarray:
        return np.where(abs(evidence) < _DECISION_BOUND, evidence + pulse, evidence)

    return _scan_pulses(accumulate_evidence, pulses) / _DECISION_BOUND


# Each task is a target function, and a mask of the channels that it uses. The other targets are zero.
TASKS = {
    "3-bit flip-flop": (_compute_flip_flop_targets, (1, 1, 1)),
    "1-bit flip-flop": (_compute_flip_flop_targets, (1, 0, 0)),
    "integrator": (_compute_integrator_targets, (1, 0, 0)),
    "2-D integrator": (_compute_integrator_targets, (1, 1, 0)),
    "decision": (_compute_decision_targets, (1, 0, 0)),
}

# The (task, cell) of each network. The plain RNN fails to learn the decision task, so it is excluded.
NETWORK_KEYS = [key for key in itertools.product(TASKS, CELLS) if key != ("decision", "rnn")]


def load_task_networks(seed: int) -> dict[tuple[str, str], Any]:
    """Returns the trained network for each of `NETWORK_KEYS`, as a model with `step` and `run`.

    The first call with a seed trains the networks, and stores their weights under `runs/`.
    """
    return {(task, cell): _load_network(task, cell, seed) for task, cell in NETWORK_KEYS}


def record_network(
    network: Any, inputs: np.ndarray, matrix: np.ndarray | None = None, include_step: bool = False
) -> conjax.Recording:
    """Records a network's hidden states, optionally in other coordinates.

    Args:
        network: A model from `load_task_networks`.
        inputs: Shape (trials, steps, channels).
        matrix: The invertible matrix that maps hidden states to recorded states. The default is the identity.
        include_step: Whether the recording includes the step function, in the recorded coordinates.

    Returns:
        A recording of `steps - 1` steps, in which each state is paired with the input of its next step.
    """
    if matrix is None:
        matrix = np.eye(network.state_size)
    inverse_matrix = np.linalg.inv(matrix)

    def step_recorded_state(state: jax.Array, step_input: jax.Array) -> jax.Array:
        return matrix @ network.step(inverse_matrix @ state, step_input)

    hidden_states = np.asarray(network.run(inputs))[:, :-1]
    step = step_recorded_state if include_step else None
    return conjax.Recording(hidden_states @ matrix.T, step=step, inputs=inputs[:, 1:])


@functools.cache
def _load_network(task: str, cell: str, seed: int) -> Any:
    path = _CACHE_DIRECTORY / f"{cell}-{seed}.npz"
    if not path.exists():
        _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.savez(path, **_train_all_tasks(cell, seed))
    task_index = list(TASKS).index(task)
    with np.load(path) as file:
        weights = {name: stacked_weights[task_index] for name, stacked_weights in file.items()}
    return conjax.from_torch(weights, nonlinearity="tanh")


def _init_parameters(config: CellConfig, rng: np.random.Generator) -> tuple[Any, jax.Array]:
    """Returns an untrained network and its readout matrix."""
    row_count = config.gate_count * config.unit_count
    input_weights = rng.normal(size=(row_count, _CHANNEL_COUNT)) / np.sqrt(config.unit_count)
    recurrent_weights = rng.normal(size=(row_count, config.unit_count)) / np.sqrt(config.unit_count)
    state_dict = {
        "weight_ih_l0": input_weights,
        "weight_hh_l0": _RECURRENT_WEIGHT_GAIN * recurrent_weights,
        "bias_ih_l0": np.zeros(row_count),
        "bias_hh_l0": np.zeros(row_count),
    }
    network = conjax.from_torch(state_dict, nonlinearity="tanh")
    return network, jnp.zeros((config.unit_count, _CHANNEL_COUNT))


def _compute_loss(parameters: Any, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns the fraction of the variance of `targets` that the network does not explain."""
    network, readout = parameters
    outputs = network.output(network.run(inputs)) @ readout
    return jnp.mean(jnp.square(outputs - targets)) / jnp.var(targets)


def _train_all_tasks(cell: str, seed: int) -> dict[str, np.ndarray]:
    """Trains one network for each task. Returns a PyTorch state dict with a leading axis over `TASKS`."""
    config = CELLS[cell]
    rng = np.random.default_rng([seed, len(cell), config.gate_count])
    schedule = optax.cosine_decay_schedule(config.learning_rate, config.step_count)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule))

    @jax.jit
    def train_step(parameters: Any, optimizer_state: Any, inputs: jax.Array, targets: jax.Array) -> Any:
        loss, gradients = jax.value_and_grad(_compute_loss)(parameters, inputs, targets)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return optax.apply_updates(parameters, updates), optimizer_state, loss

    layers = []
    for task, (compute_targets, channel_mask) in TASKS.items():
        inputs = sample_pulses(rng, _TRAINING_TRIAL_COUNT)
        targets = (compute_targets(inputs) * channel_mask).astype(np.float32)
        parameters = _init_parameters(config, rng)
        optimizer_state = optimizer.init(parameters)

        losses = []
        for indices in rng.integers(0, len(inputs), (config.step_count, _BATCH_SIZE)):
            parameters, optimizer_state, loss = train_step(
                parameters, optimizer_state, inputs[indices], targets[indices]
            )
            losses.append(loss)
        final_loss = np.mean(losses[-_FINAL_LOSS_STEPS:])
        print(f"{cell} {seed}, {task}: {final_loss:.1%} of the target's variance is left", flush=True)

        network, _ = parameters
        layers.append(network.layers[0])

    state_dict = {}
    for name in layers[0]._fields:
        state_dict[f"{name}_l0"] = np.stack([getattr(layer, name) for layer in layers])
    return state_dict
