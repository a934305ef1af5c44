"""Functions that write test files in each supported format, to the working directory."""

from pathlib import Path

import h5py
import numpy as np
import scipy.io
from numpy.testing import assert_array_equal

from conjax.readers.files import read_recording

# The formats that hold several named arrays. ".v73.mat" selects MATLAB's HDF5 format.
SUFFIXES = [".npz", ".mat", ".v73.mat", ".h5"]


def save_arrays(suffix, **variables):
    """Writes `variables` in the format of `suffix`, and returns the path."""
    path = Path(f"data{suffix}")
    if suffix == ".npy":
        np.save(path, *variables.values())
    elif suffix == ".npz":
        np.savez_compressed(path, **variables)
    elif suffix == ".mat":
        scipy.io.savemat(path, variables, do_compression=True)
    elif suffix == ".v73.mat":
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                _write_matlab_node(file, name, value)
    else:
        with h5py.File(path, "w") as file:
            file.update(variables)
    return path


def _write_matlab_node(group, name, value):
    """Writes a value as MATLAB v7.3 does: with reversed axes, cells as references and structs as groups."""
    if isinstance(value, dict):
        matlab_class = "struct"
        node = group.create_group(name)
        for field, field_value in value.items():
            _write_matlab_node(node, field, field_value)
    elif np.asarray(value).dtype == object:
        matlab_class = "cell"
        cell_group = group.file.require_group("#refs#")
        references = []
        for row in value.T:
            nodes = [_write_matlab_node(cell_group, str(len(cell_group)), cell) for cell in row]
            references.append([cell_node.ref for cell_node in nodes])
        node = group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
    else:
        matlab_class = "double"
        node = group.create_dataset(name, data=np.atleast_2d(value).T)
    node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return node


def build_cell_array(elements):
    """Returns an object array of shape (len(elements), 1), which is written as a MATLAB cell array."""
    cell_array = np.empty((len(elements), 1), object)
    for index, element in enumerate(elements):
        cell_array[index, 0] = element
    return cell_array


def join_lines(*parts):
    """Joins lines and lists of lines, with a newline after each line."""
    lines = []
    for part in parts:
        lines.extend([part] if isinstance(part, str) else part)
    return "".join(f"{line}\n" for line in lines)


def read_text(content, **options):
    """Writes a string or bytes to data.csv, and reads it as a recording."""
    if isinstance(content, str):
        content = content.encode()
    Path("data.csv").write_bytes(content)
    return read_recording("data.csv", **options)


def read_frame(frame, **options):
    """Writes a data frame to data.csv without its index, and reads it as a recording."""
    return read_text(frame.to_csv(index=False), **options)


def assert_trials_equal(recording, expected_trials):
    assert len(recording.states) == len(expected_trials)
    for trial, expected_trial in zip(recording.states, expected_trials, strict=True):
        assert_array_equal(trial, expected_trial)
