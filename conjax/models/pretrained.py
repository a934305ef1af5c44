"""The adapter that makes a model trained outside conjax the frozen model A."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from conjax.models.base import Network, Predictor
from conjax.observations import Standardizer


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A trained recurrent model, given as two JAX functions of one state that close over its weights.

    Both functions work in the units of the data.

    Attributes:
        update: `update(state, x)`, or `update(state, x, u)` if the system is driven. It returns the state
            after the (observed,) observation `x`.
        decode: `decode(state)` returns the (observed,) prediction of the next observation.
        state: the state before any observation, an array or a pytree. The latent vector is the concatenation
            of its leaves.
        dt: the duration of one step. If given, the data's sampling interval is checked against it.
    """

    update: Callable[..., Any]
    decode: Callable[[Any], jax.Array]
    state: Any
    dt: float | None = None

    def create_network(self, units: Standardizer, input_units: Standardizer | None) -> Network:
        """Wraps the model for the trainer, which works in standardized units.

        Args:
            units: the mean and scale of the observations.
            input_units: the mean and scale of the inputs, or None if the system is not driven.

        Returns:
            A network with no trainable parameters.

        Raises:
            ValueError: if `update` or `decode` returns the wrong shape.
        """
        flat_state, _ = ravel_pytree(self.state)
        input_size = 0 if input_units is None else len(input_units.mean)
        module = _PretrainedPredictor(len(units.mean), flat_state.size, input_size, self)
        # An abstract initialization checks the shapes without computing anything.
        jax.eval_shape(lambda key: Network.init(module, key), jax.random.key(0))
        return Network(module, params={}, fixed={"units": {"x": units, "u": input_units}})


class _PretrainedPredictor(Predictor):
    """Converts between the trainer's standardized vectors and the units and state structure of `model`."""

    model: Any = None

    def setup(self) -> None:
        self.x_units = self.variable("units", "x", _create_identity_standardizer, self.observed).value
        if self.inputs:
            self.u_units = self.variable("units", "u", _create_identity_standardizer, self.inputs).value

    def first_state(self) -> jax.Array:
        flat_state, _ = ravel_pytree(self.model.state)
        return flat_state * 1.0  # Promotes integers to floats.

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        input_arguments = []
        if self.inputs:
            input_arguments.append(self.u_units.restore(u))
        next_state = self.model.update(self._unflatten_state(z), self.x_units.restore(x), *input_arguments)
        next_z, _ = ravel_pytree(next_state)
        return next_z

    def decode(self, z: jax.Array) -> jax.Array:
        prediction = self.model.decode(self._unflatten_state(z))
        if jnp.shape(prediction) != (self.observed,):
            raise ValueError(
                f"the frozen model decodes the shape {jnp.shape(prediction)}, "
                f"but A's observations have the shape ({self.observed},)"
            )
        return self.x_units.standardize(prediction)

    def _unflatten_state(self, z: jax.Array) -> Any:
        float_state = jax.tree.map(lambda leaf: leaf * 1.0, self.model.state)
        flat_state, unflatten = ravel_pytree(float_state)
        return unflatten(z.astype(flat_state.dtype))


def _create_identity_standardizer(size: int) -> Standardizer:
    return Standardizer(jnp.zeros(size), jnp.ones(size))
