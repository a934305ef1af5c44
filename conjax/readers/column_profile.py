"""Tests whether a column's values look like a clock, a row index, a sampling rate or a label."""

import numpy as np
import pandas as pd

from conjax.readers.labels import Label, encode_labels
from conjax.readers.names import NamePattern, is_rate_name, matches_name
from conjax.readers.table import Column, Table

# The number of rows that are sampled. They are random, because a fixed stride could alias a periodic signal.
_SAMPLE_SIZE = 4096
_SHORT_INDEX_NAMES = ("#", "i", "k", "n")

# A ramp has at least this many steps in one direction, and this many for each step in the other.
_MIN_RAMP_STEP_COUNT = 2
_MIN_RAMP_DIRECTION_RATIO = 2
# In a ramp, this fraction of the steps is near the median step. The others may be gaps or resets.
_MIN_UNIFORM_STEP_FRACTION = 0.75
# Relative tolerances for that. The loose one allows for jitter, and applies only to monotonic columns.
_STRICT_STEP_TOLERANCE = 0.01
_LOOSE_STEP_TOLERANCE = 0.4
_MIN_STEP_COUNT_FOR_LOOSE_TOLERANCE = 4

# An increasing column has at least this many positive steps, and this many for each reset.
_MIN_INCREASE_COUNT = 4
_MIN_INCREASES_PER_RESET = 4

# A column that changes in a larger fraction of its steps does not label blocks of rows.
MAX_LABEL_CHANGE_FRACTION = 0.5
# A channel with one value in more than this fraction of its rows is inactive, like a nearly silent neuron.
_MIN_INACTIVE_FRACTION = 0.9
# The lower quartile of a label's run lengths is at least this. It is lower for integers that never recur.
_MIN_RUN_LENGTH = 4
_MIN_UNIQUE_RUN_LENGTH = 2
# Labels that recur have at most this many distinct values.
_MAX_LABEL_COUNT = 32
# A column with more levels than this, which moves only between adjacent levels, may be a quantized signal.
_MAX_ORDERED_LABEL_COUNT = 8


