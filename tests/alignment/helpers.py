"""Recordings and assertions that several test modules share."""

import re

import numpy as np
from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems
from conjax.alignment.options import validate_options
from conjax.alignment.preparation import SystemPreparer, prepare_system_pair
from conjax.alignment.preprocessing.validation import match_trial_indices, validate_recording
from conjax.alignment.scoring.system_pair import SystemPair

# Two independent runs of each system.
LORENZ = systems.simulate_lorenz(default_rng(0), 5000)
OTHER_LORENZ = systems.simulate_lorenz(default_rng(1), 5000)
HENON = systems.simulate_henon(default_rng(0), 1200)
OTHER_HENON = systems.simulate_henon(default_rng(1), 1200)
VAN_DER_POL = systems.simulate_van_der_pol(default_rng(0), 900)
OTHER_VAN_DER_POL = systems.simulate_van_der_pol(default_rng(1), 900)

SHEAR = np.array([[1.0, 2.0], [0.5, 3.0]])


def align_and_check(a, b, **options):
    """Calls `align`, and asserts what must hold for every result."""
    result = conjax.align(a, b, **options)
    lower_bound, upper_bound = result.interval
    assert 0 <= lower_bound <= result.score <= upper_bound
    assert (result.verdict == "conjugate") == (result.score <= result.tolerance)
    assert result.witness is None or result.verdict == "different"
    *earlier_checks, deciding_check = result.checks
    assert deciding_check.decided
    assert not any(check.decided for check in earlier_checks)
    return result


def get_decision(result):
    """Returns the verdict, and the name of the check that decided it."""
    return result.verdict, result.checks[-1].name


def compute_relative_error(matrix, *expected_matrices):
    """Returns the relative error against the closest of several equally correct matrices."""
    return min(np.linalg.norm(matrix - expected) / np.linalg.norm(expected) for expected in expected_matrices)


def assert_contains_number(text, expected, tolerance):
    numbers = [float(match) for match in re.findall(r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?", text)]
    assert any(abs(number - expected) <= tolerance for number in numbers), (expected, text)


def build_system_pair(a, b, *, paired=False):
    options = validate_options(paired=paired)
    recordings = [validate_recording(a, "a"), validate_recording(b, "b")]
    preparers = [SystemPreparer(recording, options) for recording in recordings]
    prepared_systems = prepare_system_pair(*preparers, fit_time_scale=False)
    return SystemPair(*prepared_systems, paired_trial_indices=match_trial_indices(*recordings, paired=paired))


def sample_circle(angular_step, count=2000):
    """Returns uniform motion on the unit circle, whose total variance is one."""
    return np.cos(angular_step * np.arange(count)[:, None] + [0, np.pi / 2])


def simulate_toggle_switch(seed, speed=1.0, min_x=0.0):
    """Returns 40 trials of a bistable switch. With `min_x` above 1.5, all start in one basin."""

    def compute_velocity(x, y):
        return 3 / (1 + y * y) - x, 3 / (1 + x * x) - y

    initial_states = default_rng(seed).uniform([[min_x], [0]], [[3], [3 - min_x]], (2, 40))
    return systems.integrate_field(compute_velocity, initial_states, 0.25 * speed, 60)
