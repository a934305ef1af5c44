"""Measures whether the recordings can support a verdict: their length, signal, excitation and recurrence."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.neighbors import MATCHED_DIMENSION_COUNT, find_nearest_neighbors
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.preprocessing.signal_subspace import MAX_SMALL_DIMENSION
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import WindowedSystem, get_default_windows
from conjax.regression import least_squares

# A system whose floor is below this fraction of the tolerance is periodic, and known after a few cycles.
_PERIODIC_FLOOR_IN_TOLERANCES = 0.25
# An input is white if its autocorrelation at one step is below this.
_MAX_WHITE_AUTOCORRELATION = 0.5
# The recurrence lag is measured among this many states, from every tenth to its nearest neighbours.
_RECURRENCE_SAMPLE_COUNT = 3000
_RECURRENCE_QUERY_STRIDE = 10
_RECURRENCE_NEIGHBOR_COUNT = 8


class SampleRequirements(NamedTuple):
    """The system with the least data for its time scale, and the numbers of time steps that it needs."""

    system: PreparedSystem
    min_steps_for_verdict: int
    min_steps_for_different: int


def compute_sample_requirements(pair: SystemPair, *, is_map_close: bool) -> SampleRequirements:
    """Computes how many time steps a verdict needs.

    Args:
        pair: The two systems.
        is_map_close: Whether the map's excess error is within the tolerance. If it is not, a slow system
            needs only enough rows to show that it is not the fast one.

    Returns:
        The requirements. They are zero for linear systems, whose fits state their own uncertainty.
    """
    thresholds = pair.thresholds
    lag_a = pair.a.characteristic_lag
    lag_b = pair.b.characteristic_lag
    lags = {pair.a: lag_a, pair.b: lag_b}
    if not is_map_close:
        lags[pair.a] = min(lag_a, lag_b / pair.steps_ratio)
        lags[pair.b] = min(lag_a * pair.steps_ratio, lag_b)

    def compute_required_count(system: PreparedSystem) -> float:
        return max(thresholds.min_sample_count, thresholds.min_lag_count * lags[system])

    shortest = min(pair.systems, key=lambda system: system.sample_count / compute_required_count(system))
    if pair.is_linear:
        return SampleRequirements(shortest, 0, 0)

    min_steps = int(compute_required_count(shortest))
    if pair.is_driven or all(_is_periodic(system) for system in pair.systems):
        return SampleRequirements(shortest, min_steps, min_steps)
    return SampleRequirements(
        shortest, min_steps, int(thresholds.min_lag_count_for_different * lags[shortest])
    )


def _is_periodic(system: PreparedSystem) -> bool:
    floor = estimate_noise_floor(get_default_windows(system)).error
    return floor < _PERIODIC_FLOOR_IN_TOLERANCES * system.thresholds.default_tolerance


def compute_signal_fraction(system: PreparedSystem) -> float:
    """Returns the fraction of the system's variance that adjacent rows and the inputs predict."""
    weights = system.reduction.compute_metric_weights(whitened_dimension_count=1)
    return float(np.square(weights) @ system.reduction.reliabilities)


@memoize_on_instance
def compute_excitation(system: PreparedSystem) -> float:
    """Returns the largest fraction of an input's variance that a low-dimensional state does not predict.

    It is near zero under feedback or a single sine, when many different systems fit the same recording.
    """
    is_varying = np.ptp(system.inputs, axis=0) > 0
    if not is_varying.any() or system.step is not None or system.dimension > MAX_SMALL_DIMENSION:
        return 1.0
    inputs = system.inputs[:, is_varying]
    matrix, offset = least_squares(system.whitened_states, inputs)
    residuals = inputs - system.whitened_states @ matrix.T - offset

    # Noise on the states also leaves a residual, but a white one. For a smooth input, only the part that
    # persists to the next row counts.
    variances = inputs.var(axis=0)
    autocovariances = _compute_lagged_products(inputs) - inputs.mean(axis=0) ** 2
    is_white = autocovariances < _MAX_WHITE_AUTOCORRELATION * variances
    independent_variances = np.where(is_white, residuals.var(axis=0), _compute_lagged_products(residuals))
    return float(np.max(independent_variances / variances))


def _compute_lagged_products(series: np.ndarray) -> np.ndarray:
    return np.mean(series[1:] * series[:-1], axis=0)


@memoize_on_instance
def compute_recurrence_lag(windowed: WindowedSystem) -> float:
    """Returns how many characteristic lags apart, in trial time, a state and its neighbours occur.

    It is small for transients, in which each state occurs only at one time after the start of a trial.
    """
    system = windowed.system
    rows = subsample_rows(np.arange(system.sample_count), _RECURRENCE_SAMPLE_COUNT)
    states = windowed.states[rows, :MATCHED_DIMENSION_COUNT]
    times = system.trial_time_indices[rows, 1]
    queries = slice(None, None, _RECURRENCE_QUERY_STRIDE)
    neighbors = find_nearest_neighbors(states[queries], states, _RECURRENCE_NEIGHBOR_COUNT)
    time_differences = abs(times[neighbors] - times[queries, None])
    return float(np.median(time_differences.max(axis=1)) / system.characteristic_lag)
