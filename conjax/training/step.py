"""The pure training step. One call takes many steps, on one device or sharded over several."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from conjax.states import use_full_precision
from conjax.training.optimizers import Optimizer, flatten_transformation
from conjax.training.passes import (
    ForwardPass,
    ForwardPassConfig,
    ModelPair,
    StepRandomness,
    sample_start_times,
)
from conjax.training.sources import Source
from conjax.training.terms import Term

BATCH_AXIS = "batch"
"""The name of the mesh axis over which a batch is sharded."""
FAILED_SOLVES = "failed solves"
"""The key, among the loss terms, of the fraction of steps whose simulated batch was not finite."""

# The learning rate rises linearly over this fraction of the steps, while Adam's moments are still noisy.
_WARM_UP_FRACTION = 0.02
# The gradient of a recurrent network occasionally explodes, so each model's is clipped to this norm.
_MAX_GRADIENT_NORM = 1.0


class Hyperparameters(NamedTuple):
    """The run-time arguments of the step. They can differ between vmapped runs without a recompilation.

    Attributes:
        term_weights: The weight of each loss term, by name.
        step_count: The total number of training steps.
        learning_rate: The peak learning rate.
        weight_decay: The optimizer's weight decay.
        ramp_fraction: The fraction of the steps over which the weights of ramped terms rise from zero.
        perturbation: The standard deviation of noise on the rollout term's start states, or None.
        key_data: The integers of the PRNG key from which the key of each step is derived.
    """

    term_weights: dict[str, Any]
    step_count: Any
    learning_rate: Any
    weight_decay: Any
    ramp_fraction: Any
    perturbation: Any
    key_data: jax.Array


class TrainState(NamedTuple):
    """Everything that a training step changes.

    Attributes:
        step: The number of completed steps.
        pair: The models and the map.
        optimizer_states: The optimizer state of each of "a", "b" and "h" that is trained.
        simulator_state: The (state_size, batch) states from which a simulation continues, or None.
    """

    step: Any
    pair: ModelPair
    optimizer_states: dict[str, optax.OptState]
    simulator_state: jax.Array | None


@dataclasses.dataclass(frozen=True)
class StaticStepConfig:
    """The settings for which the step is compiled.

    Attributes:
        forward_config: The settings of the forward pass.
        terms: The name and definition of each loss term.
        optimizer: The factory function of the optimizer.
        batch_size: The number of sequences in a batch, over all devices.
        mesh: The devices over which the batch is sharded, or None for one device.
    """

    forward_config: ForwardPassConfig
    terms: tuple[tuple[str, Term], ...]
    optimizer: Optimizer
    batch_size: int
    mesh: Mesh | None = None


def init_optimizer_states(
    step_config: StaticStepConfig, hyperparameters: Hyperparameters, pair: ModelPair
) -> dict[str, optax.OptState]:
    """Initializes the optimizer.

    Args:
        step_config: The static settings.
        hyperparameters: The run-time settings.
        pair: The initial models and map.

    Returns:
        An optimizer state for each of "a", "b" and "h" that has parameters and is not frozen.
    """
    parameters = _get_parameters(pair)
    if step_config.forward_config.freeze_a:
        del parameters["a"]
    optimizer = _create_optimizer(step_config, hyperparameters, step=0)
    states = {}
    for name, tree in parameters.items():
        if jax.tree.leaves(tree):
            states[name] = _unwrap_keys(optimizer.init(tree))
    return states


@use_full_precision
def train_steps(
    step_config: StaticStepConfig,
    hyperparameters: Hyperparameters,
    source: Source,
    state: TrainState,
    step_count: int,
) -> tuple[TrainState, dict[str, jax.Array]]:
    """Takes several optimizer steps.

    Args:
        step_config: The static settings.
        hyperparameters: The run-time settings.
        source: The source of the batches.
        state: The state before the first step.
        step_count: The number of steps. Any beyond `hyperparameters.step_count` leave the models unchanged.

    Returns:
        The new state, and the means over the steps of each loss term, of "loss" and of `FAILED_SOLVES`.
    """
    if step_config.mesh is None:
        return _scan_steps(step_config, hyperparameters, source, state, step_count)

    replicated: Any = PartitionSpec()
    sharded_by_sequence: Any = PartitionSpec(None, BATCH_AXIS)
    state_specs = TrainState(replicated, replicated, replicated, simulator_state=sharded_by_sequence)
    scan_sharded_steps = jax.shard_map(
        functools.partial(_scan_steps, step_config, step_count=step_count),
        mesh=step_config.mesh,
        in_specs=(replicated, replicated, state_specs),
        out_specs=replicated,
        check_vma=False,
    )
    return scan_sharded_steps(hyperparameters, source, state)


def train_vmapped_steps(
    step_config: StaticStepConfig,
    hyperparameters: Hyperparameters,
    source: Source,
    state: TrainState,
    step_count: int,
) -> tuple[TrainState, dict[str, jax.Array]]:
    """Applies `train_steps` to several runs, whose arguments and results are stacked on a leading axis.

    The runs share no values, so one that diverges does not affect the others.
    """
    train_one_run = functools.partial(train_steps, step_config, step_count=step_count)
    return jax.vmap(train_one_run)(hyperparameters, source, state)


def compute_objective(
    step_config: StaticStepConfig, hyperparameters: Hyperparameters, forward: ForwardPass, step: Any
) -> dict[str, jax.Array]:
    """Evaluates the loss terms.

    Args:
        step_config: The static settings, which list the terms.
        hyperparameters: The run-time settings, which hold their weights.
        forward: The forward pass over one batch.
        step: The number of completed steps, which determines the ramp.

    Returns:
        Each unweighted term by name, and their weighted sum under "loss".
    """
    progress = (step + 1) / jnp.maximum(hyperparameters.ramp_fraction * hyperparameters.step_count, 1)
    ramp = jnp.minimum(progress, 1)
    values = {}
    loss = jnp.zeros(())
    for name, term in step_config.terms:
        values[name] = term.function(forward)
        weight = hyperparameters.term_weights[name] * (ramp if term.ramps else 1)
        loss += weight * values[name]
    return {"loss": loss, **values}


def _scan_steps(
    step_config: StaticStepConfig,
    hyperparameters: Hyperparameters,
    source: Source,
    state: TrainState,
    step_count: int,
) -> tuple[TrainState, dict[str, jax.Array]]:
    """Runs `train_steps` on one device's shard of the batch."""

    def take_step(state: TrainState, _: None) -> tuple[TrainState, dict[str, jax.Array]]:
        return _take_step(step_config, hyperparameters, source, state)

    # The last call continues past the end with a learning rate of zero, which avoids a second compilation.
    is_before_end = state.step + jnp.arange(step_count) < hyperparameters.step_count
    state, terms_by_step = jax.lax.scan(take_step, state, length=step_count)
    state = state._replace(step=jnp.minimum(state.step, hyperparameters.step_count))

    failed_fraction = terms_by_step.pop(FAILED_SOLVES).mean()
    terms = jax.tree.map(lambda values: jnp.mean(values, where=is_before_end), terms_by_step)
    terms[FAILED_SOLVES] = failed_fraction
    if step_config.mesh is None:
        return state, terms

    if state.simulator_state is not None:
        simulator_state = jax.lax.all_gather(state.simulator_state, BATCH_AXIS, axis=1, tiled=True)
        state = state._replace(simulator_state=simulator_state)
    return state, jax.lax.pmean(terms, BATCH_AXIS)


