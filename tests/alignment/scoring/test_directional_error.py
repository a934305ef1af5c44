"""The formulas of the excess error and its bounds, on numbers chosen as Pythagorean triples."""

from dataclasses import replace

import pytest

from conjax.alignment.scoring.directional_error import DirectionalError
from conjax.alignment.thresholds import Thresholds

THRESHOLDS = Thresholds(floor_factor=1.5, lower_bound_floor_factor=2.0, noise_discount=0.5)
ERROR = DirectionalError(
    error=0.6, floor=0.2, null=1.0, median_error=0.7, tail_error=0, tail_floor=0, noise=0, standard_error=0.1
)


def test_the_excess_subtracts_one_standard_error_and_then_the_floor_in_quadrature():
    assert ERROR.compute_excess(THRESHOLDS) == pytest.approx(0.4)  # 0.5^2 - 0.3^2
    assert replace(ERROR, floor=0.4).compute_excess(THRESHOLDS) == 0


@pytest.mark.parametrize(("tail_error", "tail_floor", "expected"), [(0.5, 0.1, 0.1), (5.0, 1.0, 0.2)])
def test_a_third_of_the_tail_excess_counts_up_to_a_cap(tail_error, tail_floor, expected):
    error = replace(ERROR, floor=0.6, tail_error=tail_error, tail_floor=tail_floor)
    assert error.compute_excess(THRESHOLDS) == pytest.approx(expected)


def test_the_lower_bound_starts_from_the_smaller_of_the_mean_and_the_median():
    assert replace(ERROR, error=0.9).compute_lower_bound(THRESHOLDS) == pytest.approx(0.3)  # 0.5^2 - 0.4^2
    assert ERROR.compute_lower_bound(THRESHOLDS) == pytest.approx(0, abs=1e-7)


def test_the_upper_bound_subtracts_only_the_noise():
    error = replace(ERROR, error=1.1, noise=1.0, floor=1.05)
    assert error.compute_upper_bound(THRESHOLDS) == pytest.approx(1.2)  # 1.3^2 - 0.5^2
