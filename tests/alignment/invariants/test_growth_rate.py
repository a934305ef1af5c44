"""The growth rate of a nonlinear oscillation's amplitude."""

from numpy.random import default_rng

from benchmarks import align_kinds as kinds
from tests.alignment.helpers import align_and_check, assert_contains_number


def test_positive_friction_differs_from_negative_friction():
    friction = 0.005
    dt = 0.1
    damped = kinds.simulate_damped_oscillator(default_rng(0), friction, 1.0)
    amplified = kinds.simulate_damped_oscillator(default_rng(1), -friction, 0.47)
    result = align_and_check(damped, amplified)
    assert result.verdict == "different"
    assert "growth rate" in result.witness
    for sign in (1, -1):
        assert_contains_number(result.witness, sign * friction / 2 * dt, 3e-5)
