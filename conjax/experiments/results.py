"""Finishes a trained run in stages: fit the maps, evaluate, judge, plot and write the results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from conjax.diagnostics import NOT_FINITE, GuardLimits, ValidationResult, judge
from conjax.evaluation.latents import Latents, is_finite
from conjax.experiments.context import RunContext
from conjax.experiments.run_metrics import FittedMaps, RunMetrics, evaluate_run, fit_maps
from conjax.observations import build_view_matrix
from conjax.storage.files import to_json_compatible, write_json
from conjax.storage.metrics_log import read_metrics_rows
from conjax.storage.runs import save_models
from conjax.storage.workdir import FORMAT_VERSIONS, RESULTS_FILE
from conjax.training.passes import ModelPair


def finish_run(
    directory: Path,
    context: RunContext,
    pairs: dict[str, ModelPair],
    step: int,
    costs: Mapping[str, np.ndarray],
) -> None:
    """Writes the models, the figures and finally results.json, whose presence marks a run as finished.

    Args:
        directory: The run's work directory.
        context: The run's context.
        pairs: The trained models of each variant.
        step: The number of completed steps.
        costs: The seconds and GFLOP that each variant has used, of shape (2,).
    """
    pairs = jax.device_put(context.mode.complete_pairs(pairs))
    maps = fit_maps(context, pairs, step)
    _save_trained_models(directory, context, pairs, maps)

    metrics = evaluate_run(context, pairs, maps)
    validation = judge_run(context, metrics)
    results = to_json_compatible(
        {
            "status": validation.status,
            "reason": validation.reason,
            "remedy": validation.remedy,
            **_describe_training(context, pairs[context.main_variant_name], step, costs),
            **_describe_metrics(context, metrics),
        }
    )
    if context.config.report.figures:
        _draw_figures(directory, results, maps, metrics.latents)
    write_json(directory / RESULTS_FILE, results)


def judge_run(context: RunContext, metrics: RunMetrics) -> ValidationResult:
    """Decides whether a run is accepted.

    Args:
        context: The run's context, whose config has the limits.
        metrics: The run's metrics.

    Returns:
        The first rejection that applies, of: divergence, the training mode's judgement of the forecasts, and
        the guard's judgement of the map. Otherwise an acceptance.
    """
    guard = metrics.guard
    if guard is not None:
        validation = judge(guard.diagnostics, GuardLimits(**context.config.guard), guard.cross_prediction)
    elif is_finite(metrics.latents):
        validation = ValidationResult("accepted")
    else:
        validation = NOT_FINITE
    if validation is NOT_FINITE:
        return validation

    forecast_validation = context.mode.judge_forecasts(metrics.forecasts)
    if forecast_validation.status != "accepted":
        return forecast_validation
    return validation


def _save_trained_models(
    directory: Path, context: RunContext, pairs: Mapping[str, ModelPair], maps: FittedMaps
) -> None:
    inverse_regression = None if maps.regressed_map is None else maps.regressed_map.regression
    observation_spec = context.dataset.source.observation_spec
    map_name = context.config.model.map
    save_models(directory, pairs, inverse_regression, observation_spec, context.families, map_name)


def _describe_training(
    context: RunContext, pair: ModelPair, step: int, costs: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Returns the entries of results.json about the data, the models and the cost."""
    observation_spec = context.dataset.source.observation_spec
    return {
        "version": FORMAT_VERSIONS["run"],
        "steps": step,
        **context.dataset.metadata,
        "observation_matrix": build_view_matrix(observation_spec.view, len(observation_spec.a.mean)),
        "models": {
            "a": {"family": context.families["a"], "parameters": pair.a.size},
            "b": {"family": context.families["b"], "parameters": pair.b.size},
        },
        "map_parameters": sum(leaf.size for leaf in jax.tree.leaves(pair.h)),
        "training_seconds": {name: seconds for name, (seconds, _) in costs.items()},
        "training_gflop": {name: gflop for name, (_, gflop) in costs.items()},
    }


def _describe_metrics(context: RunContext, metrics: RunMetrics) -> dict[str, Any]:
    """Returns the entries of results.json that are measured on held-out data."""
    entries: dict[str, Any] = {"guard": None, "cross_prediction_r2": None}
    guard = metrics.guard
    if guard is not None:
        entries["guard"] = guard.diagnostics._asdict() | guard.cross_prediction._asdict()
        entries["cross_prediction_r2"] = guard.cross_prediction_r2

    forecasts = metrics.forecasts
    has_lyapunov_exponent = bool(context.dataset.metadata["lyapunov_exponent"])
    entries |= {
        "alignments": metrics.alignments,
        **forecasts.extra_results,
        "valid_prediction_time": forecasts.valid_times,
        "valid_prediction_time_by_model": forecasts.valid_times_by_model,
        "valid_prediction_time_unit": "Lyapunov times" if has_lyapunov_exponent else "steps",
        "forecast_error": {name: forecasts.errors_by_step[name][-1] for name in context.variants},
        "forecast_error_by_step": forecasts.errors_by_step,
    }
    if metrics.long_run is not None:
        entries["long_run"] = metrics.long_run
    return entries


def _draw_figures(directory: Path, results: dict[str, Any], maps: FittedMaps, latents: Latents) -> None:
    from conjax.reports.run_figures import draw_run  # Matplotlib imports slowly.

    z, w, _ = jax.device_get(latents)
    attractors = None
    if maps.regressed_map is not None and is_finite((z, w)):
        mapped = np.asarray(maps.regressed_map.forward(z))
        attractors = (z.real, mapped.real, w.real)
    draw_run(directory, results, read_metrics_rows(directory), attractors)
