"""Lists the arrays of HDF5 files, which include NWB files and MATLAB files from v7.3 on."""

import math
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse

from conjax.readers.archive import Archive, ArchiveEntry
from conjax.readers.limits import check_byte_count, check_element_count
from conjax.readers.names import is_rate_name

# Attributes that MATLAB sets on the nodes of a v7.3 file.
_MATLAB_CLASS = "MATLAB_class"
_MATLAB_EMPTY = "MATLAB_empty"  # The dataset stores the shape of an empty array instead of values.
_MATLAB_OBJECT = "MATLAB_object_decode"
_MATLAB_SPARSE = "MATLAB_sparse"  # The group is a sparse matrix, and the value is its number of rows.


def list_hdf5_arrays(path: Path) -> Archive:
    """Returns the datasets of an HDF5 file by their paths, without reading their data.

    An attribute that is named like a sampling rate is listed too, as a member of the node that has it.
    External links are not followed.
    """
    archive: dict[str, ArchiveEntry] = {}
    with h5py.File(path, "r") as file:

        def visit_link(name: str, link: object) -> None:
            # MATLAB stores the contents of cells and objects under "#refs#" and "#subsystem#".
            if name.startswith("#") or isinstance(link, h5py.ExternalLink):
                return
            node = file.get(name or "/")
            if node is not None and _MATLAB_SPARSE not in node.parent.attrs:
                archive.update(_list_rate_attributes(name, node))
                archive.update(_list_array(path, name, node))

        visit_link("", None)
        file.visititems_links(visit_link)
    return archive


def _list_rate_attributes(name: str, node: h5py.HLObject) -> Archive:
    # NWB stores the rate of a series as an attribute of its starting time.
    owner_name = name.removesuffix("/starting_time")
    entries = {}
    for attribute in filter(is_rate_name, node.attrs):
        key = f"{owner_name}/{attribute}".lstrip("/")
        arrays = [np.asarray(node.attrs[attribute])]
        entries[key] = ArchiveEntry(shape=(), load=arrays.copy)
    return entries


def _list_array(path: Path, name: str, node: h5py.HLObject) -> Archive:
    """Returns the entry of `node` by its name, or no entry if it is a group, an object or empty."""
    shape = _get_shape(node)
    if shape is None or _MATLAB_EMPTY in node.attrs:
        return {}
    # MATLAB writes in column-major order, so HDF5 reports the axes of its arrays in reverse.
    is_transposed = path.suffix.lower() == ".mat" or _MATLAB_CLASS in node.attrs
    if is_transposed:
        shape = shape[::-1]
    load = partial(_load_node, path, name, is_transposed)
    return {name: ArchiveEntry(shape, load, has_cells=_has_cells(node), is_text=_is_text(node))}


def _load_node(path: Path, name: str, is_transposed: bool) -> list[np.ndarray]:
    with h5py.File(path, "r") as file:
        leaves = _flatten_cells(file[name])
        check_element_count(sum(math.prod(_get_shape(leaf) or ()) for leaf in leaves))
        arrays = []
        for leaf in leaves:
            arrays.extend(_read_leaf(leaf))
    if is_transposed:
        return [array.T for array in arrays]
    return arrays


def _flatten_cells(node: h5py.HLObject) -> list[h5py.HLObject]:
    """Returns the arrays in a possibly nested cell array, or `node` itself if it has no cells."""
    if _get_shape(node) is None:
        raise ValueError("a cell holds something other than an array of numbers")
    if not _has_cells(node):
        return [node]
    leaves = []
    for reference in node[...].flat:
        leaves.extend(_flatten_cells(node.file[reference]))
    return leaves


def _read_leaf(node: h5py.HLObject) -> list[np.ndarray]:
    """Reads a node without cells. A dataset of variable-length elements gives one array for each element."""
    if _MATLAB_EMPTY in node.attrs:
        return [np.zeros(0)]
    if _MATLAB_SPARSE in node.attrs:
        return [_read_sparse_matrix(node)]
    if node.external or node.is_virtual:  # HDF5 silently returns zeros for a missing virtual source.
        raise ValueError(f"{node.name} stores its data in other files; read those files instead")

    check_byte_count(node.nbytes)
    values = node[...]
    if _is_text(node) and values.dtype == np.uint16:  # MATLAB stores a character as its code.
        strings = ["".join(map(chr, codes)) for codes in values.T]
        return [np.array(strings)]
    if "neurodata_type" in node.parent.attrs and "conversion" in node.attrs:
        return [_convert_nwb_units(node, values)]
    if h5py.check_vlen_dtype(node.dtype) and not _is_text(node):
        return list(values.flat)
    return [values]


def _read_sparse_matrix(node: h5py.Group) -> np.ndarray:
    """Reads MATLAB's compressed sparse columns as rows, which transposes the matrix like a dense one."""
    values = np.asarray(node.get("data", []))
    indices = np.asarray(node.get("ir", []))
    index_pointers = np.asarray(node["jc"])
    matrix = scipy.sparse.csr_array((values, indices, index_pointers), shape=_get_shape(node))
    matrix.check_format()
    return matrix.toarray()


def _convert_nwb_units(node: h5py.Dataset, values: np.ndarray) -> np.ndarray:
    """Returns `values * conversion * channel_conversion + offset` as a (time, channels) array."""
    channel_gains = np.asarray(node.parent.get("channel_conversion", 1.0), float)
    gains = node.attrs["conversion"] * channel_gains
    samples = values.reshape(len(values), -1).astype(float)
    return samples * gains + node.attrs.get("offset", 0.0)


def _is_text(node: h5py.HLObject) -> bool:
    if isinstance(node, h5py.Dataset) and h5py.check_string_dtype(node.dtype):
        return True
    return node.attrs.get(_MATLAB_CLASS) in (b"char", "char")


def _has_cells(node: h5py.HLObject) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None


def _get_shape(node: h5py.HLObject) -> tuple[int, ...] | None:
    """Returns the shape in HDF5's axis order, or None if `node` is a group or a MATLAB object."""
    if _MATLAB_SPARSE in node.attrs:
        column_count = len(node["jc"]) - 1
        return column_count, int(node.attrs[_MATLAB_SPARSE])
    if _MATLAB_OBJECT in node.attrs:
        return None
    return getattr(node, "shape", None)
