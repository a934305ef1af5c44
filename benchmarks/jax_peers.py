"""The training step as a user would write it in JAX, on Flax's GRU cell, with or without conjax's losses.

Sequences have the shape (time, batch, channels). `problem` is a `train_step.ReferenceProblem`.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import conjax
from conjax.models.base import Network
from conjax.models.gru import GRU
from conjax.training.jit import get_compiler_options

StateFunction = Callable[[jax.Array], jax.Array]


def build_step(problem: Any, use_conjax_losses: bool) -> tuple[float, list[Callable[[], None]]]:
    """Compiles an optimizer step.

    Args:
        problem: The weights and the batch.
        use_conjax_losses: Whether the conjugacy terms come from conjax, or are written in plain JAX.

    Returns:
        The loss at the initial weights, and a list of one function that takes a step.
    """
    compute_conjugacy_terms = _compute_conjax_terms if use_conjax_losses else _compute_plain_terms
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4))
    burn_in = problem.burn_in
    horizon = problem.horizon

    def compute_loss(params: Any, x: jax.Array, y: jax.Array, start_times: jax.Array) -> jax.Array:
        states_a = _encode(params["a"], x[:-1])
        states_b = _encode(params["b"], y[:-1])
        z = _flatten_leading_axes(states_a[burn_in:])
        w = _flatten_leading_axes(states_b[burn_in:])
        f = functools.partial(_step, params["a"])
        g = functools.partial(_step, params["b"])
        h = functools.partial(_apply_map, params["h"])
        terms, orbit_a = compute_conjugacy_terms(
            f, g, h, z, w, _flatten_leading_axes(states_a[start_times]), horizon
        )

        def advance_b(state: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            state = g(state)
            return state, state

        _, orbit_b = jax.lax.scan(advance_b, _flatten_leading_axes(states_b[start_times]), length=horizon - 1)
        target_times = start_times + jnp.arange(2, horizon + 1)[:, None]
        terms["prediction_a"] = _compute_row_error(_decode(params["a"], orbit_a[:-1]), x[target_times])
        terms["prediction_b"] = _compute_row_error(_decode(params["b"], orbit_b), y[target_times])
        terms["task_a"] = _compute_row_error(_decode(params["a"], z), x[burn_in + 1 :])
        terms["task_b"] = _compute_row_error(_decode(params["b"], w), y[burn_in + 1 :])
        # Both peers take this term from conjax: with `jnp.linalg.inv`, BLAS threads would slow the plain one.
        terms["conditioning"] = conjax.conditioning_loss(params["h"][0])
        return sum(weight * terms[name] for name, weight in problem.term_weights.items())

    @functools.partial(jax.jit, donate_argnums=0)
    def update_state(state: Any, batch: Any) -> tuple[Any, jax.Array]:
        params, optimizer_state = state
        with jax.default_matmul_precision("highest"):
            loss, gradients = jax.value_and_grad(compute_loss)(params, *batch)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return (optax.apply_updates(params, updates), optimizer_state), loss

    initial_params = {
        "a": _convert_to_flax(problem.params_a),
        "b": _convert_to_flax(problem.params_b),
        "h": problem.map_params,
    }
    batch = jax.device_put((problem.x, problem.y, problem.start_times))
    state, initial_loss = update_state((initial_params, optimizer.init(initial_params)), batch)

    def take_step() -> None:
        nonlocal state
        state, _ = update_state(state, batch)
        jax.block_until_ready(state)

    return float(initial_loss), [take_step]


def build_loss_gradient(
    problem: Any, use_conjax_losses: bool, use_flax_cell: bool, use_cpu_options: bool
) -> tuple[float, Callable[[], Any]]:
    """Compiles the gradient of the commuting, rollout and pairing terms on precomputed states.

    Args:
        problem: The weights and the batch.
        use_conjax_losses: Whether the terms come from conjax, or are written in plain JAX.
        use_flax_cell: Whether the models use Flax's GRU cell, or conjax's.
        use_cpu_options: Whether to compile with conjax's compiler options.

    Returns:
        The sum of the terms, and a function that computes its gradient.
    """
    compute_conjugacy_terms = _compute_conjax_terms if use_conjax_losses else _compute_plain_terms
    flax_params_a = _convert_to_flax(problem.params_a)
    flax_params_b = _convert_to_flax(problem.params_b)
    states_a = _encode(flax_params_a, problem.x[:-1])
    states_b = _encode(flax_params_b, problem.y[:-1])
    selected_states = (
        states_a[problem.burn_in :],
        states_b[problem.burn_in :],
        states_a[problem.start_times],
    )
    state_rows = [_flatten_leading_axes(states) for states in selected_states]

    def step_conjax_cell(params: Any, z: jax.Array) -> jax.Array:
        return Network(GRU(problem.x.shape[-1], states_a.shape[-1]), params).step(z)

    if use_flax_cell:
        step_model = _step
        model_params = (flax_params_a, flax_params_b)
    else:
        step_model = step_conjax_cell
        model_params = (problem.params_a, problem.params_b)

    def compute_loss(model_params: Any, map_params: Any, state_rows: Any) -> jax.Array:
        f = functools.partial(step_model, model_params[0])
        g = functools.partial(step_model, model_params[1])
        h = functools.partial(_apply_map, map_params)
        with jax.default_matmul_precision("highest"):
            terms, _ = compute_conjugacy_terms(f, g, h, *state_rows, problem.horizon)
        return sum(terms.values())

    arguments = jax.device_put((model_params, problem.map_params, state_rows))
    options = get_compiler_options() if use_cpu_options else None
    compute_gradient = jax.jit(jax.value_and_grad(compute_loss, argnums=(0, 1, 2)), compiler_options=options)
    loss, _ = compute_gradient(*arguments)
    return float(loss), lambda: jax.block_until_ready(compute_gradient(*arguments))


def _compute_conjax_terms(
    f: StateFunction,
    g: StateFunction,
    h: StateFunction,
    z: jax.Array,
    w: jax.Array,
    starts: jax.Array,
    horizon: int,
) -> tuple[dict[str, jax.Array], jax.Array]:
    """Returns the conjugacy terms, and A's orbit from `starts`."""
    rollout, orbit_a = conjax.rollout_loss(f, g, h, starts, horizon, return_orbit=True)
    terms = {
        "commuting": conjax.commuting_loss(f, g, h, z),
        "rollout": rollout,
        "pairing": conjax.pairing_loss(h, z, w),
    }
    return terms, orbit_a.swapaxes(0, 1)