class ColumnProfile:
    """Statistics of one column, from a sample of pairs of consecutive rows within a trial.

    A profile is valid for the order of the rows and the trial boundaries at the time of its creation.

    Attributes:
        table: The table whose trials are used.
        column: The column.
        sampled_values: The value in the second row of each pair. Pairs with a missing value are omitted.
        steps: The difference within each pair. Empty if the column is not numeric.
        increase_count: The number of positive steps.
        decrease_count: The number of negative steps.
        change_fraction: The fraction of the pairs whose two values differ.
    """

    def __init__(self, table: Table, column: Column) -> None:
        self.table = table
        self.column = column
        values = column.values

        rng = np.random.default_rng(0)
        rows = rng.choice(table.row_count, min(table.row_count, _SAMPLE_SIZE), replace=False)
        rows = rows[~np.isin(rows + 1, table.trial_boundaries)]
        rows = rows[pd.notna(values[rows]) & pd.notna(values[rows + 1])]
        previous_values = values[rows]
        self.sampled_values = values[rows + 1]

        self.change_fraction = 0.0
        if rows.size:
            self.change_fraction = float(np.mean(previous_values != self.sampled_values))
        self.steps = np.zeros(0)
        if column.is_numeric:
            self.steps = self.sampled_values.astype(float) - previous_values
        self.increase_count = int(np.count_nonzero(self.steps > 0))
        self.decrease_count = int(np.count_nonzero(self.steps < 0))

    def is_discrete(self) -> bool:
        """Returns whether the values have no fractional part, which is also true of text."""
        return self.column.values.dtype.kind != "f" or not np.any(self.sampled_values % 1 > 0)

    def is_nondecreasing(self) -> bool:
        """Returns whether every decrease is a reset to the first value, which starts a new trial."""
        if not self.column.is_numeric:
            return True
        values_after_decrease = self.sampled_values[self.steps < 0]
        return bool(np.all(values_after_decrease == self.column.values[0]))

    def is_ramp(self) -> bool:
        """Returns whether nearly all steps are equal, as they are in an evenly sampled clock."""
        minority_count, majority_count = sorted([self.increase_count, self.decrease_count])
        if majority_count < max(_MIN_RAMP_DIRECTION_RATIO * minority_count, _MIN_RAMP_STEP_COUNT):
            return False

        tolerance = _STRICT_STEP_TOLERANCE
        if minority_count == 0 and len(self.steps) >= _MIN_STEP_COUNT_FOR_LOOSE_TOLERANCE:
            tolerance = _LOOSE_STEP_TOLERANCE
        median_step = np.median(self.steps)
        is_uniform = np.abs(self.steps - median_step) < tolerance * abs(median_step)
        return bool(np.mean(is_uniform) >= _MIN_UNIFORM_STEP_FRACTION)

    def is_increasing(self) -> bool:
        """Returns whether the values increase in steps of any size, like the time of an adaptive solver."""
        if not self.is_nondecreasing():
            return False
        if self.increase_count < max(_MIN_INCREASE_COUNT, _MIN_INCREASES_PER_RESET * self.decrease_count):
            return False
        # A nearly silent neuron can pass the tests above, but it has the same value in most rows.
        _, value_counts = np.unique(self.sampled_values, return_counts=True)
        return bool(value_counts.max() < len(self.sampled_values) / 2)

    def is_index(self) -> bool:
        """Returns whether the column counts rows, and either is named like an index or is an unnamed one."""
        name = self.column.name
        columns = self.table.columns
        # pandas and R write an index as the first column, without a name.
        is_unnamed_index = self.column is columns[0] and not name and any(column.name for column in columns)
        has_index_name = name in _SHORT_INDEX_NAMES or matches_name(
            name, NamePattern.INDEX, NamePattern.TRIAL
        )
        return (is_unnamed_index or has_index_name) and self.is_discrete() and self.is_ramp()

    def is_rate(self, has_clock: bool) -> bool:
        """Returns whether the column states a sampling rate or period, in its first row or in every row.

        Args:
            has_clock: Whether the table has a time column.
        """
        name = self.column.name
        values = self.column.values
        if not self.column.is_numeric or not is_rate_name(name) or not values[0] > 0:
            return False
        # In every row, `rate` may be a constant state, and so may the temperature `Ts` beside a clock.
        may_be_state = name.lower() == "rate" or (
            has_clock and matches_name(name, NamePattern.ABBREVIATED_TIME)
        )
        if may_be_state and self.steps.size:
            return False
        return bool(np.nanmin(values) == np.nanmax(values))

    def find_trial_labels(self) -> list[Label] | None:
        """Returns the label of each trial, or None if the column's value changes within a trial.

        Missing values are ignored, so a label may be stated in one row of its trial only.
        """
        if self.steps.any():
            return None
        codes, labels = encode_labels(self.column.values)
        code_by_trial = np.maximum.reduceat(codes, self.table.trial_boundaries[:-1])
        expected_codes = np.repeat(code_by_trial, self.table.trial_lengths)
        if not np.all((codes < 0) | (codes == expected_codes)):
            return None
        return [labels[code] if code >= 0 else None for code in code_by_trial]

    def is_label(self) -> bool:
        """Returns whether the column distinguishes the trials, or blocks of rows within them."""
        trial_labels = self.find_trial_labels()
        if trial_labels is not None:
            return len(set(trial_labels) - {None}) > 1
        if self.change_fraction > MAX_LABEL_CHANGE_FRACTION:
            return False
        return self._is_block_label()

    def _is_block_label(self) -> bool:
        """Returns whether the column has long runs, of few values or of integers that never recur."""
        values = self.column.values
        # Sorted codes of numbers differ by 1 for adjacent levels.
        codes, _ = pd.factorize(values[pd.notna(values)], sort=self.steps.size > 0)
        row_counts = np.bincount(codes)
        level_count = len(row_counts)
        run_starts = np.flatnonzero(np.diff(codes, prepend=-1))
        run_lengths = np.diff(run_starts, append=len(codes))
        short_run_length = np.quantile(run_lengths, 0.25, method="lower")
        is_inactive = row_counts.max() > _MIN_INACTIVE_FRACTION * len(codes)

        never_recurs = level_count == len(run_starts)
        if never_recurs and self.is_discrete():
            min_run_length = _MIN_RUN_LENGTH if is_inactive else _MIN_UNIQUE_RUN_LENGTH
            return bool(short_run_length >= min_run_length)
        if is_inactive or short_run_length < _MIN_RUN_LENGTH or level_count > _MAX_LABEL_COUNT:
            return False

        is_quantized_signal = (
            level_count > _MAX_ORDERED_LABEL_COUNT
            and run_lengths.max() > short_run_length + 1
            and np.abs(np.diff(codes)).max() == 1
        )
        return not is_quantized_signal
