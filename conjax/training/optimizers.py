"""The built-in optimizers. To add one, write its factory function and list it in `OPTIMIZERS`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from conjax.training.soap import scale_by_soap

Optimizer = Callable[[Any, Any], optax.GradientTransformation]
"""Creates a transformation from the current learning rate and the weight decay, both traced scalars."""

# The losses fall by five orders of magnitude, so the second moment must decay fast and epsilon must be tiny.
_SECOND_MOMENT_DECAY = 0.95
_EPSILON = 1e-12


def flatten_transformation(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Applies a transformation to the concatenation of all parameters.

    An update then takes a few operations in total, instead of a few for each array.

    Args:
        inner: A transformation that does not depend on the shapes of the parameters.

    Returns:
        `optax.flatten(inner)`, except that the update of a real array stays real if others are complex.
    """
    flattened = optax.flatten(inner)

    def restore_dtype(update: jax.Array, gradient: jax.Array) -> jax.Array:
        return update if jnp.iscomplexobj(gradient) else update.real

    def compute_updates(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = flattened.update(gradients, state, params)
        return jax.tree.map(restore_dtype, updates, gradients), state

    return optax.GradientTransformation(flattened.init, compute_updates)


def create_adamw(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
    """Returns AdamW on one flat vector of parameters, for a scalar learning rate and weight decay."""
    adamw = optax.adamw(learning_rate, b2=_SECOND_MOMENT_DECAY, eps=_EPSILON, weight_decay=weight_decay)
    return flatten_transformation(adamw)


def create_soap(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
    """Returns SOAP with decoupled weight decay, for a scalar learning rate and weight decay."""
    return optax.chain(
        scale_by_soap(b2=_SECOND_MOMENT_DECAY, eps=_EPSILON),
        optax.add_decayed_weights(weight_decay),
        optax.scale(-learning_rate),
    )


OPTIMIZERS = {"adamw": create_adamw, "soap": create_soap}
"""The built-in optimizers, by their names in the config field `train.optimizer`."""
