from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from conjax.readers.files import read_recording
from tests.readers.helpers import read_frame, save_arrays
from tests.readers.samples import FRAME, INPUTS, STATES, TIME, TRIAL_FRAME, TRIALS


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_other_arrays_provide_trials_inputs_and_conditions(suffix):
    path = save_arrays(suffix, x=STATES, k=np.repeat([3, 1, 2, 0], 30), u=INPUTS, c=[3.0, np.nan, 0.5, 3.0])
    recording = read_recording(path, trial_column="k", inputs="u", conditions="c")
    assert_allclose(recording.states, TRIALS)
    assert_allclose(recording.inputs, INPUTS.reshape(4, 30, 1))
    assert repr(recording.conditions) == "[3, None, 0.5, 3]"
    assert recording.origin == "states: every column; trials: k; inputs: u; conditions: c"


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (TRIALS[..., :2], TRIALS[..., :2]),
        (TRIALS[..., 0], TRIALS[..., :1]),
        (TRIALS[0], [TRIALS[0]] * 4),
        (np.arange(4.0), np.repeat(np.arange(4.0), 30).reshape(4, 30, 1)),
    ],
    ids=["by step", "one channel", "shared", "by trial"],
)
def test_input_layouts(stored, expected):
    assert_allclose(read_recording(save_arrays(".npz", x=TRIALS, u=stored), inputs="u").inputs, expected)
    if len(stored) == 4 and stored.ndim > 1:
        path = save_arrays(".npz", x=TRIALS.swapaxes(0, 1), u=stored.swapaxes(0, 1))
        assert_allclose(read_recording(path, inputs="u", axes="time,trials,channels").inputs, expected)


def test_inputs_from_vectors_or_text_with_transposed_states():
    path = save_arrays(".npz", x=STATES.T, u=INPUTS, v=INPUTS**2)
    np.savetxt("both.txt", np.c_[INPUTS, INPUTS**2])
    for inputs in (["u", "v"], "both.txt"):
        assert_allclose(
            read_recording(f"{path}:x", channels_first=True, inputs=inputs).inputs, np.c_[INPUTS, INPUTS**2]
        )


def test_inputs_follow_gaps_interleaved_trials_and_the_stride():
    complete_table = FRAME.assign(u=INPUTS, trial=np.arange(120) % 2, t=np.repeat(TIME[:60], 2))
    table = complete_table.drop(20)
    table[["u"]].to_csv("rows.csv", index=False)
    complete_table[["trial", "t", "u"]].sort_values(["trial", "t"]).to_csv("timed.csv", index=False)
    expected = np.where(np.arange(120) == 20, np.nan, INPUTS).reshape(20, 3, 2).mean(axis=1).T[..., None]
    for inputs in ("u", "rows.csv", "timed.csv", "timed.csv:u"):
        assert_allclose(read_frame(table, columns="x,y", inputs=inputs, stride=3).inputs, expected)
    assert_allclose(read_frame(FRAME.assign(u=INPUTS), inputs="u", stride=50).inputs[-1], INPUTS[100:].mean())


def test_conditions_are_equal_however_they_are_stored():
    text = ["3", "", "left", "4.0"]
    Path("bare.txt").write_text("\n".join(text) + "\n")
    pd.DataFrame({"trial": range(4), "side": text}).to_csv("table.csv", index=False)
    pd.DataFrame({"side": text}).to_csv("column.csv", index=False)
    np.save("text.npy", text)
    sources = ["bare.txt", "table.csv:side", "column.csv:side", Path("text.npy")]
    sources += [save_arrays(".mat", c=np.array([3, [], "left", "4"], object)), save_arrays(".h5", c=text)]
    for conditions in sources:
        assert read_frame(TRIAL_FRAME, conditions=conditions).conditions == [3, None, "left", 4]
    first_rows = pd.Series(text, index=[0, 30, 60, 90])
    for column in (np.repeat(text, 30), first_rows):
        assert read_frame(TRIAL_FRAME.assign(condition=column)).conditions == [3, None, "left", 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "absent"}, "no column is 'absent'.*no such file"),
        ({"inputs": "data.npz:short"}, "119 values"),
        ({"inputs": "data.npz:regrouped"}, "the trials of the states"),
        ({"conditions": "data.npz:short"}, "119 values"),
        ({"conditions": "reversed.csv:side"}, "same order"),
    ],
)
def test_mismatched_inputs_and_conditions_are_rejected(options, message):
    save_arrays(".npz", short=INPUTS[1:], regrouped=STATES.reshape(2, 60, 3))
    pd.DataFrame({"trial": [3, 2, 1, 0], "side": [1, 1, 2, 2]}).to_csv("reversed.csv", index=False)
    with pytest.raises(ValueError, match=message):
        read_frame(TRIAL_FRAME, **options)


def test_input_key_may_be_an_absolute_hdf5_path():
    path = save_arrays(".h5", **{"session/x": STATES, "session/u": INPUTS})
    recording = read_recording(f"{path}:/session/x", inputs="/session/u")
    assert_allclose(recording.inputs[:, 0], INPUTS)
