"""Finds trial boundaries from label columns, and missing samples from a text file's empty lines."""

import numpy as np
import pandas as pd

from conjax.readers.errors import format_excerpt
from conjax.readers.labels import encode_labels
from conjax.readers.table import Column, Table

# A change across blank lines is a discontinuity if it exceeds every other change by this factor.
_DISCONTINUITY_FACTOR = 3


def split_by_labels(table: Table, label_columns: list[Column], attached_columns: list[Column]) -> None:
    """Starts a new trial wherever a label changes, and sorts the rows of interleaved trials.

    A label that recurs after other labels starts a new trial, unless the labels alternate from row to row.

    Args:
        table: The table to update in place.
        label_columns: Columns whose combined values identify a trial.
        attached_columns: Columns from other arrays, which must be sorted together with the table's.

    Raises:
        ValueError: If a label is missing, or if a text label occurs in one row only.
    """
    # A run is a sequence of rows with equal labels, within one existing trial.
    label_changes = [column.values[1:] != column.values[:-1] for column in label_columns]
    change_rows = np.flatnonzero(np.any(label_changes, axis=0)) + 1
    run_starts = np.union1d(table.trial_boundaries[:-1], change_rows)
    run_lengths = np.diff(run_starts, append=table.row_count)

    trial_by_run = np.searchsorted(table.trial_boundaries, run_starts, side="right")
    for column in label_columns:
        label_by_run = _encode_run_labels(table, column, run_starts, run_lengths)
        # There are no more labels than runs, so this number is unique for each pair of trial and label.
        trial_by_run, _ = pd.factorize(trial_by_run * len(run_starts) + label_by_run)

    is_interleaved = bool(label_columns) and len(run_starts) > table.row_count // 2
    if is_interleaved:
        _sort_by_trial(table, np.repeat(trial_by_run, run_lengths), attached_columns)
    else:
        starts_trial = np.diff(trial_by_run, prepend=-1) != 0
        table.trial_boundaries = np.append(run_starts[starts_trial], table.row_count)


def _encode_run_labels(
    table: Table, column: Column, run_starts: np.ndarray, run_lengths: np.ndarray
) -> np.ndarray:
    """Returns the (runs,) code of each run's label, and raises ValueError for an invalid label."""
    codes, _ = encode_labels(column.values[run_starts])
    is_invalid = codes < 0
    if not column.is_numeric:
        # A text label in a single row is a typo or a footer, such as "Total".
        bins = codes + 1
        row_counts = np.bincount(bins, weights=run_lengths)
        is_invalid |= row_counts[bins] == 1
    if is_invalid.any():
        row = run_starts[is_invalid][0]
        raise ValueError(
            f"{table.format_location(row)}, {column}: the label is missing, or occurs only in this row: "
            f"{format_excerpt(column.values[row])}"
        )
    return codes


def _sort_by_trial(table: Table, trial_by_row: np.ndarray, attached_columns: list[Column]) -> None:
    table.row_order = np.argsort(trial_by_row, kind="stable")
    table.trial_boundaries = np.r_[0, np.bincount(trial_by_row).cumsum()]
    if table.lines.size:
        table.lines = table.lines[table.row_order]
    for column in {*table.columns, *attached_columns}:
        column.values = column.values[table.row_order]


def interpret_empty_lines(table: Table, state_columns: list[Column], empty_rows: str | None) -> None:
    """Decides whether the lines without values are missing samples, in a table that has no clock.

    Args:
        table: The table, whose `gap_rows` are updated in place.
        state_columns: The columns of the states.
        empty_rows: "gap" if each such line is a missing sample, "skip" if it is not, or None to skip blank
            lines across which the states are continuous.

    Raises:
        ValueError: If `empty_rows` is None and a line may be a missing sample or the end of a trial.
    """
    if empty_rows == "skip" or not table.lines["empty_count"].any():
        return
    rows = np.arange(table.row_count)
    is_inside_trial = ~np.isin(rows, table.trial_boundaries)
    empty_counts = table.lines["empty_count"] * is_inside_trial
    if empty_rows == "gap":
        table.gap_rows = np.repeat(rows, empty_counts)
        return

    # A blank line is usually formatting, unless the states jump across it as they do between trials.
    states = np.concatenate(table.extract_trials(state_columns))
    changes = np.nan_to_num(np.abs(np.diff(states, axis=0, prepend=np.nan)))
    max_changes = changes[(empty_counts == 0) & is_inside_trial].max(axis=0, initial=0)
    is_discontinuous = np.any((changes > _DISCONTINUITY_FACTOR * max_changes) & (max_changes > 0), axis=1)
    follows_placeholder = (table.lines["placeholder_count"] > 0) & is_inside_trial
    ambiguous_rows = np.flatnonzero(follows_placeholder | ((empty_counts > 0) & is_discontinuous))
    if ambiguous_rows.size:
        location = table.format_location(ambiguous_rows[0], line_offset=-1)
        raise ValueError(
            f"{location} holds no values, and the table has no time column; give empty_rows=gap if a sample "
            "is missing or a trial ends there, or empty_rows=skip otherwise"
        )
