"""`conjax align A B [C ...]`: reads recordings, prints the verdict, and stores it on request."""

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING, Any

import conjax
from conjax.cli.cluster import add_worker_arguments, connect_to_cluster
from conjax.cli.reader_flags import add_reader_arguments
from conjax.workers import share_gpu_memory

if TYPE_CHECKING:
    from conjax.alignment.pairwise import PairwiseAlignment
    from conjax.cli.align_directory import AlignmentCheckpointStore

_ALIGNMENT_OPTIONS = ("paired", "map", "fit_time_scale", "seed", "rank", "tolerance")
"""The flags that are passed to `pairwise` as keyword arguments of the same name."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `conjax align`."""
    parser.add_argument(
        "files", nargs="+", metavar="FILE[:KEY]", help="two or more .npy, .npz, .mat, HDF5, CSV or TSV files"
    )
    parser.add_argument(
        "--paired", action="store_true", help="row t of every file was recorded at the same time"
    )
    parser.add_argument(
        "--map",
        default="auto",
        choices=("auto", "orthogonal", "affine", "flow"),
        help="the family of maps (default: auto, the simplest that fits)",
    )
    parser.add_argument("--fit-time-scale", action="store_true", help="also fit the ratio of the time scales")
    parser.add_argument(
        "--rank", type=int, metavar="N", help="the number of dimensions to compare (default: from the data)"
    )
    parser.add_argument("--tolerance", type=float, metavar="X", help="the largest score of a conjugate pair")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same result")
    parser.add_argument("--out", metavar="DIR", help="write the results; the same command resumes")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier alignment in DIR")
    parser.add_argument(
        "--labels",
        type=lambda text: text.split(","),
        help="a label for each file, which colors the figure: a,a,b",
    )
    add_worker_arguments(parser, "pairs")
    add_reader_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    """Aligns every pair of files, prints the verdict, and writes the results if `--out` is given.

    Returns:
        The exit code 0, for any verdict.

    Raises:
        ValueError: If a file or a flag is invalid.
        OSError: If the results cannot be written.
    """
    # These modules import NumPy, which is too slow for --help.
    from conjax.cli.align_directory import RESULTS, SCORES_FIGURE, check_output_path, open_output_directory
    from conjax.cli.align_output import compute_command_digest, write_results
    from conjax.storage.files import require_local_path

    if len(args.files) < 2:
        raise ValueError(f"align needs at least two files, got {len(args.files)}")
    if args.labels and len(args.labels) != len(args.files):
        raise ValueError(f"there are {len(args.files)} files, but {len(args.labels)} --labels")
    if not args.out:
        _print_verdict(_align_recordings(args, _read_and_describe_files(args), store=None))
        return 0

    output_path = require_local_path(args.out)
    check_output_path(output_path)
    recordings = _read_and_describe_files(args)
    digest = compute_command_digest(recordings, _get_alignment_options(args))
    with open_output_directory(output_path, list(recordings), digest, args.overwrite) as output:
        if output.store:
            print(f"Resuming, with {len(output.store):,} pairs done.", file=sys.stderr)
        result = _align_recordings(args, recordings, output.store)
        try:
            write_results(result, output, args)
        finally:  # The verdict is printed even if the disk is full.
            _print_verdict(result)

        figure_name = SCORES_FIGURE if len(recordings) > 2 else "alignment.png"
        print(f"Wrote {output_path / RESULTS}, with the maps and {figure_name} beside it.")
        for directory in output.remove_stale_directories():
            print(
                f"Kept {directory}, an interrupted alignment of other files. Repeat its command with "
                "--overwrite to resume it, or delete it.",
                file=sys.stderr,
            )
    return 0


def _get_alignment_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _ALIGNMENT_OPTIONS}


def _read_and_describe_files(args: argparse.Namespace) -> dict[str, "conjax.Recording"]:
    from conjax.cli.align_files import describe_recording, read_files

    recordings = read_files(args)
    # A failing stdout must not prevent the files from being written. It fails again at the verdict.
    with contextlib.suppress(OSError, UnicodeError):
        for name, recording in recordings.items():
            print(f"{name}: {describe_recording(recording)}", flush=True)
    return recordings


def _align_recordings(
    args: argparse.Namespace,
    recordings: dict[str, "conjax.Recording"],
    store: "AlignmentCheckpointStore | None",
) -> "PairwiseAlignment":
    with share_gpu_memory(), connect_to_cluster(args.scheduler) as executor:
        return conjax.pairwise(
            list(recordings.values()),
            names=list(recordings),
            progress=len(recordings) > 2 and sys.stderr.isatty(),
            workers=args.workers,
            executor=executor,
            store=store,
            **_get_alignment_options(args),
        )


def _print_verdict(result: "PairwiseAlignment") -> None:
    if len(result.names) > 2:
        print(result, flush=True)
    else:
        print(result.alignments[0, 1], flush=True)
