"""Trains the runs of a study, in threads or on an executor."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from conjax.blas import limit_blas_threads
from conjax.config.components import depends_on_user_files
from conjax.config.loading import flatten_config
from conjax.experiments.context import SWEPT_FIELDS, RunContext, create_run_context
from conjax.experiments.interrupts import Interrupted, capture_stop_signals
from conjax.experiments.job import Job
from conjax.experiments.leases import Lease, hold_lease
from conjax.experiments.run import train_jobs
from conjax.experiments.study_directories import find_reference_run, get_run_directory, hash_run_config
from conjax.storage.files import MANIFEST_FILE
from conjax.storage.workdir import RESULTS_FILE, check_work_directory, lock_work_directory
from conjax.workers import iterate_completed_results


@dataclasses.dataclass(frozen=True)
class StudyRunner:
    """Groups runs into tasks, each of which is one vmapped program, and distributes the tasks.

    Attributes:
        study_directory: An absolute path, whose lock the caller holds.
        runs_per_task: The maximum number of runs in one task.
        worker_count: The number of tasks that train at a time.
        executor: Where the tasks run; None selects threads of this process.
        show_progress: Whether to show a progress bar.
    """

    study_directory: Path
    runs_per_task: int
    worker_count: int
    executor: Executor | None
    show_progress: bool

    def train_runs(self, runs: Sequence[ConfigDict], label: str) -> None:
        """Trains or resumes each of `runs` that has not finished.

        Args:
            runs: Run configs. One that repeats, as when several arms fit different maps to the same two
                models, is trained once.
            label: The description of the progress bar.

        Raises:
            Interrupted: After SIGINT or SIGTERM, once every task has saved and released its runs.
            ValueError: If a file of the user's has changed since the study began.
        """
        self._check_user_files(runs)
        runs_by_directory = {get_run_directory(self.study_directory, run): run for run in runs}
        pending_runs = [
            run for directory, run in runs_by_directory.items() if not (directory / RESULTS_FILE).exists()
        ]
        if not pending_runs:
            return

        with tqdm(
            desc=label,
            total=len(runs_by_directory),
            initial=len(runs_by_directory) - len(pending_runs),
            unit="run",
            disable=not self.show_progress,
        ) as progress_bar:
            self._execute_tasks(_group_into_tasks(pending_runs, self.runs_per_task), progress_bar)

    def _check_user_files(self, runs: Sequence[ConfigDict]) -> None:
        """Checks each config's fingerprints before any training, and also if every run has finished."""
        one_run_per_config = {hash_run_config(run): run for run in runs}
        for run in one_run_per_config.values():
            if find_reference_run(self.study_directory, run):
                _create_checked_context(self.study_directory, run)
            elif self.executor and depends_on_user_files(run):
                # This writes a manifest, against which the workers check their own copies of the files.
                context = create_run_context(run)
                run_directory = get_run_directory(self.study_directory, run)
                with lock_work_directory(run_directory, "run", context.identity, context.fingerprints):
                    pass

    def _execute_tasks(self, tasks: Sequence[Sequence[ConfigDict]], progress_bar: tqdm) -> None:
        finished_count = 0
        with (
            capture_stop_signals() as stop_requested,
            ThreadPoolExecutor(self.worker_count) as threads,
            hold_lease(self.study_directory) as lease,
        ):

            def stop_if_requested() -> bool:
                if not stop_requested.is_set():
                    return False
                lease.stop_tasks()
                # If a task could not save, its exception must be raised in place of "stopped and saved".
                return not lease.has_failed_task()

            calls = (
                functools.partial(_train_task, self.study_directory, runs, lease, task_index)
                for task_index, runs in enumerate(tasks)
            )
            executor = self.executor or threads
            run_counts = iterate_completed_results(calls, executor, self.worker_count, stop_if_requested)
            with contextlib.closing(run_counts):
                for run_count in run_counts:
                    finished_count += run_count
                    progress_bar.update(run_count)

        if stop_requested.is_set() or finished_count < sum(map(len, tasks)):
            raise Interrupted("stopped and saved; repeat the command to resume")


def _group_into_tasks(runs: Sequence[ConfigDict], runs_per_task: int) -> list[list[ConfigDict]]:
    """Splits `runs` into lists of at most `runs_per_task`, each of which one compiled step can train."""
    runs_by_program: dict[str, list[ConfigDict]] = {}
    for run in runs:
        runs_by_program.setdefault(_get_program_key(run), []).append(run)

    tasks = []
    for group in runs_by_program.values():
        for start in range(0, len(group), runs_per_task):
            tasks.append(group[start : start + runs_per_task])
    return tasks


def _get_program_key(run: ConfigDict) -> str:
    """Returns a key that is equal for runs that differ only in the run-time arguments of the step."""
    fields = flatten_config(run)
    fields["seed"] = 0
    for name in SWEPT_FIELDS:
        fields[name] = bool(run[name])  # A weight of zero removes its term from the program.
    return repr(sorted(fields.items()))


def _train_task(study_directory: Path, runs: Sequence[ConfigDict], lease: Lease, task_index: int) -> int:
    """Trains `runs` on a worker. Returns their count, or 0 if the lease ended before they finished."""
    if not (study_directory / MANIFEST_FILE).exists():
        raise ValueError(
            f"a worker cannot see the study in {study_directory}; use a workdir on a shared file system"
        )
    has_finished = lease.run_task(task_index, functools.partial(_train_until_stopped, study_directory, runs))
    return len(runs) if has_finished else 0


def _train_until_stopped(study_directory: Path, runs: Sequence[ConfigDict], stop: threading.Event) -> bool:
    """Returns True once `runs` have finished, or False once they are saved after `stop` is set."""
    with limit_blas_threads(), contextlib.ExitStack() as stack:
        jobs = []
        for run in runs:
            context = _create_checked_context(study_directory, run)
            jobs.append(Job(context, get_run_directory(study_directory, run), stack))
        try:
            train_jobs(jobs, stop)
        except Interrupted:  # It is a KeyboardInterrupt, which would shut down a Dask worker.
            return False
        for job in jobs:
            job.finish()
    return True


def _create_checked_context(study_directory: Path, run: ConfigDict) -> RunContext:
    """Creates a run's context, and checks that it uses the same files as the other seeds of its config."""
    context = create_run_context(run)
    reference_run = find_reference_run(study_directory, run)
    if reference_run is not None:
        check_work_directory(
            reference_run, "run", context.identity, context.fingerprints, ignored_fields=("seed",)
        )
    return context
