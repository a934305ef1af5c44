"""Fingerprints: a few numbers that depend on what the user's code computes, and not on how it is written.

A fingerprint summarizes the outputs of the code on a fixed test pattern. Runs store fingerprints, so every
formula, size and pattern index in this module is part of the stored format.
"""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conjax.maps import MAPS
from conjax.models.base import Network
from conjax.models.families import FAMILIES
from conjax.observations import ObservationSpec, Standardizer
from conjax.states import use_full_precision
from conjax.systems import System
from conjax.training.jit import jit_with_cpu_options
from conjax.training.optimizers import Optimizer
from conjax.training.passes import ForwardPass, ForwardPassConfig, ModelPair, StepRandomness, TaskLoss
from conjax.training.sources import Batch
from conjax.training.terms import Term

Fingerprint = list[list[float]]
"""For each output array, its norm and three projections."""

_STEP_COUNT = 3
_BATCH_SIZE = 4
_PROJECTION_COUNT = 3
# With this many initial states, their mean and standard deviation hardly depend on the random stream.
_INITIAL_STATE_COUNT = 2**17
# A class name is hashed to an integer up to this value. Two such integers differ by more than the 0.1% that
# a comparison of fingerprints allows for rounding.
_CLASS_NAME_HASH_MODULUS = 499
# Added to the predictions that a task loss receives, so that most but not all of them are positive.
_PREDICTION_OFFSET = 0.6
# The learning rate and the weight decay of an optimizer under test.
_OPTIMIZER_RATE = 0.25
# The forward pass that a loss term receives, and the time from which its rollouts start.
_TERM_CONFIG = ForwardPassConfig(length=24, burn_in=1, start_count=1, horizon=2, prediction_horizon=2)
_TERM_START_TIME = 2

# The indices of the test patterns.
_PARAMETER_PATTERN = 1
_ARGUMENT_PATTERN = 2
_INPUT_PATTERN = 3
_NOISE_PATTERN = 4
_SYSTEM_STATE_PATTERN = 5
_SYSTEM_INPUT_PATTERN = 6
_PROJECTION_PATTERN = 7
# The patterns of the batch that a loss term receives.
_BATCH_A_PATTERN = 0
_BATCH_B_PATTERN = 1
_BATCH_INPUT_PATTERN = 2


class _DeterministicRandomness(StepRandomness):
    """Replaces noise with test patterns, and disables dropout."""

    def sample_normal(self, stream_index: int, shape: tuple[int, ...]) -> jax.Array:
        return jnp.asarray(_create_pattern((_BATCH_SIZE, *shape), stream_index))

    def split_keys(self, stream_index: int, length: int) -> Any:
        return None


def fingerprint_custom_components(pair: ModelPair) -> dict[str, Fingerprint]:
    """Returns fingerprints of the code of the models and the map that are not built in, by config field."""
    fingerprints = {}
    for field, network in (("model.a", pair.a), ("model.b", pair.b)):
        if type(network.module) not in FAMILIES.values():
            fingerprints[field] = fingerprint_model_code(network)
    if pair.h is not None and type(pair.h) not in MAPS.values():
        fingerprints["model.map"] = _fingerprint_map_code(pair.h, pair.a.module.latent)
    return fingerprints


def fingerprint_model_code(network: Network) -> Fingerprint:
    """Returns a fingerprint of a model's code. It depends on neither the seed nor the trained weights."""
    return fingerprint_network(_fill_with_pattern(network))


def fingerprint_network(network: Network) -> Fingerprint:
    """Returns a fingerprint of a model's code and weights together."""
    return _summarize_arrays(_compute_network_outputs(network))


def fingerprint_task_loss(task_loss: TaskLoss, channel_count: int) -> Fingerprint:
    """Returns a fingerprint of a task loss on samples of `channel_count` channels, with positive targets."""
    predictions, targets = _create_pattern((2, _BATCH_SIZE, channel_count), _ARGUMENT_PATTERN)
    values = jax.jit(jax.vmap(task_loss))(predictions + _PREDICTION_OFFSET, np.abs(targets))
    return _summarize_arrays(values)


