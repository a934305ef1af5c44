"""A dataset from the user's paired recordings, in which row t of every file is the same time."""

from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from conjax.channel_scales import find_active_channels
from conjax.data.base import MIN_SEQUENCE_LENGTH, Dataset
from conjax.data.batches import build_batch, build_window_source, fit_observation_spec
from conjax.data.reading import check_test_channels, clean_views, compute_checksum, read_files
from conjax.data.splitting import split_views
from conjax.data.stride import choose_stride, split_polyphase
from conjax.data.views import Views, compute_length_quantile, count_rows, filter_by_min_length
from conjax.data.windows import choose_evaluation_window, sample_even_windows
from conjax.evaluation.held_out import HeldOut
from conjax.observations import ObservationSpec, Standardizer, apply_view
from conjax.shared_process import compute_unshared_fraction
from conjax.trials import Trials

# For each key of `Views`, the field of `data` that names its file.
_TRAINING_FIELDS = {"a": "a", "b": "b", "inputs": "inputs"}
_TEST_FIELDS = {"a": "test_a", "b": "test_b", "inputs": "test_inputs"}
# Sampling intervals within this ratio differ only by the rounding of a time column.
_MAX_DT_RATIO = 1.001


class _PairedRecordings(NamedTuple):
    """The contents of the files.

    Attributes:
        views: The trials of `data.a`, `data.b` and `data.inputs`.
        test_views: The trials of the test files. It is empty if there are none.
        dt: The sampling interval, or None if it is unknown.
        columns: For each field, a description of what was read from its file.
    """

    views: Views
    test_views: Views
    dt: float | None
    columns: dict[str, str]


def build_file_dataset(
    config: ConfigDict, frozen_spec: ObservationSpec | None, frozen_stride: int
) -> Dataset:
    """Reads `data.a` and its companion files, and splits them into training and held-out data.

    Args:
        config: A validated run config. Without `data.b`, B observes A through `data.observation`.
        frozen_spec: The standardization that a frozen A was trained with, or None.
        frozen_stride: The stride that a frozen A requires, or 0 if A is not frozen.

    Returns:
        The dataset. Its sequences are shorter than `data.length` if the trials are.

    Raises:
        ValueError: If a file cannot be used, is too short, or does not match the others or the frozen model.
    """
    data = config.data
    recordings = _read_paired_recordings(data)
    checksum = compute_checksum(recordings.views, recordings.test_views)

    if frozen_stride and data.stride not in (0, frozen_stride):
        raise ValueError(
            f"data.stride is {data.stride}, but the frozen model was trained at a stride of {frozen_stride}"
        )
    stride = frozen_stride or data.stride or choose_stride(recordings.views["a"], data.length + 1)
    sequence_length = _choose_sequence_length(data, recordings, stride)
    burn_in_steps, window_length = choose_evaluation_window(sequence_length)
    training, testing = _split_recordings(data, recordings, stride, sequence_length, window_length)

    if data.b:
        spec = fit_observation_spec(training, None, frozen_spec)
        unshared_fraction = _measure_unshared_fraction(recordings.views)
    else:
        standardizer = frozen_spec.a if frozen_spec else Standardizer.fit(np.concatenate(training["a"]))
        for views in (training, testing):
            views["b"] = [np.asarray(apply_view(data.observation, x, standardizer)) for x in views["a"]]
        spec = fit_observation_spec(training, data.observation, frozen_spec)
        unshared_fraction = None

    training = split_polyphase(training, stride)
    testing = split_polyphase(testing, stride)
    window_count = config.report.trajectories
    fitting_batch = build_batch(sample_even_windows(training, window_length, window_count), spec)
    test_batch = build_batch(sample_even_windows(testing, window_length, window_count), spec)
    held_out = HeldOut(test_batch, test_batch, burn_in_steps, spec)

    metadata = {
        "dt": None if recordings.dt is None else recordings.dt * stride,
        "columns": recordings.columns,
        "stride": stride,
        "length": sequence_length - 1,
        "lyapunov_exponent": None,
        "training_samples": count_rows(training["a"]),
        "held_out_samples": count_rows(testing["a"]),
        "data_sha256": checksum,
    }
    return Dataset(
        source=build_window_source(training, spec, sequence_length),
        length=sequence_length - 1,
        fitting_batch=fitting_batch,
        held_out=held_out,
        metadata=metadata,
        generate_start_groups=lambda: [held_out],
        unshared_fraction=unshared_fraction,
    )


def _read_paired_recordings(data: ConfigDict) -> _PairedRecordings:
    files = read_files(data, [*_TRAINING_FIELDS.values(), *_TEST_FIELDS.values()])
    stated_dts = {field: recording.dt for field, recording in files.items() if recording.dt}
    if stated_dts and max(stated_dts.values()) > _MAX_DT_RATIO * min(stated_dts.values()):
        raise ValueError(f"the files must be sampled at the same times, but their dt differ: {stated_dts}")

    views = clean_views(files, _TRAINING_FIELDS)
    test_views: Views = {}
    if data.test_a:
        test_views = clean_views(files, _TEST_FIELDS)
        check_test_channels(views, test_views)

    dt = data.dt or next(iter(stated_dts.values()), None)
    columns = {field: recording.origin for field, recording in files.items()}
    return _PairedRecordings(views, test_views, dt, columns)


def _choose_sequence_length(data: ConfigDict, recordings: _PairedRecordings, stride: int) -> int:
    """Returns the number of rows in a training sequence, which is one more than its number of steps."""
    trial_length = compute_length_quantile(recordings.views["a"])
    if recordings.test_views:
        trial_length = min(trial_length, compute_length_quantile(recordings.test_views["a"]))
    available_length = max(trial_length // stride, MIN_SEQUENCE_LENGTH + 1)
    return min(data.length + 1, available_length)


def _split_recordings(
    data: ConfigDict, recordings: _PairedRecordings, stride: int, sequence_length: int, window_length: int
) -> tuple[Views, Views]:
    """Returns the training and the held-out trials, as recorded. Both lengths are in model steps."""
    min_length = sequence_length * stride
    if recordings.test_views:
        training = filter_by_min_length(recordings.views, min_length)
        testing = filter_by_min_length(recordings.test_views, min_length)
    else:
        training, testing = split_views(recordings.views, data.held_out, min_length, window_length * stride)

    if not training["a"] or not testing["a"]:
        short_path = data.test_a if training["a"] and recordings.test_views else data.a
        raise ValueError(
            f"{short_path} is too short: training and the held-out part each need "
            f"{min_length} consecutive samples free of gaps ({sequence_length} steps at stride {stride}); "
            "lower data.length, loss.burn_in and loss.horizon, or data.stride"
        )
    return training, testing


def _measure_unshared_fraction(views: Views) -> float:
    """Tests whether A and B share more than a periodic signal or a drift."""
    a = _standardize_active_channels(views["a"])
    b = _standardize_active_channels(views["b"])
    return compute_unshared_fraction(a, b, ignore_noise=True)


def _standardize_active_channels(trials: Trials) -> Trials:
    """Standardizes the trials, and omits nearly constant channels."""
    samples = np.concatenate(trials)
    is_active = find_active_channels(samples[None])
    standardizer = Standardizer.fit(samples)
    return [standardizer.standardize(trial)[:, is_active] for trial in trials]
