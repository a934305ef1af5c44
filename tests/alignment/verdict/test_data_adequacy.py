"""Data that cannot support a verdict is inconclusive, for the right reason."""

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.ndimage import gaussian_filter1d

import conjax
from benchmarks import align_kinds as kinds
from benchmarks.align_cases import mix_channels
from conjax import Recording
from tests.alignment.helpers import LORENZ, OTHER_LORENZ, align_and_check, get_decision


@pytest.mark.parametrize(
    ("a", "b", "deciding_check"),
    [
        (LORENZ[:150], LORENZ[:150] * 2, "data"),
        (LORENZ[:5], OTHER_LORENZ[:7], "data"),
        (*default_rng(0).normal(size=(2, 500, 2)), "signal"),
    ],
)
def test_short_recordings_and_white_noise_are_inconclusive(a, b, deciding_check):
    assert get_decision(conjax.align(a, b, map="affine")) == ("inconclusive", deciding_check)


@pytest.mark.parametrize(("smoothing_width", "deciding_check"), [(0.01, "signal"), (3.0, "noise")])
def test_a_lack_of_evidence_gives_a_wide_interval_and_no_low_score(smoothing_width, deciding_check):
    a, b = gaussian_filter1d(default_rng(0).normal(size=(2, 800, 3)), smoothing_width, axis=1)
    result = align_and_check(a, b, map="affine")
    assert get_decision(result) == ("inconclusive", deciding_check)
    assert result.score > 0.15
    assert result.interval[0] == 0
    assert result.interval[1] > 0.3


def test_a_nonlinear_map_between_transients_is_no_evidence():
    slow = kinds.simulate_cued_trials(default_rng(0), 1, speed=1.0)
    fast = kinds.simulate_cued_trials(default_rng(1), 1, speed=1.4)
    result = align_and_check(slow, mix_channels(fast, default_rng(0)))
    assert get_decision(result) == ("inconclusive", "transients")


def record_linear_plant(step_matrix, external_inputs, feedback_gain=0.0, first_row=0):
    """The recorded input is the external one, less a feedback of the first state."""
    inputs = external_inputs.copy()
    states = [default_rng(0).normal(size=(len(inputs), 2))]
    for step_inputs in inputs.swapaxes(0, 1):
        step_inputs -= feedback_gain * states[-1][:, :1]
        states.append(states[-1] @ step_matrix.T + step_inputs)
    return Recording(np.stack(states[first_row:-1], axis=1), inputs=inputs[:, first_row:])


def test_the_steady_response_to_one_sine_does_not_identify_a_plant():
    sine = np.sin(0.1 * np.arange(2000))[None, :, None]
    a = record_linear_plant(kinds.build_modal_matrix([0.9], [0.3], 2), sine, first_row=100)
    b = record_linear_plant(np.diag([0.8, 0.3]), sine, first_row=100)
    assert get_decision(align_and_check(a, b)) == ("inconclusive", "excitation")


def test_pure_feedback_does_not_identify_a_plant():
    no_inputs = np.zeros((20, 60, 1))
    a = record_linear_plant(np.diag([0.95, 0.8]), no_inputs, feedback_gain=0.05)
    b = record_linear_plant(np.diag([0.95, 0.8]), no_inputs, feedback_gain=0.3)
    assert get_decision(align_and_check(a, b)) == ("inconclusive", "excitation")