def _take_step(
    step_config: StaticStepConfig, hyperparameters: Hyperparameters, source: Any, state: TrainState
) -> tuple[TrainState, dict[str, jax.Array]]:
    forward_config = step_config.forward_config
    axis_name = None if step_config.mesh is None else BATCH_AXIS

    step_key = jax.random.fold_in(jax.random.wrap_key_data(hyperparameters.key_data), state.step)
    time_key, data_key, noise_key = jax.random.split(step_key, 3)
    data_keys = _split_sequence_keys(step_config, data_key)
    simulator_state, batch = source.sample_batch(state.simulator_state, data_keys, forward_config.length + 1)
    start_times = sample_start_times(forward_config, time_key)
    randomness = StepRandomness(start_times, _split_sequence_keys(step_config, noise_key))

    def compute_loss(parameters: dict[str, Any]) -> tuple[jax.Array, dict[str, jax.Array]]:
        pair = _replace_parameters(state.pair, parameters)
        forward = ForwardPass(
            forward_config,
            pair,
            batch,
            randomness,
            source.observation_spec,
            hyperparameters.perturbation,
            axis_name,
        )
        terms = compute_objective(step_config, hyperparameters, forward, state.step)
        return terms["loss"], terms

    all_parameters = _get_parameters(state.pair)
    parameters = {name: all_parameters[name] for name in state.optimizer_states}
    gradients, terms = jax.grad(compute_loss, has_aux=True)(parameters)
    # JAX's gradient of a complex parameter is the conjugate of the direction of steepest ascent.
    gradients = jax.tree.map(jnp.conj, gradients)
    terms[FAILED_SOLVES] = 1.0 - jnp.isfinite(batch.b).all()
    if axis_name is not None:  # Each device has the mean over its own shard.
        flat_gradients, unflatten = ravel_pytree(gradients)
        gradients = unflatten(jax.lax.pmean(flat_gradients, axis_name))

    # A, B and H are updated separately, so that gradient clipping does not couple independent twins.
    optimizer = _create_optimizer(step_config, hyperparameters, state.step)
    optimizer_states = {}
    for name, gradient in gradients.items():
        parameters[name], optimizer_states[name] = _apply_gradient(
            optimizer, gradient, state.optimizer_states[name], parameters[name]
        )
    pair = _replace_parameters(state.pair, parameters)
    return TrainState(state.step + 1, pair, optimizer_states, simulator_state), terms