def fingerprint_term(name: str, term: Term, pair: ModelPair) -> Fingerprint:
    """Evaluates a loss term on a test batch.

    Args:
        name: The name of the term, for error messages.
        term: The term.
        pair: The models and the map. Their parameters are replaced with a test pattern.

    Returns:
        A fingerprint of the term's value, weight and flags.

    Raises:
        ValueError: If the term does not return a scalar.
    """
    module_a = pair.a.module
    module_b = pair.b.module
    sample_count = _TERM_CONFIG.length + 1
    batch = Batch(
        a=_create_sequences(module_a.observed, sample_count, _BATCH_A_PATTERN),
        b=_create_sequences(module_b.observed, sample_count, _BATCH_B_PATTERN),
        u=_create_sequences(module_a.inputs, sample_count, _BATCH_INPUT_PATTERN),
    )
    standardizer_a = Standardizer(np.zeros(module_a.observed), np.ones(module_a.observed))
    standardizer_b = Standardizer(np.zeros(module_b.observed), np.ones(module_b.observed))
    observation_spec = ObservationSpec(standardizer_a, standardizer_b, inputs=None, view="identity")
    randomness = _DeterministicRandomness(jnp.array([_TERM_START_TIME]), jnp.zeros(0))

    @use_full_precision
    @jax.jit
    def evaluate_term(pair: ModelPair) -> jax.Array:
        return term.function(ForwardPass(_TERM_CONFIG, pair, batch, randomness, observation_spec))

    value = evaluate_term(_fill_with_pattern(pair))
    shape = jax.tree.map(jnp.shape, value)
    if shape != ():
        raise ValueError(f"the loss term {name} must return a scalar, not the shape {shape}")
    return _summarize_arrays((value, term.weight, term.ramps, term.twins))


def fingerprint_optimizer(create_optimizer: Optimizer) -> Fingerprint:
    """Returns a fingerprint of an optimizer's second update, which also depends on its state."""
    matrices = _create_pattern((3, _STEP_COUNT, _BATCH_SIZE), _ARGUMENT_PATTERN)
    params, first_gradient, second_gradient = ({"weight": matrix, "bias": matrix[0]} for matrix in matrices)

    @use_full_precision
    @jax.jit
    def compute_second_update(rate: Any) -> Any:
        optimizer = create_optimizer(rate, rate)
        _, state = optimizer.update(first_gradient, optimizer.init(params), params)
        update, _ = optimizer.update(second_gradient, state, params)
        return update

    return _summarize_arrays(compute_second_update(_OPTIMIZER_RATE))


def fingerprint_system(system: System) -> dict[str, Fingerprint]:
    """Evaluates a system's vector field and its distribution of initial states.

    Args:
        system: The system.

    Returns:
        Fingerprints of the field, of the solver and of the initial states' mean and standard deviation. The
        entry "data.system" depends on the random stream, and only serves to check runs of format 1.
    """
    initial_states, velocities, format_1_outputs = _compute_system_outputs(system)
    settings = (system.dt, system.burn_in, system.substeps, system.lyapunov_exponent or 0)
    initial_states = np.asarray(initial_states, float)
    statistics = np.append(initial_states.mean(axis=1), initial_states.std(axis=1))
    return {
        "data.system field": _summarize_arrays((*velocities, *settings)),
        "data.system solver": _summarize_arrays(_describe_solver(system)),
        "data.system start": _summarize_arrays([statistics]),
        "data.system": _summarize_arrays((*format_1_outputs, *settings)),
    }


