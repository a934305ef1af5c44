"""Evaluates a transfer on B's own samples, and decides whether it is accepted.

A transfer is accepted if B follows A's dynamics, and if B forecasts at least as well as when trained alone.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from conjax.channel_scales import ErrorScales
from conjax.data.base import Dataset
from conjax.diagnostics import ValidationResult
from conjax.evaluation.forecasts import PERSISTENCE, ForecastMetrics, compute_forecast
from conjax.evaluation.held_out import ROLLOUT_STEPS, HeldOut
from conjax.metrics.forecasts import VALID_ERROR_THRESHOLD
from conjax.training.passes import ModelPair
from conjax.training.variants import INDEPENDENT, JOINT

# Below this fraction of explained variance, a small misfit only means that B was fitted as noise.
_MIN_EXPLAINED_FRACTION = 0.25
_SIDE_B = 1

_USE_TWIN_REMEDY = "use run.twins[1], which is B trained alone"
_OTHER_SYSTEM_REMEDY = (
    f"check that both show one system, on one clock (transfer.time_scale); if not, {_USE_TWIN_REMEDY}"
)


class _ForecastSkill(NamedTuple):
    """The mean number of valid steps, and the RMS error at each of the first `ROLLOUT_STEPS` steps."""

    valid_step_count: float
    errors_by_step: np.ndarray


def evaluate_transfer(dataset: Dataset, pairs: Mapping[str, ModelPair]) -> ForecastMetrics:
    """Evaluates the forecasts of each variant's model B.

    Args:
        dataset: The dataset of a transfer.
        pairs: The trained models of each variant.

    Returns:
        The metrics on new trials if B is simulated, and otherwise on B's held-out samples. The extra result
        "transfer" describes the observation model's fit and the errors on the held-out samples.
    """
    target = dataset.target_dataset
    assert target is not None

    held_out_skills = {}
    if target.held_out is not None:
        # There are few held-out samples, so their errors are relative to the training samples.
        training_scales = target.source.observation_spec.b.compute_error_scales(target.source.series.b[None])
        held_out_skills = _compute_forecast_skills(pairs, target.held_out, training_scales)
    held_out_scores = {}
    for name, skill in held_out_skills.items():
        rms_error = np.sqrt(np.mean(skill.errors_by_step**2))
        held_out_scores[name] = {"valid_steps": skill.valid_step_count, "error": rms_error}

    reported_skills = held_out_skills
    if target.simulated_test_set is not None:
        test_scales = target.simulated_test_set.compute_error_scales(_SIDE_B)
        reported_skills = _compute_forecast_skills(pairs, target.simulated_test_set, test_scales)

    lyapunov_exponent = dataset.metadata["lyapunov_exponent"]
    step_duration = lyapunov_exponent * dataset.metadata["dt"] if lyapunov_exponent else 1
    valid_times = {name: step_duration * reported_skills[name].valid_step_count for name in pairs}
    return ForecastMetrics(
        valid_times=valid_times,
        valid_times_by_model={name: {"b": valid_time} for name, valid_time in valid_times.items()},
        errors_by_step={name: skill.errors_by_step for name, skill in reported_skills.items()},
        extra_results={"transfer": {**target.metadata, "held_out": held_out_scores}},
    )


def judge_transfer(
    fit_metadata: Mapping[str, Any], held_out_scores: Mapping[str, Any], max_misfit: float
) -> ValidationResult:
    """Decides whether a transfer is accepted.

    Args:
        fit_metadata: The "misfit" and the "explained" variance of the observation model, if one was fitted.
        held_out_scores: For each variant, the "error" and the "valid_steps" on B's held-out samples.
        max_misfit: The largest accepted misfit, in standard deviations.

    Returns:
        The decision, with the reason for a rejection.
    """
    # The comparisons are negated so that NaN is rejected.
    misfit = fit_metadata.get("misfit", 0)
    if not misfit <= max_misfit:
        reason = (
            f"not A's system: under the best map, B departs from A's dynamics by {misfit:.2g} standard "
            f"deviations beyond its noise, above {max_misfit:.2g}"
        )
        return ValidationResult("rejected", reason, _OTHER_SYSTEM_REMEDY)

    explained_fraction = fit_metadata.get("explained", 1)
    if not explained_fraction >= _MIN_EXPLAINED_FRACTION:
        reason = f"not A's system: A's dynamics explain only {max(explained_fraction, 0):.0%} of B's variance"
        return ValidationResult("rejected", reason, _OTHER_SYSTEM_REMEDY)

    if JOINT in held_out_scores:
        joint = held_out_scores[JOINT]
        independent = held_out_scores[INDEPENDENT]
        if joint["error"] > independent["error"] or joint["valid_steps"] < independent["valid_steps"]:
            reason = (
                f"worse than B alone: on B's held-out samples the forecast error is {joint['error']:.3g} "
                f"against {independent['error']:.3g}, and {joint['valid_steps']:.1f} steps are valid against "
                f"{independent['valid_steps']:.1f}"
            )
            return ValidationResult("rejected", reason, f"{_USE_TWIN_REMEDY}, or record more of B")
    return ValidationResult("accepted")


def _compute_forecast_skills(
    pairs: Mapping[str, ModelPair], held_out: HeldOut, scales: ErrorScales
) -> dict[str, _ForecastSkill]:
    """Evaluates each variant's B, and `PERSISTENCE`. The targets are NaN beyond the end of a trial."""
    forecasts = {name: compute_forecast(pair, held_out, _SIDE_B) for name, pair in pairs.items()}
    forecasts[PERSISTENCE] = np.asarray(held_out.observed.b[:, held_out.burn_in_steps, None])
    targets = np.asarray(held_out.get_forecast_targets(_SIDE_B), float)
    has_target = np.isfinite(targets[..., 0])

    skills = {}
    for name, forecast in forecasts.items():
        with np.errstate(all="ignore"):
            # A diverged forecast or a missing target gives an infinite error, which ends the valid steps.
            differences = np.nan_to_num(forecast - targets, nan=np.inf)
            squared_errors = scales.compute_mean_square(differences, axis=2)
            errors_by_step = np.sqrt(np.mean(squared_errors, axis=0, where=has_target))
        is_still_valid = np.cumprod(squared_errors <= VALID_ERROR_THRESHOLD**2, axis=1)
        skills[name] = _ForecastSkill(is_still_valid.sum(axis=1).mean(), errors_by_step[:ROLLOUT_STEPS])
    return skills
