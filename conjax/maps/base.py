"""The protocol that every map follows, and the construction and validation of a map from its class."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from conjax.states import map_leading_axes, use_full_precision


class Map(Protocol):
    """A pytree of parameters with `forward` and `inverse`, and a class method `init(key, dim)`.

    If the two latent sizes differ, the trainer calls `init(key, dim, out_dim)`. A map may also declare:

        exact_inverse: if true, the trainer omits the inverse term.
        conditioned: the matrix that the conditioning term applies to, or None to omit that term. By default,
            it is the Jacobian of `forward` near the origin.
        as_affine(): returns the same map as an `AffineMap`, if that is cheaper to apply many times.
    """

    def forward(self, z: jax.Array) -> jax.Array:
        """Maps one (dim,) state of A to an (out_dim,) state of B."""

    def inverse(self, w: jax.Array) -> jax.Array:
        """Maps one (out_dim,) state of B to a (dim,) state of A."""


def vectorize_method(method: Callable[[Any, jax.Array], jax.Array]) -> Callable[[Any, Any], jax.Array]:
    """Decorates a map's method on one state so that it accepts any leading axes, and checks the state size.

    The map must have a property `dims` that gives (dim, out_dim). A method named `inverse` takes states of
    size `out_dim`, and any other method takes states of size `dim`.
    """

    @functools.wraps(method)
    @use_full_precision
    def vectorized_method(self: Any, states: Any) -> jax.Array:
        states = jnp.asarray(states) * 1.0  # Promotes integers to floats.
        dim, out_dim = self.dims
        size = out_dim if method.__name__ == "inverse" else dim
        if states.shape[-1:] != (size,):
            raise ValueError(f"{method.__name__} takes states of shape (..., {size}), not {states.shape}")
        return map_leading_axes(functools.partial(method, self), states)

    return vectorized_method


def create_map(family: Any, key: jax.Array, dim: int, out_dim: int) -> Any:
    """Initializes a built-in or custom map, and checks that it follows the `Map` protocol.

    Args:
        family: the class of the map. Its `init` receives `out_dim` only if that differs from `dim`, or if
            `init` requires it.
        key: a PRNG key.
        dim: the latent size of A.
        out_dim: the latent size of B.

    Returns:
        The initialized map.

    Raises:
        ValueError: if `family` lacks a method, does not support the sizes, is not a pytree, or returns states
            of the wrong shape.
    """
    for method_name in ("init", "forward", "inverse"):
        if not callable(getattr(family, method_name, None)):
            raise ValueError(
                f"a map needs init(key, dim), forward(z) and inverse(w), but {family} has no {method_name}"
            )

    if dim == out_dim and _accepts_arguments(family.init, key, dim):
        h = family.init(key, dim)
    elif _accepts_arguments(family.init, key, dim, out_dim):
        h = family.init(key, dim, out_dim)
    else:
        raise ValueError(
            f"{family.__name__} needs latents of one size, not dim={dim} and out_dim={out_dim}, because its "
            "init takes no out_dim"
        )

    check_map_is_pytree(h)
    _check_output_size(family, "forward", h, dim, out_dim)
    _check_output_size(family, "inverse", h, out_dim, dim)
    return h


def check_map_is_pytree(h: Any) -> None:
    """Raises `ValueError` if JAX treats the map `h` as an opaque leaf, whose parameters cannot be trained."""
    if any(leaf is h for leaf in jax.tree.leaves(h)):
        raise ValueError(f"{type(h).__name__} must be a pytree of its parameters, such as a NamedTuple")


def _check_output_size(family: Any, method_name: str, h: Any, input_size: int, output_size: int) -> None:
    output = jax.eval_shape(getattr(family, method_name), h, jnp.zeros(input_size))
    if output.shape != (output_size,):
        raise ValueError(
            f"{family.__name__}.{method_name} must return ({output_size},) for a state of shape "
            f"({input_size},), not {output.shape}"
        )


def _accepts_arguments(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