def _fingerprint_map_code(h: Any, latent_size: int) -> Fingerprint:
    def make_nonsingular(leaf: jax.Array) -> jax.Array:
        # A test pattern can be a singular matrix, whose computed inverse is only rounding error.
        if leaf.ndim == 2 and leaf.dtype.kind == "f":
            return leaf / 4 + jnp.eye(leaf.shape[0], leaf.shape[1])
        return leaf

    @use_full_precision
    @jax.jit
    def apply_both_directions(h: Any, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        return h.forward(z), h.inverse(h.forward(z) / 2)

    test_map = jax.tree.map(make_nonsingular, _fill_with_pattern(h))
    state = _create_pattern((latent_size,), _ARGUMENT_PATTERN)
    return _summarize_arrays(apply_both_directions(test_map, state))


def _describe_solver(system: System) -> list[Any]:
    """Returns codes for the classes of the solver and the controller, and the controller's tolerances."""
    controller = system.stepsize_controller
    class_names = [type(system.solver).__name__, type(controller).__name__]
    class_codes = [1 + zlib.crc32(name.encode()) % _CLASS_NAME_HASH_MODULUS for name in class_names]
    return [*class_codes, getattr(controller, "rtol", 0), getattr(controller, "atol", 0)]


@jit_with_cpu_options()
@use_full_precision
def _compute_network_outputs(network: Network) -> list[jax.Array]:
    module = network.module
    observations = _create_sequences(module.observed, _STEP_COUNT, _ARGUMENT_PATTERN)
    inputs = _create_sequences(module.inputs, _STEP_COUNT, _INPUT_PATTERN)
    noise = _create_sequences(getattr(module, "noise_size", 0), _STEP_COUNT, _NOISE_PATTERN)

    states, _ = network.encode(observations, inputs)
    orbit = network.roll_out(states[:, -1], inputs, _STEP_COUNT)
    predictions = jax.vmap(network.decode)(states[:, -1])
    outputs = [jnp.moveaxis(output, 0, -1) for output in (states, orbit, predictions)]
    if noise is not None:
        sampled_states, auxiliary_losses = network.encode(observations, inputs, noise=noise)
        outputs.append(jnp.moveaxis(sampled_states, 0, -1))
        outputs.append(jnp.mean(jnp.asarray(auxiliary_losses), axis=0))
    return outputs


@jit_with_cpu_options("system")
@use_full_precision
def _compute_system_outputs(system: System) -> Any:
    """Returns many initial states, the field at test points, and the outputs that format 1 summarized."""
    initial_states = system.draw_initial_states(jax.random.split(jax.random.key(0), _INITIAL_STATE_COUNT))
    format_1_states = system.draw_initial_states(jax.random.split(jax.random.PRNGKey(0), _BATCH_SIZE))
    inputs = None
    if system.inputs:
        inputs = _create_pattern((system.inputs, _BATCH_SIZE), _SYSTEM_INPUT_PATTERN)

    def evaluate_field(states: Any) -> jax.Array:
        return jax.vmap(system.evaluate_field, in_axes=-1, out_axes=-1)(states, inputs)

    # A field may be defined only for positive states, or differ only at large ones.
    points = _create_pattern(format_1_states.shape, _SYSTEM_STATE_PATTERN)
    velocities = [evaluate_field(states) for states in (points, np.abs(points), 10 * np.abs(points))]
    return initial_states, velocities, (format_1_states, evaluate_field(format_1_states))


def _fill_with_pattern(tree: Any) -> Any:
    """Replaces each array with a test pattern, scaled like the initial weights of a layer."""

    def fill_array(leaf: Any) -> jax.Array:
        values = _create_pattern(leaf.shape, _PARAMETER_PATTERN) / np.sqrt(max(leaf.shape, default=1))
        return jnp.asarray(values.astype(leaf.dtype))

    return jax.tree.map(fill_array, tree)


def _create_sequences(channel_count: int, length: int, pattern_index: int) -> Any:
    """Returns a test pattern of shape (batch, length, channel_count), or None if there are no channels."""
    if not channel_count:
        return None
    pattern = _create_pattern((length, channel_count, _BATCH_SIZE), pattern_index)
    return jnp.asarray(np.moveaxis(pattern, -1, 0))


def _create_pattern(shape: tuple[int, ...], pattern_index: int) -> Any:
    """Returns irregular multiples of 1/64 with magnitudes from 0.5 to 1.

    They come from a quadratic hash in integer arithmetic, so they are identical on every machine.
    """
    modulus = 65521
    multiplier = 7919
    indices = np.arange(np.prod(shape, dtype=int), dtype=np.int64) % modulus + 31 * pattern_index
    hashes = (indices * indices * multiplier + indices * pattern_index) % modulus % 64
    # Maps 0..31 to -64..-33, and 32..63 to 33..64.
    numerators = np.where(hashes < 32, hashes - 64, hashes + 1)
    return (numerators / 64).reshape(shape).astype(np.float32)


def _summarize_arrays(outputs: Any) -> Fingerprint:
    fingerprint = []
    for leaf in jax.tree.leaves(outputs):
        values = np.ravel(np.asarray(np.real(leaf), float))
        projections = _create_pattern((_PROJECTION_COUNT, len(values)), _PROJECTION_PATTERN) @ values
        fingerprint.append([float(np.linalg.norm(values)), *projections.tolist()])
    return fingerprint
