"""Local paths, atomic writes and JSON files."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

MANIFEST_FILE = "config.json"
"""The name of the file that identifies a directory as a run or a study."""

# A scheme has at least two characters, so that a Windows drive letter does not match.
_URL_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


def require_local_path(path: str | os.PathLike[str]) -> Path:
    """Returns `path` as a `Path`, with `~` expanded.

    Raises:
        ValueError: If `path` is a URL, which `Path` would read as a directory named after its scheme.
    """
    if _URL_PATTERN.match(os.fspath(path)):
        raise ValueError(
            f"{path} is a URL, and conjax supports only local paths; mount the bucket, or copy the files"
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def open_atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` once the body has completed.

    After a failure or a kill, `path` holds either its previous content or all of the new content.

    Yields:
        The temporary file, open for binary writing.

    Raises:
        OSError: If the write fails. The message names `path`.
    """
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(temporary_path, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Writes `to_json_compatible(content)` to `path` atomically."""
    text = json.dumps(to_json_compatible(content), indent=1)
    with open_atomic_write(path) as file:
        file.write(text.encode() + b"\n")


def read_json(path: Path) -> Any:
    """Returns the content of a JSON file.

    Raises:
        ValueError: If the file is not valid JSON. The message names `path`.
    """
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def to_json_compatible(content: Any) -> Any:
    """Converts nested mappings, sequences and arrays to strict JSON values.

    Returns:
        `content` with each array and tuple as a list, and each NaN or infinite number as None.
    """
    if isinstance(content, Mapping):
        return {name: to_json_compatible(value) for name, value in content.items()}
    if isinstance(content, list | tuple):
        return [to_json_compatible(value) for value in content]
    if hasattr(content, "shape"):
        return to_json_compatible(np.asarray(content).tolist())
    if isinstance(content, float) and not math.isfinite(content):
        return None
    return content
