"""Splits trials into a training part and a held-out part that share no sample."""

from collections.abc import Collection
from typing import NamedTuple

from conjax.data.views import Views


class _Segment(NamedTuple):
    trial_index: int
    rows: slice


def split_views(
    views: Views, held_out_fraction: float, min_length: int, preferred_length: int
) -> tuple[Views, Views]:
    """Holds out evenly spaced trials if there are many, and otherwise the middle of each trial.

    Recordings drift, so the held-out rows are spread through them instead of being taken from the end.

    Args:
        views: The trials to split.
        held_out_fraction: The approximate fraction of the rows to hold out.
        min_length: Trials and segments with fewer rows are discarded.
        preferred_length: A held-out segment is extended to this many rows, up to half of its trial.

    Returns:
        The training trials and the held-out trials. Either may be empty if the data is too short.
    """
    trials = next(iter(views.values()))
    lengths = {index: len(trial) for index, trial in enumerate(trials) if len(trial) >= min_length}
    can_cut_a_trial = any(length >= 2 * min_length for length in lengths.values())
    if not can_cut_a_trial or can_hold_out_whole_trials(lengths.values(), held_out_fraction):
        training, held_out = _split_between_trials(list(lengths), held_out_fraction)
    else:
        training, held_out = _split_within_trials(lengths, held_out_fraction, min_length, preferred_length)
    return _extract_segments(views, training), _extract_segments(views, held_out)


def can_hold_out_whole_trials(lengths: Collection[int], held_out_fraction: float) -> bool:
    """Returns whether even the longest trial has at most `held_out_fraction` of all rows."""
    return max(lengths) <= held_out_fraction * sum(lengths)


def _split_between_trials(
    trial_indices: list[int], held_out_fraction: float
) -> tuple[list[_Segment], list[_Segment]]:
    """Divides the trials into equal groups, and holds out the middle trial of each."""
    trial_count = len(trial_indices)
    held_out_count = max(round(held_out_fraction * trial_count), 1)
    held_out_count = min(held_out_count, trial_count)
    held_out_positions = {
        int((group + 0.5) * trial_count / held_out_count) for group in range(held_out_count)
    }

    training = []
    held_out = []
    for position, trial_index in enumerate(trial_indices):
        segment = _Segment(trial_index, slice(None))
        if position in held_out_positions:
            held_out.append(segment)
        else:
            training.append(segment)
    return training, held_out


def _split_within_trials(
    lengths: dict[int, int], held_out_fraction: float, min_length: int, preferred_length: int
) -> tuple[list[_Segment], list[_Segment]]:
    """Holds out one segment of each trial that is long enough. `lengths` is keyed by the trial index."""
    training = []
    held_out = []
    for trial_index, length in lengths.items():
        if length < 2 * min_length:
            training.append(_Segment(trial_index, slice(None)))
            continue

        held_out_length = max(round(held_out_fraction * length), preferred_length)
        held_out_length = min(held_out_length, length // 2)
        training_length = length - held_out_length
        # The segment moves to the end of the trial if the rows on either side of it would be too few.
        start = training_length // 2 if training_length >= 2 * min_length else training_length
        stop = start + held_out_length

        if start >= min_length:
            training.append(_Segment(trial_index, slice(0, start)))
        if held_out_length >= min_length:
            held_out.append(_Segment(trial_index, slice(start, stop)))
        if length - stop >= min_length:
            training.append(_Segment(trial_index, slice(stop, length)))
    return training, held_out


def _extract_segments(views: Views, segments: list[_Segment]) -> Views:
    extracted = {}
    for name, trials in views.items():
        extracted[name] = [trials[segment.trial_index][segment.rows] for segment in segments]
    return extracted
