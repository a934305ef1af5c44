"""The content of `conjax align --out`: the archives, the figures and results.json."""

import argparse
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import conjax
from conjax.cli.align_directory import SCORES_FIGURE, OutputDirectory
from conjax.cli.reader_flags import get_reader_options

if TYPE_CHECKING:
    from conjax.alignment.pairwise import PairwiseAlignment

_VERDICTS_WORST_FIRST = ("different", "inconclusive", "conjugate")


def compute_command_digest(recordings: Mapping[str, "conjax.Recording"], options: Mapping[str, Any]) -> str:
    """Returns 12 hexadecimal digits that identify the recordings, the options and conjax's version."""
    digest = hashlib.sha256(repr((conjax.__version__, options)).encode())
    for name, recording in recordings.items():
        arrays: list[np.ndarray] = []
        for signal in (recording.states, recording.inputs):
            trials = signal if isinstance(signal, list) else [signal]
            arrays.extend(np.ascontiguousarray(trial) for trial in trials if trial is not None)
        shapes = [array.shape for array in arrays]
        digest.update(repr((name, recording.dt, recording.conditions, shapes)).encode())
        for array in arrays:
            digest.update(array.data)
    return digest.hexdigest()[:12]


def write_results(result: "PairwiseAlignment", output: OutputDirectory, args: argparse.Namespace) -> None:
    """Stages every file and then publishes them, so that a failure leaves an earlier result intact."""
    from conjax.alignment.pairwise import MAX_DETAILED_SYSTEM_COUNT

    store = output.store
    has_pair_details = len(result.names) <= MAX_DETAILED_SYSTEM_COUNT
    for pair, alignment in result.alignments.items():
        store.save_alignment(pair)
        if has_pair_details:
            alignment.plot(store.get_path(pair).with_suffix(".png"))

    if len(result.names) == 2:
        record = result.alignments[0, 1].to_dict()
    else:
        result.plot(store.directory / SCORES_FIGURE, args.labels)
        worst_verdict = next(verdict for verdict in _VERDICTS_WORST_FIRST if verdict in result.verdicts)
        record = {"verdict": worst_verdict, "score": float(result.scores.max()), "labels": args.labels}
        record |= result.to_dict(maps=has_pair_details)

    files = [{"file": spec} | get_reader_options(args, index) for index, spec in enumerate(args.files)]
    output.publish(record | {"files": files, "seed": args.seed})
