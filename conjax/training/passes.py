"""The forward pass of both models over one batch, which is the only argument of a loss term."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from conjax import losses
from conjax._batching import apply_to_both_models, flatten_time_and_batch, vmap
from conjax._batching.moments import UniformShardAxis
from conjax.models.base import Network
from conjax.observations import ObservationSpec, Standardizer
from conjax.training.sources import Batch

TaskLoss = Callable[[jax.Array, jax.Array], jax.Array]
"""A loss of the prediction and the target of one sample, both in the units of the data."""

# The indices of the independent random streams of a step. Changing one changes the results of every seed.
_LATENT_NOISE_STREAMS = {"a": 0, "b": 1}
_PERTURBATION_STREAM = 2
_INITIAL_STATE_STREAMS = {"a": 3, "b": 4}
_DROPOUT_STREAMS = {"a": 5, "b": 6}


class ModelPair(NamedTuple):
    """The models A and B, and the map `h` from A's states to B's, which is None for independent twins."""

    a: Network
    b: Network
    h: Any


@dataclasses.dataclass(frozen=True)
class ForwardPassConfig:
    """The static settings of a forward pass.

    Attributes:
        length: The number of steps in a sequence, which has one more sample than that.
        burn_in: The number of initial steps that no loss term reads.
        start_count: The number of times in each sequence from which closed-loop rollouts start.
        horizon: The number of steps of the rollout term.
        prediction_horizon: The number of steps of the prediction terms.
        start_noise: The standard deviation of the noise on the encoders' initial states.
        normalize: Whether the conjugacy losses are divided by the variance of the states.
        freeze_a: Whether A is not trained. It then runs without noise or dropout.
        remat: Whether the backward pass recomputes the activations of each step, to save memory.
        task_loss_a: A's task loss. None selects the squared error in standardized units.
        task_loss_b: B's task loss, likewise.
        has_rollout_term: Whether the objective has the rollout term, whose orbit other terms then reuse.
    """

    length: int
    burn_in: int
    start_count: int
    horizon: int
    prediction_horizon: int
    start_noise: float = 0.0
    normalize: bool = True
    freeze_a: bool = False
    remat: bool = False
    task_loss_a: TaskLoss | None = None
    task_loss_b: TaskLoss | None = None
    has_rollout_term: bool = False


class StepRandomness(NamedTuple):
    """The random choices of one training step.

    Attributes:
        start_times: The (start_count,) time indices from which rollouts start.
        sequence_keys: One PRNG key for each sequence of the batch.
    """

    start_times: jax.Array
    sequence_keys: jax.Array

    def sample_normal(self, stream_index: int, shape: tuple[int, ...]) -> jax.Array:
        """Returns standard normal values of shape (batch, *shape) from the given stream."""

        def sample_for_sequence(key: jax.Array) -> jax.Array:
            return jax.random.normal(jax.random.fold_in(key, stream_index), shape)

        return jax.vmap(sample_for_sequence)(self.sequence_keys)

    def split_keys(self, stream_index: int, length: int) -> jax.Array:
        """Returns PRNG keys of shape (batch, length) from the given stream."""

        def split_for_sequence(key: jax.Array) -> jax.Array:
            return jax.random.split(jax.random.fold_in(key, stream_index), length)

        return jax.vmap(split_for_sequence)(self.sequence_keys)


class _Encoding(NamedTuple):
    """One model's states, its auxiliary losses and its dropout keys, each with the axes (batch, time)."""

    states: jax.Array
    auxiliary_losses: jax.Array | None
    dropout_keys: jax.Array | None


