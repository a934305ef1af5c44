"""Conversion and validation of the arguments that several metrics share."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from conjax.states import promote_to_float32


def convert_to_float_array(values: ArrayLike) -> jax.Array:
    """Returns `values` as a JAX array of at least float32 precision."""
    return promote_to_float32(jnp.asarray(values))


def require_positive(**options: float | None) -> None:
    """Raises a `ValueError` that names the first option that is neither None nor positive."""
    for name, value in options.items():
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be positive, got {value}")
