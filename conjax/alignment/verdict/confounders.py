"""Causes of a poor fit other than different dynamics: speed, inputs, partial observation and coverage."""

from dataclasses import replace

import numpy as np

from conjax.alignment.correspondence.base import MapCandidate
from conjax.alignment.correspondence.timing import optimize_time_scale
from conjax.alignment.invariants.period import DEPARTURE_DISPLACEMENT, compute_mean_squared_displacement
from conjax.alignment.numerics.arrays import MIN_SCALE
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.neighbors import project_windows
from conjax.alignment.numerics.residuals import compute_mean_error
from conjax.alignment.preprocessing.prepared_system import MAX_ATTRACTOR_DIMENSION, PreparedSystem
from conjax.alignment.preprocessing.signal_subspace import MAX_SMALL_DIMENSION
from conjax.alignment.scoring.map_score import score_map
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.window_spec import MIN_SMOOTH_LAG
from conjax.alignment.scoring.windows import get_default_windows
from conjax.alignment.verdict.evidence import Evidence

# Another time scale is tried up to this error. It must bring the excess below this value and the median
# error to this fraction, and must differ from 1 by more than the precision of the fit.
_MAX_RETIMED_ERROR_IN_TOLERANCES = 4
_MAX_RETIMED_EXCESS_IN_TOLERANCES = 1.5
_RETIMED_ERROR_RATIO = 0.75
_MIN_TIME_SCALE_DEVIATION = 0.002
# Limits the cost of the FFT of a segment.
_MAX_DISPLACEMENT_ROW_COUNT = 50_000
# A state reconstructed from a few outputs is more likely to lack a mode, by this factor on its floor.
_RECONSTRUCTED_FLOOR_FACTOR = 2.5
# A hidden state is tested up to this rank, by forecasts from this many points in this many windows.
_MAX_PARTIAL_RANK = 2
_HISTORY_POINT_COUNT = 3
_FORECAST_COUNT = 200
# A lower forecast error counts as this value, so that two negligible errors have no large ratio.
_MIN_FORECAST_ERROR = 0.04


def find_better_time_scale(candidate: MapCandidate) -> float | None:
    """Returns a time scale within a few percent of 1 at which the map nearly fits, if there is one."""
    pair = replace(candidate.pair, paired_trial_indices=None)
    score = candidate.score
    tolerance = pair.thresholds.default_tolerance
    can_interpolate = all(
        windowed.has_reference_windows and windowed.system.characteristic_lag >= MIN_SMOOTH_LAG
        for windowed in pair.windowed_systems
    )
    if not can_interpolate or score.error > _MAX_RETIMED_ERROR_IN_TOLERANCES * tolerance:
        return None

    retimed_pair = optimize_time_scale(pair, score.transform)
    retimed_score = score_map(retimed_pair, score.transform)
    is_close = retimed_score.excess < _MAX_RETIMED_EXCESS_IN_TOLERANCES * tolerance
    is_better = retimed_score.first_median_error < _RETIMED_ERROR_RATIO * score.first_median_error
    deviation = abs(retimed_pair.time_scale - 1)
    if (
        is_close
        and is_better
        and _MIN_TIME_SCALE_DEVIATION < deviation < pair.thresholds.max_time_scale_deviation
    ):
        return retimed_pair.time_scale
    return None


def compute_input_difference(pair: SystemPair) -> float:
    """Returns the largest difference in an input's mean or spread, relative to its spread.

    The inputs are first averaged over one characteristic lag, as the systems themselves average them.
    """
    block_length = max(1, round(min(pair.a.characteristic_lag, pair.b.characteristic_lag)))
    means = []
    stds = []
    for system in pair.systems:
        block_count, remainder = divmod(system.sample_count, block_length)
        block_means = system.inputs[remainder:].reshape(block_count, block_length, -1).mean(axis=1)
        means.append(block_means.mean(axis=0))
        stds.append(block_means.std(axis=0))
    differences = np.maximum(np.ptp(means, axis=0) / 2, np.ptp(stds, axis=0))
    return float(np.max(differences / (np.max(stds, axis=0) + MIN_SCALE)))


