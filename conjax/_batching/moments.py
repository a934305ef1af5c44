"""The reduction of per-state errors to a loss: a masked mean over all shards, divided by a variance."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from conjax.states import compute_squared_magnitude, promote_to_float32

# The layout of one shard's statistics. They form one vector, so that a loss needs one collective operation.
_ERROR_SUM = 0
_ERROR_COUNT = 1
_STATE_COUNT = 2
_SCATTER = 3
_MEAN = slice(4, None)

# A standard deviation of up to this many units in the last place of the mean is rounding error.
_ROUNDING_ULPS = 2
# The factor by which a variance must exceed the value at which its square, in the gradient, underflows.
_UNDERFLOW_MARGIN = 10


@dataclasses.dataclass(frozen=True)
class UniformShardAxis:
    """An `axis_name` whose shards all give a loss the same weight.

    Every shard then has the same cotangent, so the backward pass needs no collective operation.

    Attributes:
        name: the name of the mapped axis.
    """

    name: str


class BatchReduction(NamedTuple):
    """Specifies how per-state errors are reduced to a loss.

    Attributes:
        mask: (batch,) booleans that are true at the valid states, or None if all are valid.
        normalize: whether the mean error is divided by the variance of the target.
        axis_name: the mapped axis that the batch is split over, or None.
    """

    mask: jax.Array | None
    normalize: bool
    axis_name: str | UniformShardAxis | None

    def compute_loss(self, errors: jax.Array, target: Any, error_mask: jax.Array | None = None) -> jax.Array:
        """Computes mean(errors) / var(target) over all shards.

        Args:
            errors: squared errors, with the shape (batch,) unless `error_mask` says otherwise.
            target: the (batch, ...) states whose variance normalizes the loss.
            error_mask: booleans with the shape of `errors` that are true at the valid errors; by default,
                `self.mask`.

        Returns:
            A real scalar. It is 0 if no error is valid, and 1 + mean(errors) if `target` has no variance.

        Raises:
            ValueError: if a variance is needed and `target` holds only one state.
        """
        if error_mask is None:
            error_mask = self.mask
        local_statistics = self._compute_shard_statistics(errors, target, error_mask)
        shards = _gather_shards(local_statistics, self.axis_name)
        mean_error = shards[:, _ERROR_SUM].sum() / jnp.maximum(shards[:, _ERROR_COUNT].sum(), 1)
        if not self.normalize:
            return mean_error

        coordinate_count = sum(leaf[0].size for leaf in jax.tree.leaves(target))
        variance, has_variance = _pool_variance(
            shards[:, _STATE_COUNT], shards[:, _SCATTER], shards[:, _MEAN], coordinate_count
        )
        relative_error = mean_error / jnp.where(has_variance, variance, 1)
        # A map that has collapsed onto a fixed point has neither error nor variance, and must not score 0.
        has_errors = shards[:, _ERROR_COUNT].sum() > 0
        return jnp.where(has_variance, relative_error, has_errors + mean_error)

    def _compute_shard_statistics(
        self, errors: jax.Array, target: Any, error_mask: jax.Array | None
    ) -> jax.Array:
        """Returns this shard's vector of statistics. Without `normalize`, it ends after the state count."""
        batch_size = len(jax.tree.leaves(target)[0])
        if self.normalize and self.axis_name is None and batch_size < 2:
            raise ValueError(
                f"normalize=True needs at least 2 states to estimate a variance, not {batch_size}; "
                "pass a larger batch or normalize=False"
            )
        error_sum = errors.sum(where=error_mask)
        error_count = errors.size if error_mask is None else error_mask.sum()
        valid_count = batch_size if self.mask is None else self.mask.sum()
        state_count = jnp.asarray(valid_count, error_sum.dtype)
        statistics = [jnp.stack([error_sum, jnp.asarray(error_count, error_sum.dtype), state_count])]
        if self.normalize:
            statistics.append(_compute_scatter_and_mean(target, self.mask, state_count))
        return jnp.concatenate(statistics)


def _compute_scatter_and_mean(batch: Any, mask: jax.Array | None, state_count: jax.Array) -> jax.Array:
    """Returns one vector: the sum of squared distances from the mean, then the mean's real coordinates."""

    def zero_masked(columns: jax.Array) -> jax.Array:
        if mask is None:
            return columns
        return jnp.where(jnp.broadcast_to(mask, columns.shape), columns, 0)

    scatter = jnp.zeros(())
    mean_parts = []
    for leaf in jax.tree.leaves(batch):
        columns = promote_to_float32(jnp.moveaxis(leaf, 0, -1))
        # With one of the states as the origin, the scatter of a constant batch is exactly zero.
        origin = jax.lax.stop_gradient(columns[..., :1])
        offset_sum = zero_masked(columns - origin).sum(axis=-1, keepdims=True)
        mean = origin + offset_sum / jnp.maximum(state_count, 1)
        scatter += compute_squared_magnitude(zero_masked(columns - mean)).sum()
        if jnp.iscomplexobj(mean):
            mean_parts.extend([mean.real, mean.imag])
        else:
            mean_parts.append(mean)
    return jnp.concatenate([jnp.ravel(part) for part in (scatter, *mean_parts)])


def _pool_variance(
    state_counts: jax.Array, scatters: jax.Array, means: jax.Array, coordinate_count: int
) -> tuple[jax.Array, jax.Array]:
    """Combines the statistics of the shards by the law of total variance.

    Args:
        state_counts: (shards,) numbers of valid states.
        scatters: (shards,) sums of squared distances from each shard's mean.
        means: (shards, real_coordinates).
        coordinate_count: the number of real or complex coordinates of a state.

    Returns:
        The variance, averaged over coordinates, and whether it can be distinguished from rounding error.
    """
    shard_weights = state_counts[:, None] / jnp.maximum(state_counts.sum(), 1)
    mean = (shard_weights * means).sum(axis=0, keepdims=True)
    variance_within_shards = scatters.sum() / jnp.maximum(state_counts.sum(), 1)
    variance_between_shards = (shard_weights * jnp.square(means - mean)).sum()
    total_variance = variance_within_shards + variance_between_shards

    float_info = jnp.finfo(total_variance.dtype)
    rounding_floor = jnp.square(_ROUNDING_ULPS * float_info.eps * mean).sum()
    underflow_floor = _UNDERFLOW_MARGIN * coordinate_count * float_info.tiny**0.5
    variance = total_variance / coordinate_count
    # The negated comparison is true for NaN, so that a NaN variance propagates to the loss.
    has_variance = ~(total_variance <= jnp.maximum(rounding_floor, underflow_floor))
    return variance, has_variance


def _gather_shards(vector: jax.Array, axis_name: str | UniformShardAxis | None) -> jax.Array:
    """Returns a (shards, size) array of every shard's (size,) vector.

    It is computed by `psum`, because XLA merges several all-reduce operations but not several all-gathers.
    """
    if axis_name is None:
        return vector[None]
    name = axis_name.name if isinstance(axis_name, UniformShardAxis) else axis_name
    shard_count = jax.lax.axis_size(name)
    is_local_row = jnp.arange(shard_count)[:, None] == jax.lax.axis_index(name)
    local_rows = jnp.where(is_local_row, vector[None], 0)
    if not isinstance(axis_name, UniformShardAxis):
        return jax.lax.psum(local_rows, name)
    # The second summand has the value 0, and the gradient that `psum` has when all cotangents are equal.
    constant_rows = jax.lax.stop_gradient(local_rows)
    return jax.lax.psum(constant_rows, name) + shard_count * (local_rows - constant_rows)
