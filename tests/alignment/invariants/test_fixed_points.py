"""The multipliers at fixed points, and the number of attractors."""

import numpy as np

from tests.alignment.helpers import (
    align_and_check,
    assert_contains_number,
    get_decision,
    simulate_toggle_switch,
)


def test_a_faster_switch_has_other_multipliers_at_its_fixed_points():
    # The fixed points are at x + y = 3 and xy = 1, where the slow rate is -1 + 2 / 3.
    result = align_and_check(simulate_toggle_switch(0), simulate_toggle_switch(1, speed=2))
    assert result.verdict == "different"
    assert "at rest" in result.witness
    for speed in (1, 2):
        assert_contains_number(result.witness, np.exp(-0.25 * speed / 3), 0.012)


def test_a_switch_that_starts_in_one_basin_is_not_another_system():
    result = align_and_check(simulate_toggle_switch(0), simulate_toggle_switch(1, min_x=1.6), map="affine")
    assert get_decision(result) == ("inconclusive", "like rest")
