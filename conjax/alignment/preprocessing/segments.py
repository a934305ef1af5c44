"""Segments: the gap-free runs of rows within trials. No window or model step crosses the end of one."""

from typing import NamedTuple

import numpy as np

from conjax.trials import Trials, find_true_runs

MIN_SEGMENT_LENGTH = 2
"""A shorter run holds no time step."""


class SegmentedData(NamedTuple):
    """The segments of a recording.

    Attributes:
        states: Segments of shape (time, channels).
        inputs: The inputs of all segments, concatenated, of shape (row_count, input_dim).
        trial_time_indices: For each row, its trial and its time step in that trial; shape (row_count, 2).
    """

    states: Trials
    inputs: np.ndarray
    trial_time_indices: np.ndarray


def split_at_gaps(states: Trials, inputs: Trials | None, name: str) -> SegmentedData:
    """Splits trials at the rows with a NaN.

    Args:
        states: Trials of shape (time, channels).
        inputs: Their inputs, or None.
        name: The name of the system, for error messages.

    Returns:
        The segments, sorted by length and content so that the order of the trials affects no result.

    Raises:
        ValueError: If there is no segment.
    """
    if inputs is None:
        inputs = [trial[:, :0] for trial in states]

    state_segments = []
    input_segments = []
    index_segments = []
    for trial_index, (trial_states, trial_inputs) in enumerate(zip(states, inputs, strict=True)):
        is_complete = np.isfinite(trial_states.sum(axis=1) + trial_inputs.sum(axis=1))
        for run in find_true_runs(is_complete, MIN_SEGMENT_LENGTH):
            times = np.arange(run.start, run.stop)
            state_segments.append(trial_states[run])
            input_segments.append(trial_inputs[run])
            index_segments.append(np.column_stack([np.full(len(times), trial_index), times]))
    if not state_segments:
        raise ValueError(f"{name}: its trials are too short to be delay-embedded")

    def get_sort_key(index: int) -> tuple[int, bytes, bytes]:
        return len(state_segments[index]), state_segments[index].tobytes(), input_segments[index].tobytes()

    order = sorted(range(len(state_segments)), key=get_sort_key)
    return SegmentedData(
        states=[state_segments[index] for index in order],
        inputs=np.concatenate([input_segments[index] for index in order]),
        trial_time_indices=np.concatenate([index_segments[index] for index in order]),
    )


def compute_end_indices(segments: Trials) -> np.ndarray:
    """Returns the index after the last row of each segment, in the concatenation of all segments."""
    return np.cumsum([len(segment) for segment in segments])


def compute_typical_length(segments: Trials) -> int:
    """Returns the median, over all rows, of the length of the segment that holds the row."""
    lengths = np.sort([len(segment) for segment in segments])
    return int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])


def find_valid_start_indices(segments: Trials, step_count: int) -> np.ndarray:
    """Returns the rows of the concatenated segments that have `step_count` later rows in their segment."""
    lengths = [len(segment) for segment in segments]
    rows = np.arange(sum(lengths))
    return rows[rows + step_count < np.repeat(np.cumsum(lengths), lengths)]
