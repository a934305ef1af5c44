"""Runs the stages of one comparison: preparation, invariants, the search for a map, evidence and verdict."""

from dataclasses import dataclass, replace

import numpy as np

from conjax.alignment.correspondence.base import MapCandidate
from conjax.alignment.correspondence.search import MapSearchResult, fit_quick_affine_map, search_map
from conjax.alignment.invariants.base import InvariantMismatch, InvariantRole
from conjax.alignment.invariants.registry import find_mismatch
from conjax.alignment.numerics.arrays import EPSILON
from conjax.alignment.options import AlignmentOptions
from conjax.alignment.preparation import SystemPreparer, prepare_system_pair
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.preprocessing.validation import match_trial_indices
from conjax.alignment.scoring.step_losses import StepLosses, compute_step_losses
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.verdict.collection import collect_evidence
from conjax.alignment.verdict.decision import Decision, decide_verdict
from conjax.alignment.verdict.evidence import Evidence


@dataclass(frozen=True)
class ComparisonResult:
    """The results of all stages, from which an `Alignment` is built."""

    candidate: MapCandidate
    step_losses: StepLosses | None
    evidence: Evidence
    decision: Decision


def compare_recordings(a: SystemPreparer, b: SystemPreparer, options: AlignmentOptions) -> ComparisonResult:
    """Compares two recordings that have passed `check_compatibility`.

    Args:
        a: The source of the map.
        b: The target of the map.
        options: The options of the comparison.

    Returns:
        The best map, the evidence and the verdict.
    """
    system_a, system_b = prepare_system_pair(a, b, fit_time_scale=options.fit_time_scale)
    paired_trial_indices = match_trial_indices(a.recording, b.recording, paired=options.paired)
    pair = SystemPair(system_a, system_b, options.seed, paired_trial_indices)

    if pair.is_linear:
        search, mismatch = _compare_linear_systems(pair, options)
    else:
        search, mismatch = _compare_nonlinear_systems(pair, options)

    candidate = search.candidate
    step_losses = compute_step_losses(candidate.pair, candidate.score.transform)
    evidence = collect_evidence(search, mismatch, step_losses, options)
    return ComparisonResult(candidate, step_losses, evidence, decide_verdict(evidence, options.thresholds))


def _compare_linear_systems(
    pair: SystemPair, options: AlignmentOptions
) -> tuple[MapSearchResult, InvariantMismatch | None]:
    """The multipliers alone give the time scale and decide conjugacy, so they precede the search."""
    if options.fit_time_scale:
        steps_ratio = _compute_linear_speed(pair.a) / _compute_linear_speed(pair.b)
        pair = replace(pair, time_scale=steps_ratio / pair.steps_ratio)
    mismatch = find_mismatch(pair, InvariantRole.OVERRIDES_FIT, fit_time_scale=options.fit_time_scale)
    return search_map(pair, options, has_mismatch=mismatch is not None), mismatch


def _compute_linear_speed(system: PreparedSystem) -> float:
    """Returns the sum of the magnitudes of the continuous-time eigenvalues, for one time step."""
    assert system.linear_model is not None
    return abs(np.log(system.linear_model.multipliers.values + EPSILON)).sum()


def _compare_nonlinear_systems(
    pair: SystemPair, options: AlignmentOptions
) -> tuple[MapSearchResult, InvariantMismatch | None]:
    """Most invariants follow the search, because they are compared at the time scale that it fits."""
    screening = _screen_systems(pair, options)
    if screening is None:
        search = search_map(pair, options, has_mismatch=False)
        screening_mismatch = None
    else:
        search, screening_mismatch = screening
    return search, _compare_invariants(search.candidate, options) or screening_mismatch


def _screen_systems(
    pair: SystemPair, options: AlignmentOptions
) -> tuple[MapSearchResult, InvariantMismatch] | None:
    """Returns a quick affine map and a mismatch, if together they show that no search would succeed."""
    skip_search_error = options.thresholds.skip_search_error
    if (
        options.paired
        or options.map_family not in ("auto", "affine")
        or options.tolerance > skip_search_error
    ):
        return None
    mismatch = find_mismatch(pair, InvariantRole.SKIPS_SEARCH, fit_time_scale=options.fit_time_scale)
    if mismatch is None:
        return None
    candidate = fit_quick_affine_map(pair)
    if candidate.score.excess > skip_search_error:
        return MapSearchResult(candidate, score_lower_bound=0.0), mismatch
    return None


def _compare_invariants(candidate: MapCandidate, options: AlignmentOptions) -> InvariantMismatch | None:
    pair = candidate.pair
    overriding = find_mismatch(pair, InvariantRole.OVERRIDES_FIT, fit_time_scale=options.fit_time_scale)
    if candidate.score.value <= options.tolerance:
        return overriding
    explaining = find_mismatch(pair, InvariantRole.EXPLAINS_FAILED_FIT, fit_time_scale=options.fit_time_scale)
    if explaining is None or overriding is None:
        return explaining or overriding
    return InvariantMismatch(f"{explaining.description}; {overriding.description}", overriding.effect_size)
