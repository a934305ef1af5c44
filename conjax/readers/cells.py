"""Splits a line of a text table into cells, and classifies a cell as a number, missing or text."""

import csv
import re

MISSING_VALUE_MARKERS = frozenset(
    {"", "-", "--", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "missing"}
    | {"NaN", "nan", "NAN", "-nan", "-NaN"}
)
# As a delimiter, this stands for any sequence of spaces and tabs.
WHITESPACE = " "
UNICODE_MINUS = "\u2212"

# The cells of one line, without surrounding whitespace.
Row = list[str]

_NUMBER = re.compile(
    rf"[-+{UNICODE_MINUS}]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)",
    re.IGNORECASE,
)
# The lookahead excludes a spreadsheet's error values, such as #N/A and #DIV/0!, and labels such as #1.
_COMMENT_START = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]|\d))")


def is_number(cell: str) -> bool:
    """Returns whether `cell` is a number, with a point or a comma as its decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Returns whether `cell` is neither a number nor a marker of a missing value."""
    return cell not in MISSING_VALUE_MARKERS and not is_number(cell)


def is_comment(line: str) -> bool:
    """Returns whether `line` is a comment, which starts with # or %."""
    return _COMMENT_START.match(line) is not None


def parse_number(cell: str) -> float:
    """Returns the value of a cell for which `is_number` is true."""
    return float(cell.replace(",", ".").replace(UNICODE_MINUS, "-"))


def split_line(line: str, delimiter: str) -> Row:
    """Splits `line` at `delimiter` by the quoting rules of CSV. A blank line has no cells."""
    if delimiter == WHITESPACE:
        line = " ".join(line.split())
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]
