"""Smoothing of a series, and its interpolation at fractional time steps."""

import numpy as np

# SciPy truncates its Gaussian filter at this many standard deviations.
_FILTER_RADIUS = 4
_CUBIC_NODE_COUNT = 4


def smooth_series(series: np.ndarray, width: float) -> np.ndarray:
    """Filters a (time, dim) series with a Gaussian whose standard deviation is `width` time steps."""
    from scipy.ndimage import gaussian_filter1d  # Slow to import, and needed only for noisy data.

    # Odd reflection preserves the slope at both ends.
    margin = int(_FILTER_RADIUS * width + 1)
    padded = np.pad(series, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
    return gaussian_filter1d(padded, width, axis=0)[margin:-margin]


def interpolate_windows(
    rows: np.ndarray, segment_end_indices: np.ndarray, starts: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Samples windows from concatenated segments, with cubic Lagrange interpolation between rows.

    Args:
        rows: The concatenated segments, of shape (row_count, dim).
        segment_end_indices: The index after the last row of each segment.
        starts: The first row of each window, of shape (n,).
        offsets: The times of a window's points after its start, of shape (points,). A time outside the
            window's segment is clipped to that segment.

    Returns:
        Windows of shape (n, points, dim).
    """
    segment_indices = np.searchsorted(segment_end_indices, starts, side="right")
    first_rows = np.r_[0, segment_end_indices][segment_indices, None]
    last_rows = segment_end_indices[segment_indices, None] - 1
    times = np.clip(starts[:, None] + offsets, first_rows, last_rows)
    if np.allclose(offsets, offsets.round()):
        return rows[times.round().astype(int)]

    first_nodes = np.minimum(times.astype(int) - 1, last_rows - (_CUBIC_NODE_COUNT - 1))
    first_nodes = np.maximum(first_nodes, first_rows)
    local_times = times - first_nodes
    nodes = range(_CUBIC_NODE_COUNT)
    windows = np.zeros((*times.shape, rows.shape[1]))
    for node in nodes:
        factors = [(local_times - other) / (node - other) for other in nodes if other != node]
        weights = np.prod(factors, axis=0)
        windows += weights[..., None] * rows[np.minimum(first_nodes + node, last_rows)]
    return windows
