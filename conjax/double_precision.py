"""Runs one function in float64 inside a float32 program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap


def run_in_float64(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Wraps a function so that it computes in float64, also under `jit` and `vmap`.

    `jax.enable_x64` alone is not enough: JAX batches and lowers a traced function after that context has
    ended, and then truncates it to float32. The wrapper does both inside the context.

    Args:
        function: maps floating-point arrays or None to one array. It must not close over traced values.

    Returns:
        The same function, whose result has the dtype of its first argument. It is not differentiable.
    """

    def compute_result(*arguments: Any) -> jax.Array:
        precise_arguments = jax.tree.map(lambda array: array.astype(jnp.float64), arguments)
        return function(*precise_arguments).astype(arguments[0].dtype)

    @custom_vmap
    def batchable(*arguments: Any) -> jax.Array:
        shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arguments)
        # Exporting lowers the function now. Some primitives are traced again when they are lowered.
        # Outside the mesh of a `shard_map`, the linear solvers of lineax see the types that they expect.
        with jax.enable_x64(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            exported = jax.export.export(jax.jit(compute_result))(*shapes)
        return exported.call(*arguments)

    @batchable.def_vmap
    def compute_batch(batch_size: int, is_batched: list[Any], *arguments: Any) -> tuple[jax.Array, bool]:
        in_axes = [0 if flag else None for flag in is_batched]
        return run_in_float64(jax.vmap(function, in_axes))(*arguments), True

    wrapped = jax.custom_jvp(batchable)

    @wrapped.defjvp
    def refuse_derivative(arguments: Any, tangents: Any) -> Any:
        raise ValueError("an implicit solve is differentiable only in float64; set JAX_ENABLE_X64=1")

    return wrapped
