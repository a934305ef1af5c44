"""The principal components that a transfer keeps of each system's channels."""

from typing import NamedTuple

import numpy as np

# The smoother's cost grows with the cube of the dimension.
_MAX_AXIS_COUNT = 8
# An axis with less than this fraction of the largest variance is a linear dependence among the channels.
_MIN_VARIANCE_RATIO = 1e-8
# An axis with a lower autocorrelation at lag 1 is treated as white noise.
_MIN_AUTOCORRELATION = 0.3
# With at most this many channels, every axis is likely to be part of the state, however noisy it is.
_MAX_UNFILTERED_CHANNEL_COUNT = 4


class PrincipalAxes(NamedTuple):
    """(channels, axis_count) orthonormal axes, and the (axis_count,) decreasing standard deviations."""

    axes: np.ndarray
    stds: np.ndarray


def find_principal_axes(rows: np.ndarray) -> PrincipalAxes:
    """Finds the leading principal axes. If there are many channels, axes of white noise are omitted.

    Args:
        rows: (time, channels) standardized samples, in time order.

    Returns:
        At least one axis, and at most 8.
    """
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    variances = variances[::-1]
    axes = axes[:, ::-1]

    is_kept = variances > _MIN_VARIANCE_RATIO * variances[0]
    if rows.shape[1] > _MAX_UNFILTERED_CHANNEL_COUNT:
        autocovariances = np.mean((rows[1:] @ axes) * (rows[:-1] @ axes), axis=0)
        is_kept &= autocovariances > _MIN_AUTOCORRELATION * variances
    is_kept[0] = True

    kept_axes = axes[:, is_kept][:, :_MAX_AXIS_COUNT]
    kept_variances = variances[is_kept][:_MAX_AXIS_COUNT]
    return PrincipalAxes(kept_axes, np.sqrt(kept_variances))
