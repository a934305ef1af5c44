"""The losses that compare the two transitions through the map: over one step, and over a rollout."""

import functools
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from conjax import states
from conjax._batching import scan, vmap
from conjax._batching.moments import BatchReduction
from conjax.losses.options import LossOptions, freeze_parameters, map_states, preprocess_states
from conjax.states import StateFn, Tree, use_full_precision


class RolloutResiduals(NamedTuple):
    """The result of rolling out both models.

    Attributes:
        errors: (batch, horizon - 1) values of mean |h(f^k(z)) - g^k(h(z))|^2 for k = 2..horizon.
        mask: booleans of the same shape that are true at the valid errors, or None if all are valid.
        orbit: (batch, horizon, ...) states f^k(z) for k = 1..horizon.
    """

    errors: jax.Array
    mask: jax.Array | None
    orbit: Tree


@use_full_precision
def commuting_loss(
    f: StateFn, g: StateFn, h: StateFn, z: Tree, *, inputs: Tree = None, **options: Unpack[LossOptions]
) -> jax.Array:
    """Measures how far the map is from commuting with one step of the two models.

        mean |h(f(z)) - g(h(z))|^2 / var h(z)

    Args:
        f: A's transition, on one state.
        g: B's transition, on one state.
        h: the map from A to B, on one state.
        z: (batch, ...) states of A.
        inputs: (batch, ...) inputs. If given, the transitions are called as `f(z, u)` and `g(w, u)`.
        **options: `mask`, `normalize`, `freeze` and `axis_name`; see `conjax.losses.LossOptions`.

    Returns:
        A real scalar, which is 0 if `h` is a conjugacy.

    Raises:
        ValueError: if `h` is not a function, or shapes do not match.
    """
    z, reduction = preprocess_states(z, **options)
    f = freeze_parameters(f, "a", options.get("freeze"))
    g = freeze_parameters(g, "b", options.get("freeze"))
    return compute_commutation(f, g, h, z, map_states(h, z), inputs, reduction)


@use_full_precision
def rollout_loss(
    f: StateFn,
    g: StateFn,
    h: StateFn,
    z: Tree,
    horizon: int = 10,
    *,
    remat: bool = False,
    return_orbit: bool = False,
    inputs: Tree = None,
    **options: Unpack[LossOptions],
) -> Any:
    """Measures how far the map is from commuting with several steps of the two models.

        the mean over k = 2..horizon of   mean |h(f^k(z)) - g^k(h(z))|^2 / var h(z)

    The term for k = 1 is `commuting_loss`.

    Args:
        f: A's transition, on one state.
        g: B's transition, on one state.
        h: the map from A to B, on one state.
        z: (batch, ...) states of A to start from.
        horizon: the number of steps, at least 2.
        remat: whether the backward pass recomputes each step, and so stores only the states.
        return_orbit: whether to return A's rollout as well, for a task loss to reuse.
        inputs: (batch, horizon, ...) inputs. `inputs[:, k]` drives step k + 1, as `f(z, u)` and `g(w, u)`.
        **options: see `conjax.losses.LossOptions`. `mask` may also have the shape (batch, horizon). Each
            rollout then ends before its first false entry.

    Returns:
        A real scalar. With `return_orbit`, a tuple of that scalar and the (batch, horizon, ...) states f^k(z)
        for k = 1..horizon.

    Raises:
        ValueError: if `horizon` is below 2, `h` is not a function, or shapes do not match.
    """
    if horizon < 2:
        raise ValueError(f"horizon must be at least 2, not {horizon}; the one-step term is commuting_loss")
    step_mask = create_step_mask(z, inputs, options.get("mask"), horizon)
    options["mask"] = get_first_step(step_mask)
    z, reduction = preprocess_states(z, **options)
    f = freeze_parameters(f, "a", options.get("freeze"))
    g = freeze_parameters(g, "b", options.get("freeze"))
    mapped = map_states(h, z)
    rollout = compute_rollout_errors(f, g, h, z, mapped, inputs, step_mask, horizon, remat)
    loss = reduction.compute_loss(rollout.errors, mapped, rollout.mask)
    if return_orbit:
        return loss, rollout.orbit
    return loss


def compute_commutation(
    f: StateFn, g: StateFn, h: StateFn, z: Tree, mapped: Tree, inputs: Tree, reduction: BatchReduction
) -> jax.Array:
    """Computes `commuting_loss` from a precomputed h(z), which several terms share.

    Args:
        f, g, h: the two transitions and the map, each on one state.
        z: (batch, ...) preprocessed states of A.
        mapped: h(z), (batch, ...).
        inputs: (batch, ...) inputs, or None.
        reduction: the mask, normalization and sharding of the mean.

    Returns:
        A real scalar.
    """
    batch_size = states.get_batch_size("z", z)
    states.check_leading_axes("inputs", inputs, (batch_size,), "(batch,)")

    def compute_error(z: Tree, w: Tree, u: Tree) -> jax.Array:
        next_z, next_w = _step_both_models(f, g, z, w, u)
        return states.compute_squared_error("h(f(z)) and g(h(z))", h(next_z), next_w)

    inputs = states.replace_padding(inputs, reduction.mask)
    errors = vmap(compute_error)(z, mapped, inputs)
    return reduction.compute_loss(errors, mapped)


