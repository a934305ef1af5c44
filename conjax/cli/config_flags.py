"""The flags that `conjax train` and `conjax study` share: the config, its overrides and `--workdir`."""

import argparse
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_HASH_LENGTH = 8


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds `--config` and `--workdir`."""
    parser.add_argument("--config", required=True, help="the name of a bundled config, or a path")
    parser.add_argument(
        "--workdir", help="the directory of the results; the same command resumes (default: under runs/)"
    )
    parser.epilog = "Every field of the config is also a flag, as in --config.seed=1."


def parse_config(args: argparse.Namespace) -> "ConfigDict":
    """Loads `args.config`, and applies the `--config.FIELD=VALUE` flags in `args.overrides`.

    Returns:
        The locked config.

    Raises:
        ValueError: If the config cannot be loaded, or an override is invalid.
    """
    from absl import flags
    from ml_collections import config_flags

    from conjax.config.loading import load_config

    config = load_config(args.config)
    flag_values = flags.FlagValues()
    argv = ["conjax", *args.overrides]
    try:
        config_flags.DEFINE_config_dict("config", config, flag_values=flag_values, sys_argv=argv)
        _, *unparsed_arguments = flag_values(argv)
    except (flags.Error, AttributeError, KeyError, IndexError, TypeError) as error:
        cause = " ".join(str(error.args[0]).split())
        raise ValueError(f"invalid flag: {cause}") from error
    if unparsed_arguments:
        raise ValueError(f"unexpected arguments: {' '.join(unparsed_arguments)}")
    return flag_values.config


def choose_work_directory(args: argparse.Namespace, identity: object) -> str | Path:
    """Returns `args.workdir`, or by default `runs/<config name>-<hash of repr(identity)>`.

    With the default, a repeated command resumes, and a command with another config starts separately.
    """
    if args.workdir:
        return args.workdir
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:_HASH_LENGTH]
    return Path("runs") / f"{Path(args.config).stem}-{digest}"
