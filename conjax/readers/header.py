"""Finds the first data line of a text table, and the names of its columns."""

import re
from itertools import zip_longest
from statistics import mode
from typing import NamedTuple

import numpy as np

from conjax.readers.cells import WHITESPACE, Row, is_comment, is_number, is_text, parse_number, split_line
from conjax.readers.errors import format_excerpt
from conjax.readers.names import is_possible_time_name, is_rate_name

_UNIT = r"([kcmµun]?(s|m|g|V|A|N|Pa|Hz)|rad|deg|sec|K|°.*|%|-|1|a\.?u\.?|units?)([/^²].*)?"
# A cell in a row of units is empty, is in brackets, or is a known unit.
_UNIT_CELL = re.compile(rf"|[(\[].*|{_UNIT}")

# The layout is measured on the last numeric rows of the sample, which are the least likely to be a preamble.
_LAYOUT_ROW_COUNT = 25
# Prose also splits at spaces, so such a table needs a numeric column among every this many columns.
_MAX_COLUMNS_PER_NUMERIC_COLUMN = 3

# A first row of this many consecutive integers is a header. A shorter one may be an initial condition.
_MIN_UNAMBIGUOUS_HEADER_LENGTH = 4
# The first difference is an outlier if it exceeds all later differences by this factor.
_OUTLIER_FACTOR = 3
# A column is smooth if its range exceeds its largest difference by this factor.
_MIN_RANGE_IN_STEPS = 3
# The first second difference is compared with those of this many rows.
_CURVATURE_ROW_COUNT = 8
# Fewer rows have no two second differences to compare.
_MIN_CONTINUITY_ROW_COUNT = 4


class TextHeader(NamedTuple):
    """What the first lines of a text file say about its table.

    Attributes:
        data_start: The index of the first data line, which is the number of lines above the data.
        names: A name for each cell of a row, or "" where the file has none.
        numeric_column_indices: The columns that hold numbers, as opposed to labels or dates.
        sample_rows: The first rows of the data.
    """

    data_start: int
    names: Row
    numeric_column_indices: list[int]
    sample_rows: list[Row]


class _RowLayout(NamedTuple):
    """The structure of a typical data row.

    Attributes:
        cell_count: The most common number of cells in a row.
        filled_width: The number of cells without the trailing ones that are always empty.
        numeric_column_indices: The columns in which fewer than half of the cells are text.
        may_have_row_labels: Whether the first column holds only whole numbers and text.
    """

    cell_count: int
    filled_width: int
    numeric_column_indices: list[int]
    may_have_row_labels: bool


def parse_header(lines: list[str], delimiter: str, header: bool | None) -> TextHeader:
    """Finds the data below any title, settings, column names and units.

    Args:
        lines: The first lines of the file.
        delimiter: The table's delimiter.
        header: Whether a first row of numbers holds column names, or None to decide from the values.

    Returns:
        The position, the column names and the first rows of the data.

    Raises:
        ValueError: If there are no rows of numbers, if the names do not fit the rows, or if the first row
            may be either names or data.
    """
    rows = [[] if is_comment(line) else split_line(line, delimiter) for line in lines]
    numeric_indices = [index for index, row in enumerate(rows) if any(map(is_number, row))]
    layout = _measure_layout([rows[index] for index in numeric_indices])
    max_width = _MAX_COLUMNS_PER_NUMERIC_COLUMN * len(layout.numeric_column_indices)
    is_prose = delimiter == WHITESPACE and layout.filled_width > max_width
    if not numeric_indices or is_prose:
        excerpt = format_excerpt("".join(lines))
        raise ValueError(f"no rows of numbers: the file is empty, or has only text such as {excerpt!r}")

    data_start = _find_data_start(rows, numeric_indices, layout)
    names_index, names = _find_names(lines[:data_start], delimiter, layout)
    if names and not is_comment(lines[names_index]):
        # Below the names, a numeric row is data even if it is malformed, unless it is a row of units.
        for index in numeric_indices:
            if names_index < index < data_start and not _is_unit_row(rows[index]):
                data_start = index
                break
    elif (header and not names) or (header is None and _is_numeric_header(rows, data_start)):
        names = rows[data_start]
        later_indices = [index for index in numeric_indices if index > data_start]
        data_start = min(later_indices, default=len(rows))

    sample_rows = [rows[index] for index in numeric_indices if index >= data_start]
    if not sample_rows:
        raise ValueError("no rows of numbers below the header")
    column_count = _count_columns(layout, names, sample_rows)
    padded_names = names + [""] * column_count
    return TextHeader(data_start, padded_names[:column_count], layout.numeric_column_indices, sample_rows)


