"""Builds the arguments of the training step from a validated config."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from conjax.config.components import Components, fingerprint_components, load_components
from conjax.config.loading import flatten_config
from conjax.config.schema import WEIGHT_FIELDS
from conjax.config.validation import fit_config_to_length, get_longest_horizon
from conjax.data.base import Dataset
from conjax.experiments.initial_models import (
    FrozenModel,
    create_initial_pair,
    load_frozen_model,
    split_initialization_keys,
)
from conjax.experiments.modes import TrainingMode, select_training_mode
from conjax.storage.workdir import Fingerprints
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ForwardPassConfig, ModelPair
from conjax.training.sources import Source
from conjax.training.step import Hyperparameters, StaticStepConfig, TrainState, init_optimizer_states
from conjax.training.terms import TERMS
from conjax.training.variants import INDEPENDENT, JOINT, TrainingVariant, VariantSpec

SWEPT_FIELDS = (
    *(f"loss.{name}" for name in WEIGHT_FIELDS),
    "loss.own_weight",
    "loss.ramp",
    "loss.perturbation",
    "train.learning_rate",
    "train.weight_decay",
    "transfer.alone_weight_decay",
    "transfer.alone_prediction",
)
"""The config fields that are run-time arguments of the step, so all nonzero values share one compilation."""

# The indices of a seed's random streams. The datasets use other indices.
_INITIALIZATION_STREAM = 10
_TRAINING_STREAM = 11
BASELINE_STREAM = 12

# An Adam step changes the output of a wider layer more, so above this latent size the learning rate is
# inversely proportional to the size.
_REFERENCE_LATENT_SIZE = 32
# The relative difference that is allowed between the dt of the data and that of a frozen model.
_DT_TOLERANCE = 1e-3

_init_optimizer_states = jit_with_cpu_options("step_config")(init_optimizer_states)


@dataclasses.dataclass(frozen=True)
class RunContext:
    """Everything that is derived from a run's config before it trains.

    Attributes:
        config: The validated config.
        mode: The steps that differ between a paired run and a transfer.
        dataset: The training and held-out data.
        families: The names of the model classes, under "a" and "b".
        variants: The variants to train: `JOINT`, `INDEPENDENT` or both, in that order.
        fingerprints: The fingerprints of the custom code and of the loaded models.
    """

    config: ConfigDict
    mode: TrainingMode
    dataset: Dataset
    families: dict[str, str]
    variants: dict[str, TrainingVariant]
    fingerprints: Fingerprints

    @property
    def main_variant_name(self) -> str:
        """The variant that the guard judges, and whose step count is the run's."""
        return next(iter(self.variants))

    @property
    def identity(self) -> dict[str, Any]:
        """The values that a work directory's manifest must have for the directory to be this run's."""
        identity = flatten_config(self.config)
        checksum = self.dataset.metadata.get("data_sha256")
        if checksum:
            identity["the data's checksum"] = checksum
        return identity


def create_run_context(config: ConfigDict, mesh: Mesh | None = None) -> RunContext:
    """Loads a run's components and data, and initializes its models. This writes no file.

    Args:
        config: A validated run config.
        mesh: The devices over which each batch is sharded, or None for one device.

    Returns:
        The run's context, with its initial states on the host.

    Raises:
        ValueError: If a component or data file that the config names is invalid.
    """
    components = load_components(config)
    mode = select_training_mode(config)
    frozen = load_frozen_model(config, components) if config.model.frozen else None
    dataset = _build_dataset(mode, frozen)

    keys = split_initialization_keys(derive_seed_key(config, _INITIALIZATION_STREAM))
    pair = create_initial_pair(config, components, frozen, dataset.source.observation_spec, keys)
    simulator_state = _init_simulator_state(dataset.source, keys.simulator, config.train.batch)

    terms = TERMS | components.custom_terms
    joint_spec = VariantSpec(config, dataset.source, dataset.length, terms, freeze_a=frozen is not None)
    variants = {}
    if config.train.joint:
        variants[JOINT] = _create_variant(joint_spec, components, pair, simulator_state, mesh)
    if config.train.independent:
        # The twins start from the same weights as the conjugate pair, so that the two are comparable.
        twins = pair._replace(h=None)
        independent_spec = mode.specify_independent_variant(joint_spec, dataset)
        variants[INDEPENDENT] = _create_variant(independent_spec, components, twins, simulator_state, mesh)

    family_a = config.model.a if frozen is None else frozen.family
    families = {"a": family_a, "b": config.model.b}
    fingerprints = fingerprint_components(config, components, pair)
    return RunContext(config, mode, dataset, families, variants, fingerprints)


