"""Maps that are fitted after training, between fixed models: the baselines, and the regression from B to A.

Each baseline is an `MLPMap`, whose two directions are fitted separately. A regression of z on w decodes far
better than the inverse of an ill-conditioned regression of w on z.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from conjax import losses, regression
from conjax.evaluation.latents import Latents
from conjax.maps import AffineMap, Layers, MLPMap, RegressedInverseMap
from conjax.states import map_leading_axes, use_full_precision
from conjax.training.jit import jit_with_cpu_options
from conjax.training.passes import ModelPair

_POSITIVE_RIDGES = (1e-8, 1e-6, 1e-4, 1e-2)
_RIDGES = (0.0, *_POSITIVE_RIDGES)
# The ridge is validated on every fourth of 16 contiguous blocks of trajectories. Single trajectories would
# not be independent of the training ones, because adjacent windows of a recording overlap.
_BLOCK_COUNT = 16
_VALIDATION_BLOCK_INTERVAL = 4
# Equalizes the directions in which the states vary, without amplifying the other directions.
_WHITENING_RIDGE = 1e-2

# The settings of Adam for the MLP baseline.
_MLP_BATCH_SIZE = 256
_MLP_LEARNING_RATE = 0.03
_MLP_SECOND_MOMENT_DECAY = 0.99
# Keeps the logarithm of a zero loss finite.
_MIN_LOSS = 1e-12


def fit_baselines(
    pair: ModelPair, latents: Latents, trajectory_count: int, key: jax.Array, mlp_step_count: int
) -> dict[str, MLPMap]:
    """Fits the baseline maps between two independently trained models.

    Args:
        pair: The models.
        latents: Their paired states on training data.
        trajectory_count: The number of trajectories in `latents`.
        key: A PRNG key, for the MLP's initial weights and batches.
        mlp_step_count: The number of optimizer steps for the MLP.

    Returns:
        The maps "procrustes", "least_squares" and "mlp".
    """
    z = regression.promote_to_double(latents.z)
    w = regression.promote_to_double(latents.w)
    initial_map = _init_mlp_map(key, z.shape[1], w.shape[1])

    def replace_affine_parts(forward: tuple[Any, Any], inverse: tuple[Any, Any]) -> MLPMap:
        return dataclasses.replace(
            initial_map, forward_affine=AffineMap(*forward), inverse_affine=AffineMap(*inverse)
        )

    procrustes = replace_affine_parts(regression.procrustes(z, w), regression.procrustes(w, z))
    least_squares = replace_affine_parts(
        _fit_ridge_regression(z, w, trajectory_count, _RIDGES),
        _fit_ridge_regression(w, z, trajectory_count, _RIDGES),
    )
    whitenings = (_fit_whitening(z), _fit_whitening(w))
    mlp = _fit_mlp(pair, least_squares, latents, whitenings, key, mlp_step_count)
    return {"procrustes": procrustes, "least_squares": least_squares, "mlp": mlp}


def fit_inverse_regression(h: Any, latents: Latents, trajectory_count: int) -> RegressedInverseMap:
    """Regresses A's states z on the features (w, h.inverse(w)).

    Args:
        h: A trained map.
        latents: Paired states on training data.
        trajectory_count: The number of trajectories in `latents`.

    Returns:
        `h` with the regression as its inverse, or with its own inverse if the features are not finite.
    """
    features = regression.promote_to_double(_compute_inverse_features(h, latents.w))
    if not np.isfinite(features).all():
        return RegressedInverseMap.init_passthrough(h, latents.z.shape[1], latents.w.shape[1])
    # The features of an affine map are collinear, so a zero ridge would fit their rounding errors.
    targets = regression.promote_to_double(latents.z)
    matrix, offset = _fit_ridge_regression(features, targets, trajectory_count, _POSITIVE_RIDGES)
    return RegressedInverseMap(h, AffineMap(matrix, offset))


@jit_with_cpu_options()
@use_full_precision
def _compute_inverse_features(h: Any, w: jax.Array) -> jax.Array:
    return jnp.concatenate([w, map_leading_axes(h.inverse, w)], axis=-1)


@jit_with_cpu_options("dim", "out_dim")
def _init_mlp_map(key: jax.Array, dim: int, out_dim: int) -> MLPMap:
    return MLPMap.init(key, dim, out_dim)


def _fit_ridge_regression(
    x: np.ndarray, y: np.ndarray, trajectory_count: int, ridges: Sequence[float]
) -> tuple[Any, Any]:
    """Selects a ridge on validation rows, and returns the matrix and offset of a fit to all rows."""
    trajectory_indices = np.arange(len(x)) % trajectory_count
    block_indices = trajectory_indices * _BLOCK_COUNT // trajectory_count
    is_validation = block_indices % _VALIDATION_BLOCK_INTERVAL == 0

    def fit_training_rows(ridge: float) -> tuple[np.ndarray, np.ndarray]:
        return regression.least_squares(x[~is_validation], y[~is_validation], ridge=ridge)

    def compute_validation_error(model: tuple[np.ndarray, np.ndarray]) -> float:
        matrix, offset = model
        residuals = x[is_validation] @ matrix.T + offset - y[is_validation]
        return float(np.square(np.abs(residuals)).mean())

    best = regression.search_ridge(ridges, fit_training_rows, compute_validation_error)
    return regression.least_squares(x, y, ridge=best.ridge)


def _fit_whitening(states: np.ndarray) -> AffineMap:
    return AffineMap(*regression.fit_whitening(states, ridge=_WHITENING_RIDGE))  # type: ignore[arg-type]


@jit_with_cpu_options("step_count")
@use_full_precision
def _fit_mlp(
    pair: ModelPair,
    affine_map: MLPMap,
    latents: Latents,
    whitenings: tuple[AffineMap, AffineMap],
    key: jax.Array,
    step_count: int,
) -> MLPMap:
    """Trains the two networks of `affine_map` on the residuals of its affine parts, which stay fixed."""
    whitening_z, whitening_w = whitenings
    forward_residual_std = jnp.std(affine_map.forward(latents.z) - latents.w)
    inverse_residual_std = jnp.std(affine_map.inverse(latents.w) - latents.z)

    def build_map(networks: tuple[Layers, Layers]) -> MLPMap:
        forward_layers, inverse_layers = networks
        return dataclasses.replace(
            affine_map,
            forward_layers=_rescale_layers(forward_layers, whitening_z, forward_residual_std),
            inverse_layers=_rescale_layers(inverse_layers, whitening_w, inverse_residual_std),
        )

    def compute_loss(networks: tuple[Layers, Layers], batch: Latents) -> jax.Array:
        h = build_map(networks)
        terms = [
            losses.commuting_loss(pair.a.step, pair.b.step, h.forward, batch.z, inputs=batch.u),
            losses.pairing_loss(h.forward, batch.z, batch.w),
            losses.pairing_loss(h.inverse, batch.w, batch.z),
            losses.inverse_loss(h.forward, h.inverse, batch.z),
        ]
        # Logarithms give the terms equal influence, whatever their magnitudes.
        return jnp.log(jnp.stack(terms) + _MIN_LOSS).sum()

    schedule = optax.cosine_decay_schedule(_MLP_LEARNING_RATE, step_count)
    optimizer = optax.adam(schedule, b2=_MLP_SECOND_MOMENT_DECAY)

    def take_step(carry: Any, step_key: jax.Array) -> tuple[Any, None]:
        networks, optimizer_state = carry
        row_indices = jax.random.randint(step_key, (_MLP_BATCH_SIZE,), 0, len(latents.z))
        batch = jax.tree.map(lambda rows: rows[row_indices], latents)
        gradients = jax.grad(compute_loss)(networks, batch)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(networks, updates), optimizer_state), None

    networks = (affine_map.forward_layers, affine_map.inverse_layers)
    initial_carry = (networks, optimizer.init(networks))
    (networks, _), _ = jax.lax.scan(take_step, initial_carry, jax.random.split(key, step_count))
    return build_map(networks)


def _rescale_layers(layers: Layers, whitening: AffineMap, output_scale: jax.Array) -> Layers:
    """Folds a whitening of the inputs and a scaling of the outputs into a two-layer network."""
    (hidden_weight, hidden_bias), (output_weight, output_bias) = layers
    hidden_layer = (hidden_weight @ whitening.matrix, hidden_weight @ whitening.offset + hidden_bias)
    output_layer = (output_scale * output_weight, output_scale * output_bias)
    return hidden_layer, output_layer
