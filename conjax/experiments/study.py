"""`study`: tunes and trains every arm of each comparison on several seeds, and compares the arms.

Each run has its own work directory, so an interrupted study resumes run by run.
"""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from conjax.blas import limit_blas_threads
from conjax.config.loading import flatten_config
from conjax.config.schema import RESUMABLE_FIELDS, Comparison
from conjax.experiments.study_arms import ArmRuns
from conjax.experiments.study_runner import StudyRunner
from conjax.reports.study_statistics import METRICS, summarize_comparison
from conjax.reports.study_tables import format_study
from conjax.storage.files import open_atomic_write, require_local_path, to_json_compatible, write_json
from conjax.storage.workdir import FORMAT_VERSIONS, RESULTS_FILE, lock_work_directory
from conjax.workers import resolve_worker_count

_ACCELERATOR_RUNS_PER_TASK = 16
"""The default of `config.members` on an accelerator, which one small run leaves mostly idle."""


def study(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    *,
    workers: int = 0,
    executor: Executor | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Tunes and trains every arm of a study, or resumes it.

    Args:
        config: From `study_config`. Up to `config.members` runs that differ only in their seeds, loss weights
            and rates train as one vmapped program. The default is 1 on a CPU and 16 on an accelerator.
        workdir: A local directory that is new, empty, or holds this study.
        workers: The number of programs that train in parallel. 0 selects one for each CPU core, or 32 with
            an `executor`, or 1 if the runs are vmapped or on an accelerator.
        executor: Trains the runs in place of this process. Its workers must see `workdir`, and any files
            that the config names, under the same paths.
        progress: Whether to show a progress bar.

    Returns:
        The content of the study's results.json: its format "version", and a table for each of its
        "comparisons". Rejected runs are counted in the tables, and raise no error.

    Raises:
        ValueError: If `config` is invalid, or `workdir` is in use or holds anything else.
        KeyboardInterrupt: After SIGINT or SIGTERM, once every worker has saved its runs.
    """
    comparisons = _select_comparisons(config)
    directory = require_local_path(workdir)
    runner = _create_runner(config, directory.resolve(), workers, executor, progress)
    arms = []
    for comparison in comparisons:
        for arm in comparison.arms:
            arms.append(ArmRuns(config, comparison, arm, runner.study_directory))

    # Only the base config identifies a study, so that arms and seeds can be added after it has begun.
    base_fields = flatten_config(config.run)
    identity = {f"run.{name}": value for name, value in base_fields.items() if name not in RESUMABLE_FIELDS}

    with lock_work_directory(directory, "study", identity), limit_blas_threads():
        rows = _train_arms(arms, runner)
        tables = []
        for comparison in comparisons:
            table_rows = [row for arm, row in zip(arms, rows, strict=True) if arm.comparison is comparison]
            tables.append(summarize_comparison(comparison, table_rows))
        results = to_json_compatible({"version": FORMAT_VERSIONS["study"], "comparisons": tables})
        _write_results(directory, results)
    return results


def _select_comparisons(config: ConfigDict) -> list[Comparison]:
    """Validates every comparison, and returns those that `config.only` names, or all if it is empty."""
    if "comparisons" not in config:
        raise ValueError("this is the config of a single run; run it with `conjax train`")
    names = [comparison.name for comparison in config.comparisons]
    requested_names = config.only.split(",") if config.only else names
    unknown_names = [name for name in requested_names if name not in names]
    if unknown_names:
        raise ValueError(f"config.only names {unknown_names}, but the study's comparisons are {names}")

    for comparison in config.comparisons:
        unknown_metrics = set(comparison.metrics) - set(METRICS)
        if not comparison.arms or not comparison.metrics or unknown_metrics:
            raise ValueError(
                f"comparison {comparison.name} needs arms, and metrics from {', '.join(METRICS)}; "
                f"got {len(comparison.arms)} arms and metrics={comparison.metrics!r}"
            )
    return [comparison for comparison in config.comparisons if comparison.name in requested_names]


def _create_runner(
    config: ConfigDict, directory: Path, workers: int, executor: Executor | None, progress: bool
) -> StudyRunner:
    worker_count = resolve_worker_count(workers, executor)
    is_on_cpu = jax.default_backend() == "cpu"
    default_runs_per_task = 1 if is_on_cpu else _ACCELERATOR_RUNS_PER_TASK
    runs_per_task = config.members or default_runs_per_task

    # By default, a vmapped program or an accelerator provides the parallelism in place of threads.
    if not workers and executor is None and (runs_per_task > 1 or not is_on_cpu):
        worker_count = 1
    return StudyRunner(directory, runs_per_task, worker_count, executor, progress)


def _train_arms(arms: Sequence[ArmRuns], runner: StudyRunner) -> list[dict[str, Any]]:
    """Trains the prerequisite, tuning and reported runs in that order. Returns a table row for each arm."""
    prerequisite_runs = []
    tuning_runs = []
    for arm in arms:
        prerequisite_runs.extend(arm.prerequisite_runs)
        for candidate_runs in arm.tuning_runs:
            tuning_runs.extend(candidate_runs)
    runner.train_runs(prerequisite_runs, "prerequisite runs")
    runner.train_runs(tuning_runs, "tuning")

    selections = [arm.select_candidate() for arm in arms]
    reported_runs = []
    for selection in selections:
        reported_runs.extend(selection.runs)
    runner.train_runs(reported_runs, "runs")
    return [arm.read_table_row(selection) for arm, selection in zip(arms, selections, strict=True)]


def _write_results(directory: Path, results: dict[str, Any]) -> None:
    from conjax.reports.study_figures import draw_study  # Matplotlib is slow to import.

    write_json(directory / RESULTS_FILE, results)
    with open_atomic_write(directory / "tables.md") as file:
        file.write(format_study(results).encode() + b"\n")
    draw_study(directory, results)
