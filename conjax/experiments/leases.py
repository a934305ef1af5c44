"""Stops a study's tasks through the shared file system, since an executor cannot cancel a running task.

The process that runs a study holds a lease: a directory whose heartbeat file it touches periodically.
A task trains only while that file exists and keeps changing, and holds the lock on a subdirectory of the
lease until it has saved and released its runs. The holder can therefore stop its tasks on any host and wait
for them, and the tasks stop by themselves if the holder is killed.
"""

import contextlib
import dataclasses
import logging
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from conjax.storage.locks import is_locked, lock_directory

_POLL_SECONDS = 0.2
"""The interval of heartbeats and of tests for them, which bounds the delay of a stop request."""
_EXPIRY_POLL_COUNT = 600
"""A lease expires after this many polls without a heartbeat: 2 minutes, or twice NFS's attribute cache.

Polls are counted in place of seconds, so that neither clock skew nor a suspended host expires a lease.
"""
_PREFIX = ".lease-"
_HEARTBEAT_FILE = "heartbeat"
_FAILURE_FILE = "failed"


@dataclasses.dataclass(frozen=True)
class Lease:
    """The permission for tasks to train. It is only a path, so that any executor can serialize it."""

    directory: Path

    def renew(self) -> None:
        """Records a heartbeat, unless the lease has been revoked."""
        with contextlib.suppress(OSError):
            os.utime(self.directory / _HEARTBEAT_FILE)

    def revoke(self) -> None:
        """Asks every task to stop. Removing a file also succeeds on a full disk."""
        (self.directory / _HEARTBEAT_FILE).unlink(missing_ok=True)

    def is_revoked(self) -> bool:
        """Returns whether the holder has revoked or removed the lease."""
        return not (self.directory / _HEARTBEAT_FILE).exists()

    def has_failed_task(self) -> bool:
        """Returns whether a task has raised an exception, which its executor may not have delivered yet."""
        return any(self.directory.glob(f"task-*/{_FAILURE_FILE}"))

    def stop_tasks(self) -> None:
        """Revokes the lease, and blocks until every task has released its locks."""
        self.revoke()
        running = [task for task in self.directory.glob("task-*") if is_locked(task)]
        if running:
            logging.getLogger("conjax").warning(
                "waiting for %d running task(s) to save and release their locks in %s",
                len(running),
                self.directory,
            )
        for task in running:
            while is_locked(task):
                time.sleep(_POLL_SECONDS)

    def run_task(self, task_index: int, train: Callable[[threading.Event], bool]) -> bool:
        """Calls `train(stop)` on a worker, where `stop` is set once the lease is revoked or has expired.

        Returns:
            The result of `train`, or False if the lease was revoked before the task started.
        """
        task_directory = self.directory / f"task-{task_index}"
        try:
            task_directory.mkdir(exist_ok=True)
            lock = lock_directory(task_directory)
        except (OSError, ValueError):
            if self.is_revoked():  # The holder is testing the lock, or has removed the directory.
                return False
            raise

        stop = threading.Event()
        with lock, _poll_in_background(_HeartbeatMonitor(self.directory / _HEARTBEAT_FILE, stop).poll):
            # This test follows the lock, so that `stop_tasks` waits for every task that passes it.
            if self.is_revoked():
                return False
            try:
                return train(stop)
            except Exception:
                with contextlib.suppress(OSError):
                    (task_directory / _FAILURE_FILE).touch()
                raise


@contextlib.contextmanager
def hold_lease(study_directory: Path) -> Iterator[Lease]:
    """Creates a lease and renews it. On exit, stops its tasks and waits for them.

    The caller must hold the lock on `study_directory`. Any other lease there then belongs to a killed
    process, and its tasks are stopped first.
    """
    for directory in study_directory.glob(f"{_PREFIX}*"):
        Lease(directory).stop_tasks()
        shutil.rmtree(directory, ignore_errors=True)

    lease = Lease(study_directory / f"{_PREFIX}{uuid.uuid4().hex}")
    lease.directory.mkdir()
    (lease.directory / _HEARTBEAT_FILE).touch()
    try:
        with _poll_in_background(lease.renew):
            yield lease
    except KeyboardInterrupt:
        # A second Ctrl-C ends the wait. The directory remains, so that the next command waits instead.
        lease.revoke()
        raise
    except Exception:
        lease.stop_tasks()
        shutil.rmtree(lease.directory, ignore_errors=True)
        raise
    lease.stop_tasks()
    shutil.rmtree(lease.directory, ignore_errors=True)


@dataclasses.dataclass
class _HeartbeatMonitor:
    """Sets `stop` when the file at `path` is removed, or has not changed for `_EXPIRY_POLL_COUNT` polls."""

    path: Path
    stop: threading.Event
    modified_ns: int = 0
    unchanged_count: int = 0

    def poll(self) -> None:
        self.unchanged_count += 1
        try:
            # Unlike `stat`, opening a file bypasses the attribute cache of NFS.
            with open(self.path, "rb") as file:
                modified_ns = os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:
            self.stop.set()
            return
        except OSError:  # A transient fault counts as one missed heartbeat.
            modified_ns = self.modified_ns

        if modified_ns != self.modified_ns:
            self.modified_ns = modified_ns
            self.unchanged_count = 0
        if self.unchanged_count >= _EXPIRY_POLL_COUNT:
            self.stop.set()


@contextlib.contextmanager
def _poll_in_background(poll: Callable[[], None]) -> Iterator[None]:
    finished = threading.Event()

    def poll_until_finished() -> None:
        while not finished.wait(_POLL_SECONDS):
            poll()

    threading.Thread(target=poll_until_finished, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
