"""The scale of each channel of a recording, such that nearly constant channels decide no error measure.

An error is measured in each channel's own standard deviations, so that it does not depend on units. That
fails for a channel that barely varies, such as a background pixel: a negligible error becomes a large one.
A small standard deviation alone does not identify such a channel, since it may only have a smaller unit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# A channel is small if its standard deviation is below this fraction of the largest one.
_SMALL_RATIO = 0.1
# A channel is at a fixed level if its standard deviation is below this fraction of its mean.
_FIXED_LEVEL_RATIO = 1e-3
# A channel is sparse if its mean absolute deviation is below this fraction of its standard deviation. The
# ratio is 0.8 for Gaussian values, and 0.3 for a channel that leaves its level in 2% of the samples.
_SPARSE_RATIO = 0.3
# A channel is white noise if its mean squared step is above this multiple of its variance. The ratio is 2
# for independent samples and near 0 for a smooth signal.
_WHITE_ROUGHNESS = 1.5
# A sensor array has at least this many channels, whose standard deviations fall gradually over this ratio.
_MIN_ARRAY_CHANNELS = 16
_MIN_ARRAY_RANGE = 100


def find_active_channels(samples: Any, *, is_time_series: bool = True) -> Any:
    """Finds the channels that are not nearly constant. It also works under `jit`.

    A channel is nearly constant if it is exactly constant, or if it is small and one of these holds:

    - It stays at a fixed level, or leaves its level only in rare samples.
    - It is white noise, and the largest channel is not.
    - It belongs to a sensor array, such as an image. The channels then share one unit.

    Args:
        samples: (trials, time, channels) values in the units of the data. NaN marks a gap.
        is_time_series: whether consecutive samples are consecutive in time. If not, no channel is tested
            for white noise.

    Returns:
        (channels,) booleans, false for the nearly constant channels.
    """
    xp = _get_array_module(samples)
    mean = xp.nanmean(samples, axis=(0, 1))
    std = _compute_std(samples)
    mean_deviation = xp.nanmean(xp.abs(samples - mean), axis=(0, 1))

    has_fixed_level = std < _FIXED_LEVEL_RATIO * xp.abs(mean)
    is_sparse = mean_deviation < _SPARSE_RATIO * std
    lacks_signal = has_fixed_level | is_sparse | _is_sensor_array(std)
    if is_time_series and samples.shape[1] > 1:
        mean_squared_step = xp.nanmean(xp.square(xp.diff(samples, axis=1)), axis=(0, 1))
        is_white = mean_squared_step > _WHITE_ROUGHNESS * xp.square(std)
        lacks_signal |= is_white & ~is_white[xp.argmax(std)]

    is_small = std < _SMALL_RATIO * std.max()
    return (std > 0) & ~(is_small & lacks_signal)


class ErrorScales(NamedTuple):
    """What each channel's error is divided by, and which channels are not nearly constant."""

    scale: Any
    is_active: Any

    def compute_mean_square(self, errors: Any, axis: int | tuple[int, ...]) -> Any:
        """Computes the mean square of scaled errors, skipping NaN.

        It is the mean over the active channels, which nearly constant ones would dilute, unless the mean
        over all channels is greater: a gross error in a nearly constant channel still counts.

        Args:
            errors: (..., channels) errors in the units of `scale`.
            axis: the axes to average over, which include the last one.
        """
        xp = _get_array_module(errors)
        squares = xp.square(errors / self.scale)
        active_squares = xp.where(self.is_active, squares, xp.nan)
        return xp.fmax(_compute_nan_mean(active_squares, axis), _compute_nan_mean(squares, axis))


def compute_error_scales(samples: Any) -> ErrorScales:
    """Gives an active channel its standard deviation, and a nearly constant one the largest of them.

    Args:
        samples: (trials, time, channels) values in the units of the data. NaN marks a gap.

    Returns:
        (channels,) positive scales, which are 1 if every channel is constant, and the active channels.
    """
    xp = _get_array_module(samples)
    std = _compute_std(samples)
    is_active = find_active_channels(samples)
    fallback_scale = xp.where(is_active.any(), std.max(), 1.0)
    return ErrorScales(xp.where(is_active, std, fallback_scale), is_active)


def _compute_nan_mean(values: Any, axis: int | tuple[int, ...]) -> Any:
    """`nanmean`, without its warning when all values are NaN, as the errors of a diverged model are."""
    xp = _get_array_module(values)
    count = xp.sum(~xp.isnan(values), axis=axis, dtype=values.dtype)
    with np.errstate(invalid="ignore"):
        return xp.nansum(values, axis=axis) / count


def _compute_std(samples: Any) -> Any:
    """The standard deviation of each channel, and exactly 0 rather than rounding error for a constant one."""
    xp = _get_array_module(samples)
    varies = xp.nanmax(samples, axis=(0, 1)) > xp.nanmin(samples, axis=(0, 1))
    return xp.where(varies, xp.nanstd(samples, axis=(0, 1)), 0.0)


def _is_sensor_array(std: Any) -> Any:
    """Whether many channels form a continuum of sizes. Groups with different units leave a gap instead."""
    xp = _get_array_module(std)
    descending = xp.sort(std)[::-1]
    has_gap = descending[1:] <= _SMALL_RATIO * descending[:-1]
    channel_count = 1 + xp.sum(xp.cumsum(has_gap) == 0)
    has_wide_range = descending[0] > _MIN_ARRAY_RANGE * descending[channel_count - 1]
    return (channel_count >= _MIN_ARRAY_CHANNELS) & has_wide_range


def _get_array_module(array: Any) -> Any:
    """NumPy arrays stay in NumPy, which keeps float64 and compiles nothing."""
    return jnp if isinstance(array, jax.Array) else np
