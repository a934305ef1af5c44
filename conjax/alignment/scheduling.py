"""Distributes the pairs of a population over workers, so that each system is prepared only once."""

import functools
import gc
from collections.abc import Generator, Iterable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from conjax.alignment.api import build_alignment
from conjax.alignment.comparison import compare_recordings
from conjax.alignment.options import AlignmentOptions
from conjax.alignment.preparation import SystemPreparer
from conjax.alignment.result import Alignment
from conjax.alignment.scoring.synchronization import compute_synchronization_error
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.blas import limit_blas_threads
from conjax.workers import iterate_completed_results

IndexPair = tuple[int, int]
"""The indices (i, j) of two systems, with i < j."""

# A job is a square tile of the matrix of pairs. A larger tile sends each system less often, and this many
# jobs for each worker keep all of them busy until the end.
_MAX_TILE_SIZE = 10
_JOBS_PER_WORKER = 3


class _JobResult(NamedTuple):
    alignments: dict[IndexPair, Alignment]
    preparers: dict[int, SystemPreparer]


def iterate_alignments(
    preparers: list[SystemPreparer],
    pairs: list[IndexPair],
    options: AlignmentOptions,
    executor: Executor | None,
    worker_count: int,
) -> Generator[dict[IndexPair, Alignment]]:
    """Aligns pairs of systems in two phases.

    First each system is compared with one other, and returns from its worker with its cached measurements.
    The remaining pairs then go out in tiles.

    Args:
        preparers: The systems. Each entry is replaced by its prepared copy, so that its states can be freed.
        pairs: The indices (i, j) of the pairs to align.
        options: The options of every comparison.
        executor: Runs the jobs, or None to run them in this thread.
        worker_count: The number of jobs that run at a time.

    Yields:
        The alignments of each job, as it completes.
    """

    def run_jobs(jobs: list[list[IndexPair]], *, is_first_phase: bool) -> Generator[_JobResult]:
        calls = (
            functools.partial(_run_job, _select_preparers(preparers, job), job, options, is_first_phase)
            for job in jobs
        )
        return iterate_completed_results(calls, executor, worker_count)

    first_pairs = _select_disjoint_pairs(pairs)
    for result in run_jobs([[pair] for pair in first_pairs], is_first_phase=True):
        for index, preparer in result.preparers.items():
            preparers[index] = preparer
        yield result.alignments

    tile_size = 1
    if executor is not None:
        tile_size = int(np.clip(np.sqrt(len(pairs) / (_JOBS_PER_WORKER * worker_count)), 1, _MAX_TILE_SIZE))
    tiles = _group_into_tiles(set(pairs) - set(first_pairs), tile_size)
    for result in run_jobs(tiles, is_first_phase=False):
        yield result.alignments


def _select_disjoint_pairs(pairs: list[IndexPair]) -> list[IndexPair]:
    selected = []
    used_indices: set[int] = set()
    for pair in pairs:
        if used_indices.isdisjoint(pair):
            selected.append(pair)
            used_indices.update(pair)
    return selected


def _group_into_tiles(pairs: Iterable[IndexPair], tile_size: int) -> list[list[IndexPair]]:
    """Returns the tiles with the largest first, so that the last jobs are short."""
    tiles: dict[tuple[int, int], list[IndexPair]] = {}
    for i, j in sorted(pairs):
        tiles.setdefault((i // tile_size, j // tile_size), []).append((i, j))
    return sorted(tiles.values(), key=len)[::-1]


def _select_preparers(preparers: list[SystemPreparer], pairs: list[IndexPair]) -> dict[int, SystemPreparer]:
    return {index: preparers[index] for index in set().union(*pairs)}


def _run_job(
    preparers: dict[int, SystemPreparer],
    pairs: list[IndexPair],
    options: AlignmentOptions,
    is_first_phase: bool,
) -> _JobResult:
    if len(pairs) > _MAX_TILE_SIZE:
        gc.collect()  # The systems of this worker's previous tile are large, and are in reference cycles.

    alignments = {}
    with limit_blas_threads(load_scipy=False):
        for i, j in pairs:
            comparison = compare_recordings(preparers[i], preparers[j], options)
            if is_first_phase:
                _warm_caches(comparison.candidate.pair)
            alignments[i, j] = build_alignment(comparison, options)
    if not is_first_phase:
        return _JobResult(alignments, preparers={})

    # A system with a step function runs in the caller's process, which keeps the original.
    prepared_copies = {
        index: preparer.copy_without_states()
        for index, preparer in preparers.items()
        if preparer.recording.step is None
    }
    return _JobResult(alignments, prepared_copies)


def _warm_caches(pair: SystemPair) -> None:
    """Measures what later pairs may need of each system, so that their workers do not each repeat it."""
    if pair.are_networks_with_shared_inputs:
        for windowed in pair.windowed_systems:
            compute_synchronization_error(windowed)
