"""Measures a map H on paired states: its Jacobian, and how well H(z) matches w."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from conjax import states
from conjax.channel_scales import find_active_channels
from conjax.shared_process import compute_unshared_fraction
from conjax.states import StateFn, Tree, use_full_precision

_JACOBIAN_SAMPLE_COUNT = 16
# A trained network has a few saturated units. Their standard deviation is below this fraction of the median.
_SATURATED_RATIO = 0.1
# Principal directions of the states below this fraction of the largest variance get little weight.
_STATE_RELATIVE_FLOOR = 1e-3
# The squared error of an unrelated signal is twice the variance, and no direction counts for more than that.
_MAX_RELATIVE_ERROR = 2


class Diagnostics(NamedTuple):
    """The measurements of a map. The Jacobian is evaluated at 16 states; for an affine map it is the matrix.

    Attributes:
        singular_values: the Jacobian's singular values, largest first; each is the median over the states.
        condition_number: the Jacobian's largest condition number over the states.
        log_det: the least and the greatest log |det| of the Jacobian.
        spread: the standard deviation of H(z), divided by that of w.
        pairing: the mean of |H(z) - w|^2, divided by the variance of w.
        mismatch: the same, with equal weight on each principal direction of w.
        scale: the largest singular value, with each coordinate of z and w in its own standard deviations.
        scaled_condition: the condition number in those same units.
        unshared: the fraction of what is neither periodic nor a trend that the two sides do not share (see
            `conjax.shared_process`), or None if it was not measured.
    """

    singular_values: np.ndarray
    condition_number: float
    log_det: np.ndarray
    spread: float
    pairing: float
    mismatch: float
    scale: float
    scaled_condition: float
    unshared: float | None = None


class CrossPredictionMetrics(NamedTuple):
    """The further measurements that the transitions and decoders of two models allow.

    Attributes:
        commutation: the mean of |H(F(z)) - G(H(z))|^2, divided by the mean of |H(F(z)) - H(z)|^2.
        a_to_b: the mismatch of B's view as decoded from A's states, beyond that of B's own prediction.
        b_to_a: the same for A's view, decoded from B's states.
    """

    commutation: float
    a_to_b: float
    b_to_a: float


def diagnose(h: StateFn, z: Tree, w: Tree) -> Diagnostics:
    """Measures a map on paired states. Call it outside `jit`.

    Args:
        h: the map from A to B, as a function of one state.
        z: (batch, ...) states of A, an array or a pytree.
        w: (batch, ...) states of B at the same times. Keep both in time order, if they have one: only then
            can a common periodic signal be told from a common process.

    Returns:
        The measurements, for `judge`. They are NaN if a state or a Jacobian is not finite.

    Raises:
        ValueError: if there are fewer than 2 states, or if the shapes of H(z) and w differ.
    """
    jacobians, z_rows, mapped_rows, w_rows = probe_map(h, z, w)
    diagnostics = summarize_probe(jacobians, z_rows, mapped_rows, w_rows)
    if not np.isfinite(diagnostics.scale):
        return diagnostics
    unshared = _measure_unshared_fraction(np.asarray(mapped_rows, np.float64), np.asarray(w_rows, np.float64))
    return diagnostics._replace(unshared=unshared)


@use_full_precision
def probe_map(h: StateFn, z: Tree, w: Tree) -> tuple[jax.Array, ...]:
    """Evaluates a map and its Jacobian. This is the part of `diagnose` that can be jitted.

    Args:
        h, z, w: as in `diagnose`.

    Returns:
        The (16, out_dim, dim) Jacobians, and then z, H(z) and w as real (batch, coordinates) arrays.
    """
    z = states.convert_to_floats("z", z)
    w = states.convert_to_floats("w", w)
    batch_size = states.get_batch_size("z", z)
    if batch_size < 2:
        raise ValueError(f"diagnose needs at least 2 states to measure a spread, but z has {batch_size}")
    states.check_leading_axes("w", w, (batch_size,), "(batch,)")
    mapped = jax.vmap(h)(z)
    states.check_same_shapes("h(z) and w", mapped, w)

    sample_indices = np.linspace(0, batch_size - 1, _JACOBIAN_SAMPLE_COUNT, dtype=int)
    sampled_states = jax.tree.map(lambda leaf: leaf[sample_indices], z)
    # If only one of H(z) and w is complex, both must still have the same real coordinates.
    promoted_mapped = jax.tree.map(_promote_to_common_dtype, mapped, w)
    promoted_w = jax.tree.map(_promote_to_common_dtype, w, mapped)
    jacobians = jax.vmap(lambda state: _compute_jacobian(h, state))(sampled_states)
    flatten_batch = jax.vmap(_flatten_to_real_vector)
    return jacobians, flatten_batch(z), flatten_batch(promoted_mapped), flatten_batch(promoted_w)


def summarize_probe(*probe: Any) -> Diagnostics:
    """Computes the `Diagnostics`, except `unshared`, from the four arrays that `probe_map` returns."""
    # In NumPy, since XLA's batched decompositions deadlock on a CPU when several threads run them at once.
    arrays = [np.asarray(array, np.float64) for array in probe]
    jacobians, z, mapped, w = arrays
    if not all(np.isfinite(array).all() for array in arrays):
        return _create_nan_diagnostics(singular_value_count=min(jacobians.shape[1:]))

    z_std = _compute_positive_std(z)
    w_std = _compute_positive_std(w)
    singular_values = np.linalg.svd(jacobians, compute_uv=False)
    scaled_singular_values = np.linalg.svd(jacobians * z_std / w_std[:, None], compute_uv=False)
    error_scales = np.where(_find_active_units(w), w_std, w_std.max())
    scaled_w = w / error_scales
    with np.errstate(all="ignore"):  # A singular Jacobian or a constant w gives inf, which `judge` rejects.
        log_dets = np.log(singular_values).sum(axis=1)
        mismatch = compute_mismatch(
            mapped / error_scales, scaled_w, scaled_w, floor=0, relative_floor=_STATE_RELATIVE_FLOOR
        )
        return Diagnostics(
            singular_values=np.median(singular_values, axis=0),
            condition_number=np.max(singular_values[:, 0] / singular_values[:, -1]),
            log_det=np.array([log_dets.min(), log_dets.max()]),
            spread=np.sqrt(mapped.var(axis=0).sum() / w.var(axis=0).sum()),
            pairing=np.square(mapped - w).mean() / w.var(axis=0).mean(),
            mismatch=mismatch,
            scale=float(np.median(scaled_singular_values[:, 0])),
            scaled_condition=np.max(scaled_singular_values[:, 0] / scaled_singular_values[:, -1]),
        )


def compute_mismatch(
    estimate: np.ndarray, target: np.ndarray, reference: np.ndarray, floor: float, relative_floor: float
) -> float:
    """Computes the squared error over the variance, averaged over the principal directions of a target.

    Args:
        estimate: (batch, dim) estimates of `target`.
        target: (batch, dim) true values.
        reference: the best estimate that can be expected. Its error counts as neither error nor variance.
        floor: directions whose variance is below this get little weight.
        relative_floor: the same, as a fraction of the largest variance.

    Returns:
        0 for an estimate as good as `reference`, 1 for the mean, and at most 2. NaN if a value is not finite.
    """
    if not all(np.isfinite(array).all() for array in (estimate, target, reference)):
        return np.nan
    centered_target = target - target.mean(axis=0)
    _, _, directions = np.linalg.svd(centered_target, full_matrices=False)

    def compute_directional_mean_squares(rows: np.ndarray) -> np.ndarray:
        return np.square(rows @ directions.T).mean(axis=0)

    reference_errors = compute_directional_mean_squares(reference - target)
    variances = np.maximum(compute_directional_mean_squares(centered_target) - reference_errors, 0)
    errors = np.maximum(compute_directional_mean_squares(estimate - target) - reference_errors, 0)
    if not variances.any():
        return 1.0  # Nothing can be estimated, so nothing is matched.
    weights = 1 / (variances + max(floor, relative_floor * variances.max()))
    capped_errors = np.minimum(errors, _MAX_RELATIVE_ERROR * variances)
    return float(weights @ capped_errors / (weights @ variances))


def _measure_unshared_fraction(mapped: np.ndarray, w: np.ndarray) -> float | None:
    is_active = _find_active_units(w)
    if not is_active.any():
        return None
    std = w[:, is_active].std(axis=0)
    # Without models nothing tells sensor noise from a process, so independent noise counts as unshared.
    return compute_unshared_fraction(
        [mapped[:, is_active] / std], [w[:, is_active] / std], ignore_noise=False
    )


def _find_active_units(rows: np.ndarray) -> np.ndarray:
    """Flags the coordinates of (batch, dim) states that are neither nearly constant nor saturated."""
    std = rows.std(axis=0)
    is_saturated = std < _SATURATED_RATIO * np.quantile(std, 0.5, method="lower")
    return find_active_channels(rows[None], is_time_series=False) & ~is_saturated


def _compute_positive_std(rows: np.ndarray) -> np.ndarray:
    """Each coordinate's standard deviation. A constant coordinate gets that of all values, or else 1."""
    varies = np.ptp(rows, axis=0) > 0
    return np.where(varies, rows.std(axis=0), rows.std() or 1)


