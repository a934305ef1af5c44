"""The data of a transfer that no file provides: a simulated A or B, or the free runs of a frozen model."""

from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from conjax.data.base import SKIPPED_STEPS
from conjax.data.simulator import Simulator
from conjax.data.stride import split_polyphase
from conjax.data.views import Views
from conjax.models.trained import TrainedModel
from conjax.observations import Standardizer, apply_view

# The indices of the random streams, which are combined with `config.seed`.
_A_STREAM = 0
_B_STREAM = 1
_TEST_STREAM = 2
# The lengths of simulated trials. A system with no burn-in comes to rest, so it needs many short ones.
_ATTRACTOR_TRIAL_LENGTH = 500
_TRANSIENT_TRIAL_LENGTH = 125
_TRANSIENT_B_TRIAL_LENGTH = 100

# The free runs of a frozen model. Each encodes one random observation repeatedly, and then forecasts.
_FREE_RUN_COUNT = 128
_FREE_RUN_ENCODED_STEPS = 8
_FREE_RUN_STEPS = 400
# A free run that exceeds this many standard deviations has diverged.
_DIVERGENCE_THRESHOLD = 10
# The number of steps in which a free run reaches its attractor.
_TRANSIENT_STEPS = 100
# The free runs come to rest if their last steps vary less than this fraction of their first steps.
_MIN_SUSTAINED_STD_RATIO = 0.5
# The steps that are kept of runs that come to rest: after the encoder's error has decayed, and before rest.
_DECAYING_ROWS = slice(10, 200)


class SimulatedTestViews(NamedTuple):
    """Further trials of a simulated B, with observation noise and without."""

    noisy: Views
    clean: Views


def simulate_a(simulator: Simulator, row_count: int) -> Views:
    """Simulates `row_count` noise-free states, and returns them under "a", with "inputs" if there are any."""
    length = _ATTRACTOR_TRIAL_LENGTH if simulator.system.burn_in else _TRANSIENT_TRIAL_LENGTH
    states, inputs = simulator.sample_trajectories(_A_STREAM, row_count // length, length)
    return _create_views("a", states, inputs)


def simulate_b(
    config: ConfigDict, simulator: Simulator, state_standardizer: Standardizer
) -> tuple[Views, SimulatedTestViews]:
    """Simulates a sensor on trajectories that are independent of A's.

    Args:
        config: Gives the sensor (`data.observation`), the number of samples (`data.samples`) and the noise
            (`data.noise`), which is in standard deviations of each of B's channels.
        simulator: The system.
        state_standardizer: The mean and scale of the system's states.

    Returns:
        B's noisy samples under "b", and `report.trajectories` test trials.
    """
    data = config.data
    test_length = SKIPPED_STEPS + 1 + config.report.forecast_steps
    test_states, test_inputs = simulator.sample_trajectories(
        _TEST_STREAM, config.report.trajectories, test_length
    )
    clean_test = np.asarray(apply_view(data.observation, test_states, state_standardizer))

    if simulator.system.burn_in:
        trial_count = 1
        signal_std = Standardizer.fit(clean_test).scale
    else:
        trial_count = max(data.samples // _TRANSIENT_B_TRIAL_LENGTH, 1)
        signal_std = Standardizer.fit(clean_test[:, :_TRANSIENT_TRIAL_LENGTH]).scale
    noise_std = data.noise * signal_std

    def add_noise(observations: np.ndarray, stream_index: int) -> np.ndarray:
        rng = np.random.default_rng([config.seed, stream_index])
        return observations + noise_std * rng.normal(size=observations.shape)

    states, inputs = simulator.sample_trajectories(_B_STREAM, trial_count, data.samples // trial_count)
    observations = np.asarray(apply_view(data.observation, states, state_standardizer))
    views = _create_views("b", add_noise(observations, _B_STREAM), inputs)
    test_views = SimulatedTestViews(
        noisy=_create_views("b", add_noise(clean_test, _TEST_STREAM), test_inputs),
        clean=_create_views("b", clean_test, test_inputs),
    )
    return views, test_views


def sample_free_runs(model: TrainedModel, b: Views, seed: int) -> Views:
    """Generates A's trials as the forecasts of a frozen model from random observations.

    Args:
        model: The frozen A.
        b: B's trials. If they have inputs, random segments of those drive the forecasts.
        seed: Seeds the initial observations and the segments.

    Returns:
        The runs that stay bounded, under "a" and, if driven, "inputs". They have one row for each model step.

    Raises:
        ValueError: If every run diverges.
    """
    rng = np.random.default_rng(seed)
    channel_count = len(model.units.mean)
    initial_observations = model.units.restore(rng.normal(size=(_FREE_RUN_COUNT, 1, channel_count)))
    history = np.repeat(initial_observations, _FREE_RUN_ENCODED_STEPS, axis=1)
    inputs = None
    if "inputs" in b:
        inputs = _sample_input_segments(b, model.stride, rng)

    unit_stride_model = TrainedModel(model.network, model.units, model.input_units)
    forecasts = np.asarray(unit_stride_model.forecast(history, _FREE_RUN_STEPS, inputs), float)
    standardized = model.units.standardize(forecasts)
    is_bounded = (np.abs(standardized) < _DIVERGENCE_THRESHOLD).all(axis=(1, 2))
    if not is_bounded.any():
        raise ValueError(
            f"model.frozen diverges in all {_FREE_RUN_COUNT} free runs; give a recording of A in data.a"
        )

    rows = _select_free_run_rows(standardized[is_bounded])
    if inputs is not None:
        inputs = inputs[is_bounded, _FREE_RUN_ENCODED_STEPS:][:, rows]
    return _create_views("a", forecasts[is_bounded, rows], inputs)


def _sample_input_segments(b: Views, stride: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a segment of B's concatenated inputs for each free run. A segment wraps around at the end."""
    inputs = np.concatenate(split_polyphase(b, stride)["inputs"])
    starts = rng.integers(len(inputs), size=(_FREE_RUN_COUNT, 1))
    row_indices = starts + np.arange(_FREE_RUN_ENCODED_STEPS + _FREE_RUN_STEPS)
    return inputs[row_indices % len(inputs)]


def _select_free_run_rows(runs: np.ndarray) -> slice:
    """Omits the transient of (runs, time, channels) values, unless it is the only motion that they have."""
    initial_std = runs[:, :_TRANSIENT_STEPS].std(axis=1).mean()
    final_std = runs[:, -_TRANSIENT_STEPS:].std(axis=1).mean()
    if final_std > _MIN_SUSTAINED_STD_RATIO * initial_std:
        return slice(_TRANSIENT_STEPS, None)
    return _DECAYING_ROWS


def _create_views(name: str, observations: np.ndarray, inputs: np.ndarray | None) -> Views:
    """Converts (trials, time, channels) arrays to lists of float64 trials."""
    views = {name: list(np.asarray(observations, float))}
    if inputs is not None:
        views["inputs"] = list(np.asarray(inputs, float))
    return views
