"""Combines the table of states with the times, labels and inputs that other arrays and files provide."""

import dataclasses
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from conjax.readers.archive import find_default_key, find_rate_columns, find_time_keys, load_arrays, match_key
from conjax.readers.errors import format_names, prefix_errors
from conjax.readers.roles import ColumnRoles, ExplicitRoles, assign_roles, compute_stated_time_steps
from conjax.readers.sources import FileSource
from conjax.readers.table import Column, Table

# Two time steps are equal within this relative tolerance, which allows for rounded rates and clocks.
_DT_TOLERANCE = 1e-3


class RoleOptions(NamedTuple):
    """The options of `read_recording` that select columns, arrays or files, by role. None if not given."""

    states: object
    time: object
    trials: object
    inputs: object
    conditions: object


class AssembledTable(NamedTuple):
    """A table that is ready to be converted to a recording.

    Attributes:
        table: The table, divided into trials.
        roles: The role of its columns, and of those from other arrays and files.
        dt: The time between rows, or None if the files do not state it.
    """

    table: Table
    roles: ColumnRoles
    dt: float | None


def assemble_table(source: FileSource, axes: str | None, options: RoleOptions) -> AssembledTable:
    """Reads the states of `source`, and everything that `options` refers to.

    Args:
        source: The files of the states.
        axes: The order of the axes, as for `build_table`.
        options: The caller's selection for each role.

    Raises:
        ValueError: If an option refers to nothing, or if the parts do not have matching rows or time steps.
    """
    archive = source.archive
    selected_names = []
    for option in options:
        if option is not None:
            selected_names.extend(match_key(archive, str(option)))
    if not source.key and not source.is_text:
        source = dataclasses.replace(source, key=find_default_key(archive, selected_names))
    key = source.key or ""

    time_option = "" if options.time is None else str(options.time)
    inferred_time_keys = []
    if not time_option:
        inferred_time_keys = [name for name in find_time_keys(archive, key) if name not in selected_names]
    stored_rates = find_rate_columns(archive, match_key(archive, key))
    # The time option may name one of several stored rates, instead of a clock.
    selected_rates = [rate for rate in stored_rates if rate.name in match_key(archive, time_option)]
    if selected_rates:
        stored_rates = selected_rates
        options = options._replace(time="none")

    time_keys = [time_option] if time_option else inferred_time_keys
    table = source.read_state_table(axes, _read_trial_lengths(source, time_keys))
    explicit_roles, related_sources = _resolve_options(source, table, options)
    time_arrays = _read_time_arrays(source, table, inferred_time_keys)
    roles, dt = assign_roles(table, explicit_roles, time_arrays)
    if not dt:
        roles.rate += stored_rates
        dt = _compute_dt_from_rates(roles.rate)

    # Conditions and inputs may have one value for each trial, so they are read once the trials are known.
    if "conditions" in related_sources:
        roles.conditions = _read_condition_columns(related_sources["conditions"], table)
    if "inputs" in related_sources:
        roles.inputs = _read_input_columns(related_sources["inputs"], axes, table, dt)
    return AssembledTable(table, roles, dt)


def _read_trial_lengths(source: FileSource, time_keys: list[str]) -> set[int]:
    """Returns the distinct lengths of the time arrays. A key that names no array is ignored."""
    trial_lengths: set[int] = set()
    for key in time_keys:
        if match_key(source.archive, key):
            trial_lengths.update(times.size for times in load_arrays(source.archive, key))
    return trial_lengths


def _resolve_options(
    source: FileSource, table: Table, options: RoleOptions
) -> tuple[ExplicitRoles, dict[str, FileSource]]:
    """Resolves each option to columns of `table`, or else to another array or file.

    Returns:
        The selected columns, and the source of each role that is outside the table. Times and trial labels
        from such a source are already among the columns.
    """
    columns_by_role: dict[str, list[Column]] = {}
    related_sources = {}
    for role, option in options._asdict().items():
        if option is None:
            continue
        columns_by_role[role] = []
        if (role, str(option)) in (("states", "all"), ("time", "none")):
            continue
        try:
            columns_by_role[role] = table.select_columns(option)
        except ValueError as error:
            if role == "states":
                raise
            with prefix_errors(f"{error}; and as an array or a file"):
                related_sources[role] = source.open_related(option)

    for role in ("time", "trials"):
        if role in related_sources:
            columns_by_role[role] = _read_row_columns(related_sources[role], table)
    return ExplicitRoles(**columns_by_role), related_sources


