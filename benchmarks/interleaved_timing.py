"""Times several implementations in alternation, so that a drift in the machine's speed affects all equally.

Each implementation runs in its own process, which isolates its peak memory and its compilation.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

ROUND_COUNT = 7
# In each round, a function is called repeatedly for at least this long.
_MEASUREMENT_SECONDS = 0.4
# The pause before a measurement, in which the previous implementation's idle threads stop spinning.
_PAUSE_SECONDS = 0.05
# Implementations compile concurrently only if each has this many cores, so that none slows another.
_CORES_PER_COMPILATION = 3


class Implementation(NamedTuple):
    """Something to time.

    Attributes:
        alternatives: Equivalent functions, of which the fastest is reported.
        metrics: Further measurements to report, by label.
        steps_per_call: The number of steps that one call of a function takes.
    """

    alternatives: Sequence[Callable[[], Any]]
    metrics: dict[str, float]
    steps_per_call: int = 1


# In a worker process, the implementation that it has built.
_worker_implementation: Implementation


def time_implementations(builders: dict[str, Callable[[], Implementation]]) -> dict[str, dict[str, float]]:
    """Builds each implementation in a new process, and times them in `ROUND_COUNT` rounds.

    Args:
        builders: For each name, a picklable function that builds the implementation.

    Returns:
        For each name, the median milliseconds per step under "ms", the implementation's own metrics, and the
        process's peak memory under "peak MB".
    """
    can_build_concurrently = (os.cpu_count() or 1) >= _CORES_PER_COMPILATION * len(builders)
    with contextlib.ExitStack() as exit_stack:
        workers = {name: exit_stack.enter_context(_create_worker()) for name in builders}
        builds = {}
        for name, build in builders.items():
            builds[name] = workers[name].submit(_build_and_warm_up, build)
            if not can_build_concurrently:
                builds[name].result()
        metrics = {name: future.result() for name, future in builds.items()}

        timings_by_round: dict[str, list[list[float]]] = {name: [] for name in builders}
        for _ in range(ROUND_COUNT):
            for name, worker in workers.items():
                timings_by_round[name].append(worker.submit(_time_alternatives).result())

        results = {}
        for name, worker in workers.items():
            timings_by_alternative = zip(*timings_by_round[name], strict=True)
            fastest_ms = min(statistics.median(timings) for timings in timings_by_alternative)
            peak_megabytes = worker.submit(_get_peak_megabytes).result()
            results[name] = {"ms": fastest_ms, **metrics[name], "peak MB": peak_megabytes}
    return results


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(*arguments)`, computed in a new process."""
    with _create_worker() as worker:
        return worker.submit(function, *arguments).result()


def measure_median_ms(function: Callable[[], Any]) -> float:
    """Returns the median duration of repeated calls of `function`, in milliseconds."""
    durations: list[float] = []
    while sum(durations) < _MEASUREMENT_SECONDS:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1e3 * statistics.median(durations)


def _create_worker() -> concurrent.futures.Executor:
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _build_and_warm_up(build: Callable[[], Implementation]) -> dict[str, float]:
    global _worker_implementation
    _worker_implementation = build()
    for function in _worker_implementation.alternatives:
        function()
    return _worker_implementation.metrics


def _time_alternatives() -> list[float]:
    time.sleep(_PAUSE_SECONDS)
    alternatives, _, steps_per_call = _worker_implementation
    return [measure_median_ms(function) / steps_per_call for function in alternatives]


def _get_peak_megabytes() -> float:
    # macOS reports bytes, and Linux kilobytes.
    units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_megabyte
