"""`conjax study`: trains and compares the arms of a study."""

import argparse
import contextlib
from typing import TYPE_CHECKING

from conjax.cli.cluster import add_worker_arguments, connect_to_cluster
from conjax.cli.config_flags import add_config_arguments, choose_work_directory, parse_config
from conjax.cli.jax_startup import enable_compilation_cache, reserve_cpu_devices, start_cpu_devices
from conjax.workers import share_gpu_memory

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `conjax study`."""
    add_config_arguments(parser)
    add_worker_arguments(parser, "runs")


def run_command(args: argparse.Namespace) -> int:
    """Runs or resumes the study, and prints its tables.

    Returns:
        The exit code 0, even if runs were rejected, since a rejection is one of a study's results.
    """
    from conjax.experiments.study import study
    from conjax.reports.study_tables import format_study

    with contextlib.ExitStack() as stack:
        if args.scheduler:  # This process also uses JAX, and may be on the same host as a worker.
            stack.enter_context(share_gpu_memory())
        enable_compilation_cache()
        with reserve_cpu_devices(1):
            config = parse_config(args)
        _start_jax()

        work_directory = choose_work_directory(args, _get_study_identity(config))
        executor = stack.enter_context(connect_to_cluster(args.scheduler, _start_jax))
        results = study(config, work_directory, workers=args.workers, executor=executor)
    print(f"{format_study(results)}\nThe study is in {work_directory}")
    return 0


def _start_jax() -> None:
    """Starts JAX with the same settings here and on each worker, so that their results are identical."""
    enable_compilation_cache()
    start_cpu_devices(1)


def _get_study_identity(config: "ConfigDict") -> "ConfigDict":
    """Returns the part of `config.run` from which the name of the default work directory is hashed."""
    from ml_collections import ConfigDict

    from conjax.config.loading import flatten_config
    from conjax.storage.run_migrations import select_identifying_fields

    # The config of a single run has no "run" section. `study` rejects it with a specific message.
    identity = config.get("run", config).copy_and_resolve_references().unlock()
    fields = flatten_config(identity)
    for name in fields.keys() - select_identifying_fields(fields).keys():
        del identity[name]
    for name, section in identity.items():
        if isinstance(section, ConfigDict) and not section:
            del identity[name]
    return identity
