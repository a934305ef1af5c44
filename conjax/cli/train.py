"""`conjax train`: trains one run, on one host or several."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from conjax.cli.config_flags import add_config_arguments, choose_work_directory, parse_config
from conjax.cli.jax_startup import enable_compilation_cache, reserve_cpu_devices, start_cpu_devices

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `conjax train`."""
    add_config_arguments(parser)
    group = parser.add_argument_group(
        "several hosts",
        "Run the same command on each host, with either --distributed or all of the other three flags.",
    )
    group.add_argument(
        "--distributed", action="store_true", help="detect the cluster (Slurm, MPI or Cloud TPU)"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    group.add_argument("--processes", type=int, help="the number of processes")
    group.add_argument("--process", type=int, help="the index of this process")


def run_command(args: argparse.Namespace) -> int:
    """Trains or resumes the run, and prints its results.

    Returns:
        The exit code, which is the same in every process: 0 if the run is accepted, and 1 if it is rejected.
    """
    config = _load_config_and_start_jax(args)

    from conjax.experiments.hosts import reduce_any_over_processes
    from conjax.experiments.run import train
    from conjax.reports.run_table import format_run

    work_directory = choose_work_directory(args, _get_run_identity(config))
    results = train(config, work_directory)
    is_rejected = False
    if results is not None:  # Only the primary process receives the results.
        print(f"{format_run(results)}\nThe run is in {work_directory}")
        is_rejected = results["status"] != "accepted"
    return int(reduce_any_over_processes(is_rejected))


def _load_config_and_start_jax(args: argparse.Namespace) -> "ConfigDict":
    """Returns the validated config.

    A config file may create an array, which starts JAX. Everything that JAX reads when it starts is therefore
    set before the file is loaded.
    """
    import jax
    import loky

    from conjax.config.validation import validate_config
    from conjax.experiments.hosts import choose_cpu_device_count

    enable_compilation_cache()
    if _initialize_distributed(args):
        return validate_config(parse_config(args))

    reserved_count = max(loky.cpu_count(), _get_devices_flag(args))
    with reserve_cpu_devices(reserved_count) as has_started:
        config = parse_config(args)
    config = validate_config(config)

    device_count = config.train.devices or choose_cpu_device_count(config.train.batch)
    if has_started.is_set() and jax.default_backend() == "cpu":
        config.train.devices = device_count  # The mesh uses only this many of the reserved devices.
    elif device_count > 1:  # One device keeps JAX's defaults, to match `conjax.train` bit for bit.
        start_cpu_devices(device_count)
    return config


def _get_devices_flag(args: argparse.Namespace) -> int:
    """Returns the value of `--config.train.devices` without loading the config, or 0 if there is none."""
    values = re.findall(r"--config\.train\.devices[= ](\d+)", " ".join(args.overrides))
    return max(map(int, values), default=0)


def _initialize_distributed(args: argparse.Namespace) -> bool:
    """Connects to the other processes if the flags request it, and returns whether they do."""
    import jax

    from conjax.experiments.launchers import select_local_gpus

    is_flag_given = [value is not None for value in (args.coordinator, args.processes, args.process)]
    has_coordinator = all(is_flag_given)
    if any(is_flag_given) and not has_coordinator:
        raise ValueError("--coordinator, --processes and --process must be given together")
    if has_coordinator and not 0 <= args.process < args.processes:
        raise ValueError(f"--process must be from 0 to {args.processes - 1}, got {args.process}")
    if not (args.distributed or has_coordinator):
        return False

    jax.distributed.initialize(
        args.coordinator,
        args.processes,
        args.process,
        local_device_ids=select_local_gpus(),
        coordinator_bind_address=args.coordinator,  # By default, JAX listens on every interface.
    )
    return True


def _get_run_identity(config: "ConfigDict") -> list[tuple[str, Any]]:
    """Returns the sorted fields from which the name of the default work directory is hashed."""
    from conjax.config.loading import flatten_config
    from conjax.config.schema import RESUMABLE_FIELDS
    from conjax.storage.run_migrations import select_identifying_fields

    fields = select_identifying_fields(flatten_config(config))
    return sorted((name, value) for name, value in fields.items() if name not in RESUMABLE_FIELDS)
