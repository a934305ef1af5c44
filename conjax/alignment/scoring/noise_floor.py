"""The error that remains when a system is compared with itself."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjax.alignment.dynamics.linear_model import LinearModel
from conjax.alignment.numerics.arrays import EPSILON
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.neighbors import project_windows
from conjax.alignment.numerics.residuals import (
    compute_mean_error,
    compute_point_errors,
    compute_window_errors,
)
from conjax.alignment.scoring.window_spec import MIN_SMOOTH_LAG
from conjax.alignment.scoring.windows import WindowedSystem

TAIL_QUANTILES = (0.9, 0.95, 0.98)
"""The upper quantiles of the window errors that are compared with those of the floor."""

CONFIDENCE_STANDARD_ERRORS = 2
"""The half-width of a 95% interval, in standard errors."""

# The null error comes from this many surrogate windows, with the moments of this many training windows.
_SURROGATE_COUNT = 100
_MOMENT_SAMPLE_COUNT = 1000
# With this ridge, a projection is the mean of the neighbours.
_AVERAGING_RIDGE = 1e3
# Averaging also raises the error on clean data, by being coarse. A ratio of errors from this value upward
# indicates that case, so the correction for noise then has a lower cap.
_CLEAN_DATA_ERROR_RATIO = 4
_MAX_NOISY_CORRECTION = 2.5
_MAX_CLEAN_CORRECTION = 1.5
# Long held-out windows are tested in this many contiguous groups. A group with no more reference windows
# than this gets a residual that ends the test of longer horizons.
_OVERLAP_GROUP_COUNT = 5
_MIN_REFERENCE_COUNT = 10
_UNTESTABLE_RESIDUAL = 1.0
# This fraction of the data multiplies the squared sampling error by at least this factor.
_REDUCED_DATA_FRACTION = 0.25
_REDUCED_DATA_ERROR_FACTOR = 3
# A model's errors add to a true difference, whereas sparse windows can conceal one. At least this fraction
# of a model's squared error therefore counts as noise.
_MIN_MODEL_NOISE_FRACTION = 0.4


@dataclass(frozen=True)
class NoiseFloor:
    """The errors of a system's held-out windows against its own training data or model.

    Attributes:
        residuals: Shape (n, point_count, dim).
        corrected_residuals: The same, enlarged by the noise that interpolation between noisy neighbours
            absorbs. These would remain against a noise-free copy of the system.
        noise: The part of the mean corrected error that is due to noise, and not to sparse sampling.
        null_error: The mean error of Gaussian windows with the system's own mean and covariance.
        mean_displacement: The mean of the largest distance that a state moves within a window.
    """

    residuals: np.ndarray
    corrected_residuals: np.ndarray
    noise: float = 0.0
    null_error: float = 0.0
    mean_displacement: float = 0.0

    @cached_property
    def error(self) -> float:
        """The floor itself: the mean error of `residuals`."""
        return compute_mean_error(self.residuals)

    @cached_property
    def corrected_error(self) -> float:
        """The mean error of `corrected_residuals`."""
        return compute_mean_error(self.corrected_residuals)

    @cached_property
    def tail_errors(self) -> np.ndarray:
        """The `TAIL_QUANTILES` of the window errors of `residuals`."""
        return np.quantile(compute_window_errors(self.residuals), TAIL_QUANTILES)

    @cached_property
    def corrected_tail_errors(self) -> np.ndarray:
        """The `TAIL_QUANTILES` of the window errors of `corrected_residuals`."""
        return np.quantile(compute_window_errors(self.corrected_residuals), TAIL_QUANTILES)


@memoize_on_instance
def estimate_noise_floor(windowed: WindowedSystem) -> NoiseFloor:
    """Compares a system's held-out windows with its own behaviour.

    Args:
        windowed: The system.

    Returns:
        The floor. At a longer horizon, only its `residuals` are measured.
    """
    rng = np.random.default_rng(windowed.seed)
    residuals = _compute_self_residuals(windowed, rng)
    if windowed.base is not None:
        return NoiseFloor(residuals, corrected_residuals=residuals)

    corrected_residuals = residuals
    if windowed.has_reference_windows:
        corrected_residuals = residuals * _estimate_noise_correction(windowed)
    corrected_error = compute_mean_error(corrected_residuals)
    irreducible_error = _estimate_irreducible_fraction(windowed, residuals) * corrected_error
    noise = min(corrected_error, max(_estimate_white_noise(windowed), irreducible_error))

    training_points = windowed.cut_windows(windowed.starts.training[:_MOMENT_SAMPLE_COUNT]).points
    displacements = compute_point_errors(training_points - training_points[:, :1])
    return NoiseFloor(
        residuals=residuals,
        corrected_residuals=corrected_residuals,
        noise=noise,
        null_error=_compute_null_error(windowed, training_points, rng),
        mean_displacement=float(displacements.max(axis=1).mean()),
    )


def _compute_self_residuals(windowed: WindowedSystem, rng: np.random.Generator) -> np.ndarray:
    thresholds = windowed.system.thresholds
    held_out = windowed.held_out_windows
    perturbation_stds = thresholds.initial_state_perturbation * windowed.states.std(axis=0)
    perturbation = perturbation_stds * rng.normal(size=held_out.points.shape)

    if windowed.spec.use_linear_model:
        return _compute_jackknife_residuals(windowed)
    if (
        windowed.base is not None
        and windowed.has_reference_windows
        and windowed.base.coverage_error < thresholds.sparse_window_floor
    ):
        return _compute_residuals_without_overlap(windowed, perturbation)
    return windowed.compute_residuals(held_out, perturbation)


def _compute_jackknife_residuals(windowed: WindowedSystem) -> np.ndarray:
    """Returns residuals the size of a linear model's confidence interval, from each replica in turn."""
    assert windowed.system.linear_fit is not None
    replicas = windowed.system.linear_fit.replicas
    held_out = windowed.held_out_windows
    deviations = np.zeros_like(held_out.points)
    for index, weights in enumerate(replicas[: len(held_out)]):
        subset = slice(index, None, len(replicas))
        model = windowed.wrap_linear_model(LinearModel(weights, replicas=weights[None]))
        deviations[subset] = windowed.simulate_windows(held_out[subset], model) - held_out.points[subset]
    return CONFIDENCE_STANDARD_ERRORS * np.sqrt(len(replicas) - 1) * deviations


