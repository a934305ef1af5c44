"""Splits trials at their missing samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjax.trials.conversion import Trials, convert_to_trials


def clean_trials(recordings: Mapping[str, Any], *, min_length: int = 2) -> dict[str, Trials]:
    """Splits simultaneous recordings into segments without missing samples, all at the same rows.

    Args:
        recordings: Data by name, each in a layout that `convert_to_trials` accepts, with equal trial lengths.
            The names appear in error messages. Entries that are None are omitted.
        min_length: Segments with fewer rows are dropped.

    Returns:
        For each name, a list of finite (time, channels) float64 arrays. A row with NaN in any recording is
        dropped from all of them.

    Raises:
        ValueError: If a recording is invalid, if the trial lengths differ, or if no segment remains.
    """
    trials_by_name = {}
    for name, data in recordings.items():
        if data is not None:
            trials_by_name[name] = convert_to_trials(data, name)
    _check_equal_lengths(trials_by_name)

    segments_by_name: dict[str, Trials] = {name: [] for name in trials_by_name}
    for simultaneous_trials in zip(*trials_by_name.values(), strict=True):
        has_nan = [np.isnan(trial).any(axis=1) for trial in simultaneous_trials]
        is_complete = ~np.any(has_nan, axis=0)
        segment_slices = find_true_runs(is_complete, min_length)
        for name, trial in zip(trials_by_name, simultaneous_trials, strict=True):
            segments_by_name[name].extend(trial[rows] for rows in segment_slices)

    if not all(segments_by_name.values()):
        raise ValueError(_explain_missing_segments(trials_by_name, min_length))
    return segments_by_name


def find_true_runs(flags: np.ndarray, min_length: int) -> list[slice]:
    """Finds the runs of consecutive true values.

    Args:
        flags: A boolean vector.
        min_length: Shorter runs are omitted.

    Returns:
        The slice of each run, in order.
    """
    change_indices = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    run_bounds = change_indices.reshape(-1, 2)
    return [slice(start, stop) for start, stop in run_bounds if stop - start >= min_length]


def _check_equal_lengths(trials_by_name: Mapping[str, Trials]) -> None:
    reference_name, *other_names = trials_by_name
    reference_trials = trials_by_name[reference_name]
    for name in other_names:
        trials = trials_by_name[name]
        requirement = f"{reference_name} and {name} must have the same length"
        if len(trials) != len(reference_trials):
            raise ValueError(f"{requirement}, but have {len(reference_trials)} and {len(trials)} trials")
        for index, (reference_trial, trial) in enumerate(zip(reference_trials, trials, strict=True)):
            if len(reference_trial) != len(trial):
                location = f" in trial {index}" if len(trials) > 1 else ""
                raise ValueError(
                    f"{requirement}, but have {len(reference_trial)} and {len(trial)} time steps{location}"
                )


def _explain_missing_segments(trials_by_name: Mapping[str, Trials], min_length: int) -> str:
    """Returns the error message for recordings that have no complete segment of `min_length` rows."""
    for name, trials in trials_by_name.items():
        is_nan_by_trial = [np.isnan(trial).all(axis=0) for trial in trials]
        nan_channels = np.flatnonzero(np.all(is_nan_by_trial, axis=0))
        if len(nan_channels) == trials[0].shape[1]:
            return f"{name} is empty: every value is NaN"
        if len(nan_channels):
            return f"{name}: channels {nan_channels.tolist()} are NaN in every row; remove them"
    names = " and ".join(trials_by_name)
    return f"{names}: too short, with no {min_length} consecutive time steps free of NaN"
