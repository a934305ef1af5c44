"""The intermediate form of every file: columns with one row for each sample, with all trials concatenated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conjax.readers.errors import format_excerpt, format_names
from conjax.readers.limits import check_element_count

# A name, a position from 0, a sequence of those, or a string such as "x,y" or "2:10".
ColumnSelector = str | int | Sequence[str | int]

# The origin of a row in a text file. An empty line is any line without values.
LINE_DTYPE = np.dtype(
    [
        ("number", np.int32),  # The line number, from 1.
        ("empty_count", np.int32),  # The number of empty lines directly above it.
        ("placeholder_count", np.int32),  # How many of those have empty cells or a comment.
    ]
)
_NO_LINES = np.zeros(0, LINE_DTYPE)


@dataclass(eq=False)
class Column:
    """One column of a table. Columns compare and hash by identity.

    Attributes:
        values: A (rows,) array of any type.
        name: The name in the file, or "" if it has none.
        position: The index in its table, or None for a column from another array or file.
    """

    values: np.ndarray
    name: str = ""
    position: int | None = None

    @property
    def is_numeric(self) -> bool:
        """Whether the values are booleans, integers or real floating-point numbers."""
        return self.values.dtype.kind in "biuf"

    def __str__(self) -> str:
        if self.position is None:
            return repr(self.name)
        if self.name:
            return f"column {self.position} ({self.name!r})"
        return f"column {self.position}"


class Table:
    """Columns of equal length, and their division into trials, which later stages refine in place.

    Attributes:
        columns: The columns, in the order of the file.
        row_count: The length of each column.
        trial_boundaries: The (trials + 1,) index of each trial's first row, followed by `row_count`.
        gap_rows: For each missing sample, the index of the row that follows it.
        row_order: The index that was applied to the stored rows to sort them by trial.
        lines: A `LINE_DTYPE` record for each row of a text file. Empty for other formats.
    """

    def __init__(
        self, columns: list[Column], trial_lengths: list[int], lines: np.ndarray = _NO_LINES
    ) -> None:
        self.columns = columns
        self.row_count = sum(trial_lengths)
        self.trial_boundaries = np.cumsum([0, *trial_lengths])
        self.gap_rows = np.zeros(0, int)
        self.row_order: np.ndarray | slice = slice(None)
        self.lines = lines

    @property
    def trial_count(self) -> int:
        """The number of trials."""
        return len(self.trial_boundaries) - 1

    @property
    def trial_lengths(self) -> np.ndarray:
        """The (trials,) number of rows in each trial, without its missing samples."""
        return np.diff(self.trial_boundaries)

    @property
    def padded_trial_boundaries(self) -> np.ndarray:
        """The `trial_boundaries` after a row has been inserted for each missing sample."""
        return self.trial_boundaries + np.searchsorted(self.gap_rows, self.trial_boundaries)

    def format_location(self, row: int | np.integer, line_offset: int = 0) -> str:
        """Describes the location of a row for an error message.

        Args:
            row: The index of the row in the table.
            line_offset: A number to add to the line number, such as -1 for the line above the row.

        Returns:
            The line number in a text file, or else the row within its trial; and the trial, if there are
            several.
        """
        trial = int(np.searchsorted(self.trial_boundaries, row, side="right")) - 1
        if self.lines.size:
            location = f"line {self.lines['number'][row] + line_offset}"
        else:
            location = f"row {row - self.trial_boundaries[trial]}"
        if self.trial_count > 1:
            location += f" (trial {trial})"
        return location

    def select_columns(self, selector: object) -> list[Column]:
        """Returns the columns that a `ColumnSelector` refers to. A name takes precedence over a position.

        Raises:
            ValueError: If no column matches, or if several columns have the selected name.
        """
        if isinstance(selector, list | tuple | range | np.ndarray):
            columns = []
            for element in selector:
                columns.extend(self.select_columns(element))
            return columns

        text = str(selector).strip()
        if isinstance(selector, str):
            named_columns = self._select_by_name(text)
            if named_columns:
                return named_columns
        if "," in text:
            return self.select_columns(text.split(","))
        columns = self._select_by_position(text)
        if not columns:
            names = format_names(repr(column.name or column.position) for column in self.columns)
            raise ValueError(
                f"no column is {selector!r}; the table has {len(self.columns)}, numbered from 0: {names}"
            )
        return columns

    def _select_by_name(self, name: str) -> list[Column]:
        """Returns the column with exactly that name, or else with that name in another case, if any."""
        columns = [column for column in self.columns if column.name == name]
        if not columns:
            columns = [column for column in self.columns if column.name.casefold() == name.casefold()]
        if len(columns) > 1:
            raise ValueError(f"{len(columns)} columns are named {name!r}; select one by its position")
        return columns

    def _select_by_position(self, text: str) -> list[Column]:
        """Returns the columns at an index such as "-1" or in a slice such as "2:10", if any."""
        column_count = len(self.columns)
        if re.fullmatch(r"-?\d+", text) and -column_count <= int(text) < column_count:
            return [self.columns[int(text)]]
        slice_match = re.fullmatch(r"(?P<start>\d*):(?P<stop>\d*)", text)
        if not slice_match:
            return []
        start = int(slice_match["start"] or 0)
        stop = int(slice_match["stop"] or column_count)
        return self.columns[start:stop]

    def broadcast_column(self, column: Column, *, allow_per_trial: bool, allow_per_step: bool) -> Column:
        """Expands a column from another array or file to one value for each row of this table.

        Args:
            column: A value for each stored row, or values in one of the two optional layouts.
            allow_per_trial: Whether `column` may have one value for each trial.
            allow_per_step: Whether `column` may have one value for each time step, shared by all trials.

        Returns:
            A column of `row_count` values, in the order of this table's rows.

        Raises:
            ValueError: If the length of `column` fits no layout, or fits both optional layouts.
        """
        values = column.values
        if len(values) == self.row_count:
            return Column(values[self.row_order], column.name)

        is_per_trial = allow_per_trial and len(values) == self.trial_count
        is_per_step = allow_per_step and np.all(self.trial_lengths == len(values))
        if is_per_trial == is_per_step:
            raise ValueError(f"{column} has {len(values)} values; give one for each of {self.row_count} rows")
        if is_per_trial:
            return Column(np.repeat(values, self.trial_lengths), column.name)
        return Column(np.tile(values, self.trial_count), column.name)

    def convert_to_float(self, column: Column) -> np.ndarray:
        """Returns the (rows,) values of `column` as float64, with NaN for missing values.

        Raises:
            ValueError: With the location of the first value that is neither missing nor a finite number.
        """
        if column.values.dtype.kind in "cMm":  # Complex numbers, dates and durations.
            raise ValueError(f"{column} holds {column.values.dtype} values, not real numbers")
        numbers = pd.to_numeric(column.values, errors="coerce").astype(np.float64, copy=False)
        invalid_rows = np.flatnonzero(~np.isfinite(numbers) & pd.notna(column.values))
        if invalid_rows.size:
            row = invalid_rows[0]
            raise ValueError(
                f"{self.format_location(row)}, {column}: {format_excerpt(column.values[row])!r} is not a "
                "finite number. Correct it; or if the column is not a state, give time_column=NAME, "
                "trial_column=NAME or columns=A,B"
            )
        return numbers

    def extract_trials(self, columns: list[Column]) -> list[np.ndarray]:
        """Returns a (time, len(columns)) float64 array for each trial, with a NaN row for a missing sample.

        Raises:
            ValueError: If a value is not a finite number, or if the result would be too large.
        """
        padded_row_count = self.row_count + len(self.gap_rows)
        check_element_count(padded_row_count * len(columns))
        values = np.array([self.convert_to_float(column) for column in columns]).T
        if self.gap_rows.size:
            values = np.insert(values, self.gap_rows, np.nan, axis=0)
        return np.split(values, self.padded_trial_boundaries[1:-1])
