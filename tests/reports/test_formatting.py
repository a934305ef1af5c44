import math

import pytest

from conjax.reports.formatting import format_number, pad_columns


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.0, "0"),
        (0.001, "0.001"),
        (0.00099, "9.9e-04"),
        (-12.345, "-12.3"),
        (999.0, "999"),
        (1000.0, "1.0e+03"),
        (None, "not finite"),
        (math.nan, "not finite"),
        (-math.inf, "not finite"),
    ],
)
def test_numbers_have_an_exponent_only_outside_the_fixed_point_range(value, expected):
    assert format_number(value) == expected


def test_cells_are_padded_to_the_longest_in_their_column():
    assert pad_columns([["a", "bb"], ["ccc", ""]]) == [["a  ", "bb"], ["ccc", "  "]]
