import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from conjax.readers.files import read_recording
from tests.readers.helpers import SUFFIXES, assert_trials_equal, read_frame, save_arrays
from tests.readers.samples import FRAME, INPUTS, LONG_TIME, LONG_TRIALS, STATES, TIME, TRIAL_FRAME, TRIALS

RISING_TEMPERATURE = 20 + 30 * (1 - np.exp(-TIME))


@pytest.mark.parametrize("name", ["Ts", "Th", "T_s", "Tmin", "Tout", "ts", "th", "temps", "t"])
@pytest.mark.parametrize("values", [20 + INPUTS, RISING_TEMPERATURE, 70 - RISING_TEMPERATURE, 25 + 0 * TIME])
def test_temperature_beside_a_time_column_is_a_state(name, values):
    recording = read_frame(FRAME.assign(**{name: values}, time=TIME))
    assert_allclose(recording.states, np.c_[STATES, values])
    assert (recording.dt, recording.origin) == (0.05, f"states: x, y, z, {name}; time: time")


def test_abbreviated_name_is_a_clock_only_if_its_values_increase():
    assert_allclose(
        read_frame(FRAME.assign(Ts=20 + INPUTS, Th=INPUTS)).states, np.c_[STATES, 20 + INPUTS, INPUTS]
    )
    assert read_frame(FRAME.assign(ts=TIME)).dt == 0.05
    assert read_recording(save_arrays(".mat", y=STATES, tout=TIME)).dt == 0.05
    assert_allclose(
        read_frame(FRAME.assign(Th=RISING_TEMPERATURE), time_column="none", columns="all").states[:, 3],
        RISING_TEMPERATURE,
    )
    with pytest.raises(ValueError, match="several arrays"):
        read_recording(save_arrays(".npz", y=STATES, Th=20 + INPUTS))
    with pytest.raises(ValueError, match="goes back"):
        read_frame(FRAME.assign(t=TIME).sample(frac=1, random_state=0))


def test_redundant_clocks_are_not_states():
    recording = read_frame(FRAME.assign(timestamp=1.7e9 + TIME // 1, t=TIME, frame=range(120), notes="fine"))
    assert_allclose(recording.states, STATES)
    assert recording.origin == "states: x, y, z; time: t; left out: timestamp, frame, notes"


@pytest.mark.parametrize("suffix", [".npy", *SUFFIXES])
def test_time_column_in_an_array_is_not_a_state(suffix):
    path = save_arrays(suffix, x=np.insert(LONG_TRIALS, 1, LONG_TIME, axis=2))
    with pytest.raises(ValueError, match="column 1 looks like time"):
        read_recording(path)
    recording = read_recording(path, time_column=1)
    assert_trials_equal(recording, LONG_TRIALS)
    assert recording.dt == 0.05


@pytest.mark.parametrize("start", [0, 50, 116])
@pytest.mark.parametrize("burst", [[1, 2, 3, 4], [0.1, 0.3, 0.4, 0.9], [1, 1, 1, 0], [0, 0, 0, 1]])
def test_nearly_silent_neuron_is_a_state(start, burst):
    counts = np.random.default_rng(0).poisson(1, (120, 19)).astype(float)
    counts[:, 7] = 0
    counts[start : start + 4, 7] = burst
    for stored in (counts, counts.reshape(4, 30, 19)):
        assert_allclose(read_recording(save_arrays(".npz", x=stored)).states, stored)


@pytest.mark.parametrize("labels", [[0, 1, 0, 1], [0.5, 1.5, 1.5, 0.25], ["left", "right", "up", "left"]])
def test_label_is_not_a_state(labels):
    column = np.repeat(labels, 30)
    for trials in (TRIAL_FRAME, FRAME.assign(t=np.tile(TIME[:30], 4))):
        for recording in (
            read_frame(trials.assign(target=column)),
            read_frame(trials.assign(a=column), conditions="a"),
        ):
            assert_allclose(recording.states, TRIALS)
            assert recording.conditions == labels
        with pytest.raises(ValueError, match=r"'angle'.*label.*conditions=angle"):
            read_frame(trials.assign(angle=column))
    assert (
        read_frame(TRIAL_FRAME.assign(target=column)).origin
        == "states: x, y, z; trials: trial; conditions: target"
    )
    with pytest.raises(ValueError, match=r"'condition'.*label.*trial_column=condition"):
        read_frame(FRAME.assign(t=TIME, condition=column))
    with pytest.raises(ValueError, match="changes within a trial"):
        read_frame(FRAME.assign(condition=column), conditions="condition")


def test_repetition_is_a_trial_and_a_varying_target_is_a_state():
    recording = read_frame(FRAME.assign(rep=np.repeat([1, 2, 1, 2], 30), condition=np.repeat([5, 6], 60)))
    assert_allclose(recording.states, TRIALS)
    assert recording.conditions == [5, 5, 6, 6]
    assert_allclose(read_frame(FRAME.assign(target=INPUTS)).states, np.c_[STATES, INPUTS])


def test_rounded_and_discrete_signals_are_not_labels():
    slow_signal = (20 + np.sin(np.arange(1200) / 150)).round(1)
    assert_allclose(
        read_frame(pd.DataFrame({"x": np.tile(INPUTS, 10), "Ts": slow_signal})).states[:, 1], slow_signal
    )
    bits = np.repeat([[1, -1], [1, 1], [-1, 1], [1, -1]], 30, axis=0)
    assert_allclose(read_recording(save_arrays(".npz", x=bits)).states, bits)
    assert_allclose(read_frame(FRAME.assign(rep=np.rint(20 * INPUTS))).states[:, 3], np.rint(20 * INPUTS))
    with pytest.raises(ValueError, match="label"):
        read_frame(FRAME.assign(condition=np.repeat([0] * 39 + [1], 3)))


@pytest.mark.parametrize("name", ["id", "channel", "neuron"])
@pytest.mark.parametrize("labels", [[1, 2, 3], ["x", "y", "z"]])
def test_long_format_table_is_not_read_as_trials(name, labels):
    long_data = FRAME.set_axis(labels, axis=1).assign(time=TIME).melt("time", var_name=name)
    for table in (long_data, long_data.sort_values("time", kind="stable")):
        with pytest.raises(ValueError, match=r"each.* a column"):
            read_frame(table)
        assert_allclose(read_frame(table, trial_column=name).states, STATES.T[..., None])


def test_state_with_a_single_value_is_rejected():
    with pytest.raises(ValueError, match=r"'gain'.*only one"):
        read_frame(FRAME.assign(gain=pd.Series([3.0])))