def derive_seed_key(config: ConfigDict, stream_index: int) -> Any:
    """Returns the PRNG key of one of the random streams of `config.seed`, as two integers."""
    return np.array([config.seed, stream_index], np.uint32)


def _build_dataset(mode: TrainingMode, frozen: FrozenModel | None) -> Dataset:
    if frozen is None:
        return mode.build_dataset(frozen_spec=None, frozen_model=None, frozen_stride=0)

    dataset = mode.build_dataset(frozen.observation_spec, frozen.trained_model, frozen.stride)
    data_dt = dataset.metadata["dt"]
    if data_dt and frozen.dt and abs(data_dt / frozen.dt - 1) > _DT_TOLERANCE:
        raise ValueError(f"the data has dt {data_dt}, but the frozen model was trained at {frozen.dt}")
    return dataset


@jit_with_cpu_options("batch_size")
def _init_simulator_state(source: Source, key: jax.Array, batch_size: int) -> Any:
    return source.init_simulator_state(key, batch_size)


def _create_variant(
    spec: VariantSpec, components: Components, pair: ModelPair, simulator_state: Any, mesh: Mesh | None
) -> TrainingVariant:
    spec = spec._replace(config=fit_config_to_length(spec.config, spec.length))
    config = spec.config
    term_weights = _compute_term_weights(spec, pair.h)
    forward_config = ForwardPassConfig(
        length=config.data.length,
        burn_in=config.loss.burn_in,
        start_count=config.loss.starts,
        horizon=config.loss.horizon,
        prediction_horizon=min(config.loss.prediction_horizon, get_longest_horizon(config)),
        start_noise=config.loss.start_noise,
        normalize=config.loss.normalize,
        freeze_a=spec.freeze_a,
        remat=config.train.remat,
        task_loss_a=components.task_a,
        task_loss_b=components.task_b,
        has_rollout_term="rollout" in term_weights,
    )
    terms = tuple((name, spec.terms[name]) for name in term_weights)
    step_config = StaticStepConfig(forward_config, terms, components.optimizer, config.train.batch, mesh)
    hyperparameters = _create_hyperparameters(config, term_weights)

    optimizer_states = _init_optimizer_states(step_config, hyperparameters, pair)
    initial_state = TrainState(np.int32(0), pair, optimizer_states, simulator_state)
    return TrainingVariant(step_config, hyperparameters, spec.source, jax.device_get(initial_state))


def _compute_term_weights(spec: VariantSpec, h: Any) -> dict[str, float]:
    """Returns the nonzero weights of the terms that train a pair with the map `h`, or twins if it is None."""
    config = spec.config
    term_weights = {}
    for name, term in spec.terms.items():
        factor = term.factor(config, h)
        if name not in TERMS:
            factor = factor * config.loss.own_weight
        base_weight = config.loss[term.field] if term.field else term.weight
        weight = base_weight * factor
        trains_this_pair = term.twins if h is None else term.joint
        if weight and trains_this_pair:
            term_weights[name] = weight
    return term_weights


def _create_hyperparameters(config: ConfigDict, term_weights: dict[str, float]) -> Hyperparameters:
    latent_size = max(config.model.latent, config.model.latent_b)
    learning_rate = config.train.learning_rate * min(1, _REFERENCE_LATENT_SIZE / latent_size)
    perturbation = np.float32(config.loss.perturbation) if config.loss.perturbation else None
    return Hyperparameters(
        term_weights=jax.tree.map(np.float32, term_weights),
        step_count=np.int32(config.train.steps),
        learning_rate=np.float32(learning_rate),
        weight_decay=np.float32(config.train.weight_decay),
        ramp_fraction=np.float32(config.loss.ramp),
        perturbation=perturbation,
        key_data=derive_seed_key(config, _TRAINING_STREAM),
    )
