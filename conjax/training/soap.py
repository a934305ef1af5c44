"""The SOAP preconditioner: Adam in the eigenbases of each weight matrix's gradient covariances.

Reference: Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.custom_batching import custom_vmap

from conjax.states import compute_squared_magnitude

# The weights of the previous first moment and of the new gradient in their moving average.
_FIRST_MOMENT_DECAY = 0.9
_FIRST_MOMENT_GAIN = 0.1
# The number of steps between eigendecompositions, each of which costs more than a step.
_BASIS_UPDATE_INTERVAL = 10
# A longer axis keeps the standard basis, because the cost of its eigendecomposition is cubic in its size.
_MAX_PRECONDITIONED_SIZE = 256
# A gradient's norm is clipped to this multiple of its running root mean square.
_MAX_GRADIENT_NORM_RATIO = 2.0


class MatrixMoments(NamedTuple):
    """The moving averages of the gradient G of one (rows, columns) matrix.

    Attributes:
        first_moment: The average of G, in the standard basis.
        second_moment: The average of the squared magnitudes of G's entries, in the eigenbases.
        covariances: The averages of G G^H and G^H G. Each is None if its axis is not preconditioned.
        eigenbases: The eigenvectors of `covariances` at their last update. None is the standard basis.
    """

    first_moment: jax.Array
    second_moment: jax.Array
    covariances: tuple[Any, ...]
    eigenbases: tuple[Any, ...]


class SoapState(NamedTuple):
    """The number of completed steps, and the moments of each parameter matrix."""

    step_count: jax.Array
    moments: list[MatrixMoments]


def scale_by_soap(b2: float, eps: float) -> optax.GradientTransformation:
    """Rescales updates according to the SOAP algorithm.

    With the eigenbases U and V and the bias-corrected moments M and S, the update of a matrix is
    `U ((U^H M V) / (sqrt(S) + eps)) V^H`.

    Args:
        b2: The decay rate of the second moments and of the covariances.
        eps: Added to the denominator to avoid a division by zero.

    Returns:
        A transformation whose state is a `SoapState`.
    """

    def init_state(params: Any) -> SoapState:
        step_count = jnp.zeros((), jnp.int32)
        return SoapState(step_count, [_init_moments(matrix) for matrix in _flatten_to_matrices(params)])

    def compute_updates(gradients: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        step_count = state.step_count + 1
        updates = []
        all_moments = []
        for gradient, moments in zip(_flatten_to_matrices(gradients), state.moments, strict=True):
            update, moments = _precondition_gradient(gradient, moments, step_count, b2, eps)
            updates.append(update)
            all_moments.append(moments)

        is_basis_update_due = _reduce_any_over_vmap(step_count % _BASIS_UPDATE_INTERVAL == 1)
        all_moments = jax.lax.cond(
            is_basis_update_due,
            lambda all_moments: [_update_eigenbases(moments) for moments in all_moments],
            lambda all_moments: all_moments,
            all_moments,
        )
        return _unflatten_matrices(updates, gradients), SoapState(step_count, all_moments)

    return optax.GradientTransformation(init_state, compute_updates)


def _init_moments(matrix: jax.Array) -> MatrixMoments:
    def init_basis(size: int) -> jax.Array | None:
        if 1 < size <= _MAX_PRECONDITIONED_SIZE:
            return jnp.eye(size, dtype=matrix.dtype)
        return None

    eigenbases = tuple(init_basis(size) for size in matrix.shape)
    zeros = jnp.zeros_like(matrix)
    return MatrixMoments(zeros, zeros, jax.tree.map(jnp.zeros_like, eigenbases), eigenbases)


def _precondition_gradient(
    gradient: jax.Array, moments: MatrixMoments, step_count: jax.Array, b2: float, eps: float
) -> tuple[jax.Array, MatrixMoments]:
    """Returns the update of one matrix, and its new moments."""
    eigenbases = moments.eigenbases
    running_norm = jnp.sqrt(moments.second_moment.real.sum() / (1 - b2**step_count))
    gradient = _clip_gradient_spike(gradient, running_norm)

    first_moment = _FIRST_MOMENT_DECAY * moments.first_moment + _FIRST_MOMENT_GAIN * gradient
    second_moment = b2 * moments.second_moment
    second_moment += (1 - b2) * compute_squared_magnitude(_change_basis(gradient, eigenbases))

    numerator = _change_basis(first_moment / (1 - _FIRST_MOMENT_DECAY**step_count), eigenbases)
    denominator = jnp.sqrt(second_moment / (1 - b2**step_count)) + eps
    update = _change_basis(numerator / denominator, jax.tree.map(_compute_adjoint, eigenbases))
    update = update.astype(gradient.dtype)

    covariances = []
    for covariance, factor in zip(moments.covariances, (gradient, _compute_adjoint(gradient)), strict=True):
        if covariance is not None:
            covariance = b2 * covariance + (1 - b2) * factor @ _compute_adjoint(factor)
        covariances.append(covariance)
    return update, MatrixMoments(first_moment, second_moment, tuple(covariances), eigenbases)


def _clip_gradient_spike(gradient: jax.Array, running_norm: jax.Array) -> jax.Array:
    """Limits a gradient's norm relative to `running_norm`, which is zero at the first step.

    The gradient of one diverging sequence would otherwise dominate the first moment for dozens of steps, and
    destroy the accuracy of a converged model.
    """
    norm = jnp.linalg.norm(gradient)
    is_spike = (norm > _MAX_GRADIENT_NORM_RATIO * running_norm) & (running_norm > 0)
    return gradient * jnp.where(is_spike, _MAX_GRADIENT_NORM_RATIO * running_norm / norm, 1)


def _update_eigenbases(moments: MatrixMoments) -> MatrixMoments:
    """Recomputes the eigenbases, and transforms the second moment into them."""

    def compute_eigenvectors(covariance: jax.Array) -> jax.Array:
        _, eigenvectors = jnp.linalg.eigh(jnp.nan_to_num(covariance / jnp.trace(covariance)))
        return eigenvectors

    def compute_squared_overlap(old_basis: jax.Array, new_basis: jax.Array) -> jax.Array:
        return compute_squared_magnitude(_compute_adjoint(old_basis) @ new_basis)

    eigenbases = jax.tree.map(compute_eigenvectors, moments.covariances)
    squared_overlaps = jax.tree.map(compute_squared_overlap, moments.eigenbases, eigenbases)
    second_moment = _change_basis(moments.second_moment, squared_overlaps)
    return moments._replace(second_moment=second_moment, eigenbases=eigenbases)


def _compute_adjoint(matrix: jax.Array) -> jax.Array:
    return jnp.conj(matrix).T


def _change_basis(matrix: jax.Array, bases: Any) -> jax.Array:
    """Returns `U^H matrix V` for `bases = (U, V)`, in which None stands for the identity."""
    row_basis, column_basis = bases
    if row_basis is not None:
        matrix = _compute_adjoint(row_basis) @ matrix
    if column_basis is not None:
        matrix = matrix @ column_basis
    return matrix


def _is_affine_layer(node: Any) -> bool:
    """Returns whether `node` holds a weight and a bias that can be concatenated."""
    if not isinstance(node, dict) or set(node) != {"weight", "bias"}:
        return False
    return node["weight"].shape[:-1] == node["bias"].shape and node["weight"].dtype == node["bias"].dtype


def _flatten_to_matrices(tree: Any) -> list[jax.Array]:
    """Reshapes each array to a matrix. The bias of a layer becomes the last column of its weight."""
    matrices = []
    for node in jax.tree.leaves(tree, _is_affine_layer):
        array = node
        if _is_affine_layer(node):
            array = jnp.concatenate([node["weight"], node["bias"][..., None]], axis=-1)
        column_count = array.shape[-1] if array.ndim else 1
        matrices.append(array.reshape(-1, column_count))
    return matrices


def _unflatten_matrices(matrices: Sequence[jax.Array], template: Any) -> Any:
    """The inverse of `_flatten_to_matrices`. The result has the structure and shapes of `template`."""
    template_nodes, structure = jax.tree.flatten(template, _is_affine_layer)
    nodes: list[Any] = []
    for template_node, matrix in zip(template_nodes, matrices, strict=True):
        if _is_affine_layer(template_node):
            parts = {"weight": matrix[:, :-1], "bias": matrix[:, -1]}
            nodes.append({name: part.reshape(template_node[name].shape) for name, part in parts.items()})
        else:
            nodes.append(matrix.reshape(template_node.shape))
    return jax.tree.unflatten(structure, nodes)


@custom_vmap
def _reduce_any_over_vmap(predicate: jax.Array) -> jax.Array:
    """Returns `predicate`, or under `vmap` one unbatched value that is true if any element is.

    Given a batched predicate, `lax.cond` would evaluate both of its branches at every step.
    """
    return predicate


_reduce_any_over_vmap.def_vmap(lambda axis_size, is_batched, predicate: (predicate.any(), False))
