"""Decides which columns are states, and which hold the time, a row index, a rate, or labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from conjax.readers.clock import apply_clock
from conjax.readers.column_profile import MAX_LABEL_CHANGE_FRACTION, ColumnProfile
from conjax.readers.labels import Label
from conjax.readers.names import NamePattern, is_unambiguous_time_name, matches_name
from conjax.readers.segmentation import split_by_labels
from conjax.readers.table import Column, Table

_DATE_OR_DURATION = re.compile(r"\s*(\d{4}-\d\d-\d\d|\d+:\d\d:\d\d)")


@dataclass(frozen=True)
class ExplicitRoles:
    """The columns that the caller selected. None means that the role is inferred.

    Attributes:
        states: An empty list selects all columns without another role, even those that look like counters.
        time: An empty list means that the rows are evenly spaced.
        trials: Columns that label trials, in addition to those that are named like a trial number.
        inputs: Inputs are never inferred.
        conditions: An empty list means that the table has no conditions.
    """

    states: list[Column] | None = None
    time: list[Column] | None = None
    trials: list[Column] | None = None
    inputs: list[Column] | None = None
    conditions: list[Column] | None = None


@dataclass
class ColumnRoles:
    """The columns that have each role. `Recording.origin` lists them by these field names, in this order.

    Attributes:
        states: The channels of the recording.
        time: The clock that gives the time step.
        index: A row counter, which reveals missing samples if there is no time column.
        rate: Stated sampling rates or sampling periods.
        trials: Labels that identify the trials.
        inputs: The channels of the inputs.
        conditions: Labels that are constant within each trial.
    """

    states: list[Column]
    time: list[Column]
    index: list[Column]
    rate: list[Column]
    trials: list[Column]
    inputs: list[Column]
    conditions: list[Column]


def assign_roles(
    table: Table, explicit: ExplicitRoles, time_arrays: Sequence[Column] = ()
) -> tuple[ColumnRoles, float | None]:
    """Infers the roles that the caller did not give, and divides `table` into trials in place.

    A column gets a role only if both its name and its values suggest it. The remaining columns are states.

    Args:
        table: The table. Its trial boundaries, its gaps and the order of its rows are updated.
        explicit: The caller's selection of columns.
        time_arrays: Time arrays that are stored beside the table, with one value for each row.

    Returns:
        The roles, and the time step of the time column, which is None if there is no such column.

    Raises:
        ValueError: If a column's role is ambiguous, if the clock or a label is invalid, or if no column
            remains as a state.
    """
    unassigned = table.columns
    for columns in vars(explicit).values():
        unassigned = _exclude_columns(unassigned, columns or [])

    trial_columns = (explicit.trials or []) + _find_trial_columns(table, unassigned)
    unassigned = _exclude_columns(unassigned, trial_columns)
    split_by_labels(table, trial_columns, [*time_arrays, *trial_columns, *(explicit.time or [])])
    if table.trial_count >= table.row_count:
        raise ValueError("holds a single time step, or one for each trial")

    # Redundant clocks and indices get no role, but they are not states either.
    profiles = {column: ColumnProfile(table, column) for column in [*time_arrays, *unassigned]}
    clocks = _find_clocks(profiles, is_clock_needed=explicit.time is None)
    unassigned = _exclude_columns(unassigned, clocks)
    indices = [column for column in unassigned if profiles[column].is_index()]
    unassigned = _exclude_columns(unassigned, indices)
    time_columns, index_columns = _select_clock(explicit, clocks, indices)
    has_time = bool(time_columns)
    rate_columns = [column for column in unassigned if profiles[column].is_rate(has_clock=has_time)]
    unassigned = _exclude_columns(unassigned, rate_columns)

    time_steps = [apply_clock(table, clock) for clock in time_columns + index_columns]

    # The clock may have added trials, so the steps below create new profiles.
    condition_columns = _find_condition_columns(table, unassigned + trial_columns)
    comment_columns = [column for column in unassigned if matches_name(column.name, NamePattern.COMMENT)]
    unassigned = _exclude_columns(unassigned, condition_columns + comment_columns)
    if explicit.conditions is not None:
        condition_columns = explicit.conditions

    channel_count = len(unassigned) + len(explicit.states or [])
    if explicit.trials is None and channel_count == 1:
        _check_not_long_format(trial_columns)
    if explicit.states is None:
        _check_no_counters_or_labels(table, unassigned, has_time)
    state_columns = explicit.states or unassigned
    _check_states_have_values(state_columns)

    roles = ColumnRoles(
        states=state_columns,
        time=time_columns,
        index=index_columns,
        rate=rate_columns,
        trials=trial_columns,
        inputs=explicit.inputs or [],
        conditions=condition_columns,
    )
    dt = time_steps[0] if has_time else None
    return roles, dt


def compute_stated_time_steps(rate_columns: list[Column]) -> list[float]:
    """Returns the time step that each distinct positive rate or period in `rate_columns` implies."""
    time_steps = []
    for column in rate_columns:
        base_name = column.name.rpartition("/")[2]
        is_frequency = matches_name(base_name, NamePattern.SAMPLING_RATE)
        for value in set(column.values[column.values > 0].tolist()):
            time_steps.append(1 / value if is_frequency else float(value))
    return time_steps


def extract_conditions(table: Table, condition_columns: list[Column]) -> list[Label] | None:
    """Returns the condition of each trial.

    Args:
        table: The table, already divided into trials.
        condition_columns: Columns that are constant within each trial.

    Returns:
        A label for each trial, or None if there are no such columns. The labels of several columns are
        joined, as in "left/2". A trial's label is None if any part of it is missing.

    Raises:
        ValueError: If a column changes within a trial.
    """
    labels_by_column = []
    for column in condition_columns:
        labels = ColumnProfile(table, column).find_trial_labels()
        if labels is None:
            raise ValueError(
                f"the condition in {column} changes within a trial; to start a new trial at each change, "
                "give trial_column=NAME"
            )
        labels_by_column.append(labels)

    if not labels_by_column:
        return None
    if len(labels_by_column) == 1:
        return labels_by_column[0]
    return [_join_labels(parts) for parts in zip(*labels_by_column, strict=True)]


def _join_labels(parts: Sequence[Label]) -> Label:
    if None in parts:
        return None
    return "/".join(map(str, parts))


def _exclude_columns(columns: list[Column], excluded_columns: Iterable[Column]) -> list[Column]:
    excluded = set(excluded_columns)
    return [column for column in columns if column not in excluded]


def _find_trial_columns(table: Table, columns: list[Column]) -> list[Column]:
    """Returns the columns that are named like a trial or a block, and whose values agree."""
    candidates = []
    for column in columns:
        if matches_name(column.name, NamePattern.TRIAL) and ColumnProfile(table, column).is_discrete():
            candidates.append(column)
    for column in columns:
        if matches_name(column.name, NamePattern.BLOCK) and ColumnProfile(table, column).is_label():
            candidates.append(column)
    # A name such as "id" or "run" can number either rows or trials. Only a trial's number is repeated.
    return [column for column in candidates if not pd.Index(column.values).is_unique]


def _find_clocks(profiles: dict[Column, ColumnProfile], is_clock_needed: bool) -> list[Column]:
    """Returns the columns that hold time, with the one of the finest resolution first.

    An ambiguous name, such as `Ts`, counts only if its values increase and there is no other clock.
    """
    even_clocks = []
    unambiguous_columns = []
    increasing_columns = []
    for column, profile in profiles.items():
        is_date = column.values.dtype.kind in "Mm" or bool(_DATE_OR_DURATION.match(str(column.values[0])))
        is_time_array = column.position is None
        if is_date or is_time_array or is_unambiguous_time_name(column.name):
            unambiguous_columns.append(column)
            if is_date or profile.is_ramp():
                even_clocks.append(column)
        elif not is_clock_needed or not matches_name(column.name, NamePattern.ABBREVIATED_TIME):
            continue
        if profile.is_ramp() or profile.is_increasing():
            increasing_columns.append(column)

    uneven_clocks = [column for column in increasing_columns if column in unambiguous_columns]
    clocks = even_clocks or uneven_clocks or increasing_columns[:1]
    if not clocks and is_clock_needed:
        # A time column with unordered rows is still the clock, so it is rejected, not read as a state.
        clocks = unambiguous_columns

    def rank_clock(column: Column) -> tuple[float, bool]:
        # Among clocks that change about equally often, numbers are preferred to dates.
        return -round(profiles[column].change_fraction, 1), not column.is_numeric

    # A time column may also change too rarely to pass the tests above, like a timestamp in whole seconds.
    coarse_clocks = []
    for column in unambiguous_columns:
        if matches_name(column.name, NamePattern.TIME) and profiles[column].is_nondecreasing():
            coarse_clocks.append(column)
    return sorted(clocks, key=rank_clock) + coarse_clocks


def _select_clock(
    explicit: ExplicitRoles, clocks: list[Column], indices: list[Column]
) -> tuple[list[Column], list[Column]]:
    """Returns the time columns and the index columns to use. At least one of the two lists is empty."""
    if explicit.time is not None:
        return explicit.time, []
    if clocks:
        return clocks[:1], []
    return [], indices[:1]


def _find_condition_columns(table: Table, columns: list[Column]) -> list[Column]:
    """Returns the columns that are named like a condition and are constant in each trial, sorted by name."""
    named_columns = [column for column in columns if matches_name(column.name, NamePattern.CONDITION)]
    condition_columns = [
        column for column in named_columns if ColumnProfile(table, column).find_trial_labels()
    ]
    return sorted(condition_columns, key=lambda column: column.name)


def _check_not_long_format(trial_columns: list[Column]) -> None:
    """Raises ValueError for an `id` beside a single state, as in a long table of time, id and value."""
    for column in trial_columns:
        if column.name.lower() == "id" and len(set(column.values)) > 1:
            raise ValueError(
                f"{column} may number the trials of one channel, or the channels of a long table. "
                f"For trials, give trial_column={column.name}; for channels, give each a column, "
                "as pandas' pivot does"
            )


def _check_no_counters_or_labels(table: Table, state_columns: list[Column], has_time: bool) -> None:
    """Raises ValueError if the values of an inferred state look like a label, a clock or a row index."""
    profiles = [ColumnProfile(table, column) for column in state_columns]
    # If every column looks like a label, the states themselves are discrete.
    has_continuous_state = not all(profile.is_label() for profile in profiles)
    for profile in profiles:
        column = profile.column
        selector = column.name or column.position
        if has_continuous_state and _looks_like_label(profile):
            suspected_role = "a trial number or a label"
            advice = (
                f"trial_column={selector}, conditions={selector} or inputs={selector}, "
                "or give each channel a column"
            )
        elif _looks_like_counter(profile, has_time):
            suspected_role = "time or an index"
            advice = "columns=A,B" if has_time else f"time_column={selector}"
        else:
            continue
        raise ValueError(
            f"{column} looks like {suspected_role}. If so, give {advice}; if not, give columns=all"
        )


def _looks_like_label(profile: ColumnProfile) -> bool:
    if profile.is_label():
        return True
    has_condition_name = matches_name(profile.column.name, NamePattern.CONDITION)
    return has_condition_name and profile.change_fraction <= MAX_LABEL_CHANGE_FRACTION


def _looks_like_counter(profile: ColumnProfile, has_time: bool) -> bool:
    if profile.is_ramp() or matches_name(profile.column.name, NamePattern.INDEX):
        return True
    return not has_time and profile.is_increasing()


def _check_states_have_values(state_columns: list[Column]) -> None:
    if not state_columns:
        raise ValueError("every column is a time or a label; select the states with columns=A,B")
    for column in state_columns:
        # Testing the first two values usually avoids a scan of the column.
        if pd.isna(column.values[:2]).any() and pd.notna(column.values).sum() < 2:
            raise ValueError(f"{column} has no values, or only one; select the states with columns=A,B")
