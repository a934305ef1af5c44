"""Cuts recorded trials into the windows of equal length on which a run is evaluated."""

import numpy as np

from conjax.data.base import SKIPPED_STEPS
from conjax.data.views import Views
from conjax.evaluation.held_out import ROLLOUT_STEPS


def choose_evaluation_window(sequence_length: int) -> tuple[int, int]:
    """Chooses the layout of an evaluation window: a burn-in, the start of a forecast, and its targets.

    Args:
        sequence_length: The length of a training sequence. The burn-in is at most half as long.

    Returns:
        The number of burn-in steps, and the number of rows in the whole window.
    """
    burn_in_steps = min(SKIPPED_STEPS, sequence_length // 2)
    # A state decodes to the next sample, so a rollout of n steps has n + 1 targets.
    target_count = ROLLOUT_STEPS + 1
    return burn_in_steps, burn_in_steps + 1 + target_count


def sample_even_windows(views: Views, max_length: int, window_count: int) -> Views:
    """Selects evenly spaced windows among all that lie within one trial. They may overlap or repeat.

    Args:
        views: Trials, which include the key "a".
        max_length: The number of rows in a window, unless the median trial is shorter.
        window_count: The number of windows.

    Returns:
        One trial for each window.
    """
    trial_lengths = np.array([len(trial) for trial in views["a"]])
    median_length = int(np.quantile(trial_lengths, 0.5, method="higher"))
    length = min(max_length, median_length)

    # The possible windows are numbered consecutively through all trials.
    counts_by_trial = np.maximum(trial_lengths - length + 1, 0)
    cumulative_counts = np.cumsum(counts_by_trial)
    first_window_indices = cumulative_counts - counts_by_trial
    window_indices = np.linspace(0, cumulative_counts[-1] - 1, window_count).round().astype(int)
    trial_indices = np.searchsorted(cumulative_counts, window_indices, side="right")
    start_rows = window_indices - first_window_indices[trial_indices]

    windows: Views = {name: [] for name in views}
    for trial_index, start in zip(trial_indices, start_rows, strict=True):
        for name, trials in views.items():
            windows[name].append(trials[trial_index][start : start + length])
    return windows