class ModelPass:
    """One model's pass over its own observations, in standardized units and without the burn-in.

    Attributes:
        network: The model. It has `params`, and `step(z, u)` and `decode(z)` for one state.
        sequences: The states, of shape (batch, time, latent).
        states: The same states, of shape (time * batch, latent).
        predictions: What each of `states` decodes to, of shape (time * batch, observed).
        targets: The sample that follows each of `states`, of the same shape.
        starts: The states from which rollouts start, of shape (start_count * batch, latent).
        target_sequences: The (batch, length + 1, observed) samples to predict, including the burn-in.
        auxiliary_loss: The mean of the loss that a stochastic model's `infer` returns, or 0.
    """

    def __init__(
        self,
        forward: "ForwardPass",
        network: Network,
        encoding: _Encoding,
        target_sequences: jax.Array,
        standardizer: Standardizer,
        task_loss: TaskLoss | None,
    ) -> None:
        self.forward = forward
        self.network = network
        self.target_sequences = target_sequences
        self._standardizer = standardizer
        self._task_loss = task_loss

        burn_in = forward.config.burn_in
        self.sequences = encoding.states[:, burn_in:]
        self.states = flatten_time_and_batch(encoding.states, slice(burn_in, None))
        self.starts = flatten_time_and_batch(encoding.states, forward.randomness.start_times)
        dropout_keys = flatten_time_and_batch(encoding.dropout_keys, slice(burn_in, None))
        self.predictions = vmap(network.decode)(self.states, dropout_keys)
        self.targets = flatten_time_and_batch(target_sequences, slice(burn_in + 1, None))
        self.auxiliary_loss: jax.Array | float = 0.0
        if encoding.auxiliary_losses is not None:
            self.auxiliary_loss = encoding.auxiliary_losses[:, burn_in:].mean()

    def compute_task_loss(self, predictions: jax.Array, targets: jax.Array) -> jax.Array:
        """Returns the mean task loss of standardized (samples, observed) predictions and targets."""

        def compute_sample_loss(prediction: jax.Array, target: jax.Array) -> jax.Array:
            if self._task_loss is None:
                return jnp.mean(jnp.square(prediction - target))
            # A custom loss receives the units of the data.
            restore_units = self._standardizer.restore
            return jnp.mean(self._task_loss(restore_units(prediction), restore_units(target)))

        return vmap(compute_sample_loss)(predictions, targets).mean()

    @cached_property
    def forecasts(self) -> jax.Array:
        """The closed-loop predictions from `starts`, 2 to `prediction_horizon` steps ahead.

        The shape is ((prediction_horizon - 1) * start_count * batch, observed).
        """
        forward = self.forward
        config = forward.config
        step_count = config.prediction_horizon - 1
        # Unless its starts are perturbed, the rollout term has already stepped A from the same states.
        is_rolled_out = config.has_rollout_term and self is forward.a and forward.perturbation is None
        if is_rolled_out and config.horizon >= step_count:
            _, orbit = forward.rollout
        else:
            inputs = forward.gather_after_starts(forward.batch.u, step_count)
            orbit = self.network.roll_out(self.starts, inputs, step_count, config.remat)
        return vmap(self.network.decode)(flatten_time_and_batch(orbit, slice(step_count)))


