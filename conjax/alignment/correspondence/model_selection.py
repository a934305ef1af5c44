"""Runs the correspondence methods that suit the data, and selects the simplest family of maps that fits."""

from dataclasses import replace

import numpy as np

from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod, MapCandidate
from conjax.alignment.correspondence.commutation import refine_by_commutation
from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.correspondence.registry import CORRESPONDENCE_METHODS
from conjax.alignment.numerics.residuals import compute_mean_error
from conjax.alignment.scoring.map_score import score_map
from conjax.alignment.scoring.step_losses import compute_step_losses
from conjax.alignment.scoring.system_pair import SystemPair

# A more flexible family is selected if it lowers the error to this fraction.
_FLOW_ERROR_RATIO = 0.9
_KERNEL_ERROR_RATIO = 0.5
# In multiples of `Thresholds.close_fit_error`: the excess beyond which a flow has not matched its
# correspondences, and that beyond which a correction by the models cannot help.
_MAX_FLOW_EXCESS_FACTOR = 2
_MAX_CORRECTABLE_EXCESS_FACTOR = 3
# An orthogonal map is tried on this many of the affine map's correspondences.
_ORTHOGONAL_ATTEMPT_COUNT = 4
# It replaces the affine map if the two differ by less than this distance plus this fraction of the error.
_NEGLIGIBLE_MAP_DISTANCE = 0.003
_NEGLIGIBLE_ERROR_FRACTION = 0.1
# With a step function the affine map is precise, so the orthogonal one may be worse only by this much.
_STEP_FUNCTION_ERROR_MARGIN = 1e-4


def fit_map(pair: SystemPair, family: str, *, fit_time_scale: bool = False) -> MapCandidate:
    """Finds correspondences, and fits a map to them.

    Args:
        pair: The two systems.
        family: "orthogonal", "affine" or "flow". "auto" selects the simplest of those that fits, and tries
            a kernel map last.
        fit_time_scale: Whether the time scale of `pair` may change.

    Returns:
        The selected map, scored at the first horizon.
    """
    method, search = _run_correspondence_methods(pair, fit_time_scale)
    if family == "orthogonal":
        return _fit_orthogonal_map(search.candidate)

    affine = _correct_by_models(search.candidate)
    if family == "affine":
        return affine
    if family == "auto":
        if affine.score.is_sufficient:
            orthogonal = _fit_orthogonal_map(affine)
            return orthogonal if _is_shear_negligible(orthogonal, affine) else affine
        if not method.should_fit_flow(affine):
            return affine

    flow = _correct_by_models(method.fit_flow(affine, search.flow_starts, fit_time_scale))
    if family == "flow" or flow.score.is_sufficient:
        return flow
    return _select_affine_or_nonlinear(affine, _select_flow_or_kernel(flow))


def _run_correspondence_methods(
    pair: SystemPair, fit_time_scale: bool
) -> tuple[CorrespondenceMethod, AffineSearchResult]:
    """Returns the method that ended the search, which also fits any flow, and its result."""
    previous = None
    for method in CORRESPONDENCE_METHODS:
        if not method.is_applicable(pair):
            continue
        result = method.search_affine_map(pair, previous, fit_time_scale)
        if result is None:
            continue
        if result.is_final:
            return method, result
        previous = result.candidate
    raise RuntimeError(f"no correspondence method gave a final result for {pair.a.name} and {pair.b.name}")