def _compute_residuals_without_overlap(windowed: WindowedSystem, perturbation: np.ndarray) -> np.ndarray:
    """Reconstructs long windows only from training windows that they do not overlap.

    Overlapping windows share their chaotic divergence and their process noise, as no other recording does.
    """
    system = windowed.system
    span = windowed.spec.span
    held_out = windowed.held_out_windows
    training = windowed.training_windows

    is_in_other_segment = np.zeros(len(training), bool)
    if system.has_many_segments:
        training_segments = training.starts - system.rows_before[training.starts]
        held_out_segments = held_out.starts - system.rows_before[held_out.starts]
        is_in_other_segment = ~np.isin(training_segments, held_out_segments)

    reconstructions = held_out.points.copy()
    is_untestable = np.zeros(len(held_out), bool)
    for group in np.array_split(np.argsort(held_out.starts), _OVERLAP_GROUP_COUNT):
        first_start = held_out.starts[group[0]]
        last_start = held_out.starts[group[-1]]
        is_earlier = training.starts < first_start - min(span, system.rows_before[first_start])
        is_later = training.starts > last_start + min(span, system.rows_after[last_start])
        is_usable = is_earlier | is_later | is_in_other_segment
        if is_usable.sum() > _MIN_REFERENCE_COUNT:
            reconstructions[group] = project_windows(held_out.points[group], training.points[is_usable])
        else:
            is_untestable[group] = True

    residuals = windowed.compute_residuals(held_out, perturbation, reconstructions)
    return np.where(is_untestable[:, None, None], _UNTESTABLE_RESIDUAL, residuals)


def _estimate_noise_correction(windowed: WindowedSystem) -> float:
    """Returns the error of averaging the neighbours, which absorbs no noise, over that of interpolation."""
    points = windowed.held_out_windows.points
    averages = project_windows(points, windowed.training_windows.points, ridge=_AVERAGING_RIDGE)
    interpolation_error = compute_mean_error(windowed.reference_residuals)
    ratio = compute_mean_error(points - averages) / (interpolation_error + EPSILON)
    max_correction = _MAX_NOISY_CORRECTION if ratio < _CLEAN_DATA_ERROR_RATIO else _MAX_CLEAN_CORRECTION
    return np.clip(ratio, 1.0, max_correction)


def _estimate_white_noise(windowed: WindowedSystem) -> float:
    """Returns the standard deviation of the white noise that remains after smoothing."""
    if not windowed.has_reference_windows or windowed.system.characteristic_lag < MIN_SMOOTH_LAG:
        return 0.0
    # A Gaussian filter of width w divides the variance of white noise by 2 sqrt(pi) w.
    variance_reduction = max(1, 2 * np.sqrt(np.pi) * windowed.spec.smoothing_width)
    return np.sqrt(windowed.system.noise_fraction / variance_reduction)


def _estimate_irreducible_fraction(windowed: WindowedSystem, residuals: np.ndarray) -> float:
    """Returns the fraction of the error that is noise: less data raises the sampling error, but not that."""
    system = windowed.system
    held_out = windowed.held_out_windows
    if windowed.spec.use_linear_model:
        return 0.0

    if windowed.has_reference_windows:
        training = windowed.training_windows
        is_kept = training.starts <= np.quantile(training.starts, _REDUCED_DATA_FRACTION)
        reduced_predictions = project_windows(held_out.points, training.points[is_kept])
        residuals = windowed.reference_residuals
        min_fraction = 0.0
    elif system.step is not None or system.is_linear or windowed.spec.use_small_model:
        return 1.0
    else:
        reduced_model = windowed.learn_model(data_fraction=_REDUCED_DATA_FRACTION)
        reduced_predictions = windowed.simulate_windows(held_out, reduced_model)
        min_fraction = _MIN_MODEL_NOISE_FRACTION

    reduced_error = np.median(compute_window_errors(held_out.points - reduced_predictions))
    ratio = reduced_error / (np.median(compute_window_errors(residuals)) + EPSILON)
    # Solves ratio^2 = fraction + factor * (1 - fraction) for the fraction of the squared error.
    squared_fraction = (_REDUCED_DATA_ERROR_FACTOR - ratio**2) / (_REDUCED_DATA_ERROR_FACTOR - 1)
    return float(np.sqrt(np.clip(squared_fraction, min_fraction, 1)))


def _compute_null_error(
    windowed: WindowedSystem, training_points: np.ndarray, rng: np.random.Generator
) -> float:
    """Scores Gaussian combinations of centred windows, which have their covariance and no other structure."""
    held_out = windowed.held_out_windows[:_SURROGATE_COUNT]
    mixing = rng.normal(size=(len(held_out), len(training_points))) / np.sqrt(len(training_points))
    mean_window = training_points.mean(axis=0)
    surrogates = mean_window + np.tensordot(mixing, training_points - mean_window, axes=1)
    return compute_mean_error(windowed.compute_residuals(replace(held_out, points=surrogates)))
