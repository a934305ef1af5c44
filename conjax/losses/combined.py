"""The weighted sum of the conjugacy losses, for a batch of states or for whole sequences."""

from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from conjax import states
from conjax.losses.dynamics import (
    compute_commutation,
    compute_rollout_errors,
    create_step_mask,
    get_first_step,
)
from conjax.losses.matching import compute_pairing, inverse_loss, observable_loss
from conjax.losses.options import LossOptions, freeze_parameters, map_states, preprocess_states
from conjax.states import StateFn, Tree, use_full_precision


class LossWeights(NamedTuple):
    """The weight of each term of `conjugacy_loss`.

    A weight may be a traced scalar. A term whose weight is the Python number 0 is not computed.

    Attributes:
        commuting: the weight of `commuting_loss`.
        rollout: the weight of `rollout_loss`.
        pairing: the weight of `pairing_loss`.
        inverse: the weight of `inverse_loss`.
        observable: the weight of `observable_loss`.
    """

    commuting: ArrayLike = 1.0
    rollout: ArrayLike = 1.0
    pairing: ArrayLike = 1.0
    inverse: ArrayLike = 1.0
    observable: ArrayLike = 1.0


@use_full_precision
def conjugacy_loss(
    f: StateFn,
    g: StateFn,
    h: StateFn,
    z: Tree,
    w: Tree = None,
    *,
    weights: LossWeights = LossWeights(),  # noqa: B008 (a NamedTuple is immutable)
    horizon: int = 10,
    starts: ArrayLike | None = None,
    remat: bool = False,
    h_inv: StateFn | None = None,
    observe_a: StateFn | None = None,
    observe_b: StateFn | None = None,
    inputs: Tree = None,
    **options: Unpack[LossOptions],
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Computes the weighted sum of the conjugacy losses that the arguments allow.

        the sum over the computed terms of   weights.<name> * <name>_loss

    The names are "commuting", "rollout", "pairing", "inverse" and "observable".

    Args:
        f: A's transition, on one state.
        g: B's transition, on one state.
        h: the map from A to B, on one state.
        z: (batch, ...) states of A.
        w: (batch, ...) states of B at the same time steps, which add the term "pairing". Without it, G can
            learn a copy of F in a region that B's states never visit, so the other terms do not identify H.
        weights: the weight of each term.
        horizon: the number of rollout steps. A value above 1 adds the term "rollout".
        starts: (number,) indices of the states to roll out from, as `sample_starts` draws them. By default,
            every state starts a rollout. The variance is always that of the whole batch.
        remat: whether the backward pass recomputes each rollout step, and so stores only the states.
        h_inv: the map from B to A, on one state, which adds the term "inverse".
        observe_a, observe_b: the observables of `observable_loss`, which together add the term "observable".
        inputs: (batch, horizon, ...) inputs. `inputs[:, k]` drives step k + 1, as `f(z, u)` and `g(w, u)`.
        **options: see `conjax.losses.LossOptions`. `mask` may also have the shape (batch, horizon). Each
            rollout then ends before its first false entry.

    Returns:
        The weighted sum, a real scalar, and a dict of the unweighted terms by name.

    Raises:
        ValueError: if `horizon` is below 1, `h` is not a function, `weights` is not a `LossWeights`, only one
            observable is given, or shapes do not match.
    """
    if horizon < 1:
        raise ValueError(f"horizon must be at least 1, not {horizon}")
    if not isinstance(weights, LossWeights):
        raise ValueError(f"weights must be a conjax.LossWeights, but has the type {type(weights).__name__}")
    if (observe_a is None) != (observe_b is None):
        raise ValueError("observe_a and observe_b must be given together, but one of them is None")

    step_mask = create_step_mask(z, inputs, options.get("mask"), horizon)
    options["mask"] = get_first_step(step_mask)
    z, reduction = preprocess_states(z, **options)
    freeze = options.get("freeze")
    f = freeze_parameters(f, "a", freeze)
    g = freeze_parameters(g, "b", freeze)
    mapped = map_states(h, z)

    terms = {}
    if _is_enabled(weights.commuting):
        terms["commuting"] = compute_commutation(f, g, h, z, mapped, get_first_step(inputs), reduction)
    if _is_enabled(weights.rollout) and horizon > 1:
        rollout_arguments = _select_rows((z, mapped, inputs, step_mask), starts)
        rollout = compute_rollout_errors(f, g, h, *rollout_arguments, horizon, remat)
        terms["rollout"] = reduction.compute_loss(rollout.errors, mapped, rollout.mask)
    if _is_enabled(weights.pairing) and w is not None:
        terms["pairing"] = compute_pairing(mapped, w, freeze, reduction)
    if _is_enabled(weights.inverse) and h_inv is not None:
        terms["inverse"] = inverse_loss(h, h_inv, z, **options)
    if _is_enabled(weights.observable) and observe_a is not None and observe_b is not None:
        terms["observable"] = observable_loss(observe_a, observe_b, h, z, **options)

    total = 0.0
    for name, term in terms.items():
        total += getattr(weights, name) * term
    return jnp.asarray(total), terms


def trajectory_loss(
    f: StateFn,
    g: StateFn,
    h: StateFn,
    z: Tree,
    w: Tree = None,
    *,
    key: jax.Array | None = None,
    starts: int = 4,
    horizon: int = 10,
    inputs: Tree = None,
    mask: ArrayLike | None = None,
    **options: Any,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Computes `conjugacy_loss` over all time steps of a batch of sequences.

    Args:
        f: A's transition, on one state.
        g: B's transition, on one state.
        h: the map from A to B, on one state.
        z: (batch, time, ...) states of A.
        w: (batch, time, ...) states of B, which add the term "pairing".
        key: a PRNG key that samples the states to roll out from. Without it, every state starts a rollout.
        starts: the number of valid states that `key` samples from each sequence.
        horizon: the number of rollout steps.
        inputs: (batch, time, ...) inputs. `inputs[:, t]` drives the step from `z[:, t]`. A rollout ends where
            its inputs end: at the end of the sequence, or at a masked time step.
        mask: (batch, time) booleans. A time step whose entry is false is excluded and may hold NaN.
        **options: any other keyword argument of `conjugacy_loss`.

    Returns:
        The weighted sum, a real scalar, and a dict of the unweighted terms by name.

    Raises:
        ValueError: if `starts` is below 1, if an array lacks the leading axes (batch, time), or for the
            reasons that `conjugacy_loss` gives.
    """
    leading_shape = jnp.shape(jax.tree.leaves(z)[0])[:2]
    if len(leading_shape) < 2:
        raise ValueError(f"z must have the shape (batch, time, ...), not {leading_shape}")
    if starts < 1:
        raise ValueError(f"starts must be at least 1, not {starts}")
    is_valid = jnp.ones(leading_shape, bool) if mask is None else jnp.asarray(mask, bool)
    for name, tree in {"z": z, "w": w, "inputs": inputs, "mask": is_valid}.items():
        states.check_leading_axes(name, tree, leading_shape, "(batch, time)")

    start_indices = None
    if key is not None:
        start_indices = _sample_valid_starts(key, is_valid, starts)
    if inputs is not None:
        inputs, is_valid = _gather_future_inputs(inputs, is_valid, horizon)

    z, w, inputs, is_valid = jax.tree.map(_merge_batch_and_time, (z, w, inputs, is_valid))
    return conjugacy_loss(
        f, g, h, z, w, horizon=horizon, starts=start_indices, inputs=inputs, mask=is_valid, **options
    )


def sample_starts(key: jax.Array, size: int, number: int) -> jax.Array:
    """Draws a stratified sample of indices, for the argument `starts` of `conjugacy_loss`.

    The range from 0 to `size` is divided into `number` intervals of nearly equal length, and one index is
    drawn uniformly from each.

    Args:
        key: a PRNG key.
        size: the number of states in the batch.
        number: the number of indices to draw.

    Returns:
        (number,) distinct integers in increasing order.

    Raises:
        ValueError: if `number` is not between 1 and `size`.
    """
    if not 1 <= number <= size:
        raise ValueError(f"number must be between 1 and size={size}, not {number}")
    edges = jnp.asarray([index * size // number for index in range(number + 1)])
    return jax.random.randint(key, (number,), edges[:-1], edges[1:])


def _is_enabled(weight: ArrayLike) -> bool:
    """Returns false only for a Python zero. The value of an array may be unknown while tracing."""
    return not (isinstance(weight, int | float) and weight == 0)


def _select_rows[Batches](batches: Batches, indices: ArrayLike | None) -> Batches:
    """Indexes the leading axis of every leaf. With `indices=None`, all rows are selected."""
    if indices is None:
        return batches
    return jax.tree.map(lambda leaf: jnp.take(leaf, jnp.asarray(indices), axis=0), batches)


def _sample_valid_starts(key: jax.Array, mask: jax.Array, count: int) -> jax.Array:
    """Samples `count` time steps of each sequence without replacement, as indices into (batch * time,)."""
    batch_size, length = mask.shape
    # Valid steps have priorities in [1, 2) and masked steps in [0, 1), so valid steps are selected first.
    priorities = mask + jax.random.uniform(key, mask.shape)
    _, time_indices = jax.lax.top_k(priorities, min(count, length))
    sequence_offsets = length * jnp.arange(batch_size)[:, None]
    return jnp.ravel(time_indices + sequence_offsets)


def _gather_future_inputs(inputs: Tree, mask: jax.Array, horizon: int) -> tuple[Tree, jax.Array]:
    """Collects the next `horizon` inputs for each time step.

    Returns:
        (batch, time, horizon, ...) inputs, and a (batch, time, horizon) mask that is also false beyond the
        end of the sequence.
    """
    length = mask.shape[1]
    time_indices = jnp.arange(length)[:, None] + jnp.arange(horizon)[None]

    def gather_leaf(leaf: ArrayLike) -> jax.Array:
        return jnp.asarray(leaf)[:, jnp.minimum(time_indices, length - 1)]

    future_inputs = jax.tree.map(gather_leaf, inputs)
    padded_mask = jnp.pad(mask, ((0, 0), (0, horizon)))
    return future_inputs, padded_mask[:, time_indices]


def _merge_batch_and_time(leaf: jax.Array) -> jax.Array:
    batch_size, length, *state_shape = leaf.shape
    return leaf.reshape(batch_size * length, *state_shape)
