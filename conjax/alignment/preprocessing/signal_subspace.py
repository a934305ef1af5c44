"""Separates the directions of a recording that hold signal from those that hold noise.

Every function takes whitened principal components, of shape (time, dim). `interior_rows` is a sample of the
rows that have both a predecessor and a successor in their segment.
"""

import math
from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.numerics.rbf import compute_rbf_features, sample_farthest_points
from conjax.alignment.preprocessing.segments import compute_typical_length, find_valid_start_indices
from conjax.alignment.preprocessing.time_scales import estimate_time_scale
from conjax.regression import compute_explained_variance, least_squares
from conjax.trials import Trials

MAX_SMALL_DIMENSION = 8
"""Up to this many directions are all kept, even those of noise, so that a small affine map has full rank."""

DEFAULT_POPULATION_RANK = 10
"""The number of directions kept where signal fades into noise with no gap, as in a neural population."""

MAX_REGRESSION_SAMPLE_COUNT = 10_000
"""Limits the cost of each regression across time."""

# Successive rows of a smooth series are nearly collinear.
_RIDGE = 1e-9
# The bandwidth of the RBF features that detect a nonlinear dependence, in standard deviations.
_RBF_BANDWIDTH = 0.8

# Detecting a bulk of noise needs this many rows for each direction.
_MIN_ROWS_PER_DIMENSION = 4
# A direction is prominent if its variance, over the mean of the later ones, is this far above the median.
_PROMINENCE_FACTOR = 1.3
# The ratio of successive variances that counts as a gap in the spectrum.
_GAP_RATIO = 2
# Without a gap, the bulk is cut only if it is smoothed noise, which has at least this autocorrelation.
_MIN_BULK_AUTOCORRELATION = 0.25
# The spectrum of noise is flat: the middle component has at least this fraction of the bulk's top variance.
_MIN_MIDDLE_VARIANCE_RATIO = 0.08
# In a weak bulk, the last eighth of the components must also begin above this fraction.
_MIN_TAIL_VARIANCE_RATIO = 0.03
_TAIL_DIVISOR = 8
# A bulk is weak if it has less than this fraction of the total variance.
_WEAK_BULK_FRACTION = 0.01
# The bulk is noise if the past, and this many RBFs of the strong directions, explain less than this.
_BULK_CENTER_COUNT = 40
_MAX_PREDICTABLE_BULK_FRACTION = 0.12

# Persistence is measured over a quarter of the characteristic lag, and at least this many steps.
_PERSISTENCE_LAG_DIVISOR = 4
_MIN_PERSISTENCE_LAG = 4
# No direction's weight falls below this, so that the coordinates stay well conditioned.
_MIN_DIRECTION_WEIGHT = 0.05

# The predictability of a direction is estimated from at least this many rows, with RBFs of the leading ones.
_MIN_PREDICTION_ROW_COUNT = 20
_PREDICTION_RBF_DIMENSION = 3
_PREDICTION_CENTER_COUNT = 24
# The chance level is the Marchenko-Pastur edge times a safety factor, within these limits.
_CHANCE_SAFETY_FACTOR = 1.2
_MIN_CHANCE_LEVEL = 0.05
_MAX_CHANCE_LEVEL = 0.7


class SignalBasis(NamedTuple):
    """Orthonormal directions among whitened components, in descending order of predictable variance.

    Attributes:
        directions: Shape (dim, direction_count).
        variances: The predictable variance along each direction; zero for noise.
        reliabilities: The predictable fraction of each direction's variance.
    """

    directions: np.ndarray
    variances: np.ndarray
    reliabilities: np.ndarray


