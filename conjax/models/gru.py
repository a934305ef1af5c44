"""The two-layer GRU predictor."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from conjax.models.base import Predictor
from conjax.models.layers import Dense, append_input, sigmoid


class GRULayer(nn.Module):
    """One GRU layer, with PyTorch's equations and its gate order: reset, update, candidate.

    With the affine projections a = input(x) and b = state(h), each split into three parts:

        reset = sigmoid(a_reset + b_reset)
        update = sigmoid(a_update + b_update)
        candidate = tanh(a_candidate + reset * b_candidate)
        h' = (1 - update) * candidate + update * h
    """

    @nn.compact
    def __call__(self, h: jax.Array, x: jax.Array) -> jax.Array:
        """Returns the (size,) next state, from the (size,) state `h` and the layer's input vector `x`."""
        input_projection = Dense(3 * len(h), name="input")(x)
        state_projection = Dense(3 * len(h), gain=0.5, name="state")(h)
        return _compute_next_state(input_projection, state_projection, h)


class GRU(Predictor):
    """Two stacked GRU layers with a linear readout of both.

    The state is (h1, h2), each of half the latent size.
    """

    def setup(self) -> None:
        self.compute_part_size(2)  # Validates the latent size.
        self.first = GRULayer()
        self.second = GRULayer()
        self.readout = Dense(self.observed)

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Advances both layers by one observation. See `Predictor.update`."""
        h1, h2 = jnp.split(z, 2)
        h1 = self.first(h1, append_input(x, u))
        h2 = self.second(h2, h1)
        return jnp.concatenate([h1, h2])

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the (observed,) linear readout of the (latent,) state `z`."""
        return self.readout(z)


class _GRUActivations(NamedTuple):
    """The intermediate values of one GRU step that its derivative needs.

    Attributes:
        gates: the reset and update gates, concatenated.
        candidate: the candidate state.
        candidate_projection: the part of the state projection that the reset gate multiplies.
    """

    gates: jax.Array
    candidate: jax.Array
    candidate_projection: jax.Array


def _compute_state_and_activations(
    input_projection: jax.Array, state_projection: jax.Array, h: jax.Array
) -> tuple[jax.Array, _GRUActivations]:
    size = len(h)
    gates = sigmoid(input_projection[:-size] + state_projection[:-size])
    # The name makes a scan store this slice for the backward pass, in place of the whole projection.
    candidate_projection = checkpoint_name(state_projection[-size:], "candidate_projection")
    candidate = jnp.tanh(input_projection[-size:] + gates[:size] * candidate_projection)
    next_h = candidate + gates[size:] * (h - candidate)
    return next_h, _GRUActivations(gates, candidate, candidate_projection)


@jax.custom_jvp
def _compute_next_state(input_projection: jax.Array, state_projection: jax.Array, h: jax.Array) -> jax.Array:
    next_h, _ = _compute_state_and_activations(input_projection, state_projection, h)
    return next_h


@_compute_next_state.defjvp
def _compute_next_state_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The derivative of a GRU step, which is faster than the one that JAX derives. `d_` marks a tangent."""
    input_projection, state_projection, h = primals
    d_input_projection, d_state_projection, d_h = tangents
    next_h, activations = _compute_state_and_activations(input_projection, state_projection, h)
    candidate = activations.candidate
    reset, update = jnp.split(activations.gates, 2)
    d_input_reset, d_input_update, d_input_candidate = jnp.split(d_input_projection, 3)
    d_state_reset, d_state_update, d_state_candidate = jnp.split(d_state_projection, 3)

    # The derivative of a sigmoid gate is gate * (1 - gate). Its first factor is applied to a whole sum below.
    reset_term = (1 - reset) * activations.candidate_projection * (d_input_reset + d_state_reset)
    d_candidate_preactivation = d_input_candidate + reset * (d_state_candidate + reset_term)
    update_term = (1 - update) * (h - candidate) * (d_input_update + d_state_update)
    d_retained = d_h + update_term
    d_next_h = (1 - update) * (1 - candidate**2) * d_candidate_preactivation + update * d_retained
    return next_h, d_next_h
