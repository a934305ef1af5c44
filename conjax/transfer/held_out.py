"""Holds out part of B's few samples, and cuts the windows on which forecasts of that part are scored."""

import math
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from conjax.data.base import SKIPPED_STEPS
from conjax.data.batches import build_batch
from conjax.data.splitting import can_hold_out_whole_trials, split_views
from conjax.data.stride import split_polyphase
from conjax.data.views import Views, compute_length_quantile, count_rows
from conjax.evaluation.held_out import HeldOut
from conjax.observations import ObservationSpec

# A trial needs one transition to be of any use.
_MIN_TRIAL_LENGTH = 2


class TargetSplit(NamedTuple):
    """B's samples, with one row for each model step.

    Attributes:
        training: The trials to train on.
        evaluation: The trials that contain held-out rows. A trial may begin with training rows, which a
            forecast may encode, as it would in use.
        first_held_out_rows: For each trial of `evaluation`, the index of its first held-out row.
    """

    training: Views
    evaluation: Views
    first_held_out_rows: list[int]

    @property
    def held_out_row_count(self) -> int:
        """The total number of held-out rows."""
        return count_rows(self.evaluation["b"]) - sum(self.first_held_out_rows)


def split_target_views(b: Views, test_b: Views, held_out_fraction: float, stride: int) -> TargetSplit:
    """Holds out the test trials if there are any, whole trials if B has many, or else the end of each trial.

    Args:
        b: B's trials, as recorded.
        test_b: Separate test trials, or an empty dictionary.
        held_out_fraction: The fraction of `b` to hold out if there are no test trials. It may be 0.
        stride: The number of samples in one model step.

    Returns:
        The split. Each trial has become `stride` interleaved trials.
    """
    lengths = [len(trial) for trial in b["b"]]
    if test_b or not held_out_fraction:
        training = b
        evaluation = test_b or {"b": []}
        first_samples = [0] * len(evaluation["b"])
    elif can_hold_out_whole_trials(lengths, held_out_fraction):
        training, evaluation = split_views(b, held_out_fraction, _MIN_TRIAL_LENGTH, _MIN_TRIAL_LENGTH)
        first_samples = [0] * len(evaluation["b"])
    else:
        evaluation = b
        first_samples = [length - round(held_out_fraction * length) for length in lengths]
        training = {}
        for name, trials in b.items():
            training[name] = [trial[:stop] for trial, stop in zip(trials, first_samples, strict=True)]

    first_rows = []
    for first_sample in first_samples:
        first_rows += [math.ceil((first_sample - phase) / stride) for phase in range(stride)]
    return TargetSplit(split_polyphase(training, stride), split_polyphase(evaluation, stride), first_rows)


def build_forecast_windows(report: ConfigDict, split: TargetSplit, spec: ObservationSpec) -> HeldOut:
    """Cuts evenly spaced windows whose forecast begins at a held-out row.

    Args:
        report: The `report` group of the config, which limits the number and the length of the windows.
        split: B's samples.
        spec: The standardization of the observations and the inputs.

    Returns:
        Windows of one length. Beyond the end of a trial, observations are NaN and the last input repeats.

    Raises:
        ValueError: If no held-out row has enough rows before it to encode.
    """
    views = split.evaluation
    lengths = [len(trial) for trial in views["b"]]
    burn_in_steps = min(SKIPPED_STEPS, compute_length_quantile(views["b"]) // 2)
    history_length = burn_in_steps + 1

    # Each start is the index of a trial and of the first row to forecast in it.
    starts = []
    for trial_index, length in enumerate(lengths):
        first_row = max(split.first_held_out_rows[trial_index], history_length)
        starts += [(trial_index, row) for row in range(first_row, length)]
    if not starts:
        raise ValueError(
            f"B's held-out part ({split.held_out_row_count} samples) is too short to forecast; "
            "raise data.held_out, or give data.test_b"
        )

    longest_forecast = max(lengths[trial_index] - row for trial_index, row in starts)
    window_length = history_length + min(report.forecast_steps, longest_forecast)
    window_count = min(len(starts), report.trajectories)
    windows: Views = {name: [] for name in views}
    for start_index in np.linspace(0, len(starts) - 1, window_count).round().astype(int):
        trial_index, row = starts[start_index]
        for name, trials in views.items():
            rows = trials[trial_index][row - history_length :][:window_length]
            windows[name].append(_pad_window(name, rows, window_length))

    batch = build_batch(windows, spec)
    return HeldOut(batch, batch, burn_in_steps, spec)


def _pad_window(name: str, rows: np.ndarray, length: int) -> np.ndarray:
    padding = ((0, length - len(rows)), (0, 0))
    if name == "inputs":
        return np.pad(rows, padding, mode="edge")
    return np.pad(rows, padding, constant_values=np.nan)
