"""A config with a custom vector field and a custom Flax model, both defined in this file.

conjax train --config=examples/own_model_and_system.py
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

import conjax


def compute_duffing_derivative(x: jax.Array) -> jax.Array:
    """Returns the time derivative of the state x = (position, velocity) of a damped Duffing oscillator."""
    acceleration = -0.1 * x[1] - x[0] - x[0] ** 3
    return jnp.array([x[1], acceleration])


def sample_initial_state(key: jax.Array) -> jax.Array:
    """Draws a position and a velocity, with shape (2,)."""
    return jax.random.uniform(key, (2,), minval=-1.5, maxval=1.5)


DUFFING = conjax.System(field=compute_duffing_derivative, start=sample_initial_state, dt=0.1)


class LeakyRNN(conjax.Predictor):
    """A tanh RNN that keeps half of its state at each step. `conjax.Predictor` provides the other methods."""

    def setup(self) -> None:
        self.mix = nn.Dense(self.latent)
        self.readout = nn.Dense(self.observed)

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Returns the latent state that follows `z` after the observation `x`. The input `u` is ignored."""
        activation = jnp.tanh(self.mix(jnp.concatenate([z, x])))
        return 0.5 * z + 0.5 * activation

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the observation that the latent state `z` predicts."""
        return self.readout(z)


def get_config() -> ConfigDict:
    config = conjax.base_config()
    # A config refers to a custom object as "file.py:name".
    config.data.system = f"{__file__}:DUFFING"
    config.model.a = f"{__file__}:LeakyRNN"
    config.model.b = f"{__file__}:LeakyRNN"
    config.model.latent = 16
    config.train.steps = 2000
    return config
