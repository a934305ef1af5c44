"""Resolves `path[:key]` to files, selects the reader for their format, and joins several files as trials."""

import dataclasses
import glob
import os
from collections.abc import Set
from functools import partial
from pathlib import Path

import numpy as np

from conjax.readers.archive import Archive, find_default_key, load_arrays, match_key
from conjax.readers.arrays import build_table, orient_text_table
from conjax.readers.errors import prefix_errors
from conjax.readers.labels import encode_labels
from conjax.readers.limits import MAX_TEXT_BYTES, check_byte_count, check_element_count, check_file
from conjax.readers.names import NamePattern, matches_name, sort_naturally
from conjax.readers.numpy_files import list_numpy_arrays
from conjax.readers.table import Column, Table
from conjax.readers.text import TextOptions, read_text_table

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
_NUMPY_SUFFIXES = (".npy", ".npz")
_MATLAB_SUFFIX = ".mat"
_NWB_SUFFIX = ".nwb"
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", _NWB_SUFFIX)
_SUPPORTED_SUFFIXES = (*_NUMPY_SUFFIXES, _MATLAB_SUFFIX, *_HDF5_SUFFIXES, *_TEXT_SUFFIXES)

# A file of labels is a table if its first line has one of these. A space may be part of a label.
_LABEL_FILE_DELIMITERS = frozenset(",;|\t")


@dataclasses.dataclass(frozen=True)
class FileSource:
    """One file, or all files that match a pattern, whose arrays or tables are then joined as trials.

    Attributes:
        paths: The files, sorted naturally.
        key: The arrays to read, or the columns of a text file. None if the caller gave no key.
        archive: The arrays that all of the files have. Empty for text files.
        text_options: How to parse these files, and any related ones, if they are text.
    """

    paths: list[Path]
    key: str | None
    archive: Archive
    text_options: TextOptions

    @property
    def is_text(self) -> bool:
        """Whether the files are delimited text."""
        return not self.archive

    def open_related(self, option: object) -> "FileSource":
        """Resolves an option such as `inputs` to arrays in the same files, or else to another `path[:key]`.

        Raises:
            ValueError: If it is neither.
        """
        spec = ",".join(map(str, option)) if isinstance(option, list | tuple) else str(option)
        if match_key(self.archive, spec):
            return dataclasses.replace(self, key=spec)
        return open_source(spec, self.text_options)

    def read_state_table(self, axes: str | None, trial_lengths: Set[int] = frozenset()) -> Table:
        """Reads the source as the table that holds the states.

        Args:
            axes: The order of the axes, as for `build_table`.
            trial_lengths: The distinct lengths of the trials, if a time array provides them.
        """
        if self.is_text:
            return self._read_text_files(axes)
        is_matlab = self.paths[0].suffix.lower() == _MATLAB_SUFFIX
        return self._build_table(self._load_arrays(), axes, trial_lengths, trials_may_be_last=is_matlab)

    def read_input_table(self, axes: str | None, state_table: Table) -> Table:
        """Reads the source as a table of inputs, whose axes are identified with the help of the states'.

        Args:
            axes: The order of the states' axes. It applies to arrays of inputs too, but not to text.
            state_table: The table of states, already divided into trials.

        Raises:
            ValueError: If both tables have a trial column, and these list different trials.
        """
        if self.is_text:
            input_table = self._read_text_files(axes=None)
        else:
            arrays = self._load_arrays()
            trial_lengths = set(state_table.trial_lengths)
            trial_count = state_table.trial_count
            if len(arrays) == 1 and arrays[0].ndim < 3 and trial_count > 1:
                axes = _infer_single_channel_axes(arrays[0].shape, axes, trial_lengths, trial_count)
            input_table = self._build_table(arrays, axes, trial_lengths, trials_may_be_last=False)
        _check_same_trial_order(input_table, state_table)
        return input_table

    def read_vectors(self, state_table: Table) -> list[Column]:
        """Reads the source as times or labels. A text file with one column needs no numbers and no header.

        Args:
            state_table: The table of states. A text table must list its trials in the same order.

        Returns:
            A column for each array or table column that the key names, with its stored length.
        """
        if not self.is_text:
            keys = (self.key or find_default_key(self.archive)).split(",")
            return [self._read_array_as_vector(key) for key in dict.fromkeys(keys)]

        text = self.paths[0].read_text(self.text_options.encoding)
        lines = [line.strip('" ') for line in text.splitlines()]
        if _LABEL_FILE_DELIMITERS.intersection(lines[0]):
            table = self._read_text_files(axes="time,channels")
            _check_same_trial_order(table, state_table)
            return table.select_columns(self.key or "condition")
        if lines[0] == self.key or matches_name(lines[0], NamePattern.CONDITION):
            lines = lines[1:]
        return [Column(np.array(lines), self.paths[0].name)]

    def _read_array_as_vector(self, key: str) -> Column:
        """Concatenates the flattened cells of an array. An empty cell is one missing value."""
        cells = [cell if cell.size else [np.nan] for cell in load_arrays(self.archive, key)]
        return Column(np.concatenate(cells, axis=None), key)

    def _load_arrays(self) -> list[np.ndarray]:
        return load_arrays(self.archive, self.key or find_default_key(self.archive))

    def _build_table(
        self, arrays: list[np.ndarray], axes: str | None, trial_lengths: Set[int], trials_may_be_last: bool
    ) -> Table:
        if self.paths[0].suffix.lower() == _NWB_SUFFIX:
            trial_lengths = set(arrays[0].shape[:1])  # NWB specifies that time is the first axis.
        return build_table(arrays, axes, trial_lengths, trials_may_be_last)

    def _read_text_files(self, axes: str | None) -> Table:
        if len(self.paths) == 1:
            return orient_text_table(read_text_table(self.paths[0], self.text_options), axes)
        tables = []
        for path in self.paths:
            with prefix_errors(path.name):
                table = read_text_table(path, self.text_options)
            tables.append(orient_text_table(table, axes))
        return _concatenate_tables(tables)


