import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conjax.trials import clean_trials

RAMP = np.arange(60.0).reshape(20, 3)
WAVES = np.sin(np.arange(400)[:, None] * np.linspace(0.02, 0.2, 32)[::-1] + np.arange(32) ** 2)


def test_gap_in_one_recording_splits_all_recordings():
    a = RAMP.copy()
    b = np.ma.masked_equal(np.arange(20), 11)
    a[5, 1] = a[18:] = np.nan
    segments = clean_trials({"a": a, "b": b, "inputs": None})
    assert [segment[[0, -1], 0].tolist() for segment in segments["b"]] == [[0, 4], [6, 10], [12, 17]]
    assert [segment[0, 0] for segment in segments["a"]] == [0, 18, 36]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.booleans(), max_size=30))
def test_segments_hold_exactly_the_steps_without_a_gap(gaps):
    series = np.where([False, False, *gaps], np.nan, np.arange(len(gaps) + 2))
    steps = []
    for segment in clean_trials({"x": series})["x"]:
        steps.extend(zip(segment[:-1, 0], segment[1:, 0], strict=True))
    assert steps == [(t, t + 1) for t in range(len(series) - 1) if np.isfinite(series[t : t + 2]).all()]


@pytest.mark.parametrize(
    ("recordings", "cause"),
    [
        ({"a": RAMP.T}, "channels-first"),
        ({"a": [RAMP.T, RAMP[1:].T]}, "channels-first"),
        ({"a": np.stack([WAVES.T] * 20)}, "channels-first"),
        ({"a": []}, "empty"),
        ({"a": np.empty((0, 3))}, "empty"),
        ({"a": RAMP * np.nan}, "every value is NaN"),
        ({"a": RAMP * [1, np.nan, 1]}, r"channels \[1\] are NaN"),
        ({"a": RAMP + np.inf}, "infinite"),
        ({"a": RAMP * 1j}, "real numbers"),
        ({"a": "file.npy"}, "real numbers"),
        ({"a": RAMP[None, None]}, "shape"),
        ({"a": [RAMP, RAMP[:, :2]]}, "different numbers of channels"),
        ({"a": RAMP, "b": RAMP[1:]}, "20 and 19 time steps"),
        ({"a": RAMP, "b": [RAMP, RAMP]}, "1 and 2 trials"),
    ],
)
def test_invalid_data_is_rejected_with_its_cause(recordings, cause):
    with pytest.raises(ValueError, match=cause):
        clean_trials(recordings)
