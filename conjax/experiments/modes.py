"""The training modes: what differs between a run on paired data and a transfer from unpaired data.

To add a mode, implement `TrainingMode` and select it in `select_training_mode`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Protocol

from ml_collections import ConfigDict

from conjax.data.base import Dataset
from conjax.data.simulated_dataset import build_simulated_dataset
from conjax.diagnostics import ValidationResult
from conjax.evaluation.forecasts import ForecastMetrics, compute_valid_times
from conjax.evaluation.rollouts import RolloutErrors
from conjax.models.trained import TrainedModel
from conjax.observations import ObservationSpec
from conjax.training.passes import ModelPair
from conjax.training.variants import VariantSpec
from conjax.transfer.variant import TransferMode


class TrainingMode(Protocol):
    """The steps of a run that depend on how A's and B's data are related, in the order of their calls."""

    def build_dataset(
        self, frozen_spec: ObservationSpec | None, frozen_model: TrainedModel | None, frozen_stride: int
    ) -> Dataset:
        """Loads or simulates the data.

        Args:
            frozen_spec: The standardization that a frozen model A requires, or None.
            frozen_model: The frozen model A if it comes from a stored run, or None.
            frozen_stride: The number of samples in a step of a frozen model A, or 0.

        Returns:
            The training and held-out data.
        """

    def specify_independent_variant(self, joint_spec: VariantSpec, dataset: Dataset) -> VariantSpec:
        """Returns what the independent variant trains, given what the joint variant trains."""

    def complete_pairs(self, pairs: dict[str, ModelPair]) -> dict[str, ModelPair]:
        """Returns the models to evaluate and store, given the trained models of each variant."""

    def evaluate_forecasts(
        self,
        dataset: Dataset,
        pairs: Mapping[str, ModelPair],
        get_rollout_errors: Callable[[], RolloutErrors],
    ) -> ForecastMetrics:
        """Evaluates each variant's forecasts.

        Args:
            dataset: The result of `build_dataset`.
            pairs: The result of `complete_pairs`.
            get_rollout_errors: Computes the pooled errors of `pairs` on `dataset` at its first call.

        Returns:
            The forecast metrics of results.json.
        """

    def judge_forecasts(self, forecasts: ForecastMetrics) -> ValidationResult:
        """Decides whether the result of `evaluate_forecasts` is acceptable."""


@dataclasses.dataclass(frozen=True)
class PairedMode:
    """The `TrainingMode` in which A and B observe the same trajectories, simulated or recorded."""

    config: ConfigDict

    def build_dataset(
        self, frozen_spec: ObservationSpec | None, frozen_model: TrainedModel | None, frozen_stride: int
    ) -> Dataset:
        """Reads the files that `data.a` and `data.b` name, or else simulates `data.system`."""
        if not self.config.data.a:
            return build_simulated_dataset(self.config, frozen_spec)

        from conjax.data.file_dataset import build_file_dataset  # The readers import slowly.

        return build_file_dataset(self.config, frozen_spec, frozen_stride)

    def specify_independent_variant(self, joint_spec: VariantSpec, dataset: Dataset) -> VariantSpec:
        """The twins receive the same batches as the conjugate pair, so that only the loss terms differ."""
        return joint_spec

    def complete_pairs(self, pairs: dict[str, ModelPair]) -> dict[str, ModelPair]:
        """Returns `pairs` unchanged, because every variant has trained both models."""
        return pairs

    def evaluate_forecasts(
        self,
        dataset: Dataset,
        pairs: Mapping[str, ModelPair],
        get_rollout_errors: Callable[[], RolloutErrors],
    ) -> ForecastMetrics:
        """Evaluates both models of each variant, and averages over the two."""
        lyapunov_exponent = dataset.metadata["lyapunov_exponent"]
        dt = dataset.metadata["dt"] if lyapunov_exponent else None
        valid_times = {}
        valid_times_by_model = {}
        for name, pair in pairs.items():
            times = compute_valid_times(pair, dataset.held_out, dt, lyapunov_exponent)
            valid_times[name] = times.mean()
            valid_times_by_model[name] = {"a": times[0], "b": times[1]}

        forecast_errors = get_rollout_errors().forecast
        errors_by_step = {name: errors.mean(axis=0) for name, errors in forecast_errors.items()}
        return ForecastMetrics(valid_times, valid_times_by_model, errors_by_step, extra_results={})

    def judge_forecasts(self, forecasts: ForecastMetrics) -> ValidationResult:
        """Accepts any forecasts. Only the guard, which judges the map, can reject a paired run."""
        return ValidationResult("accepted")


def select_training_mode(config: ConfigDict) -> TrainingMode:
    """Returns the mode of a validated run config."""
    if config.transfer.sensor:
        return TransferMode(config)
    return PairedMode(config)
