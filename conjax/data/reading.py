"""Reads the files that the `data` group of a config names, and converts them to gap-free trials."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from conjax.data.views import Views
from conjax.readers.files import read_recording
from conjax.trials import Recording, clean_trials

# The fields of `data` that are passed unchanged to `read_recording`.
_READER_FIELDS = (
    "channels_first",
    "axes",
    "time_column",
    "trial_column",
    "delimiter",
    "decimal",
    "empty_rows",
    "encoding",
)


def read_files(data: ConfigDict, fields: Sequence[str]) -> dict[str, Recording]:
    """Reads recordings with the reader options of the config.

    Args:
        data: The `data` group of a run config.
        fields: The names of fields of `data` that may hold a path, such as "a" and "test_inputs".

    Returns:
        The recording of each of these fields that is not empty.

    Raises:
        ValueError: If a reader option is invalid, or a file cannot be parsed.
    """
    options: dict[str, Any] = {field: data[field] for field in _READER_FIELDS if data[field]}
    if data.header:
        if data.header not in ("yes", "no"):
            raise ValueError(f'data.header must be "yes" or "no", not {data.header!r}')
        options["header"] = data.header == "yes"

    files = {}
    for field in fields:
        if data[field]:
            files[field] = read_recording(data[field], columns=_get_columns(data, field), **options)
    return files


def clean_views(files: Mapping[str, Recording], field_by_view: Mapping[str, str]) -> Views:
    """Splits parallel recordings into trials at every row where one of them has a gap.

    Args:
        files: The result of `read_files`.
        field_by_view: For each key of the result, the field that holds its file. A field that is not in
            `files` is skipped.

    Returns:
        Gap-free trials.

    Raises:
        ValueError: If the recordings differ in length, or all observed channels of one are constant.
    """
    fields = {name: field for name, field in field_by_view.items() if field in files}
    cleaned = clean_trials({f"data.{field}": files[field].states for field in fields.values()})

    views = {}
    for name, field in fields.items():
        trials = cleaned[f"data.{field}"]
        if name != "inputs" and not np.ptp(np.concatenate(trials), axis=0).any():
            raise ValueError(f"data.{field} is constant, so it has no dynamics to learn")
        views[name] = trials
    return views


def check_test_channels(views: Views, test_views: Views) -> None:
    """Raises `ValueError` unless each test recording has as many channels as its training recording."""
    for name, test_trials in test_views.items():
        expected_count = views[name][0].shape[1]
        actual_count = test_trials[0].shape[1]
        if actual_count != expected_count:
            raise ValueError(
                f"data.test_{name} has {actual_count} channels, but data.{name} has {expected_count}"
            )


def compute_checksum(*view_sets: Views) -> str:
    """Returns the SHA-256 digest of the shapes and values of all trials. A run stores it to detect edits."""
    digest = hashlib.sha256()
    for views in view_sets:
        for trials in views.values():
            for trial in trials:
                digest.update(repr(trial.shape).encode() + trial.tobytes())
    return digest.hexdigest()


def _get_columns(data: ConfigDict, field: str) -> str | None:
    """Returns the `columns` argument of `read_recording` for the file in `field`."""
    if "inputs" in field:
        # Steps and ramps are ordinary inputs, but the reader would omit them as labels and counters.
        return data.inputs_columns or "all"
    side = field.removeprefix("test_")
    return data[f"{side}_columns"] or None
