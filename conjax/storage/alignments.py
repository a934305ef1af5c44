"""The file format of an alignment.

Each table maps a Python attribute to its stored key. Stored keys never change: to rename an attribute, change
only the left side. A new key needs a new `VERSION` and a migration, unless a reader can do without it.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from conjax.storage.alignment_migrations import migrate_alignment_header
from conjax.storage.archives import open_archive, write_archive

FORMAT = "conjax.alignment"
VERSION = 2

_ALIGNMENT_KEYS = {
    "a": "a",
    "b": "b",
    "map": "map",
    "verdict": "verdict",
    "reason": "reason",
    "score": "score",
    "ambiguous": "ambiguous",
    "time_scale": "time_scale",
    "control_score": "control_score",
    "losses": "losses",
    "a_to_b": "a_to_b",
    "b_to_a": "b_to_a",
    "interval": "interval",
    "tolerance": "tolerance",
    "witness": "witness",
    "matched": "matched",
    "checks": "checks",
}
_SYSTEM_SUMMARY_KEYS = {
    "name": "name",
    "samples": "samples",
    "channels": "channels",
    "dt": "dt",
    "delays": "delays",
    "delay_lag": "delay_lag",
    "kept": "kept",
    "left_out": "left_out",
    "unscored": "unscored",
    "multipliers": "multipliers",
}
_DIRECTIONAL_ERROR_KEYS = {
    "error": "error",
    "floor": "floor",
    "null": "null",
    "median_error": "median_error",
    "tail_error": "tail_error",
    "tail_floor": "tail_floor",
    "noise": "noise",
    "standard_error": "standard_error",
}
_CHECK_KEYS = {"name": "name", "numbers": "numbers", "decided": "decided"}
# The attributes of an alignment that are records themselves.
_RECORD_KEYS = {
    "a": _SYSTEM_SUMMARY_KEYS,
    "b": _SYSTEM_SUMMARY_KEYS,
    "a_to_b": _DIRECTIONAL_ERROR_KEYS,
    "b_to_a": _DIRECTIONAL_ERROR_KEYS,
}
# The arrays of a transform's stage, by the stored name of its kind.
_STAGE_KEYS = {
    "linear": {
        "matrix": "matrix",
        "offset": "offset",
        "inverse_matrix": "back_matrix",
        "inverse_offset": "back_offset",
    },
    "bend": {"centers": "centres", "bandwidth": "width", "weights": "weights", "is_inverse": "undo"},
    "kernel": {
        "centers": "centres",
        "bandwidth": "width",
        "weights": "weights",
        "inverse_centers": "back_centres",
        "inverse_bandwidth": "back_width",
        "inverse_weights": "back_weights",
    },
}

CHECK_NUMBER_KEYS = {
    "map_family": "family",
    "tolerance": "tolerance",
    "score": "score",
    "score_lower_bound": "low",
    "score_upper_bound": "high",
    "error": "error",
    "floor": "floor",
    "noise": "noise",
    "horizon": "horizon",
    "lowest_snr_system_name": "faint",
    "signal_fraction": "signal",
    "shortest_system_name": "short",
    "sample_count": "steps",
    "min_steps_for_verdict": "steps_needed",
    "min_steps_for_different": "proof_needed",
    "excitation": "excitation",
    "invariant_mismatch": "witness",
    "fixed_point_eigenvalue_gap": "resting_gap",
    "step_residual": "step_residual",
    "row_error": "row_error",
    "recurrence_lag": "revisits",
    "time_scale": "time_scale",
    "reversed_score": "reversed_score",
    "input_difference": "input_gap",
    "partially_observed_system_name": "partial",
    "hidden_state_ratio": "hidden_state",
    "output_floor": "output_floor",
    "noninvertible_map_error": "one_way",
    "coverage_error": "coverage",
    "recurrence_distance": "return_gap",
    "neighbor_distortion": "stretch",
    "control_error_ratio": "control",
}
"""The key in `Check.numbers` of each field of `Evidence` that a rule cites."""

_FIGURE_DATA_PREFIX = "evidence."
# The header also has the key "paired", which is true exactly if "matched" has this value.
_PAIRED_METHOD = "rows"


class StoredAlignment(NamedTuple):
    """The content of a file, by attribute name.

    Attributes:
        fields: The attributes of the alignment other than its maps, with records as dicts.
        transforms: The map and then its alternatives, each as a list of (kind, attributes) stages.
    """

    fields: dict[str, Any]
    transforms: list[list[tuple[str, dict[str, Any]]]]


def encode_alignment_fields(alignment: Any) -> dict[str, Any]:
    """Returns the verdict and the numbers of an `Alignment`, by stored key."""
    record = _encode_record(alignment, _ALIGNMENT_KEYS)
    for attribute, keys in _RECORD_KEYS.items():
        record[_ALIGNMENT_KEYS[attribute]] = _encode_record(getattr(alignment, attribute), keys)
    record["checks"] = [_encode_record(check, _CHECK_KEYS) for check in alignment.checks]
    record["paired"] = alignment.matched == _PAIRED_METHOD
    return record


def write_alignment(
    path: str | os.PathLike[str], alignment: Any, transforms: Sequence[Sequence[tuple[str, Any]]]
) -> None:
    """Writes an alignment in the current version of the format.

    Args:
        path: The file to write.
        alignment: The `Alignment`.
        transforms: Its map and then its alternatives, each as a sequence of (kind, stage) pairs.
    """
    arrays = {_FIGURE_DATA_PREFIX + name: array for name, array in alignment.figure_data.items()}
    stage_kinds = []
    for transform_index, stages in enumerate(transforms):
        stage_kinds.append([kind for kind, _ in stages])
        for stage_index, (kind, stage) in enumerate(stages):
            prefix = _format_stage_prefix(transform_index, stage_index)
            for key, value in _encode_record(stage, _STAGE_KEYS[kind]).items():
                arrays[prefix + key] = value

    header = {"format": FORMAT, "version": VERSION, **encode_alignment_fields(alignment)}
    header["stages"] = stage_kinds[0]
    header["alternatives"] = stage_kinds[1:]
    if alignment.input_digest is not None:
        header["input_digest"] = alignment.input_digest
    write_archive(path, header, arrays)


@contextlib.contextmanager
def open_alignment(path: str | os.PathLike[str]) -> Iterator[StoredAlignment]:
    """Reads an alignment of any released version.

    Args:
        path: The file to read.

    Yields:
        Its content.

    Raises:
        ValueError: If the file cannot be read, also where the body of the `with` statement finds that out.
    """
    with open_archive(path, FORMAT, VERSION, "an alignment") as (header, arrays):
        header = migrate_alignment_header(header, VERSION)
        fields = _decode_alignment_fields(header)
        fields["figure_data"] = {
            key.removeprefix(_FIGURE_DATA_PREFIX): arrays[key]
            for key in arrays
            if key.startswith(_FIGURE_DATA_PREFIX)
        }

        transforms = []
        for transform_index, kinds in enumerate([header["stages"], *header["alternatives"]]):
            stages = []
            for stage_index, kind in enumerate(kinds):
                prefix = _format_stage_prefix(transform_index, stage_index)
                stages.append((kind, _read_stage(arrays, prefix, kind)))
            transforms.append(stages)
        yield StoredAlignment(fields, transforms)


def _decode_alignment_fields(header: Mapping[str, Any]) -> dict[str, Any]:
    fields = _decode_record(header, _ALIGNMENT_KEYS)
    for attribute, keys in _RECORD_KEYS.items():
        fields[attribute] = _decode_record(fields[attribute], keys)
    fields["checks"] = [_decode_record(check, _CHECK_KEYS) for check in fields["checks"]]
    fields["input_digest"] = header.get("input_digest")
    if fields["interval"] is not None:
        fields["interval"] = tuple(fields["interval"])
    if header["paired"]:  # Results that were computed in version 1 record their method only in this key.
        fields["matched"] = _PAIRED_METHOD
    return fields


def _read_stage(arrays: Mapping[str, np.ndarray], prefix: str, kind: str) -> dict[str, Any]:
    attributes = {}
    for attribute, key in _STAGE_KEYS[kind].items():
        array = arrays[prefix + key]
        attributes[attribute] = array if array.ndim else array.item()
    return attributes


def _format_stage_prefix(transform_index: int, stage_index: int) -> str:
    if transform_index == 0:
        return f"stage{stage_index}."
    return f"alternative{transform_index}.stage{stage_index}."


def _encode_record(instance: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, attribute) for attribute, key in keys.items()}


def _decode_record(record: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {attribute: record[key] for attribute, key in keys.items()}