def compute_rollout_errors(
    f: StateFn,
    g: StateFn,
    h: StateFn,
    z: Tree,
    mapped: Tree,
    inputs: Tree,
    step_mask: jax.Array | None,
    horizon: int,
    remat: bool,
) -> RolloutResiduals:
    """Rolls out A from `z` and B from `mapped`, and compares them through `h` after each step.

    Args:
        f, g, h: the two transitions and the map, each on one state.
        z: (batch, ...) preprocessed states of A.
        mapped: h(z), (batch, ...).
        inputs: (batch, horizon, ...) inputs, or None.
        step_mask: the result of `create_step_mask`.
        horizon, remat: as in `rollout_loss`.

    Returns:
        The unreduced errors, their mask, and A's rollout.
    """
    inputs = states.replace_padding(inputs, step_mask)

    # The carry of a scan has a fixed dtype, but a transition may return another dtype than it receives, as a
    # bfloat16 model does. The carry therefore has the common dtype of the two.
    step_batch = jax.vmap(functools.partial(_step_both_models, f, g))
    abstract_outputs = jax.eval_shape(step_batch, z, mapped, get_first_step(inputs))
    initial_carry = jax.tree.map(_promote_to_common_dtype, (z, mapped), abstract_outputs)

    def advance_carry(carry: tuple[Tree, Tree], u: Tree) -> tuple[tuple[Tree, Tree], tuple[jax.Array, Tree]]:
        next_z, next_w = _step_both_models(f, g, *carry, u)
        next_carry = jax.tree.map(lambda new, old: new.astype(old.dtype), (next_z, next_w), carry)
        error = states.compute_squared_error("h(f(z)) and g(h(z))", h(next_z), next_w)
        return next_carry, (error, next_z)

    errors, orbit = scan(advance_carry, initial_carry, inputs, horizon, remat)
    # The first step belongs to the commuting loss.
    if step_mask is None:
        return RolloutResiduals(errors[:, 1:], None, orbit)
    return RolloutResiduals(errors[:, 1:], step_mask[:, 1:], orbit)


def create_step_mask(z: Tree, inputs: Tree, mask: ArrayLike | None, horizon: int) -> jax.Array | None:
    """Validates the shapes of a rollout's arguments, and expands `mask` to one entry for each step.

    Args:
        z: (batch, ...) states of A.
        inputs: (batch, horizon, ...) inputs, or None.
        mask: (batch,) or (batch, horizon) booleans, or None.
        horizon: the number of steps.

    Returns:
        (batch, horizon) booleans that are false from each rollout's first masked step on, or None if `mask`
        is None.

    Raises:
        ValueError: if `inputs` or `mask` has the wrong shape.
    """
    batch_size = states.get_batch_size("z", z)
    shape = (batch_size, horizon)
    states.check_leading_axes("inputs", inputs, shape, "(batch, horizon)")
    if mask is None:
        return None
    is_valid = jnp.asarray(mask, bool)
    if is_valid.shape not in ((batch_size,), shape):
        raise ValueError(f"mask must be (batch,) or (batch, horizon) = {shape}, not {is_valid.shape}")
    is_valid = jnp.broadcast_to(is_valid.reshape(batch_size, -1), shape)
    masked_step_count = jnp.cumsum(~is_valid, axis=1)
    return masked_step_count == 0


def get_first_step(sequences: Tree) -> Tree:
    """Returns the (batch, ...) first step of (batch, horizon, ...) leaves. None is returned unchanged."""
    return jax.tree.map(lambda leaf: leaf[:, 0], sequences)


def _step_both_models(f: StateFn, g: StateFn, z: Tree, w: Tree, u: Tree) -> tuple[Tree, Tree]:
    """Advances one state of each model under the same input `u`, and checks the shapes of the results."""
    if u is None:
        next_z = f(z)
        next_w = g(w)
    else:
        next_z = f(z, u)
        next_w = g(w, u)
    states.check_same_shapes("f(z) and z", next_z, z)
    states.check_same_shapes("g(h(z)) and h(z)", next_w, w)
    return states.convert_to_floats("f(z)", next_z), states.convert_to_floats("g(w)", next_w)


def _promote_to_common_dtype(array: jax.Array, other: jax.ShapeDtypeStruct) -> jax.Array:
    return array.astype(jnp.promote_types(array.dtype, other.dtype))
