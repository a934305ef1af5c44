"""Creates the models with which a run starts: initialized, loaded from another run, or pretrained."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from conjax.config.components import Components
from conjax.config.loading import resolve_object
from conjax.maps import create_map
from conjax.models.base import Network
from conjax.models.pretrained import Pretrained
from conjax.models.trained import TrainedModel
from conjax.observations import ObservationSpec, Standardizer
from conjax.storage.files import require_local_path
from conjax.storage.runs import load_run
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair

# These are separate programs, so that a model's initializer compiles once for any partner, map and data.
_init_network = jit_with_cpu_options("module")(Network.init)
_init_map = jit_with_cpu_options("family", "dim", "out_dim")(create_map)


class FrozenModel(NamedTuple):
    """A model A that is not trained.

    Attributes:
        family: The name of its class, as a config gives it.
        create_network: Returns the model for the standardizers of the observations and of the inputs.
        dt: The duration of its step, or None if that is unknown.
        stride: The number of samples in its step.
        observation_spec: The standardization with which it was trained, if it comes from a stored run.
        trained_model: The model itself, if it comes from a stored run.
    """

    family: str
    create_network: Callable[[Standardizer, Standardizer | None], Network]
    dt: float | None
    stride: int
    observation_spec: ObservationSpec | None = None
    trained_model: TrainedModel | None = None


class InitializationKeys(NamedTuple):
    """The PRNG keys of the initial weights of A, B and the map, and of the initial simulator state."""

    a: jax.Array
    b: jax.Array
    h: jax.Array
    simulator: jax.Array


@jit_with_cpu_options()
def split_initialization_keys(key: jax.Array) -> InitializationKeys:
    """Derives the keys of a run's initial state from one PRNG key."""
    model_key, simulator_key = jax.random.split(key)
    key_a, key_b, map_key = jax.random.split(model_key, 3)
    return InitializationKeys(key_a, key_b, map_key, simulator_key)


def load_frozen_model(config: ConfigDict, components: Components) -> FrozenModel:
    """Loads the model that `model.frozen` names.

    Args:
        config: A run config. `model.frozen` is "DIRECTORY" for a stored run's model A, "DIRECTORY:b" for its
            model B, or "file.py:name" or "module:name" for a `conjax.Pretrained`.
        components: The config's classes, among which those of a stored run are looked up.

    Returns:
        The frozen model.

    Raises:
        ValueError: If `model.frozen` names neither a finished run nor a `conjax.Pretrained`.
    """
    spec = config.model.frozen
    directory, side = _parse_stored_model_spec(spec)
    if ":" not in spec or directory.is_dir():
        return _load_stored_model(directory, side, components)

    pretrained = resolve_object("model.frozen", spec, {})
    if not isinstance(pretrained, Pretrained):
        raise ValueError(f"model.frozen must name a run's directory or a conjax.Pretrained, not {spec}")
    return FrozenModel(spec, pretrained.create_network, pretrained.dt, stride=config.data.stride or 1)


def create_initial_pair(
    config: ConfigDict,
    components: Components,
    frozen: FrozenModel | None,
    observation_spec: ObservationSpec,
    keys: InitializationKeys,
) -> ModelPair:
    """Creates the models and the map before the first step.

    Args:
        config: A run config.
        components: The config's classes.
        frozen: The frozen model A, or None to initialize one.
        observation_spec: The standardization of the data, which gives the numbers of channels.
        keys: The PRNG keys of the initial weights.

    Returns:
        The models, with a map if `train.joint` is set.

    Raises:
        ValueError: If the model that `model.start_b` names differs from B in its class or sizes.
    """
    model_config = config.model
    input_count = 0 if observation_spec.inputs is None else len(observation_spec.inputs.mean)
    if frozen is None:
        module_a = components.a(len(observation_spec.a.mean), model_config.latent, input_count)
        network_a = _init_network(module_a, keys.a)
    else:
        network_a = frozen.create_network(observation_spec.a, observation_spec.inputs)

    latent_b = model_config.latent_b or model_config.latent
    module_b = components.b(len(observation_spec.b.mean), latent_b, input_count)
    network_b = _init_network(module_b, keys.b)
    if model_config.start_b:
        stored = _load_stored_model(require_local_path(model_config.start_b), "b", components)
        stored_network = stored.create_network(observation_spec.b, observation_spec.inputs)
        if stored_network.module != network_b.module:
            raise ValueError(
                f"model.start_b must be a model of B's family and sizes, which {model_config.start_b} is not"
            )
        network_b = stored_network

    h = None
    if config.train.joint:
        h = _init_map(components.map, keys.h, network_a.module.latent, network_b.module.latent)
    return ModelPair(network_a, network_b, h)


def _parse_stored_model_spec(spec: str) -> tuple[Path, str]:
    """Splits "DIRECTORY", "DIRECTORY:a" or "DIRECTORY:b" into the directory and the side."""
    side = "b" if spec.endswith(":b") else "a"
    return require_local_path(spec.removesuffix(f":{side}")), side


def _load_stored_model(directory: Path, side: str, components: Components) -> FrozenModel:
    run = load_run(directory, modules=(components.a, components.b, components.map))
    model = run.a if side == "a" else run.b
    return FrozenModel(
        family=run.results["models"][side]["family"],
        create_network=lambda standardizer, input_standardizer: model.network,
        dt=run.results["dt"],
        stride=model.stride,
        observation_spec=ObservationSpec(model.units, model.units, model.input_units, None),
        trained_model=model,
    )
