"""Lists the arrays of .npy and .npz files. Sizes are checked from the headers, before any data is read."""

import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from conjax.readers.archive import Archive, ArchiveEntry
from conjax.readers.errors import prefix_errors
from conjax.readers.limits import check_byte_count


def list_numpy_arrays(path: Path) -> Archive:
    """Returns the arrays of a .npz file by name, or the array of a .npy file under the name "array".

    Raises:
        ValueError: If an array's header is invalid.
    """
    if path.suffix.lower() == ".npy":
        return {"array": _create_entry(lambda: path.open("rb"), path.stat().st_size)}

    zip_file = zipfile.ZipFile(path)  # It is closed when the last entry that refers to it is deleted.
    archive = {}
    for member in zip_file.infolist():
        if member.filename.endswith(".npy"):
            name = member.filename.removesuffix(".npy")
            archive[name] = _create_entry(partial(zip_file.open, member), member.file_size)
    return archive


def _create_entry(open_stream: Callable[[], IO[bytes]], stream_byte_count: int) -> ArchiveEntry:
    """Reads the header of one array in the NPY format."""
    with open_stream() as stream, prefix_errors("truncated, or not a NumPy array"):
        if npy_format.read_magic(stream) == (1, 0):
            shape, _, dtype = npy_format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = npy_format.read_array_header_2_0(stream)
        data_byte_count = stream_byte_count - stream.tell()
    element_count = math.prod(shape)
    expected_byte_count = element_count * dtype.itemsize

    def load_array() -> list[np.ndarray]:
        if dtype.hasobject:
            raise ValueError(
                "pickled objects are never loaded; save ragged trials as np.savez(FILE, *trials)"
            )
        check_byte_count(expected_byte_count)
        if data_byte_count != expected_byte_count:
            raise ValueError(
                f"truncated, or several arrays in one file: {data_byte_count:,} bytes of data, "
                f"expected {expected_byte_count:,}"
            )
        with open_stream() as stream:
            return [npy_format.read_array(stream, allow_pickle=False)]

    has_cells = dtype.hasobject and element_count > 1
    return ArchiveEntry(shape, load_array, has_cells=has_cells, is_text=dtype.kind in "US")
