"""Tests whether two simultaneous recordings share more than a hum or a drift.

An error relative to the variance is small whenever a large component is common to both recordings, even if
everything else is unrelated. This test does not depend on the size of that component:

1. Each side is predicted from its own distant past and future. That removes trends and periodic signals of
   any amplitude, and leaves the *remainder*: chaos, noise and the response to random inputs.
2. The leading principal directions of each remainder are predicted from the other side, on held-out samples.
   Every direction counts alike, so a common aperiodic drift accounts for only one of them.

The test reads the recordings and no trained model, since a model may ignore a faint part of its data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its submodules load on first use.

from conjax.trials import Trials

# Shorter trials have no samples that are distant enough for step 1.
MIN_TRIAL_LENGTH = 128
_MAX_SAMPLES = 50_000
_MAX_HELD_OUT_SAMPLES = 2000
# The predictors of step 1 lie between 1/8 and 1/4 of a trial's length before and after the sample.
_DISTANCE_DIVISOR = 8
_RANDOM_LAG_COUNT = 20
_PERIOD_LAG_COUNT = 4
# Each side is reduced to this many principal components, and this many directions of a remainder are scored.
_MAX_COMPONENTS = 16
_SCORED_DIRECTIONS = 3
# A remainder below this fraction of the magnitude of its side is float32 rounding error.
_ROUNDING_RATIO = 1e-6
# The other side is read over this many windows before and after a sample, each half a correlation time
# long. That allows for a view that is delayed, filtered or partial.
_CONTEXT_WINDOWS = 4
# With fewer correlation times than this in a remainder, a regression fails even on a true view.
_MIN_INDEPENDENT_SAMPLES = 40
# White noise can reach this autocorrelation in a short recording.
_CHANCE_AUTOCORRELATION = 0.15
_NEIGHBOR_COUNT = 8
_BLOCK_COUNT = 16
_RIDGE = 1e-3
# With `ignore_noise`, a remainder that predicts less than this fraction of itself has no dynamics.
_MIN_PREDICTABLE_FRACTION = 0.2


class _Decomposition(NamedTuple):
    """One side and its remainder, each (trials, time, components), at the times that step 1 can predict."""

    signal: np.ndarray
    remainder: np.ndarray


def compute_unshared_fraction(a: Trials, b: Trials, *, ignore_noise: bool) -> float:
    """Computes the fraction of a side's remainder that the other side does not predict.

    Args:
        a, b: parallel (time, channels) trials without gaps, in standardized units. Row t of each is the
            same moment.
        ignore_noise: whether to count only the part of a remainder that its own recent past predicts. Two
            views of one periodic orbit, each with its own white noise, then have nothing unshared.

    Returns:
        A fraction from 0 to 1, for the side on which it is lower: a partial view is predicted by the full
        one, but not conversely. It is 0 if the trials are too short, or if there is no remainder to test.
    """
    length = _choose_trial_length(a)
    if length < MIN_TRIAL_LENGTH:
        return 0.0
    first, second = _decompose([_select_trials(a, length), _select_trials(b, length)])
    fractions = []
    for target, source in ((first, second), (second, first)):
        fraction = _score_side(target, source, ignore_noise)
        if fraction is not None:
            fractions.append(fraction)
    return min(fractions, default=0.0)


def _choose_trial_length(trials: Trials) -> int:
    """The greatest length such that the trials that reach it hold half of the samples."""
    lengths = np.array([len(trial) for trial in trials])
    median_length = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
    return min(int(median_length), _MAX_SAMPLES)


def _select_trials(trials: Trials, length: int) -> np.ndarray:
    """The first `length` samples of the trials that have as many, as (trials, time, channels)."""
    long_trials = [trial[:length] for trial in trials if len(trial) >= length]
    return np.stack(long_trials[: _MAX_SAMPLES // length]).astype(np.float64)


def _decompose(recordings: Sequence[np.ndarray]) -> list[_Decomposition]:
    """Step 1. One filter serves all channels of both sides, which keeps any linear relation between them."""
    signals = [_project_on_components(recording) for recording in recordings]
    joined = np.concatenate(signals, axis=-1)
    min_lag = joined.shape[1] // _DISTANCE_DIVISOR
    max_lag = 2 * min_lag
    lags = _choose_lags(joined, min_lag, max_lag)

    # A stationary signal is predicted alike from the past and from the future, so the filter is symmetric.
    times = np.arange(max_lag, joined.shape[1] - max_lag)
    predictors = np.stack([joined[:, times - lag] + joined[:, times + lag] for lag in lags], axis=-1)
    predictors -= predictors.mean(axis=(0, 1))
    target = joined[:, times] - joined[:, times].mean(axis=(0, 1))
    coefficients = np.linalg.lstsq(predictors.reshape(-1, len(lags)), target.ravel())[0]
    remainders = np.split(target - predictors @ coefficients, [signals[0].shape[-1]], axis=-1)

    decompositions = []
    for recording, signal, remainder in zip(recordings, signals, remainders, strict=True):
        magnitude = np.sqrt(np.square(recording).sum(axis=-1).mean())
        components = _project_on_components(remainder)
        is_resolved = components.std(axis=(0, 1)) > _ROUNDING_RATIO * magnitude
        decompositions.append(_Decomposition(signal[:, times], components[..., is_resolved]))
    return decompositions


def _project_on_components(recording: np.ndarray) -> np.ndarray:
    """(trials, time, channels) values on their leading principal components, largest first."""
    centered = recording - recording.mean(axis=(0, 1))
    rows = centered.reshape(-1, centered.shape[-1])
    _, directions = np.linalg.eigh(rows.T @ rows)
    return centered @ directions[:, ::-1][:, :_MAX_COMPONENTS]


def _choose_lags(signal: np.ndarray, min_lag: int, max_lag: int) -> np.ndarray:
    """Irregular lags, which no frequency aliases on, and those at which the signal repeats itself best."""
    length = signal.shape[1]
    power = np.square(np.abs(np.fft.rfft(signal, 2 * length, axis=1))).sum(axis=(0, 2))
    candidates = np.arange(min_lag, max_lag + 1)
    autocovariance = np.fft.irfft(power)[candidates] / (length - candidates)
    period_lags = candidates[np.argsort(-np.abs(autocovariance))[:_PERIOD_LAG_COUNT]]
    random_lags = np.random.default_rng(0).permutation(candidates)[:_RANDOM_LAG_COUNT]
    return np.union1d(period_lags, random_lags)


def _score_side(target: _Decomposition, source: _Decomposition, ignore_noise: bool) -> float | None:
    """Step 2: the unshared fraction of the remainder of `target`, or None if there is none to test."""
    remainder = target.remainder[..., :_SCORED_DIRECTIONS]
    if not remainder.size:
        return None
    remainder = remainder / remainder.std(axis=(0, 1))
    predictable = np.ones(remainder.shape[-1])
    if ignore_noise:
        recent_past = _stack_offsets(remainder, (-1, -2, -4))
        predictable = _compute_linear_r2(recent_past, remainder)
        if predictable.max() < _MIN_PREDICTABLE_FRACTION:
            return None

    correlation_time = _estimate_correlation_time(remainder)
    if remainder[..., 0].size < _MIN_INDEPENDENT_SAMPLES * correlation_time:
        return 0.0  # This side may well be a function of the other.
    shared = np.zeros_like(predictable)
    # The remainder of `source` exposes a faint shared process, and its whole signal a nonlinear view.
    for series in (source.remainder, source.signal):
        if series.size:
            context = _build_context(series, correlation_time)
            shared = np.maximum(shared, _compute_linear_r2(context, remainder))
            shared = np.maximum(shared, _compute_neighbor_r2(context, remainder))
    return float(1 - np.minimum(shared, predictable).sum() / predictable.sum())


def _estimate_correlation_time(remainder: np.ndarray) -> int:
    """The first lag, in doublings, at which the autocorrelation is below half of that at lag 1."""

    def compute_autocorrelation(lag: int) -> float:
        return float(np.mean(remainder[:, lag:] * remainder[:, :-lag]))

    max_lag = remainder.shape[1] // (2 * _CONTEXT_WINDOWS)
    threshold = max(compute_autocorrelation(1) / 2, _CHANCE_AUTOCORRELATION)
    lag = 1
    while 2 * lag <= max_lag and compute_autocorrelation(lag) > threshold:
        lag *= 2
    return lag


def _build_context(series: np.ndarray, correlation_time: int) -> np.ndarray:
    """Each sample, and the means of the windows that tile its neighborhood, which average out noise."""
    centered = series - series.mean(axis=(0, 1))
    window_length = max(correlation_time // 2, 1)
    window_means = scipy.ndimage.uniform_filter1d(centered, window_length, axis=1)
    offsets = window_length * np.arange(-_CONTEXT_WINDOWS, _CONTEXT_WINDOWS + 1)
    return np.concatenate([centered, _stack_offsets(window_means, offsets)], axis=-1)


def _stack_offsets(series: np.ndarray, offsets: Sequence[int] | np.ndarray) -> np.ndarray:
    """(trials, time, offsets * channels): the series at each offset from each time, within its trial."""
    times = np.arange(series.shape[1])
    shifted = [series[:, np.clip(times + offset, 0, len(times) - 1)] for offset in offsets]
    return np.concatenate(shifted, axis=-1)


def _split_samples(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the held-out rows of (trials, time, channels) values, in alternate blocks."""
    rows = samples.reshape(-1, samples.shape[-1])
    is_held_out = np.arange(len(rows)) * _BLOCK_COUNT // len(rows) % 2 == 1
    held_out_rows = rows[is_held_out]
    return rows[~is_held_out], held_out_rows[:: 1 + len(held_out_rows) // _MAX_HELD_OUT_SAMPLES]


def _compute_linear_r2(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The held-out R² of a ridge regression for each channel of the centered `targets`."""
    training_features, held_out_features = _split_samples(features / features.std(axis=(0, 1)).clip(1e-30))
    training_targets, held_out_targets = _split_samples(targets)
    gram = training_features.T @ training_features
    gram += _RIDGE * len(training_features) * np.eye(len(gram))
    coefficients = np.linalg.solve(gram, training_features.T @ training_targets)
    return _compute_r2(held_out_features @ coefficients, held_out_targets)


def _compute_neighbor_r2(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The held-out R² of a nearest-neighbor regression for each channel of the centered `targets`."""
    training_features, held_out_features = _split_samples(_project_on_components(features))
    training_targets, held_out_targets = _split_samples(targets)
    _, neighbor_indices = scipy.spatial.KDTree(training_features).query(held_out_features, _NEIGHBOR_COUNT)
    return _compute_r2(training_targets[neighbor_indices].mean(axis=1), held_out_targets)


def _compute_r2(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    error = np.square(predictions - targets).mean(axis=0)
    return np.maximum(1 - error / np.square(targets).mean(axis=0), 0)