def _read_time_arrays(source: FileSource, table: Table, time_keys: list[str]) -> list[Column]:
    time_arrays = []
    for key in time_keys:
        with suppress(ValueError):  # A time array of another length belongs to another array.
            time_arrays.extend(_read_row_columns(source.open_related(key), table))
    return time_arrays


def _read_row_columns(source: FileSource, table: Table) -> list[Column]:
    """Reads times or trial labels, which have a value for each row or for each time step of a trial."""
    vectors = source.read_vectors(table)
    return [table.broadcast_column(vector, allow_per_trial=False, allow_per_step=True) for vector in vectors]


def _read_condition_columns(source: FileSource, table: Table) -> list[Column]:
    """Reads conditions, which have a value for each row or for each trial."""
    vectors = source.read_vectors(table)
    return [table.broadcast_column(vector, allow_per_trial=True, allow_per_step=False) for vector in vectors]


def _compute_dt_from_rates(rate_columns: list[Column]) -> float | None:
    time_steps = compute_stated_time_steps(rate_columns)
    if not time_steps:
        return None
    dt = min(time_steps)
    if dt and max(time_steps) > (1 + _DT_TOLERANCE) * dt:
        names = format_names(map(str, rate_columns))
        raise ValueError(f"the sampling rates {names} disagree; select one with time_column=NAME")
    return dt


def _read_input_columns(
    source: FileSource, axes: str | None, state_table: Table, dt: float | None
) -> list[Column]:
    """Reads inputs, with one value for each row of `state_table`.

    The inputs may have their own clock and trials. Otherwise their rows correspond to the rows of the states.
    """
    input_table = source.read_input_table(axes, state_table)
    selected_columns = []
    if source.is_text and source.key:
        selected_columns = input_table.select_columns(source.key)
    # Steps and ramps are ordinary inputs. An explicit selection, even an empty one, does not reject them.
    roles, input_dt = assign_roles(input_table, ExplicitRoles(states=selected_columns))
    if input_dt:
        input_time_steps = [input_dt]
    else:
        array_name = (source.key or "").strip("/")
        stored_rates = find_rate_columns(source.archive, [array_name])
        input_time_steps = compute_stated_time_steps(roles.rate + stored_rates)

    has_same_samples = np.array_equal(
        input_table.padded_trial_boundaries, state_table.padded_trial_boundaries
    )
    has_same_rows = np.array_equal(input_table.trial_boundaries, state_table.trial_boundaries)
    if not has_same_samples and not has_same_rows and input_table.trial_count != 1:
        raise ValueError(
            "the inputs must have the trials of the states, with equal lengths; the inputs have "
            f"{input_table.trial_count} trials, and the states have {state_table.trial_count}"
        )
    if dt and input_time_steps and not np.isclose(dt, input_time_steps, rtol=_DT_TOLERANCE, atol=0).any():
        raise ValueError(
            f"the inputs must have the time step of the states, {dt:g}, but have {input_time_steps[0]:g}"
        )

    channels = np.concatenate(input_table.extract_trials(roles.states)).T
    # The indices of the states' missing samples, once a row has been inserted for each.
    missing_indices = state_table.gap_rows + np.arange(len(state_table.gap_rows))
    input_columns = []
    for column, values in zip(roles.states, channels, strict=True):
        name = column.name or source.key or source.paths[0].name
        if has_same_samples:
            input_column = Column(np.delete(values, missing_indices), name)
        else:
            input_column = state_table.broadcast_column(
                Column(values, name), allow_per_trial=True, allow_per_step=True
            )
        input_columns.append(input_column)
    return input_columns