def split_spec(spec: str | os.PathLike[str]) -> tuple[list[Path], str | None]:
    """Splits `path[:key]`, in which both parts may contain colons, at the longest path that exists.

    Args:
        spec: A path or a glob pattern, optionally followed by a colon and a key.

    Returns:
        The matching files, sorted naturally, and the key, which is None if `spec` has none.

    Raises:
        ValueError: If no file matches, or if a match is empty or is not a regular file.
    """
    text = os.path.expanduser(os.fspath(spec))
    colon_indices = [index for index, character in enumerate(text) if character == ":"]
    for path_end in [len(text), *reversed(colon_indices)]:
        pattern = text[:path_end]
        names = [pattern] if os.path.exists(pattern) else glob.glob(pattern)
        if not names:
            continue
        paths = [Path(name) for name in sort_naturally(names)]
        for path in paths:
            check_file(path)
        key = text[path_end + 1 :]
        return paths, key or None
    raise ValueError("no such file")


def open_source(spec: str | os.PathLike[str], text_options: TextOptions) -> FileSource:
    """Finds the files of `path[:key]`, and lists their arrays.

    Args:
        spec: As for `split_spec`.
        text_options: How to parse text files.

    Raises:
        ValueError: If the files are missing, too large or of an unsupported format, or hold no arrays.
    """
    paths, key = split_spec(spec)
    if all(path.suffix.lower() in _TEXT_SUFFIXES for path in paths):
        check_byte_count(sum(path.stat().st_size for path in paths), MAX_TEXT_BYTES)
        return FileSource(paths, key, {}, text_options)

    archive = _merge_archives([_list_arrays(path) for path in paths])
    if not archive:
        raise ValueError("holds no numeric array; MATLAB tables and other objects are not read")
    return FileSource(paths, key, archive, text_options)


def _list_arrays(path: Path) -> Archive:
    # The MATLAB and HDF5 readers are imported on demand, because SciPy and h5py are slow to import.
    suffix = path.suffix.lower()
    if suffix in _NUMPY_SUFFIXES:
        return list_numpy_arrays(path)
    if suffix == _MATLAB_SUFFIX:
        from conjax.readers.matlab_files import list_matlab_arrays

        return list_matlab_arrays(path)
    if suffix in _HDF5_SUFFIXES:
        from conjax.readers.hdf5_files import list_hdf5_arrays

        return list_hdf5_arrays(path)
    raise ValueError(
        f"the file type {suffix!r} is not read; save the data as one of {', '.join(_SUPPORTED_SUFFIXES)}"
    )


def _merge_archives(archives: list[Archive]) -> Archive:
    """Returns the names that all `archives` have, each with an entry that loads it from every file."""

    def load_from_all_files(name: str) -> list[np.ndarray]:
        check_element_count(sum(archive[name].size for archive in archives))
        arrays = []
        for archive in archives:
            arrays.extend(archive[name].load())
        return arrays

    merged_archive = {}
    for name, entry in archives[0].items():
        if all(name in archive for archive in archives):
            merged_archive[name] = entry._replace(load=partial(load_from_all_files, name))
    return merged_archive


def _concatenate_tables(tables: list[Table]) -> Table:
    """Joins the tables of several files, keeping their trials separate."""
    names = [column.name for column in tables[0].columns]
    trial_lengths: list[int] = []
    for table in tables:
        if [column.name for column in table.columns] != names:
            raise ValueError("the files have different columns")
        trial_lengths.extend(table.trial_lengths)

    columns = []
    for position, name in enumerate(names):
        values = np.concatenate([table.columns[position].values for table in tables])
        columns.append(Column(values, name, position))
    lines = np.concatenate([table.lines for table in tables])
    return Table(columns, trial_lengths, lines)


def _infer_single_channel_axes(
    shape: tuple[int, ...], state_axes: str | None, trial_lengths: Set[int], trial_count: int
) -> str | None:
    """Returns the axis order of an input array that has a trial axis and no channel axis, or else None."""
    if state_axes and shape == (*trial_lengths, trial_count):
        return "time,trials"
    if shape == (trial_count, *trial_lengths):
        return "trials,time"
    return None


def _check_same_trial_order(table: Table, state_table: Table) -> None:
    """Raises ValueError if trial columns with the same name list different trials in the two tables."""
    columns = _get_trial_columns(table)
    state_columns = _get_trial_columns(state_table)
    for name in columns.keys() & state_columns.keys():
        _, labels = encode_labels(columns[name].values)
        _, state_labels = encode_labels(state_columns[name].values)
        if list(labels) != list(state_labels):
            raise ValueError(f"{columns[name]} must list the same trials as the states, in the same order")


def _get_trial_columns(table: Table) -> dict[str, Column]:
    return {column.name: column for column in table.columns if matches_name(column.name, NamePattern.TRIAL)}
