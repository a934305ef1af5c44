"""Formatting of numbers and table rows, shared by the reports of runs and of studies."""

import math
from collections.abc import Sequence

# Three significant digits need no exponent and at most two leading zeros within this range of magnitudes.
_MIN_FIXED_POINT_MAGNITUDE = 1e-3
_MAX_FIXED_POINT_MAGNITUDE = 1e3


def format_number(value: float | None) -> str:
    """Formats `value` with three significant digits, or with two and an exponent if it is small or large.

    Args:
        value: A number, or None, which is how stored results represent NaN and infinity.

    Returns:
        The formatted number, or "not finite".
    """
    if value is None or not math.isfinite(value):
        return "not finite"
    if value == 0 or _MIN_FIXED_POINT_MAGNITUDE <= abs(value) < _MAX_FIXED_POINT_MAGNITUDE:
        return f"{value:.3g}"
    return f"{value:.1e}"


def pad_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Left-justifies every cell to the width of the longest cell in its column.

    Args:
        rows: The rows of a table, all with the same number of cells.

    Returns:
        The rows with trailing spaces added to their cells.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in rows]