def _measure_layout(numeric_rows: list[Row]) -> _RowLayout:
    second_half = numeric_rows[len(numeric_rows) // 2 :]
    rows = second_half[-_LAYOUT_ROW_COUNT:]
    if not rows:
        return _RowLayout(cell_count=0, filled_width=0, numeric_column_indices=[], may_have_row_labels=False)

    cell_count = mode(map(len, rows))
    filled_width = min(cell_count, max(map(_compute_filled_width, rows)))
    columns = list(zip_longest(*rows, fillvalue=""))[:cell_count]
    numeric_column_indices = []
    for index, column in enumerate(columns):
        if sum(map(is_text, column)) < len(column) / 2:
            numeric_column_indices.append(index)
    may_have_row_labels = all(cell.isdecimal() or is_text(cell) for cell in columns[0])
    return _RowLayout(cell_count, filled_width, numeric_column_indices, may_have_row_labels)


def _compute_filled_width(row: Row) -> int:
    """Returns the number of cells up to and including the last one that is not empty."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _count_columns(layout: _RowLayout, names: Row, sample_rows: list[Row]) -> int:
    """Counts the columns, including the empty cells that spreadsheets append to some rows only."""
    base_count = max(layout.cell_count, _compute_filled_width(names))
    padded_lengths = [len(row) for row in sample_rows if _compute_filled_width(row) <= base_count]
    return max([base_count, *padded_lengths])


def _is_unit_row(row: Row) -> bool:
    return all(_UNIT_CELL.fullmatch(cell) for cell in row)


def _are_consecutive_integers(cells: Row) -> bool:
    """Returns whether `cells` is 0, 1, 2, ... or 1, 2, 3, ..."""
    integers = [str(number) for number in range(len(cells) + 1)]
    return cells in (integers[:-1], integers[1:])


def _find_data_start(rows: list[Row], numeric_indices: list[int], layout: _RowLayout) -> int:
    """Returns the index of the first well-formed data row, or of the malformed ones directly above it."""
    valid_indices = (index for index in numeric_indices if _is_valid_data_row(rows[index], layout))
    data_start = next(valid_indices, numeric_indices[0])
    for index in reversed(range(data_start)):
        if not any(rows[index]):
            continue
        if not _is_malformed_data_row(rows[index], layout):
            break
        data_start = index
    return data_start


def _is_valid_data_row(row: Row, layout: _RowLayout) -> bool:
    width = layout.filled_width
    if len(row) < width:
        return False
    return not any(is_text(row[index]) for index in layout.numeric_column_indices if index < width)


def _is_malformed_data_row(row: Row, layout: _RowLayout) -> bool:
    """Returns whether `row` is data with a typo or a missing cell, which must not be skipped as a title."""
    filled_cells = [cell for cell in row if cell]
    if not any(map(is_text, filled_cells)):
        return set(filled_cells) != {"-"}  # Dashes alone are units, or underline the names.
    numbers = [cell for cell in filled_cells if is_number(cell)]
    if not numbers or _is_unit_row(row):
        return False

    # Numbers are channel names if they are beside a time column's name, or if they are consecutive.
    if any(map(is_possible_time_name, filled_cells)):
        return False
    if len(numbers) > 1 and _are_consecutive_integers(numbers):
        return False
    return _compute_filled_width(row) >= layout.filled_width or is_number(filled_cells[0])


def _find_names(preamble: list[str], delimiter: str, layout: _RowLayout) -> tuple[int, Row]:
    """Returns the index and the cells of the last line of `preamble` that names every column.

    A row of units is used only if no names are above it. The cells are empty if no line qualifies.
    """
    names_index = 0
    names: Row = []
    for index in reversed(range(len(preamble))):
        row = _split_names(preamble[index], delimiter, layout)
        name_count = _compute_filled_width(row)
        if name_count < min(layout.filled_width, 2):
            continue  # A title, possibly padded with empty cells.

        # A rate may be stated in the first row only, so a typical row has no cell for it.
        has_extra_names = any(name and not is_rate_name(name) for name in row[layout.cell_count :])
        if len(row) >= layout.filled_width and not has_extra_names:
            names_index = index
            names = row
            if not _is_unit_row(row):
                break
        elif not names and delimiter != WHITESPACE and not is_comment(preamble[index]):
            raise ValueError(
                f"line {index + 1} has {name_count} names, but the rows below it have "
                f"{layout.filled_width} cells; if it is a title, start it with #"
            )
    return names_index, names


def _split_names(line: str, delimiter: str, layout: _RowLayout) -> Row:
    """Splits a line above the data into candidate column names."""
    # np.savetxt writes the header as a comment. A # directly before a delimiter is the name of an index.
    index_name_prefix = "#" + (delimiter.strip() or ",")
    if is_comment(line) and not line.lstrip().startswith(index_name_prefix):
        line = line.lstrip("#% \t")
    if delimiter == WHITESPACE and not _is_unit_row(line.split()):
        line = re.sub(r"\s+(?=[(\[])", "", line)  # Keeps "Time [s]" in one cell.
    row = split_line(line, delimiter)
    if layout.may_have_row_labels and len(row) > 1 and len(row) == layout.filled_width - 1:
        return ["", *row]  # R writes no name above its row labels.
    return row


def _is_numeric_header(rows: list[Row], index: int) -> bool:
    """Returns whether `rows[index]` is the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    first_row = rows[index][: _compute_filled_width(rows[index])]
    has_unnamed_index = not first_row[0]
    labels = first_row[1:] if has_unnamed_index else first_row
    if not _are_consecutive_integers(labels):
        return False
    if len(labels) >= _MIN_UNAMBIGUOUS_HEADER_LENGTH or (has_unnamed_index and labels[0] == "0"):
        return True

    # So few numbers may be an initial condition, in which case the next rows continue from them.
    values = _parse_complete_rows(rows[index:], len(first_row))
    if len(values) >= _MIN_CONTINUITY_ROW_COUNT:
        steps = np.abs(np.diff(values, axis=0))
        if np.any(steps[0] > _OUTLIER_FACTOR * steps[1:].max(axis=0)):
            return True
        curvatures = np.abs(np.diff(values[:_CURVATURE_ROW_COUNT], n=2, axis=0))
        is_smooth = _MIN_RANGE_IN_STEPS * steps.max(axis=0) < np.ptp(values, axis=0)
        starts_smoothly = curvatures[0] <= _OUTLIER_FACTOR * curvatures[1:].max(axis=0)
        if np.all(is_smooth & starts_smoothly):
            return False
    raise ValueError(f"line {index + 1} may be column numbers or data; give header=True or header=False")


def _parse_complete_rows(rows: list[Row], column_count: int) -> np.ndarray:
    """Returns the (rows, column_count) values of the rows whose first `column_count` cells are numbers."""
    complete_rows = []
    for row in rows:
        numbers = [parse_number(cell) for cell in row[:column_count] if is_number(cell)]
        if len(numbers) == column_count:
            complete_rows.append(numbers)
    return np.array(complete_rows)
