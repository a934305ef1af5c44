"""Reads a recording from a NumPy, MATLAB, HDF5 or text file."""

import os

import numpy as np

from conjax.readers.arrays import CHANNELS_FIRST
from conjax.readers.assembly import AssembledTable, RoleOptions, assemble_table
from conjax.readers.errors import format_names, prefix_errors
from conjax.readers.roles import ColumnRoles, extract_conditions
from conjax.readers.segmentation import interpret_empty_lines
from conjax.readers.sources import open_source
from conjax.readers.table import ColumnSelector, Table
from conjax.readers.text import TextOptions
from conjax.trials import Recording, Trials


def read_recording(
    spec: str | os.PathLike[str],
    *,
    channels_first: bool = False,
    axes: str | None = None,
    columns: ColumnSelector | None = None,
    time_column: str | int | None = None,
    trial_column: ColumnSelector | None = None,
    inputs: ColumnSelector | os.PathLike[str] | None = None,
    conditions: ColumnSelector | os.PathLike[str] | None = None,
    stride: int = 1,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    empty_rows: str | None = None,
    encoding: str = "utf-8-sig",
) -> Recording:
    """Reads trajectories from a NumPy, MATLAB, HDF5 or text file. An unambiguous file needs no options.

    A column is selected by its name or by its position from 0. Several columns are selected by a list, or by
    a string such as "x,y" or "2:10".

    Args:
        spec: `path[:key]`. The key names an array, trials (`trial_*`) or channels (`x,y,z`). If the path is a
            glob pattern, each matching file is a trial.
        channels_first: Whether the last two axes are (channels, time).
        axes: Any other order of the axes, such as "time,trials,channels".
        columns: The columns of the states. "all" also keeps those that look like counters or labels.
        time_column: The column or the array that holds the time. "none" treats the rows as evenly spaced.
        trial_column: The columns or the arrays whose values identify the trials.
        inputs: The inputs that drive the system: columns, other arrays, or another `path[:key]`.
        conditions: The label of each trial: columns, other arrays, or another `path[:key]`.
        stride: Keeps every `stride`-th sample of each trial, and averages the inputs over each new step.
        delimiter: The delimiter of a text file: one character, "tab" or "space". Detected by default.
        decimal: The decimal mark of a text file, "." or ",". Detected by default.
        header: Whether a first row of numbers, such as 0,1,2, holds column names. Detected by default.
        empty_rows: Whether lines without values are missing samples ("gap") or are ignored ("skip"), in a
            text file that has no time column.
        encoding: The encoding of a text file. The default is UTF-8, with or without a byte-order mark.

    Returns:
        A recording whose states and inputs are (time, channels) float64 arrays, or lists of those if there
        are several trials. A missing sample is a row of NaN. `dt` includes the stride, and `origin` lists the
        role of each column.

    Raises:
        ValueError: With `spec` and the cause, if the file is missing, corrupt, too large or ambiguous.
    """
    # Infinite values are reported by an error with their location, so NumPy's warnings are redundant.
    with prefix_errors(os.fspath(spec)), np.errstate(all="ignore"):
        _check_options(stride, channels_first, axes, empty_rows)
        if channels_first:
            axes = CHANNELS_FIRST
        elif axes:
            axes = axes.replace(" ", "")

        source = open_source(spec, TextOptions(delimiter, decimal, header, encoding))
        if source.is_text and source.key:
            if columns is not None:
                raise ValueError(
                    f"the key {source.key!r} of a text file selects its columns; give either the key or "
                    "the columns option"
                )
            columns = source.key

        options = RoleOptions(
            states=columns, time=time_column, trials=trial_column, inputs=inputs, conditions=conditions
        )
        assembled = assemble_table(source, axes, options)
        if not assembled.roles.time and not assembled.roles.index:
            interpret_empty_lines(assembled.table, assembled.roles.states, empty_rows)
        return _build_recording(assembled, stride)


def _check_options(stride: int, channels_first: bool, axes: str | None, empty_rows: str | None) -> None:
    if not isinstance(stride, int | np.integer) or stride < 1:
        raise ValueError(f"the stride must be a positive integer, got {stride!r}")
    if channels_first and axes is not None:
        raise ValueError("give either channels_first=True or axes=ORDER, not both")
    if empty_rows not in (None, "gap", "skip"):
        raise ValueError(f"give empty_rows=gap or empty_rows=skip, not {empty_rows!r}")


def _build_recording(assembled: AssembledTable, stride: int) -> Recording:
    table, roles, dt = assembled
    state_trials = table.extract_trials(roles.states)
    if stride > 1:
        # A copy releases the memory of the samples that are dropped.
        state_trials = [trial[::stride].copy() for trial in state_trials]
    if max(map(len, state_trials)) < 2:
        raise ValueError(f"no trial has two time steps at a stride of {stride}")

    inputs = None
    if roles.inputs:
        input_trials = [_average_over_stride(trial, stride) for trial in table.extract_trials(roles.inputs)]
        inputs = _unwrap_single_trial(input_trials)
    if dt is not None:
        dt *= stride
    return Recording(
        _unwrap_single_trial(state_trials),
        inputs=inputs,
        dt=dt,
        conditions=extract_conditions(table, roles.conditions),
        origin=_format_origin(table, roles),
    )


def _unwrap_single_trial(trials: Trials) -> Trials | np.ndarray:
    return trials[0] if len(trials) == 1 else trials


def _average_over_stride(inputs: np.ndarray, stride: int) -> np.ndarray:
    """Averages (time, channels) inputs over blocks of `stride` rows. The last block may be shorter."""
    block_starts = np.arange(0, len(inputs), stride)
    block_lengths = np.diff(block_starts, append=len(inputs))
    return np.add.reduceat(inputs, block_starts) / block_lengths[:, None]


def _format_origin(table: Table, roles: ColumnRoles) -> str:
    """Lists the columns by role, as in "states: x, y; time: t; left out: notes"."""
    columns_by_role = dict(vars(roles))
    used_columns = set().union(*columns_by_role.values())
    columns_by_role["left out"] = [column for column in table.columns if column not in used_columns]

    descriptions = {}
    for role, columns in columns_by_role.items():
        if columns:
            distinct_names = dict.fromkeys(column.name or str(column) for column in columns)
            descriptions[role] = format_names(distinct_names)
    if roles.states == table.columns and not table.columns[-1].name:
        descriptions["states"] = "every column"
    return "; ".join(f"{role}: {names}" for role, names in descriptions.items())
