"""A config with a custom map, loss term and optimizer, and a Poisson task loss for spike counts.

conjax train --config=examples/own_pieces.py --config.data.a=counts.npy --config.data.b=position.npy
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

import conjax

# In counts per bin. The likelihood's gradient grows as 1 / rate, so it is not used below this rate.
MIN_RATE = 0.05


class ResidualMap(NamedTuple):
    """An affine map plus a one-layer residual network.

    Its inverse is learned rather than exact, so training adds the inverse term to the loss. The names of the
    fields are the keys under which a run stores the map.

    Attributes:
        ahead: The affine part of the forward map.
        back: The affine approximation of the inverse.
        bend: The weights of the residual layer, with shape (dim, dim).
    """

    ahead: conjax.AffineMap
    back: conjax.AffineMap
    bend: jax.Array

    @classmethod
    def init(cls, key: jax.Array, dim: int) -> Self:
        """Creates a map between `dim`-dimensional states, whose residual is initially zero."""
        affine = conjax.AffineMap.init(key, dim)
        return cls(affine, affine, jnp.zeros((dim, dim)))

    @property
    def conditioned(self) -> jax.Array:
        """The matrix to which the conditioning term applies."""
        return self.ahead.matrix

    def forward(self, z: jax.Array) -> jax.Array:
        """Maps A's latent states, with shape (..., dim), to B's."""
        return self.ahead.forward(z) + jnp.tanh(z) @ self.bend

    def inverse(self, w: jax.Array) -> jax.Array:
        """Maps B's latent states, with shape (..., dim), to A's."""
        return self.back.forward(w)


def compute_roughness(forward_pass: conjax.ForwardPass) -> jax.Array:
    """Returns the mean squared change of B's latent state in one step."""
    state_changes = jnp.diff(forward_pass.b.sequences, axis=1)
    return jnp.mean(jnp.square(state_changes))


SMOOTHNESS = conjax.Term(compute_roughness, weight=0.01)


def poisson(rate: jax.Array, count: jax.Array) -> jax.Array:
    """Computes the Poisson negative log-likelihood, rate - count * log(rate), up to a constant.

    A decoder can predict a negative rate. Below `MIN_RATE` the loss therefore continues as a quadratic, whose
    expected value also has its minimum at the true rate.

    Args:
        rate: The predicted mean count of each channel.
        count: The observed count of each channel.

    Returns:
        The loss of each channel, with the shape of `rate`.
    """
    floored_rate = jnp.maximum(rate, MIN_RATE)
    offset = rate - floored_rate  # Zero unless the rate is below MIN_RATE.
    linear_term = offset * (1 - count / floored_rate)
    quadratic_term = offset**2 / (2 * MIN_RATE)
    return floored_rate - count * jnp.log(floored_rate) + linear_term + quadratic_term


def nadamw(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
    """Returns AdamW with Nesterov momentum. conjax passes in the learning rate and the weight decay."""
    return optax.nadamw(learning_rate, b2=0.95, weight_decay=weight_decay)


def get_config() -> ConfigDict:
    config = conjax.load_config("recorded")
    # A config refers to a custom object as "file.py:name".
    config.model.map = f"{__file__}:ResidualMap"
    config.loss.own = f"{__file__}:SMOOTHNESS"
    config.loss.task_a = f"{__file__}:poisson"
    config.train.optimizer = f"{__file__}:nadamw"
    return config
