"""Reads the files of `conjax align`, and describes each recording."""

import argparse
import os
from dataclasses import replace

import numpy as np

from conjax.cli.reader_flags import check_reader_flags, get_reader_options, replace_keywords_with_flags
from conjax.readers.files import read_recording
from conjax.readers.sources import split_spec
from conjax.trials import Recording

_DT_RELATIVE_TOLERANCE = 1e-3
"""Estimates of the same dt from rounded or jittered timestamps differ by less than this."""
_MAX_DT_RATIO = 50
"""A larger ratio suggests different units, such as minutes and seconds."""


def read_files(args: argparse.Namespace) -> dict[str, Recording]:
    """Reads each of `args.files` with its reader flags.

    Returns:
        The recordings in order, by the unique names under which they are printed.

    Raises:
        ValueError: If a file cannot be read, or the files' time steps are ambiguous.
    """
    check_reader_flags(args)
    file_indices = range(len(args.files))
    recordings = [_read_file(args, index) for index in file_indices]
    strides = {get_reader_options(args, index).get("stride", 1) for index in file_indices}
    # Different strides could either equalize two sampling rates or subsample one of two equal rates.
    if len(strides) > 1 and not all(recording.dt for recording in recordings):
        raise ValueError(
            "the strides differ and not every file gives its dt; state it with --dt, or --dt-a and --dt-b"
        )
    names = _create_display_names(args.files)
    return _reconcile_time_steps(dict(zip(names, recordings, strict=True)))


def describe_recording(recording: Recording) -> str:
    """Returns two lines: the recording's sizes and dt, and which parts of its file were read."""
    trials = recording.states if isinstance(recording.states, list) else [recording.states]
    inputs = recording.inputs[0] if isinstance(recording.inputs, list) else recording.inputs
    conditions = recording.conditions or ()
    labels = [label for label in conditions if label is not None]
    counts = {
        "trial": len(trials),
        "step": sum(len(trial) for trial in trials),
        "channel": trials[0].shape[1],
        "input": 0 if inputs is None else inputs.shape[1],
        "condition": len(set(labels)),
        "unlabelled trial": len(conditions) - len(labels),
        "incomplete step": sum(int(np.isnan(trial).any(axis=1).sum()) for trial in trials),
    }

    parts = []
    for noun, count in counts.items():
        if count == 1:
            parts.append(f"1 {noun}")
        elif count > 1:
            parts.append(f"{count:,} {noun}s")
    if recording.dt:
        parts.append(f"dt {recording.dt:g}")
    return f"{', '.join(parts)}\n  {recording.origin}"


def _read_file(args: argparse.Namespace, file_index: int) -> Recording:
    spec = args.files[file_index]
    options = get_reader_options(args, file_index)
    row_dt = options.pop("dt", None)
    if "header" in options:
        options["header"] = options["header"] == "yes"

    try:
        recording = read_recording(spec, **options)
    except ValueError as error:
        cause = str(error).removeprefix(f"{spec}: ")
        raise ValueError(f"{spec}: {replace_keywords_with_flags(cause, file_index)}") from error

    if row_dt is None:
        return recording
    return replace(recording, dt=row_dt * options.get("stride", 1))


def _create_display_names(specs: list[str]) -> list[str]:
    """Returns each FILE[:KEY] without its directory, and with its position if that leaves duplicates."""
    base_names = []
    for spec in specs:
        _, key = split_spec(spec)
        key_suffix = f":{key}" if key else ""
        base_names.append(os.path.basename(spec.removesuffix(key_suffix)) + key_suffix)

    names = []
    for position, name in enumerate(base_names, start=1):
        is_unique = base_names.count(name) == 1
        names.append(name if is_unique else f"{name} ({position})")
    return names


def _reconcile_time_steps(recordings: dict[str, Recording]) -> dict[str, Recording]:
    """Makes nearly equal time steps equal, and rejects those that seem to be in different units.

    Alignment resamples by dt, so a dt in another unit would change the verdict.
    """
    time_steps = sorted(
        (recording.dt, name) for name, recording in recordings.items() if recording.dt is not None
    )
    if not time_steps:
        return recordings
    min_dt, min_name = time_steps[0]
    max_dt, max_name = time_steps[-1]
    if max_dt > _MAX_DT_RATIO * min_dt:
        raise ValueError(
            f"{min_name} has dt {min_dt:g} and {max_name} has dt {max_dt:g}. If their units differ, "
            f"state the time steps with --dt, or --dt-a and --dt-b; if not, give {min_name} a stride"
        )

    reconciled = dict(recordings)
    for dt, name in time_steps:
        if dt < min_dt * (1 + _DT_RELATIVE_TOLERANCE):
            reconciled[name] = replace(recordings[name], dt=min_dt)
    return reconciled
