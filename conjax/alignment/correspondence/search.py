"""The whole search for a map: with paired rows, without them, and on longer windows where that helps."""

from dataclasses import dataclass, replace

import numpy as np

from conjax.alignment.correspondence.base import MapCandidate
from conjax.alignment.correspondence.initialization import run_multistart_icp
from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.correspondence.model_selection import fit_map
from conjax.alignment.correspondence.windows import WindowMethod
from conjax.alignment.options import AlignmentOptions
from conjax.alignment.scoring.map_score import score_long_horizons, score_map
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.window_spec import MIN_WINDOWS_PER_RECORDING

# The number of starts of a quick search.
_QUICK_START_COUNT = 2
# An error beyond this multiple of the noise is not due to process noise.
_MAX_ERROR_TO_NOISE_RATIO = 2
# An error beyond this multiple of the scatter of the initial states is not due to those states.
_MAX_ERROR_TO_SCATTER_RATIO = 1.5
# The range of factors by which a second search lengthens the windows.
_MIN_WINDOW_LENGTH_FACTOR = 2
_MAX_WINDOW_LENGTH_FACTOR = 6


@dataclass(frozen=True)
class MapSearchResult:
    """The outcome of the search.

    Attributes:
        candidate: The map to report.
        score_lower_bound: The lowest score that any attempt left possible.
        row_error: If the rows were declared paired but only another map fits, the error on the paired rows.
    """

    candidate: MapCandidate
    score_lower_bound: float
    row_error: float | None = None


def search_map(pair: SystemPair, options: AlignmentOptions, *, has_mismatch: bool) -> MapSearchResult:
    """Searches for the best map between two systems.

    Args:
        pair: The two systems.
        options: The options of the comparison.
        has_mismatch: Whether an invariant already rules out a conjugacy, so that less effort is needed.

    Returns:
        The map, scored at every horizon that applies to it.
    """
    unpaired = replace(pair, paired_trial_indices=None, use_linear_models=pair.is_linear)

    paired_candidates = []
    if _has_enough_paired_rows(pair):
        family = "affine" if has_mismatch and options.map_family == "auto" else options.map_family
        paired = fit_map(pair, family)
        if paired.score.is_within_default_tolerance:
            return MapSearchResult(paired, paired.lower_bound)
        paired_candidates.append(paired)

        is_pairing_certain = _have_matching_initial_states(paired)
        noise = max(estimate_noise_floor(windowed).noise for windowed in pair.windowed_systems)
        if not (is_pairing_certain and paired.score.error > _MAX_ERROR_TO_NOISE_RATIO * noise):
            # Process noise makes paired trajectories diverge, so the same map is scored without pairing.
            rescored = _rescore_candidate(paired, unpaired)
            if rescored.score.is_within_default_tolerance:
                rescored = _add_long_horizons(rescored)
            if rescored.score.is_within_default_tolerance:
                return MapSearchResult(rescored, rescored.lower_bound)
            paired_candidates.append(rescored)
        if is_pairing_certain:
            return MapSearchResult(paired, min(candidate.lower_bound for candidate in paired_candidates))

    unpaired_candidates = [_search_unpaired(unpaired, options)]
    if pair.is_linear and not has_mismatch and not unpaired_candidates[0].score.is_within_default_tolerance:
        unpaired_candidates.append(_search_unpaired(replace(unpaired, use_linear_models=False), options))
    best = min(unpaired_candidates, key=lambda candidate: candidate.score.value)
    lower_bound = min(candidate.lower_bound for candidate in paired_candidates + unpaired_candidates)

    if not paired_candidates:
        return MapSearchResult(best, lower_bound)
    paired = paired_candidates[0]
    if not best.score.is_within_default_tolerance:
        return MapSearchResult(paired, lower_bound)
    if options.paired:
        return MapSearchResult(paired, lower_bound, row_error=paired.score.error)
    return MapSearchResult(best, lower_bound)


