"""Derives the time step, the missing samples and further trial boundaries from a column of times."""

import numpy as np
import pandas as pd

from conjax.readers.cells import is_number
from conjax.readers.errors import format_excerpt
from conjax.readers.labels import round_significant_digits
from conjax.readers.limits import check_element_count
from conjax.readers.table import Column, Table

# The median interval is taken over this many intervals, which bounds the time for long recordings.
_MEDIAN_SAMPLE_SIZE = 2**16
# An interval of this many median intervals is closer to two steps than to one, so a sample is missing.
_MIN_GAP_IN_STEPS = 1.5
# A gap of more missing samples starts a new trial, instead of being filled with NaN.
_MAX_FILLED_GAP_LENGTH = 1000
# With more gaps for each regular interval, the sampling is uneven rather than incomplete.
_MAX_GAPS_PER_REGULAR_INTERVAL = 0.4
# The largest standard deviation of the regular intervals, in steps.
_MAX_JITTER = 0.2
# The same for the means of blocks of intervals. Jitter cancels in a block; an adaptive step size does not.
_MAX_DRIFT = 0.05
_DRIFT_BLOCK_LENGTH = 8

_DURATION_PATTERN = r"(\d+ days? )?\d+:\d\d:\d\d"
_IGNORE_TIME_ADVICE = "give time_column=none to treat the rows as evenly spaced"


def apply_clock(table: Table, clock: Column) -> float:
    """Updates the `trial_boundaries` and the `gap_rows` of `table` from a column of times.

    A trial starts where the time returns to its first value, and after a gap of more than
    `_MAX_FILLED_GAP_LENGTH` samples. A shorter gap is recorded as missing samples.

    Args:
        table: The table to update in place.
        clock: Numbers, ISO dates or hh:mm:ss durations, one for each row.

    Returns:
        The time step, which is the mean of the regular intervals. It is in seconds for dates and durations.

    Raises:
        ValueError: If a time is missing or invalid, or if the times repeat, decrease or are unevenly spaced.
    """
    times = _parse_times(table, clock)
    intervals = np.diff(times)
    intervals[table.trial_boundaries[1:-1] - 1] = 0  # An interval between two trials has no meaning.

    # A break is any interval other than one regular step. Its row is the row that follows it.
    is_break = (intervals <= 0) | (intervals >= _MIN_GAP_IN_STEPS * _compute_median_interval(intervals))
    break_rows = np.flatnonzero(is_break) + 1
    break_intervals = intervals[is_break]
    is_reset = (break_intervals < 0) & (times[break_rows] == times[0])
    starts_trial = np.isin(break_rows, table.trial_boundaries) | is_reset
    unordered_rows = break_rows[(break_intervals <= 0) & ~starts_trial]
    if unordered_rows.size:
        raise ValueError(
            f"{table.format_location(unordered_rows[0])}, {clock}: time repeats or goes back. Sort the rows, "
            f"give each channel a column, identify trials with trial_column=NAME, or {_IGNORE_TIME_ADVICE}"
        )

    # Each break is replaced by the mean of the regular intervals, so that it adds no jitter.
    regular_count = len(intervals) - len(break_rows)
    intervals[is_break] = 0
    dt = intervals.sum() / regular_count
    intervals[is_break] = dt
    gap_count = int(np.count_nonzero(~starts_trial))
    if _is_unevenly_sampled(intervals, dt, regular_count, gap_count):
        max_interval = break_intervals.max(initial=intervals.max())
        raise ValueError(
            f"{clock} is unevenly sampled, with steps from {intervals.min():g} to {max_interval:g}. "
            f"Resample it evenly, or {_IGNORE_TIME_ADVICE}"
        )

    missing_counts = np.maximum(np.rint(break_intervals / dt) - 1, 1)
    starts_trial |= missing_counts > _MAX_FILLED_GAP_LENGTH
    gap_lengths = missing_counts[~starts_trial]
    check_element_count(gap_lengths.sum())
    table.trial_boundaries = np.r_[0, break_rows[starts_trial], table.row_count]
    table.gap_rows = np.repeat(break_rows[~starts_trial], gap_lengths.astype(int))
    return round_significant_digits(dt)


def _compute_median_interval(intervals: np.ndarray) -> float:
    """Returns the lower median of the positive intervals, or 0 if there are none."""
    positive_intervals = intervals[intervals > 0][:_MEDIAN_SAMPLE_SIZE]
    if not positive_intervals.size:
        return 0.0
    return float(np.quantile(positive_intervals, 0.5, method="lower"))


def _is_unevenly_sampled(intervals: np.ndarray, dt: float, regular_count: int, gap_count: int) -> bool:
    if gap_count > _MAX_GAPS_PER_REGULAR_INTERVAL * regular_count:
        return True
    if intervals.std() / _MAX_JITTER > dt:
        return True
    if regular_count <= _DRIFT_BLOCK_LENGTH:
        return False
    block_count = len(intervals) // _DRIFT_BLOCK_LENGTH
    blocks = intervals[: block_count * _DRIFT_BLOCK_LENGTH].reshape(block_count, _DRIFT_BLOCK_LENGTH)
    return bool(blocks.mean(axis=1).std() / _MAX_DRIFT > dt)


def _parse_times(table: Table, clock: Column) -> np.ndarray:
    """Returns the (rows,) times as float64: the column's numbers, or seconds for dates and durations."""
    if clock.is_numeric or is_number(str(clock.values[0])):
        times = table.convert_to_float(clock)
    else:
        times = _convert_to_seconds(clock.values)

    invalid_rows = np.flatnonzero(np.isnan(times))
    if invalid_rows.size:
        row = invalid_rows[0]
        raise ValueError(
            f"{table.format_location(row)}, {clock}: the time is missing, or "
            f"{format_excerpt(clock.values[row])} is not a number, an ISO date or hh:mm:ss. "
            f"Correct it, or {_IGNORE_TIME_ADVICE}"
        )
    return times


def _convert_to_seconds(values: np.ndarray) -> np.ndarray:
    """Converts ISO dates or durations to seconds since the earliest. An invalid value becomes NaN."""
    strings = pd.Series(values).astype(str).str.strip()
    is_duration = values.dtype.kind == "m" or strings[:1].str.match(_DURATION_PATTERN).all()
    if is_duration:
        timestamps = pd.to_timedelta(strings, errors="coerce")
    else:
        timestamps = pd.to_datetime(strings, format="ISO8601", utc=True, errors="coerce")
    elapsed = timestamps - timestamps.min()
    return elapsed.dt.total_seconds().to_numpy()
