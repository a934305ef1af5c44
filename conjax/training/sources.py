"""The sources of training batches, which run inside the jitted step: a simulation, or fixed time series.

Each sequence is drawn from its own PRNG key, so a batch does not depend on how it is split over devices.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from conjax._batching import vmap
from conjax.observations import ObservationSpec
from conjax.systems import System


class Batch(NamedTuple):
    """Standardized sequences, each of shape (batch, time, channels).

    Attributes:
        a: A's observations, or None if the data has only B's.
        b: B's observations.
        u: The inputs, or None for an autonomous system. `u[:, t]` acts between the times t and t + 1.
        clean_b: B's observations without noise, if known. B then reads `b` and learns to predict `clean_b`.
    """

    a: Any
    b: jax.Array
    u: jax.Array | None
    clean_b: jax.Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Simulation:
    """A source that integrates new trajectories for every batch.

    Attributes:
        observation_spec: The standardization of the observations, and the function from A's to B's.
        system: The system to integrate.
        noise: The standard deviation, in standardized units, of noise on the state that both models observe.
    """

    observation_spec: ObservationSpec
    system: System = dataclasses.field(metadata={"static": True})
    noise: float = dataclasses.field(metadata={"static": True})

    def init_simulator_state(self, key: jax.Array, batch_size: int) -> jax.Array | None:
        """Integrates the system's burn-in once. Each batch then continues the previous one's trajectories.

        Args:
            key: A PRNG key.
            batch_size: The number of sequences in a batch.

        Returns:
            The simulator state, of shape (state_size, batch_size), or None if the system has no burn-in.
        """
        if not self.system.burn_in:
            return None
        return self.system.draw_states(key, batch_size)

    def sample_batch(
        self, simulator_state: jax.Array | None, keys: jax.Array, length: int
    ) -> tuple[jax.Array | None, Batch]:
        """Simulates a batch.

        Args:
            simulator_state: The states to continue from, or None to draw new initial states.
            keys: One PRNG key for each sequence.
            length: The number of samples in a sequence.

        Returns:
            The next simulator state, and the batch.
        """
        start_keys, input_keys, noise_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
        initial_states = simulator_state
        if initial_states is None:
            initial_states = self.system.draw_initial_states(start_keys)
        inputs = self.system.draw_inputs(input_keys, length)
        states = self.system.trajectories(initial_states, inputs, length)  # (time, state_size, batch)
        noise = jax.vmap(lambda key: jax.random.normal(key, states.shape[:2]))(noise_keys)
        sequences = jax.tree.map(lambda series: jnp.moveaxis(series, -1, 0), (states, inputs))
        if simulator_state is not None:
            simulator_state = states[-1]
        return simulator_state, vmap(self._observe_sequence)(*sequences, noise)

    def _observe_sequence(self, states: jax.Array, inputs: jax.Array | None, noise: jax.Array) -> Batch:
        observations_a = self.observation_spec.a.standardize(states)
        if self.noise:
            observations_a += self.noise * noise
        if self.observation_spec.inputs is not None:
            inputs = self.observation_spec.inputs.standardize(inputs)
        return Batch(observations_a, self.observation_spec.a_to_b(observations_a), inputs)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Windows:
    """A source that samples windows of fixed time series.

    Attributes:
        observation_spec: The standardization of the observations.
        series: The concatenated trials, standardized. Each array has the shape (samples, channels).
        starts: The first index of every window that lies within one trial.
        noise: A square root of the covariance of the noise that is added to B's observations in each batch,
            or None to add none.
    """

    observation_spec: ObservationSpec
    series: Batch
    starts: Any
    noise: Any = None

    def init_simulator_state(self, key: jax.Array, batch_size: int) -> None:
        """Returns None, because this source has no simulator state."""
        return None

    def sample_batch(self, simulator_state: None, keys: jax.Array, length: int) -> tuple[None, Batch]:
        """Samples a batch of windows uniformly, with replacement. The signature is `Simulation.draw`'s."""
        window_indices = jax.vmap(lambda key: jax.random.randint(key, (), 0, len(self.starts)))(keys)
        sample_indices = self.starts[window_indices, None] + jnp.arange(length)
        batch = jax.tree.map(lambda series: series[sample_indices], self.series)
        if self.noise is None:
            return None, batch

        def sample_white_noise(key: jax.Array) -> jax.Array:
            return jax.random.normal(jax.random.fold_in(key, 1), batch.b.shape[1:])

        white_noise = jax.vmap(sample_white_noise)(keys)
        return None, batch._replace(b=batch.b + white_noise @ self.noise.T, clean_b=batch.b)


Source = Simulation | Windows