def _compute_plain_terms(
    f: StateFunction,
    g: StateFunction,
    h: StateFunction,
    z: jax.Array,
    w: jax.Array,
    starts: jax.Array,
    horizon: int,
) -> tuple[dict[str, jax.Array], jax.Array]:
    """Computes the result of `_compute_conjax_terms` without conjax."""

    def advance_both(states: Any, _: None) -> tuple[Any, Any]:
        states = (f(states[0]), g(states[1]))
        return states, states

    _, (orbit_a, orbit_b) = jax.lax.scan(advance_both, (starts, h(starts)), length=horizon)
    terms = {
        "commuting": _compute_error(h(f(z)), g(h(z))) / h(z).var(axis=0).mean(),
        "rollout": _compute_error(h(orbit_a[1:]), orbit_b[1:]) / h(starts).var(axis=0).mean(),
        "pairing": _compute_error(h(z), w) / w.var(axis=0).mean(),
    }
    return terms, orbit_a


def _update(params: Any, z: jax.Array, x: jax.Array) -> jax.Array:
    """Advances a two-layer GRU, whose state is the concatenation of both layers' states."""
    cell = nn.GRUCell(z.shape[-1] // 2)
    first_state, second_state = jnp.split(z, 2, axis=-1)
    first_state, _ = cell.apply({"params": params["first"]}, first_state, x)
    second_state, _ = cell.apply({"params": params["second"]}, second_state, first_state)
    return jnp.concatenate([first_state, second_state], axis=-1)


def _decode(params: Any, z: jax.Array) -> jax.Array:
    return z @ params["readout"]["kernel"] + params["readout"]["bias"]


def _step(params: Any, z: jax.Array) -> jax.Array:
    return _update(params, z, _decode(params, z))


def _encode(params: Any, x: jax.Array) -> jax.Array:
    def advance_state(z: jax.Array, sample: jax.Array) -> tuple[jax.Array, jax.Array]:
        z = _update(params, z, sample)
        return z, z

    latent_size = len(params["readout"]["kernel"])
    _, states = jax.lax.scan(advance_state, jnp.zeros((x.shape[1], latent_size)), x)
    return states


def _apply_map(map_params: Any, z: jax.Array) -> jax.Array:
    matrix, offset = map_params
    return z @ matrix.T + offset


def _flatten_leading_axes(array: jax.Array) -> jax.Array:
    return array.reshape(-1, array.shape[-1])


def _compute_error(estimate: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.mean(jnp.square(estimate - target))


def _compute_row_error(estimate: jax.Array, target: jax.Array) -> jax.Array:
    """Returns the mean squared error of arrays whose rows are grouped into different leading axes."""
    return _compute_error(_flatten_leading_axes(estimate), _flatten_leading_axes(target))


def _convert_to_flax(params: Any) -> Any:
    """Returns the weights of conjax's GRU model under Flax's names."""
    return {
        "first": _convert_layer_to_flax(params["first"]),
        "second": _convert_layer_to_flax(params["second"]),
        "readout": {"kernel": params["readout"]["weight"].T, "bias": params["readout"]["bias"]},
    }


def _convert_layer_to_flax(layer: Any) -> Any:
    input_weights = np.split(layer["input"]["weight"], 3)
    input_biases = np.split(layer["input"]["bias"], 3)
    state_weights = np.split(layer["state"]["weight"], 3)
    state_biases = np.split(layer["state"]["bias"], 3)

    cell_params = {}
    for index, gate in enumerate("rzn"):
        input_params = {"kernel": input_weights[index].T, "bias": input_biases[index]}
        state_params = {"kernel": state_weights[index].T}
        if gate == "n":
            state_params["bias"] = state_biases[index]
        else:  # Flax's reset and update gates have one bias each, which is the sum of conjax's two.
            input_params["bias"] = input_biases[index] + state_biases[index]
        cell_params[f"i{gate}"] = input_params
        cell_params[f"h{gate}"] = state_params
    return cell_params
