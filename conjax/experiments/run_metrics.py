"""The evaluation of a trained run: fits the remaining maps, and computes every metric on held-out data."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from conjax.data.base import Dataset
from conjax.diagnostics import CrossPredictionMetrics, Diagnostics
from conjax.evaluation.baselines import fit_baselines, fit_inverse_regression
from conjax.evaluation.forecasts import ForecastMetrics
from conjax.evaluation.latents import Latents, encode_pair, is_finite
from conjax.evaluation.long_runs import score_long_run, score_sampling_floor
from conjax.evaluation.map_scores import compute_map_diagnostics, score_alignment, score_cross_prediction
from conjax.evaluation.rollouts import RolloutErrors, VariantMap, compute_pooled_errors
from conjax.experiments.context import BASELINE_STREAM, RunContext, derive_seed_key
from conjax.maps import RegressedInverseMap
from conjax.training.passes import ModelPair
from conjax.training.variants import INDEPENDENT, JOINT


class FittedMaps(NamedTuple):
    """The maps of a trained run.

    Attributes:
        regressed_map: The trained map with a regression as its inverse, or None without joint training.
        alignments: The maps to score, by their names in results.json: the trained one, then the baselines.
    """

    regressed_map: RegressedInverseMap | None
    alignments: dict[str, VariantMap]


class GuardMetrics(NamedTuple):
    """The measurements of the trained map.

    Attributes:
        diagnostics: Those of the map on the two models' states.
        cross_prediction: Those of the predictions through the map.
        cross_prediction_r2: The R^2 of those predictions, under "a_to_b" and "b_to_a".
    """

    diagnostics: Diagnostics
    cross_prediction: CrossPredictionMetrics
    cross_prediction_r2: dict[str, float]


class RunMetrics(NamedTuple):
    """Everything that is measured on held-out data.

    Attributes:
        latents: The states of the main variant's models.
        guard: The measurements of the trained map, or None without joint training.
        alignments: The scores of each of `FittedMaps.alignments`.
        forecasts: The forecast metrics of each variant.
        long_run: The attractor metrics of each variant and their "floor", or None if they were not requested.
    """

    latents: Latents
    guard: GuardMetrics | None
    alignments: dict[str, dict[str, Any]]
    forecasts: ForecastMetrics
    long_run: dict[str, dict[str, Any]] | None


def fit_maps(context: RunContext, pairs: Mapping[str, ModelPair], step: int) -> FittedMaps:
    """Fits the inverse regression of the trained map and the baselines between the twins, on training data.

    Args:
        context: The run's context.
        pairs: The trained models of each variant.
        step: The number of completed steps. A run that diverged before its last step gets no baselines.

    Returns:
        The fitted maps.
    """
    config = context.config
    regressed_map = None
    alignments = {}
    if JOINT in pairs:
        pair = pairs[JOINT]
        regressed_map = _fit_regressed_map(context, pair)
        # Only a map between latents of equal sizes has an exact inverse to report.
        has_equal_sizes = pair.a.module.latent == pair.b.module.latent
        alignments[JOINT] = VariantMap(JOINT, pair.h if has_equal_sizes else regressed_map)
    if INDEPENDENT in pairs and config.report.baselines and step >= config.train.steps:
        alignments |= _fit_twin_baselines(context, pairs[INDEPENDENT])
    return FittedMaps(regressed_map, alignments)


def evaluate_run(context: RunContext, pairs: Mapping[str, ModelPair], maps: FittedMaps) -> RunMetrics:
    """Evaluates the models and the maps on held-out data.

    Args:
        context: The run's context.
        pairs: The trained models of each variant.
        maps: The result of `fit_maps`.

    Returns:
        The metrics.
    """
    dataset = context.dataset
    held_out = dataset.held_out
    latents = {}
    for name, pair in pairs.items():
        latents[name] = encode_pair(pair, held_out.observed, held_out.burn_in_steps)

    guard = None
    if maps.regressed_map is not None:
        guard = _compute_guard_metrics(dataset, pairs[JOINT], maps.regressed_map, latents[JOINT])

    @functools.cache
    def get_rollout_errors() -> RolloutErrors:
        return compute_pooled_errors(pairs, maps.alignments, dataset.generate_start_groups())

    alignments = {}
    for name, (variant_name, h) in maps.alignments.items():
        scores = score_alignment(pairs[variant_name]._replace(h=h), latents[variant_name])
        alignments[name] = {**scores, "rollout_error": get_rollout_errors().rollout[name]}

    forecasts = context.mode.evaluate_forecasts(dataset, pairs, get_rollout_errors)
    long_run = None
    if context.config.report.long_run_steps:
        long_run = _score_long_runs(dataset, pairs, latents)
    return RunMetrics(latents[context.main_variant_name], guard, alignments, forecasts, long_run)


def _fit_regressed_map(context: RunContext, pair: ModelPair) -> RegressedInverseMap:
    dataset = context.dataset
    training_burn_in = context.variants[JOINT].step_config.forward_config.burn_in
    burn_in_steps = min(training_burn_in, dataset.held_out.burn_in_steps)
    latents = encode_pair(pair, dataset.fitting_batch, burn_in_steps)
    return fit_inverse_regression(pair.h, latents, context.config.report.trajectories)


def _fit_twin_baselines(context: RunContext, twins: ModelPair) -> dict[str, VariantMap]:
    """Returns the baseline maps, or none if the twins have diverged."""
    dataset = context.dataset
    latents = encode_pair(twins, dataset.fitting_batch, dataset.held_out.burn_in_steps)
    if not is_finite(latents):
        return {}
    report = context.config.report
    key = derive_seed_key(context.config, BASELINE_STREAM)
    baselines = fit_baselines(twins, latents, report.trajectories, key, report.mlp_steps)
    return {name: VariantMap(INDEPENDENT, h) for name, h in baselines.items()}


def _compute_guard_metrics(
    dataset: Dataset, pair: ModelPair, regressed_map: RegressedInverseMap, latents: Latents
) -> GuardMetrics:
    diagnostics = compute_map_diagnostics(pair, latents)._replace(unshared=dataset.unshared_fraction)
    regressed_pair = pair._replace(h=regressed_map)
    cross_prediction, r_squared = score_cross_prediction(regressed_pair, latents, dataset.held_out)
    return GuardMetrics(diagnostics, cross_prediction, r_squared)


def _score_long_runs(
    dataset: Dataset, pairs: Mapping[str, ModelPair], latents: Mapping[str, Latents]
) -> dict[str, dict[str, Any]]:
    assert dataset.sample_long_runs is not None
    reference = dataset.sample_long_runs(0)
    scores = {}
    for name, pair in pairs.items():
        scores[name] = score_long_run(pair, latents[name], reference, dataset.metadata["dt"])
    scores["floor"] = score_sampling_floor(dataset.sample_long_runs(1), reference)
    return scores
