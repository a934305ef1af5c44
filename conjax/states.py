"""Validation and arithmetic for states and for batches of states.

A state is an array or a pytree of arrays. A batch has the same structure, with one leading axis on each leaf.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp

Tree = Any
StateFn = Callable[..., Tree]


def use_full_precision[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorates `function` so that its matrix products run in full float32 precision.

    With the bfloat16 or TF32 products that accelerators use by default, even an exact conjugacy has a nonzero
    residual.
    """

    @functools.wraps(function)
    def call_with_full_precision(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return call_with_full_precision


def convert_to_floats(name: str, states: Tree) -> Tree:
    """Converts states to JAX arrays, and casts them to float if every leaf is an integer or boolean array.

    Args:
        name: the name of `states` in error messages.
        states: one state or a batch.

    Returns:
        A pytree with the same structure and shapes, whose leaves are floating-point or complex.

    Raises:
        ValueError: if integer and floating-point leaves are mixed. Such an integer leaf may be a measured
            count, which belongs in the loss, or a step counter, which does not.
    """
    states = jax.tree.map(jnp.asarray, states)
    leaves = jax.tree.leaves_with_path(states)
    discrete_leaves = [(path, leaf) for path, leaf in leaves if not jnp.issubdtype(leaf.dtype, jnp.inexact)]
    if len(discrete_leaves) == len(leaves):
        return jax.tree.map(lambda leaf: leaf.astype(float), states)
    if discrete_leaves:
        path, leaf = discrete_leaves[0]
        raise ValueError(
            f"{name}{jax.tree_util.keystr(path)} has the dtype {leaf.dtype}, but other leaves of {name} are "
            "floating-point. Cast it to float if it is part of the state; pass a counter or a PRNG key "
            "through `inputs`"
        )
    return states


def check_state_function(name: str, function: Any, example: str) -> None:
    """Checks that an argument is a function, and not the map or model that owns the function.

    Args:
        name: the name of the argument.
        function: its value.
        example: a valid argument to suggest in the error message, such as "h.forward".

    Raises:
        ValueError: if `function` is not callable.
    """
    if not callable(function):
        raise ValueError(
            f"{name} must be a function of one state, such as {example}, "
            f"but has the type {type(function).__name__}"
        )


def check_leading_axes(name: str, tree: Tree, leading_shape: tuple[int, ...], axis_names: str) -> None:
    """Checks that the shape of every leaf begins with `leading_shape`.

    Args:
        name: the name of `tree` in the error message.
        tree: a pytree of arrays. None has no leaves, and always passes.
        leading_shape: the expected sizes of the first axes.
        axis_names: the names of those axes in the error message, such as "(batch, time)".

    Raises:
        ValueError: if a leaf has other leading axes.
    """
    for leaf in jax.tree.leaves(tree):
        shape = jnp.shape(leaf)
        message = f"{name} must have the leading axes {axis_names} = {leading_shape}, not {shape}"
        abstract_leaf = jax.ShapeDtypeStruct(shape, float)
        chex.assert_shape(
            abstract_leaf, (*leading_shape, ...), custom_message=message, exception_type=ValueError
        )


def check_same_shapes(description: str, first: Tree, second: Tree) -> None:
    """Checks that two states have the same structure and shapes, so that arithmetic does not broadcast them.

    Args:
        description: the names of both states in the error message, such as "h(z) and w".
        first, second: the states.

    Raises:
        ValueError: if the structures or the shapes differ.
    """
    first_shapes = jax.tree.map(lambda leaf: list(jnp.shape(leaf)), first)
    second_shapes = jax.tree.map(lambda leaf: list(jnp.shape(leaf)), second)
    if jax.tree.flatten(first_shapes) != jax.tree.flatten(second_shapes):
        raise ValueError(
            f"{description} must have the same shape, but have {first_shapes} and {second_shapes}"
        )


def get_batch_size(name: str, batch: Tree) -> int:
    """Returns the length of the leading axis that all leaves of `batch` share.

    Raises:
        ValueError: if the batch is empty or its leaves disagree. The message refers to the batch as `name`.
    """
    leaves = jax.tree.leaves(batch)
    if not leaves or jnp.ndim(leaves[0]) == 0 or len(leaves[0]) == 0:
        shapes = jax.tree.map(jnp.shape, batch)
        raise ValueError(
            f"{name} must be a non-empty batch of states with one leading axis, but has the shape {shapes}"
        )
    batch_size = len(leaves[0])
    check_leading_axes(name, batch, (batch_size,), "(batch,)")
    return batch_size


def replace_padding(batch: Tree, mask: jax.Array | None) -> Tree:
    """Overwrites the masked entries of a batch with a copy of the first valid entry.

    Padding may hold NaN. If it were masked only after the computation, the gradients would still be NaN.

    Args:
        batch: a pytree whose leaves have the leading axes of `mask`.
        mask: booleans that are true at the valid entries, or None if all are valid.

    Returns:
        A pytree of JAX arrays with the shapes of `batch`. If no entry is valid, floating-point leaves hold 1.
    """
    batch = jax.tree.map(jnp.asarray, batch)
    if mask is None:
        return batch

    def fill_leaf(leaf: jax.Array) -> jax.Array:
        first_valid_index = jnp.unravel_index(jnp.argmax(mask), mask.shape)
        fill_value = jax.lax.stop_gradient(leaf[first_valid_index])
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            fill_value = jnp.where(mask.any(), fill_value, 1)
        leaf_mask = jnp.expand_dims(mask, range(mask.ndim, leaf.ndim))
        return jnp.where(leaf_mask, leaf, jnp.broadcast_to(fill_value, leaf.shape))

    return jax.tree.map(fill_leaf, batch)


def compute_squared_error(description: str, first: Tree, second: Tree) -> jax.Array:
    """Computes |first - second|^2 between two single states, averaged over their coordinates.

    Args:
        description: the names of both states in error messages.
        first, second: states with the same structure and shapes.

    Returns:
        A real scalar of at least float32 precision.
    """
    check_same_shapes(description, first, second)
    first_leaves = jax.tree.leaves(convert_to_floats(description, first))
    second_leaves = jax.tree.leaves(convert_to_floats(description, second))
    leaf_errors = []
    for first_leaf, second_leaf in zip(first_leaves, second_leaves, strict=True):
        difference = promote_to_float32(first_leaf) - promote_to_float32(second_leaf)
        leaf_errors.append(compute_squared_magnitude(difference).sum())
    coordinate_count = sum(leaf.size for leaf in first_leaves)
    return functools.reduce(jnp.add, leaf_errors) / coordinate_count


def compute_squared_magnitude(x: jax.Array) -> jax.Array:
    """Returns |x|^2 elementwise. Unlike `abs(x) ** 2`, it has correct derivatives of every order at zero."""
    if jnp.iscomplexobj(x):
        return jnp.square(x.real) + jnp.square(x.imag)
    return jnp.square(x)


def promote_to_float32(x: jax.Array) -> jax.Array:
    """Returns `x` with at least float32 precision, since half-precision sums round coarsely and overflow."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def map_leading_axes(function: Callable[..., Tree], *arrays: Any) -> Tree:
    """Applies a function of single vectors over any number of leading axes.

    Args:
        function: takes one vector from each of `arrays`.
        arrays: (..., size) arrays with equal leading axes. Any but the first may be None, which is passed on.

    Returns:
        The results of `function`, with the same leading axes.
    """
    for _ in range(arrays[0].ndim - 1):
        function = jax.vmap(function)
    return function(*arrays)
