"""Converts between pytrees and the flat dicts of named arrays in which runs are stored.

The name of an array joins the keys along its path with hyphens, as in "conjugacy-h-matrix". The keys of
conjax's own node types come from `STORED_KEYS`, so renaming a field does not change a stored file. Every
other node, such as a dict, an Optax state or a custom map, contributes its own keys or field names.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from conjax.maps import AffineMap, MLPMap, OrthogonalMap, RealNVP, RegressedInverseMap, TreeMap
from conjax.models.base import Network
from conjax.observations import ObservationSpec, Standardizer
from conjax.training.early_stopping import BestModels
from conjax.training.passes import ModelPair
from conjax.training.soap import MatrixMoments, SoapState
from conjax.training.step import TrainState

STORED_KEYS: dict[type, dict[str, str]] = {
    TrainState: {
        "step": "step",
        "pair": "pair",
        "optimizer_states": "optimizer",
        "simulator_state": "carried",
    },
    BestModels: {"pair": "0", "validation_losses": "1"},
    ModelPair: {"a": "a", "b": "b", "h": "h"},
    Network: {"params": "params", "fixed": "fixed"},
    Standardizer: {"mean": "mean", "scale": "scale"},
    ObservationSpec: {"a": "a", "b": "b", "inputs": "inputs"},
    AffineMap: {"matrix": "matrix", "offset": "offset"},
    OrthogonalMap: {"normals": "normals", "log_scale": "log_scale", "offset": "offset"},
    RealNVP: {"couplings": "couplings", "mixing": "mixing"},
    MLPMap: {
        "forward_affine": "forward_affine",
        "forward_layers": "forward_layers",
        "inverse_affine": "inverse_affine",
        "inverse_layers": "inverse_layers",
    },
    TreeMap: {"flat": "flat"},
    RegressedInverseMap: {"map": "map", "regression": "regression"},
    SoapState: {"step_count": "0", "moments": "1"},
    MatrixMoments: {
        "first_moment": "first",
        "second_moment": "second",
        "covariances": "covariances",
        "eigenbases": "bases",
    },
}
"""For each of conjax's pytree node types, the stored key of each field. A stored key must never change."""


def to_arrays(tree: Any) -> dict[str, np.ndarray]:
    """Returns the leaves of a pytree as NumPy arrays, by stored name."""
    return {name: np.asarray(leaf) for name, leaf in _iterate_named_leaves(tree)}


def from_arrays(template: Any, arrays: Mapping[str, Any]) -> Any:
    """Rebuilds a pytree from the result of `to_arrays`.

    Args:
        template: A pytree with the expected structure and shapes.
        arrays: Arrays by stored name. Those that `template` does not have are ignored.

    Returns:
        A pytree like `template`, whose leaves are the stored NumPy arrays.

    Raises:
        ValueError: If an array is missing or has an unexpected shape.
    """
    leaves = []
    for name, template_leaf in _iterate_named_leaves(template):
        if name not in arrays:
            raise ValueError(f"the array {name} is missing")
        array = np.asarray(arrays[name])
        expected_shape = np.shape(template_leaf)
        if array.shape != expected_shape:
            raise ValueError(f"the array {name} has the shape {array.shape}, not {expected_shape}")
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _iterate_named_leaves(node: Any, parent_keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields the stored name and the value of each leaf, in the order of `jax.tree.leaves`."""
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    for path, child in children:
        if not path:  # `node` is itself a leaf.
            yield "-".join(parent_keys), child
            continue
        key = jax.tree_util.keystr(path, simple=True)
        if type(node) in STORED_KEYS:
            key = STORED_KEYS[type(node)][key]
        yield from _iterate_named_leaves(child, (*parent_keys, key))
