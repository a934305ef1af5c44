"""Divides a host's GPUs among the processes that Slurm or MPI has started on it."""

import os
import re
from typing import NamedTuple

_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),  # Open MPI
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
)
"""The environment variables that hold a process's rank on its host, and that host's process count."""


class _LocalPlacement(NamedTuple):
    """A process's rank on its host, the host's process count, and whether Slurm binds GPUs to each."""

    rank: int
    process_count: int
    has_bound_gpus: bool


def select_local_gpus() -> list[int] | None:
    """Selects this process's share of the visible GPUs.

    By default, JAX gives each process only the GPU whose index is its rank on the host, and leaves any other
    GPUs idle.

    Returns:
        The `local_device_ids` for `jax.distributed.initialize`. An empty list selects every GPU, and None
        leaves the choice to JAX.
    """
    rank, process_count, has_bound_gpus = _read_local_placement()
    visible_count = len(re.findall(r"[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", "")))
    if "JAX_LOCAL_DEVICE_IDS" in os.environ or rank >= process_count:
        return None
    if process_count > 1 and not visible_count:
        return None
    if process_count == 1 or visible_count < process_count or has_bound_gpus:
        return list(range(visible_count))  # The visible GPUs are already this process's share.
    gpus_per_process = visible_count // process_count
    return list(range(rank * gpus_per_process, (rank + 1) * gpus_per_process))


def _read_local_placement() -> _LocalPlacement:
    """Reads the launcher's environment variables.

    MPI takes precedence, as in JAX: under `mpirun` inside `sbatch`, every rank inherits the Slurm variables
    of the batch script, which has local rank 0 and all of the host's GPUs.
    """
    for rank_variable, count_variable in _MPI_VARIABLES:
        if rank_variable in os.environ and count_variable in os.environ:
            rank = int(os.environ[rank_variable])
            return _LocalPlacement(rank, int(os.environ[count_variable]), has_bound_gpus=False)

    rank = int(os.environ.get("SLURM_LOCALID", 0))
    encoded_counts = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE")
    if not encoded_counts:
        return _LocalPlacement(rank, process_count=1, has_bound_gpus=False)

    # Slurm uses a run-length encoding: "2(x3),1" is 2, 2, 2, 1.
    counts_by_node: list[int] = []
    for count, repetitions in re.findall(r"(\d+)(?:\(x(\d+)\))?", encoded_counts):
        counts_by_node.extend([int(count)] * int(repetitions or 1))
    node_index = int(os.environ.get("SLURM_NODEID", 0))
    return _LocalPlacement(rank, counts_by_node[node_index], "SLURM_GPUS_PER_TASK" in os.environ)
