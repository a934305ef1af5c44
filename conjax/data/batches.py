"""Converts trials in the user's units to the standardized float32 arrays that the models read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjax.data.views import Views
from conjax.observations import ObservationSpec, Standardizer
from conjax.training.sources import Batch, Windows


def fit_observation_spec(
    views: Mapping[str, Any], view: str | None, frozen_spec: ObservationSpec | None
) -> ObservationSpec:
    """Fits the mean and scale of every channel.

    Args:
        views: The training data, as `Views` or as one (trials, time, channels) array for each key.
        view: The name of the function that gives B's observations from A's, or None if B is a recording.
        frozen_spec: The standardization that a frozen A was trained with, or None. It is kept for A and for
            the inputs.

    Returns:
        The standardization of A, B and the inputs.

    Raises:
        ValueError: If the numbers of channels or inputs are not those of the frozen model.
    """
    standardizers = {name: Standardizer.fit(np.concatenate(trials)) for name, trials in views.items()}
    spec = ObservationSpec(standardizers["a"], standardizers["b"], standardizers.get("inputs"), view)
    if frozen_spec is None:
        return spec

    expected_sizes = _get_a_sizes(frozen_spec)
    actual_sizes = _get_a_sizes(spec)
    if actual_sizes != expected_sizes:
        raise ValueError(
            f"the frozen model takes (channels, inputs) = {expected_sizes}, but A's data has {actual_sizes}"
        )
    return ObservationSpec(frozen_spec.a, spec.b, frozen_spec.inputs, view)


def build_batch(views: Mapping[str, Any], spec: ObservationSpec) -> Batch:
    """Stacks and standardizes trials of equal length.

    Args:
        views: `Views`, or one (trials, time, channels) array for each key. Only "b" is required.
        spec: The standardization.

    Returns:
        (trials, time, channels) float32 arrays, and None for each missing key.
    """
    arrays = {name: np.asarray(trials) for name, trials in views.items()}
    return _standardize_arrays(arrays, spec)


def build_window_source(views: Views, spec: ObservationSpec, window_length: int) -> Windows:
    """Builds a source of training batches from trials of any length.

    Args:
        views: The trials. Only "b" is required.
        spec: The standardization.
        window_length: The number of rows in a training sequence.

    Returns:
        The concatenated, standardized trials, with the first row of every window that lies within one trial.
    """
    starts_by_trial = []
    trial_start = 0
    for trial in views["b"]:
        trial_end = trial_start + len(trial)
        starts_by_trial.append(np.arange(trial_start, trial_end - window_length + 1))
        trial_start = trial_end
    starts = np.concatenate(starts_by_trial).astype(np.int32)

    arrays = {name: np.concatenate(trials) for name, trials in views.items()}
    return Windows(spec, _standardize_arrays(arrays, spec), starts)


def _get_a_sizes(spec: ObservationSpec) -> tuple[int, int]:
    """Returns the numbers of A's channels and of the inputs."""
    input_count = 0 if spec.inputs is None else len(spec.inputs.mean)
    return len(spec.a.mean), input_count


def _standardize_arrays(arrays: dict[str, np.ndarray], spec: ObservationSpec) -> Batch:
    standardized: dict[str, Any] = {}
    for name, array in arrays.items():
        standardizer = getattr(spec, name)
        standardized[name] = np.asarray(standardizer.standardize(array), np.float32)
    return Batch(standardized.get("a"), standardized["b"], standardized.get("inputs"))
