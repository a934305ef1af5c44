"""A predictor that models the change of its state, and corrects the state with each observation."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from conjax.models.base import Predictor
from conjax.models.layers import Dense, append_input, sigmoid

# The widths of the hidden layers. The transition's grows with the latent size beyond this minimum.
_MIN_TRANSITION_WIDTH = 32
_GAIN_CONTEXT_WIDTH = 16
# The innovation saturates at this many standard deviations, since a high gain would otherwise diverge.
_MAX_INNOVATION = 3
# The factors of the correction and of the learned increment, which keep both small relative to the state.
_CORRECTION_SCALE = 0.3
_INCREMENT_SCALE = 0.1
# The fraction of the state that a step retains. It is below 1 so that unused directions decay.
_STATE_RETENTION = 0.95
# A state with a coordinate of this magnitude has diverged, and is reset to zero. Clipping it would leave no
# gradient to learn from.
_DIVERGENCE_THRESHOLD = 15


class Observer(Predictor):
    """A state observer (Luenberger 1971) with a residual transition and a state-dependent gain.

        update(z, x, u) = step(z + K(z, e) e, u),   where e is the saturated innovation x - decode(z)

    The gain K varies like that of a Kalman filter. The transition and the correction have separate
    parameters, so a forecast does not depend on how the model filters noise.
    """

    def setup(self) -> None:
        gain_initializer = nn.initializers.normal(0.5 / self.observed**0.5)
        self.gain = self.param("gain", gain_initializer, (2 * self.latent, self.observed))
        self.context = Dense(_GAIN_CONTEXT_WIDTH)
        self.gates = Dense(2 * self.latent, gain=0.5)

        transition_width = max(_MIN_TRANSITION_WIDTH, self.latent)
        self.hidden = Dense(2 * transition_width, gain=0.5)
        self.change = Dense(self.latent, gain=0.3)
        self.readout = Dense(self.observed)

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Corrects the state with the observation, then applies `step`. See `Predictor.update`."""
        innovation = _MAX_INNOVATION * jnp.tanh((x - self.decode(z)) / _MAX_INNOVATION)
        features = jnp.concatenate([z, jnp.abs(innovation)])
        context = jnp.tanh(self.context(features))
        gates = sigmoid(self.gates(jnp.concatenate([features, context])))
        # K is the sum of two constant gain matrices, whose rows are gated separately.
        first_correction, second_correction = jnp.split(gates * (self.gain @ innovation), 2)
        corrected_z = z + _CORRECTION_SCALE * (first_correction + second_correction)
        return self.step(corrected_z, u)

    def step(self, z: jax.Array, u: jax.Array | None) -> jax.Array:
        """The transition: a leak, plus an increment from a gated layer. See `Predictor.step`."""
        value, gate = jnp.split(self.hidden(append_input(z, u)), 2)
        retained_z = _STATE_RETENTION * z
        increment = self.change(value * jnp.tanh(gate))
        next_z = retained_z + _INCREMENT_SCALE * increment
        is_bounded = jnp.abs(next_z).max() < _DIVERGENCE_THRESHOLD
        return jnp.where(is_bounded, next_z, 0)

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the (observed,) linear readout of the (latent,) state `z`."""
        return self.readout(z)
