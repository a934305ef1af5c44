"""The period of a steady oscillation."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.invariants.base import Invariant, InvariantMismatch, format_mismatch
from conjax.alignment.invariants.growth_rate import MIN_TOTAL_GROWTH, measure_growth_rate
from conjax.alignment.numerics.arrays import TINY
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.preprocessing.prepared_system import MAX_ATTRACTOR_DIMENSION, PreparedSystem
from conjax.alignment.scoring.noise_floor import CONFIDENCE_STANDARD_ERRORS
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import get_default_windows
from conjax.trials import find_true_runs

DEPARTURE_DISPLACEMENT = 0.7
"""The value of `compute_mean_squared_displacement` at which a trajectory has left its initial state."""

# After leaving, a trajectory has returned once its displacement falls below this value.
_RETURN_DISPLACEMENT = 0.2
# The period is measured in this many segments, split into parts of at most a quarter of the data.
_MAX_SEGMENT_COUNT = 30
_PARTS_PER_RECORDING = 4
_MIN_PART_LENGTH = 9
# An oscillation is steady if at most this fraction of the parts has no return.
_MAX_APERIODIC_FRACTION = 0.2
# The relative error of a period: proportional to the distance that remains at the return, plus a minimum.
_ERROR_PER_RETURN_DISTANCE = 0.03
_MIN_RELATIVE_ERROR = 1e-3
# Above this displacement a return is approximate. In other coordinates it may be found whole cycles later.
_MAX_EXACT_RETURN_DISPLACEMENT = 0.02


class _Period(NamedTuple):
    steps: float
    standard_error: float
    return_displacement: float


class PeriodInvariant(Invariant):
    """Tells two cycles apart by their periods."""

    requires_equal_speed = True

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        period_a = _measure_period(pair.a)
        period_b = _measure_period(pair.b)
        if period_a is None or period_b is None:
            return None
        periods = np.array([period_a.steps, period_b.steps / pair.steps_ratio])
        errors = np.array([period_a.standard_error, period_b.standard_error / pair.steps_ratio])

        cycle_count = 1
        if max(period_a.return_displacement, period_b.return_displacement) > _MAX_EXACT_RETURN_DISPLACEMENT:
            cycle_count = round(periods.max() / periods.min())
        margin = pair.thresholds.standard_error_count * cycle_count * np.hypot(*errors)
        if abs(periods.max() - cycle_count * periods.min()) < margin:
            return None

        time_step = pair.a.dt or 1
        unit = "" if pair.a.dt else " steps"
        texts = [
            f"{time_step * period:.4g} ± {time_step * error:.1g}{unit}"
            for period, error in zip(periods, errors, strict=True)
        ]
        return InvariantMismatch(format_mismatch(pair, "the period", *texts))


def compute_mean_squared_displacement(states: np.ndarray) -> np.ndarray:
    """Computes the mean squared distance between states as a function of their lag, by FFT.

    Args:
        states: One segment, of shape (time, dim).

    Returns:
        Shape (time // 2,), normalized so that unrelated states give 1.
    """
    states = states - states.mean(axis=0)
    lags = np.arange(len(states) // 2)
    spectrum = np.fft.rfft(states, 2 * len(states), axis=0)
    autocovariances = np.fft.irfft(np.square(abs(spectrum)).sum(axis=1))[lags]
    cumulative_energy = np.r_[0, np.square(states).sum(axis=1).cumsum()]
    overlapping_energy = cumulative_energy[-1 - lags] + cumulative_energy[-1] - cumulative_energy[lags]
    return 1 - 2 * autocovariances / (overlapping_energy + TINY)


@memoize_on_instance
def _measure_period(system: PreparedSystem) -> _Period | None:
    if system.is_driven:
        return None
    growth = measure_growth_rate(system)
    if (
        growth is not None
        and growth.total_growth > MIN_TOTAL_GROWTH
        and abs(growth.rate) > CONFIDENCE_STANDARD_ERRORS * growth.standard_error
    ):
        return None

    states = get_default_windows(system).states[:, :MAX_ATTRACTOR_DIMENSION]
    returns: list[tuple[float, float]] = []
    for segment in system.split_segments(states)[:_MAX_SEGMENT_COUNT]:
        part_count = 1 + _PARTS_PER_RECORDING * len(segment) // system.sample_count
        parts = np.array_split(segment, part_count)
        returns.extend(_find_first_return(part) for part in parts if len(part) >= _MIN_PART_LENGTH)
    if not returns:
        return None
    lags, displacements = np.array(returns).T
    if np.isnan(lags).mean() > _MAX_APERIODIC_FRACTION:
        return None

    period = np.nanmean(lags)
    displacement = np.nanmean(displacements)
    relative_error = _ERROR_PER_RETURN_DISTANCE * np.sqrt(displacement) + _MIN_RELATIVE_ERROR
    return _Period(period, np.hypot(np.nanstd(lags), period * relative_error), displacement)


def _find_first_return(states: np.ndarray) -> tuple[float, float]:
    """Returns the first lag at which a trajectory returns, and its displacement there; NaN if it does not."""
    displacements = compute_mean_squared_displacement(states)
    has_departed = np.maximum.accumulate(displacements) > DEPARTURE_DISPLACEMENT
    return_intervals = find_true_runs(has_departed & (displacements < _RETURN_DISPLACEMENT), 1)
    if not return_intervals:
        return np.nan, np.nan
    interval = return_intervals[0]
    lag = interval.start + int(np.argmin(displacements[interval]))
    if lag + 1 >= len(displacements):
        return np.nan, np.nan

    # A parabola through three points locates the minimum between time steps.
    parabola = np.polyfit([-1, 0, 1], displacements[lag - 1 : lag + 2], deg=2)
    vertex = -parabola[1] / (2 * parabola[0])
    return lag + vertex, max(np.polyval(parabola, vertex), 0)
