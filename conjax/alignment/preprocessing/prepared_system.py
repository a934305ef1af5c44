"""A system in whitened coordinates, with the properties that do not depend on what it is compared with."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from conjax.alignment.dynamics.linear_model import JACKKNIFE_GROUP_COUNT, LinearModel, fit_linear_model
from conjax.alignment.dynamics.linearity import is_linear_model_adequate
from conjax.alignment.dynamics.transition_model import StepFunction
from conjax.alignment.numerics.transforms import AffineTransform
from conjax.alignment.preprocessing.delay_embedding import NO_DELAYS, DelaySpec
from conjax.alignment.preprocessing.reduction import Reduction, reduce_channels
from conjax.alignment.preprocessing.segments import (
    SegmentedData,
    compute_end_indices,
    compute_typical_length,
)
from conjax.alignment.preprocessing.time_scales import TimeScale, estimate_time_scale
from conjax.alignment.thresholds import Thresholds
from conjax.trials import Trials

MAX_ATTRACTOR_DIMENSION = 6
"""The highest dimension at which all directions count equally, and nearest neighbours stay meaningful."""

MISSING_ROW = -1
"""The row index of a time point that a recording does not have."""

# Beyond that dimension, the directions with this fraction of the variance count equally, and at least three.
_STRONG_VARIANCE_FRACTION = 0.02
_MIN_ATTRACTOR_DIMENSION = 3
# The characteristic lag is that of this many leading directions, since weaker ones are often faster.
_TIME_SCALE_DIMENSION = 3
# With more segments than this, none longer than this part of the data, whole segments can be held out.
_MAX_FEW_SEGMENT_COUNT = 6
# Packs a trial index and a time index into one sortable integer.
_TRIAL_KEY_STRIDE = 2**32

# A linear model is fitted up to this rank, and only from this many rows in this many jackknife groups.
_MAX_LINEAR_RANK = 16
_MIN_LINEAR_ROWS_PER_DIMENSION = 5
_MIN_LINEAR_EXTRA_ROW_COUNT = 20
_MIN_LINEAR_GROUP_COUNT = 4
# In a linear system, the states above and below this quantile of the amplitude have the same multipliers,
# to within this many standard errors and this fraction of the tolerance.
_LARGE_AMPLITUDE_QUANTILE = 0.85
_AMPLITUDE_STANDARD_ERRORS = 3
_AMPLITUDE_TOLERANCE_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class PreparedSystem:
    """The concatenated segments of a recording. It is prepared once, however many systems it meets.

    Attributes:
        name: The name of the system in messages and results.
        whitened_states: Shape (sample_count, dimension).
        segment_end_indices: The index after the last row of each segment.
        inputs: Shape (sample_count, input_dim), with no columns if the system is autonomous.
        trial_time_indices: For each row, its trial and its time step there, in the user's numbering.
        reduction: The statistics of the coordinates.
        encoder: Maps the user's states, or their delay vectors, to `whitened_states`.
        thresholds: The thresholds under which this system's cached results are computed.
        delays: The delay embedding of the user's states.
        step: The user's step function, in the user's units.
        dt: The time between rows, if it is known.
        conditions: A label or None for each trial; empty if there are no labels.
        cache: Results that depend on this system alone; see `memoize_on_instance`.
    """

    name: str
    whitened_states: np.ndarray
    segment_end_indices: np.ndarray
    inputs: np.ndarray
    trial_time_indices: np.ndarray
    reduction: Reduction
    encoder: AffineTransform
    thresholds: Thresholds
    delays: DelaySpec = NO_DELAYS
    step: StepFunction | None = None
    dt: float | None = None
    conditions: tuple[Any, ...] = ()
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def sample_count(self) -> int:
        """The number of rows in all segments."""
        return len(self.whitened_states)

    @property
    def dimension(self) -> int:
        """The number of coordinates that were kept."""
        return self.whitened_states.shape[1]

    @property
    def signal_rank(self) -> int:
        """The number of leading coordinates that hold signal."""
        return self.reduction.signal_rank

    @property
    def channel_count(self) -> int:
        """The number of channels in the user's recording."""
        return self.encoder.matrix.shape[1] // self.delays.coordinate_count

    @property
    def is_driven(self) -> bool:
        """Whether the system has inputs that vary."""
        return self.inputs.shape[1] > 0

    @property
    def embedding_span(self) -> int:
        """The number of successive rows that share noise, because they are made from the same samples."""
        return (self.delays.coordinate_count - 1) * self.delays.lag + 1

    @property
    def has_many_segments(self) -> bool:
        """Whether there are enough segments to hold out whole ones."""
        return len(self.segment_end_indices) > _MAX_FEW_SEGMENT_COUNT

    @property
    def segment_lengths(self) -> np.ndarray:
        """The number of rows in each segment."""
        return np.diff(self.segment_end_indices, prepend=0)

    @cached_property
    def typical_length(self) -> int:
        """The median, over all rows, of the length of the row's segment."""
        return compute_typical_length(self.split_segments(self.whitened_states))

    @cached_property
    def rows_after(self) -> np.ndarray:
        """For each row, the number of later rows in its segment."""
        return np.repeat(self.segment_end_indices, self.segment_lengths) - 1 - np.arange(self.sample_count)

    @cached_property
    def rows_before(self) -> np.ndarray:
        """For each row, the number of earlier rows in its segment."""
        return np.repeat(self.segment_lengths, self.segment_lengths) - 1 - self.rows_after

    @cached_property
    def leading_dimension_count(self) -> int:
        """The number of directions that count equally, since a shear can shrink an essential one."""
        if self.reduction.is_noisy:
            return 1
        if self.signal_rank <= MAX_ATTRACTOR_DIMENSION:
            return self.signal_rank
        if self.is_driven:
            return 1
        variances = self.reduction.variances
        strong_count = np.sum(variances > _STRONG_VARIANCE_FRACTION * variances.sum())
        return int(np.clip(strong_count, _MIN_ATTRACTOR_DIMENSION, MAX_ATTRACTOR_DIMENSION))

    @cached_property
    def _time_scale(self) -> TimeScale:
        whitened_dimension_count = min(self.leading_dimension_count, _TIME_SCALE_DIMENSION)
        weights = self.reduction.compute_metric_weights(whitened_dimension_count)
        return estimate_time_scale(self.split_segments(self.whitened_states * weights))

    @property
    def characteristic_lag(self) -> float:
        """The number of time steps in which a state moves appreciably: about a sixth of a cycle."""
        return self._time_scale.lag

    @property
    def noise_fraction(self) -> float:
        """The fraction of the variance that is white noise."""
        return self._time_scale.noise_variance

    @property
    def has_negligible_noise(self) -> bool:
        """Whether the noise is too weak to bias a learned model."""
        return self.noise_fraction < self.thresholds.max_noise_std_for_unbiased_fit**2

    def split_segments(self, values: np.ndarray) -> Trials:
        """Splits an array of shape (sample_count, ...) into one array for each segment."""
        return np.split(values, self.segment_end_indices[:-1])

    def assign_blocks(self, block_length: int, pattern: np.ndarray) -> np.ndarray:
        """Repeats `pattern` over whole segments if there are many, or else over blocks of rows.

        The assignment is interleaved because recordings drift. Whole segments make the fairer test set,
        because the trials of another recording also start from other states.

        Returns:
            The entry of `pattern` for each row.
        """
        lengths = self.segment_lengths
        if self.has_many_segments and lengths.max() <= self.sample_count / _MAX_FEW_SEGMENT_COUNT:
            return np.repeat(np.resize(pattern, len(lengths)), lengths)
        return pattern[np.arange(self.sample_count) // block_length % len(pattern)]

    def find_rows(self, trial_indices: np.ndarray, time_indices: np.ndarray) -> np.ndarray:
        """Returns the rows of the given time points, or `MISSING_ROW`. The two arguments broadcast."""
        sorted_rows, sorted_keys = self._sorted_time_points
        keys = trial_indices * _TRIAL_KEY_STRIDE + time_indices
        positions = np.minimum(np.searchsorted(sorted_keys, keys), self.sample_count - 1)
        return np.where(sorted_keys[positions] == keys, sorted_rows[positions], MISSING_ROW)

    @cached_property
    def _sorted_time_points(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self.trial_time_indices @ [_TRIAL_KEY_STRIDE, 1]
        sorted_rows = keys.argsort(kind="stable")
        return sorted_rows, keys[sorted_rows]

    def fit_linear_model(self, row_mask: np.ndarray | bool = True) -> LinearModel | None:
        """Fits a linear step to the signal at the rows in `row_mask`. None if those are too few."""
        rank = self.signal_rank
        rows = np.flatnonzero(row_mask & (self.rows_before >= self.embedding_span) & (self.rows_after >= 1))
        min_row_count = _MIN_LINEAR_EXTRA_ROW_COUNT + _MIN_LINEAR_ROWS_PER_DIMENSION * rank
        if rank > _MAX_LINEAR_RANK or len(rows) < min_row_count:
            return None

        group_length = math.ceil(self.sample_count / JACKKNIFE_GROUP_COUNT)
        groups = self.assign_blocks(group_length, np.arange(JACKKNIFE_GROUP_COUNT))
        if len(np.unique(groups[rows])) < _MIN_LINEAR_GROUP_COUNT:
            return None
        signal = self.whitened_states[:, :rank]
        return fit_linear_model(signal, self.inputs, rows, groups, self.embedding_span)

    @cached_property
    def linear_fit(self) -> LinearModel | None:
        """The linear model of all rows, whether or not it is adequate."""
        return self.fit_linear_model()

    @cached_property
    def linear_model(self) -> LinearModel | None:
        """The linear model if the dynamics are linear, and otherwise None."""
        model = self.linear_fit
        if model is None:
            return None
        signal = self.whitened_states[:, : model.rank]
        is_adequate = is_linear_model_adequate(
            model,
            signal,
            self.inputs,
            rows_before=self.rows_before,
            rows_after=self.rows_after,
            lag=round(self.characteristic_lag),
            embedding_span=self.embedding_span,
            thresholds=self.thresholds,
        )
        if is_adequate and self._are_multipliers_independent_of_amplitude(signal):
            return model
        return None

    @property
    def is_linear(self) -> bool:
        """Whether a linear model accounts for the dynamics."""
        return self.linear_model is not None

    def _are_multipliers_independent_of_amplitude(self, signal: np.ndarray) -> bool:
        """Noise can hide a nonlinearity from forecasts, but not a rate that depends on the amplitude."""
        if self.has_negligible_noise:
            return True
        # Rows are selected by an earlier amplitude, which does not share their noise.
        amplitudes = np.roll(np.linalg.norm(signal, axis=1), self.embedding_span)
        is_large = amplitudes > np.quantile(amplitudes, _LARGE_AMPLITUDE_QUANTILE)
        large_model = self.fit_linear_model(is_large)
        small_model = self.fit_linear_model(~is_large)
        if large_model is None or small_model is None:
            return True

        large = large_model.multipliers
        small = small_model.multipliers
        standard_errors = np.hypot(large.standard_errors[:, None], small.standard_errors)
        gaps = abs(large.values[:, None] - small.values) - _AMPLITUDE_STANDARD_ERRORS * standard_errors
        max_gap = _AMPLITUDE_TOLERANCE_FRACTION * self.thresholds.default_tolerance
        return bool(gaps.min(axis=1).max() < max_gap)


def prepare_system(
    name: str, segments: SegmentedData, thresholds: Thresholds, rank: int | None = None
) -> PreparedSystem:
    """Reduces and whitens the segments of a recording.

    Args:
        name: The name of the system.
        segments: Its gap-free segments.
        thresholds: The thresholds of the comparison.
        rank: The number of directions to keep, or None to choose it from the data.

    Returns:
        The system, with no delays, step function, dt or conditions.

    Raises:
        ValueError: If the states are constant.
    """
    reduction = reduce_channels(segments.states, segments.inputs, name, rank)
    return PreparedSystem(
        name=name,
        whitened_states=np.concatenate([reduction.encoder(segment) for segment in segments.states]),
        segment_end_indices=compute_end_indices(segments.states),
        inputs=segments.inputs,
        trial_time_indices=segments.trial_time_indices,
        reduction=reduction,
        encoder=reduction.encoder,
        thresholds=thresholds,
    )
