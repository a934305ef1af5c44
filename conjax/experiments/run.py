"""The training loop, and `train`, which takes a run from its config to its results."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from conjax.blas import limit_blas_threads
from conjax.config.validation import validate_config
from conjax.experiments import hosts
from conjax.experiments.context import create_run_context
from conjax.experiments.interrupts import Interrupted, capture_stop_signals
from conjax.experiments.job import Job
from conjax.experiments.vmapped_runs import VmappedRuns, stack_on_devices
from conjax.storage.files import read_json, require_local_path
from conjax.storage.workdir import RESULTS_FILE


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], *, progress: bool = True
) -> dict[str, Any] | None:
    """Trains, evaluates and stores a run, or resumes it.

    Args:
        config: `base_config()` or `load_config(name)`, changed as needed.
        workdir: A local directory that is new, is empty, or holds this run.
        progress: Whether to show a progress bar.

    Returns:
        The content of results.json, or None in every process but the primary one. A rejected run is not an
        error: its "status" is "rejected".

    Raises:
        ValueError: If the config is invalid, or if `workdir` holds another run or is in use.
        KeyboardInterrupt: After SIGINT or SIGTERM, once a checkpoint is saved.
    """
    config = validate_config(config)
    directory = require_local_path(workdir)
    mesh = hosts.create_batch_mesh(config.train.batch, config.train.devices)
    context = create_run_context(config, mesh)
    is_primary = hosts.is_primary_process()

    with contextlib.ExitStack() as exit_stack:
        job = Job(context, directory, exit_stack)
        exit_stack.enter_context(limit_blas_threads())
        has_results = hosts.reduce_any_over_processes(is_primary and (directory / RESULTS_FILE).exists())
        if not has_results:
            _train_with_progress_bar(job, show_progress=progress and is_primary)
            hosts.run_on_primary_process(job.finish)
        if not is_primary:
            return None
        return read_json(directory / RESULTS_FILE)


def train_jobs(
    jobs: Sequence[Job],
    stop_requested: threading.Event,
    on_row: Callable[[dict[str, Any]], None] | None = None,
) -> None:
    """Trains jobs together until each has taken its last step or has diverged.

    Args:
        jobs: Jobs whose configs differ at most in their seeds and in nonzero values of `SWEPT_FIELDS`.
        stop_requested: An event that is checked between calls of the compiled step.
        on_row: Called with the step and the loss terms of each job after each call.

    Raises:
        Interrupted: If `stop_requested` is set, once every job has saved a checkpoint.
    """
    runs_by_variant = _create_vmapped_runs(jobs)
    while not all(job.is_finished for job in jobs):
        if hosts.reduce_any_over_processes(stop_requested.is_set()):
            for job in jobs:
                hosts.run_on_primary_process(job.save_checkpoint)
            raise Interrupted(f"stopped and saved at step {jobs[0].step}; repeat the command to resume")

        results_by_variant = {name: runs.advance() for name, runs in runs_by_variant.items()}
        for index, job in enumerate(jobs):
            # A finished job stays in the program, which would otherwise change shape and be recompiled.
            if job.is_finished:
                continue
            row = job.record_results({name: results[index] for name, results in results_by_variant.items()})
            if on_row is not None:
                on_row(row)


def _train_with_progress_bar(job: Job, show_progress: bool) -> None:
    step_count = job.context.config.train.steps
    progress_bar = tqdm(
        total=step_count, initial=job.step, unit="step", disable=not show_progress, mininterval=1
    )

    def update_progress_bar(row: dict[str, Any]) -> None:
        progress_bar.set_postfix(loss=f"{row['loss']:.2e}", refresh=False)
        progress_bar.update(row["step"] - progress_bar.n)

    with progress_bar, capture_stop_signals() as stop_requested:
        train_jobs([job], stop_requested, update_progress_bar)


def _create_vmapped_runs(jobs: Sequence[Job]) -> dict[str, VmappedRuns]:
    """Returns one program for each variant, which trains that variant of every job."""
    first_context = jobs[0].context
    steps_per_call = first_context.config.train.steps_per_call
    runs_by_variant = {}
    # Variants that have the same source share one copy of it on the devices.
    stacked_sources_by_id = {}
    for name, first_variant in first_context.variants.items():
        step_config = first_variant.step_config
        variants = [job.context.variants[name] for job in jobs]
        source_id = id(first_variant.source)
        if source_id not in stacked_sources_by_id:
            sources = [variant.source for variant in variants]
            stacked_sources_by_id[source_id] = stack_on_devices(sources, step_config)
        runs_by_variant[name] = VmappedRuns(
            step_config,
            steps_per_call,
            hyperparameters=[variant.hyperparameters for variant in variants],
            stacked_sources=stacked_sources_by_id[source_id],
            states=[job.states[name] for job in jobs],
        )
    return runs_by_variant
