"""Lists the arrays of MATLAB files. SciPy reads the versions before v7.3, which is HDF5."""

import math
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from conjax.readers.archive import Archive, ArchiveEntry
from conjax.readers.errors import prefix_errors
from conjax.readers.hdf5_files import list_hdf5_arrays
from conjax.readers.limits import check_byte_count, check_element_count

# In the Level 5 format, the file header ends in a byte-order mark. Each variable then starts with a tag,
# which holds a type code and a length in bytes.
_FILE_HEADER_BYTES = 128
_BYTE_ORDER_BY_MARK = {b"IM": "<", b"MI": ">"}
_TAG_BYTES = 8
_COMPRESSED_TYPE_CODE = 15
# Enough compressed data to contain the tag of the variable inside it.
_COMPRESSED_PREFIX_BYTES = 4096

# An array, a sparse matrix or None, as `scipy.io.loadmat` returns them.
MatlabValue = Any


def list_matlab_arrays(path: Path) -> Archive:
    """Returns the variables of a MATLAB file by name. The field of a struct is named `variable/field`.

    Raises:
        ValueError: If the file is truncated, is not a MATLAB file, or is too large when decompressed.
    """
    if h5py.is_hdf5(path):
        return list_hdf5_arrays(path)
    check_byte_count(_compute_decompressed_size(path))
    with prefix_errors("truncated, or not a MATLAB file"):
        variables = scipy.io.loadmat(path, spmatrix=False)

    archive: dict[str, ArchiveEntry] = {}
    for name, value in variables.items():
        if not name.startswith("__"):  # SciPy adds metadata such as __header__.
            archive.update(_generate_entries(name, value))
    return archive


def _compute_decompressed_size(path: Path) -> int:
    """Sums the sizes in the variables' tags, because SciPy decompresses a whole file without a limit."""
    file_size = path.stat().st_size
    decompressed_size = 0
    with path.open("rb") as file:
        byte_order = _BYTE_ORDER_BY_MARK.get(file.read(_FILE_HEADER_BYTES)[-2:])
        if byte_order is None:
            return file_size  # Version 4 has neither a byte-order mark nor compression.
        tag_format = f"{byte_order}II"

        while tag := file.read(_TAG_BYTES):
            type_code, byte_count = struct.unpack(tag_format, tag)
            variable_end = file.tell() + byte_count
            if variable_end > file_size or byte_count == 0:
                raise ValueError(f"truncated: the variable at byte {file.tell():,} is incomplete")
            if type_code == _COMPRESSED_TYPE_CODE:
                compressed_prefix = file.read(_COMPRESSED_PREFIX_BYTES)
                inner_tag = zlib.decompressobj().decompress(compressed_prefix, _TAG_BYTES)
                _, byte_count = struct.unpack(tag_format, inner_tag)
            decompressed_size += byte_count
            file.seek(variable_end)
    return max(decompressed_size, file_size)


def _generate_entries(name: str, value: MatlabValue) -> Iterator[tuple[str, ArchiveEntry]]:
    """Yields the arrays in a variable. The values of one field across a struct array become cells."""
    if value is None or isinstance(value, scipy.io.matlab.MatlabOpaque | scipy.io.matlab.MatlabFunction):
        return
    if _is_cell_array_of_structs(value):
        struct_array = np.concatenate([cell.ravel("F") for cell in value.ravel("F")])
        yield from _generate_entries(name, struct_array)
    elif value.dtype.names:
        for field in value.dtype.names:
            field_value = value[field].item() if value.size == 1 else value[field]
            yield from _generate_entries(f"{name}/{field}", field_value)
    else:
        dtype_kinds = {leaf.dtype.kind for leaf in _flatten_cells(value) if math.prod(leaf.shape)}
        # A value is omitted if it is empty, or if its cells are structs with different fields.
        if dtype_kinds - {"V"}:
            load = partial(_load_cells, value)
            is_text = dtype_kinds <= {"U", "S"}
            yield name, ArchiveEntry(value.shape, load, has_cells=value.dtype == object, is_text=is_text)


def _is_cell_array_of_structs(value: MatlabValue) -> bool:
    """Returns whether every cell of `value` is a struct with the same fields."""
    if value.dtype != object:
        return False
    distinct_field_names = {None if cell is None else cell.dtype.names for cell in value.flat}
    return len(distinct_field_names) == 1 and all(distinct_field_names)


def _load_cells(value: MatlabValue) -> list[np.ndarray]:
    leaves = _flatten_cells(value)
    check_element_count(sum(math.prod(leaf.shape) for leaf in leaves))
    return [leaf.toarray() if scipy.sparse.issparse(leaf) else leaf for leaf in leaves]


def _flatten_cells(value: MatlabValue) -> list[MatlabValue]:
    """Returns the arrays in a possibly nested cell array, in MATLAB's column-major order."""
    if value is None:
        return [np.zeros(0)]
    if value.dtype != object:
        return [value]
    leaves = []
    for cell in value.ravel("F"):
        leaves.extend(_flatten_cells(cell))
    return leaves
