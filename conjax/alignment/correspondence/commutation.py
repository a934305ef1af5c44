"""Corrects a nearly right map so that the two systems' transition models commute under it."""

import numpy as np

from conjax.alignment.numerics.residuals import compute_robust_weights
from conjax.alignment.numerics.transforms import AffineTransform, Transform, compose_transforms
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import WindowBatch

# The size of the problem: leading coordinates that are corrected, windows, and Gauss-Newton iterations.
_CORRECTED_DIMENSION_COUNT = 8
_WINDOW_COUNT = 128
_ITERATION_COUNT = 5
# Autonomous systems use only the first points of a window, before their trajectories diverge.
_AUTONOMOUS_POINT_COUNT = 3
# The step of the finite differences, in standard deviations of each coordinate.
_FINITE_DIFFERENCE_STEP = 0.01
# The penalty on the correction for each window: a multiple of the median squared residual, plus a minimum.
_PENALTY_PER_SQUARED_RESIDUAL = 10
_MIN_PENALTY = 1e-6


def refine_by_commutation(pair: SystemPair, transform: Transform) -> Transform:
    """Finds the affine correction C that minimizes `|C(h(F(x))) - G(C(h(x)))|` by Gauss-Newton.

    Args:
        pair: The two systems, whose models are F and G.
        transform: The map h, between scoring coordinates.

    Returns:
        `transform` followed by the correction.
    """
    a, b = pair.windowed_systems
    windows = a.training_windows[:_WINDOW_COUNT]
    point_count = a.spec.point_count
    if not pair.is_driven:
        point_count = min(_AUTONOMOUS_POINT_COUNT, point_count)
    images = transform(a.simulate_windows(windows, offsets=a.offsets[:point_count]))

    # The correction adds `coefficients @ [y / stds, 1]` to the leading coordinates y.
    count = min(_CORRECTED_DIMENSION_COUNT, pair.b.signal_rank)
    stds = b.states.std(axis=0)[:count]
    embedding = np.eye(count, images.shape[2])
    features = np.dstack([images[..., :count] / stds, np.ones((*images.shape[:2], 1))])
    coefficients = np.zeros((count, count + 1))
    direct_jacobian = np.einsum("di,wpj->wpdij", np.eye(count), features)

    # Each window is simulated once unchanged, and once with a finite difference in each coordinate.
    step_sizes = _FINITE_DIFFERENCE_STEP * stds
    perturbations = np.vstack([np.zeros_like(embedding[:1]), step_sizes[:, None] * embedding])
    repeated_starts = np.tile(windows.starts, count + 1)

    for _ in range(_ITERATION_COUNT):
        corrected = images + features @ coefficients.T @ embedding
        initial_states = np.concatenate(corrected[:, :1] + perturbations[:, None, None])
        batch = WindowBatch(initial_states, repeated_starts, windows.inputs)
        simulations = b.simulate_windows(batch, offsets=b.offsets[:point_count])
        simulations = simulations.reshape(count + 1, *images.shape)[..., :count]

        residuals = corrected[..., :count] - simulations[0]
        sensitivities = (simulations[1:] - simulations[0]) / step_sizes[:, None, None, None]
        jacobian = direct_jacobian - np.einsum("iwpd,wj->wpdij", sensitivities, features[:, 0])

        residual_norms = np.linalg.norm(residuals, axis=(1, 2))
        weights = compute_robust_weights(residual_norms)[:, None, None]
        jacobian = (jacobian * weights[..., None, None]).reshape(residuals.size, -1)

        # Without a penalty, the image could slide along the trajectories or shrink onto a fixed point.
        penalty = len(images) * (
            _PENALTY_PER_SQUARED_RESIDUAL * np.median(residual_norms) ** 2 + _MIN_PENALTY
        )
        gradient = jacobian.T @ (residuals * weights).ravel() + penalty * coefficients.ravel()
        hessian = jacobian.T @ jacobian + penalty * np.eye(coefficients.size)
        coefficients -= np.linalg.solve(hessian, gradient).reshape(coefficients.shape)

    matrix = np.eye(images.shape[2]) + embedding.T @ (coefficients[:, :-1] / stds) @ embedding
    offset = embedding.T @ coefficients[:, -1]
    return compose_transforms(transform, AffineTransform.from_matrix(matrix, offset))
