"""Converts arrays and lists in any supported layout to a list of trials."""

from typing import Any

import numpy as np

from conjax.trials.time_axis import TimeAxis, find_time_axis

Trials = list[np.ndarray]
"""Trajectories of one system, each a (time, channels) float64 array. No step leads from one to the next."""


def convert_to_trials(data: Any, name: str = "data") -> Trials:
    """Converts data in any supported layout to a list of trials.

    Args:
        data: An array of shape (time,), (time, channels) or (trials, time, channels), or a list of trials.
            A list of equally long vectors is read as the rows of one trial if the list is longer than the
            vectors, and as trials of one channel otherwise.
        name: The name of the data in error messages.

    Returns:
        A (time, channels) float64 array for each trial. NaN values are kept.

    Raises:
        ValueError: If the data is empty, is not real numbers, is infinite, or has its channel axis first.
    """
    trials = []
    for trial in _split_into_trials(data, name):
        if trial.ndim == 1:
            trial = trial[:, None]
        if trial.ndim != 2:
            raise ValueError(f"{name}: a trial must be (time,) or (time, channels), got shape {trial.shape}")
        if np.isinf(trial).any():
            raise ValueError(f"{name} holds infinite values; mark missing samples with NaN")
        trials.append(trial)

    nonempty_trials = [trial for trial in trials if trial.size]
    if not nonempty_trials:
        raise ValueError(f"{name} is empty")
    _check_layout(nonempty_trials, name)
    channel_count = nonempty_trials[0].shape[1]
    return [trial if trial.size else np.empty((0, channel_count)) for trial in trials]


def convert_to_array(data: Any, name: str = "data") -> np.ndarray:
    """Converts an array of any supported library to NumPy.

    Args:
        data: A NumPy, JAX or PyTorch array, or nested lists.
        name: The name of the data in error messages.

    Returns:
        A float64 array of the same shape, which may share memory with `data`. Masked entries become NaN.

    Raises:
        ValueError: If the data is not real numbers.
    """
    if hasattr(data, "detach"):  # A PyTorch tensor, recognized without importing PyTorch.
        tensor = data.detach().cpu()
        if not tensor.is_complex():
            tensor = tensor.double()  # NumPy has no bfloat16.
        data = tensor.numpy()
    if np.ma.isMaskedArray(data):
        dtype_with_nan = np.result_type(data.dtype, np.float64)
        data = np.ma.filled(data.astype(dtype_with_nan), np.nan)
    try:
        array = np.asarray(data)
        if array.dtype.kind in "cUSMm":  # Complex numbers, strings, dates and durations.
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error


def _split_into_trials(data: Any, name: str) -> list[np.ndarray]:
    """Returns a float64 array for each trial, without checking its shape."""
    if data is None:
        raise ValueError(f"{name} is None, not an array")
    if isinstance(data, np.ndarray) and data.dtype == object and data.size and np.ndim(data.flat[0]):
        data = list(data.flat)  # A MATLAB cell array of trials.

    if isinstance(data, list | tuple) and len(data) and not np.isscalar(data[0]):
        arrays = [convert_to_array(element, name) for element in data]
        have_equal_shapes = len({array.shape for array in arrays}) == 1
        are_rows = have_equal_shapes and arrays[0].ndim < 2 and len(arrays) > arrays[0].size
        if are_rows:
            return [np.stack(arrays)]
        return arrays

    array = convert_to_array(data, name)
    if not 1 <= array.ndim <= 3:
        raise ValueError(
            f"{name} must be (time,), (time, channels) or (trials, time, channels), got shape {array.shape}"
        )
    if array.ndim == 3:
        return list(array)
    return [array]


def _check_layout(trials: Trials, name: str) -> None:
    """Raises ValueError if the trials look transposed, or differ in their number of channels."""
    # Arrays in memory have no option for their axis order, so an ambiguous order is accepted as it is.
    if find_time_axis(trials) in (TimeAxis.LIKELY_LAST, TimeAxis.LAST):
        step_count, channel_count = trials[0].shape
        raise ValueError(
            f"{name} looks channels-first: it has {step_count} time steps of {channel_count} channels. "
            "Transpose it so that time comes before channels."
        )
    channel_counts = sorted({trial.shape[1] for trial in trials})
    if len(channel_counts) > 1:
        raise ValueError(f"{name}: the trials have different numbers of channels: {channel_counts}")
