"""The error of a map in one direction, beside the floor that sampling and noise account for."""

from dataclasses import dataclass

import numpy as np

from conjax.alignment.numerics.arrays import TINY, flatten_to_rows
from conjax.alignment.numerics.neighbors import MATCHED_DIMENSION_COUNT
from conjax.alignment.numerics.residuals import (
    compute_mean_error,
    compute_window_errors,
    subtract_in_quadrature,
)
from conjax.alignment.numerics.transforms import COARSE_INVERSE_TOLERANCE, Transform
from conjax.alignment.scoring.noise_floor import (
    CONFIDENCE_STANDARD_ERRORS,
    TAIL_QUANTILES,
    NoiseFloor,
    estimate_noise_floor,
)
from conjax.alignment.scoring.windows import WindowBatch, WindowedSystem
from conjax.alignment.thresholds import Thresholds
from conjax.regression import least_squares

# A map's gain on the source's noise is measured on this many windows. It is capped, so that a map cannot
# raise its own floor by amplifying noise.
_GAIN_SAMPLE_COUNT = 100
_MAX_NOISE_GAIN = 2
# For paired rows of driven systems, the floor is checked on this many windows if it matters: if it exceeds
# this fraction of the error, or the error is below this many tolerances.
_PREDICTABILITY_SAMPLE_COUNT = 200
_RELEVANT_NOISE_FRACTION = 0.2
_RELEVANT_ERROR_IN_TOLERANCES = 4
# Windows overlap, so the standard error comes from the means of this many contiguous blocks.
_BLOCK_COUNT = 10
# Two linear models are both estimates. Their floor counts as this many standard errors.
_LINEAR_FLOOR_IN_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class DirectionalError:
    """Errors of held-out windows, in units of the target system's standard deviation.

    Attributes:
        error: The mean error of the source's windows, mapped to the target.
        floor: The mean error of a system against another part of itself, due to sampling and noise.
        null: The mean error of Gaussian windows with the target's mean and covariance in space and time.
        median_error: The median error of the source's windows.
        tail_error: Their error at the one of `TAIL_QUANTILES` that most exceeds the floor.
        tail_floor: The floor at that quantile.
        noise: The part of the floor that more data would not lower.
        standard_error: The standard error of `error`.
    """

    error: float
    floor: float
    null: float
    median_error: float
    tail_error: float
    tail_floor: float
    noise: float
    standard_error: float

    def compute_excess(self, thresholds: Thresholds) -> float:
        """Returns the error beyond the floor, in the mean or in the tail, whichever is larger."""
        mean_excess = subtract_in_quadrature(
            self.error - self.standard_error, thresholds.floor_factor * self.floor
        )
        tail_excess = subtract_in_quadrature(self.tail_error, thresholds.tail_floor_factor * self.tail_floor)
        return max(mean_excess, min(thresholds.tail_weight * tail_excess, thresholds.max_tail_score))

    def compute_lower_bound(self, thresholds: Thresholds) -> float:
        """Returns the lowest error beyond the floor that is consistent with the data."""
        lowest_error = min(self.median_error, self.error) - CONFIDENCE_STANDARD_ERRORS * self.standard_error
        return subtract_in_quadrature(lowest_error, thresholds.lower_bound_floor_factor * self.floor)

    def compute_upper_bound(self, thresholds: Thresholds) -> float:
        """Returns the highest such error. Only noise is subtracted: sparse sampling can hide a difference."""
        highest_error = self.error + CONFIDENCE_STANDARD_ERRORS * self.standard_error
        return subtract_in_quadrature(highest_error, thresholds.noise_discount * min(self.noise, self.error))


