"""Looks up arrays by key in a file of named arrays, and finds the times or the rate stored beside them."""

import math
import posixpath
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from conjax.readers.errors import format_names
from conjax.readers.limits import check_element_count
from conjax.readers.names import is_possible_time_name, is_rate_name, is_unambiguous_time_name, sort_naturally
from conjax.readers.table import Column

# An array with an ambiguous name, such as Ts, is time if more than this fraction of its steps is positive.
# The margin allows for a reset at each new trial.
_MIN_INCREASING_FRACTION = 0.9


class ArchiveEntry(NamedTuple):
    """A named item of a file, whose data has not been read yet.

    Attributes:
        shape: The shape of the array, or of the cell array.
        load: Reads the data. It returns one array, or one for each cell.
        has_cells: Whether the item is a cell array, whose elements are arrays.
        is_text: Whether the item holds strings.
    """

    shape: tuple[int, ...]
    load: Callable[[], list[np.ndarray]]
    has_cells: bool = False
    is_text: bool = False

    @property
    def size(self) -> int:
        """The number of elements, or of cells."""
        return math.prod(self.shape)


# The items of a file by name. A slash separates the name of a group or a struct from that of its member.
Archive = Mapping[str, ArchiveEntry]


def find_default_key(archive: Archive, excluded_names: Collection[str] = ()) -> str:
    """Returns the name of the only array that can hold the data, for a caller who gave no key.

    Args:
        archive: The items of the file.
        excluded_names: Arrays that have another role, such as the inputs.

    Raises:
        ValueError: If the file has no such array, or several.
    """
    array_names = [name for name, entry in archive.items() if entry.size > 1 or entry.has_cells]
    if not array_names:
        raise _build_key_error("holds no numeric array", archive, array_names)

    candidates = []
    for name in array_names:
        if name not in excluded_names and not archive[name].is_text and not _is_time_array(archive, name):
            candidates.append(name)
    if not candidates:
        candidates = array_names
    if len(candidates) > 1:
        raise _build_key_error("holds several arrays", archive, array_names)
    return candidates[0]


def match_key(archive: Archive, key: str) -> list[str]:
    """Returns the names of the arrays that `key` refers to, which may be none.

    Args:
        archive: The items of the file.
        key: A name, a glob pattern, or a comma-separated list of those. A point may replace a slash, and an
            NWB series may be named by its group. The matches of a pattern are sorted naturally.
    """
    spellings = (key, key.strip("/ "), key.replace(".", "/"), key.strip("/") + "/data")
    for spelling in spellings:
        if spelling in archive:
            return [spelling]
        names = [name for name in archive if fnmatchcase(name, spelling)]
        if names:
            return sort_naturally(names)

    names = []
    if "," in key:
        for part in key.split(","):
            names.extend(match_key(archive, part))
    return names


def load_arrays(archive: Archive, key: str) -> list[np.ndarray]:
    """Loads the arrays that `key` refers to.

    Args:
        archive: The items of the file.
        key: An array (`name`), trials (`trial_*`), or vectors to join as channels (`x,y,z`).

    Returns:
        One array for each match and each cell. Joined channels are the fields of a structured array.

    Raises:
        ValueError: If nothing matches, the arrays are too large, or the channels differ in length.
    """
    names = match_key(archive, key)
    if not names:
        group_members = match_key(archive, f"{key}/*")
        raise _build_key_error(f"no array is named {key!r}", archive, group_members or archive)
    check_element_count(sum(archive[name].size for name in names))
    if "," in key and key not in archive:
        return _load_channels(archive, key)

    arrays = []
    for name in names:
        arrays.extend(archive[name].load())
    return arrays


def _load_channels(archive: Archive, key: str) -> list[np.ndarray]:
    """Loads the vectors `x,y,z` as a structured array for each trial, with a field for each vector."""
    channel_keys = key.split(",")
    channels = []
    for channel_key in channel_keys:
        channels.append([array.squeeze() for array in load_arrays(archive, channel_key)])

    distinct_shapes = {tuple(map(np.shape, trials)) for trials in channels}
    if len(distinct_shapes) > 1 or channels[0][0].ndim != 1:
        raise ValueError(f"{key} must be vectors of one length to be joined as channels")
    fields = [(name.strip(), trials[0].dtype) for name, trials in zip(channel_keys, channels, strict=True)]
    return [np.rec.fromarrays(vectors, dtype=fields) for vectors in zip(*channels, strict=True)]


def find_time_keys(archive: Archive, key: str) -> list[str]:
    """Returns the keys of the time arrays in the same group as the arrays that `key` refers to.

    If `key` matches arrays in several groups, as `trials/*/x` does, the result is a pattern too.
    """
    data_names = match_key(archive, key) or [key]
    first_group = posixpath.dirname(data_names[0])
    key_group = first_group
    if any(posixpath.dirname(name) != first_group for name in data_names):
        key_group = posixpath.dirname(key)

    time_keys = []
    for name in archive:
        is_sibling = posixpath.dirname(name) == first_group and name not in data_names
        if is_sibling and _is_time_array(archive, name):
            time_keys.append(posixpath.join(key_group, posixpath.basename(name)))
    return time_keys


def find_rate_columns(archive: Archive, groups: Collection[str]) -> list[Column]:
    """Finds the scalars that are named like a sampling rate or a sampling period.

    Args:
        archive: The items of the file.
        groups: The groups to search. An array is the group of its HDF5 attributes. If they have no such
            scalar, their parents are searched, up to the root.

    Returns:
        A column for each scalar, with one value for each cell or file.
    """
    scalars = []
    for name, entry in archive.items():
        if posixpath.dirname(name) not in groups or not is_rate_name(posixpath.basename(name)):
            continue
        if entry.size == 1 or entry.has_cells:
            cells = entry.load()
            if all(cell.size == 1 for cell in cells):
                scalars.append(Column(np.ravel(cells), name))

    if len(scalars) > 1:
        # The name "rate" may also be a parameter of the system, so any other name takes precedence.
        scalars = [column for column in scalars if column.name != "rate"]
    rate_columns = [column for column in scalars if column.is_numeric]
    is_root = not any(groups)
    if rate_columns or is_root:
        return rate_columns
    return find_rate_columns(archive, {posixpath.dirname(group) for group in groups})


def _is_time_array(archive: Archive, name: str) -> bool:
    entry = archive[name]
    base_name = posixpath.basename(name)
    min_size = 1 if entry.has_cells else 2
    if entry.is_text or entry.size < min_size or not is_possible_time_name(base_name):
        return False
    if is_unambiguous_time_name(base_name):
        return True
    return all(np.mean(np.diff(times.ravel()) > 0) > _MIN_INCREASING_FRACTION for times in entry.load())


def _build_key_error(problem: str, archive: Archive, names: Collection[str]) -> ValueError:
    """Builds an error that lists the arrays `names` with their shapes, and shows how to select one."""
    contents = format_names(f"{name} {archive[name].shape}" for name in names) or "no supported array"
    return ValueError(f"{problem}; it has {contents}. Select as FILE:NAME, FILE:trial_* or FILE:x,y,z")
