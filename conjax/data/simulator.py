"""Simulates the system of a config outside the training step, for fixed sets of trajectories."""

import dataclasses

import jax
import numpy as np
from ml_collections import ConfigDict

from conjax.config.loading import resolve_object
from conjax.states import use_full_precision
from conjax.systems import SYSTEMS, System
from conjax.training.jit import jit_with_cpu_options


@dataclasses.dataclass(frozen=True)
class Simulator:
    """A system with the seed of a run.

    Attributes:
        system: The system, at the run's dt.
        name: The value of `data.system`, for error messages.
        seed: The seed of the run.
    """

    system: System
    name: str
    seed: int

    def sample_trajectories(
        self, stream_index: int, trial_count: int, length: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Simulates trajectories from random initial states, under random inputs.

        Args:
            stream_index: Selects a random stream. Different indices give independent trajectories.
            trial_count: The number of trajectories.
            length: The number of samples in each.

        Returns:
            (trial_count, length, state_dim) states, and (trial_count, length, input_count) inputs, which are
            None if the system is not driven.

        Raises:
            ValueError: If the integration fails or diverges.
        """
        key = np.array([self.seed, stream_index], np.uint32)
        states, inputs = jax.device_get(_simulate_trajectories(self.system, key, trial_count, length))
        if not np.isfinite(states).all():
            raise ValueError(self.system.describe_failure(f"data.system {self.name}"))
        return states, inputs


def build_simulator(config: ConfigDict) -> Simulator:
    """Loads `data.system`, and sets its sampling interval to `data.dt` unless that is 0.

    Args:
        config: A validated run config.

    Returns:
        The simulator, seeded with `config.seed`.

    Raises:
        ValueError: If `data.system` does not name a `System`.
    """
    data = config.data
    system = resolve_object("data.system", data.system, SYSTEMS)
    if not isinstance(system, System):
        raise ValueError(
            f"data.system must name a conjax.System(field, start, dt), not a {type(system).__name__}"
        )
    system = dataclasses.replace(system, dt=data.dt or system.dt)
    return Simulator(system, data.system, config.seed)


@jit_with_cpu_options("system", "trial_count", "length")
@use_full_precision
def _simulate_trajectories(
    system: System, key: jax.Array, trial_count: int, length: int
) -> tuple[jax.Array, jax.Array | None]:
    state_key, input_key = jax.random.split(key)
    inputs = system.draw_inputs(jax.random.split(input_key, trial_count), length)
    initial_states = system.draw_states(state_key, trial_count)
    states = system.trajectories(initial_states, inputs, length)
    # A `System` puts the trials on the last axis.
    return jax.tree.map(lambda series: series.transpose(2, 0, 1), (states, inputs))
