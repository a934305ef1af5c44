"""Runs many calls on a `concurrent.futures` executor: the user's own, or a pool of local processes."""

import contextlib
import itertools
import multiprocessing
import os
import platform
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from multiprocessing.connection import Connection
from numbers import Integral

_DEFAULT_EXECUTOR_WORKER_COUNT = 32
"""An executor does not expose its worker count, so it is given enough calls for a large one."""
_CALLS_PER_WORKER = 2
"""Each submitted call holds a copy of its data, so only one is queued behind each running call."""
_POLL_SECONDS = 1
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # A worker's memory grows with the data of its calls, which loky would otherwise treat as a leak.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12",
}
_GPU_MEMORY_VARIABLES = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
)
"""A user who sets any of these has chosen how JAX allocates GPU memory."""


class WorkerLostError(BrokenExecutor):
    """A worker or its scheduler ended before a task was complete."""


def disable_gpu_preallocation() -> bool:
    """Makes JAX allocate GPU memory on demand. By default, each process takes 75% of it.

    This takes effect only before JAX starts, and leaves a user's own memory settings unchanged.

    Returns:
        Whether the environment was changed.
    """
    if any(name in os.environ for name in _GPU_MEMORY_VARIABLES):
        return False
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return True


@contextlib.contextmanager
def share_gpu_memory() -> Iterator[None]:
    """Applies `disable_gpu_preallocation` to this process and its new children, and restores it on exit."""
    was_changed = disable_gpu_preallocation()
    try:
        yield
    finally:
        if was_changed:
            del os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]


def resolve_worker_count(workers: int, executor: Executor | None) -> int:
    """Validates the `workers` and `executor` arguments of a public function.

    Returns:
        `workers` if it is positive. For 0, the number of usable cores, or 32 with an `executor`.

    Raises:
        ValueError: If `workers` is not a non-negative integer, or `executor` is not an `Executor`.
    """
    import loky

    if not isinstance(workers, Integral) or workers < 0:
        raise ValueError(f"workers must be a positive integer, or 0 for every core, got {workers!r}")
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}; "
            "for Dask, pass client.get_executor()"
        )
    if workers:
        return int(workers)
    if executor is None:
        return loky.cpu_count()
    return _DEFAULT_EXECUTOR_WORKER_COUNT


@contextlib.contextmanager
def create_process_pool(worker_count: int) -> Iterator[Executor | None]:
    """Starts worker processes, which end on exit from the context or when this process is killed.

    The workers are new interpreters, so they neither import `__main__` nor inherit JAX's threads.

    Yields:
        The pool, or None if the calls should run in this process: if `worker_count` is 1, or this process
        is a daemon, which may not have children.
    """
    import loky

    if worker_count == 1 or multiprocessing.current_process().daemon:
        yield None
        return

    # Only this process holds the writer, so the workers read end-of-file when it ends for any reason.
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer:
        pool = loky.ProcessPoolExecutor(
            worker_count, env=_WORKER_ENVIRONMENT, initializer=_initialize_worker, initargs=(reader,)
        )
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pipe: Connection) -> None:
    def exit_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent_pipe.recv_bytes()
        os._exit(1)

    disable_gpu_preallocation()
    threading.Thread(target=exit_with_parent, daemon=True).start()


def iterate_completed_results[Result](
    calls: Iterable[Callable[[], Result]],
    executor: Executor | None,
    worker_count: int,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[Result]:
    """Executes `calls` with a bounded number in flight. Closing the generator cancels those not yet started.

    Args:
        calls: Functions without arguments. The iterable is consumed only as workers become available.
        executor: Where the calls run; None runs them in order in this thread.
        worker_count: The number of workers that `executor` is assumed to have.
        should_stop: Called at least once a second while waiting for `executor`. True ends the iteration.

    Yields:
        The result of each call, in the order of completion.

    Raises:
        WorkerLostError: If a worker process ends unexpectedly. A call's own exception is raised unchanged.
    """
    import loky

    if executor is None:
        for call in calls:
            yield call()
        return

    unsubmitted_calls = iter(calls)
    futures: set[Future[Result]] = set()
    try:
        while True:
            free_slot_count = _CALLS_PER_WORKER * worker_count - len(futures)
            for call in itertools.islice(unsubmitted_calls, free_slot_count):
                # The wrapper lets any executor serialize lambdas, and functions defined in a notebook.
                wrapped_call = loky.wrap_non_picklable_objects(call, keep_wrapper=False)
                futures.add(executor.submit(_execute_call, wrapped_call, _get_process_identity()))
            if not futures:
                return

            for future in wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done:
                result = future.result()
                futures.remove(future)
                yield result
            if should_stop():
                return
    except Exception as error:
        # Other calls may have completed meanwhile. Their results are delivered before the failure.
        for future in futures:
            if future.done() and not future.cancelled() and future.exception() is None:
                yield future.result()
        if isinstance(error, BrokenExecutor):
            raise WorkerLostError(
                "a worker process ended unexpectedly; "
                f"if it ran out of memory, use fewer than {worker_count} workers"
            ) from error
        raise
    finally:
        for future in futures:
            future.cancel()


def _get_process_identity() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _execute_call[Result](call: Callable[[], Result], submitter: tuple[str, int]) -> Result:
    if _get_process_identity() != submitter:  # The worker of a user's executor may share its GPU.
        disable_gpu_preallocation()
    return call()
