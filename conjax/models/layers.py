"""The layers and functions that several model families share."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Dense(nn.Module):
    """An affine layer on one vector, whose weight has PyTorch's layout (output_size, input_size).

    Attributes:
        features: the output size.
        gain: the standard deviation of the initial weights, times the square root of the input size.
    """

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Returns the (features,) vector weight @ x + bias, for an (input_size,) vector `x`."""
        weight_initializer = nn.initializers.normal(self.gain / len(x) ** 0.5)
        weight = self.param("weight", weight_initializer, (self.features, len(x)))
        return weight @ x + self.param("bias", nn.initializers.zeros, (self.features,))


def append_input(x: jax.Array, u: jax.Array | None) -> jax.Array:
    """Concatenates `x` and the input `u` on the last axis. Without an input, it returns `x`."""
    if u is None:
        return x
    return jnp.concatenate([x, u], axis=-1)


def sigmoid(x: jax.Array) -> jax.Array:
    """The logistic function 1 / (1 + exp(-x)), computed as a scaled tanh."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
