"""The affine maps that commute with two linear models."""

import numpy as np

from conjax.alignment.dynamics.linear_model import MIN_STANDARD_ERROR, LinearModel
from conjax.alignment.numerics.arrays import orthogonalize_matrices
from conjax.alignment.numerics.transforms import AffineTransform

# No input's equations are weighted more than those of an input with this fraction of the largest effect.
_MIN_RELATIVE_INPUT_EFFECT = 0.1
# The weight of closeness to a rotation. It is small, so that it settles only what the inputs leave open.
_ROTATION_WEIGHT = 1e-4
_PROJECTION_ITERATION_COUNT = 12
# This multiple of a rotation is added to each map, which keeps a singular one invertible.
_INVERTIBILITY_JITTER = 1e-9


def find_commuting_maps(
    a: LinearModel, b: LinearModel, steps_ratio: float, initial_matrices: np.ndarray
) -> list[AffineTransform]:
    """Solves `H F = G H` and `H F_u = G_u` for H, where F and G are the state matrices of `a` and `b`.

    Each mode may be scaled and rotated freely unless an input drives it. That freedom is used to bring the
    map closest to a rotation, which between whitened systems preserves the variance.

    Args:
        a: The model of the source system.
        b: The model of the target system.
        steps_ratio: The number of steps of `b` that last as long as one step of `a`.
        initial_matrices: Starting values of H, of shape (count, b.rank, a.rank).

    Returns:
        The solution near each initial matrix, followed by the rotation nearest to the first solution. That
        rotation is the alternative where the multipliers differ, since only a singular map commutes then.
    """
    step_a = a.compute_step_matrices(max(1 / steps_ratio, 1))
    step_b = b.compute_step_matrices(max(steps_ratio, 1))
    standard_error = np.hypot(a.state_standard_error, b.state_standard_error) + MIN_STANDARD_ERROR

    # The matrices that commute within the standard error span the null space of this Sylvester operator.
    right_multiplication = np.kron(np.eye(b.rank), step_a.state_matrix.T)
    left_multiplication = np.kron(step_b.state_matrix, np.eye(a.rank))
    _, singular_values, right_vectors = np.linalg.svd(right_multiplication - left_multiplication)
    basis_size = max(min(a.rank, b.rank), int(np.sum(singular_values < standard_error)))
    basis = right_vectors[-basis_size:].reshape(-1, b.rank, a.rank)
    flat_basis = basis.reshape(len(basis), -1)

    # An infinite scale removes the equations of an input that has no significant effect.
    input_scales = np.linalg.norm(step_b.input_matrix, axis=0)
    input_scales = np.maximum(input_scales, _MIN_RELATIVE_INPUT_EFFECT * input_scales.max(initial=0))
    input_scales = np.where(a.significant_input_mask & b.significant_input_mask, input_scales, np.inf)
    input_design = (basis @ step_a.input_matrix / input_scales).reshape(len(basis), -1)
    input_moment = input_design @ (step_b.input_matrix / input_scales).ravel()
    inverse_gram = np.linalg.inv(input_design @ input_design.T + _ROTATION_WEIGHT * np.eye(len(basis)))

    # Along an integrator every offset commutes, and the ridge then matches the means of the two systems.
    offset_operator = np.eye(b.rank) - step_b.state_matrix
    offset_gram = offset_operator.T @ offset_operator + standard_error**2 * np.eye(b.rank)

    maps = []
    for matrix in initial_matrices:
        for _ in range(_PROJECTION_ITERATION_COUNT):
            rotation_moment = _ROTATION_WEIGHT * flat_basis @ orthogonalize_matrices(matrix).ravel()
            coefficients = inverse_gram @ (input_moment + rotation_moment)
            matrix = np.tensordot(coefficients, basis, axes=1)
        offset = np.linalg.solve(offset_gram, offset_operator.T @ (step_b.offset - matrix @ step_a.offset))
        invertible_matrix = matrix + _INVERTIBILITY_JITTER * orthogonalize_matrices(matrix)
        maps.append(AffineTransform.from_matrix(invertible_matrix, offset))

    nearest_rotation = AffineTransform.from_matrix(orthogonalize_matrices(maps[0].matrix))
    return [*maps, nearest_rotation]
