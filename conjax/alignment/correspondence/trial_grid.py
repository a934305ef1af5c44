"""The trials of two systems on a common grid of times since their start, with their condition labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conjax.alignment.numerics.affine_fitting import fit_affine
from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.preprocessing.prepared_system import MISSING_ROW, PreparedSystem
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import WindowedSystem

# The size of the grid. The limit applies separately to labelled and to unlabelled trials.
_TIME_POINT_COUNT = 16
_MAX_TRIAL_COUNT = 200
# The grid ends at this quantile of the rows' times, which ignores a few long trials, or after this many lags.
_END_TIME_QUANTILE = 0.97
_MAX_DURATION_IN_LAGS = 15
# The cost of two trials with no common time point: the mean squared distance between independent states
# of unit total variance.
_UNRELATED_COST = np.float32(2)


class SampledTrials(NamedTuple):
    """States of shape (trials, time points, dim), NaN where a trial has no row, and each trial's label."""

    states: np.ndarray
    labels: list[Any]


@dataclass(frozen=True)
class TrialGrid:
    """The trials of both systems in scoring coordinates.

    Attributes:
        a: The trials of system a.
        b: The trials of system b.
        label_agreement: For each trial of a and each of b, 1 if their labels are equal, -1 if they differ,
            and 0 if one is unknown. It is all 0 if the systems have no label in common.
    """

    a: SampledTrials
    b: SampledTrials
    label_agreement: np.ndarray

    @property
    def has_shared_labels(self) -> bool:
        """Whether some trial of a has the label of some trial of b."""
        return bool(self.label_agreement.any())

    def compute_label_error(self, correspondences: Correspondences) -> float:
        """Returns the mean cost between trials of equal label, under the correspondences' affine map."""
        if not self.has_shared_labels:
            return 0.0
        mapped_states = fit_affine(correspondences.a, correspondences.b)(self.a.states)
        costs = compute_trial_costs(mapped_states[None], self.b.states)[0]
        return float(costs[self.label_agreement > 0].mean())


@memoize_on_instance
def build_trial_grid(pair: SystemPair) -> TrialGrid:
    """Samples the trials of both systems at the same times since their start."""
    end_time = min(_get_end_time(pair.a), _get_end_time(pair.b) / pair.steps_ratio)
    times = np.unique(np.linspace(0, end_time, _TIME_POINT_COUNT).round())
    windowed_a, windowed_b = pair.windowed_systems
    trials_a = _sample_trials(windowed_a, times)
    trials_b = _sample_trials(windowed_b, pair.steps_ratio * times)
    return TrialGrid(trials_a, trials_b, _compare_labels(trials_a.labels, trials_b.labels))


def compute_trial_costs(mapped_states: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Computes the mean squared distance between trials, over the time points that both have.

    Args:
        mapped_states: The trials of a under several maps, of shape (maps, a_trials, time points, dim).
        targets: The trials of b, of shape (b_trials, time points, dim).

    Returns:
        Costs of shape (maps, a_trials, b_trials).
    """
    mapped_mask = np.isfinite(mapped_states[0, ..., 0]).astype(mapped_states.dtype)
    target_mask = np.isfinite(targets[..., 0]).astype(mapped_states.dtype)
    mapped_states = np.nan_to_num(mapped_states)
    targets = np.nan_to_num(targets)

    # |x - y|^2 = |x|^2 + |y|^2 - 2 x.y, where each term is summed over the common time points.
    mapped_squared_norms = np.square(mapped_states).sum(axis=3) @ target_mask.T
    target_squared_norms = mapped_mask @ np.square(targets).sum(axis=2).T
    flat_mapped = mapped_states.reshape(*mapped_states.shape[:2], -1)
    flat_targets = targets.reshape(len(targets), -1)
    squared_distances = mapped_squared_norms + target_squared_norms
    squared_distances -= (2 * flat_mapped) @ flat_targets.T

    common_counts = mapped_mask @ target_mask.T
    mean_distances = squared_distances / np.maximum(common_counts, 1)
    return np.where(common_counts > 0, mean_distances, _UNRELATED_COST)


def _get_end_time(system: PreparedSystem) -> float:
    _, time_indices = system.trial_time_indices.T
    last_time = np.quantile(time_indices, _END_TIME_QUANTILE, method="higher")
    return min(last_time, _MAX_DURATION_IN_LAGS * system.characteristic_lag)


def _sample_trials(windowed: WindowedSystem, times: np.ndarray) -> SampledTrials:
    system = windowed.system
    # Trials keep the order of their first segments, which does not depend on the user's order.
    row_trial_indices, _ = system.trial_time_indices.T
    is_segment_start = system.rows_before == 0
    segment_trials = row_trial_indices[is_segment_start]
    _, first_segments = np.unique(segment_trials, return_index=True)
    trial_indices = segment_trials[np.sort(first_segments)]

    labels = [None] * len(trial_indices)
    if system.conditions:
        labels = [system.conditions[trial_index] for trial_index in trial_indices]
    is_labelled = np.array([label is not None for label in labels])
    labelled = subsample_rows(np.flatnonzero(is_labelled), _MAX_TRIAL_COUNT)
    unlabelled = subsample_rows(np.flatnonzero(~is_labelled), _MAX_TRIAL_COUNT)
    selected = np.concatenate([labelled, unlabelled])

    rows = system.find_rows(trial_indices[selected, None], times.round().astype(int))
    states = np.where(rows[..., None] != MISSING_ROW, windowed.states[rows], np.nan)
    return SampledTrials(states, [labels[index] for index in selected])


def _compare_labels(labels_a: list[Any], labels_b: list[Any]) -> np.ndarray:
    agreement = np.zeros((len(labels_a), len(labels_b)), int)
    for i, label_a in enumerate(labels_a):
        for j, label_b in enumerate(labels_b):
            if label_a is not None and label_b is not None:
                agreement[i, j] = 1 if label_a == label_b else -1
    if not (agreement > 0).any():
        agreement[:] = 0  # Labels that are never shared say nothing about which trials correspond.
    return agreement