def _create_optimizer(
    step_config: StaticStepConfig, hyperparameters: Hyperparameters, step: Any
) -> optax.GradientTransformation:
    """Returns the optimizer of one step. The learning rate warms up, and decays linearly to zero."""
    step_count = hyperparameters.step_count
    warm_up = jnp.minimum((step + 1) / (_WARM_UP_FRACTION * step_count), 1)
    learning_rate = hyperparameters.learning_rate * warm_up * jnp.maximum(1 - step / step_count, 0)
    clipping = flatten_transformation(optax.clip_by_global_norm(_MAX_GRADIENT_NORM))
    return optax.chain(clipping, step_config.optimizer(learning_rate, hyperparameters.weight_decay))


def _apply_gradient(
    optimizer: optax.GradientTransformation, gradient: Any, optimizer_state: optax.OptState, parameters: Any
) -> tuple[Any, optax.OptState]:
    """Returns the updated parameters and optimizer state of one model or map."""
    optimizer_state = _wrap_keys(optimizer_state, jax.eval_shape(optimizer.init, parameters))
    updates, optimizer_state = optimizer.update(gradient, optimizer_state, parameters)
    optimizer_state = _unwrap_keys(optimizer_state)
    return optax.apply_updates(parameters, updates), optimizer_state


def _unwrap_keys(optimizer_state: optax.OptState) -> optax.OptState:
    """Replaces each PRNG key by its integers, since the state is stacked and stored as NumPy arrays."""

    def unwrap_key(leaf: Any) -> Any:
        return jax.random.key_data(leaf) if _is_key(leaf) else leaf

    return jax.tree.map(unwrap_key, optimizer_state)


def _wrap_keys(optimizer_state: optax.OptState, template: optax.OptState) -> optax.OptState:
    """Inverts `_unwrap_keys`. `template` has the dtypes of the state as the optimizer created it."""

    def wrap_key(leaf: Any, template_leaf: Any) -> Any:
        if not _is_key(template_leaf):
            return leaf
        return jax.random.wrap_key_data(leaf, dtype=template_leaf.dtype)

    return jax.tree.map(wrap_key, optimizer_state, template)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)


def _get_parameters(pair: ModelPair) -> dict[str, Any]:
    return {"a": pair.a.params, "b": pair.b.params, "h": pair.h}


def _replace_parameters(pair: ModelPair, parameters: dict[str, Any]) -> ModelPair:
    """Replaces the parameters of those of "a", "b" and "h" that are in `parameters`."""
    parameters = _get_parameters(pair) | parameters
    network_a = dataclasses.replace(pair.a, params=parameters["a"])
    network_b = dataclasses.replace(pair.b, params=parameters["b"])
    return ModelPair(network_a, network_b, parameters["h"])


def _split_sequence_keys(step_config: StaticStepConfig, key: jax.Array) -> jax.Array:
    """Returns one PRNG key for each sequence of this device's shard."""
    keys = jax.random.split(key, step_config.batch_size)
    if step_config.mesh is None:
        return keys
    keys_by_device = keys.reshape(step_config.mesh.size, -1)
    return keys_by_device[jax.lax.axis_index(BATCH_AXIS)]
