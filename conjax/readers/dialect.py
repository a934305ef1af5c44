"""Detects the delimiter and the decimal mark of a text table."""

import re
from itertools import chain, pairwise
from statistics import fmean, median

from conjax.readers.cells import WHITESPACE, Row, is_comment, is_number, is_text, split_line
from conjax.readers.names import is_rate_name

# In order of preference. The tab is first, so that a table with a single column is not split.
_CANDIDATE_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE}
_DECIMAL_MARKS = (".", ",")

# Each candidate is tried on the last lines of the sample, which are the least likely to be a preamble.
_SCORED_LINE_COUNT = 15
# Only the start of a line is examined, which bounds the time for very wide tables.
_MAX_SCORED_LINE_LENGTH = 4000
_MAX_RATE_HEADER_LENGTH = 80

# A number such as 1,234 or 1.234, in which the mark may be a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def find_delimiter(lines: list[str], delimiter: str | None, decimal: str | None) -> str:
    """Returns the delimiter of a text table.

    Args:
        lines: The first lines of the file.
        delimiter: The caller's option: one character, "tab", "space", or None to detect the delimiter.
        decimal: The caller's option for the decimal mark, or None.

    Returns:
        The caller's delimiter as a character, or the candidate that leaves the smallest fraction of the
        cells as text.

    Raises:
        ValueError: If `delimiter` or `decimal` is invalid.
    """
    if decimal not in (None, *_DECIMAL_MARKS):
        raise ValueError(f"the decimal mark must be '.' or ',', got {decimal!r}")
    if delimiter:
        character = _DELIMITER_ALIASES.get(delimiter, delimiter)
        if len(character) != 1:
            raise ValueError(f"the delimiter must be one character, 'tab' or 'space', got {delimiter!r}")
        return character

    numeric_lines = [line for line in lines if re.search(r"\d", line) and not is_comment(line)]
    data_lines = [line[:_MAX_SCORED_LINE_LENGTH] for line in numeric_lines[-_SCORED_LINE_COUNT:]]
    # A comma can be both the decimal mark and the delimiter only if the numbers are quoted.
    has_quotes = any('"' in line for line in data_lines)
    is_comma_excluded = decimal == "," and not has_quotes

    def score_delimiter(candidate: str) -> float:
        if candidate == "," and is_comma_excluded:
            return 1.0
        scored_lines = _find_lines_with_rate(lines, candidate) or data_lines
        return _compute_text_fraction(scored_lines, candidate)

    return min(_CANDIDATE_DELIMITERS, key=score_delimiter)


def _find_lines_with_rate(lines: list[str], delimiter: str) -> list[str]:
    """Returns each line directly below a header such as `y,Fs`.

    Only the first row of such a table has to state the rate, so the others may contain no delimiter.
    """
    rate_lines = []
    for header_line, line in pairwise(lines):
        _, _, other_names = header_line[:_MAX_RATE_HEADER_LENGTH].partition(delimiter)
        if is_rate_name(other_names):
            rate_lines.append(line)
    return rate_lines


def _compute_text_fraction(lines: list[str], delimiter: str) -> float:
    """Returns the median fraction of text cells in a line, or 1 if `delimiter` splits under half of them."""
    rows = [split_line(line, delimiter) for line in lines]
    split_row_count = sum(len(row) > 1 for row in rows)
    if not rows or split_row_count < len(rows) / 2:
        return 1.0
    return median(fmean(map(is_text, row)) for row in rows)


def find_decimal_mark(sample_rows: list[Row], delimiter: str) -> str:
    """Returns the decimal mark of a text table.

    Args:
        sample_rows: The first rows of the data.
        delimiter: The table's delimiter.

    Returns:
        "." or ",": the mark that occurs in more numbers in which it cannot be a thousands separator.

    Raises:
        ValueError: If the mark may be a thousands separator in every number that contains it.
    """
    numbers_by_mark = {}
    unambiguous_counts = {}
    for mark in _DECIMAL_MARKS:
        numbers = [cell for cell in chain.from_iterable(sample_rows) if mark in cell and is_number(cell)]
        numbers_by_mark[mark] = numbers
        unambiguous_counts[mark] = sum(not _AMBIGUOUS_NUMBER.fullmatch(cell) for cell in numbers)

    decimal = max(_DECIMAL_MARKS, key=lambda mark: (unambiguous_counts[mark], len(numbers_by_mark[mark])))
    numbers = numbers_by_mark[decimal]
    # Semicolons indicate a locale in which a point separates thousands.
    may_separate_thousands = decimal == "," or delimiter == ";"
    if numbers and not unambiguous_counts[decimal] and may_separate_thousands:
        raise ValueError(
            f"{numbers[0]!r} may contain a thousands separator; if it is a decimal mark, "
            f"give decimal={decimal!r}"
        )
    return decimal
