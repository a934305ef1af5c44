"""The dataset of a transfer: A's trajectories as B's sensor would observe them, and B's own few samples."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from conjax.blas import limit_blas_threads
from conjax.data.base import MIN_SEQUENCE_LENGTH, SKIPPED_STEPS, Dataset, TargetDataset
from conjax.data.batches import build_batch, build_window_source, fit_observation_spec
from conjax.data.splitting import split_views
from conjax.data.views import Views, compute_length_quantile, count_rows, filter_by_min_length
from conjax.data.windows import choose_evaluation_window, sample_even_windows
from conjax.evaluation.held_out import HeldOut
from conjax.models.trained import TrainedModel
from conjax.observations import ObservationSpec, Standardizer
from conjax.training.sources import Batch
from conjax.transfer.held_out import build_forecast_windows, split_target_views
from conjax.transfer.loading import load_transfer_data
from conjax.transfer.observation_model import OBSERVATION_MODELS, fit_observation_model
from conjax.transfer.series import StandardizedTrials
from conjax.transfer.simulation import SimulatedTestViews
from conjax.trials import Trials

# The fraction of A that is held out for the guard. A has many samples, so a small fraction suffices.
_A_HELD_OUT_FRACTION = 0.1
# The data must be this many sequences long, so that a short recording still offers a choice of starts.
_MIN_SEQUENCE_COUNT = 3
# Added to the diagonal of the noise covariance, so that a singular one has a Cholesky factor.
_CHOLESKY_JITTER = 1e-12
# The index of the random stream of the evaluation batches' noise. `simulation` uses the lower ones.
_EVALUATION_NOISE_STREAM = 3


class _PairedTrials(NamedTuple):
    """A's trials, paired with what B would observe along them.

    Attributes:
        views: Noise-free trials under "a", "b" and, if driven, "inputs".
        noise_factor: The (channels, channels) Cholesky factor of B's standardized noise covariance.
        statistics: The entries of "transfer" in results.json that describe the observation model.
    """

    views: Views
    noise_factor: np.ndarray
    statistics: dict[str, Any]


def build_transfer_dataset(
    config: ConfigDict,
    frozen_spec: ObservationSpec | None,
    frozen_model: TrainedModel | None,
    frozen_stride: int,
) -> Dataset:
    """Loads both systems, fits B's sensor, and applies it to A's trajectories.

    Args:
        config: A validated run config with a `transfer.sensor`.
        frozen_spec: The standardization that a frozen A was trained with, or None.
        frozen_model: The frozen A if it comes from a run, and None otherwise.
        frozen_stride: The stride that a frozen A requires, or 0 if A is not frozen.

    Returns:
        A dataset of A's trajectories with synthetic observations of B. Its `target_dataset` has B's real
        samples.

    Raises:
        ValueError: If `transfer.sensor` is unknown, or the data of either system cannot be used.
    """
    if config.transfer.sensor not in OBSERVATION_MODELS:
        choices = ", ".join(OBSERVATION_MODELS)
        raise ValueError(f"transfer.sensor is {config.transfer.sensor!r}; choose from {choices}")

    # A resumed run repeats the fit, and must get the same result on any number of cores.
    with limit_blas_threads():
        data = load_transfer_data(config, frozen_model, frozen_stride)
        split = split_target_views(data.b, data.test_b, config.data.held_out, data.stride)
        length = _choose_sequence_length(config.data.length, data.a["a"], "A")
        b_length = _choose_sequence_length(config.transfer.alone_length, split.training["b"], "B")
        a = filter_by_min_length(data.a, length + 1)
        b = filter_by_min_length(split.training, b_length + 1)
        spec = fit_observation_spec(a | {"b": b["b"]}, None, frozen_spec)
        paired = _pair_with_observations(config, a, b, spec)

    # A delay embedding shortens A's trials.
    length = min(length, compute_length_quantile(paired.views["a"]) - 1)
    burn_in_steps, window_length = choose_evaluation_window(length)
    training, testing = split_views(paired.views, _A_HELD_OUT_FRACTION, length + 1, window_length)
    if not training["a"] or not testing["a"]:
        raise ValueError(
            f"A is too short: training and the held-out part each need {length + 1} consecutive steps free "
            "of gaps; lower data.length or data.stride"
        )
    source = dataclasses.replace(build_window_source(training, spec, length + 1), noise=paired.noise_factor)

    window_count = config.report.trajectories
    clean_fitting_batch = build_batch(sample_even_windows(training, window_length, window_count), spec)
    clean_test_batch = build_batch(sample_even_windows(testing, window_length, window_count), spec)
    rng = np.random.default_rng([config.seed, _EVALUATION_NOISE_STREAM])
    test_batch = _add_observation_noise(clean_test_batch, paired.noise_factor, rng)
    fitting_batch = _add_observation_noise(clean_fitting_batch, paired.noise_factor, rng)
    held_out = HeldOut(test_batch, clean_test_batch, burn_in_steps, spec)

    b_held_out = None
    if split.first_held_out_rows:
        b_held_out = build_forecast_windows(config.report, split, spec)
    target_dataset = TargetDataset(
        source=build_window_source(b, spec, b_length + 1),
        length=b_length,
        held_out=b_held_out,
        simulated_test_set=_build_simulated_test_set(data.simulated_test_views, spec),
        metadata=paired.statistics,
    )
    metadata = data.metadata | {
        "length": length,
        "training_samples": count_rows(b["b"]),
        "held_out_samples": split.held_out_row_count,
    }
    return Dataset(
        source=source,
        length=length,
        fitting_batch=fitting_batch,
        held_out=held_out,
        metadata=metadata,
        generate_start_groups=lambda: [held_out],
        target_dataset=target_dataset,
    )


def _choose_sequence_length(max_length: int, trials: Trials, system_name: str) -> int:
    """Returns the number of steps in a training sequence: `max_length`, or less if the trials are short."""
    length = min(max_length, compute_length_quantile(trials) - 1, count_rows(trials) // _MIN_SEQUENCE_COUNT)
    if length < MIN_SEQUENCE_LENGTH:
        raise ValueError(
            f"{system_name}'s trials are too short: a transfer needs {MIN_SEQUENCE_LENGTH + 1} "
            "consecutive steps free of gaps to train on; lower data.stride or data.held_out"
        )
    return length


def _pair_with_observations(config: ConfigDict, a: Views, b: Views, spec: ObservationSpec) -> _PairedTrials:
    """Fits the observation model to B's training samples, and applies it to A's trials."""
    channel_count = len(spec.b.mean)
    if not (config.train.joint or config.transfer.mapped_twin):
        # Only B alone is trained, and it needs no observation model.
        placeholders = [np.zeros((len(trial), channel_count)) for trial in a["a"]]
        noise_factor = np.zeros((channel_count, channel_count), np.float32)
        return _PairedTrials(a | {"b": placeholders}, noise_factor, {})

    standardized_a = _standardize_trials(a["a"], spec.a, a.get("inputs", []), spec.inputs)
    standardized_b = _standardize_trials(b["b"], spec.b, b.get("inputs", []), spec.inputs)
    fit = fit_observation_model(config.transfer.sensor, standardized_a, standardized_b, config.seed)

    # Drop the first rows of each trial if they have no observation.
    lengths = [len(trial) for trial in fit.observations]
    views = {}
    for name, trials in a.items():
        views[name] = [trial[len(trial) - length :] for trial, length in zip(trials, lengths, strict=True)]
    views["b"] = [spec.b.restore(trial) for trial in fit.observations]

    noise_factor = np.linalg.cholesky(fit.noise_covariance + _CHOLESKY_JITTER * np.eye(channel_count))
    noise_std = np.sqrt(np.diag(fit.noise_covariance).mean())
    return _PairedTrials(views, noise_factor.astype(np.float32), fit.statistics | {"noise": noise_std})


def _standardize_trials(
    observations: Trials, standardizer: Standardizer, inputs: Trials, input_standardizer: Standardizer | None
) -> StandardizedTrials:
    standardized = [standardizer.standardize(trial) for trial in observations]
    if input_standardizer is None:
        return StandardizedTrials(standardized, [np.zeros((len(trial), 0)) for trial in observations])
    return StandardizedTrials(standardized, [input_standardizer.standardize(trial) for trial in inputs])


def _add_observation_noise(batch: Batch, noise_factor: np.ndarray, rng: np.random.Generator) -> Batch:
    white_noise = rng.normal(size=batch.b.shape).astype(np.float32)
    return batch._replace(b=batch.b + white_noise @ noise_factor.T)


def _build_simulated_test_set(views: SimulatedTestViews | None, spec: ObservationSpec) -> HeldOut | None:
    if views is None:
        return None
    return HeldOut(build_batch(views.noisy, spec), build_batch(views.clean, spec), SKIPPED_STEPS, spec)
