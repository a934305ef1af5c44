"""The recurrence rate by lag (Romano et al. 2005), which peaks at the periods of stable and unstable orbits.

A neighbourhood is defined by a fraction of all states and not by a distance. A smooth map therefore changes
the rate little, and two systems can be told apart without a search for a map.
"""

from typing import NamedTuple

import numpy as np

from conjax.alignment.invariants.base import Invariant, InvariantMismatch, InvariantRole
from conjax.alignment.numerics.arrays import (
    compute_squared_distances,
    compute_squared_norms,
    subsample_rows,
)
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.preprocessing.prepared_system import MAX_ATTRACTOR_DIMENSION, PreparedSystem
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.window_spec import MIN_SMOOTH_LAG
from conjax.alignment.scoring.windows import get_default_windows
from conjax.alignment.thresholds import Thresholds

# The numbers of windows that are cut, that are followed in time, and from which the radii are estimated.
_WINDOW_COUNT = 12_000
_QUERY_COUNT = 1500
_RADIUS_SAMPLE_COUNT = 1000
# Each query is followed for this many characteristic lags, at about this many times in each.
_DURATION_IN_LAGS = 30
_SAMPLES_PER_LAG = 12
# The number of nearly equal speeds that are tried. The mismatch must hold at all of them.
_SPEED_COUNT = 21


class RecurrenceRate(NamedTuple):
    """How often a system returns to a neighbourhood of its earlier state.

    Attributes:
        lags: Lags in time steps.
        inner_rate: At each lag, the fraction of states that have left and are back within the inner radius.
        outer_rate: At each lag, the fraction of states that are within the outer radius.
        split_half_mismatch: The fraction of unmatched returns between the two halves of the recording.
    """

    lags: np.ndarray
    inner_rate: np.ndarray
    outer_rate: np.ndarray
    split_half_mismatch: float = 0.0


class _UnmatchedReturns(NamedTuple):
    fraction: float
    peak_index: int


class _DirectedComparison(NamedTuple):
    unmatched: _UnmatchedReturns
    source_index: int
    steps_ratio: float


class RecurrenceInvariant(Invariant):
    """Finds returns that one system makes and the other does not, at any nearly equal speed."""

    role = InvariantRole.SKIPS_SEARCH
    requires_equal_speed = True

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        rate_a = _measure_recurrence_rate(pair.a)
        rate_b = _measure_recurrence_rate(pair.b)
        if rate_a is None or rate_b is None:
            return None

        thresholds = pair.thresholds
        speed_factors = (1 + thresholds.max_time_scale_deviation) ** np.linspace(-1, 1, _SPEED_COUNT)
        worse_directions = []
        for ratio in pair.steps_ratio * speed_factors:
            forward = _count_unmatched_returns(rate_a, rate_b, ratio, thresholds)
            backward = _count_unmatched_returns(rate_b, rate_a, 1 / ratio, thresholds)
            worse_directions.append(
                max(_DirectedComparison(forward, 0, ratio), _DirectedComparison(backward, 1, 1 / ratio))
            )
        unmatched, source_index, steps_ratio = min(worse_directions)
        split_half_mismatch = max(rate_a.split_half_mismatch, rate_b.split_half_mismatch)
        if unmatched.fraction < thresholds.min_recurrence_mismatch + split_half_mismatch:
            return None

        target_index = 1 - source_index
        source = (rate_a, rate_b)[source_index]
        target = (rate_a, rate_b)[target_index]
        lag = source.lags[unmatched.peak_index]
        target_rate = np.interp(lag * steps_ratio, target.lags, target.outer_rate)
        return InvariantMismatch(
            f"{pair.systems[source_index].name} has orbits of periods that {pair.systems[target_index].name} "
            f"lacks, in {unmatched.fraction:.0%} of its returns (against {split_half_mismatch:.0%} between "
            f"halves of one recording): after {lag} steps, {source.inner_rate[unmatched.peak_index]:.0%} of "
            f"its states are back near themselves, and at most {target_rate:.0%} of the other's"
        )


@memoize_on_instance
def _measure_recurrence_rate(system: PreparedSystem) -> RecurrenceRate | None:
    """Returns None unless the system is autonomous and smooth, and its segments are long."""
    if system.is_driven or system.characteristic_lag < MIN_SMOOTH_LAG:
        return None
    thresholds = system.thresholds
    windowed = get_default_windows(system)
    span = windowed.spec.span
    stride = max(1, int(system.characteristic_lag / _SAMPLES_PER_LAG))
    lags = np.arange(0, int(_DURATION_IN_LAGS * system.characteristic_lag), stride)

    starts = np.flatnonzero((system.rows_before % stride == 0) & (system.rows_after >= span))[:_WINDOW_COUNT]
    queries = np.flatnonzero(system.rows_after[starts[: -len(lags)]] >= lags[-1] + span)
    if len(queries) * stride < thresholds.min_lag_count_for_different * system.characteristic_lag:
        return None
    queries = subsample_rows(queries, _QUERY_COUNT)
    windows = windowed.states[starts[:, None] + windowed.offsets.astype(int), :MAX_ATTRACTOR_DIMENSION]
    windows = windows.reshape(len(starts), -1).astype(np.float32)

    references = subsample_rows(windows, _RADIUS_SAMPLE_COUNT)
    sorted_distances = np.sort(compute_squared_distances(windows[queries], references), axis=1)
    inner_squared_radii = sorted_distances[:, int(thresholds.inner_radius_quantile * len(references)), None]
    outer_squared_radii = sorted_distances[:, int(thresholds.outer_radius_quantile * len(references)), None]

    futures = np.lib.stride_tricks.sliding_window_view(windows, len(lags), axis=0)
    displacements = np.array([compute_squared_norms(futures[query].T - windows[query]) for query in queries])
    is_within_outer = displacements <= outer_squared_radii
    has_never_left = np.logical_and.accumulate(is_within_outer, axis=1)
    has_returned = (displacements <= inner_squared_radii) & ~has_never_left

    def compute_rate(subset: slice) -> RecurrenceRate:
        return RecurrenceRate(lags, has_returned[subset].mean(axis=0), is_within_outer[subset].mean(axis=0))

    first_half = compute_rate(slice(len(queries) // 2))
    second_half = compute_rate(slice(len(queries) // 2, None))
    split_half_mismatch = max(
        _count_unmatched_returns(first_half, second_half, 1, thresholds).fraction,
        _count_unmatched_returns(second_half, first_half, 1, thresholds).fraction,
    )
    return compute_rate(slice(None))._replace(split_half_mismatch=split_half_mismatch)


def _count_unmatched_returns(
    source: RecurrenceRate, target: RecurrenceRate, steps_ratio: float, thresholds: Thresholds
) -> _UnmatchedReturns:
    """Returns the fraction of the source's inner rate that exceeds the target's outer rate, and its peak.

    The target takes `steps_ratio` steps for each step of the source.
    """
    target_lags = source.lags * steps_ratio
    target_rate = np.interp(target_lags, target.lags, target.outer_rate, right=1.0)
    excess_rate = np.maximum(source.inner_rate - target_rate, 0)
    compared_rate = source.inner_rate[target_lags <= target.lags[-1]]
    # The total is at least that of chance, since a few returns can all come from one rare episode.
    total_rate = max(compared_rate.sum(), thresholds.inner_radius_quantile * len(compared_rate))
    return _UnmatchedReturns(float(excess_rate.sum() / total_rate), int(excess_rate.argmax()))
