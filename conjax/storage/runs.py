"""Saves and loads the models of a finished run, as plain arrays that can be read without Orbax."""

import dataclasses
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from conjax.maps import MAPS, AffineMap, Map, RegressedInverseMap, create_map
from conjax.models.base import Network
from conjax.models.families import FAMILIES
from conjax.models.pretrained import Pretrained
from conjax.models.trained import TrainedModel
from conjax.observations import ObservationSpec, Standardizer
from conjax.states import use_full_precision
from conjax.storage.files import open_atomic_write, read_json, require_local_path
from conjax.storage.run_migrations import migrate_inverse_regression
from conjax.storage.trees import from_arrays, to_arrays
from conjax.storage.workdir import MODELS_FILE, RESULTS_FILE, find_changed_fingerprints, read_stored_config
from conjax.training.fingerprints import fingerprint_custom_components
from conjax.training.passes import ModelPair
from conjax.training.variants import INDEPENDENT, JOINT

# The top-level keys of the stored tree, in addition to the name of each variant.
_REGRESSION_KEY = "reverse"
_OBSERVATION_SPEC_KEY = "units"

_READ_ERRORS = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)

_apply_forward = jax.jit(use_full_precision(RegressedInverseMap.forward))
_apply_inverse = jax.jit(use_full_precision(RegressedInverseMap.inverse))


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished run.

    Attributes:
        a: The jointly trained model A, or its twin if `train.joint` was off.
        b: The jointly trained model B, likewise.
        h: The map from A's states to B's, or None if `train.joint` was off.
        twins: The two independently trained models, or None if `train.independent` was off.
        config: The run's config, by dotted name.
        results: The content of results.json.
    """

    a: TrainedModel
    b: TrainedModel
    h: Map | None
    twins: tuple[TrainedModel, TrainedModel] | None
    config: dict[str, Any]
    results: dict[str, Any]
    _regressed_map: RegressedInverseMap | None = dataclasses.field(repr=False)

    def a_to_b(self, x: Any, u: Any = None) -> jax.Array:
        """Predicts B's observations from A's: encodes with A, applies H and decodes with B.

        Args:
            x: A's observations in the units of the data, of shape (..., time, channels).
            u: The inputs at the same times, of shape (..., time, inputs), if the system is driven.

        Returns:
            An array of shape (..., time, B's channels), whose row t predicts B's sample t + 1.

        Raises:
            ValueError: If the run has no map.
        """

        def decode_as_b(z: jax.Array) -> jax.Array:
            return self.b.decode(_apply_forward(self._get_regressed_map(), z))

        return self.a.predict_through(decode_as_b, x, u)

    def b_to_a(self, y: Any, u: Any = None) -> jax.Array:
        """Predicts A's observations from B's: encodes with B, applies `reverse` and decodes with A.

        Args:
            y: B's observations in the units of the data, of shape (..., time, channels).
            u: The inputs at the same times, of shape (..., time, inputs), if the system is driven.

        Returns:
            An array of shape (..., time, A's channels), whose row t predicts A's sample t + 1.

        Raises:
            ValueError: If the run has no map.
        """

        def decode_as_a(w: jax.Array) -> jax.Array:
            return self.a.decode(self.reverse(w))

        return self.b.predict_through(decode_as_a, y, u)

    def reverse(self, w: Any) -> jax.Array:
        """Estimates A's states from B's by regression. Unlike `h.inverse`, this attenuates B's noise.

        Args:
            w: B's states, of shape (..., B's latent).

        Returns:
            A's states, of shape (..., A's latent).

        Raises:
            ValueError: If the run has no map.
        """
        return _apply_inverse(self._get_regressed_map(), w)

    def _get_regressed_map(self) -> RegressedInverseMap:
        if self._regressed_map is None:
            raise ValueError("this run has no map, because it was trained with train.joint=False")
        return self._regressed_map


class _StoredModels(NamedTuple):
    """The content of models.npz."""

    header: dict[str, Any]
    pairs: dict[str, ModelPair]
    observation_spec: ObservationSpec
    inverse_regression: AffineMap | None


def save_models(
    directory: Path,
    pairs: Mapping[str, ModelPair],
    inverse_regression: AffineMap | None,
    observation_spec: ObservationSpec,
    families: Mapping[str, str],
    map_name: str,
) -> None:
    """Writes models.npz atomically.

    Args:
        directory: The run's work directory.
        pairs: The trained models of each variant, the main variant first.
        inverse_regression: The regression of a `RegressedInverseMap`, or None if the run has no map.
        observation_spec: The standardization of the data.
        families: The config's names of the model classes, under "a" and "b".
        map_name: The config's name of the map class.
    """
    main_pair = next(iter(pairs.values()))
    model_headers = {}
    for side, network in (("a", main_pair.a), ("b", main_pair.b)):
        model_headers[side] = {
            "family": families[side],
            "observed": network.module.observed,
            "latent": network.module.latent,
            "inputs": network.module.inputs,
        }
    header = {"pairs": list(pairs), "map": map_name, "models": model_headers}
    tree = {**pairs, _REGRESSION_KEY: inverse_regression, _OBSERVATION_SPEC_KEY: observation_spec}
    arrays: Any = to_arrays(tree)
    with open_atomic_write(directory / MODELS_FILE) as file:
        np.savez(file, header=json.dumps(header), **arrays)


def load_run(workdir: str | os.PathLike[str], *, modules: Sequence[Any] = ()) -> Run:
    """Opens a finished run, whether accepted or rejected. This executes no file that the run names.

    Args:
        workdir: The run's work directory.
        modules: The run's custom `Predictor` classes, map class and `Pretrained` model. One whose Python
            module is already imported may be omitted.

    Returns:
        The run's models, map, config and results.

    Raises:
        ValueError: If the run is unfinished or damaged, or if a custom class is missing or has changed.
    """
    directory = require_local_path(workdir)
    config = read_stored_config(directory, "run")
    if not (directory / RESULTS_FILE).exists():
        raise ValueError(f"the run in {directory} has not finished; repeat its command to resume it")
    try:
        stored = _read_models(directory / MODELS_FILE, modules)
    except _READ_ERRORS as error:
        raise ValueError(f"cannot open {directory / MODELS_FILE}: {error}") from error
    results = read_json(directory / RESULTS_FILE)

    pairs = jax.device_put(stored.pairs)
    main_pair = pairs[stored.header["pairs"][0]]
    # With `model.frozen`, A's class is not the one that the config names.
    class_names = config | {"model.a": stored.header["models"]["a"]["family"]}
    changed_fields = find_changed_fingerprints(directory, fingerprint_custom_components(main_pair))
    if changed_fields:
        raise ValueError(
            f"{class_names[changed_fields[0]]} computes other outputs than when the run in {directory} was "
            "trained; pass its original version in `modules`"
        )

    def create_trained_models(pair: ModelPair) -> tuple[TrainedModel, TrainedModel]:
        spec = stored.observation_spec
        stride = results.get("stride", 1)
        model_a = TrainedModel(pair.a, spec.a, spec.inputs, stride)
        model_b = TrainedModel(pair.b, spec.b, spec.inputs, stride)
        return model_a, model_b

    model_a, model_b = create_trained_models(main_pair)
    twins = None
    if INDEPENDENT in pairs:
        twins = create_trained_models(pairs[INDEPENDENT]) if JOINT in pairs else (model_a, model_b)

    regressed_map = None
    if stored.inverse_regression is not None:
        regressed_map = RegressedInverseMap(main_pair.h, stored.inverse_regression)
    elif main_pair.h is not None:
        regressed_map = migrate_inverse_regression(main_pair)
    return Run(model_a, model_b, main_pair.h, twins, config, results, regressed_map)


def _read_models(path: Path, modules: Sequence[Any]) -> _StoredModels:
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].item())
        has_regression = any(name.startswith(_REGRESSION_KEY) for name in arrays)
        tree = from_arrays(_build_template(header, modules, has_regression), arrays)
    pairs = {name: tree[name] for name in header["pairs"]}
    return _StoredModels(header, pairs, tree[_OBSERVATION_SPEC_KEY], tree.get(_REGRESSION_KEY))


def _build_template(header: dict[str, Any], modules: Sequence[Any], has_regression: bool) -> dict[str, Any]:
    """Returns a tree with the structure and shapes of the stored one, without initializing any weights."""
    network_a = _build_network_template(header["models"]["a"], modules)
    network_b = _build_network_template(header["models"]["b"], modules)
    template: dict[str, Any] = dict.fromkeys(header["pairs"], ModelPair(network_a, network_b, None))

    latent_a = network_a.module.latent
    latent_b = network_b.module.latent
    if JOINT in template:
        map_class = _find_component(header["map"], MAPS, modules)
        h = _infer_shapes(lambda key: create_map(map_class, key, latent_a, latent_b))
        template[JOINT] = ModelPair(network_a, network_b, h)
    if has_regression:
        matrix: Any = np.zeros((latent_a, latent_b + latent_a))
        template[_REGRESSION_KEY] = AffineMap(matrix, matrix[:, 0])

    template[_OBSERVATION_SPEC_KEY] = ObservationSpec(
        _build_identity_standardizer(network_a.module.observed),
        _build_identity_standardizer(network_b.module.observed),
        _build_identity_standardizer(network_a.module.inputs),
        None,
    )
    return template


def _build_network_template(model_header: dict[str, Any], modules: Sequence[Any]) -> Network:
    family = _find_component(model_header["family"], FAMILIES, modules)
    channel_count = model_header["observed"]
    input_count = model_header["inputs"]
    if isinstance(family, Pretrained):
        standardizer = _build_identity_standardizer(channel_count)
        return family.create_network(standardizer, _build_identity_standardizer(input_count))
    module = family(channel_count, model_header["latent"], input_count)
    return _infer_shapes(lambda key: Network.init(module, key))


def _infer_shapes(initialize: Any) -> Any:
    """Returns the shapes of what `initialize(key)` returns, without computing it."""
    return jax.eval_shape(initialize, np.zeros(2, np.uint32))


def _build_identity_standardizer(channel_count: int) -> Any:
    """Returns a `Standardizer` that changes nothing, or None if there are no channels."""
    if not channel_count:
        return None
    return Standardizer(np.zeros(channel_count), np.ones(channel_count))


def _find_component(spec: str, built_in: Mapping[str, Any], modules: Sequence[Any]) -> Any:
    """Finds the object that a config called `spec`, among those that are built in, passed or imported."""
    if spec in built_in:
        return built_in[spec]

    module_path, _, name = spec.rpartition(":")
    module_name = Path(module_path).stem if module_path.endswith(".py") else module_path
    candidates = [candidate for candidate in modules if getattr(candidate, "__name__", None) == name]
    candidates.append(getattr(sys.modules.get(module_name), name, None))
    if built_in is FAMILIES:  # A `Pretrained` is an instance, so it has no name to match.
        candidates += [candidate for candidate in modules if isinstance(candidate, Pretrained)]

    for candidate in candidates:
        if isinstance(candidate, Pretrained) or (isinstance(candidate, type) and hasattr(candidate, "init")):
            return candidate
    raise ValueError(f"it uses the custom component {spec}; import it, and pass modules=[{name}] to load_run")
