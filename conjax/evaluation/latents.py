"""Encodes trajectories into the paired latent states on which maps are fitted and scored."""

from typing import Any, NamedTuple

import jax
import numpy as np

from conjax._batching import flatten_time_and_batch
from conjax.evaluation.held_out import ROLLOUT_STEPS, slice_time
from conjax.models.base import Network
from conjax.states import use_full_precision
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair
from conjax.training.sources import Batch


class Latents(NamedTuple):
    """Paired states. Row `t * trajectory_count + i` belongs to time t of trajectory i.

    Attributes:
        z: A's states, of shape (samples, latent).
        w: B's states, of shape (samples, latent).
        u: The input of each state's next step, of shape (samples, inputs), or None.
    """

    z: jax.Array
    w: jax.Array
    u: jax.Array | None


def encode_pair(pair: ModelPair, batch: Batch, burn_in_steps: int) -> Latents:
    """Encodes a batch with both models.

    Args:
        pair: The models.
        batch: Standardized trajectories.
        burn_in_steps: The number of initial states to discard.

    Returns:
        The states of up to `ROLLOUT_STEPS` times after the burn-in.
    """
    batch = slice_time(batch, 0, burn_in_steps + ROLLOUT_STEPS + 1)
    z = _encode_states(pair.a, batch.a, batch.u, burn_in_steps)
    w = _encode_states(pair.b, batch.b, batch.u, burn_in_steps)
    if batch.u is None:
        return Latents(z, w, None)
    return Latents(z, w, _flatten_inputs(batch.u, burn_in_steps + 1))


def is_finite(tree: Any) -> bool:
    """Returns whether every element of a pytree, such as states or parameters, is finite."""
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@jit_with_cpu_options("burn_in_steps")
@use_full_precision
def _encode_states(
    network: Network, observations: jax.Array, inputs: jax.Array | None, burn_in_steps: int
) -> jax.Array:
    states, _ = network.encode(observations, inputs)
    return flatten_time_and_batch(states, slice(burn_in_steps, -1))


@jit_with_cpu_options("first_time")
def _flatten_inputs(inputs: jax.Array, first_time: int) -> jax.Array:
    return flatten_time_and_batch(inputs, slice(first_time, None))