def count_components_above_noise(
    components: np.ndarray, inputs: np.ndarray, variances: np.ndarray, interior_rows: np.ndarray
) -> int:
    """Counts the leading principal components that stand above a bulk of noise.

    The bulk is the trailing components, which have about equal variances if they are noise.

    Smoothed noise is predictable from one row to the next, but each of its directions only from itself:
    neither from the other directions one row earlier, nor as a nonlinear function of the strong ones.

    Args:
        components: Shape (time, dim).
        inputs: Standardized, of shape (time, input_dim).
        variances: The variance of each component before whitening, in descending order.
        interior_rows: See the module's docstring.

    Returns:
        The count, which is `dim` if there is no bulk of noise.
    """
    dimension = len(variances)
    if dimension <= 2 * MAX_SMALL_DIMENSION or len(interior_rows) < _MIN_ROWS_PER_DIMENSION * dimension:
        return dimension

    tail_sums = np.cumsum(variances[::-1])[::-1]
    tail_counts = np.arange(dimension, 0, -1)
    # The prominence of a component is its variance over the mean variance of it and all later components.
    prominences = variances * tail_counts / tail_sums
    prominences = prominences[: dimension // 2]
    prominent_indices = np.flatnonzero(prominences > _PROMINENCE_FACTOR * np.median(prominences))
    count = 1 + int(prominent_indices.max(initial=0))
    has_gap = variances[count - 1] > _GAP_RATIO * variances[count]
    if not has_gap:
        count = max(count, DEFAULT_POPULATION_RANK)

    bulk = components[interior_rows, count:]
    previous_bulk = components[interior_rows - 1, count:]
    autocorrelation = np.mean(bulk * previous_bulk)
    if autocorrelation < _MIN_BULK_AUTOCORRELATION and not has_gap:
        return dimension
    if variances[max(count, dimension // 2)] < _MIN_MIDDLE_VARIANCE_RATIO * variances[count]:
        return dimension
    # A network's weakest directions can be as unpredictable as noise, but their spectrum decays.
    is_weak = variances[count:].sum() < _WEAK_BULK_FRACTION * variances.sum()
    tail_length = math.ceil(dimension / _TAIL_DIVISOR)
    if is_weak and variances[-tail_length] < _MIN_TAIL_VARIANCE_RATIO * variances[count]:
        return dimension

    innovations = bulk - autocorrelation * previous_bulk
    previous_rows = np.hstack([components, inputs])[interior_rows - 1]
    temporal_fraction = compute_explained_variance(previous_rows, innovations) / np.square(innovations).mean()

    strong = components[interior_rows, :count] * np.sqrt(variances[:count] / variances[:count].sum())
    centers = sample_farthest_points(strong, _BULK_CENTER_COUNT)
    rbf_features = compute_rbf_features(strong, centers, _RBF_BANDWIDTH)
    nonlinear_fraction = compute_explained_variance(rbf_features, bulk)

    if max(temporal_fraction, nonlinear_fraction) < _MAX_PREDICTABLE_BULK_FRACTION:
        return count
    return dimension


def compute_persistence_weighting(segments: Trials, stds: np.ndarray) -> np.ndarray:
    """Computes a matrix that shrinks the directions which only follow the input, and keeps persistent ones.

    Networks that solve the same task agree in their persistent directions, and hardly in the others.

    Args:
        segments: Whitened components, each segment of shape (time, dim).
        stds: The standard deviation of each component before whitening.

    Returns:
        A symmetric matrix of shape (dim, dim), with eigenvalues of at most 1.
    """
    time_scale = estimate_time_scale([segment * stds for segment in segments])
    lag = max(_MIN_PERSISTENCE_LAG, round(time_scale.lag / _PERSISTENCE_LAG_DIVISOR))
    lag = min(lag, compute_typical_length(segments) // 2)

    components = np.concatenate(segments)
    rows = subsample_rows(find_valid_start_indices(segments, lag), MAX_REGRESSION_SAMPLE_COUNT)
    matrix, _ = least_squares(components[rows], components[rows + lag], ridge=_RIDGE)
    persistences, directions = np.linalg.eigh(matrix @ matrix.T)
    weights = np.clip(persistences / persistences[-1], _MIN_DIRECTION_WEIGHT, 1)
    return (directions * np.sqrt(weights)) @ directions.T


def find_signal_basis(
    components: np.ndarray, inputs: np.ndarray, scaling: np.ndarray, interior_rows: np.ndarray
) -> SignalBasis:
    """Finds the directions that adjacent rows and the inputs predict, whatever their variance.

    Args:
        components: Shape (time, dim).
        inputs: Standardized, of shape (time, input_dim).
        scaling: Maps whitened components to the units in which directions are ranked; shape (dim, dim).
        interior_rows: See the module's docstring.

    Returns:
        The signal directions, followed by those of noise if `dim` is at most `MAX_SMALL_DIMENSION`.
    """
    covariance, chance_level = _compute_predicted_covariance(components, inputs, interior_rows)
    predictabilities, directions = np.linalg.eigh(covariance)
    is_signal = predictabilities > chance_level
    if not is_signal.any():  # Keep every direction, so that the verdict can report the data as noise.
        is_signal[:] = True
    corrected = (predictabilities - chance_level / 2) / (1 - chance_level / 2)
    reliabilities = np.clip(corrected, _MIN_DIRECTION_WEIGHT, 1.0)[is_signal]

    signal_directions = directions[:, is_signal]
    loadings = (scaling @ signal_directions) * np.sqrt(reliabilities)
    _, singular_values, rotation = np.linalg.svd(loadings, full_matrices=False)

    noise_directions = directions[:, :0]
    if len(scaling) <= MAX_SMALL_DIMENSION:
        noise_directions = directions[:, ~is_signal]
    padding = (0, noise_directions.shape[1])
    return SignalBasis(
        directions=np.hstack([signal_directions @ rotation.T, noise_directions]),
        variances=np.pad(singular_values**2, padding),
        reliabilities=np.pad(np.square(rotation) @ reliabilities, padding),
    )


def _compute_predicted_covariance(
    components: np.ndarray, inputs: np.ndarray, interior_rows: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns the covariance of the rows' predictions, and the eigenvalue that chance alone would give."""
    dimension = components.shape[1]
    if len(interior_rows) < _MIN_PREDICTION_ROW_COUNT:
        return np.eye(dimension), 0.0

    previous_rows = components[interior_rows - 1]
    next_rows = components[interior_rows + 1]
    # A chaotic map is deterministic but has no linear autocorrelation, so nonlinear features are needed.
    leading = previous_rows[:, :_PREDICTION_RBF_DIMENSION]
    centers = sample_farthest_points(leading, _PREDICTION_CENTER_COUNT)
    rbf_features = compute_rbf_features(leading, centers, _RBF_BANDWIDTH)
    features = np.hstack(
        [previous_rows, next_rows, inputs[interior_rows - 1], inputs[interior_rows], rbf_features]
    )
    matrix, _ = least_squares(features, components[interior_rows], ridge=_RIDGE)
    predictions = features @ matrix.T

    spectrum_edge = (np.sqrt(features.shape[1]) + np.sqrt(dimension)) ** 2 / len(interior_rows)
    chance_level = np.clip(_CHANCE_SAFETY_FACTOR * spectrum_edge, _MIN_CHANCE_LEVEL, _MAX_CHANCE_LEVEL)
    return np.atleast_2d(np.cov(predictions.T)), float(chance_level)
