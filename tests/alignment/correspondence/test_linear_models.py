"""Maps between linear systems."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

from benchmarks import align_kinds as kinds
from benchmarks.align_cases import sample_matrix
from tests.alignment.helpers import align_and_check


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(2, 8), st.integers(0, 999))
def test_linear_systems_get_a_commuting_map_or_a_witness(dimension, seed):
    rng = default_rng(seed)
    radii = rng.uniform(0.93, 1.0, 5)
    angles = rng.permutation([0.1, 0.25, 0.4, 0.6])
    step_matrix = kinds.build_modal_matrix(radii, angles, dimension)
    shear = sample_matrix(rng, dimension, 30)
    a = kinds.simulate_linear_trials(step_matrix, rng, 12)

    result = align_and_check(a, kinds.simulate_linear_trials(step_matrix, rng, 15) @ shear.T + 3)
    assert (result.verdict, result.matched) == ("conjugate", "linear models")
    assert result.interval[1] < 0.01
    unsheared_map = np.linalg.solve(shear, result.matrix)
    np.testing.assert_allclose(unsheared_map @ step_matrix, step_matrix @ unsheared_map, atol=1e-5)

    result = align_and_check(a, kinds.simulate_linear_trials(0.97 * step_matrix, rng, 15) @ shear.T)
    assert result.verdict == "different"
    assert "multiplier" in result.witness


def test_a_map_between_different_linear_systems_preserves_the_variance():
    a = kinds.simulate_linear_trials(np.diag([0.9, -0.8]), default_rng(0))
    b = kinds.simulate_linear_trials(np.diag([0.9, 0.8]), default_rng(0))
    result = align_and_check(a, b)
    assert result.verdict == "different"
    assert result.forward(a).std() < 2 * b.std()
