"""An adapter that makes a map a trainable Flax NNX module.

It is separate from `conjax.maps`, so that importing a plain map does not import Flax.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from conjax.maps import check_map_is_pytree
from conjax.states import Tree


class NNXMap(nnx.Module):
    """A map as an `nnx.Module`, whose parameters `nnx.Optimizer` trains.

    NNX differentiates and updates only `nnx.Param` variables. A plain map holds bare arrays, so NNX rejects
    it as an attribute, and treats `nnx.data(h)` as a constant. This module stores each floating-point or
    complex leaf of the map as an `nnx.Param`. Other leaves, such as a permutation, become `nnx.Variable`s
    that are not trained.

    Example:
        >>> h = conjax.NNXMap(conjax.AffineMap.init(key, 8))
        >>> optimizer = nnx.Optimizer(h, optax.adam(1e-2), wrt=nnx.Param)

    Args:
        h: an initialized map: a pytree of arrays with the methods `forward` and `inverse`.

    Attributes:
        variables: a pytree with the structure of `h`, whose leaves are the NNX variables.

    Raises:
        ValueError: if `h` lacks `forward` or `inverse`, or is not a pytree.
    """

    def __init__(self, h: Any) -> None:
        if isinstance(h, type):
            raise ValueError(
                f"h must be an initialized map, such as {h.__name__}.init(key, dim), not a class"
            )
        if not (hasattr(h, "forward") and hasattr(h, "inverse")):
            raise ValueError(
                f"h must have the methods forward and inverse, but has the type {type(h).__name__}"
            )
        check_map_is_pytree(h)
        self.variables = nnx.data(jax.tree.map(_create_variable, h, is_leaf=_is_variable))

    def get_map(self) -> Any:
        """Returns the plain map, of the original type, with the current parameter values.

        Gradients flow through the result, so `conditioning_loss(h.get_map().matrix)` trains `h`.
        """
        return jax.tree.map(lambda variable: variable[...], self.variables, is_leaf=_is_variable)

    def forward(self, z: Tree) -> Tree:
        """Maps states of A to states of B.

        Args:
            z: what the plain map's `forward` accepts: (..., dim) for a built-in map, a pytree for `TreeMap`.

        Returns:
            H(z), as the plain map returns it.
        """
        return self.get_map().forward(z)

    def inverse(self, w: Tree) -> Tree:
        """Maps states of B to states of A.

        Args:
            w: what the plain map's `inverse` accepts.

        Returns:
            H^-1(w), as the plain map returns it.
        """
        return self.get_map().inverse(w)

    @property
    def log_det(self) -> Callable[[Tree], jax.Array]:
        """The method `log_det(z)`, which returns log |det dH/dz| with the shape (...) for (..., dim) states.

        Raises:
            AttributeError: if the plain map has no `log_det`. `hasattr` is then false for both.
        """
        if not hasattr(self.variables, "log_det"):
            raise AttributeError(f"the wrapped {type(self.variables).__name__} has no method log_det")
        return self._compute_log_det

    def _compute_log_det(self, z: Tree) -> jax.Array:
        return self.get_map().log_det(z)


def _is_variable(node: Any) -> bool:
    return isinstance(node, nnx.Variable)


def _create_variable(leaf: Any) -> nnx.Variable:
    """Wraps a leaf as an `nnx.Param` if it is differentiable, and as a plain `nnx.Variable` otherwise."""
    if _is_variable(leaf):
        return leaf
    array = jnp.asarray(leaf)
    if jnp.issubdtype(array.dtype, jnp.inexact):
        return nnx.Param(array)
    return nnx.Variable(array)
