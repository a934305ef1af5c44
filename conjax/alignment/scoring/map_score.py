"""The score of a map: its error beyond the floor, in the worse direction and at the worst horizon."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from conjax.alignment.numerics.residuals import compute_mean_error, subtract_in_quadrature
from conjax.alignment.numerics.transforms import Transform
from conjax.alignment.scoring.directional_error import DirectionalError, score_direction
from conjax.alignment.scoring.noise_floor import CONFIDENCE_STANDARD_ERRORS, estimate_noise_floor
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.window_spec import WINDOW_POINT_COUNT
from conjax.alignment.scoring.windows import WindowedSystem
from conjax.alignment.thresholds import Thresholds

# Below this fraction of the tolerance, a more flexible map has nothing to gain.
_SUFFICIENT_TOLERANCE_FRACTION = 0.8
# The sensitivity divides the score, so it has a lower limit.
_MIN_SENSITIVITY = 0.05
# Driven systems' windows are shorter by design, which this factor on their sensitivity offsets.
_DRIVEN_SENSITIVITY_FACTOR = 2
# The number of windows behind a quick estimate of the error.
_ESTIMATE_WINDOW_COUNT = 40

# The longest horizon, as a fraction of a typical segment. With few segments it must leave room for several
# windows in each.
_MAX_FRACTION_OF_MANY_SEGMENTS = 0.85
_MAX_FRACTION_OF_FEW_SEGMENTS = 0.6
# Limits the cost of simulating a long window.
_MAX_MODEL_STEP_COUNT = 1500
# Each horizon is twice the previous one. The last may be shorter, down to this ratio.
_MIN_HORIZON_RATIO = 1.25
# Windows shorter than this many steps get twice the usual number of points, so that few rows are skipped.
_DENSE_WINDOW_STEP_COUNT = 4 * WINDOW_POINT_COUNT
# A horizon is tested only with this many windows, and with a floor that is testable or has not grown by
# more than this factor.
_MIN_WINDOW_COUNT = 10
_MAX_FLOOR_GROWTH = 1.5


@dataclass(frozen=True)
class HorizonScore:
    """A map's worse direction on windows that last `duration` steps of a, and its error beyond the floor."""

    duration: float
    worst_direction: DirectionalError
    excess: float


@dataclass(frozen=True)
class MapScore:
    """A map between the scoring coordinates of two systems, and its errors on held-out windows.

    Attributes:
        transform: The map from a to b.
        directions: The errors from a to b and from b to a, at the first horizon.
        forward_residuals: The residuals from a to b, of shape (n, point_count, b_dim).
        sensitivity: From 0 to 1, the fraction of a difference in dynamics that these windows would show.
        thresholds: The thresholds by which the errors are combined.
        long_horizon_scores: The same test on longer windows, once `score_long_horizons` has run.
    """

    transform: Transform
    directions: tuple[DirectionalError, DirectionalError]
    forward_residuals: np.ndarray
    sensitivity: float
    thresholds: Thresholds
    long_horizon_scores: tuple[HorizonScore, ...] = ()

    @property
    def error(self) -> float:
        """The mean error of the worse direction, at the first horizon."""
        return max(direction.error for direction in self.directions)

    @property
    def first_median_error(self) -> float:
        """The median error of the worse direction, at the first horizon."""
        return max(direction.median_error for direction in self.directions)

    @property
    def median_error(self) -> float:
        """The largest median error of any direction and horizon."""
        long_errors = [horizon.worst_direction.median_error for horizon in self.long_horizon_scores]
        return max([self.first_median_error, *long_errors])

    @property
    def excess(self) -> float:
        """The largest error beyond the floor of any direction and horizon."""
        first_excess = max(direction.compute_excess(self.thresholds) for direction in self.directions)
        long_excesses = [horizon.excess for horizon in self.long_horizon_scores]
        return max([first_excess / self.sensitivity, *long_excesses])

    @property
    def is_sufficient(self) -> bool:
        """Whether the excess is so low that a more flexible map has nothing to gain."""
        return self.excess <= _SUFFICIENT_TOLERANCE_FRACTION * self.thresholds.default_tolerance

    @property
    def lower_bound(self) -> float:
        """The lower end of the score's interval, which allows for a somewhat better map."""
        bounds = [direction.compute_lower_bound(self.thresholds) for direction in self.directions]
        # Longer windows amplify this map's own imprecision, which is no evidence against a better map.
        imprecision = self.thresholds.error_amplification * self.first_median_error
        for horizon in self.long_horizon_scores:
            bound = horizon.worst_direction.compute_lower_bound(self.thresholds)
            bounds.append(subtract_in_quadrature(bound, imprecision))
        return max(0.0, max(bounds) - self.thresholds.approximation_margin)

    @property
    def upper_bound(self) -> float:
        """The upper end of the score's interval, which allows for what sparse data could hide."""
        first_bound = max(direction.compute_upper_bound(self.thresholds) for direction in self.directions)
        first_bound /= self.sensitivity
        if not self.transform.has_exact_inverse:
            first_bound *= self.thresholds.kernel_penalty

        bounds = [first_bound, self.thresholds.floor_factor * self.excess]
        for horizon in self.long_horizon_scores:
            if horizon.excess > first_bound / 2:
                direction = horizon.worst_direction
                highest_error = direction.error + CONFIDENCE_STANDARD_ERRORS * direction.standard_error
                bounds.append(subtract_in_quadrature(highest_error, direction.floor))
        return max(bounds)

    @property
    def value(self) -> float:
        """The score. It is at least half the upper bound, so that a lack of evidence is not a match."""
        return max(self.excess, self.upper_bound / 2)

    @property
    def is_within_default_tolerance(self) -> bool:
        """Whether the score passes the tolerance that guides the search."""
        return self.value <= self.thresholds.default_tolerance


