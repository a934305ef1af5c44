import subprocess
import sys

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from conjax.readers.files import read_recording
from conjax.trials import convert_to_trials
from tests.conftest import ROOT
from tests.readers.helpers import SUFFIXES, assert_trials_equal, save_arrays
from tests.readers.samples import LONG_STATES, NOISE

PENDULUM_PATH = ROOT.parent / "shared/data/pendulum/SinglePendulumDataForParameterEstimation.mat"
REACHING_PATH = ROOT.parent / "shared/data/reaching/session_a.npz"


def test_paths_with_colons_and_invalid_options(tmp_path):
    path = save_arrays(".npz", **{"a:b": LONG_STATES, "c": NOISE}).rename(tmp_path / "12:30.npz")
    assert_array_equal(read_recording(f"{path}:a:b", columns=[2]).states, LONG_STATES[:, 2:])
    for options, message in [
        ({"stride": 0}, "stride"),
        ({"stride": 500}, "two time steps"),
        ({"columns": "7"}, "no column"),
        ({"axes": "time"}, "each axis"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_recording(f"{path}:a:b", **options)
    for spec, message in [
        (tmp_path / "absent.npy", "no such file"),
        (tmp_path, "not a regular file"),
        (path.rename(tmp_path / "x.pkl"), "is not read"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_recording(spec)


@pytest.mark.parametrize("suffix", [".npy", *SUFFIXES])
def test_corrupt_file_is_rejected_with_its_name(suffix):
    path = save_arrays(suffix, x=LONG_STATES)
    complete_content = path.read_bytes()
    for content in (
        b"",
        b"only text\n" * 30,
        complete_content[:5],
        complete_content[:130],
        complete_content[: len(complete_content) // 2],
        complete_content[:-1],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name}: .*(empty|truncated)"):
            read_recording(path)


def test_reading_does_not_import_jax():
    code = "import sys, conjax.readers.files; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


@pytest.mark.skipif(not PENDULUM_PATH.exists(), reason="needs the shared pendulum data")
def test_pendulum_file_needs_no_options():
    variables = scipy.io.loadmat(PENDULUM_PATH)
    for key, options in [
        ("Y_id", {}),
        ("Y_vad", {"channels_first": True}),
        ("Y_id", {"time_column": "Time_id"}),
    ]:
        recording = read_recording(f"{PENDULUM_PATH}:{key}", stride=20, **options)
        assert_trials_equal(recording, [cell.T[::20] for cell in variables[key].ravel()])
        assert recording.dt == pytest.approx(0.02)


@pytest.mark.skipif(not REACHING_PATH.exists(), reason="needs the shared reaching data")
def test_reaching_session_is_read_with_conditions_and_inputs():
    stored = np.load(REACHING_PATH)
    recording = read_recording(f"{REACHING_PATH}:rates", conditions="direction", inputs="velocity")
    assert_allclose(convert_to_trials(recording.states), stored["rates"])
    assert_allclose(recording.inputs, stored["velocity"])
    assert recording.conditions == stored["direction"].tolist()
