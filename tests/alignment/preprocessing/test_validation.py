"""Invalid recordings are rejected with their cause, and irregular ones are accepted."""

import numpy as np
import pytest

import conjax
from conjax import Recording
from tests.alignment.helpers import HENON, OTHER_HENON, SHEAR, compute_relative_error

RAMP_TRIALS = np.ones((5, 9, 2)).cumsum(axis=1)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (HENON.T, HENON, {}, "channels-first"),
        (HENON, [], {}, "b is empty"),
        (HENON, np.ones((500, 2)), {}, "b is constant"),
        (HENON, 1e120 * HENON, {}, "whether the run diverged"),
        (HENON, HENON[1:], {"paired": True}, "same length"),
        (HENON[:, 0], HENON[1:], {"paired": True}, "same length"),
        (HENON, HENON, {"paired": True, "fit_time_scale": True}, "one clock"),
        (Recording(HENON, inputs=HENON), HENON, {}, "both or neither"),
        (Recording(HENON, inputs=HENON), Recording(HENON, inputs=HENON[:, 0]), {}, "2 and 1 input channels"),
        (Recording(HENON, inputs=HENON[5:]), HENON, {}, "same length"),
        (Recording(HENON, lambda x: x[:1]), HENON, {}, "must return one state"),
        (Recording(HENON, lambda x: np.tanh(x)), HENON, {}, "JAX function"),
        (Recording(RAMP_TRIALS, conditions=[1, 2]), RAMP_TRIALS, {}, "list of 5 labels"),
        (np.broadcast_to(0.0, (10**9, 3)), HENON, {}, "beyond the limit"),
        (np.broadcast_to(0.0, (3000, 2049)), HENON, {}, "2,049 channels"),
    ],
)
def test_an_invalid_recording_is_rejected_with_its_cause(a, b, options, message):
    with pytest.raises(ValueError, match=message):
        conjax.align(a, b, **options)


def test_ragged_trials_with_gaps_give_the_same_result_in_any_order():
    trials = np.split(np.round(1000 * OTHER_HENON @ SHEAR.T), [100, 130, 400, 420, 700, 900, 950])
    trials[2][50:53] = np.nan
    result = conjax.align(HENON, trials)
    assert result.verdict == "conjugate"
    assert compute_relative_error(result.matrix, 1000 * SHEAR) < 0.01
    assert conjax.align(HENON, trials[::-1]).to_dict() == result.to_dict()
