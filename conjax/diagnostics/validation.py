"""Accepts or rejects a map by comparing its measurements with limits."""

from typing import NamedTuple

import numpy as np

from conjax.diagnostics.measurement import CrossPredictionMetrics, Diagnostics


class GuardLimits(NamedTuple):
    """The limits beyond which `judge` rejects a map.

    Attributes:
        min_spread: the lower bound of `spread`.
        min_scale: the lower bound of `scale`.
        max_condition: the upper bound of the condition number.
        max_pairing: the upper bound of `pairing`.
        max_mismatch: the upper bound of each mismatch, and of `unshared`.
        max_commutation: the upper bound of the commuting residual, relative to the size of a step.
    """

    min_spread: float = 0.1
    min_scale: float = 0.01
    max_condition: float = 1e4
    max_pairing: float = 0.25
    max_mismatch: float = 0.5
    max_commutation: float = 0.5


class ValidationResult(NamedTuple):
    """Whether a map or a run is accepted.

    Attributes:
        status: "accepted" or "rejected".
        reason: the test that failed, with its value and limit; empty if accepted.
        remedy: what to change; empty if accepted.
    """

    status: str
    reason: str = ""
    remedy: str = ""


class _UpperBound(NamedTuple):
    description: str
    value: float
    limit: float
    remedy: str


NOT_FINITE = ValidationResult(
    "rejected",
    "not finite: training diverged",
    "lower the learning rate or the loss weights, and check that the system stays finite at this dt",
)
_DEFAULT_LIMITS = GuardLimits()
_COLLAPSE_REMEDY = "use relative residuals (loss.normalize) and the pairing term (loss.pairing)"
_CONDITION_REMEDY = "raise loss.conditioning, lower the learning rate, or use a smaller latent"
_MISMATCH_REMEDY = "raise loss.pairing or train for longer, and check that both models see one process"
_COMMUTATION_REMEDY = "raise loss.commuting or train for longer"
_UNSHARED_REMEDY = (
    "check that both sides show the same run at the same times, since any two recordings with a common hum "
    "or drift match this well; if the periodic signal is the process itself, raise guard.max_mismatch to 1"
)


def judge(
    diagnostics: Diagnostics,
    limits: GuardLimits = _DEFAULT_LIMITS,
    transfer: CrossPredictionMetrics | None = None,
) -> ValidationResult:
    """Rejects a map that is not finite, has collapsed, is singular, or misses B's states.

    Args:
        diagnostics: the result of `diagnose`.
        limits: the limits to apply.
        transfer: the cross-prediction metrics of a trained run. H must then commute, and map predictions in
            both directions. Those tests replace that of `diagnostics.mismatch`, since the minor directions
            of a model's states hold the noise of its own sensor.

    Returns:
        The status and, for a rejected map, the first test that failed and a remedy.
    """
    if not np.isfinite(diagnostics.scale):
        return NOT_FINITE

    # A tiny multiple of the identity has the condition number 1 and an exact inverse, so size is tested too.
    has_spread = limits.min_spread <= diagnostics.spread < np.inf
    if not (has_spread and diagnostics.scale >= limits.min_scale):
        reason = (
            f"collapsed: H(z) spans {diagnostics.spread:.2g} of B's spread, "
            f"and H's scale is {diagnostics.scale:.2g}"
        )
        return ValidationResult("rejected", reason, _COLLAPSE_REMEDY)

    for bound in _list_upper_bounds(diagnostics, limits, transfer):
        if not bound.value <= bound.limit:  # NaN fails too.
            reason = f"{bound.description} is {bound.value:.2g}, above {bound.limit:.2g}"
            return ValidationResult("rejected", reason, bound.remedy)
    return ValidationResult("accepted")


def _list_upper_bounds(
    diagnostics: Diagnostics, limits: GuardLimits, cross_prediction: CrossPredictionMetrics | None
) -> list[_UpperBound]:
    """The tests in the order in which they are applied."""
    # A map that only changes the units of some coordinates is well conditioned in standard deviations.
    condition = min(diagnostics.condition_number, diagnostics.scaled_condition)
    bounds = [
        _UpperBound("singular: H's condition number", condition, limits.max_condition, _CONDITION_REMEDY),
        _UpperBound("misses B's states: pairing", diagnostics.pairing, limits.max_pairing, _MISMATCH_REMEDY),
    ]
    if diagnostics.unshared is not None:
        description = "misses B's states apart from periodic signals and drift: the unshared fraction"
        bounds.append(_UpperBound(description, diagnostics.unshared, limits.max_mismatch, _UNSHARED_REMEDY))

    if cross_prediction is None:
        mismatches = {"B's states": diagnostics.mismatch}
    else:
        mismatches = {"B's predictions": cross_prediction.a_to_b, "A's predictions": cross_prediction.b_to_a}
    for target, mismatch in mismatches.items():
        description = f"misses {target}: the mismatch"
        bounds.append(_UpperBound(description, mismatch, limits.max_mismatch, _MISMATCH_REMEDY))

    if cross_prediction is not None:
        description = "does not commute: the residual per step"
        commutation = cross_prediction.commutation
        bounds.append(_UpperBound(description, commutation, limits.max_commutation, _COMMUTATION_REMEDY))
    return bounds
