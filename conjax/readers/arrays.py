"""Converts stored arrays to a table, which requires the order of their axes."""

from collections.abc import Sequence, Set

import numpy as np

from conjax.readers.cells import is_text
from conjax.readers.table import Column, Table
from conjax.trials.time_axis import TimeAxis, find_time_axis

# The value of `axes` that stands for (channels, time) or (trials, channels, time), whichever fits.
CHANNELS_FIRST = "channels_first"

_STANDARD_AXES = ["trials", "time", "channels"]
_CHANNELS_FIRST_AXES = ["trials", "channels", "time"]
# The fields of the structured type in which MATLAB v7.3 stores complex numbers.
_COMPLEX_FIELDS = ("real", "imag")

# A layout with more channels than both of these limits is taken to be a mistake in the axis order.
_MAX_CHANNELS_PER_ROW = 50
_MAX_UNCHECKED_CHANNEL_COUNT = 10_000
_MAX_LISTED_CHANNEL_COUNTS = 8


def build_table(
    arrays: Sequence[np.ndarray], axes: str | None, trial_lengths: Set[int], trials_may_be_last: bool
) -> Table:
    """Concatenates the trials in `arrays` as a table, with a column for each channel.

    Args:
        arrays: Arrays with the same number of axes, from one to three; or structured vectors.
        axes: An order such as "time,trials,channels"; `CHANNELS_FIRST`; or None to infer the order.
        trial_lengths: The distinct lengths of the trials, if known. They help to identify the time axis.
        trials_may_be_last: Whether the arrays come from MATLAB, whose users often put the trial axis last.

    Raises:
        ValueError: If the arrays are empty or not real numbers, or if their axis order is ambiguous or
            differs from `axes`.
    """
    arrays = [array for array in arrays if array.size]
    if not arrays:
        raise ValueError("the array is empty")
    if all(map(_is_structured_vector, arrays)):
        return _build_table_from_records(arrays)
    _check_arrays(arrays)

    if axes is None or axes == CHANNELS_FIRST:
        axis_names = _infer_axis_names(arrays, axes == CHANNELS_FIRST, trial_lengths, trials_may_be_last)
    else:
        axis_names = _parse_axis_names(axes, arrays[-1].shape)
    trials: list[np.ndarray] = []
    for array in arrays:
        trials.extend(_transpose_to_standard_axes(array, axis_names))
    _check_channel_counts(trials)

    channels = np.concatenate(trials).T
    columns = [Column(values, position=position) for position, values in enumerate(channels)]
    return Table(columns, [len(trial) for trial in trials])


def orient_text_table(table: Table, axes: str | None) -> Table:
    """Treats a text table as an array, if `axes` is given or if the table is wide and has no names.

    Args:
        table: The table as it is written in the file.
        axes: As for `build_table`.

    Returns:
        A table with a row for each sample. If it was transposed, a first column of text or an unnamed index
        provides its column names.
    """
    first_column, *other_columns = table.columns
    has_names = any(is_text(column.name) for column in table.columns)
    is_numeric = all(column.is_numeric for column in other_columns)
    is_wide_array = not has_names and is_numeric and len(other_columns) >= table.row_count
    if axes == "time,channels" or (not axes and not is_wide_array):
        return table

    has_unnamed_index = not first_column.name and any(column.name for column in other_columns)
    has_row_labels = not first_column.is_numeric or has_unnamed_index
    data_columns = other_columns if has_row_labels else table.columns
    oriented_table = build_table(table.extract_trials(data_columns), axes, set(), trials_may_be_last=False)
    if has_row_labels and len(oriented_table.columns) == table.row_count:
        for column, label in zip(oriented_table.columns, first_column.values, strict=True):
            column.name = str(label)
    return oriented_table


def _is_structured_vector(array: np.ndarray) -> bool:
    return array.dtype.names not in (None, _COMPLEX_FIELDS) and array.squeeze().ndim == 1


def _build_table_from_records(arrays: Sequence[np.ndarray]) -> Table:
    """Builds a column from each field. A field that is a vector gives a column for each of its elements."""
    records = np.concatenate(arrays, axis=None)
    columns: list[Column] = []
    for field_name in records.dtype.names or ():
        elements = records[field_name].reshape(len(records), -1).T
        for index, values in enumerate(elements):
            name = field_name if len(elements) == 1 else f"{field_name}_{index}"
            columns.append(Column(values, name, position=len(columns)))
    return Table(columns, [array.size for array in arrays])


def _check_arrays(arrays: Sequence[np.ndarray]) -> None:
    for array in arrays:
        if array.dtype.kind not in "biuf":
            raise ValueError(
                f"holds text, complex numbers or something other than an array of numbers ({array.dtype})"
            )
        if not 1 <= array.ndim <= len(_STANDARD_AXES) or array.ndim != arrays[0].ndim:
            raise ValueError(
                f"shape {array.shape} is not (time,), (time, channels) or (trials, time, channels)"
            )


def _infer_axis_names(
    arrays: Sequence[np.ndarray], is_channels_first: bool, trial_lengths: Set[int], trials_may_be_last: bool
) -> list[str]:
    axis_count = arrays[0].ndim
    if axis_count == 1:
        return ["time"]
    if is_channels_first:
        return _CHANNELS_FIRST_AXES[-axis_count:]

    time_axis = find_time_axis(arrays, trial_lengths, trials_may_be_last)
    if time_axis == TimeAxis.LAST:
        return _CHANNELS_FIRST_AXES[-axis_count:]
    standard_names = _STANDARD_AXES[-axis_count:]
    if time_axis != TimeAxis.BEFORE_CHANNELS:
        raise ValueError(
            f"cannot tell which axis of shape {arrays[-1].shape} is time; give channels_first=True, or the "
            f"order of the axes, as in axes={','.join(standard_names)}"
        )
    return standard_names


def _parse_axis_names(axes: str, shape: tuple[int, ...]) -> list[str]:
    axis_names = axes.split(",")
    distinct_valid_names = set(axis_names) & set(_STANDARD_AXES)
    names_each_axis_once = len(distinct_valid_names) == len(axis_names) == len(shape)
    if "time" not in axis_names or not names_each_axis_once:
        raise ValueError(
            f"axes {axes!r} must name each axis of shape {shape} once, from {_STANDARD_AXES}, including time"
        )
    return axis_names


def _transpose_to_standard_axes(array: np.ndarray, axis_names: list[str]) -> np.ndarray:
    """Returns a (trials, time, channels) view of `array`. An axis that it lacks has length 1."""
    missing_names = [name for name in _STANDARD_AXES if name not in axis_names]
    expanded_array = np.expand_dims(array, tuple(range(len(missing_names))))
    expanded_names = missing_names + axis_names
    return expanded_array.transpose([expanded_names.index(name) for name in _STANDARD_AXES])


def _check_channel_counts(trials: list[np.ndarray]) -> None:
    channel_counts = sorted({trial.shape[1] for trial in trials})
    if len(channel_counts) > 1:
        raise ValueError(
            f"the trials have different numbers of channels: {channel_counts[:_MAX_LISTED_CHANNEL_COUNTS]}"
        )
    (channel_count,) = channel_counts
    row_count = sum(map(len, trials))
    if channel_count > max(_MAX_CHANNELS_PER_ROW * row_count, _MAX_UNCHECKED_CHANNEL_COUNT):
        raise ValueError(
            f"in this axis order, the data has {channel_count:,} channels and {len(trials[0])} time steps"
        )
