"""The recurrence rate tells attractors apart, and is preserved by a nonlinear map."""

from numpy.random import default_rng

from benchmarks import align_systems as systems
from benchmarks.align_cases import warp_states
from tests.alignment.helpers import LORENZ, align_and_check


def test_lorenz_and_rossler_have_different_recurrence_rates():
    assert "periods that" in align_and_check(LORENZ, systems.simulate_rossler(default_rng(1), 5000)).witness


def test_a_warped_copy_is_not_screened_out():
    warped_lorenz = warp_states(systems.simulate_lorenz(default_rng(2), 5000), default_rng(3))
    assert align_and_check(LORENZ, warped_lorenz).verdict == "conjugate"
