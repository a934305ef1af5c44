"""Where a command's tasks run: on local workers, or on a Dask cluster."""

import argparse
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from typing import TYPE_CHECKING

from conjax.workers import WorkerLostError, disable_gpu_preallocation

if TYPE_CHECKING:
    from distributed import Client

_CONNECTION_TIMEOUT_SECONDS = 10
_WORKER_POLL_SECONDS = 2


def add_worker_arguments(parser: argparse.ArgumentParser, task_name: str) -> None:
    """Adds `--workers` and `--scheduler`. `task_name` is the plural noun that their help text uses."""
    parser.add_argument(
        "--workers",
        type=int,
        default=0,
        metavar="N",
        help=f"the number of {task_name} to compute in parallel (default: one for each core)",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help=f"compute the {task_name} on a Dask cluster")


@contextlib.contextmanager
def connect_to_cluster(
    address: str | None, initialize_worker: Callable[[], None] | None = None
) -> Iterator[Executor | None]:
    """Connects to a Dask scheduler.

    Args:
        address: The scheduler's address, or None to use no cluster.
        initialize_worker: Called once on each worker, including those that join later.

    Yields:
        The cluster's executor, or None without an `address`.

    Raises:
        ValueError: If Dask is not installed.
        WorkerLostError: If the scheduler abandons or cancels a task.
    """
    if not address:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install distributed") from error

    def set_up_worker() -> None:
        disable_gpu_preallocation()
        if initialize_worker is not None:
            initialize_worker()

    with Client(address, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False) as client:
        client.register_worker_callbacks(set_up_worker)
        # The tasks are submitted even if there is no worker, since an adaptive cluster scales on demand.
        disconnecting = threading.Event()
        monitor = threading.Thread(
            target=_report_missing_workers, args=(client, address, disconnecting), daemon=True
        )
        monitor.start()
        try:
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise WorkerLostError(f"each worker at {address} that ran one task was terminated") from error
        except CancelledError as error:
            raise WorkerLostError(f"the scheduler at {address} cancelled a task, or has stopped") from error
        finally:
            disconnecting.set()
            monitor.join(_CONNECTION_TIMEOUT_SECONDS)


def _report_missing_workers(client: "Client", address: str, disconnecting: threading.Event) -> None:
    """Prints a message each time that the cluster's worker count falls to zero, and if it starts at zero."""
    had_workers = True
    # A lost connection is reported by the tasks, which Dask cancels.
    with contextlib.suppress(Exception):
        while not disconnecting.is_set():
            has_workers = bool(client.nthreads())
            if had_workers and not has_workers:
                print(f"The scheduler at {address} has no workers; waiting for one to join.", file=sys.stderr)
            had_workers = has_workers
            disconnecting.wait(_WORKER_POLL_SECONDS)
