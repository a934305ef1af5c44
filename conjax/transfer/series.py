"""Standardized trials of one system, as a list and concatenated into one series."""

from typing import NamedTuple

import numpy as np

from conjax.data.views import count_rows
from conjax.trials import Recording, Trials

# A segment with fewer rows shows too little of the dynamics to be worth aligning.
_MIN_SEGMENT_LENGTH = 8


class Series(NamedTuple):
    """Concatenated trials.

    Attributes:
        observations: (rows, channels).
        inputs: (rows, input_count). A system that is not driven has an `input_count` of 0.
        is_contiguous: (rows - 1,). Entry t is true if rows t and t + 1 belong to the same trial.
    """

    observations: np.ndarray
    inputs: np.ndarray
    is_contiguous: np.ndarray

    def truncate(self, row_count: int) -> "Series":
        """Returns the first `row_count` rows, or all rows if there are fewer."""
        return Series(
            self.observations[:row_count], self.inputs[:row_count], self.is_contiguous[: row_count - 1]
        )


class StandardizedTrials(NamedTuple):
    """Standardized trials with one row for each model step.

    Attributes:
        observations: One (time, channels) array for each trial.
        inputs: One (time, input_count) array for each trial. `input_count` is 0 if the system is not driven.
    """

    observations: Trials
    inputs: Trials

    @property
    def channel_count(self) -> int:
        """The number of observed channels."""
        return self.observations[0].shape[1]

    @property
    def is_driven(self) -> bool:
        """Whether the system has inputs."""
        return self.inputs[0].size > 0

    def to_series(self) -> Series:
        """Concatenates the trials."""
        lengths = [len(trial) for trial in self.observations]
        trial_indices = np.repeat(np.arange(len(lengths)), lengths)
        is_contiguous = trial_indices[:-1] == trial_indices[1:]
        return Series(np.concatenate(self.observations), np.concatenate(self.inputs), is_contiguous)

    def to_recording(self) -> Recording:
        """Converts the trials to an argument of `align`."""
        if self.is_driven:
            return Recording(self.observations, inputs=self.inputs)
        return Recording(self.observations)

    def split_rows(self, rows: np.ndarray) -> Trials:
        """Splits an array that has one row for each row of `to_series()` into one array for each trial."""
        trial_ends = np.cumsum([len(trial) for trial in self.observations])
        return np.split(rows, trial_ends[:-1])

    def sample_segments(self, row_count: int, rng: np.random.Generator) -> "StandardizedTrials":
        """Samples contiguous segments at random offsets, at most one from each trial.

        Args:
            row_count: The maximum total length of the segments.
            rng: Draws the order of the trials and the offsets.

        Returns:
            One trial for each segment.
        """
        observations: Trials = []
        inputs: Trials = []
        for trial_index in rng.permutation(len(self.observations)):
            trial_length = len(self.observations[trial_index])
            segment_length = min(row_count - count_rows(observations), trial_length)
            if observations and segment_length < _MIN_SEGMENT_LENGTH:
                break
            start = rng.integers(trial_length - segment_length + 1)
            rows = slice(start, start + segment_length)
            observations.append(self.observations[trial_index][rows])
            inputs.append(self.inputs[trial_index][rows])
        return StandardizedTrials(observations, inputs)


class ObservationModelFit(NamedTuple):
    """A fitted model of B's sensor, applied to A's trials.

    Attributes:
        observations: For each of A's trials, the (time, channels) standardized values that B would observe,
            without noise. If A's state is a delay embedding, the first rows of each trial have no state,
            and are omitted.
        noise_covariance: The (channels, channels) covariance of B's observation noise.
        statistics: The entries that the fit adds to "transfer" in results.json.
    """

    observations: Trials
    noise_covariance: np.ndarray
    statistics: dict[str, float | bool]
