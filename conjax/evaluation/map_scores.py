"""Scores a map between two models on held-out states. docs/method.md defines each metric."""

from typing import Any

import jax
import numpy as np

from conjax import losses
from conjax._batching import vmap
from conjax.diagnostics import (
    CrossPredictionMetrics,
    Diagnostics,
    compute_mismatch,
    probe_map,
    summarize_probe,
)
from conjax.evaluation.held_out import SIDES, HeldOut, slice_time
from conjax.evaluation.latents import Latents
from conjax.maps import Map
from conjax.states import use_full_precision
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair

# Predictions are compared in windows of this many steps. A drift or a periodic artifact then spans few of a
# window's principal directions, and the other directions show whether the two sides share anything else.
_WINDOW_LENGTH = 8
# The noise floor of a mismatch is this multiple of the larger of the two models' one-step errors.
_NOISE_FLOOR_FACTOR = 2
# The relative variance below which a principal direction hardly counts in a mismatch.
_MIN_RELATIVE_VARIANCE = 1e-4
# The side whose observations each direction predicts.
_TARGET_SIDES = {"a_to_b": 1, "b_to_a": 0}


def compute_map_diagnostics(pair: ModelPair, latents: Latents) -> Diagnostics:
    """Returns the guard's measurements of the map `pair.h` on paired states."""
    return summarize_probe(*_probe_map(pair.h, latents.z, latents.w))


@jit_with_cpu_options()
@use_full_precision
def score_alignment(pair: ModelPair, latents: Latents) -> dict[str, jax.Array]:
    """Evaluates the normalized conjugacy losses of a map.

    Args:
        pair: The models and the map.
        latents: Paired states of the two models.

    Returns:
        The scalars "commutation", "pairing" and "inverse_pairing", and "commutation_per_step", which is the
        commutation error relative to that of a model B whose state never changes.
    """
    h = pair.h
    z, w, inputs = latents

    def hold_state(state: jax.Array, *_: Any) -> jax.Array:
        return state

    commutation = losses.commuting_loss(pair.a.step, pair.b.step, h.forward, z, inputs=inputs)
    step_displacement = losses.commuting_loss(pair.a.step, hold_state, h.forward, z, inputs=inputs)
    return {
        "commutation": commutation,
        "commutation_per_step": commutation / step_displacement,
        "pairing": losses.pairing_loss(h.forward, z, w),
        "inverse_pairing": losses.pairing_loss(h.inverse, w, z),
    }


def score_cross_prediction(
    pair: ModelPair, latents: Latents, held_out: HeldOut
) -> tuple[CrossPredictionMetrics, dict[str, float]]:
    """Measures how well each side's observations are predicted from the other model's states, through H.

    Args:
        pair: The models and the map.
        latents: The result of `encode_pair` on `held_out`.
        held_out: The trajectories.

    Returns:
        The guard's metrics, and the R^2 of the cross-predictions under "a_to_b" and "b_to_a".
    """
    trajectory_count = len(held_out.observed.a)

    def group_by_trajectory(rows: jax.Array) -> np.ndarray:
        return np.asarray(rows, float).reshape(-1, trajectory_count, rows.shape[-1]).swapaxes(0, 1)

    predictions = jax.tree.map(group_by_trajectory, _compute_predictions(pair, latents))
    self_predictions, cross_predictions = predictions
    start = held_out.burn_in_steps + 1
    stop = start + self_predictions[0].shape[1]
    observed = slice_time(held_out.observed, start, stop)
    truth = slice_time(held_out.truth, start, stop)
    scales = [held_out.compute_error_scales(side) for side in SIDES]

    # What a model cannot predict of its own observations, its states cannot convey to the other model.
    self_errors = []
    for side in SIDES:
        self_errors.append(
            scales[side].compute_mean_square(self_predictions[side] - observed[side], (0, 1, 2))
        )
    noise_floor = _NOISE_FLOOR_FACTOR * max(self_errors)

    mismatches = {}
    r_squared = {}
    for direction, side in _TARGET_SIDES.items():
        scale = scales[side].scale
        estimate = cross_predictions[side] / scale
        mismatches[direction] = compute_mismatch(
            _split_into_windows(estimate),
            _split_into_windows(observed[side] / scale),
            _split_into_windows(self_predictions[side] / scale),
            noise_floor,
            _MIN_RELATIVE_VARIANCE,
        )
        target = truth[side] / scale
        r_squared[direction] = 1 - np.square(estimate - target).mean() / target.var(axis=(0, 1)).mean()

    commutation = float(score_alignment(pair, latents)["commutation_per_step"])
    return CrossPredictionMetrics(commutation, **mismatches), r_squared


def _split_into_windows(sequences: np.ndarray) -> np.ndarray:
    """Reshapes (trajectories, time, channels) to (windows, window_length * channels), without a remainder."""
    _, step_count, channel_count = sequences.shape
    window_length = min(_WINDOW_LENGTH, step_count)
    used_count = step_count - step_count % window_length
    return sequences[:, :used_count].reshape(-1, window_length * channel_count)


@jit_with_cpu_options()
@use_full_precision
def _compute_predictions(pair: ModelPair, latents: Latents) -> Any:
    """Predicts the observations of (A, B), first from their own states and then from the other model's."""
    decode_a = vmap(pair.a.decode)
    decode_b = vmap(pair.b.decode)
    self_predictions = (decode_a(latents.z), decode_b(latents.w))
    a_from_b = decode_a(vmap(pair.h.inverse)(latents.w))
    b_from_a = decode_b(vmap(pair.h.forward)(latents.z))
    return self_predictions, (a_from_b, b_from_a)


@jit_with_cpu_options()
def _probe_map(h: Map, z: jax.Array, w: jax.Array) -> tuple[jax.Array, ...]:
    return probe_map(h.forward, z, w)
