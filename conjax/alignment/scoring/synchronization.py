"""Long simulations of a driven system, and how closely its inputs determine its state."""

from dataclasses import replace

import numpy as np

from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.residuals import compute_window_errors
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.scoring.windows import WindowBatch, WindowedSystem, get_default_windows

# Under white inputs the characteristic lag understates a system's memory, so it counts as at least this.
_MIN_LAG = 3
# The size of a batch of long windows.
_POINT_COUNT = 40
_MAX_WINDOW_COUNT = 100
# With this many segments, only windows from their first rows are used.
_MIN_SEGMENT_COUNT = 16
# The duration, in characteristic lags, within which a system must forget its initial state.
_SYNCHRONIZATION_LAG_COUNT = 30
# A small model more often ends in the wrong basin, so its worst runs are ignored beyond this quantile.
# Its error is trusted below this fraction of the threshold; above that, the full model is run too.
_SMALL_MODEL_QUANTILE = 0.65
_SMALL_MODEL_THRESHOLD_FRACTION = 0.7


def compute_long_span(system: PreparedSystem, lag_count: int) -> int:
    """Returns `lag_count` characteristic lags in time steps, limited by the length of a typical segment."""
    return min(system.typical_length - 1, int(lag_count * max(system.characteristic_lag, _MIN_LAG)))


def select_initial_windows(windowed: WindowedSystem, span: int) -> tuple[WindowBatch, np.ndarray]:
    """Cuts long windows from the first rows of the segments and, if those are few, from later rows too.

    Args:
        windowed: The system.
        span: The duration of a window, in time steps.

    Returns:
        The windows, and the time steps of their points.
    """
    system = windowed.system
    offsets = np.unique(np.linspace(0, span, _POINT_COUNT).round())
    stride = max(span // 2, 1)
    starts = np.flatnonzero((system.rows_before % stride == 0) & (system.rows_after >= span))
    segment_starts = starts[system.rows_before[starts] == 0]
    if len(segment_starts) >= _MIN_SEGMENT_COUNT:
        starts = segment_starts
    return windowed.cut_windows(subsample_rows(starts, _MAX_WINDOW_COUNT), offsets), offsets


@memoize_on_instance
def compute_synchronization_error(windowed: WindowedSystem) -> float:
    """Runs a driven system's model under its recorded inputs, from the initial state of another window.

    Returns:
        The error against the recording over the last third of the runs. It is small if the inputs
        determine the state.
    """
    system = windowed.system
    windows, offsets = select_initial_windows(windowed, compute_long_span(system, _SYNCHRONIZATION_LAG_COUNT))
    shuffled_points = np.random.default_rng(windowed.seed).permutation(windows.points)
    simulations = windowed.simulate_windows(replace(windows, points=shuffled_points), offsets=offsets)
    residuals = simulations - windows.points
    errors = compute_window_errors(residuals[:, 2 * len(offsets) // 3 :])
    if not windowed.spec.use_small_model:
        return float(errors.mean())

    error = float(min(errors.mean(), np.quantile(errors, _SMALL_MODEL_QUANTILE)))
    if error < _SMALL_MODEL_THRESHOLD_FRACTION * system.thresholds.max_synchronization_error:
        return error
    return min(error, compute_synchronization_error(get_default_windows(system)))
