"""Reduces a recording's channels to a few whitened coordinates, with the signal first."""

from dataclasses import dataclass

import numpy as np

from conjax.alignment.numerics.arrays import EPSILON, MIN_SCALE, standardize_columns, subsample_rows
from conjax.alignment.numerics.transforms import AffineTransform
from conjax.alignment.preprocessing.segments import compute_end_indices, find_valid_start_indices
from conjax.alignment.preprocessing.signal_subspace import (
    MAX_REGRESSION_SAMPLE_COUNT,
    MAX_SMALL_DIMENSION,
    compute_persistence_weighting,
    count_components_above_noise,
    find_signal_basis,
)
from conjax.trials import Trials

# Limits on the number of coordinates, for cost and against overfitting.
_MAX_RANK = 128
_MIN_ROWS_PER_COMPONENT = 20
# Among many directions, the last ones that together hold this fraction of the variance are discarded.
_NEGLIGIBLE_VARIANCE_FRACTION = 1e-5
# A recording is noisy if more than this fraction of its variance is discarded.
_NOISY_VARIANCE_FRACTION = 0.3
# Keeps the weight of a noise direction positive, so that the weighting is invertible.
_MIN_WEIGHT_FRACTION = 1e-10
# Among many channels, none is divided by less than this quantile of their standard deviations.
_AUTONOMOUS_SCALE_QUANTILE = 0.5
_DRIVEN_SCALE_QUANTILE = 0.9
# A driven system with more components than this counts as a network.
_MAX_NON_NETWORK_RANK = 12
# A network's components are weighted by persistence if they hold this fraction of the variance.
_MIN_STRONG_VARIANCE_FRACTION = 0.003


@dataclass(frozen=True)
class Reduction:
    """Whitened coordinates, in descending order of the signal variance that they explain.

    Attributes:
        encoder: Maps channels to coordinates, and back.
        variances: The variance of the standardized channels that each coordinate explains; zero for noise.
        reliabilities: The fraction of each coordinate's variance that adjacent rows predict.
        discarded_variance_fraction: The fraction of the channels' variance that the coordinates omit.
        to_principal_components: For a driven network, maps the coordinates to its principal components.
    """

    encoder: AffineTransform
    variances: np.ndarray
    reliabilities: np.ndarray
    discarded_variance_fraction: float
    to_principal_components: AffineTransform | None

    @property
    def signal_rank(self) -> int:
        """The number of coordinates that hold signal."""
        return int(np.count_nonzero(self.variances))

    @property
    def is_noisy(self) -> bool:
        """Whether much of the variance was discarded as noise."""
        return self.discarded_variance_fraction > _NOISY_VARIANCE_FRACTION

    @property
    def is_network(self) -> bool:
        """Whether the system is driven and has many dimensions."""
        return self.to_principal_components is not None

    def compute_metric_weights(self, whitened_dimension_count: int) -> np.ndarray:
        """Computes the scale of each coordinate in the metric in which errors are measured.

        Args:
            whitened_dimension_count: This many leading coordinates get about equal weights, so that a shear
                of the channels has no effect. The rest share the last one's weight in proportion to their
                variance, since weak directions would otherwise dominate the distances.

        Returns:
            Weights of shape (dim,), whose squares sum to one.
        """
        tail_variances = np.cumsum(self.variances[::-1])[::-1]
        last_whitened_index = min(whitened_dimension_count, self.signal_rank) - 1
        tail_indices = np.minimum(np.arange(len(tail_variances)), last_whitened_index)
        fractions = self.reliabilities * self.variances / tail_variances[tail_indices]
        fractions = np.maximum(fractions, _MIN_WEIGHT_FRACTION)
        return np.sqrt(fractions / fractions.sum())


def find_varying_channels(rows: np.ndarray) -> np.ndarray:
    """Returns a mask of the columns of (time, channels) rows that vary by more than rounding error."""
    maxima = np.nanmax(rows, axis=0)
    minima = np.nanmin(rows, axis=0)
    return maxima - minima > EPSILON * np.maximum(abs(maxima), abs(minima)) + MIN_SCALE


