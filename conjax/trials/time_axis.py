"""Infers which axis of an array is time, from its shape and from the smoothness of its values."""

from collections.abc import Sequence, Set
from enum import Enum, auto

import numpy as np

# Roughness is the mean squared difference along an axis, divided by the variance.
_WHITE_NOISE_ROUGHNESS = 2.0
_MAX_SMOOTH_ROUGHNESS = 0.5
# One axis is smoother than another if its roughness is lower by this factor.
_MIN_ROUGHNESS_RATIO = 4
# Roughness is measured on a block of this size along the axis and along the others, which bounds the time.
_ROUGHNESS_BLOCK_LENGTH = 4096
_ROUGHNESS_BLOCK_WIDTH = 32
_MIN_ROUGHNESS_LENGTH = 4
# Mean squared differences are measured on this many entries of the first axis, for the same reason.
_DIFFERENCE_BLOCK_LENGTH = 256

# An axis of at most this length is most likely the channels of a low-dimensional system.
_MAX_SMALL_CHANNEL_COUNT = 4
# The last axis is time if it is this many times longer than the one before it, and is the only smooth one.
_CERTAIN_ASPECT_RATIO = 50
# It is probably time if it is this many times longer than an axis of few channels.
_LIKELY_ASPECT_RATIO = 16
# It is also probably time if it would otherwise give more than this many channels for each sample.
_MAX_CHANNELS_PER_SAMPLE = 2
# A mean squared difference is clearly smaller than another below the first ratio, and no larger below the
# second. The margins allow for sampling noise.
_CLEARLY_SMALLER_RATIO = 0.95
_NOT_LARGER_RATIO = 1.02


class TimeAxis(Enum):
    """The position of the time axis relative to the channel axis."""

    BEFORE_CHANNELS = auto()
    AMBIGUOUS = auto()
    LIKELY_LAST = auto()
    LAST = auto()


def find_time_axis(
    arrays: Sequence[np.ndarray], trial_lengths: Set[int] = frozenset(), trials_may_be_last: bool = False
) -> TimeAxis:
    """Tests whether arrays have the standard order (time, channels) or (trials, time, channels).

    The height of an array is the length of its second-to-last axis, and its width is that of its last axis.

    Args:
        arrays: Arrays that all have two axes, or all have three. The values of the largest one are examined.
        trial_lengths: The distinct lengths of the trials, if a time array or another source provides them.
        trials_may_be_last: Whether the arrays come from MATLAB, whose users often put the trial axis last.

    Returns:
        The position of the time axis, or `TimeAxis.AMBIGUOUS` if the evidence conflicts.
    """
    largest_array = max(arrays, key=np.size)
    roughness_down = _compute_roughness(largest_array, axis=-2)
    roughness_across = _compute_roughness(largest_array, axis=-1)
    if largest_array.ndim == 3:
        if _may_have_time_first(largest_array, trial_lengths, min(roughness_down, roughness_across)):
            return TimeAxis.AMBIGUOUS
        if trials_may_be_last and _may_have_trials_last(largest_array):
            return TimeAxis.AMBIGUOUS

    heights = {array.shape[-2] for array in arrays}
    widths = {array.shape[-1] for array in arrays}
    if heights == trial_lengths and widths != trial_lengths:
        return TimeAxis.BEFORE_CHANNELS
    if widths == trial_lengths and heights != trial_lengths:
        return TimeAxis.LAST

    if _is_smoother(roughness_down, roughness_across):
        return TimeAxis.BEFORE_CHANNELS
    height, width = largest_array.shape[-2:]
    if height < width:
        return _classify_wide_arrays(arrays, roughness_down, roughness_across)
    if _is_smoother(roughness_across, roughness_down):
        return TimeAxis.AMBIGUOUS
    return TimeAxis.BEFORE_CHANNELS


def _may_have_time_first(array: np.ndarray, trial_lengths: Set[int], other_roughness: float) -> bool:
    """Returns whether a 3-D array may be (time, trials, channels), as from PyTorch or `jax.lax.scan`."""
    if _is_smoother(_compute_roughness(array, axis=0), other_roughness):
        return True
    return len(array) in trial_lengths and len(array) not in array.shape[1:]


def _may_have_trials_last(array: np.ndarray) -> bool:
    """Returns whether the last axis of a 3-D array is long enough to be trials, and is not channels."""
    return array.shape[-1] > min(len(array), _MAX_SMALL_CHANNEL_COUNT) and not _is_binned_counts(array)


