"""Measures how well a model reproduces the system's attractor in a long closed-loop run."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from conjax import metrics
from conjax.evaluation.forecasts import compute_forecast
from conjax.evaluation.held_out import SIDES, HeldOut
from conjax.evaluation.latents import Latents
from conjax.models.base import Network
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair

# Each exponent costs one Jacobian-vector product per step, and only the leading ones describe the attractor.
_MAX_EXPONENT_COUNT = 8
# The first tenth of a run lets the tangent vectors align, and is not averaged.
_BURN_IN_DIVISOR = 10


def score_long_run(pair: ModelPair, latents: Latents, reference: HeldOut, dt: float) -> dict[str, Any]:
    """Compares the closed-loop runs of both models with long true trajectories.

    Args:
        pair: The models.
        latents: States of the models. The Lyapunov spectra start from the first row.
        reference: The long true trajectories.
        dt: The duration of a step.

    Returns:
        "state_space_divergence", "power_spectrum_distance" and "lyapunov_spectrum", as means over A and B.
    """
    generated = [compute_forecast(pair, reference, side) for side in SIDES]
    inputs = None if reference.observed.u is None else reference.observed.u[0]
    spectrum_a = _compute_lyapunov_spectrum(pair.a, latents.z[0], inputs, reference.forecast_length, dt)
    spectrum_b = _compute_lyapunov_spectrum(pair.b, latents.w[0], inputs, reference.forecast_length, dt)
    scores = _compute_attractor_distances(generated, reference)
    scores["lyapunov_spectrum"] = np.mean([spectrum_a, spectrum_b], axis=0)
    return scores


def score_sampling_floor(independent_sample: HeldOut, reference: HeldOut) -> dict[str, Any]:
    """Returns the distances of `score_long_run` between two independent sets of true trajectories."""
    trajectories = [independent_sample.get_forecast_targets(side) for side in SIDES]
    return _compute_attractor_distances(trajectories, reference)


def _compute_attractor_distances(trajectories: Sequence[np.ndarray], reference: HeldOut) -> dict[str, Any]:
    divergences = []
    spectrum_distances = []
    for side in SIDES:
        truth = reference.get_forecast_targets(side)
        divergences.append(metrics.state_space_divergence(trajectories[side], truth))
        spectrum_distances.append(metrics.power_spectrum_distance(trajectories[side], truth))
    return {
        "state_space_divergence": np.mean(divergences),
        "power_spectrum_distance": np.mean(spectrum_distances),
    }


@jit_with_cpu_options("length", "dt")
def _compute_lyapunov_spectrum(
    network: Network, state: jax.Array, inputs: jax.Array | None, length: int, dt: float
) -> jax.Array:
    burn_in = length // _BURN_IN_DIVISOR
    exponent_count = min(network.module.observed, network.module.latent, _MAX_EXPONENT_COUNT)
    return metrics.lyapunov_spectrum(
        network.step,
        state,
        steps=length - burn_in,
        dt=dt,
        count=exponent_count,
        burn_in=burn_in,
        inputs=inputs,
    )
