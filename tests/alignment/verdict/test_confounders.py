"""One system is not called different from itself because of coverage, inputs or a partial view."""

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.ndimage import gaussian_filter1d

import conjax
from benchmarks import align_kinds as kinds
from conjax import Recording
from tests.alignment.helpers import HENON, OTHER_HENON, align_and_check, get_decision


@pytest.mark.parametrize("seed", range(2))
def test_a_few_releases_of_one_pendulum_lack_coverage(seed):
    a = kinds.simulate_pendulum_releases(default_rng([seed, 0]), 5, 600, 0.0)
    b = kinds.simulate_pendulum_releases(default_rng([seed, 1]), 5, 600, 0.0)
    assert get_decision(align_and_check(a, b)) == ("inconclusive", "coverage")


def test_a_plant_under_stronger_inputs_is_not_another_plant():
    a = kinds.record_spring(default_rng(0), 0.3 * kinds.sample_held_noise(default_rng(0), 1500), 1.0)
    b = kinds.record_spring(default_rng(0), 1.5 * kinds.sample_held_noise(default_rng(1), 1500), 1.0)
    assert get_decision(align_and_check(a, b, map="affine")) == ("inconclusive", "inputs")


def test_a_partial_view_of_the_same_system_is_detected():
    result = conjax.align(HENON[:, :1] * [1, 2], OTHER_HENON, map="affine")
    assert get_decision(result) == ("inconclusive", "hidden state")
    assert result.checks[-1].numbers["partial"] == "a"


def test_two_views_of_one_torus_are_not_different():
    angles = np.arange(3000)[:, None] * [0.2, 0.2 * 2**0.5]
    torus = np.hstack([np.cos(angles), np.sin(angles)])
    view_a, view_b = default_rng(1).normal(size=(2, 4, 3))
    result = align_and_check(torus @ view_a, torus @ view_b, map="affine")
    assert get_decision(result) == ("inconclusive", "like returns")


def test_the_rates_of_a_network_are_not_different_from_its_currents():
    recurrent_weights = 0.9 * default_rng(0).normal(size=(40, 40)) / 40**0.5
    input_weights = 3 * default_rng(1).normal(size=(3, 40))
    inputs = gaussian_filter1d(default_rng(2).normal(size=(40, 100, 3)), 1.0, axis=1)

    def step_currents(x, u):
        return 0.8 * x + 0.4 * (np.tanh(x) @ recurrent_weights + u @ input_weights)

    currents = kinds.iterate_update(step_currents, np.zeros((40, 40)), inputs)
    result = align_and_check(Recording(currents, inputs=inputs), Recording(np.tanh(currents), inputs=inputs))
    assert get_decision(result) == ("inconclusive", "near miss")
