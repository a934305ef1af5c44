from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjax.readers.files import read_recording
from tests.readers.helpers import assert_trials_equal, save_arrays
from tests.readers.samples import INPUTS, LONG_STATES, LONG_TIME, RAGGED_TRIALS, STATES, TIME


def test_groups_and_compound_datasets():
    path = save_arrays(
        ".h5",
        **{
            f"trials/{i}/{k}": v
            for i, x in enumerate(RAGGED_TRIALS)
            for k, v in [("x", x), ("t", LONG_TIME[: len(x)])]
        },
    )
    recording = read_recording(f"{path}:/trials/*/x")
    assert_trials_equal(recording, RAGGED_TRIALS)
    assert recording.dt == 0.05
    records = np.array(
        list(zip(LONG_TIME, LONG_STATES, strict=True)), dtype=[("time", float), ("position", float, 3)]
    )
    for suffix in (".npy", ".h5"):
        recording = read_recording(save_arrays(suffix, x=records))
        assert_array_equal(recording.states, LONG_STATES)
        assert recording.dt == 0.05


def test_nwb_series_match_pynwb():
    pynwb = pytest.importorskip("pynwb")
    counts = np.rint(1000 * STATES).astype(np.int16)
    file = pynwb.NWBFile("a session", "an id", datetime(2024, 1, 1, tzinfo=UTC))
    scale = {"unit": "V", "conversion": 0.001, "offset": -2.0}
    file.add_acquisition(pynwb.TimeSeries(name="regular", data=counts, rate=50.0, **scale))
    file.add_acquisition(pynwb.TimeSeries(name="stamped", data=counts, timestamps=TIME, **scale))
    file.add_acquisition(pynwb.TimeSeries(name="wide", data=counts.T, rate=50.0, **scale))
    file.add_stimulus(pynwb.TimeSeries(name="light", data=INPUTS, unit="W", rate=50.0))
    probe = file.create_electrode_group("probe", "a probe", "M1", file.create_device("rig"))
    for _ in range(3):
        file.add_electrode(group=probe, location="M1")
    electrodes = file.create_electrode_table_region([0, 1, 2], "all")
    gains = {"conversion": 0.001, "offset": 1.0, "channel_conversion": [1.0, 2.0, 4.0]}
    lfp = pynwb.ecephys.ElectricalSeries(name="lfp", data=counts, electrodes=electrodes, rate=25.0, **gains)
    file.add_acquisition(lfp)
    with pynwb.NWBHDF5IO("data.nwb", "w") as io:
        io.write(file)
    for key, dt in [("regular", 0.02), ("stamped/data", 0.05), ("wide", 0.02), ("lfp", 0.04)]:
        recording = read_recording(f"data.nwb:acquisition/{key}")
        with pynwb.NWBHDF5IO("data.nwb") as io:
            assert_allclose(
                recording.states, io.read().acquisition[key.split("/")[0]].get_data_in_units(), atol=1e-6
            )
        assert recording.dt == dt
    assert_allclose(
        read_recording("data.nwb:*/regular/data", inputs="stimulus/presentation/light").inputs[:, 0], INPUTS
    )
    with pytest.raises(ValueError, match="time step"):
        read_recording("data.nwb:acquisition/lfp", inputs="stimulus/presentation/light")
