"""A run in progress: its state, its log and its checkpoints."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from conjax.evaluation.forecasts import compute_validation_losses
from conjax.evaluation.latents import encode_pair, is_finite
from conjax.evaluation.map_scores import compute_map_diagnostics
from conjax.experiments import hosts
from conjax.experiments.context import RunContext
from conjax.experiments.results import finish_run
from conjax.experiments.vmapped_runs import StepResult
from conjax.storage.checkpoints import restore_checkpoint, save_checkpoint
from conjax.storage.metrics_log import append_metrics_row, truncate_metrics_rows
from conjax.storage.workdir import RESULTS_FILE, lock_work_directory
from conjax.training.early_stopping import BestModels, init_best_models, update_best_models
from conjax.training.sources import Simulation
from conjax.training.step import FAILED_SOLVES, TrainState

_CHECKPOINT_DIRECTORY = "checkpoints"
_TENSORBOARD_DIRECTORY = "tensorboard"
# The guard's metrics are logged after every call, so they use only about this many trajectories.
_LOGGED_TRAJECTORY_COUNT = 32


class Job:
    """A run in progress. Every process holds its state, and only the primary process writes its files.

    Attributes:
        context: The run's config, data and variants.
        directory: The run's work directory.
        states: The current state of each variant.
        best_models: With `train.early_stopping`, the best models of each variant so far. Otherwise empty.
        costs: The seconds and GFLOP that each variant has used, of shape (2,).
    """

    def __init__(self, context: RunContext, directory: Path, exit_stack: contextlib.ExitStack) -> None:
        """Locks `directory` until `exit_stack` closes, and resumes from its newest checkpoint, if any."""
        self.context = context
        self.directory = directory
        self._tensorboard_writer: Any = None

        self.states: dict[str, TrainState] = {}
        self.best_models: dict[str, BestModels] = {}
        self.costs: dict[str, np.ndarray] = {}
        for name, variant in context.variants.items():
            self.states[name] = variant.initial_state
            self.costs[name] = np.zeros(2, np.float32)
            if context.config.train.early_stopping:
                self.best_models[name] = init_best_models(variant.initial_state.pair)

        hosts.run_on_primary_process(lambda: self._open_directory(exit_stack))
        self._load_checkpoint_tree(hosts.broadcast_from_primary(self._get_checkpoint_tree()))
        self._saved_step = self.step
        self._saved_time = time.monotonic()

    @property
    def step(self) -> int:
        """The number of completed steps."""
        return int(self._main_state.step)

    @property
    def is_finished(self) -> bool:
        """Whether the run has taken its last step, or has diverged."""
        return self.step >= self.context.config.train.steps or not is_finite(self._main_state.pair)

    def record_results(self, results: Mapping[str, StepResult]) -> dict[str, Any]:
        """Adopts the new states, logs a row of metrics, and saves a checkpoint if one is due.

        Args:
            results: The result of one call for each variant.

        Returns:
            The step and the loss terms. The terms of a variant other than the main one have its name as a
            prefix, as in "independent/loss".

        Raises:
            ValueError: If the simulation of a batch failed.
        """
        self._check_simulation(results)
        self.states = {name: result.state for name, result in results.items()}
        row: dict[str, Any] = {"step": self.step}
        for name, result in results.items():
            self.costs[name] = self.costs[name] + result.cost
            prefix = "" if name == self.context.main_variant_name else f"{name}/"
            for term_name, value in result.terms.items():
                if term_name != FAILED_SOLVES:
                    row[prefix + term_name] = value
            if self.best_models:
                self._update_best_models(name)
        hosts.run_on_primary_process(lambda: self._write_progress(row))
        return row

    def save_checkpoint(self) -> None:
        """Saves a checkpoint, unless the current step has one."""
        if self.step == self._saved_step:
            return
        save_checkpoint(self.directory / _CHECKPOINT_DIRECTORY, self.step, self._get_checkpoint_tree())
        self._saved_step = self.step
        self._saved_time = time.monotonic()

    def finish(self) -> None:
        """Evaluates the final models, or the best ones with early stopping, and writes the results."""
        selected: Mapping[str, BestModels | TrainState] = self.best_models or self.states
        pairs = {name: selected[name].pair for name in self.context.variants}
        finish_run(self.directory, self.context, pairs, self.step, self.costs)

    @property
    def _main_state(self) -> TrainState:
        return self.states[self.context.main_variant_name]

    def _get_checkpoint_tree(self) -> dict[str, Any]:
        """The keys of this dict are part of the stored format."""
        return {"states": self.states, "best": self.best_models, "cost": self.costs}

    def _load_checkpoint_tree(self, tree: Mapping[str, Any]) -> None:
        self.states = tree["states"]
        self.best_models = tree["best"]
        self.costs = tree["cost"]

    def _open_directory(self, exit_stack: contextlib.ExitStack) -> None:
        """Locks the directory, restores its checkpoint, and discards the log rows of later steps."""
        context = self.context
        # The import comes first, so that a missing package is reported before anything is written.
        writer_class = _import_summary_writer() if context.config.train.tensorboard else None
        exit_stack.enter_context(
            lock_work_directory(self.directory, "run", context.identity, context.fingerprints)
        )
        checkpoint = restore_checkpoint(self.directory / _CHECKPOINT_DIRECTORY, self._get_checkpoint_tree())
        if checkpoint is not None:
            self._load_checkpoint_tree(checkpoint)
        if (self.directory / RESULTS_FILE).exists():
            return

        truncate_metrics_rows(self.directory, self.step)
        if writer_class is not None:
            writer = writer_class(str(self.directory / _TENSORBOARD_DIRECTORY), purge_step=self.step + 1)
            self._tensorboard_writer = exit_stack.enter_context(writer)

    def _check_simulation(self, results: Mapping[str, StepResult]) -> None:
        source = self.context.dataset.source
        has_failed = any(result.terms[FAILED_SOLVES] for result in results.values())
        if has_failed and isinstance(source, Simulation):
            description = f"data.system {self.context.config.data.system}, in a batch after step {self.step},"
            raise ValueError(source.system.describe_failure(description))

    def _update_best_models(self, variant_name: str) -> None:
        pair = self.states[variant_name].pair
        losses = np.asarray(compute_validation_losses(pair, self.context.dataset.fitting_batch))
        self.best_models[variant_name] = update_best_models(self.best_models[variant_name], pair, losses)

    def _write_progress(self, row: dict[str, Any]) -> None:
        row = row | self._compute_guard_metrics()
        append_metrics_row(self.directory, row)
        if self._tensorboard_writer is not None:
            for name, value in row.items():
                if name != "step" and np.ndim(value) == 0:
                    self._tensorboard_writer.add_scalar(name, float(value), self.step)

        unsaved_seconds = time.monotonic() - self._saved_time
        if self.is_finished or unsaved_seconds >= self.context.config.train.checkpoint_seconds:
            self.save_checkpoint()

    def _compute_guard_metrics(self) -> dict[str, Any]:
        """Returns the diagnostics of the current map on training data, or nothing if there is no map."""
        pair = self._main_state.pair
        if pair.h is None:
            return {}
        dataset = self.context.dataset
        stride = max(len(dataset.fitting_batch.b) // _LOGGED_TRAJECTORY_COUNT, 1)
        batch = jax.tree.map(lambda sequences: sequences[::stride], dataset.fitting_batch)
        diagnostics = compute_map_diagnostics(pair, encode_pair(pair, batch, dataset.held_out.burn_in_steps))
        return {f"guard/{name}": value for name, value in diagnostics._asdict().items() if value is not None}


def _import_summary_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise ValueError("train.tensorboard needs tensorboardX: pip install tensorboardX") from error
    return SummaryWriter
