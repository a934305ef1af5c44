"""The losses that compare a function of each state with a target, and involve no transition."""

import functools
from typing import Unpack

import jax

from conjax import states
from conjax._batching import vmap
from conjax._batching.moments import BatchReduction
from conjax.losses.options import (
    Freeze,
    LossOptions,
    freeze_parameters,
    is_frozen,
    map_states,
    preprocess_states,
)
from conjax.states import StateFn, Tree, use_full_precision


@use_full_precision
def pairing_loss(h: StateFn, z: Tree, w: Tree, **options: Unpack[LossOptions]) -> jax.Array:
    """Measures how far the map is from sending each state of A to B's state at the same time.

        mean |h(z) - w|^2 / var w

    Args:
        h: the map from A to B, on one state.
        z: (batch, ...) states of A.
        w: (batch, ...) states of B. `z[i]` and `w[i]` encode the same time step.
        **options: `mask`, `normalize`, `freeze` and `axis_name`; see `conjax.losses.LossOptions`.

    Returns:
        A real scalar.

    Raises:
        ValueError: if `h` is not a function, or shapes do not match.
    """
    z, reduction = preprocess_states(z, **options)
    return compute_pairing(map_states(h, z), w, options.get("freeze"), reduction)


@use_full_precision
def inverse_loss(h: StateFn, h_inv: StateFn, z: Tree, **options: Unpack[LossOptions]) -> jax.Array:
    """Measures how far `h_inv` is from inverting `h`.

        mean |h_inv(h(z)) - z|^2 / var z

    The term is useful only if the inverse is learned. For an exact inverse it is rounding error.

    Args:
        h: the map from A to B, on one state.
        h_inv: the map from B to A, on one state.
        z: (batch, ...) states of A.
        **options: `mask`, `normalize`, `freeze` and `axis_name`; see `conjax.losses.LossOptions`.

    Returns:
        A real scalar.

    Raises:
        ValueError: if `h` or `h_inv` is not a function, or shapes do not match.
    """
    z, reduction = preprocess_states(z, **options)
    mapped = map_states(h, z)
    states.check_state_function("h_inv", h_inv, example="h.inverse")
    reconstructed = vmap(h_inv)(mapped)
    return _compare_batches("h_inv(h(z)) and z", reconstructed, z, reduction)


@use_full_precision
def observable_loss(
    observe_a: StateFn, observe_b: StateFn, h: StateFn, z: Tree, **options: Unpack[LossOptions]
) -> jax.Array:
    """Measures how far the map is from preserving a quantity that both models can compute.

        mean |observe_b(h(z)) - observe_a(z)|^2 / var observe_a(z)

    Args:
        observe_a: computes the quantity from one state of A.
        observe_b: computes the same quantity, in the same units, from one state of B.
        h: the map from A to B, on one state.
        z: (batch, ...) states of A.
        **options: `mask`, `normalize`, `freeze` and `axis_name`; see `conjax.losses.LossOptions`.

    Returns:
        A real scalar.

    Raises:
        ValueError: if `h` is not a function, or shapes do not match.
    """
    z, reduction = preprocess_states(z, **options)
    observe_a = freeze_parameters(observe_a, "a", options.get("freeze"))
    observe_b = freeze_parameters(observe_b, "b", options.get("freeze"))
    observed_by_a = states.convert_to_floats("observe_a(z)", vmap(observe_a)(z))
    observed_by_b = vmap(observe_b)(map_states(h, z))
    return _compare_batches("observe_b(h(z)) and observe_a(z)", observed_by_b, observed_by_a, reduction)


def compute_pairing(mapped: Tree, w: Tree, freeze: Freeze, reduction: BatchReduction) -> jax.Array:
    """Computes `pairing_loss` from a precomputed h(z), which several terms share.

    Args:
        mapped: h(z), (batch, ...).
        w: (batch, ...) states of B, not yet preprocessed.
        freeze: see `LossOptions`.
        reduction: the mask, normalization and sharding of the mean.

    Returns:
        A real scalar.
    """
    batch_size = states.get_batch_size("z", mapped)
    states.check_leading_axes("w", w, (batch_size,), "(batch,)")
    w = states.convert_to_floats("w", w)
    w = states.replace_padding(w, reduction.mask)
    if is_frozen("b", freeze):
        w = jax.lax.stop_gradient(w)
    return _compare_batches("h(z) and w", mapped, w, reduction)


def _compare_batches(description: str, estimate: Tree, target: Tree, reduction: BatchReduction) -> jax.Array:
    """Returns mean |estimate - target|^2 / var target. `description` names both batches in error messages."""
    compute_error = functools.partial(states.compute_squared_error, description)
    errors = vmap(compute_error)(estimate, target)
    return reduction.compute_loss(errors, target)
