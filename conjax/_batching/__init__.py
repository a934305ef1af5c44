"""`vmap` and `scan` over batches of states, with the optimizations that make them faster on a CPU.

Every function here takes and returns arrays with the batch axis first, and computes the same values as its
plain JAX equivalent. Internally, the optimized path keeps the batch on the last axis.

That path depends on JAX internals. It is disabled on accelerators, on JAX releases newer than the tested
ones, and by the environment variable CONJAX_PLAIN_VMAP=1. docs/speed.md gives the gain of each optimization.
"""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_NEWEST_TESTED_JAX = (0, 12)

# The primitives whose outputs a scan stores for the backward pass. Recomputing any other output, such as a
# sum, is cheaper than storing it at each step. "name" is the primitive of `checkpoint_name`.
_STORED_PRIMITIVES = {"dot_general", "conv_general_dilated", "tanh", "logistic", "exp", "name"}


def uses_plain_vmap(*batches: Any) -> bool:
    """Returns whether the optimized path is disabled, in this process or for the pytrees `batches`."""
    if os.environ.get("CONJAX_PLAIN_VMAP", "0") not in ("", "0"):
        return True
    if jax.default_backend() != "cpu" or jax.__version_info__[:2] > _NEWEST_TESTED_JAX:
        return True
    return any(_requires_plain_vmap(leaf) for leaf in jax.tree.leaves(batches))


def vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """The equivalent of `jax.vmap(function)`.

    Args:
        function: a function of single states.

    Returns:
        A function of positional arguments whose leaves are (batch, ...), with (batch, ...) results.
    """

    def batched_function(*batches: Any) -> Any:
        if uses_plain_vmap(batches):
            return jax.vmap(function)(*batches)
        batches = _move_axis(batches, 0, -1)
        outputs = _vmap_last_axis(function)(*batches)
        return _move_axis(outputs, -1, 0)

    return batched_function


def scan(step: Callable[..., Any], states: Any, inputs: Any, length: int, remat: bool = False) -> Any:
    """Runs `jax.lax.scan` from each state of a batch.

    Args:
        step: maps one state and one input to the next state and an output.
        states: (batch, ...) initial states.
        inputs: (batch, length, ...) inputs, or None.
        length: the number of steps.
        remat: whether the backward pass recomputes each step, and so stores only the states.

    Returns:
        The (batch, length, ...) outputs of `step`.
    """
    if uses_plain_vmap(states, inputs):
        return _scan_with_plain_vmap(step, states, inputs, length, remat)
    policy = None if remat else _should_store_output
    batched_step = jax.checkpoint(_vmap_last_axis(step), prevent_cse=False, policy=policy)
    states, inputs = _move_axis((states, inputs), 0, -1)
    _, outputs = jax.lax.scan(batched_step, states, inputs, length)
    return _move_axis(outputs, -1, 0)


def flatten_time_and_batch(sequences: Any, times: Any = slice(None)) -> Any:
    """Selects time steps from a batch of sequences, and merges them into the batch axis.

    Args:
        sequences: a pytree of (batch, time, ...) arrays.
        times: a slice or an integer array that indexes the time axis.

    Returns:
        A pytree of (selected_times * batch, ...) arrays, in time-major order.
    """

    def flatten_leaf(leaf: jax.Array) -> jax.Array:
        if uses_plain_vmap(leaf):
            time_major = jnp.moveaxis(leaf[:, times], 0, 1)
            return time_major.reshape(-1, *time_major.shape[2:])
        selected = jnp.moveaxis(leaf, 0, -1)[times]  # (time, ..., batch)
        selected = jnp.moveaxis(selected, 0, -2)  # (..., time, batch)
        merged = selected.reshape(*selected.shape[:-2], -1)
        return jnp.moveaxis(merged, -1, 0)

    return jax.tree.map(flatten_leaf, sequences)


def apply_to_both_models(function: Callable[..., Any], first: Any, second: Any) -> tuple[Any, Any]:
    """Computes `function(*first)` and `function(*second)`, as one stacked computation if the shapes allow it.

    Two recurrences with equal shapes run faster when stacked than in sequence.

    Args:
        function: returns a pytree of (batch, ...) arrays.
        first, second: the positional arguments of the two calls.

    Returns:
        The results of the two calls.
    """
    if _get_structure_and_shapes(first) != _get_structure_and_shapes(second):
        return function(*first), function(*second)
    stacked_arguments = jax.tree.map(lambda *leaves: jnp.stack(leaves), first, second)
    stacked_outputs = jax.vmap(function)(*stacked_arguments)

    # Unstacking with the batch axis last preserves the layout that the neighboring operations use.
    stacked_leaves, structure = jax.tree.flatten(_move_axis(stacked_outputs, 1, -1))
    leaf_pairs = [jnp.unstack(leaf) for leaf in stacked_leaves]
    first_outputs = jax.tree.unflatten(structure, [pair[0] for pair in leaf_pairs])
    second_outputs = jax.tree.unflatten(structure, [pair[1] for pair in leaf_pairs])
    return _move_axis(first_outputs, -1, 0), _move_axis(second_outputs, -1, 0)


def _requires_plain_vmap(leaf: Any) -> bool:
    """An empty batch has no state to trace, and explicit sharding needs the batching rules of `jax.vmap`."""
    return leaf.size == 0 or any(jax.typeof(leaf).sharding.spec)


def _scan_with_plain_vmap(
    step: Callable[..., Any], states: Any, inputs: Any, length: int, remat: bool
) -> Any:
    if remat:
        step = jax.checkpoint(step, prevent_cse=False)

    def scan_sequence(state: Any, sequence_inputs: Any) -> Any:
        _, outputs = jax.lax.scan(step, state, sequence_inputs, length)
        return outputs

    return jax.vmap(scan_sequence)(states, inputs)


def _get_structure_and_shapes(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]


def _should_store_output(primitive: Any, *operands: Any, **_: Any) -> bool:
    """The `jax.checkpoint` policy of `scan`. JAX cannot store a complex output, so those are recomputed."""
    if primitive.name not in _STORED_PRIMITIVES:
        return False
    return all(jnp.issubdtype(operand.dtype, jnp.floating) for operand in operands)


def _vmap_last_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    # That module imports JAX internals, which must not be imported on an untested release.
    from conjax._batching.batch_last import vmap_last_axis

    return vmap_last_axis(function)


def _move_axis(tree: Any, source: int, destination: int) -> Any:
    """Moves an axis of every leaf.

    XLA cancels one function's move of the batch to the front against the next function's move to the back,
    so the batch stays on the last axis throughout a compiled program.
    """
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), tree)
