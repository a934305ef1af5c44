"""Collects the evidence for a verdict. A costly measurement is made only if cheaper ones leave it open."""

from dataclasses import replace

from conjax.alignment.correspondence.base import MapCandidate
from conjax.alignment.correspondence.search import MapSearchResult
from conjax.alignment.invariants.base import InvariantMismatch
from conjax.alignment.invariants.fixed_points import compute_fixed_point_eigenvalue_gap
from conjax.alignment.options import AlignmentOptions
from conjax.alignment.scoring.map_score import score_map
from conjax.alignment.scoring.step_losses import StepLosses
from conjax.alignment.verdict.confounders import (
    add_partial_observation_evidence,
    compute_input_difference,
    find_better_time_scale,
)
from conjax.alignment.verdict.controls import run_positive_control, run_reversal_control
from conjax.alignment.verdict.data_adequacy import (
    compute_excitation,
    compute_recurrence_lag,
    compute_sample_requirements,
    compute_signal_fraction,
)
from conjax.alignment.verdict.evidence import Evidence

# A driven system's measured noise includes its model's errors, so it is capped at this multiple of the
# standard deviation of its white noise.
_MAX_DRIVEN_NOISE_FACTOR = 2


def collect_evidence(
    search: MapSearchResult,
    mismatch: InvariantMismatch | None,
    step_losses: StepLosses | None,
    options: AlignmentOptions,
) -> Evidence:
    """Measures what the rules need.

    Args:
        search: The best map.
        mismatch: An invariant that differs, if one was found.
        step_losses: The map's losses, if both systems have step functions.
        options: The options of the comparison.

    Returns:
        The evidence, with None for whatever could not change the verdict.
    """
    candidate = search.candidate
    pair = candidate.pair
    tolerance = options.tolerance
    evidence = _collect_basic_evidence(search, mismatch, step_losses, options)

    if evidence.excess > tolerance:
        has_effect_size = mismatch is not None and mismatch.effect_size > 0
        if not (options.fit_time_scale or has_effect_size):
            evidence = replace(evidence, time_scale=find_better_time_scale(candidate))
        can_extrapolate = pair.is_linear or pair.has_step_functions or pair.are_networks_with_shared_inputs
        if pair.is_driven and not can_extrapolate:
            evidence = replace(evidence, input_difference=compute_input_difference(pair))
    if mismatch is not None:
        return evidence

    if evidence.score_lower_bound <= tolerance:
        if evidence.time_scale is None and tolerance <= options.thresholds.default_tolerance:
            evidence = replace(evidence, reversed_score=run_reversal_control(candidate, options.map_family))
    elif evidence.sample_count >= evidence.min_steps_for_different:
        evidence = add_partial_observation_evidence(evidence, candidate)
        control = run_positive_control(candidate, options.map_family)
        if control is not None:
            evidence = replace(evidence, control_error_ratio=control.error_ratio, control_score=control.score)
    return evidence


def _collect_basic_evidence(
    search: MapSearchResult,
    mismatch: InvariantMismatch | None,
    step_losses: StepLosses | None,
    options: AlignmentOptions,
) -> Evidence:
    """Makes the measurements that every verdict needs."""
    candidate = search.candidate
    pair = candidate.pair
    score = candidate.score
    max_score = options.thresholds.max_score
    effect_size = 0.0 if mismatch is None else mismatch.effect_size

    direction = max(score.directions, key=lambda direction: direction.compute_upper_bound(options.thresholds))
    noise = direction.noise
    if pair.is_driven:
        white_noise_std = max(pair.a.noise_fraction, pair.b.noise_fraction) ** 0.5
        noise = min(noise, _MAX_DRIVEN_NOISE_FACTOR * white_noise_std)

    recurrence_lag = None
    if not score.transform.is_affine:
        recurrence_lag = min(compute_recurrence_lag(windowed) for windowed in pair.windowed_systems)

    lowest_snr_system = min(pair.systems, key=compute_signal_fraction)
    requirements = compute_sample_requirements(pair, is_map_close=score.excess <= options.tolerance)
    return Evidence(
        map_family=options.map_family,
        tolerance=options.tolerance,
        score=min(max(score.value, effect_size), max_score),
        score_lower_bound=min(max(search.score_lower_bound, effect_size / 2), max_score),
        score_upper_bound=min(max(_compute_upper_bound(candidate, options), effect_size), max_score),
        excess=max(score.excess, effect_size),
        error=score.error,
        floor=direction.floor,
        noise=noise,
        horizon=_get_longest_horizon(candidate),
        lowest_snr_system_name=lowest_snr_system.name,
        signal_fraction=compute_signal_fraction(lowest_snr_system),
        shortest_system_name=requirements.system.name,
        sample_count=requirements.system.sample_count,
        min_steps_for_verdict=requirements.min_steps_for_verdict,
        min_steps_for_different=requirements.min_steps_for_different,
        excitation=min(compute_excitation(system) for system in pair.systems),
        invariant_mismatch=None if mismatch is None else mismatch.description,
        fixed_point_eigenvalue_gap=None if pair.is_linear else compute_fixed_point_eigenvalue_gap(pair),
        step_residual=None if step_losses is None else step_losses.step_residual,
        row_error=search.row_error,
        recurrence_lag=recurrence_lag,
    )


def _compute_upper_bound(candidate: MapCandidate, options: AlignmentOptions) -> float:
    """Smoothing also shrinks a fast difference, and paired rows can be compared without it."""
    score = candidate.score
    windowed_a, _ = candidate.pair.windowed_systems
    is_smoothed = windowed_a.spec.smoothing_width > 0
    if is_smoothed and candidate.method.has_exact_correspondences and score.excess > options.tolerance:
        unsmoothed_score = score_map(replace(candidate.pair, use_smoothing=False), score.transform)
        return max(score.upper_bound, unsmoothed_score.upper_bound)
    return score.upper_bound


def _get_longest_horizon(candidate: MapCandidate) -> float:
    pair = candidate.pair
    if pair.paired_windows is not None:
        return float(pair.a.typical_length - 1)
    if candidate.score.long_horizon_scores:
        return float(candidate.score.long_horizon_scores[-1].duration)
    windowed_a, _ = pair.windowed_systems
    return float(windowed_a.duration)
