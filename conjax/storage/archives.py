"""An .npz file of plain arrays, whose array "header" is JSON that names its format and version."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from conjax.storage.files import open_atomic_write, require_local_path

# Far above any file that conjax writes. It keeps a compressed archive from exhausting the memory.
MAX_UNPACKED_BYTES = 2**28
# What NumPy, zipfile and the caller's decoding raise for a damaged file.
_DAMAGED_FILE_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
)


def write_archive(path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Writes an archive atomically, and creates its parent directories.

    Args:
        path: The file to write. No suffix is added.
        header: JSON values, which include "format" and "version".
        arrays: The arrays by key.
    """
    path = require_local_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic_write(path) as file:
        np.savez(file, header=json.dumps(header), **arrays)


@contextlib.contextmanager
def open_archive(
    path: str | os.PathLike[str], format_name: str, max_version: int, description: str
) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """Opens an archive without unpickling anything.

    Args:
        path: The file to read.
        format_name: The required value of the header's "format".
        max_version: The latest "version" that the caller can read.
        description: The kind of content, for error messages, such as "an alignment".

    Yields:
        The header, and the arrays by key.

    Raises:
        ValueError: If the file is unreadable, damaged, or of another format or version. Errors from decoding
            it in the body of the `with` statement are reported in the same way.
    """
    try:
        path = require_local_path(path)
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to {unpacked_bytes:,} bytes, more than {MAX_UNPACKED_BYTES:,}")

        with np.load(path, allow_pickle=False) as arrays:
            header = dict(json.loads(arrays["header"].item()))
            if header["format"] != format_name:
                raise ValueError(f"its format is {header['format']!r}, not {format_name!r}")
            if not 1 <= header["version"] <= max_version:
                raise ValueError(
                    f"it has version {header['version']}, but this conjax reads up to {max_version}; "
                    "upgrade conjax"
                )
            yield header, arrays
    except _DAMAGED_FILE_ERRORS as error:
        raise ValueError(f"cannot open {path} as {description}: {error}") from error