def score_map(pair: SystemPair, transform: Transform) -> MapScore:
    """Scores a map in both directions, at the first horizon.

    Args:
        pair: The two systems.
        transform: Maps the scoring coordinates of `pair.a` to those of `pair.b`.

    Returns:
        The score, with no long horizons.
    """
    a, b = pair.windowed_systems
    if pair.paired_windows is None:
        forward, forward_residuals = score_direction(transform, a, b)
        backward, _ = score_direction(transform.invert(), b, a)
        displacement = min(estimate_noise_floor(windowed).mean_displacement for windowed in (a, b))
        sensitivity = displacement / pair.thresholds.reference_displacement
    else:
        windows_a, windows_b = pair.paired_windows
        forward, forward_residuals = score_direction(transform, a, b, (windows_a, windows_b))
        backward, _ = score_direction(transform.invert(), b, a, (windows_b, windows_a))
        sensitivity = 1.0

    if pair.is_driven:
        sensitivity *= _DRIVEN_SENSITIVITY_FACTOR
    sensitivity = float(np.clip(sensitivity, _MIN_SENSITIVITY, 1))
    return MapScore(transform, (forward, backward), forward_residuals, sensitivity, pair.thresholds)


def estimate_map_error(pair: SystemPair, transform: Transform) -> float:
    """Returns an estimate of `score_map(pair, transform).error` from a few windows."""
    a, b = pair.windowed_systems
    windows_a, windows_b = pair.paired_windows or (a.held_out_windows, b.held_out_windows)
    windows_a = windows_a[:_ESTIMATE_WINDOW_COUNT]
    windows_b = windows_b[:_ESTIMATE_WINDOW_COUNT]
    images_in_b = windows_a.apply_transform(transform)
    images_in_a = windows_b.apply_transform(transform.invert())

    if pair.paired_windows is None:
        forward_residuals = b.compute_residuals(images_in_b)
        backward_residuals = a.compute_residuals(images_in_a)
    else:
        forward_residuals = images_in_b.points - windows_b.points
        backward_residuals = images_in_a.points - windows_a.points
    return max(compute_mean_error(forward_residuals), compute_mean_error(backward_residuals))


def score_long_horizons(pair: SystemPair, score: MapScore) -> MapScore:
    """Tests a scored map on windows of doubling length.

    Over a single cycle, decay resembles growth, and weak chaos resembles a cycle. Paired rows already test
    whole trajectories, so they get no further horizon.

    Args:
        pair: The two systems.
        score: The result of `score_map` on `pair`.

    Returns:
        `score` with its `long_horizon_scores`.
    """
    if pair.paired_windows is not None:
        return replace(score, long_horizon_scores=())

    def compute_excess(direction: DirectionalError) -> float:
        floor = pair.thresholds.long_horizon_floor_factor * direction.floor
        return subtract_in_quadrature(direction.median_error - direction.standard_error, floor)

    horizon_scores = []
    for a, b in _iterate_longer_windows(pair):
        forward, _ = score_direction(score.transform, a, b)
        backward, _ = score_direction(score.transform.invert(), b, a)
        worst = max(forward, backward, key=lambda direction: (compute_excess(direction), direction.error))
        horizon_scores.append(HorizonScore(a.duration, worst, compute_excess(worst)))
    return replace(score, long_horizon_scores=tuple(horizon_scores))


def _iterate_longer_windows(pair: SystemPair) -> Iterator[tuple[WindowedSystem, WindowedSystem]]:
    """Yields longer windows for as long as the segments allow them and each system predicts itself."""
    a, b = pair.windowed_systems
    coarse_step = max(1.0, 1 / pair.steps_ratio)
    max_duration = _compute_max_duration(pair)
    max_floor = max(pair.thresholds.max_testable_floor, _MAX_FLOOR_GROWTH * pair.floor)

    duration = a.duration
    while _MIN_HORIZON_RATIO * duration <= max_duration:
        duration = min(2 * duration, max_duration)
        step_count = int(duration / coarse_step)
        point_count = WINDOW_POINT_COUNT
        if step_count < _DENSE_WINDOW_STEP_COUNT:
            point_count = min(step_count + 1, 2 * WINDOW_POINT_COUNT)
        lag = coarse_step * (step_count // (point_count - 1))

        longer_a = a.lengthen_windows(point_count, lag)
        longer_b = b.lengthen_windows(point_count, lag * pair.steps_ratio)
        if min(len(starts) for starts in (*longer_a.starts, *longer_b.starts)) < _MIN_WINDOW_COUNT:
            return
        if max(estimate_noise_floor(longer_a).error, estimate_noise_floor(longer_b).error) > max_floor:
            return
        yield longer_a, longer_b


def _compute_max_duration(pair: SystemPair) -> float:
    """Returns the longest horizon, in steps of `pair.a`."""
    fraction = _MAX_FRACTION_OF_MANY_SEGMENTS if pair.a.has_many_segments else _MAX_FRACTION_OF_FEW_SEGMENTS
    max_duration = fraction * min(pair.a.typical_length, pair.b.typical_length / pair.steps_ratio)
    for windowed in pair.windowed_systems:
        if windowed.has_model:
            max_duration = min(max_duration, _MAX_MODEL_STEP_COUNT * windowed.model.stride)
    return max_duration
