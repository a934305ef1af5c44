"""The entry point of `conjax train`, `conjax study` and `conjax align`, and their exit codes."""

import argparse
import gc
import sys
import traceback
from collections.abc import Sequence

import conjax
from conjax.cli import align, study, train
from conjax.cli.streams import ignore_broken_pipes
from conjax.workers import WorkerLostError

EXIT_INVALID_INPUT = 2
EXIT_CRASHED = 3
"""Python's own exit code for an exception is 1, which here means a rejected run."""
EXIT_INTERRUPTED = 130

_GC_THRESHOLD = 100_000
"""Importing and tracing allocate many long-lived objects, which frequent collections would scan in vain."""
_COMMANDS = {
    "train": (train, "train two models and the map between them"),
    "study": (study, "train every arm of a study on several seeds, and compare the arms"),
    "align": (align, "find the map between recordings, and give a verdict"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. Invalid input, an interrupt or a lost worker is reported in one line on stderr.

    Args:
        argv: The arguments after the program name; None selects `sys.argv[1:]`.

    Returns:
        The exit code: 0 for success, 1 for a rejected run, 2 for invalid input or a file system error,
        3 for a crash of this process or a worker, and 130 for an interrupt.
    """
    with ignore_broken_pipes():
        args = _parse_arguments(argv)
        gc.set_threshold(_GC_THRESHOLD)
        return _run_and_report_errors(args)


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="conjax", description=conjax.__doc__)
    parser.add_argument("--version", action="version", version=conjax.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (module, summary) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)

    # The `--config.FIELD` flags are parsed later, once the config has been loaded.
    args, overrides = parser.parse_known_args(argv)
    if overrides and args.command == "align":
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    args.overrides = overrides
    return args


def _run_and_report_errors(args: argparse.Namespace) -> int:
    try:
        return args.run_command(args)
    except WorkerLostError as error:
        message = f"conjax: {error}"
        if args.command == "study" or args.out:
            message += "; finished work is saved, so repeat the command to resume"
        print(message, file=sys.stderr)
        return EXIT_CRASHED
    except (ValueError, OSError) as error:
        print(f"conjax: {error}", file=sys.stderr)
        return EXIT_INVALID_INPUT
    except KeyboardInterrupt as interrupt:
        print(f"conjax: {str(interrupt) or 'interrupted'}", file=sys.stderr)
        return EXIT_INTERRUPTED
    except Exception:
        traceback.print_exc()
        return EXIT_CRASHED
