import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conjax.readers.files import read_recording
from tests.readers.helpers import SUFFIXES, assert_trials_equal, save_arrays
from tests.readers.samples import LONG_STATES, LONG_TIME, LONG_TRIALS, STATES, TIME, TRIALS


@pytest.mark.parametrize("suffix", [".npy", *SUFFIXES])
def test_single_array_needs_no_key(suffix):
    assert_array_equal(read_recording(save_arrays(suffix, x=LONG_STATES)).states, LONG_STATES)
    assert_array_equal(read_recording(save_arrays(suffix, x=LONG_STATES[:, 0])).states, LONG_STATES[:, :1])
    assert_trials_equal(read_recording(save_arrays(suffix, x=LONG_TRIALS), stride=3), LONG_TRIALS[:, ::3])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_keys_select_arrays_trials_and_channels(suffix):
    path = save_arrays(
        suffix,
        u=LONG_STATES[:, 0],
        v=LONG_STATES[:, 1],
        dt=0.5,
        **{f"run{i}": LONG_TRIALS[i] for i in range(12)},
    )
    assert_trials_equal(read_recording(f"{path}:run*"), LONG_TRIALS)
    joined = read_recording(f"{path}:v,u", stride=2)
    assert_array_equal(joined.states, LONG_STATES[::2, [1, 0]])
    assert joined.dt == 1.0
    for spec, message in [(path, "several arrays"), (f"{path}:w", "no array is named 'w'.*run0")]:
        with pytest.raises(ValueError, match=message):
            read_recording(spec)
    with pytest.raises(ValueError, match="vectors of one length"):
        read_recording(f"{path}:u,run0")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_time_array_determines_dt_and_axis_order(suffix):
    noise = np.random.default_rng(0).normal(size=(300, 200))
    recording = read_recording(save_arrays(suffix, t=LONG_TIME, y=noise))
    assert_array_equal(recording.states, noise.T)
    assert recording.dt == 0.05
    for columns in ("299:", -1):
        assert_array_equal(
            read_recording(save_arrays(suffix, t=LONG_TIME, y=noise), columns=columns).states, noise[-1:].T
        )
    with pytest.raises(ValueError, match="'t' is unevenly"):
        read_recording(save_arrays(suffix, t=LONG_TIME**2, y=LONG_STATES))


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_stored_rate_determines_dt(suffix):
    for name, value in [("fs", 50), ("Fs", 50.0), ("sampling_rate", 50), ("Ts", 0.02), ("dt", 0.02)]:
        recording = read_recording(save_arrays(suffix, x=STATES, **{name: value}), stride=2)
        assert (recording.dt, recording.origin) == (0.04, f"states: every column; rate: {name}")
    assert read_recording(save_arrays(suffix, x=STATES, dt=0.02, rate=0.3)).dt == 0.02
    assert read_recording(save_arrays(suffix, x=TRIALS, t=TIME.reshape(4, 30))).dt == 0.05
    assert read_recording(save_arrays(suffix, x=STATES, fs=50, t=TIME)).dt == 0.05
    with pytest.raises(ValueError, match=r"disagree.*time_column"):
        read_recording(save_arrays(suffix, x=STATES, fs=50, dt=0.001))
    assert read_recording(f"data{suffix}", time_column="fs").dt == 0.02


def test_rate_is_found_in_a_parent_group_or_an_attribute():
    assert read_recording(save_arrays(".mat", run={"y": STATES}, Fs=50)).dt == 0.02
    assert read_recording(save_arrays(".mat", run={"y": STATES, "Fs": 10}, Fs=50)).dt == 0.1
    for owner in ("/", "run", "run/y"):
        with h5py.File(save_arrays(".h5", **{"run/y": STATES}), "a") as file:
            file[owner].attrs["fs"] = 50
        assert read_recording("data.h5").dt == 0.02
