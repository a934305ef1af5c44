"""`align` recovers known maps, under each of its options."""

import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems
from benchmarks.align_cases import add_noise, randomize_phases, sample_matrix
from conjax import Recording
from tests.alignment.helpers import (
    HENON,
    LORENZ,
    OTHER_HENON,
    OTHER_LORENZ,
    OTHER_VAN_DER_POL,
    SHEAR,
    VAN_DER_POL,
    align_and_check,
    compute_relative_error,
    get_decision,
    sample_circle,
)
from tests.conftest import ROOT


def test_a_shear_of_lorenz_is_recovered_up_to_its_symmetry():
    matrix = sample_matrix(default_rng(2), 3, condition=100)
    result = conjax.align(LORENZ, OTHER_LORENZ @ matrix.T + 5)
    assert (result.verdict, result.map, result.ambiguous) == ("conjugate", "affine", True)
    assert compute_relative_error(result.matrix, matrix, matrix * [-1, -1, 1]) < 0.01
    np.testing.assert_allclose(result.offset, 5, atol=0.1)


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.integers(0, 2**16), st.floats(2, 100), st.sampled_from([1e-6, 1.0, 1e6]))
def test_any_affine_map_is_recovered_in_any_units(seed, condition, unit):
    matrix = unit * sample_matrix(default_rng(seed), 2, condition)
    result = conjax.align(HENON, OTHER_HENON @ matrix.T + unit, seed=seed)
    assert (result.verdict, result.ambiguous) == ("conjugate", False)
    assert compute_relative_error(result.matrix, matrix) < 0.01
    np.testing.assert_allclose(result.inverse(result.forward(HENON)), HENON, atol=1e-8)


@pytest.mark.parametrize(
    ("a", "b", "deciding_check"),
    [
        pytest.param(LORENZ, OTHER_LORENZ[::-1], "no map", id="reversed"),
        pytest.param(HENON, randomize_phases(OTHER_HENON, default_rng(0)), "witness", id="surrogate"),
        pytest.param(
            VAN_DER_POL, systems.simulate_van_der_pol(default_rng(1), 900, mu=3), "no map", id="parameters"
        ),
    ],
)
def test_other_dynamics_are_different(a, b, deciding_check):
    result = conjax.align(a, b)
    assert get_decision(result) == ("different", deciding_check)
    assert result.score > 0.2


def test_a_weakly_chaotic_flow_is_not_conjugate_to_itself_at_other_parameters():
    # Over a single cycle, a flow carries one onto the other to within 0.03.
    a = systems.simulate_rossler(default_rng(0), 4000)
    b = systems.simulate_rossler(default_rng(1), 4000, c=4.5)
    assert get_decision(conjax.align(a, b)) == ("inconclusive", "one way")


def test_each_system_has_its_own_dt():
    def compute_velocity(x, v):
        return v, (1 - x * x) * v - x

    finely_sampled = systems.integrate_field(compute_velocity, OTHER_VAN_DER_POL[0], 0.037, 2500) @ SHEAR.T
    result = conjax.align(Recording(VAN_DER_POL, dt=0.1), Recording(finely_sampled, dt=0.037))
    assert result.verdict == "conjugate"
    assert compute_relative_error(result.matrix, SHEAR, -SHEAR) < 0.01


def test_a_faster_cycle_is_conjugate_only_up_to_its_time_scale():
    a = Recording(VAN_DER_POL, dt=1.02)
    b = Recording(OTHER_VAN_DER_POL @ SHEAR.T, dt=1.0)
    unscaled = conjax.align(a, b, map="affine")
    assert get_decision(unscaled) == ("inconclusive", "time scale")
    assert "fit_time_scale" in unscaled.reason

    scaled = conjax.align(a, b, fit_time_scale=True)
    assert scaled.verdict == "conjugate"
    assert scaled.time_scale == pytest.approx(1 / 1.02, abs=1e-3)
    assert re.search(r"b runs (1\.9|2\.0)\d% faster", str(scaled))


def test_the_interval_covers_a_known_score_and_the_tolerance_decides():
    circle = sample_circle(0.1)
    a = add_noise(circle, default_rng(0), 0.05)
    b = add_noise(circle + 0.4 * sample_circle(0.1 * np.e), default_rng(1), 0.05)
    # The distance between two unit vectors whose cosine is the correlation of the two signals.
    expected_score = np.sqrt(2 - 2 / np.hypot(1, 0.4))

    strict = align_and_check(a, b, paired=True, map="affine")
    lenient = align_and_check(a, b, paired=True, map="affine", tolerance=0.5)
    lower_bound, upper_bound = lenient.interval
    assert lower_bound < expected_score < upper_bound < lower_bound + 0.2
    assert get_decision(strict) == ("different", "witness")
    assert lenient.verdict == "conjugate"
    assert strict.score == lenient.score


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": "spline"}, "map must be"),
        ({"seed": -1}, "seed must be"),
        ({"rank": 0}, "rank must be"),
        ({"tolerance": -1}, "tolerance must be"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        conjax.align(HENON, HENON, **options)


def test_aligning_arrays_imports_no_large_library():
    script = (
        "import sys, numpy, conjax; x = numpy.sin(numpy.c_[:600] / 3 + [0, 1]); conjax.align(x, x);"
        "print(sorted({'jax', 'flax', 'diffrax', 'orbax', 'matplotlib', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "[]"
