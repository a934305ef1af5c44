"""Reads delimited text. pandas parses the data, and this module detects the faults that pandas accepts."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from conjax.readers.cells import (
    MISSING_VALUE_MARKERS,
    UNICODE_MINUS,
    WHITESPACE,
    is_comment,
    is_number,
    split_line,
)
from conjax.readers.dialect import find_decimal_mark, find_delimiter
from conjax.readers.header import TextHeader, parse_header
from conjax.readers.names import is_rate_name
from conjax.readers.table import LINE_DTYPE, Column, Table

# The format is detected on a sample of lines, which ends at either of these counts.
_MAX_SAMPLE_LINE_COUNT = 1000
_SAMPLE_DATA_LINE_COUNT = 80
# A long line counts once for each this many characters, which bounds the time for very wide tables.
_CHARACTERS_PER_COUNTED_LINE = 6000
# A third of the sample, so that it has at least three lines.
_MAX_LINE_WEIGHT = 27
# Bounds the memory that a file without line breaks takes.
_MAX_LINE_LENGTH = 2**21

# The number of bytes at the end of the file that are searched for its last cell.
_TAIL_BYTE_COUNT = 200
# Fewer numbers do not establish how many decimal places are usual.
_MIN_PRECISION_SAMPLE_SIZE = 19
# The usual number of decimal places is the lowest decile, which ignores a few round values.
_DECILE_DIVISOR = 10
# If the number of decimal places varies, the last cell may have this many fewer than usual.
_VARIABLE_PRECISION_MARGIN = 2

_DATA_LINE_START = re.compile(r'[\s"-]*\d')
_INTEGER_OR_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?")


class TextOptions(NamedTuple):
    """The options of `read_recording` that describe a text file. None means that the value is detected."""

    delimiter: str | None
    decimal: str | None
    header: bool | None
    encoding: str


def read_text_table(path: Path, options: TextOptions) -> Table:
    """Reads a delimited text file.

    Args:
        path: The file.
        options: The caller's description of its format.

    Returns:
        A table with one trial, and with the line number of each row. Lines without values are omitted, as
        are columns with neither a name nor a value.

    Raises:
        ValueError: If the format is ambiguous, a row has too many or too few cells, or the file is truncated.
    """
    # Numbers are ASCII, so an undecodable byte in a name does not have to be an error.
    with path.open(encoding=options.encoding, errors="backslashreplace") as file:
        sample_lines = _read_sample_lines(file)
        delimiter = find_delimiter(sample_lines, options.delimiter, options.decimal)
        header = parse_header(sample_lines, delimiter, options.header)
        if delimiter == "," and not options.delimiter:
            _check_comma_is_unambiguous(header)
        decimal = options.decimal or find_decimal_mark(header.sample_rows, delimiter)
        parsed_columns = _parse_columns(file, sample_lines, header, delimiter, decimal)
        values_by_index = _drop_empty_columns(parsed_columns, header)
        empty_lines = _find_empty_lines(file, values_by_index, header, delimiter)
    _check_last_cell(path, header, delimiter)

    all_rows = np.arange(len(parsed_columns[0]), dtype=np.int32)
    data_rows = np.delete(all_rows, list(empty_lines))
    lines = _build_line_records(data_rows, empty_lines, header, len(values_by_index))
    columns = []
    for position, (index, values) in enumerate(values_by_index.items()):
        if empty_lines:
            values = values[data_rows]
        if values.dtype == object and index in header.numeric_column_indices:
            values = _convert_numeric_cells(values, decimal, lines["number"])
        columns.append(Column(values, header.names[index], position))
    return Table(columns, [len(data_rows)], lines)


def _read_sample_lines(file: TextIO) -> list[str]:
    """Reads enough lines to pass a long preamble and to include the first rows of the data."""
    lines: list[str] = []
    data_line_count = 0
    while len(lines) < _MAX_SAMPLE_LINE_COUNT and data_line_count < _SAMPLE_DATA_LINE_COUNT:
        line = file.readline(_MAX_LINE_LENGTH)
        if not line:
            break
        if "\0" in line:
            raise ValueError("not text in this encoding; for Unicode Text, give encoding=utf-16")
        if len(line) == _MAX_LINE_LENGTH:
            raise ValueError(
                f"line {len(lines) + 1} is too long: the limit is {_MAX_LINE_LENGTH:,} characters"
            )
        lines.append(line.rstrip("\n"))
        if len(line) >= _CHARACTERS_PER_COUNTED_LINE:
            data_line_count += min(len(line) // _CHARACTERS_PER_COUNTED_LINE, _MAX_LINE_WEIGHT)
        elif _DATA_LINE_START.match(line):
            data_line_count += 1
    return lines


def _check_comma_is_unambiguous(header: TextHeader) -> None:
    """Raises ValueError if every line, like `1,5`, may be one number with a decimal comma."""
    if any(header.names):
        return
    if all(_INTEGER_OR_DECIMAL_COMMA.fullmatch(",".join(row)) for row in header.sample_rows):
        raise ValueError("a line may be one number or two; give decimal=',' for one, delimiter=',' for two")


def _parse_columns(
    file: TextIO, sample_lines: list[str], header: TextHeader, delimiter: str, decimal: str
) -> list[np.ndarray]:
    """Parses the data with one row for every line, even a blank one, so that rows map to line numbers."""
    column_count = len(header.names)
    first_row_length = len(header.sample_rows[0])
    if first_row_length > column_count:  # pandas would use the extra cells as an index.
        raise _build_long_row_error(header.data_start + 1, first_row_length, column_count)

    file.seek(0)
    preamble = [file.readline() for _ in range(header.data_start)]
    has_unclosed_quote = any(line.count('"') % 2 for line in preamble)
    # pandas reads a path on several threads, but it miscounts the lines to skip if they contain an unclosed
    # quote or end in a bare CR. In those cases it reads from `file`, which is already past the preamble.
    source: Path | TextIO = Path(file.name).absolute()
    skipped_line_count = header.data_start
    if has_unclosed_quote or file.newlines == "\r":
        source = file
        skipped_line_count = 0

    has_padded_cells = any(f"{delimiter} " in line for line in sample_lines[header.data_start :])
    try:
        # A column of mixed types is reported later, with the line and the value.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                source,
                skiprows=skipped_line_count,
                encoding=file.encoding,
                encoding_errors=file.errors,
                sep=r"\s+" if delimiter == WHITESPACE else delimiter,
                decimal=decimal,
                names=range(column_count),
                na_values=MISSING_VALUE_MARKERS,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=has_padded_cells,
            )
    except pd.errors.ParserError as error:
        long_row = re.search(r"in line (?P<line>\d+), saw (?P<cells>\d+)", str(error))
        if long_row:
            line_number = int(long_row["line"]) + header.data_start - skipped_line_count
            raise _build_long_row_error(line_number, int(long_row["cells"]), column_count) from error
        raise ValueError(f"truncated, or a quotation mark is never closed ({str(error).strip()})") from error
    return [frame[column].to_numpy() for column in frame]


def _build_long_row_error(line_number: int, cell_count: int, column_count: int) -> ValueError:
    return ValueError(f"line {line_number} has {cell_count} cells, but the table has {column_count} columns")


def _drop_empty_columns(parsed_columns: list[np.ndarray], header: TextHeader) -> dict[int, np.ndarray]:
    """Returns the columns that have a name or a value, by their index in a line."""
    values_by_index = {}
    for index, values in enumerate(parsed_columns):
        # Testing the first value usually avoids a scan of the column.
        if header.names[index] or pd.notna(values[0]) or pd.notna(values).any():
            values_by_index[index] = values
    return values_by_index


def _find_empty_lines(
    file: TextIO, values_by_index: dict[int, np.ndarray], header: TextHeader, delimiter: str
) -> dict[int, str]:
    """Returns the text of each blank line, row of empty cells, comment and remark, by its row index.

    Raises:
        ValueError: If a row has too few cells, which pandas pads with NaN, or if a cell spans several lines.
    """
    # A rate may be stated in the first row only, so the other rows do not need a cell for it.
    required_indices = [index for index in values_by_index if not is_rate_name(header.names[index])]
    last_required_index = max(required_indices, default=0)
    first_index = min(values_by_index)
    first_column = values_by_index[first_index]
    row_count = len(first_column)

    needs_inspection = pd.isna(values_by_index[last_required_index])
    if first_column.dtype == object and first_index in header.numeric_column_indices:
        needs_inspection |= pd.Series(first_column).astype(str).str.match("[#%]").to_numpy(bool)
    if not needs_inspection.any():
        return {}

    file.seek(0)
    data_text = file.read().split("\n", header.data_start)[-1]
    # No row is too long, so the expected total of delimiters proves that none is too short. A missing last
    # value is then an ordinary gap, and its line does not have to be split.
    can_count_delimiters = delimiter != WHITESPACE and '"' not in data_text
    if can_count_delimiters and data_text.count(delimiter) == row_count * (len(header.names) - 1):
        needs_inspection &= pd.isna(first_column) | (first_column.dtype == object)
    if not needs_inspection.any():
        return {}

    lines = data_text.removesuffix("\n").split("\n")
    if len(lines) != row_count:
        raise ValueError("a quoted cell spans several lines; remove its line breaks")
    empty_lines = {}
    for row in np.flatnonzero(needs_inspection).tolist():
        line = lines[row]
        cells = split_line(line, delimiter)
        is_short = len(cells) <= last_required_index
        is_remark = is_short and line[:1].isalpha() and not any(map(is_number, cells))
        if not any(cells) or is_comment(line) or is_remark:
            empty_lines[row] = line.strip(" ")
        elif is_short:
            raise ValueError(
                f"line {header.data_start + row + 1} has {len(cells)} cells, expected at least "
                f"{last_required_index + 1}; the file may be truncated"
            )
    return empty_lines


def _build_line_records(
    data_rows: np.ndarray, empty_lines: dict[int, str], header: TextHeader, column_count: int
) -> np.ndarray:
    """Returns a `LINE_DTYPE` record for each of `data_rows`."""
    # In a single column, a blank line is an empty cell, unless the whole file is double-spaced.
    is_blank_line_a_cell = column_count == 1 and len(data_rows) > len(empty_lines) + 1
    placeholder_rows = [row for row, text in empty_lines.items() if text or is_blank_line_a_cell]

    lines = np.zeros(len(data_rows), LINE_DTYPE)
    lines["number"] = data_rows + header.data_start + 1
    if empty_lines:
        lines["empty_count"] = _count_rows_above(data_rows, list(empty_lines))
        lines["placeholder_count"] = _count_rows_above(data_rows, placeholder_rows)
    return lines


def _count_rows_above(data_rows: np.ndarray, other_rows: list[int]) -> np.ndarray:
    """Counts, for each of the sorted `data_rows`, the `other_rows` between it and the previous data row."""
    next_data_indices = data_rows.searchsorted(other_rows)
    counts = np.bincount(next_data_indices, minlength=len(data_rows))
    return counts[: len(data_rows)]


def _check_last_cell(path: Path, header: TextHeader, delimiter: str) -> None:
    """Raises ValueError if the file ends without a newline, in a number with too few decimal places.

    A file that is truncated inside its last number parses without an error, so these are the only evidence.
    """
    tail_bytes = np.memmap(path, mode="r")[-_TAIL_BYTE_COUNT:].tobytes()
    tail = tail_bytes.decode("ascii", "replace")
    after_last_delimiter = tail.rpartition(delimiter)[2]
    last_cell = after_last_delimiter.rpartition("\n")[2].lstrip()

    reference_cells = [row[-1] for row in header.sample_rows[:-1]]
    is_cell_missing = tail.endswith(delimiter) and delimiter != WHITESPACE and all(reference_cells)
    if not is_number(last_cell) and not is_cell_missing:
        return

    fraction_lengths = sorted(_get_fraction_length(cell) for cell in reference_cells if is_number(cell))
    if len(fraction_lengths) < _MIN_PRECISION_SAMPLE_SIZE:
        return
    min_fraction_length = fraction_lengths[len(fraction_lengths) // _DECILE_DIVISOR]
    if fraction_lengths[0] != fraction_lengths[-1]:
        min_fraction_length -= _VARIABLE_PRECISION_MARGIN
    if _get_fraction_length(last_cell) < min_fraction_length:
        raise ValueError(
            f"the file looks truncated: its last cell, {last_cell!r}, has fewer digits than the cells above "
            "it. If the file is complete, append a newline"
        )


def _get_fraction_length(cell: str) -> int:
    """Returns the number of characters from the decimal mark to the end of `cell`."""
    return len(re.sub(r"^[^.,]*", "", cell))


def _convert_numeric_cells(values: np.ndarray, decimal: str, line_numbers: np.ndarray) -> np.ndarray:
    """Converts a numeric column that pandas left as text because of one unusual cell.

    Cells that are not numbers keep their text, so that a later error message can quote the first one.
    """
    cells = pd.Series(values).astype(str).fillna("")
    cells = cells.str.strip().str.replace(UNICODE_MINUS, "-")
    if decimal == ",":
        is_unparsed = np.array([isinstance(value, str) for value in values])
        has_decimal_point = cells.str.fullmatch(r"-?\d*\.\d+") & is_unparsed
        if has_decimal_point.any():
            row = int(has_decimal_point.argmax())
            raise ValueError(
                f"line {line_numbers[row]}: {cells[row]!r} has a point, but the decimal mark is a comma"
            )

    numbers = pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce").to_numpy(np.float64)
    is_invalid = np.isnan(numbers) & ~cells.isin(MISSING_VALUE_MARKERS).to_numpy()
    if is_invalid.any():
        return np.where(is_invalid, values, numbers)
    return numbers
