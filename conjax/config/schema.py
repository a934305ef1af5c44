"""The fields and defaults of a run and of a study. docs/training.md and docs/transfer.md describe each.

Field names and values are stored in work directories and hashed into their names, so a field is never
renamed. A new field must be listed in `conjax.storage.run_migrations.ADDED_FIELDS`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from conjax.diagnostics import GuardLimits
from conjax.training.terms import TERMS

WEIGHT_FIELDS = {term.field: term.weight for term in TERMS.values() if term.field}
"""The fields of `loss` that weight a built-in term, with their defaults."""

RESUMABLE_FIELDS = ("train.devices", "train.remat", "train.checkpoint_seconds", "train.tensorboard")
"""The fields that do not change what is learned, so that a run may resume with other values."""

_DATA_DEFAULTS = {
    # A simulation.
    "system": "lorenz",
    "dt": 0.0,
    "observation": "shear",
    "noise": 0.0,
    "samples": 0,
    # The number of steps in a training sequence.
    "length": 48,
    # Recordings.
    "a": "",
    "b": "",
    "inputs": "",
    "inputs_b": "",
    "test_a": "",
    "test_b": "",
    "test_inputs": "",
    "stride": 0,
    "held_out": 0.2,
    # The options of `read_recording`. An empty string leaves the choice to the reader.
    "channels_first": False,
    "axes": "",
    "a_columns": "",
    "b_columns": "",
    "inputs_columns": "",
    "time_column": "",
    "trial_column": "",
    "delimiter": "",
    "decimal": "",
    "header": "",
    "empty_rows": "",
    "encoding": "",
}
_MODEL_DEFAULTS = {
    "a": "gru",
    "b": "gru",
    "latent": 32,
    "latent_b": 0,
    "map": "affine",
    "frozen": "",
    "start_b": "",
}
_LOSS_DEFAULTS = {
    **WEIGHT_FIELDS,
    # Custom losses.
    "task_a": "mse",
    "task_b": "mse",
    "own": "",
    "own_weight": 1.0,
    # The rollouts within a training sequence.
    "horizon": 10,
    "prediction_horizon": 10,
    "starts": 4,
    "burn_in": 12,
    "start_noise": 0.3,
    "perturbation": 0.0,
    # The form of the objective.
    "ramp": 0.1,
    "normalize": True,
    "literal": False,
}
_TRAIN_DEFAULTS = {
    # The optimization.
    "steps": 5000,
    "batch": 32,
    "optimizer": "adamw",
    "learning_rate": 0.03,
    "weight_decay": 1e-4,
    # The models that are trained and kept.
    "joint": True,
    "independent": True,
    "early_stopping": False,
    # Execution and logging.
    "steps_per_call": 100,
    "remat": False,
    "devices": 0,
    "checkpoint_seconds": 30.0,
    "tensorboard": False,
}
_TRANSFER_DEFAULTS = {
    # A run is a transfer if `sensor` is not empty.
    "sensor": "",
    "time_scale": 0.0,
    "max_misfit": 0.02,
    # The baseline: B trained alone, on its own samples.
    "alone_steps": 1000,
    "alone_length": 32,
    "alone_burn_in": 8,
    "alone_prediction_horizon": 10,
    "alone_weight_decay": 0.03,
    "alone_prediction": 1.0,
    "mapped_twin": False,
}
_REPORT_DEFAULTS = {
    "trajectories": 256,
    "starts": 16384,
    "forecast_steps": 600,
    "long_run_steps": 0,
    "baselines": True,
    "mlp_steps": 2000,
    "figures": True,
}


def base_config() -> ConfigDict:
    """Creates the default run config: two GRUs, on Lorenz-63 and on a shear of it.

    Returns:
        A new config. It is locked, so that assigning to a mistyped field is an error.
    """
    groups = {
        "seed": 0,
        "data": _DATA_DEFAULTS,
        "model": _MODEL_DEFAULTS,
        "loss": _LOSS_DEFAULTS,
        "train": _TRAIN_DEFAULTS,
        "transfer": _TRANSFER_DEFAULTS,
        "guard": GuardLimits()._asdict(),
        "report": _REPORT_DEFAULTS,
    }
    return ConfigDict(groups).lock()


@dataclasses.dataclass(frozen=True)
class Arm:
    """One method in a study, and one row of its table.

    Attributes:
        name: The label of the row.
        settings: Run config fields by dotted name. A field that takes a run's directory may hold that run's
            own settings instead. That run is then trained first, once for all seeds.
        alignment: Which of a run's alignments the row reports.
        candidates: Alternative further settings. The best on the tuning seeds is used.
    """

    name: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    alignment: str = "conjugacy"
    candidates: Sequence[Mapping[str, Any]] = ()


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One table of a study.

    Attributes:
        name: The title of the table.
        arms: The rows. Every arm runs on the same seeds, and is compared with the first arm, seed by seed.
        seeds: The number of seeds.
        metrics: Names from `conjax.reports.study_statistics.METRICS`. Tuning selects the candidate with the
            best mean of the first.
        settings: Run config fields by dotted name, for all arms.
    """

    name: str
    arms: Sequence[Arm]
    seeds: int
    metrics: Sequence[str]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def study_config(comparisons: Sequence[Comparison]) -> ConfigDict:
    """Creates the config of a study.

    Args:
        comparisons: The tables of the study.

    Returns:
        A locked config. Every run starts from its `run` field. `only` and `max_seeds` restrict the study to
        some of its comparisons and seeds.
    """
    run = base_config()
    run.train.independent = False
    run.report.figures = False
    fields = {
        "comparisons": tuple(comparisons),
        "run": run,
        "first_seed": 100,
        "tuning_seeds": 2,
        "only": "",
        "max_seeds": 0,
        "members": 0,
    }
    return ConfigDict(fields).lock()