def fit_quick_affine_map(pair: SystemPair) -> MapCandidate:
    """Returns the best affine map of a few ICP starts on autonomous systems, without refinement."""
    best = run_multistart_icp(*pair.windowed_systems, pair.seed, _QUICK_START_COUNT)[0]
    score = score_map(pair, fit_transform(pair, "affine", best))
    return MapCandidate(pair, WindowMethod(), "affine", score, [best])


def _has_enough_paired_rows(pair: SystemPair) -> bool:
    if pair.paired_windows is None:
        return False
    held_out_windows, _ = pair.paired_windows
    training_rows, _ = pair.paired_training_rows
    return min(len(held_out_windows), len(training_rows)) > 1


def _have_matching_initial_states(paired: MapCandidate) -> bool:
    """Whether two networks on shared inputs start in corresponding states, so no other pairing is right."""
    pair = paired.pair
    if not pair.are_networks_with_shared_inputs:
        return False
    rows_a, rows_b = pair.find_paired_rows(np.flatnonzero(pair.a.rows_before == 0))
    if not len(rows_a):
        return False

    a, b = pair.windowed_systems
    residuals = paired.score.transform(a.states[rows_a]) - b.states[rows_b]
    bias, scatter = np.linalg.norm([residuals.mean(axis=0), residuals.std(axis=0)], axis=1)
    error = paired.score.error
    max_bias = max(pair.thresholds.max_initial_state_distance, error)
    return error > _MAX_ERROR_TO_SCATTER_RATIO * scatter and bias < max_bias


def _search_unpaired(pair: SystemPair, options: AlignmentOptions) -> MapCandidate:
    """Searches again on longer windows if the map fails only at long horizons.

    Such a map may be the wrong one among several that fit at the first horizon.
    """
    fit_time_scale = options.fit_time_scale and not pair.use_linear_models
    first = fit_map(pair, options.map_family, fit_time_scale=fit_time_scale)
    candidate = _add_long_horizons(first)
    if not first.method.searches_unpaired_windows or first.lower_bound > pair.thresholds.default_tolerance:
        return candidate
    length_factor = _choose_window_length_factor(candidate)
    if length_factor < _MIN_WINDOW_LENGTH_FACTOR:
        return candidate

    lengthened_pair = replace(first.pair, window_length_factor=length_factor)
    second = fit_map(lengthened_pair, options.map_family, fit_time_scale=fit_time_scale)
    second = _rescore_candidate(second, replace(second.pair, window_length_factor=1))
    return min(candidate, _add_long_horizons(second), key=lambda candidate: candidate.score.value)


def _choose_window_length_factor(candidate: MapCandidate) -> int:
    """Returns the factor that reaches the first horizon at which the map fails, or 0 if it fails at none."""
    pair = candidate.pair
    failed_durations = [
        horizon.duration
        for horizon in candidate.score.long_horizon_scores
        if horizon.excess > pair.thresholds.default_tolerance
    ]
    if not failed_durations:
        return 0
    windowed_a, _ = pair.windowed_systems
    total_duration = min(pair.a.sample_count, pair.b.sample_count / pair.steps_ratio)
    duration = min(
        min(failed_durations),
        _MAX_WINDOW_LENGTH_FACTOR * windowed_a.duration,
        total_duration / MIN_WINDOWS_PER_RECORDING,
    )
    return int(duration / windowed_a.duration)


def _rescore_candidate(candidate: MapCandidate, pair: SystemPair) -> MapCandidate:
    """Scores the same map under other settings, whose scoring coordinates may differ."""
    user_transform = candidate.pair.convert_to_user_units(candidate.score.transform)
    transform = pair.convert_to_scoring_coordinates(user_transform)
    return replace(candidate, pair=pair, score=score_map(pair, transform))


def _add_long_horizons(candidate: MapCandidate) -> MapCandidate:
    return replace(candidate, score=score_long_horizons(candidate.pair, candidate.score))
