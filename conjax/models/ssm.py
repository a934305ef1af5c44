"""A deep state-space model: diagonal linear recurrences with nonlinear mixing between them."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from conjax.models.base import Predictor
from conjax.models.layers import Dense, append_input

# The initial decays range from sigmoid(-4) = 0.02 to sigmoid(0) = 0.5, so the units have different memories.
_MIN_INITIAL_LOGIT = -4.0
_MAX_INITIAL_LOGIT = 0.0

# The (decay, drive) of the affine function s -> decay * s + drive.
_AffineStep = tuple[jax.Array, jax.Array]


class GatedMixing(nn.Module):
    """A gated linear unit with a parallel linear path: linear(x) + value(x) * tanh(gate(x)).

    Attributes:
        features: the output size.
    """

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Returns the (features,) output for one input vector `x`."""
        projection = Dense(3 * self.features, gain=0.5, name="dense")(x)
        linear, value, gate = jnp.split(projection, 3)
        return linear + value * jnp.tanh(gate)


class DiagonalRecurrence(nn.Module):
    """The recurrence s' = decay * s + (1 - decay) * mixing(x), with each learned decay between 0 and 1.

    Attributes:
        features: the size of the state s.
    """

    features: int

    def setup(self) -> None:
        self.mixing = GatedMixing(self.features)
        self.logit = self.param(
            "logit", lambda _: jnp.linspace(_MIN_INITIAL_LOGIT, _MAX_INITIAL_LOGIT, self.features)
        )

    def __call__(self, state: jax.Array, x: jax.Array) -> jax.Array:
        """Returns the (features,) next state, from the (features,) `state` and one input vector `x`."""
        decay = nn.sigmoid(self.logit)
        return decay * state + (1 - decay) * self.mixing(x)

    def encode_sequence(self, state: jax.Array, x: jax.Array) -> jax.Array:
        """Computes all states of a sequence with an associative scan.

        Args:
            state: the (features,) initial state.
            x: (time, channels) inputs.

        Returns:
            The (time, features) states after each input.
        """
        decay = nn.sigmoid(self.logit)
        drives = (1 - decay) * jax.vmap(self.mixing)(x)
        # With the initial state included in the first drive, the scan can start from zero.
        drives = drives.at[0].add(decay * state)
        decays = jnp.broadcast_to(decay, drives.shape)
        _, states = jax.lax.associative_scan(_compose_affine_steps, (decays, drives))
        return states


class SSM(Predictor):
    """Two stacked diagonal recurrences with a linear readout of both.

    The state holds the states of the two recurrences, each of half the latent size.
    """

    def setup(self) -> None:
        layer_size = self.compute_part_size(2)
        self.first = DiagonalRecurrence(layer_size)
        self.second = DiagonalRecurrence(layer_size)
        self.readout = Dense(self.observed)

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Advances both recurrences by one observation. See `Predictor.update`."""
        first_state, second_state = jnp.split(z, 2)
        first_state = self.first(first_state, append_input(x, u))
        second_state = self.second(second_state, first_state)
        return jnp.concatenate([first_state, second_state])

    def encode(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Computes the result of `update` at every step of a sequence, in parallel over time.

        Args:
            z: the (latent,) initial state.
            x: (time, observed) observations.
            u: (time, inputs) inputs, or None.

        Returns:
            The (time, latent) states after each observation.
        """
        first_state, second_state = jnp.split(z, 2)
        first_states = self.first.encode_sequence(first_state, append_input(x, u))
        second_states = self.second.encode_sequence(second_state, first_states)
        return jnp.concatenate([first_states, second_states], axis=-1)

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the (observed,) linear readout of the (latent,) state `z`."""
        return self.readout(z)


def _compose_affine_steps(earlier: _AffineStep, later: _AffineStep) -> _AffineStep:
    earlier_decay, earlier_drive = earlier
    later_decay, later_drive = later
    return later_decay * earlier_decay, later_decay * earlier_drive + later_drive