def reduce_channels(segments: Trials, inputs: np.ndarray, name: str, rank: int | None) -> Reduction:
    """Finds the whitened coordinates in which a system is compared.

    Args:
        segments: Gap-free series, each of shape (time, channels).
        inputs: The inputs of all segments, concatenated, of shape (row_count, input_dim).
        name: The name of the system, for error messages.
        rank: The number of leading signal directions to keep, or None for all that stand above the noise.

    Returns:
        The coordinates and their statistics.

    Raises:
        ValueError: If every channel is constant.
    """
    rows = np.concatenate(segments)
    is_varying = find_varying_channels(rows)
    if not is_varying.any():
        raise ValueError(f"{name} is constant: there are no dynamics to align")
    is_driven = inputs.size > 0
    channel_means = rows.mean(axis=0)
    channel_stds = rows.std(axis=0)
    channel_scales = _choose_channel_scales(channel_stds, is_varying, is_driven)
    rows -= channel_means
    rows /= channel_scales

    axes, stds = _compute_principal_axes(rows)
    components = rows @ (axes / stds)
    standardized_inputs = standardize_columns(inputs)
    interior_rows = subsample_rows(1 + find_valid_start_indices(segments, 2), MAX_REGRESSION_SAMPLE_COUNT)
    count = count_components_above_noise(components, standardized_inputs, stds**2, interior_rows)
    count = max(rank or 0, count)
    axes = axes[:, :count]
    stds = stds[:count]

    scaling = np.diag(stds)
    is_network = is_driven and count > _MAX_NON_NETWORK_RANK
    if is_network:
        # Weak components are excluded, or they would be amplified to cancel the response to the input.
        strong_count = int(np.sum(stds**2 > _MIN_STRONG_VARIANCE_FRACTION * np.sum(stds**2)))
        strong_stds = stds[:strong_count]
        strong_segments = np.split(components[:, :strong_count], compute_end_indices(segments)[:-1])
        weighting = compute_persistence_weighting(strong_segments, strong_stds)
        scaling[:strong_count, :strong_count] = strong_stds[:, None] * weighting

    basis = find_signal_basis(components[:, :count], standardized_inputs, scaling, interior_rows)
    if rank is None:
        rank = _choose_rank(basis.variances)
    directions = basis.directions[:, :rank]

    matrix = (axes / stds @ directions).T / channel_scales
    inverse_matrix = np.where(is_varying, channel_scales, 0.0)[:, None] * (axes * stds @ directions)
    retained_fraction = float(np.square(inverse_matrix).sum() / np.square(channel_stds).sum())

    to_principal_components = None
    if is_network:
        _, principal_stds, rotation = np.linalg.svd(stds[:, None] * directions, full_matrices=False)
        principal_matrix = principal_stds[:, None] * rotation / np.linalg.norm(principal_stds)
        to_principal_components = AffineTransform.from_matrix(principal_matrix)

    return Reduction(
        encoder=AffineTransform(matrix, -matrix @ channel_means, inverse_matrix, channel_means),
        variances=basis.variances[:rank],
        reliabilities=basis.reliabilities[:rank],
        discarded_variance_fraction=max(0.0, 1 - retained_fraction),
        to_principal_components=to_principal_components,
    )


def _choose_channel_scales(stds: np.ndarray, is_varying: np.ndarray, is_driven: bool) -> np.ndarray:
    """Returns the divisor of each channel, which is infinite for a constant one.

    Channels are standardized so that their units have no effect. Among many channels, however, that would
    only amplify the noise of nearly silent ones. In a driven network, those merely follow the input.
    """
    min_scale = 0.0
    if is_varying.sum() > MAX_SMALL_DIMENSION:
        quantile = _DRIVEN_SCALE_QUANTILE if is_driven else _AUTONOMOUS_SCALE_QUANTILE
        min_scale = np.quantile(stds[is_varying], quantile)
    return np.where(is_varying, np.maximum(stds, min_scale), np.inf)


def _compute_principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the leading (channels, count) axes of centred rows, and the standard deviation along each."""
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    max_count = min(_MAX_RANK, max(MAX_SMALL_DIMENSION, len(rows) // _MIN_ROWS_PER_COMPONENT))
    indices = np.flatnonzero(variances > EPSILON * variances[-1])[::-1][:max_count]
    return axes[:, indices], np.sqrt(variances[indices])


def _choose_rank(variances: np.ndarray) -> int:
    if len(variances) <= 2 * MAX_SMALL_DIMENSION:
        return len(variances)
    required_variance = (1 - _NEGLIGIBLE_VARIANCE_FRACTION) * variances.sum()
    return max(MAX_SMALL_DIMENSION, int(np.searchsorted(np.cumsum(variances), required_variance)) + 1)