class ForwardPass:
    """The argument of a loss term: both models' states and predictions on one batch.

    Attributes:
        a: A's `ModelPass`. It does not exist if the batch has no observations for A.
        b: B's `ModelPass`. Row i of `a.states` and of `b.states` belong to the same sequence and time.
        h: The map, or None for independent twins.
        mapped: H of `a.states`.
        inputs: The input of each state's next step, of shape (time * batch, inputs), or None.
        options: The keyword arguments `normalize` and `axis_name`, to pass to conjax's losses.
    """

    def __init__(
        self,
        config: ForwardPassConfig,
        pair: ModelPair,
        batch: Batch,
        randomness: StepRandomness,
        observation_spec: ObservationSpec,
        perturbation: Any = None,
        axis_name: str | None = None,
    ) -> None:
        """Encodes a batch.

        Args:
            config: The static settings.
            pair: The models and the map.
            batch: Sequences of `config.length + 1` samples.
            randomness: The random choices of this step.
            observation_spec: The standardization of `batch`.
            perturbation: The standard deviation of noise on the rollout term's start states, or None.
            axis_name: The name of the mesh axis over which the batch is sharded, or None.
        """
        self.config = config
        self.batch = batch
        self.randomness = randomness
        self.observation_spec = observation_spec
        self.perturbation = perturbation
        self.h = pair.h
        shard_axis = None if axis_name is None else UniformShardAxis(axis_name)
        self.options: Any = {"normalize": config.normalize, "axis_name": shard_axis}
        self.inputs = flatten_time_and_batch(batch.u, slice(config.burn_in + 1, None))

        if batch.a is None:
            encoding_b = self._encode(*self._build_encoder_arguments("b", pair.b, batch.b))
        else:
            encoding_a, encoding_b = apply_to_both_models(
                self._encode,
                self._build_encoder_arguments("a", pair.a, batch.a),
                self._build_encoder_arguments("b", pair.b, batch.b),
            )
            self.a = ModelPass(self, pair.a, encoding_a, batch.a, observation_spec.a, config.task_loss_a)
        targets_b = batch.b if batch.clean_b is None else batch.clean_b
        self.b = ModelPass(self, pair.b, encoding_b, targets_b, observation_spec.b, config.task_loss_b)

    @cached_property
    def apply_map(self) -> Callable[[jax.Array], jax.Array]:
        """H as a function of one state. A map that has an affine form is converted to it once."""
        if hasattr(self.h, "as_affine"):
            return self.h.as_affine().forward
        return self.h.forward

    @cached_property
    def mapped(self) -> jax.Array:
        """H of `a.states`, of shape (time * batch, latent)."""
        return vmap(self.apply_map)(self.a.states)

    @cached_property
    def rollout(self) -> tuple[jax.Array, jax.Array]:
        """The rollout loss, and A's orbit, of shape (start_count * batch, horizon, latent)."""
        config = self.config
        starts = self.a.starts
        if self.perturbation is not None:
            noise = self.randomness.sample_normal(_PERTURBATION_STREAM, (config.start_count, starts.shape[1]))
            starts += self.perturbation * flatten_time_and_batch(noise)
        inputs = self.gather_after_starts(self.batch.u, config.horizon)
        return losses.rollout_loss(
            self.a.network.step,
            self.b.network.step,
            self.apply_map,
            starts,
            config.horizon,
            return_orbit=True,
            inputs=inputs,
            remat=config.remat,
            **self.options,
        )

    def gather_after_starts(self, sequences: Any, step_count: int) -> Any:
        """Gathers the samples that follow each start time.

        Args:
            sequences: An array of shape (batch, time, channels), or None.
            step_count: The number of samples after each start time.

        Returns:
            An array of shape (start_count * batch, step_count, channels), or None.
        """
        time_indices = self.randomness.start_times[:, None] + 1 + jnp.arange(step_count)
        return flatten_time_and_batch(sequences, time_indices)

    def _build_encoder_arguments(
        self, side: str, network: Network, observations: jax.Array
    ) -> tuple[Any, ...]:
        """Returns the arguments of `_encode` for the side "a" or "b"."""
        config = self.config
        initial_states = network.create_initial_states(len(observations))
        latent_noise = None
        dropout_keys = None
        is_frozen = side == "a" and config.freeze_a
        if not is_frozen:
            # A network that always starts from zero learns to count steps with saturated gates, and its state
            # drifts on longer sequences. A random initial state forces it to forget its start.
            noise = self.randomness.sample_normal(_INITIAL_STATE_STREAMS[side], initial_states.shape[1:])
            initial_states += config.start_noise * noise
            dropout_keys = self.randomness.split_keys(_DROPOUT_STREAMS[side], config.length)
            noise_size = getattr(network.module, "noise_size", 0)
            if noise_size:
                noise_shape = (config.length, noise_size)
                latent_noise = self.randomness.sample_normal(_LATENT_NOISE_STREAMS[side], noise_shape)
        return network, observations[:, :-1], initial_states, latent_noise, dropout_keys

    def _encode(
        self,
        network: Network,
        observations: jax.Array,
        initial_states: jax.Array,
        latent_noise: jax.Array | None,
        dropout_keys: jax.Array | None,
    ) -> _Encoding:
        inputs = None if self.batch.u is None else self.batch.u[:, :-1]
        states, auxiliary_losses = network.encode(
            observations, inputs, initial_states, latent_noise, dropout_keys, self.config.remat
        )
        return _Encoding(states, auxiliary_losses, dropout_keys)


def sample_start_times(config: ForwardPassConfig, key: jax.Array) -> jax.Array:
    """Samples the times from which a step's rollouts start.

    Args:
        config: The static settings of the forward pass.
        key: A PRNG key.

    Returns:
        `config.start_count` time indices after the burn-in, each followed by at least the longest horizon.
    """
    longest_horizon = max(config.horizon, config.prediction_horizon)
    candidate_count = config.length - config.burn_in - longest_horizon + 1
    return config.burn_in + losses.sample_starts(key, candidate_count, config.start_count)
