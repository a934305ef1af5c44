"""The RMS errors of the first closed-loop steps, pooled over groups of held-out initial states.

On a chaotic system, the few trajectories that pass near a saddle point dominate such an error. A stable
estimate therefore needs thousands of initial states, which are evaluated in groups to bound the memory.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from conjax import metrics
from conjax.evaluation.forecasts import PERSISTENCE, compute_orbit, decode_sequences
from conjax.evaluation.held_out import ROLLOUT_STEPS, SIDES, HeldOut
from conjax.maps import Map
from conjax.states import map_leading_axes, use_full_precision
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair


class VariantMap(NamedTuple):
    """A map, and the name of the variant whose two models it connects."""

    variant_name: str
    h: Map


class RolloutErrors(NamedTuple):
    """Normalized RMS errors at each of up to `ROLLOUT_STEPS` steps.

    Attributes:
        forecast: For each variant and for `PERSISTENCE`, the errors of A's and of B's forecasts, of shape
            (2, steps).
        rollout: For each map, the errors of B's orbit when it is mapped back and decoded by A, of shape
            (steps,).
    """

    forecast: dict[str, np.ndarray]
    rollout: dict[str, np.ndarray]


def compute_pooled_errors(
    pairs: Mapping[str, ModelPair], maps: Mapping[str, VariantMap], groups: Iterable[HeldOut]
) -> RolloutErrors:
    """Evaluates models and maps on each group, and takes the root mean square over the groups.

    Args:
        pairs: The models of each variant.
        maps: The maps to evaluate, by name.
        groups: Held-out sets with equal numbers of trajectories.

    Returns:
        The pooled errors, in the order of `pairs` and of `maps`.
    """

    def compute_root_mean_square(*curves: np.ndarray) -> np.ndarray:
        return np.sqrt(np.mean(np.square(curves, dtype=float), axis=0))

    errors_by_group = [jax.device_get(_compute_group_errors(pairs, maps, group)) for group in groups]
    pooled = jax.tree.map(compute_root_mean_square, *errors_by_group)
    # `jax.tree.map` sorts the keys of a dict, so their order is restored here.
    forecast_errors = {name: pooled.forecast[name] for name in [*pairs, PERSISTENCE]}
    rollout_errors = {name: pooled.rollout[name] for name in maps}
    return RolloutErrors(forecast_errors, rollout_errors)


def _compute_group_errors(
    pairs: Mapping[str, ModelPair], maps: Mapping[str, VariantMap], group: HeldOut
) -> RolloutErrors:
    # An orbit holds the last encoded state, and then the states of the closed loop.
    orbit_length = min(ROLLOUT_STEPS + 1, group.forecast_length)
    targets = [group.get_forecast_targets(side)[:, :orbit_length] for side in SIDES]
    scales = [group.compute_error_scales(side) for side in SIDES]

    def compute_forecast_errors(forecasts: list[Any]) -> np.ndarray:
        errors = [
            _compute_errors(forecasts[side], targets[side], scales[side], 0, ROLLOUT_STEPS) for side in SIDES
        ]
        return np.array(errors)

    forecast_errors = {}
    orbits_b = {}
    for name, pair in pairs.items():
        orbit_a = compute_orbit(pair.a, group, side=0, step_count=orbit_length)
        orbits_b[name] = compute_orbit(pair.b, group, side=1, step_count=orbit_length)
        forecasts = [decode_sequences(pair.a, orbit_a), decode_sequences(pair.b, orbits_b[name])]
        forecast_errors[name] = compute_forecast_errors(forecasts)

    last_samples = [view[:, group.burn_in_steps, None] for view in (group.observed.a, group.observed.b)]
    repeated_samples = [np.repeat(samples, orbit_length, axis=1) for samples in last_samples]
    forecast_errors[PERSISTENCE] = compute_forecast_errors(repeated_samples)

    rollout_errors = {}
    for name, (variant_name, h) in maps.items():
        states_a = _apply_inverse(h, orbits_b[variant_name])
        predictions_a = decode_sequences(pairs[variant_name].a, states_a)
        rollout_errors[name] = _compute_errors(predictions_a, targets[0], scales[0], 1, orbit_length)
    return RolloutErrors(forecast_errors, rollout_errors)


@jit_with_cpu_options()
@use_full_precision
def _apply_inverse(h: Map, states: jax.Array) -> jax.Array:
    return map_leading_axes(h.inverse, states)


@jit_with_cpu_options("start", "stop")
def _compute_errors(predictions: Any, targets: Any, scales: Any, start: int, stop: int) -> jax.Array:
    return metrics.forecast_error(predictions[:, start:stop], targets[:, start:stop], scales)
