"""The GPUs that each process selects under Slurm and MPI, whose environment variables are mocked."""

import os

import jax
import pytest

from conjax.cli.main import main

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
SBATCH = {"SLURM_TASKS_PER_NODE": "4", "SLURM_LOCALID": "0", "SLURM_GPUS_PER_TASK": "1", **FOUR_GPUS}
UNEVEN_NODES = {"SLURM_TASKS_PER_NODE": "4(x2),2", **FOUR_GPUS}
ONE_TASK_PER_NODE = {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_LOCALID": "0"}


def create_open_mpi_variables(rank, size):
    return {"OMPI_COMM_WORLD_LOCAL_RANK": str(rank), "OMPI_COMM_WORLD_LOCAL_SIZE": str(size)}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({**ONE_TASK_PER_NODE, "SLURM_NODEID": "1", **FOUR_GPUS}, [0, 1, 2, 3]),
        (ONE_TASK_PER_NODE, []),
        ({**UNEVEN_NODES, "SLURM_NODEID": "2", "SLURM_LOCALID": "1"}, [2, 3]),
        ({**UNEVEN_NODES, "SLURM_NODEID": "1", "SLURM_LOCALID": "3"}, [3]),
        ({"SLURM_TASKS_PER_NODE": "4", "SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({**FOUR_GPUS, **create_open_mpi_variables(rank=0, size=2)}, [0, 1]),
        ({**SBATCH, **create_open_mpi_variables(rank=3, size=4)}, [3]),
        ({**SBATCH, **create_open_mpi_variables(rank=1, size=2)}, [2, 3]),
        ({**SBATCH, **create_open_mpi_variables(rank=0, size=1)}, [0, 1, 2, 3]),
        ({**SBATCH, "MPI_LOCALNRANKS": "4", "MPI_LOCALRANKID": "2"}, [2]),
        ({"SLURM_TASKS_PER_NODE": "1", "JAX_LOCAL_DEVICE_IDS": "2", **FOUR_GPUS}, None),
    ],
)
def test_the_processes_of_a_host_divide_all_of_its_gpus(variables, expected, monkeypatch):
    selections = []

    def record_selection(*_, local_device_ids, **__):
        selections.append(local_device_ids)
        raise ValueError("there is no cluster")

    launcher_prefixes = ("SLURM", "OMPI", "MPI", "CUDA")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(launcher_prefixes)
    }
    monkeypatch.setattr(os, "environ", environment | variables)
    monkeypatch.setattr(jax.distributed, "initialize", record_selection)
    assert main(["train", "--config=smoke", "--distributed"]) == 2
    assert selections == [expected]
