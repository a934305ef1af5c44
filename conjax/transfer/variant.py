"""The training mode of a transfer, in which B has only a few samples that are not paired with A's."""

import dataclasses
from collections.abc import Callable, Mapping

from ml_collections import ConfigDict

from conjax.config.loading import override_fields
from conjax.data.base import Dataset
from conjax.diagnostics import ValidationResult
from conjax.evaluation.forecasts import ForecastMetrics
from conjax.evaluation.rollouts import RolloutErrors
from conjax.models.trained import TrainedModel
from conjax.observations import ObservationSpec
from conjax.training.passes import ModelPair
from conjax.training.sources import Windows
from conjax.training.variants import JOINT, VariantSpec
from conjax.transfer.results import evaluate_transfer, judge_transfer

# B's few samples need shorter sequences and more regularization than A's many. These fields of the `transfer`
# group replace the run's fields when B trains alone on them.
_ALONE_FIELDS = {
    "data.length": "alone_length",
    "loss.burn_in": "alone_burn_in",
    "loss.prediction": "alone_prediction",
    "loss.prediction_horizon": "alone_prediction_horizon",
    "train.weight_decay": "alone_weight_decay",
}
_ALONE_TERM_NAMES = ("task_b", "prediction_b")


@dataclasses.dataclass(frozen=True)
class TransferMode:
    """The `TrainingMode` of a transfer.

    The joint variant trains on A's trajectories, as B's fitted observation model would observe them. The
    independent variant is the control: model B alone, trained on B's own samples.
    """

    config: ConfigDict

    def build_dataset(
        self, frozen_spec: ObservationSpec | None, frozen_model: TrainedModel | None, frozen_stride: int
    ) -> Dataset:
        """Fits B's observation model, and applies it to A's trajectories."""
        from conjax.transfer.dataset import build_transfer_dataset  # SciPy and the readers import slowly.

        return build_transfer_dataset(self.config, frozen_spec, frozen_model, frozen_stride)

    def specify_independent_variant(self, joint_spec: VariantSpec, dataset: Dataset) -> VariantSpec:
        """Trains B alone: on its own samples or, with `transfer.mapped_twin`, on A's mapped trajectories."""
        terms = {name: joint_spec.terms[name] for name in _ALONE_TERM_NAMES}
        if self.config.transfer.mapped_twin:
            assert isinstance(dataset.source, Windows)
            series_b = dataset.source.series._replace(a=None)
            source = dataclasses.replace(dataset.source, series=series_b)
            return VariantSpec(self.config, source, dataset.length, terms, freeze_a=True)

        target = dataset.target_dataset
        assert target is not None
        return VariantSpec(self._create_alone_config(), target.source, target.length, terms, freeze_a=True)

    def complete_pairs(self, pairs: dict[str, ModelPair]) -> dict[str, ModelPair]:
        """Gives the independent variant, which trained only B, the joint variant's model A."""
        if JOINT not in pairs:
            return pairs
        return {name: pair._replace(a=pairs[JOINT].a) for name, pair in pairs.items()}

    def evaluate_forecasts(
        self,
        dataset: Dataset,
        pairs: Mapping[str, ModelPair],
        get_rollout_errors: Callable[[], RolloutErrors],
    ) -> ForecastMetrics:
        """Evaluates model B on B's own data. The rollout errors are of A's trajectories, and are not used."""
        return evaluate_transfer(dataset, pairs)

    def judge_forecasts(self, forecasts: ForecastMetrics) -> ValidationResult:
        """Rejects the transfer if B is another system, or forecasts worse than when trained alone."""
        transfer_results = forecasts.extra_results["transfer"]
        return judge_transfer(transfer_results, transfer_results["held_out"], self.config.transfer.max_misfit)

    def _create_alone_config(self) -> ConfigDict:
        transfer = self.config.transfer
        overrides = {name: transfer[alone_name] for name, alone_name in _ALONE_FIELDS.items()}
        if self.config.train.joint:  # B's few samples also need fewer steps.
            overrides["train.steps"] = min(self.config.train.steps, transfer.alone_steps)
        return override_fields(self.config, overrides)
