"""Digests of everything that determines an alignment, by which `pairwise` recognizes a stored one."""

import hashlib
from collections.abc import Iterable

import numpy as np

import conjax
from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.options import AlignmentOptions
from conjax.alignment.preprocessing.validation import ValidatedRecording

_PROBE_COUNT = 2048
"""The number of recorded states on which a step function is evaluated."""


def compute_recording_digest(recording: ValidatedRecording) -> str:
    """Returns a SHA-256 digest of a system's name, dt, conditions, states, inputs and step function.

    A step function is identified twice. Its program text covers the states that were not recorded, and its
    values on recorded states cover what the text omits, such as the body of a host callback.
    """
    metadata = (recording.name, recording.dt, recording.conditions, len(recording.states))
    parts = [repr(metadata)]
    arrays = [*recording.states, *(recording.inputs or [])]

    if recording.step is not None:
        parts.append(recording.step.format_program())
        if recording.step.first_input is not None:
            arrays.append(recording.step.first_input)
        states = np.concatenate(recording.states)
        inputs = states[:, :0] if recording.inputs is None else np.concatenate(recording.inputs)
        complete_rows = np.flatnonzero(np.isfinite(states.sum(axis=1) + inputs.sum(axis=1)))
        probe_rows = subsample_rows(complete_rows, _PROBE_COUNT)
        arrays.append(recording.step(states[probe_rows], inputs[probe_rows]))

    for array in arrays:
        parts.append(repr(array.shape))
        parts.append(hashlib.sha256(array.tobytes()).hexdigest())
    return _hash_strings(parts)


def compute_pair_digest(digest_a: str, digest_b: str, options: AlignmentOptions) -> str:
    """Returns a SHA-256 digest of two recordings' digests in order, the options and conjax's version."""
    return _hash_strings([digest_a, digest_b, repr(options), conjax.__version__])


def _hash_strings(strings: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(strings)).encode()).hexdigest()
