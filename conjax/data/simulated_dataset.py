"""A dataset from a simulated system, which A observes directly and B through `data.observation`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from conjax.data.base import SKIPPED_STEPS, Dataset
from conjax.data.batches import build_batch, build_window_source, fit_observation_spec
from conjax.data.simulator import Simulator, build_simulator
from conjax.evaluation.held_out import ROLLOUT_STEPS, HeldOut
from conjax.observations import ObservationSpec, Standardizer, apply_view
from conjax.training.sources import Simulation, Source

# The indices of the random streams, which are combined with `config.seed`.
_FITTING_STREAM = 0
_TRAINING_STREAM = 1
_HELD_OUT_STREAM = 2
_FIRST_LONG_RUN_STREAM = 3
_FIRST_START_GROUP_STREAM = 100
# `report.starts` trajectories are simulated in groups of at most this size, which bounds their memory.
_MAX_GROUP_SIZE = 1024
# The number of trajectories in one set of long runs.
_LONG_RUN_COUNT = 8


@dataclasses.dataclass(frozen=True)
class _ViewGenerator:
    """Computes what A and B observe of simulated states."""

    config: ConfigDict
    state_standardizer: Standardizer

    def observe_clean(self, states: np.ndarray, inputs: np.ndarray | None) -> dict[str, Any]:
        """Returns (trials, time, channels) arrays under "a", "b" and, if driven, "inputs"."""
        b_observations = apply_view(self.config.data.observation, states, self.state_standardizer)
        views = {"a": states, "b": np.asarray(b_observations)}
        if inputs is not None:
            views["inputs"] = inputs
        return views

    def observe_noisy(
        self, states: np.ndarray, inputs: np.ndarray | None, stream_index: int
    ) -> dict[str, Any]:
        """Adds `data.noise` to the states before they are observed, so A and B share the noise."""
        if self.config.data.noise:
            rng = np.random.default_rng([self.config.seed, stream_index])
            noise_std = self.config.data.noise * self.state_standardizer.scale
            states = states + noise_std * rng.normal(size=states.shape)
        return self.observe_clean(states, inputs)


def build_simulated_dataset(config: ConfigDict, frozen_spec: ObservationSpec | None) -> Dataset:
    """Builds the dataset of `data.system`.

    Args:
        config: A validated run config.
        frozen_spec: The standardization that a frozen A was trained with, or None.

    Returns:
        A dataset that simulates new trajectories in every training step, or draws windows from a fixed
        training set if `data.samples` is not 0.

    Raises:
        ValueError: If the system cannot be loaded or integrated, or does not match the frozen model.
    """
    data = config.data
    report = config.report
    simulator = build_simulator(config)
    system = simulator.system

    states, inputs = _sample_fitting_trajectories(config, simulator)
    state_standardizer = frozen_spec.a if frozen_spec else Standardizer.fit(states)
    generator = _ViewGenerator(config, state_standardizer)
    spec = fit_observation_spec(generator.observe_clean(states, inputs), data.observation, frozen_spec)
    fitting_batch = build_batch(generator.observe_noisy(states, inputs, _FITTING_STREAM), spec)

    source: Source
    if data.samples:
        # One long trajectory covers an attractor. A system with no burn-in needs many initial states.
        trial_length = data.samples if system.burn_in else data.length + 1
        trial_count = data.samples // trial_length
        states, inputs = simulator.sample_trajectories(_TRAINING_STREAM, trial_count, trial_length)
        training_views = generator.observe_noisy(states, inputs, _TRAINING_STREAM)
        source = build_window_source(training_views, spec, data.length + 1)
    else:
        source = Simulation(spec, system, data.noise)

    def sample_held_out(stream_index: int, trial_count: int, forecast_steps: int) -> HeldOut:
        length = SKIPPED_STEPS + 1 + forecast_steps
        states, inputs = simulator.sample_trajectories(stream_index, trial_count, length)
        observed = build_batch(generator.observe_noisy(states, inputs, stream_index), spec)
        truth = build_batch(generator.observe_clean(states, inputs), spec)
        return HeldOut(observed, truth, SKIPPED_STEPS, spec)

    def generate_start_groups() -> Iterator[HeldOut]:
        group_count = math.ceil(report.starts / _MAX_GROUP_SIZE)
        group_size = math.ceil(report.starts / group_count)
        for index in range(group_count):
            yield sample_held_out(_FIRST_START_GROUP_STREAM + index, group_size, ROLLOUT_STEPS + 1)

    def sample_long_runs(index: int) -> HeldOut:
        return sample_held_out(_FIRST_LONG_RUN_STREAM + index, _LONG_RUN_COUNT, report.long_run_steps)

    return Dataset(
        source=source,
        length=data.length,
        fitting_batch=fitting_batch,
        held_out=sample_held_out(_HELD_OUT_STREAM, report.trajectories, report.forecast_steps),
        metadata={"dt": system.dt, "lyapunov_exponent": system.lyapunov_exponent},
        generate_start_groups=generate_start_groups,
        sample_long_runs=sample_long_runs,
    )


def _sample_fitting_trajectories(
    config: ConfigDict, simulator: Simulator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Simulates the states and inputs of `Dataset.fitting_batch`, which also give the standardization."""
    # They are simulated in the shape of the held-out set and then cut, so that one compilation serves both.
    held_out_length = SKIPPED_STEPS + 1 + config.report.forecast_steps
    states, inputs = simulator.sample_trajectories(
        _FITTING_STREAM, config.report.trajectories, held_out_length
    )
    length = max(config.data.length + 1, SKIPPED_STEPS + 1 + ROLLOUT_STEPS)
    if inputs is not None:
        inputs = inputs[:, :length]
    return states[:, :length], inputs