def _create_nan_diagnostics(singular_value_count: int) -> Diagnostics:
    return Diagnostics(
        singular_values=np.full(singular_value_count, np.nan),
        condition_number=np.nan,
        log_det=np.full(2, np.nan),
        spread=np.nan,
        pairing=np.nan,
        mismatch=np.nan,
        scale=np.nan,
        scaled_condition=np.nan,
    )


def _compute_jacobian(h: StateFn, state: Tree) -> jax.Array:
    """The Jacobian of `h` at one state, between the real coordinates of its argument and of its result."""
    vector, pull_back = jax.vjp(_flatten_to_real_vector, state)
    # The transpose of the flattening is its inverse, up to a complex conjugate.
    unit_vectors = jnp.eye(len(vector), dtype=vector.dtype)
    unit_tangents = jax.tree.map(jnp.conj, jax.vmap(pull_back)(unit_vectors))

    def compute_column(tangent: Tree) -> jax.Array:
        _, column = jax.jvp(lambda x: _flatten_to_real_vector(h(x)), (state,), tangent)
        return column

    return jax.vmap(compute_column, out_axes=1)(unit_tangents)


def _flatten_to_real_vector(state: Tree) -> jax.Array:
    parts = []
    for leaf in jax.tree.leaves(state):
        leaf = states.promote_to_float32(leaf)
        if jnp.iscomplexobj(leaf):
            parts += [leaf.real, leaf.imag]
        else:
            parts.append(leaf)
    return jnp.concatenate([part.ravel() for part in parts])


def _promote_to_common_dtype(array: jax.Array, other: jax.Array) -> jax.Array:
    return array.astype(jnp.promote_types(array.dtype, other.dtype))
