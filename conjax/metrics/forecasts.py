"""How far a forecast is from the true trajectory, and for how long it stays close."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from conjax.channel_scales import ErrorScales, compute_error_scales
from conjax.metrics.arguments import convert_to_float_array, require_positive

VALID_ERROR_THRESHOLD = 0.4
"""The normalized RMS error up to which a forecast is conventionally called valid."""

_compute_default_scales = jax.jit(compute_error_scales)


def forecast_error(
    predicted: ArrayLike, truth: ArrayLike, scale: ArrayLike | ErrorScales | None = None
) -> jax.Array:
    """Computes the normalized RMS error of forecasts at each step.

    The error at step k is `sqrt(mean(((predicted[:, k] - truth[:, k]) / scale)^2))`, where the mean is over
    the starts and the coordinates.

    Args:
        predicted: (starts, steps, d) forecasts. A value that is not finite makes its step's error infinite.
        truth: (starts, steps, d) true values. NaN marks a gap, which is skipped.
        scale: a scalar or (d,) array. By default, it is each coordinate's standard deviation in `truth`. A
            nearly constant coordinate is then measured against the largest standard deviation, and does not
            dilute the mean (see `conjax.channel_scales`).

    Returns:
        (steps,) errors. Predicting the mean scores about 1.

    Raises:
        ValueError: if the shapes differ, or if `scale` is not positive.
    """
    return jnp.sqrt(_compute_mean_squared_error(predicted, truth, scale, axis=(0, 2)))


def valid_prediction_time(
    predicted: ArrayLike,
    truth: ArrayLike,
    *,
    threshold: float = VALID_ERROR_THRESHOLD,
    dt: float | None = None,
    lyapunov_exponent: float | None = None,
    scale: ArrayLike | ErrorScales | None = None,
) -> jax.Array:
    """Computes the mean time until a forecast's normalized RMS error first exceeds `threshold`.

    Args:
        predicted: (starts, steps, d) forecasts.
        truth: (starts, steps, d) true values. NaN marks a gap, which is skipped.
        threshold: the largest valid error, as an RMS over the coordinates of one forecast.
        dt: the duration of one step. It is used only with `lyapunov_exponent`.
        lyapunov_exponent: the system's largest Lyapunov exponent.
        scale: as in `forecast_error`.

    Returns:
        A scalar: the mean over the starts, in steps, or in Lyapunov times if `dt` and `lyapunov_exponent`
        are given. A forecast that never fails counts as its full length.

    Raises:
        ValueError: if the shapes differ, an option is not positive, or `lyapunov_exponent` has no `dt`.
    """
    require_positive(threshold=threshold, dt=dt, lyapunov_exponent=lyapunov_exponent)
    if lyapunov_exponent is None:
        step_duration = 1.0
    elif dt is None:
        raise ValueError("lyapunov_exponent needs dt as well; give dt=1.0 for a discrete map")
    else:
        step_duration = dt * lyapunov_exponent

    errors = jnp.sqrt(_compute_mean_squared_error(predicted, truth, scale, axis=2))
    is_valid = jnp.cumsum(errors > threshold, axis=1) == 0
    valid_step_counts = jnp.sum(is_valid, axis=1)
    return step_duration * jnp.mean(valid_step_counts)


def _compute_mean_squared_error(
    predicted: ArrayLike, truth: ArrayLike, scale: ArrayLike | ErrorScales | None, axis: int | tuple[int, ...]
) -> jax.Array:
    """The mean over `axis` of (starts, steps, d) errors: inf for a prediction that is not finite."""
    predicted = convert_to_float_array(predicted)
    truth = convert_to_float_array(truth)
    if truth.ndim != 3 or predicted.shape != truth.shape or truth.size == 0:
        raise ValueError(
            "predicted and truth must have the same non-empty shape (starts, steps, d), "
            f"got {predicted.shape} and {truth.shape}"
        )
    scales = _resolve_scales(scale, truth)
    errors = jnp.where(jnp.isfinite(predicted), predicted - truth, jnp.inf)
    return scales.compute_mean_square(errors, axis)


def _resolve_scales(scale: ArrayLike | ErrorScales | None, truth: jax.Array) -> ErrorScales:
    if scale is None:
        return _compute_default_scales(truth)
    if isinstance(scale, ErrorScales):
        return scale
    if np.shape(scale) not in ((), truth.shape[-1:]):
        raise ValueError(f"scale must be a scalar or of shape {truth.shape[-1:]}, got {np.shape(scale)}")
    if not isinstance(scale, jax.core.Tracer) and not np.all(np.asarray(scale) > 0):
        raise ValueError(f"scale must be positive, got {scale}")
    return ErrorScales(jnp.asarray(scale), is_active=True)
