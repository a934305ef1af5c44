from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from conjax.readers.files import read_recording
from tests.readers.helpers import assert_trials_equal, build_cell_array, save_arrays
from tests.readers.samples import LONG_STATES, LONG_TRIALS, RAGGED_TRIALS


@pytest.mark.parametrize("suffix", [".mat", ".v73.mat"])
def test_cell_arrays_and_structs(suffix):
    path = save_arrays(
        suffix,
        rows=build_cell_array(RAGGED_TRIALS),
        study={"Y": build_cell_array([trial.T for trial in RAGGED_TRIALS])},
    )
    for key in ("rows", "study.Y", "study/Y"):
        assert_trials_equal(read_recording(f"{path}:{key}"), RAGGED_TRIALS)
    grid = build_cell_array(LONG_TRIALS[:4]).reshape(2, 2, order="F")
    assert_trials_equal(read_recording(save_arrays(suffix, grid=grid)), LONG_TRIALS[:4])


def test_struct_arrays_sparse_matrices_and_text():
    runs = np.array([(trial, "label") for trial in RAGGED_TRIALS], dtype=[("x", object), ("name", object)])
    assert_trials_equal(read_recording(save_arrays(".mat", runs=runs, about="text")), RAGGED_TRIALS)
    sparse = np.where(LONG_STATES > 0.5, LONG_STATES, 0)
    assert_array_equal(read_recording(save_arrays(".mat", x=scipy.sparse.csc_array(sparse))).states, sparse)
    with pytest.raises(ValueError, match="other than an array of numbers"):
        read_recording(save_arrays(".mat", x=build_cell_array([LONG_STATES, "text"])))


def test_v73_file_written_by_matlab():
    path = Path(scipy.io.matlab.__file__).parent / "tests/data/testhdf5_7.4_GLNX86.mat"
    if not path.exists():
        pytest.skip("this SciPy ships without its test data")
    assert_allclose(read_recording(path, columns="all").states[:, 0], np.arange(9) * np.pi / 4)
