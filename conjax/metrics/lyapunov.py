"""Lyapunov exponents of a differentiable step function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from conjax.metrics.arguments import convert_to_float_array, require_positive
from conjax.states import use_full_precision

# For a few rows, calling LAPACK from a scan costs more than the arithmetic. For more, its blocking is faster.
_MAX_GRAM_SCHMIDT_ROWS = 8
# By default, the burn-in is the number of steps divided by this.
_BURN_IN_DIVISOR = 10


@use_full_precision
def lyapunov_spectrum(
    step: Callable[..., Any],
    state: Any,
    *,
    steps: int,
    dt: float = 1.0,
    count: int | None = None,
    burn_in: int | None = None,
    inputs: Any = None,
) -> jax.Array:
    """Computes the mean exponential growth rates of small perturbations along one orbit.

    A set of orthonormal tangent vectors is multiplied by the Jacobian of `step` and orthonormalized again at
    every step (Benettin et al. 1980). Each exponent is the mean log growth of one vector, divided by `dt`.

    Args:
        step: `step(state)`, or `step(state, u)` if there are inputs, on one state.
        state: the initial state, an array or a pytree.
        steps: the number of steps to average over.
        dt: the duration of one step.
        count: how many of the largest exponents to compute; by default, all.
        burn_in: the number of steps that are taken first and not counted, while the orbit and its tangent
            vectors converge; by default, a tenth of `steps`.
        inputs: an array or a pytree whose leading axis covers `burn_in + steps`.

    Returns:
        (count,) exponents per unit of time, largest first. An exponent is -inf for a direction that the step
        annihilates, and NaN if the orbit diverges.

    Raises:
        ValueError: if an option is out of range, `inputs` is too short, or `step` changes the state's size.
    """
    initial_state, unravel = ravel_pytree(jax.tree.map(convert_to_float_array, state))
    if burn_in is None:
        burn_in = steps // _BURN_IN_DIVISOR
    if count is None:
        count = initial_state.size
    require_positive(steps=steps, dt=dt, count=count)
    if count > initial_state.size:
        raise ValueError(f"count is {count}, but the state has only {initial_state.size} coordinates")
    if burn_in < 0:
        raise ValueError(f"burn_in must not be negative, got {burn_in}")
    length = burn_in + steps
    if any(len(leaf) < length for leaf in jax.tree.leaves(inputs)):
        raise ValueError(f"inputs must cover burn_in + steps = {burn_in} + {steps} = {length} steps")

    def step_vector(x: jax.Array, u: Any) -> jax.Array:
        input_arguments = () if inputs is None else (u,)
        next_x, _ = ravel_pytree(step(unravel(x), *input_arguments))
        if next_x.shape != x.shape:
            raise ValueError(f"step took a state of {x.size} coordinates and returned {next_x.size}")
        return next_x.astype(x.dtype)

    # The first few coordinate axes could span an invariant subspace that excludes the fastest direction.
    random_basis, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(initial_state.size, count)))
    initial_tangents = jnp.asarray(random_basis.T, initial_state.dtype)

    def advance_tangents(carry: tuple[jax.Array, jax.Array], u: Any) -> tuple[Any, jax.Array]:
        x, tangents = carry
        next_x, push_forward = jax.linearize(lambda x: step_vector(x, u), x)
        tangents, growth = _orthonormalize_rows(jax.vmap(push_forward)(tangents))
        # A direction that a transient annihilates, as an inactive ReLU does, must be able to grow again.
        tangents = jnp.where(growth[:, None] == 0, initial_tangents, tangents)
        return (next_x, tangents), jnp.log(growth)

    used_inputs = jax.tree.map(lambda leaf: leaf[:length], inputs)
    _, log_growth = jax.lax.scan(advance_tangents, (initial_state, initial_tangents), used_inputs, length)
    mean_log_growth = log_growth[burn_in:].mean(axis=0)
    return -jnp.sort(-mean_log_growth) / dt


def _orthonormalize_rows(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rows made orthonormal in order, and the norm of each one's part orthogonal to the earlier ones."""
    if len(rows) > _MAX_GRAM_SCHMIDT_ROWS:
        orthonormal, triangular = jnp.linalg.qr(rows.T)
        return orthonormal.T, jnp.abs(jnp.diagonal(triangular))

    def add_row(basis: jax.Array, indexed_row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        index, row = indexed_row
        for _ in range(2):  # The second pass removes the rounding error of the first.
            coefficients = jnp.sum(basis * row, axis=1, keepdims=True)
            row = row - jnp.sum(coefficients * basis, axis=0)
        norm = jnp.linalg.norm(row)
        unit_row = row / jnp.where(norm == 0, 1, norm)
        return basis.at[index].set(unit_row), norm

    return jax.lax.scan(add_row, jnp.zeros_like(rows), (jnp.arange(len(rows)), rows))
