"""The exponential rate at which the amplitude of an oscillation grows or decays."""

from typing import NamedTuple

import numpy as np

from conjax.alignment.invariants.base import Invariant, InvariantMismatch, format_mismatch
from conjax.alignment.numerics.arrays import EPSILON
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import get_default_windows

MIN_TOTAL_GROWTH = 0.1
"""The change of the log amplitude over a segment below which an oscillation counts as steady."""

# The amplitude is measured in this many parts of a segment, each of which must last about a cycle.
_PART_COUNT = 4
_MIN_SEGMENT_LENGTH_IN_LAGS = 24
# The range of the rate over a segment counts as this many standard errors.
_DRIFT_IN_STANDARD_ERRORS = 3
# A rate also depends on the amplitude, so rates of equal sign are compared only if they persisted while
# the amplitude changed a lot: one total growth is large, and the other is substantial or negligible.
_LARGE_TOTAL_GROWTH = 0.6
_SUBSTANTIAL_TOTAL_GROWTH = 0.25
_NEGLIGIBLE_TOTAL_GROWTH = 0.02
# They must then differ by this fraction, beyond their uncertainty.
_MIN_RELATIVE_DIFFERENCE = 0.3


class GrowthRate(NamedTuple):
    """The rate for one time step, its standard error, and its magnitude over a typical segment."""

    rate: float
    standard_error: float
    total_growth: float


class GrowthRateInvariant(Invariant):
    """Tells a decaying oscillation from a growing or a steady one, or from one with another rate."""

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        growth_a = measure_growth_rate(pair.a)
        growth_b = measure_growth_rate(pair.b)
        if growth_a is None or growth_b is None:
            return None
        rates = np.array([growth_a.rate, growth_b.rate * pair.steps_ratio])
        errors = np.array([growth_a.standard_error, growth_b.standard_error * pair.steps_ratio])
        smaller_growth, larger_growth = sorted((growth_a.total_growth, growth_b.total_growth))
        error_count = pair.thresholds.standard_error_count

        are_significant = (abs(rates) > error_count * errors).all()
        have_opposite_signs = are_significant and rates.prod() < 0 and smaller_growth > MIN_TOTAL_GROWTH

        is_intermediate = _NEGLIGIBLE_TOTAL_GROWTH <= smaller_growth <= _SUBSTANTIAL_TOTAL_GROWTH
        are_persistent = larger_growth > _LARGE_TOTAL_GROWTH and not is_intermediate
        margin = error_count * np.hypot(*errors) + _MIN_RELATIVE_DIFFERENCE * abs(rates).max()
        have_different_magnitudes = are_persistent and np.ptp(rates) > margin

        if not (have_opposite_signs or have_different_magnitudes):
            return None
        texts = [f"{rate:+.2g} ± {error:.1g} a step" for rate, error in zip(rates, errors, strict=True)]
        return InvariantMismatch(format_mismatch(pair, "an amplitude with the growth rate", *texts))


@memoize_on_instance
def measure_growth_rate(system: PreparedSystem) -> GrowthRate | None:
    """Returns the growth rate of an autonomous system's amplitude, or None if no segment is long enough."""
    if system.is_driven:
        return None
    min_length = _MIN_SEGMENT_LENGTH_IN_LAGS * system.characteristic_lag
    segment_rates = []
    for segment in system.split_segments(get_default_windows(system).states):
        if len(segment) >= min_length:
            variances = np.array([part.var(axis=0).sum() for part in np.array_split(segment, _PART_COUNT)])
            log_amplitudes = np.log(variances + EPSILON) / 2
            segment_rates.append(np.diff(log_amplitudes) * _PART_COUNT / len(segment))
    if not segment_rates:
        return None

    rates = np.array(segment_rates)
    sampling_error = rates.std(ddof=1) / np.sqrt(rates.size)
    # A rate that fades belongs to the approach to a cycle, so its drift counts as uncertainty.
    drift_error = np.ptp(rates.mean(axis=0)) / _DRIFT_IN_STANDARD_ERRORS
    rate = rates.mean()
    return GrowthRate(rate, np.hypot(sampling_error, drift_error), abs(rate) * system.typical_length)
