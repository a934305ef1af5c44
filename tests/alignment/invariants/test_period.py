"""The period of a cycle is measured through a nonlinear sensor."""

import numpy as np
from numpy.random import default_rng

from benchmarks.align_cases import add_noise, warp_states
from tests.alignment.helpers import align_and_check, assert_contains_number


def sample_cycle(period):
    return np.cos(2 * np.pi * np.arange(2000)[:, None] / period + [0, 1.5])


def test_the_witness_of_two_cycles_gives_both_periods():
    a = warp_states(sample_cycle(40), default_rng(0))
    b = add_noise(warp_states(sample_cycle(50), default_rng(1)), default_rng(2), 0.1)
    result = align_and_check(a, b, map="affine")
    assert result.verdict == "different"
    for period in (40, 50):
        assert_contains_number(result.witness, period, 0.2)
