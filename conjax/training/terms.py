"""The training objective. To add a term, write a function of the forward pass and list it in `TERMS`.

In the formulas, z and w are the states of A and B, F and G are their step functions, and H is the map. Each
function returns a scalar mean over the batch.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from conjax import losses
from conjax._batching import flatten_time_and_batch, vmap
from conjax._batching.moments import BatchReduction
from conjax.training.passes import ForwardPass, ModelPass

# A map that declares no matrix is linearized at the state whose coordinates all have this value.
_LINEARIZATION_COORDINATE = 0.1


@dataclasses.dataclass(frozen=True)
class Term:
    """One term of the objective.

    Attributes:
        function: Computes the unweighted term, a scalar, from a `ForwardPass`.
        weight: The weight of the term, or the default value of its config field if it has one.
        ramps: Whether the weight rises from zero over the first `loss.ramp` of the training.
        joint: Whether the term trains the conjugate pair.
        twins: Whether the term trains the independent twins.
        field: The name of the term's weight in `config.loss`.
        factor: Computes a multiplier of the weight from the config and the map. Zero omits the term.
    """

    function: Callable[[ForwardPass], jax.Array]
    weight: float = 1.0
    ramps: bool = True
    joint: bool = True
    twins: bool = False
    field: str | None = None
    factor: Callable[[Any, Any], float] = lambda config, h: 1


def compute_task_term(model: ModelPass) -> jax.Array:
    """Returns the task loss of the one-step predictions, plus a stochastic model's auxiliary loss."""
    return model.compute_task_loss(model.predictions, model.targets) + model.auxiliary_loss


def compute_prediction_term(model: ModelPass) -> jax.Array:
    """Returns the task loss of the closed-loop predictions, 2 to `loss.prediction_horizon` steps ahead."""
    forward = model.forward
    future_samples = forward.gather_after_starts(model.target_sequences, forward.config.prediction_horizon)
    return model.compute_task_loss(model.forecasts, flatten_time_and_batch(future_samples, slice(1, None)))


def compute_commuting_term(forward: ForwardPass) -> jax.Array:
    """Returns `|H(F(z)) - G(H(z))|^2`."""
    return losses.compute_commutation(
        forward.a.network.step,
        forward.b.network.step,
        forward.apply_map,
        forward.a.states,
        forward.mapped,
        forward.inputs,
        BatchReduction(None, **forward.options),
    )


def compute_rollout_term(forward: ForwardPass) -> jax.Array:
    """Returns `|H(F^k(z)) - G^k(H(z))|^2`, for k from 2 to `loss.horizon`."""
    loss, _ = forward.rollout
    return loss


def compute_pairing_term(forward: ForwardPass) -> jax.Array:
    """Returns `|H(z) - w|^2`."""
    return losses.pairing_loss(lambda mapped: mapped, forward.mapped, forward.b.states, **forward.options)


def compute_inverse_term(forward: ForwardPass) -> jax.Array:
    """Returns `|H^-1(H(z)) - z|^2`, where H^-1 is the map's learned inverse."""
    return losses.inverse_loss(forward.apply_map, forward.h.inverse, forward.a.states, **forward.options)


def compute_observable_term(forward: ForwardPass) -> jax.Array:
    """Returns the squared difference between B's decoding of H(z) and A's of z, in B's observation space."""

    def decode_a_as_b(z: jax.Array) -> jax.Array:
        return forward.observation_spec.a_to_b(forward.a.network.decode(z))

    return losses.observable_loss(
        decode_a_as_b, forward.b.network.decode, forward.apply_map, forward.a.states, **forward.options
    )


def compute_conditioning_term(forward: ForwardPass) -> jax.Array:
    """Returns the conditioning loss of the map's `conditioned` matrix, or of its Jacobian near the origin."""
    if hasattr(forward.h, "conditioned"):
        return losses.conditioning_loss(forward.h.conditioned)
    compute_jacobian = jax.jacfwd(forward.apply_map)
    state = jnp.full_like(forward.a.states[0], _LINEARIZATION_COORDINATE)
    return losses.conditioning_loss(compute_jacobian(state))


def compute_output_tie_term(forward: ForwardPass) -> jax.Array:
    """Returns the squared difference between both models' predictions, in B's observation space."""
    outputs_a = jnp.concatenate([forward.a.predictions, forward.a.forecasts])
    outputs_b = jnp.concatenate([forward.b.predictions, forward.b.forecasts])
    return jnp.mean(jnp.square(vmap(forward.observation_spec.a_to_b)(outputs_a) - outputs_b))


def _get_commuting_factor(config: Any, h: Any) -> float:
    """`loss.literal` replaces the mean over time with a sum."""
    if config.loss.literal:
        return config.data.length - config.loss.burn_in
    return 1


def _get_rollout_factor(config: Any, h: Any) -> float:
    """`loss.literal` replaces the mean over starts and steps with a sum. A horizon of 1 has no such step."""
    loss = config.loss
    if loss.literal:
        return loss.starts * (loss.horizon - 1)
    return int(loss.horizon > 1)


def _get_inverse_factor(config: Any, h: Any) -> float:
    """Omits the term if the map's inverse is exact, unless `loss.literal` is set."""
    has_exact_inverse = getattr(h, "exact_inverse", False)
    return int(config.loss.literal or not has_exact_inverse)


def _get_conditioning_factor(config: Any, h: Any) -> float:
    """Omits the term if the map declares `conditioned = None`."""
    return int(getattr(h, "conditioned", True) is not None)


TERMS = {
    "task_a": Term(lambda forward: compute_task_term(forward.a), weight=1.0, ramps=False, twins=True),
    "task_b": Term(lambda forward: compute_task_term(forward.b), weight=1.0, ramps=False, twins=True),
    "prediction_a": Term(
        lambda forward: compute_prediction_term(forward.a),
        weight=0.1,
        ramps=False,
        twins=True,
        field="prediction",
    ),
    "prediction_b": Term(
        lambda forward: compute_prediction_term(forward.b),
        weight=0.1,
        ramps=False,
        twins=True,
        field="prediction",
    ),
    "commuting": Term(compute_commuting_term, weight=0.1, field="commuting", factor=_get_commuting_factor),
    "rollout": Term(compute_rollout_term, weight=0.002, field="rollout", factor=_get_rollout_factor),
    "pairing": Term(compute_pairing_term, weight=0.02, field="pairing"),
    "inverse": Term(compute_inverse_term, weight=0.05, field="inverse", factor=_get_inverse_factor),
    "observable": Term(compute_observable_term, weight=0.0, field="observable"),
    "conditioning": Term(
        compute_conditioning_term, weight=1e-6, field="conditioning", factor=_get_conditioning_factor
    ),
    "output_tie": Term(compute_output_tie_term, weight=0.0, joint=False, twins=True, field="output_tie"),
}
"""The built-in terms, by the names under which they are logged."""
