"""The two-layer LSTM predictor."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from conjax.models.base import Predictor
from conjax.models.layers import Dense, append_input

# The function s * tanh(s * x) + 1 - s is the sigmoid for s = 0.5, and tanh for s = 1. With these slopes, one
# kernel computes the input gate, the forget gate, the candidate and the output gate.
_GATE_SLOPES = np.array([0.5, 0.5, 1.0, 0.5], np.float32)


class LSTMLayer(nn.Module):
    """One LSTM layer. Its gates and its candidate are functions of one affine projection of (x, h).

    The cell state and the hidden state follow from them:

        c' = forget_gate * c + input_gate * candidate
        h' = output_gate * tanh(c')
    """

    @nn.compact
    def __call__(self, h: jax.Array, c: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns (h', c'), from the (size,) hidden and cell states `h` and `c` and the input vector `x`."""
        slopes = np.repeat(_GATE_SLOPES, len(h))
        preactivations = Dense(4 * len(h), name="gates")(jnp.concatenate([x, h]))
        activations = slopes * jnp.tanh(slopes * preactivations) + (1 - slopes)
        input_gate, forget_gate, candidate, output_gate = jnp.split(activations, 4)
        next_c = forget_gate * c + input_gate * candidate
        next_h = output_gate * jnp.tanh(next_c)
        return next_h, next_c


class LSTM(Predictor):
    """Two stacked LSTM layers with a linear readout of the whole state.

    The state is (h1, h2, c1, c2), each of a quarter of the latent size.
    """

    def setup(self) -> None:
        self.compute_part_size(4)  # Validates the latent size.
        self.first = LSTMLayer()
        self.second = LSTMLayer()
        self.readout = Dense(self.observed)

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Advances both layers by one observation. See `Predictor.update`."""
        h1, h2, c1, c2 = jnp.split(z, 4)
        h1, c1 = self.first(h1, c1, append_input(x, u))
        h2, c2 = self.second(h2, c2, h1)
        return jnp.concatenate([h1, h2, c1, c2])

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the (observed,) linear readout of the (latent,) state `z`."""
        return self.readout(z)
