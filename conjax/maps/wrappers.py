"""Maps that wrap another map: to accept pytree states, or to replace its inverse with a regression."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from conjax.maps.affine import AffineMap
from conjax.maps.base import create_map
from conjax.states import Tree, map_leading_axes


class _StateLayout(NamedTuple):
    """The pytree structure of one state and the shape of each leaf, which locate the leaves in a vector."""

    structure: Any
    leaf_shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        leaves, structure = jax.tree.flatten(state)
        return cls(structure, tuple(jnp.shape(leaf) for leaf in leaves))

    @property
    def leaf_sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.leaf_shapes]

    def flatten_states(self, states: Tree) -> jax.Array:
        """Concatenates the leaves of states with any leading axes into (..., size) vectors."""
        leaves, structure = jax.tree.flatten(states)
        leading_axis_count = jnp.ndim(leaves[0]) - len(self.leaf_shapes[0])
        leading_shape = jnp.shape(leaves[0])[:leading_axis_count]
        actual_shapes = [jnp.shape(leaf) for leaf in leaves]
        expected_shapes = [(*leading_shape, *shape) for shape in self.leaf_shapes]
        if structure != self.structure or actual_shapes != expected_shapes:
            raise ValueError(
                f"TreeMap takes states with the shapes {self.structure.unflatten(self.leaf_shapes)} after "
                f"their leading axes, not {jax.tree.map(jnp.shape, states)}"
            )
        flat_leaves = [jnp.reshape(leaf, (*leading_shape, -1)) for leaf in leaves]
        return jnp.concatenate(flat_leaves, axis=-1)

    def unflatten_vectors(self, vectors: jax.Array) -> Tree:
        """The inverse of `flatten_states`."""
        leading_shape = vectors.shape[:-1]
        split_indices = np.cumsum(self.leaf_sizes)[:-1]
        flat_leaves = jnp.split(vectors, split_indices, axis=-1)
        leaves = []
        for flat_leaf, shape in zip(flat_leaves, self.leaf_shapes, strict=True):
            leaves.append(flat_leaf.reshape((*leading_shape, *shape)))
        return self.structure.unflatten(leaves)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TreeMap:
    """A map between states that are pytrees.

    It concatenates the leaves of a state into one vector, applies `flat`, and splits the result into the
    structure of the other model's state.

    Attributes:
        flat: the map between the vectors.
        layouts: the structure and leaf shapes of A's state and of B's. They are static.
    """

    flat: Any
    layouts: tuple[_StateLayout, _StateLayout] = dataclasses.field(metadata={"static": True})

    @classmethod
    def init(cls, key: jax.Array, z: Tree, w: Tree, family: Any = AffineMap) -> Self:
        """Creates a map between states with the structures of `z` and `w`.

        Args:
            key: a PRNG key.
            z: one state of A, with no batch axis. Only its structure and shapes are used.
            w: one state of B, likewise.
            family: the class of the map between the vectors.

        Returns:
            A map whose `flat` is a new instance of `family`.

        Raises:
            ValueError: if `family` is not a valid map for the sizes of the two states.
        """
        layout_a = _StateLayout.from_state(z)
        layout_b = _StateLayout.from_state(w)
        flat = create_map(family, key, sum(layout_a.leaf_sizes), sum(layout_b.leaf_sizes))
        return cls(flat, (layout_a, layout_b))

    def forward(self, z: Tree) -> Tree:
        """Returns H(z), with the structure of B's state, for states `z` of A with any leading axes."""
        layout_a, layout_b = self.layouts
        return _apply_to_flattened(self.flat.forward, z, layout_a, layout_b)

    def inverse(self, w: Tree) -> Tree:
        """Returns H^-1(w), with the structure of A's state, for states `w` of B with any leading axes."""
        layout_a, layout_b = self.layouts
        return _apply_to_flattened(self.flat.inverse, w, layout_b, layout_a)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RegressedInverseMap:
    """A map whose inverse is a linear regression of A's states z on the features (w, map.inverse(w)).

    An exact inverse amplifies the components of B's states that A's states lack, such as the noise of B's
    sensor. The regression attenuates them.

    Attributes:
        map: the wrapped map.
        regression: an affine map from (out_dim + dim,) features to (dim,) states.
    """

    map: Any
    regression: AffineMap

    @classmethod
    def init_passthrough(cls, h: Any, dim: int, out_dim: int) -> Self:
        """Wraps a map without changing its inverse.

        Args:
            h: the map.
            dim: the size of A's states.
            out_dim: the size of B's states.

        Returns:
            A map whose regression selects the features `h.inverse(w)`.
        """
        selection_matrix = jnp.eye(dim, out_dim + dim, k=out_dim)
        return cls(h, AffineMap(selection_matrix, jnp.zeros(dim)))

    def forward(self, z: jax.Array) -> jax.Array:
        """Returns the (..., out_dim) states H(z) of the wrapped map, for (..., dim) states `z`."""
        return map_leading_axes(self.map.forward, z)

    def inverse(self, w: jax.Array) -> jax.Array:
        """Returns the regression's (..., dim) estimate of A's states, for (..., out_dim) states `w`."""
        inverted = map_leading_axes(self.map.inverse, w)
        features = jnp.concatenate([w, inverted], axis=-1)
        return self.regression.forward(features)


def _apply_to_flattened(
    function: Callable[[jax.Array], jax.Array], states: Tree, source: _StateLayout, target: _StateLayout
) -> Tree:
    """Applies a function of one vector to states with the layout `source`. The result has `target`."""
    vectors = source.flatten_states(states)
    return target.unflatten_vectors(map_leading_axes(function, vectors))
