"""Checks the arguments of `align`: each recording alone, and two recordings against each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conjax.alignment.dynamics.step_function import BatchedStepFunction
from conjax.alignment.preprocessing.reduction import find_varying_channels
from conjax.trials import Recording, Trials, clean_trials, convert_to_trials

# Limits on memory, and on the cost of decomposing a covariance matrix.
MAX_VALUE_COUNT = 50_000_000
MAX_CHANNEL_COUNT = 2048
# Sums of squares of larger values could overflow.
_MAX_MAGNITUDE = 1e100
# Values of dt that agree to this relative tolerance differ only by rounding.
_DT_TOLERANCE = 1e-6
# Trials are paired by their inputs if more than this fraction have a partner.
_MIN_PAIRED_FRACTION = 0.5

UNPAIRED = -1
"""The partner index of a trial that has no partner."""


@dataclass(frozen=True, eq=False)
class ValidatedRecording:
    """One argument of `align`, converted to float64 trials.

    Attributes:
        name: The name of the system in messages and results.
        states: Trials of shape (time, channels), with NaN in the gaps.
        inputs: Trials of shape (time, input_dim), or None if there are no inputs or they are constant.
        step: The user's step function, if there is one.
        dt: The time between rows, if it is known.
        conditions: A label or None for each trial; empty if there are no labels.
    """

    name: str
    states: Trials
    inputs: Trials | None
    step: BatchedStepFunction | None
    dt: float | None
    conditions: tuple[Any, ...]


def validate_recording(data: Any, name: str) -> ValidatedRecording:
    """Checks one argument of `align`.

    Args:
        data: A `Recording`, or the states alone.
        name: The name of the system.

    Returns:
        The recording as trials.

    Raises:
        ValueError: If the data is malformed, too large, constant or diverged, or its step function fails.
    """
    recording = data if isinstance(data, Recording) else Recording(data)
    value_count = _count_values(recording.states) + _count_values(recording.inputs)
    if value_count > MAX_VALUE_COUNT:
        raise ValueError(
            f"{name} has {value_count:,} values, beyond the limit of {MAX_VALUE_COUNT:,}; "
            "use a stride or fewer trials"
        )

    states = convert_to_trials(recording.states, name)
    channel_count = states[0].shape[1]
    if channel_count > MAX_CHANNEL_COUNT:
        raise ValueError(
            f"{name} has {channel_count:,} channels, beyond the limit of {MAX_CHANNEL_COUNT:,}; reduce them "
            "first, or transpose the array if it is channels-first"
        )

    inputs_name = f"the inputs of {name}"
    inputs = None
    if recording.inputs is not None:
        inputs = convert_to_trials(_add_input_channel_axis(recording.inputs, states), inputs_name)
    segments = clean_trials({name: states, inputs_name: inputs})
    _check_value_range(segments[name], name)

    first_input = None
    if inputs is not None:
        first_input = segments[inputs_name][0][0]
        if not find_varying_channels(np.concatenate(segments[inputs_name])).any():
            inputs = None  # Under a constant input, the system is autonomous.

    step = None
    if recording.step is not None:
        step = BatchedStepFunction(name, recording.step, segments[name][0][0], first_input)

    conditions = _validate_conditions(recording.conditions, len(states), name)
    return ValidatedRecording(name, states, inputs, step, recording.dt, conditions)


def _count_values(data: Any) -> int:
    """Counts the numbers in an array or in nested lists, without converting or copying them."""
    if not isinstance(data, list | tuple):
        return int(np.prod(getattr(data, "shape", 0), dtype=object))
    if not data or np.isscalar(data[0]):
        return len(data)
    return sum(_count_values(item) for item in data)


def _add_input_channel_axis(inputs: Any, states: Trials) -> Any:
    """With several trials of states, inputs of the shape (trials, time) are one channel."""
    if len(states) > 1 and getattr(inputs, "shape", None) == (len(states), len(states[0])):
        return inputs[..., None]
    return inputs


def _check_value_range(segments: Trials, name: str) -> None:
    minima = [segment.min(axis=0) for segment in segments]
    maxima = [segment.max(axis=0) for segment in segments]
    extremes = np.stack(minima + maxima)
    if not find_varying_channels(extremes).any():
        raise ValueError(f"{name} is constant: there are no dynamics to align")
    magnitude = abs(extremes).max()
    if magnitude > _MAX_MAGNITUDE:
        raise ValueError(
            f"{name} has values as large as {magnitude:.1e}, beyond the limit of {_MAX_MAGNITUDE:.0e}; "
            "check whether the run diverged"
        )


def _validate_conditions(conditions: Any, trial_count: int, name: str) -> tuple[Any, ...]:
    """Returns the labels as built-in values, with None in place of NaN."""
    if conditions is None:
        return ()
    conditions = _convert_to_builtin(conditions)
    if not isinstance(conditions, list | tuple | range) or len(conditions) != trial_count:
        raise ValueError(
            f"{name} has {trial_count} trials, so its conditions must be a list of {trial_count} labels"
        )
    labels = []
    for condition in conditions:
        label = _convert_to_builtin(condition)
        is_nan = label != label
        labels.append(None if is_nan else label)
    return tuple(labels)


def _convert_to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def check_compatibility(
    a: ValidatedRecording, b: ValidatedRecording, *, paired: bool, fit_time_scale: bool
) -> None:
    """Checks that two recordings can be compared with the given options of `align`.

    Raises:
        ValueError: If their inputs, sampling intervals or lengths conflict with each other or the options.
    """
    if (a.inputs is None) != (b.inputs is None):
        raise ValueError(
            f"only one of {a.name} and {b.name} has inputs that vary; give them to both or neither"
        )
    if a.inputs and b.inputs:
        channel_count_a = a.inputs[0].shape[1]
        channel_count_b = b.inputs[0].shape[1]
        if channel_count_a != channel_count_b:
            raise ValueError(
                f"{a.name} and {b.name} must take the same inputs, but have {channel_count_a} and "
                f"{channel_count_b} input channels"
            )

    has_unequal_dt = a.dt and b.dt and not np.isclose(a.dt, b.dt, rtol=_DT_TOLERANCE, atol=0)
    if (paired or a.inputs) and (fit_time_scale or has_unequal_dt):
        data_kind = "paired rows" if paired else "driven systems"
        raise ValueError(
            f"{data_kind} share one clock, so their dt must be equal and no time scale can be fitted; "
            f"got dt={a.dt} and dt={b.dt} with fit_time_scale={fit_time_scale}"
        )

    if paired:
        # Raises unless the trials have equal lengths and some complete rows in common.
        first_channels_a = [trial[:, :1] for trial in a.states]
        first_channels_b = [trial[:, :1] for trial in b.states]
        clean_trials({a.name: first_channels_a, b.name: first_channels_b})


def match_trial_indices(a: ValidatedRecording, b: ValidatedRecording, *, paired: bool) -> np.ndarray | None:
    """Finds the trials whose rows may be simultaneous: those of equal index if `paired`, or of equal inputs.

    Returns:
        For each trial of `a`, the index of a trial of `b` or `UNPAIRED`. None if too few have a partner.
    """
    if paired:
        return np.arange(len(a.states))
    if not a.inputs or not b.inputs:
        return None

    unused_indices: dict[bytes, list[int]] = {}
    for index, inputs in enumerate(b.inputs):
        unused_indices.setdefault(inputs.tobytes(), []).append(index)

    partner_indices = np.full(len(a.inputs), UNPAIRED)
    for index, inputs in enumerate(a.inputs):
        candidates = unused_indices.get(inputs.tobytes())
        if candidates:
            partner_indices[index] = candidates.pop(0)

    if np.mean(partner_indices != UNPAIRED) > _MIN_PAIRED_FRACTION:
        return partner_indices
    return None