def _correct_by_models(candidate: MapCandidate) -> MapCandidate:
    """Corrects a nearly right map by the systems' models, if they have any and the data supports it."""
    pair = candidate.pair
    score = candidate.score
    thresholds = pair.thresholds
    if pair.use_linear_models or score.excess > _MAX_CORRECTABLE_EXCESS_FACTOR * thresholds.close_fit_error:
        return candidate
    if not pair.has_step_functions:
        has_models = all(windowed.has_model for windowed in pair.windowed_systems)
        if not has_models or score.is_sufficient or candidate.method.has_exact_correspondences:
            return candidate

    corrected = score_map(pair, refine_by_commutation(pair, score.transform))
    losses = compute_step_losses(pair, score.transform)
    corrected_losses = compute_step_losses(pair, corrected.transform)
    if losses is None or corrected_losses is None:
        is_better = corrected.error < score.error
    else:
        is_supported = corrected.excess <= max(score.excess, thresholds.default_tolerance / 2)
        is_better = is_supported and corrected_losses.commuting < losses.commuting
    return replace(candidate, score=corrected) if is_better else candidate


def _fit_orthogonal_map(affine: MapCandidate) -> MapCandidate:
    """Tries the alternatives too, unless labels have already chosen among them."""
    pair = affine.pair
    attempt_count = 1 if pair.a.conditions else _ORTHOGONAL_ATTEMPT_COUNT
    scores = [
        score_map(pair, fit_transform(pair, "orthogonal", correspondences))
        for correspondences in affine.correspondences[:attempt_count]
    ]
    best_index = int(np.argmin([score.error for score in scores]))
    alternatives = list(affine.correspondences)
    best = alternatives.pop(best_index)
    return replace(
        affine, family="orthogonal", score=scores[best_index], correspondences=[best, *alternatives]
    )


def _is_shear_negligible(orthogonal: MapCandidate, affine: MapCandidate) -> bool:
    """Whether the orthogonal map fits, and differs from the affine one by less than the fit's uncertainty."""
    pair = affine.pair
    if not orthogonal.score.is_sufficient:
        return False
    if pair.b.step is not None and orthogonal.score.error > affine.score.error + _STEP_FUNCTION_ERROR_MARGIN:
        return False

    windowed_a, _ = pair.windowed_systems
    points = windowed_a.held_out_windows.points
    affine_map = fit_transform(pair, "affine", orthogonal.correspondences[0])
    distance = compute_mean_error(orthogonal.score.transform(points) - affine_map(points))
    error = min(affine.score.error, pair.thresholds.close_fit_error)
    return distance < _NEGLIGIBLE_MAP_DISTANCE + _NEGLIGIBLE_ERROR_FRACTION * error


def _select_flow_or_kernel(flow: MapCandidate) -> MapCandidate:
    """Tries a kernel map if the correspondences are reliable, and keeps it if it is clearly better."""
    is_close = flow.noninvertible_map_error < flow.pair.thresholds.close_fit_error
    if not (flow.method.has_exact_correspondences or is_close):
        return flow
    kernel = flow.method.build_candidate(flow.pair, "kernel", flow.correspondences)
    if _is_only_match(kernel, flow) or kernel.score.error < _KERNEL_ERROR_RATIO * flow.score.error:
        return replace(kernel, noninvertible_map_error=flow.noninvertible_map_error)
    return flow


def _select_affine_or_nonlinear(affine: MapCandidate, nonlinear: MapCandidate) -> MapCandidate:
    if _is_only_match(nonlinear, affine):
        return nonlinear

    # A map that is still far from given correspondences has only deformed one system into part of the other.
    max_excess = _MAX_FLOW_EXCESS_FACTOR * affine.pair.thresholds.close_fit_error
    is_far = not nonlinear.method.searches_unpaired_windows and nonlinear.score.excess > max_excess
    if not is_far and nonlinear.score.error < _FLOW_ERROR_RATIO * affine.score.error:
        return nonlinear
    return replace(
        affine,
        noninvertible_map_error=nonlinear.noninvertible_map_error,
        nonlinear_lower_bound=nonlinear.lower_bound if is_far else np.inf,
    )


def _is_only_match(candidate: MapCandidate, other: MapCandidate) -> bool:
    """Whether `candidate` is within the default tolerance, and `other` is not."""
    return candidate.score.is_within_default_tolerance and not other.score.is_within_default_tolerance
