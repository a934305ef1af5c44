"""The variants of a run. Each is one pair of models, with its own objective and data."""

from collections.abc import Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from conjax.training.sources import Source
from conjax.training.step import Hyperparameters, StaticStepConfig, TrainState
from conjax.training.terms import Term

# These names are keys in every stored file of a run.
JOINT = "conjugacy"
"""The variant that trains A, B and the map together."""
INDEPENDENT = "independent"
"""The variant that trains the twins: the same initial models, without a map."""


class VariantSpec(NamedTuple):
    """What a variant trains, and on which data.

    Attributes:
        config: The run config, with any fields that this variant overrides.
        source: The source of the batches.
        length: The number of steps in a sequence. It is below `data.length` if the trials are too short.
        terms: The candidate loss terms. Their weights and flags decide which of them are used.
        freeze_a: Whether A is not trained.
    """

    config: ConfigDict
    source: Source
    length: int
    terms: Mapping[str, Term]
    freeze_a: bool


class TrainingVariant(NamedTuple):
    """The arguments of `train_steps` for one variant."""

    step_config: StaticStepConfig
    hyperparameters: Hyperparameters
    source: Source
    initial_state: TrainState
