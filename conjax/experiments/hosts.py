"""Data parallelism over devices and processes. Only the primary process, of index 0, accesses files."""

from collections.abc import Callable
from typing import Any

import jax
import loky
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from conjax.training.step import BATCH_AXIS

_MIN_SHARD_SIZE = 16
"""With fewer sequences on each device, overhead dominates a training step on a CPU."""


def choose_cpu_device_count(batch_size: int) -> int:
    """Chooses how many CPU devices to split a batch over, since XLA runs a small step on one core.

    Returns:
        The largest divisor of `batch_size` that is at most the core count and leaves each device at least
        `_MIN_SHARD_SIZE` sequences, or 1 if there is none.
    """
    max_count = min(loky.cpu_count(), batch_size // _MIN_SHARD_SIZE)
    divisors = [count for count in range(1, max_count + 1) if batch_size % count == 0]
    return max(divisors, default=1)


def create_batch_mesh(batch_size: int, device_count: int) -> Mesh | None:
    """Creates the one-dimensional mesh over which a batch is sharded.

    Args:
        batch_size: The value of `train.batch`.
        device_count: The value of `train.devices`; 0 selects every device.

    Returns:
        The mesh, or None for a single device.

    Raises:
        ValueError: If `device_count` cannot be provided, or does not divide `batch_size`.
    """
    devices = jax.devices()
    if device_count > len(devices):
        raise ValueError(f"train.devices is {device_count}, but JAX has only {len(devices)} devices")
    if jax.process_count() > 1 and device_count not in (0, len(devices)):
        raise ValueError(
            f"train.devices is {device_count}, but distributed training uses all {len(devices)} devices; "
            "leave train.devices at 0"
        )
    if device_count:
        devices = devices[:device_count]
    if batch_size % len(devices):
        raise ValueError(
            f"train.batch ({batch_size}) does not divide among {len(devices)} devices; "
            f"use a multiple of {len(devices)}, or set train.devices"
        )
    if len(devices) == 1:
        return None
    return Mesh(np.array(devices), (BATCH_AXIS,))


def replicate_on_mesh(tree: Any, mesh: Mesh | None) -> Any:
    """Copies a pytree of arrays to every device.

    Args:
        tree: A pytree that has the same value in every process.
        mesh: From `create_batch_mesh`; None selects the default device.

    Returns:
        A pytree of replicated JAX arrays, with the same structure and shapes.
    """
    if mesh is None:
        return jax.device_put(jax.device_get(tree))
    sharding = NamedSharding(mesh, PartitionSpec())

    def replicate_leaf(leaf: Any) -> jax.Array:
        return jax.make_array_from_process_local_data(sharding, np.asarray(leaf), np.shape(leaf))

    return jax.tree.map(replicate_leaf, tree)


def is_primary_process() -> bool:
    """Returns whether this process has index 0, as a process that is not distributed does."""
    return jax.process_index() == 0


def broadcast_from_primary(tree: Any) -> Any:
    """Returns the primary process's `tree`. Every process must call this, with the same shapes."""
    if jax.process_count() == 1:
        return tree
    return jax.device_get(multihost_utils.broadcast_one_to_all(tree))


def reduce_any_over_processes(flag: bool) -> bool:
    """Returns whether `flag` is true in any process. Every process must call this."""
    if jax.process_count() == 1:
        return flag
    flags = multihost_utils.process_allgather(np.int32(flag))
    return bool(flags.any())


def run_on_primary_process[Result](action: Callable[[], Result]) -> Result | None:
    """Calls `action` in the primary process only. Every process must call this.

    Returns:
        The result of `action` in the primary process, and None in the others.

    Raises:
        ValueError: In the other processes if `action` raises, since they would otherwise wait indefinitely.
    """
    result = None
    failed_here = True
    try:
        if is_primary_process():
            result = action()
        failed_here = False
    finally:
        failed_anywhere = reduce_any_over_processes(failed_here)
    if failed_anywhere:
        raise ValueError(
            f"process 0 failed; aborting process {jax.process_index()} of {jax.process_count()}. "
            "See the output of process 0."
        )
    return result
