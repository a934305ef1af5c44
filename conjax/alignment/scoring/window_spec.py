"""How two systems are cut into windows of equal duration."""

from dataclasses import dataclass, replace

import numpy as np

from conjax.alignment.preprocessing.prepared_system import PreparedSystem

WINDOW_POINT_COUNT = 8
"""The number of states in a window. One characteristic lag apart, they span about a cycle."""

MIN_WINDOWS_PER_RECORDING = 12
"""A recording must be as long as this many windows, so that some can be held out."""

MIN_SMOOTH_LAG = 2
"""From this characteristic lag a series is smooth, and can be interpolated between its rows."""

TIME_TOLERANCE = 1e-9
"""Subtracted from a duration before it is rounded up, so that rounding error adds no step."""

# A window spans at most this fraction of a typical segment.
_MAX_SEGMENT_FRACTION = 0.7
# A driven system's windows are this many times shorter, because the errors of a learned model accumulate.
# Longer horizons are tested separately.
_DRIVEN_LAG_DIVISOR = 7
# States are smoothed above this fraction of noise. In lags, the filter's width is this multiple of the
# noise's standard deviation, up to a limit that leaves the signal intact.
_MIN_SMOOTHED_NOISE_FRACTION = 1e-3
_SMOOTHING_PER_NOISE_STD = 2
_MAX_SMOOTHING_IN_LAGS = 0.4


@dataclass(frozen=True)
class WindowSpec:
    """How one system is cut into windows.

    Attributes:
        point_count: The number of states in a window.
        lag: The time steps between those states, which need not be a whole number.
        smoothing_width: The standard deviation of a Gaussian filter in time steps, or 0.
        whitened_dimension_count: The number of leading directions that count equally.
        use_linear_model: Whether the system's linear model replaces its data, which removes the noise.
        use_small_model: Whether a learned model only has to measure the noise, and so can be small.
    """

    point_count: int
    lag: float
    smoothing_width: float
    whitened_dimension_count: int
    use_linear_model: bool
    use_small_model: bool = False

    @property
    def span(self) -> int:
        """The number of rows that a window needs after its first."""
        return int(np.ceil((self.point_count - 1) * self.lag - TIME_TOLERANCE))


def choose_window_specs(
    a: PreparedSystem, b: PreparedSystem, steps_ratio: float = 1.0, use_linear_models: bool = False
) -> tuple[WindowSpec, WindowSpec]:
    """Chooses windows that last about one cycle of the faster system, if the segments are long enough.

    Args:
        a: The first system.
        b: The second system.
        steps_ratio: The number of steps of `b` that last as long as one step of `a`.
        use_linear_models: Whether the systems' linear models are compared in place of their data.

    Returns:
        The specification for `a` and that for `b`, whose windows have equal durations.
    """
    # All durations here are in steps of `a`. Lags are multiples of the coarser of the two time steps.
    coarse_step = max(1.0, 1 / steps_ratio)
    max_duration = min(_get_max_window_duration(a), _get_max_window_duration(b) / steps_ratio)
    time_scale = min(a.characteristic_lag, b.characteristic_lag / steps_ratio)
    if a.is_driven and not use_linear_models:
        time_scale /= _DRIVEN_LAG_DIVISOR

    max_coarse_steps = int(max_duration / (WINDOW_POINT_COUNT - 1) / coarse_step)
    lag = coarse_step * max(1, min(round(time_scale / coarse_step), max_coarse_steps))
    point_count = int(np.clip(max_duration // lag + 1, 2, WINDOW_POINT_COUNT))

    # A linear filter commutes with an affine map, so the same filter on both systems removes only noise.
    smoothing_width = 0.0
    noise_fraction = max(a.noise_fraction, b.noise_fraction)
    is_smooth = min(lag, time_scale + 0.5) >= MIN_SMOOTH_LAG * coarse_step
    if noise_fraction > _MIN_SMOOTHED_NOISE_FRACTION and is_smooth and not (a.is_driven or use_linear_models):
        width_in_lags = min(_MAX_SMOOTHING_IN_LAGS, _SMOOTHING_PER_NOISE_STD * np.sqrt(noise_fraction))
        smoothing_width = min(lag, time_scale) * width_in_lags

    if use_linear_models:
        whitened_count = min(a.signal_rank, b.signal_rank)
    else:
        whitened_count = min(a.leading_dimension_count, b.leading_dimension_count)

    spec_a = WindowSpec(point_count, lag, smoothing_width, whitened_count, use_linear_models)
    spec_b = replace(spec_a, lag=lag * steps_ratio, smoothing_width=smoothing_width * steps_ratio)
    return spec_a, spec_b


def _get_max_window_duration(system: PreparedSystem) -> float:
    return min(_MAX_SEGMENT_FRACTION * system.typical_length, system.sample_count / MIN_WINDOWS_PER_RECORDING)
