"""Parallel trials of several signals, and operations that keep their rows aligned."""

import numpy as np

from conjax.trials import Trials

Views = dict[str, Trials]
"""Trials in the user's units, under the keys "a", "b" and, if the system is driven, "inputs".

Each trial is a (time, channels) array. Row t of trial i is the same time under every key.
"""

# The fraction of the samples that may be lost by discarding short trials.
_MAX_DISCARDED_FRACTION = 0.1


def count_rows(trials: Trials) -> int:
    """Returns the total length of the trials."""
    return sum(len(trial) for trial in trials)


def get_input_count(views: Views) -> int:
    """Returns the number of input channels, which is 0 if the system is not driven."""
    if "inputs" not in views:
        return 0
    return views["inputs"][0].shape[1]


def compute_length_quantile(trials: Trials) -> int:
    """Returns the greatest length for which the trials that long or longer hold over 90% of the rows."""
    lengths = np.array([len(trial) for trial in trials])
    return int(np.quantile(lengths, _MAX_DISCARDED_FRACTION, weights=lengths, method="inverted_cdf"))


def filter_by_min_length(views: Views, min_length: int) -> Views:
    """Returns the trials that have at least `min_length` rows."""
    filtered = {}
    for name, trials in views.items():
        filtered[name] = [trial for trial in trials if len(trial) >= min_length]
    return filtered


def truncate_to_row_count(views: Views, max_row_count: int) -> Views:
    """Selects trials in a fixed random order until they have `max_row_count` rows, and cuts the last one.

    Args:
        views: Trials, which include the key "a".
        max_row_count: The maximum total length.

    Returns:
        The selected trials, in their original order. No trial is cut to a single row.
    """
    trial_order = np.random.default_rng(0).permutation(len(views["a"]))
    stop_rows = {}
    remaining_row_count = max_row_count
    for index in trial_order:
        if remaining_row_count <= 1:
            break
        stop_rows[index] = remaining_row_count
        remaining_row_count -= len(views["a"][index])

    truncated = {}
    for name, trials in views.items():
        truncated[name] = [trials[index][: stop_rows[index]] for index in sorted(stop_rows)]
    return truncated