def score_direction(
    transform: Transform,
    source: WindowedSystem,
    target: WindowedSystem,
    paired_windows: tuple[WindowBatch, WindowBatch] | None = None,
) -> tuple[DirectionalError, np.ndarray]:
    """Maps the source's held-out windows, and measures their distance from the target's behaviour.

    Args:
        transform: Maps the source's scoring coordinates to the target's.
        source: The system whose windows are mapped.
        target: The system that the images are compared with.
        paired_windows: Simultaneous windows of the source and the target, which are then compared directly.

    Returns:
        The statistics, and the residuals of shape (n, point_count, target_dim).
    """
    thresholds = source.system.thresholds
    source_floor = estimate_noise_floor(source)
    target_floor = estimate_noise_floor(target)

    if paired_windows is None:
        windows = source.held_out_windows
        images = windows.apply_transform(transform)
        residuals = target.compute_residuals(images)
    else:
        windows, target_windows = paired_windows
        images = windows.apply_transform(transform)
        residuals = images.points - target_windows.points

    errors = compute_window_errors(residuals)
    if _can_lose_information(transform, source, target):
        round_trips = transform.invert()(images.points, COARSE_INVERSE_TOLERANCE)
        errors = np.maximum(errors, compute_window_errors(round_trips - windows.points))
    mean_error = errors.mean()

    gain = _compute_noise_gain(transform, source_floor)
    if paired_windows is None:
        floor = max(gain * source_floor.corrected_error, target_floor.error)
        noise = max(gain * source_floor.noise, min(target_floor.noise, target_floor.error))
    else:
        noise = min(np.hypot(gain * source_floor.noise, target_floor.noise), mean_error)
        is_noise_relevant = (
            noise > _RELEVANT_NOISE_FRACTION * mean_error
            or mean_error < _RELEVANT_ERROR_IN_TOLERANCES * thresholds.default_tolerance
        )
        # A driven system's noise includes its learned model's errors, which a direct comparison lacks.
        if source.system.is_driven and is_noise_relevant:
            noise = min(noise, _compute_unpredictable_error(residuals, windows.points))
        floor = noise

    tail_errors = np.quantile(errors, TAIL_QUANTILES)
    tail_floors = np.maximum(source_floor.corrected_tail_errors, target_floor.tail_errors)
    tail_index = np.argmax(tail_errors - thresholds.tail_floor_factor * tail_floors)

    standard_error = _compute_block_standard_error(errors[np.argsort(windows.starts)])
    if source.spec.use_linear_model:
        standard_error = np.hypot(standard_error, floor / _LINEAR_FLOOR_IN_STANDARD_ERRORS)

    statistics = DirectionalError(
        error=float(mean_error),
        floor=float(floor),
        null=float(target_floor.null_error),
        median_error=float(np.median(errors)),
        tail_error=float(tail_errors[tail_index]),
        tail_floor=float(tail_floors[tail_index]),
        noise=float(noise),
        standard_error=float(standard_error),
    )
    return statistics, residuals


def _can_lose_information(transform: Transform, source: WindowedSystem, target: WindowedSystem) -> bool:
    """Whether the round trip must be scored too. A model also fits a projection of its own states."""
    if not transform.has_exact_inverse:
        return True
    is_projection = source.system.dimension > target.system.dimension
    return is_projection and source.has_model and not source.system.is_driven


def _compute_noise_gain(transform: Transform, source_floor: NoiseFloor) -> float:
    """Returns the factor by which the map scales the source's residuals."""
    residuals = source_floor.corrected_residuals[:_GAIN_SAMPLE_COUNT]
    mapped_error = compute_mean_error(residuals @ transform.affine_part.matrix.T)
    return min(mapped_error / (compute_mean_error(residuals) + TINY), _MAX_NOISE_GAIN)


def _compute_unpredictable_error(residuals: np.ndarray, states: np.ndarray) -> float:
    """Returns the part of the residuals that could be noise, since the previous point does not predict it."""
    previous_points = np.s_[:_PREDICTABILITY_SAMPLE_COUNT, :-1, :MATCHED_DIMENSION_COUNT]
    features = np.dstack([residuals[previous_points], states[previous_points]])
    targets = residuals[:_PREDICTABILITY_SAMPLE_COUNT, 1:]
    matrix, offset = least_squares(flatten_to_rows(features), flatten_to_rows(targets))
    return compute_mean_error(targets - features @ matrix.T - offset)


def _compute_block_standard_error(errors: np.ndarray) -> float:
    """Returns the standard error of the mean of `errors`, which are in time order."""
    blocks = np.array_split(errors, min(_BLOCK_COUNT, len(errors)))
    block_means = [block.mean() for block in blocks]
    return np.std(block_means) / np.sqrt(max(len(blocks) - 1, 1))