def _classify_wide_arrays(
    arrays: Sequence[np.ndarray], roughness_down: float, roughness_across: float
) -> TimeAxis:
    """Finds the time axis if the largest array is wider than it is high, and is not smoother downwards."""
    largest_array = max(arrays, key=np.size)
    height, width = largest_array.shape[-2:]
    do_heights_vary = len({array.shape[-2] for array in arrays}) > 1
    do_widths_vary = len({array.shape[-1] for array in arrays}) > 1
    sample_count = sum(array.size // array.shape[-1] for array in arrays)

    # Trials can differ in their length, but not in their number of channels.
    is_ragged_across = do_widths_vary and not do_heights_vary
    is_row_vector = largest_array.ndim == 2 and height == 1
    is_only_smooth_across = roughness_across < _MAX_SMOOTH_ROUGHNESS <= roughness_down
    is_long_and_smooth = width >= _CERTAIN_ASPECT_RATIO * height and is_only_smooth_across
    if is_ragged_across or is_row_vector or is_long_and_smooth:
        return TimeAxis.AMBIGUOUS if do_heights_vary else TimeAxis.LAST

    has_too_many_channels = width > _MAX_CHANNELS_PER_SAMPLE * sample_count
    has_few_long_rows = height <= _MAX_SMALL_CHANNEL_COUNT and width >= _LIKELY_ASPECT_RATIO * height
    if _is_smoother(roughness_across, roughness_down) or has_too_many_channels or has_few_long_rows:
        return TimeAxis.LIKELY_LAST
    if do_heights_vary and not do_widths_vary:
        return TimeAxis.BEFORE_CHANNELS
    if width > sample_count:
        return TimeAxis.AMBIGUOUS

    # Short trials of many channels are common, and spike counts are rough along every axis. However, a
    # channel differs more from the next channel than from its own next sample.
    difference_across = _compute_mean_squared_difference(largest_array, axis=-1)
    difference_down = _compute_mean_squared_difference(largest_array, axis=-2)
    if difference_across < _CLEARLY_SMALLER_RATIO * difference_down:
        return TimeAxis.AMBIGUOUS
    return TimeAxis.BEFORE_CHANNELS


def _is_smoother(roughness: float, other_roughness: float) -> bool:
    """Returns whether one axis is smooth and clearly smoother than another.

    The other axis must be rough, because a population code with tuning curves is smooth along both axes.
    """
    max_roughness = min(_MAX_SMOOTH_ROUGHNESS, other_roughness / _MIN_ROUGHNESS_RATIO)
    return roughness < max_roughness and other_roughness > _MAX_SMOOTH_ROUGHNESS


def _compute_roughness(array: np.ndarray, axis: int) -> float:
    """Returns the roughness along `axis`, which is 2 for independent values and near 0 for smooth ones."""
    other_axis_slices = [slice(_ROUGHNESS_BLOCK_WIDTH)] * (array.ndim - 1)
    block = np.moveaxis(array, axis, 0)[:_ROUGHNESS_BLOCK_LENGTH, *other_axis_slices]
    series = np.ma.masked_invalid(block.reshape(len(block), -1).astype(np.float64))
    if series.shape[1] > 1:
        # Without this, channels that are sorted by their offsets would look like a smooth series.
        series = series - series.mean(axis=1, keepdims=True)

    total_variance = series.var(axis=0).sum()
    if len(series) < _MIN_ROUGHNESS_LENGTH or not total_variance > 0:
        return _WHITE_NOISE_ROUGHNESS
    squared_differences = np.ma.diff(series, axis=0) ** 2
    roughness = squared_differences.mean(axis=0).sum() / total_variance
    return float(np.ma.filled(roughness, _WHITE_NOISE_ROUGHNESS))


def _is_binned_counts(array: np.ndarray) -> bool:
    """Returns whether a 3-D array looks like (trials, time, channels) counts in short trials.

    Such counts change least along time, and most from one channel to the next.
    """
    trial_count, step_count, channel_count = array.shape
    if channel_count <= step_count or trial_count < 2 or step_count < 2 or np.nanmin(array) < 0:
        return False
    time_difference = _compute_mean_squared_difference(array, axis=1)
    trial_difference = _compute_mean_squared_difference(array, axis=0)
    channel_difference = _compute_mean_squared_difference(array, axis=2)
    return (
        time_difference < _NOT_LARGER_RATIO * trial_difference < _CLEARLY_SMALLER_RATIO * channel_difference
    )


def _compute_mean_squared_difference(array: np.ndarray, axis: int) -> float:
    block = array[:_DIFFERENCE_BLOCK_LENGTH].astype(np.float64)
    differences = np.nan_to_num(np.diff(block, axis=axis))
    return float(np.mean(differences**2))
