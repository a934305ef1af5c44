"""Distances between the long-term statistics of a generated trajectory and of a true one, in NumPy."""

import numpy as np
from jax.typing import ArrayLike

from conjax.channel_scales import find_active_channels
from conjax.metrics.arguments import require_positive

_MAX_DEFAULT_SEGMENT = 1024
_MIN_SEGMENT = 4
# The grid index of every point that is outside the bounding box or not finite.
_OUTSIDE_CELL = -1


def state_space_divergence(
    generated: ArrayLike, truth: ArrayLike, *, bins: int = 30, pseudocount: float = 1e-5
) -> float:
    """Computes the Kullback-Leibler divergence between the regions that two trajectories occupy.

    The divergence is `sum(p * log(p / q))`, where p and q are the fractions of the true and of the generated
    points in each cell of a grid over the bounding box of `truth`. Generated points that are outside the box
    or not finite share one extra cell. Only occupied cells are stored, so memory grows with the number of
    samples and not with `bins ** d`.

    Args:
        generated: (time, d) or (trials, time, d) samples of the model.
        truth: true samples with the same d. Its nearly constant coordinates are not binned.
        bins: the number of cells along each axis.
        pseudocount: added to each cell's count, so that a cell which the model misses has a finite cost.

    Returns:
        The divergence in nats. Finite samples give a positive value even for a perfect model, so compare it
        with the divergence between two independent true trajectories.

    Raises:
        ValueError: if the shapes do not match, or if `truth` is constant or not finite.
    """
    require_positive(bins=bins, pseudocount=pseudocount)
    generated_trials, true_trials = _convert_to_comparable_trials(generated, truth)
    dimension = true_trials.shape[-1]
    true_points = true_trials.reshape(-1, dimension)
    points = np.concatenate([true_points, generated_trials.reshape(-1, dimension)])

    lower_corner = true_points.min(axis=0)
    upper_corner = true_points.max(axis=0)
    is_inside = np.all((points >= lower_corner) & (points <= upper_corner), axis=1)
    relative_positions = (points[is_inside] - lower_corner) / (upper_corner - lower_corner)
    cells = np.full(points.shape, _OUTSIDE_CELL, dtype=np.int32)
    cells[is_inside] = np.minimum(relative_positions * bins, bins - 1)

    # Viewing a row as one opaque value sorts several times faster than np.unique(axis=0).
    cell_keys = cells.view(f"V{cells[0].nbytes}").ravel()
    occupied_cells, cell_indices = np.unique(cell_keys, return_inverse=True)

    def compute_occupancy(indices: np.ndarray) -> np.ndarray:
        counts = np.bincount(indices, minlength=len(occupied_cells)) + pseudocount
        return counts / counts.sum()

    true_occupancy = compute_occupancy(cell_indices[: len(true_points)])
    generated_occupancy = compute_occupancy(cell_indices[len(true_points) :])
    return float(np.sum(true_occupancy * np.log(true_occupancy / generated_occupancy)))


def power_spectrum_distance(generated: ArrayLike, truth: ArrayLike, *, segment: int | None = None) -> float:
    """Computes the Hellinger distance between the power spectra of two trajectories.

    For one coordinate the distance is `sqrt(1 - sum(sqrt(p * q)))`, where p and q are Welch spectra that each
    sum to one. They are estimated with Hann windows that overlap by half.

    Args:
        generated: (time, d) or (trials, time, d) samples of the model.
        truth: true samples with the same d and dt. Its nearly constant coordinates are skipped.
        segment: the window length in steps; by default 1,024, or the length of the shorter trajectory. It
            should span several of the slowest periods of interest.

    Returns:
        The mean distance over the coordinates: 0 for equal spectra, and 1 for no frequency in common. A
        generated coordinate that is constant scores 1, and so does a trajectory that is not finite.

    Raises:
        ValueError: if the shapes do not match, `segment` does not fit, or `truth` is constant or not finite.
    """
    generated_trials, true_trials = _convert_to_comparable_trials(generated, truth)
    shorter_length = min(generated_trials.shape[1], true_trials.shape[1])
    if segment is None:
        segment = min(shorter_length, _MAX_DEFAULT_SEGMENT)
    if not _MIN_SEGMENT <= segment <= shorter_length:
        raise ValueError(
            f"segment must be from {_MIN_SEGMENT} steps to the shorter length, {shorter_length}; "
            f"got {segment}"
        )
    if not np.isfinite(generated_trials).all():
        return 1.0

    generated_spectrum = _compute_normalized_spectrum(generated_trials, segment)
    true_spectrum = _compute_normalized_spectrum(true_trials, segment)
    overlap = np.sqrt(generated_spectrum * true_spectrum).sum(axis=-1)
    distances = np.sqrt(np.maximum(1.0 - overlap, 0.0))
    return float(distances.mean())


def _convert_to_comparable_trials(generated: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both as (trials, time, d), on the active coordinates of `truth`. Non-finite points become NaN."""
    generated_trials = np.asarray(generated, dtype=np.float64)
    true_trials = np.asarray(truth, dtype=np.float64)
    are_trajectories = all(array.ndim in (2, 3) and array.size for array in (generated_trials, true_trials))
    if not are_trajectories or generated_trials.shape[-1] != true_trials.shape[-1]:
        raise ValueError(
            "generated and truth must be non-empty, (time, d) or (trials, time, d), with the same d; "
            f"got {generated_trials.shape} and {true_trials.shape}"
        )
    if not np.isfinite(true_trials).all():
        raise ValueError("truth holds NaN or infinite values; pass a segment without gaps")

    generated_trials = generated_trials.reshape(-1, *generated_trials.shape[-2:])
    true_trials = true_trials.reshape(-1, *true_trials.shape[-2:])
    is_active = find_active_channels(true_trials)
    if not is_active.any():
        raise ValueError("truth is constant, so it has no distribution or spectrum to compare with")
    is_finite = np.isfinite(generated_trials).all(axis=-1, keepdims=True)
    generated_trials = np.where(is_finite, generated_trials, np.nan)
    return generated_trials[..., is_active], true_trials[..., is_active]


def _compute_normalized_spectrum(trials: np.ndarray, segment: int) -> np.ndarray:
    """(d, frequencies) one-sided Welch spectra that sum to one, or to zero for a constant coordinate."""
    # Subtracting a sample before the mean leaves exact zeros for a constant, and no rounding error.
    shifted = trials - trials[:, :1]
    amplitude = np.abs(shifted).max(axis=(0, 1))
    shifted = shifted / np.where(amplitude > 0, amplitude, 1.0)
    centered = shifted - shifted.mean(axis=1, keepdims=True)

    windows = np.lib.stride_tricks.sliding_window_view(centered, segment, axis=1)[:, :: segment // 2]
    taper = np.hanning(segment + 1)[:-1]
    power = np.mean(np.abs(np.fft.rfft(windows * taper)) ** 2, axis=(0, 1))
    power[:, 1 : (segment + 1) // 2] *= 2  # These bins also stand for their negative frequencies.
    total_power = power.sum(axis=-1, keepdims=True)
    return power / np.where(total_power > 0, total_power, 1.0)
