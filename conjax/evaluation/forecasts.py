"""The forecasts of trained models on held-out trajectories. docs/method.md defines each metric."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from conjax import metrics
from conjax._batching import vmap
from conjax.evaluation.held_out import SIDES, HeldOut, slice_time
from conjax.models.base import Network
from conjax.states import use_full_precision
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair
from conjax.training.sources import Batch

PERSISTENCE = "persistence"
"""The name of the baseline forecast that repeats the last observed sample."""


class ForecastMetrics(NamedTuple):
    """The forecast metrics of a run. Each dict is keyed by the name of a variant.

    Attributes:
        valid_times: The valid prediction time, averaged over the evaluated models. It is in Lyapunov times
            if the system's Lyapunov exponent is known, and otherwise in steps.
        valid_times_by_model: The same for each evaluated model, under "a" or "b".
        errors_by_step: The normalized RMS error at each of the first steps, also under `PERSISTENCE`.
        extra_results: Further top-level entries of results.json.
    """

    valid_times: dict[str, Any]
    valid_times_by_model: dict[str, dict[str, Any]]
    errors_by_step: dict[str, np.ndarray]
    extra_results: dict[str, Any]


def compute_orbit(network: Network, held_out: HeldOut, side: int, step_count: int) -> jax.Array:
    """Encodes the burn-in, and then runs a model in closed loop.

    Args:
        network: The model.
        held_out: The trajectories.
        side: Whose observations the model reads: 0 for A's, 1 for B's.
        step_count: The number of states to return.

    Returns:
        States of shape (trajectories, step_count, latent). The first is the last encoded state.
    """
    observations = slice_time(held_out.observed[side], 0, held_out.burn_in_steps + 1)
    inputs = slice_time(held_out.observed.u, 0, held_out.burn_in_steps + step_count)
    return _forecast_states(network, observations, inputs, step_count)


@jit_with_cpu_options()
@use_full_precision
def decode_sequences(network: Network, states: jax.Array) -> jax.Array:
    """Decodes (trajectories, time, latent) states into (trajectories, time, observed) predictions."""
    return vmap(jax.vmap(network.decode))(states)


def compute_forecast(pair: ModelPair, held_out: HeldOut, side: int) -> np.ndarray:
    """Returns the closed-loop predictions of `held_out.get_forecast_targets(side)` by that side's model."""
    network = pair[side]
    orbit = compute_orbit(network, held_out, side, held_out.forecast_length)
    return np.asarray(decode_sequences(network, orbit))


def compute_valid_times(
    pair: ModelPair, held_out: HeldOut, dt: float | None, lyapunov_exponent: float | None
) -> np.ndarray:
    """Computes how long each model's forecast stays valid, on average.

    Args:
        pair: The models.
        held_out: The trajectories.
        dt: The duration of a step, or None.
        lyapunov_exponent: The system's largest Lyapunov exponent, or None.

    Returns:
        The times of A and B, of shape (2,): in Lyapunov times if both numbers are given, otherwise in steps.
    """
    valid_times = []
    for side in SIDES:
        forecast = compute_forecast(pair, held_out, side)
        targets = held_out.get_forecast_targets(side)
        scales = held_out.compute_error_scales(side)
        valid_times.append(_compute_valid_time(forecast, targets, scales, dt, lyapunov_exponent))
    return np.array(valid_times)


@jit_with_cpu_options()
@use_full_precision
def compute_validation_losses(pair: ModelPair, batch: Batch) -> jax.Array:
    """Returns the mean squared one-step errors of A and B over the second half of each sequence."""

    def compute_loss(network: Network, observations: jax.Array) -> jax.Array:
        states, _ = network.encode(observations, batch.u)
        predictions = vmap(jax.vmap(network.decode))(states)
        squared_errors = jnp.square(predictions[:, :-1] - observations[:, 1:])
        return jnp.mean(squared_errors[:, observations.shape[1] // 2 :])

    return jnp.stack([compute_loss(pair.a, batch.a), compute_loss(pair.b, batch.b)])


@jit_with_cpu_options("step_count")
@use_full_precision
def _forecast_states(
    network: Network, observations: jax.Array, inputs: jax.Array | None, step_count: int
) -> jax.Array:
    return network.forecast_states(observations, inputs, step_count)


@jit_with_cpu_options("dt", "lyapunov_exponent")
def _compute_valid_time(
    forecast: Any, targets: Any, scales: Any, dt: float | None, lyapunov_exponent: float | None
) -> jax.Array:
    return metrics.valid_prediction_time(
        forecast, targets, dt=dt, lyapunov_exponent=lyapunov_exponent, scale=scales
    )
