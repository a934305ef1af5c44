"""The multipliers of linear systems are measured and compared."""

import numpy as np
import pytest
from numpy.random import default_rng

from benchmarks import align_kinds as kinds
from conjax import Recording
from tests.alignment.helpers import align_and_check, assert_contains_number, get_decision


def test_a_decaying_spiral_differs_from_a_growing_one():
    result = align_and_check(
        kinds.simulate_spiral(default_rng(0), 1 / 20), kinds.simulate_spiral(default_rng(1), 20)
    )
    assert result.verdict == "different"
    assert result.interval[0] > 0.5
    for total_gain in (1 / 20, 20):
        assert_contains_number(result.witness, total_gain ** (1 / 3000), 2e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("multiplier", [1.0, 0.97, 1.03, 0.99])
def test_a_line_attractor_differs_from_a_leaky_or_unstable_one(multiplier, seed):
    a = kinds.record_integrator(default_rng(seed), 1.0)
    b = kinds.record_integrator(default_rng(seed + 9), multiplier)
    result = align_and_check(a, b)
    np.testing.assert_allclose(np.array(result.b.multipliers)[:, 0], [multiplier, 0.8], atol=0.003)
    assert str(result).count("eigenvalues") == 2
    if multiplier == 1:
        assert result.verdict == "conjugate"
    else:
        assert result.verdict == "different"
        assert_contains_number(result.witness, multiplier, 0.002)


def test_a_mode_that_one_recording_never_excites_is_no_witness():
    step_matrix = kinds.build_modal_matrix([0.95, 0.9], [0.3], 3)
    planar_trials = kinds.simulate_linear_trials(step_matrix, default_rng(0)) * [1, 1, 0]
    result = align_and_check(
        planar_trials, kinds.simulate_linear_trials(step_matrix, default_rng(1)), map="affine"
    )
    assert get_decision(result) == ("inconclusive", "near miss")


def test_multipliers_are_compared_at_the_coarser_time_step():
    step_matrix = kinds.build_modal_matrix([0.99, 0.99], [0.1, 0.8], 4)
    fine = kinds.simulate_linear_trials(step_matrix, default_rng(1), steps=200)
    coarse = kinds.simulate_linear_trials(np.linalg.matrix_power(step_matrix, 5), default_rng(5), steps=40)
    assert align_and_check(Recording(fine, dt=1), Recording(coarse, dt=5)).verdict == "conjugate"