def add_partial_observation_evidence(evidence: Evidence, candidate: MapCandidate) -> Evidence:
    """Adds the evidence on whether a recording shows, or visits, only a part of its system's states."""
    pair = candidate.pair
    smaller, larger = sorted(pair.systems, key=lambda system: system.signal_rank)
    evidence = replace(evidence, noninvertible_map_error=_get_noninvertible_error(candidate, smaller, larger))
    if pair.are_networks_with_shared_inputs:
        evidence = replace(evidence, neighbor_distortion=candidate.correspondences[0].neighbor_distortion)

    if not pair.is_driven:
        partial_system = max(smaller, larger, key=_compute_hidden_state_ratio)
        return replace(
            evidence,
            partially_observed_system_name=partial_system.name,
            hidden_state_ratio=_compute_hidden_state_ratio(partial_system),
            coverage_error=max(get_default_windows(system).coverage_error for system in pair.systems),
            recurrence_distance=_compute_recurrence_distance(pair),
        )

    if pair.has_step_functions:
        return evidence
    output_floors = _compute_output_floors(pair)
    if not output_floors:
        return evidence
    name = max(output_floors, key=lambda name: output_floors[name])
    return replace(evidence, partially_observed_system_name=name, output_floor=output_floors[name])


def _get_noninvertible_error(
    candidate: MapCandidate, smaller: PreparedSystem, larger: PreparedSystem
) -> float | None:
    """Returns the error of a map from one system onto the other, if one is known."""
    pair = candidate.pair
    if smaller.signal_rank < larger.signal_rank:
        if pair.is_driven and smaller.channel_count <= MAX_SMALL_DIMENSION:
            return min(
                direction.compute_lower_bound(pair.thresholds) for direction in candidate.score.directions
            )
        if not pair.is_driven and pair.is_linear:
            return 0.0  # No multiplier differs, so the smaller system has a subset of the other's modes.
    error = candidate.noninvertible_map_error
    return error if np.isfinite(error) else None


def _compute_output_floors(pair: SystemPair) -> dict[str, float]:
    """Returns, by name, the floors of the systems with so few channels that they may hide a mode."""
    floors = {}
    for windowed in pair.windowed_systems:
        system = windowed.system
        if system.channel_count <= MAX_SMALL_DIMENSION:
            factor = _RECONSTRUCTED_FLOOR_FACTOR if system.embedding_span > 1 else 1
            floors[system.name] = factor * estimate_noise_floor(windowed).error
    return floors


@memoize_on_instance
def _compute_hidden_state_ratio(system: PreparedSystem) -> float:
    """Returns the error of forecasting the next point from the present alone, over that with its past too."""
    windowed = get_default_windows(system)
    point_count = _HISTORY_POINT_COUNT + 1
    if windowed.spec.point_count < point_count or system.signal_rank > _MAX_PARTIAL_RANK:
        return 1.0

    def compute_forecast_error(history_count: int) -> float:
        points = slice(_HISTORY_POINT_COUNT - history_count, point_count)
        queries = windowed.held_out_windows.points[:_FORECAST_COUNT, points]
        forecasts = project_windows(queries[:, :-1], windowed.training_windows.points[:, points])
        return compute_mean_error((queries - forecasts)[:, -1:])

    return compute_forecast_error(1) / max(compute_forecast_error(_HISTORY_POINT_COUNT), _MIN_FORECAST_ERROR)


def _compute_recurrence_distance(pair: SystemPair) -> float | None:
    """Returns the larger of the systems' displacements at the lag at which the other returns most closely."""
    curves = []
    for windowed in pair.windowed_systems:
        segments = windowed.system.split_segments(windowed.states[:, :MAX_ATTRACTOR_DIMENSION])
        longest_segment = max(segments, key=len)[:_MAX_DISPLACEMENT_ROW_COUNT]
        curves.append(compute_mean_squared_displacement(longest_segment))
    curve_a, curve_b = curves
    if min(len(curve_a), len(curve_b)) < 2:
        return None

    lags = np.arange(min(len(curve_a), int((len(curve_b) - 1) / pair.steps_ratio)))
    curve_a = curve_a[lags]
    curve_b = np.interp(lags * pair.steps_ratio, np.arange(len(curve_b)), curve_b)
    lower_peak = np.minimum(np.maximum.accumulate(curve_a), np.maximum.accumulate(curve_b))
    have_departed = lower_peak > DEPARTURE_DISPLACEMENT
    if not have_departed.any():
        return None
    curve_a = curve_a[have_departed]
    curve_b = curve_b[have_departed]
    return float(max(curve_b[curve_a.argmin()], curve_a[curve_b.argmin()]))
