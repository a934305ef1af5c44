"""An exclusive lock on a directory, which the operating system releases if its process is killed."""

import contextlib
from pathlib import Path

import filelock

LOCK_FILE = ".lock"
_SOFT_LOCK_FILE = ".in_use"


class DirectoryInUseError(ValueError):
    """Another process or thread holds the lock on a directory."""


def lock_directory(directory: Path) -> contextlib.AbstractContextManager[object]:
    """Acquires the lock on `directory` without blocking.

    Returns:
        A context manager that releases the lock on exit.

    Raises:
        DirectoryInUseError: If the lock is already held.
        OSError: If no lock file can be created in `directory`.
    """
    try:
        return filelock.FileLock(directory / LOCK_FILE, thread_local=False).acquire(blocking=False)
    except filelock.Timeout as error:
        raise DirectoryInUseError(f"the directory {directory} is in use by another process") from error
    except (OSError, NotImplementedError):
        # Many cluster file systems do not support `flock`. There, the existence of a file is the lock.
        marker = directory / _SOFT_LOCK_FILE

    try:
        return filelock.SoftFileLock(marker, thread_local=False).acquire(blocking=False)
    except filelock.Timeout as error:
        raise DirectoryInUseError(
            f"the directory {directory} is in use; if no process is using it, remove {marker}"
        ) from error
    except OSError as error:
        raise OSError(f"cannot lock the directory {directory}: {error}") from error


def is_locked(directory: Path) -> bool:
    """Returns whether the lock on `directory` is held. The test acquires a free lock for an instant."""
    try:
        with lock_directory(directory):
            return False
    except DirectoryInUseError:
        return True
