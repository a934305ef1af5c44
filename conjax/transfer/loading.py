"""Loads A's many samples and B's few, and gives them a common time step."""

from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from conjax.data.reading import check_test_channels, clean_views, compute_checksum, read_files
from conjax.data.simulator import build_simulator
from conjax.data.stride import choose_stride, split_polyphase
from conjax.data.views import Views, count_rows, get_input_count, truncate_to_row_count
from conjax.models.trained import TrainedModel
from conjax.observations import Standardizer
from conjax.transfer.resampling import fit_relative_time_scale, resample_views
from conjax.transfer.simulation import SimulatedTestViews, sample_free_runs, simulate_a, simulate_b
from conjax.trials import Recording

_FILE_FIELDS = ("a", "inputs", "b", "inputs_b", "test_b", "test_inputs")
# The number of A's rows that a transfer uses, which bounds its time and memory.
_MAX_A_ROW_COUNT = 50_000
# The number of rows that are resampled, and from which the stride is chosen, before that limit applies.
_MAX_RESAMPLED_ROW_COUNT = 10 * _MAX_A_ROW_COUNT
# Fewer samples cannot both determine a sensor and test a forecast.
_MIN_B_ROW_COUNT = 50
# An automatic stride above 1 leaves B at least this many consecutive model steps.
_MIN_B_STEP_COUNT = 200


class TransferData(NamedTuple):
    """The trials of both systems. Each `Views` also has "inputs" if the systems are driven.

    Attributes:
        a: A's trials under "a", with one row for each model step.
        b: B's trials under "b", as recorded.
        test_b: The trials of `data.test_b` under "b", as recorded. It is empty if there is no such file.
        simulated_test_views: Further trials of a simulated B, or None.
        stride: The number of B's samples in one model step.
        metadata: Entries of results.json.
    """

    a: Views
    b: Views
    test_b: Views
    simulated_test_views: SimulatedTestViews | None
    stride: int
    metadata: dict[str, Any]


class _RawData(NamedTuple):
    """Both systems at their own sampling intervals. An interval is None if it is unknown."""

    a: Views
    b: Views
    test_b: Views
    a_dt: float | None
    b_dt: float | None
    simulated_test_views: SimulatedTestViews | None = None
    lyapunov_exponent: float | None = None


def load_transfer_data(
    config: ConfigDict, frozen_model: TrainedModel | None, frozen_stride: int
) -> TransferData:
    """Reads or simulates both systems, and resamples A to the model step.

    Args:
        config: A validated run config.
        frozen_model: The frozen A if it comes from a run, and None otherwise.
        frozen_stride: The stride that a frozen A requires, or 0 if A is not frozen.

    Returns:
        The trials of both systems.

    Raises:
        ValueError: If a file cannot be used, B has too few samples, or the numbers of inputs differ.
    """
    data = config.data
    files = read_files(data, _FILE_FIELDS)
    is_a_free_running = bool(frozen_stride and data.b and not data.a)
    if data.b:
        raw = _load_with_recorded_b(config, files, frozen_model, is_a_free_running)
    else:
        raw = _simulate_both_systems(config)

    _check_input_counts(get_input_count(raw.a), get_input_count(raw.b))
    b_row_count = count_rows(raw.b["b"])
    if b_row_count < _MIN_B_ROW_COUNT:
        raise ValueError(
            f"B has {b_row_count} samples free of gaps, and a transfer needs at least {_MIN_B_ROW_COUNT}"
        )

    stated_ratio = _get_stated_ratio(config, raw)
    fitted_time_scale = 1.0
    if data.b and not (config.transfer.time_scale or frozen_stride or get_input_count(raw.a)):
        fitted_time_scale = fit_relative_time_scale(raw.a["a"], raw.b["b"], stated_ratio, config.seed)
    a_rows_per_b_row = stated_ratio * fitted_time_scale

    if is_a_free_running:
        # Free runs already have one row for each model step.
        a = raw.a
        stride = frozen_stride
    else:
        a = truncate_to_row_count(raw.a, int(_MAX_RESAMPLED_ROW_COUNT * stated_ratio * fitted_time_scale))
        a = resample_views(a, a_rows_per_b_row)
        stride = frozen_stride or data.stride or _choose_transfer_stride(data, a, b_row_count)
        a = split_polyphase(a, stride)

    sample_dt = _get_sample_dt(data, raw, a_rows_per_b_row)
    metadata: dict[str, Any] = {
        "columns": {field: recording.origin for field, recording in files.items()},
        "dt": sample_dt * stride if sample_dt else None,
        "stride": stride,
        "lyapunov_exponent": raw.lyapunov_exponent,
        "rows_of_a_per_row": a_rows_per_b_row,
    }
    if data.a:
        metadata["data_sha256"] = compute_checksum(a, raw.b, raw.test_b)
    elif data.b:
        metadata["data_sha256"] = compute_checksum(raw.b, raw.test_b)

    a = truncate_to_row_count(a, _MAX_A_ROW_COUNT)
    return TransferData(a, raw.b, raw.test_b, raw.simulated_test_views, stride, metadata)


def _load_with_recorded_b(
    config: ConfigDict,
    files: dict[str, Recording],
    frozen_model: TrainedModel | None,
    is_a_free_running: bool,
) -> _RawData:
    """Takes B from its files, and A from its files, from a frozen model or from `data.system`."""
    b = clean_views(files, {"b": "b", "inputs": "inputs_b"})
    test_b: Views = {}
    if config.data.test_b:
        test_b = clean_views(files, {"b": "test_b", "inputs": "test_inputs"})
        check_test_channels(b, test_b)

    if config.data.a:
        a = clean_views(files, {"a": "a", "inputs": "inputs"})
        a_dt = _get_stated_dt(files, ("a", "inputs"))
    elif is_a_free_running:
        if frozen_model is None:
            raise ValueError(
                f"data.a is required when model.frozen={config.model.frozen!r} is a conjax.Pretrained, which "
                "stores no observation mean or scale"
            )
        _check_input_counts(frozen_model.network.module.inputs, get_input_count(b))
        a = sample_free_runs(frozen_model, b, config.seed)
        a_dt = None
    else:
        simulator = build_simulator(config)
        a = simulate_a(simulator, _MAX_A_ROW_COUNT)
        a_dt = simulator.system.dt
    return _RawData(a, b, test_b, a_dt, b_dt=_get_stated_dt(files, ("b", "inputs_b")))


def _simulate_both_systems(config: ConfigDict) -> _RawData:
    simulator = build_simulator(config)
    a = simulate_a(simulator, _MAX_A_ROW_COUNT)
    b, test_views = simulate_b(config, simulator, Standardizer.fit(np.concatenate(a["a"])))
    return _RawData(
        a=a,
        b=b,
        test_b={},
        a_dt=simulator.system.dt,
        b_dt=simulator.system.dt,
        simulated_test_views=test_views,
        lyapunov_exponent=simulator.system.lyapunov_exponent,
    )


def _get_stated_dt(files: dict[str, Recording], fields: tuple[str, ...]) -> float | None:
    """Returns the sampling interval of the first of these files that states one."""
    for field in fields:
        if field in files and files[field].dt:
            return files[field].dt
    return None


def _get_stated_ratio(config: ConfigDict, raw: _RawData) -> float:
    """Returns the number of A's rows that one row of B spans, according to the data and the config."""
    time_scale = config.transfer.time_scale or 1.0
    if raw.a_dt and raw.b_dt:
        return raw.b_dt / raw.a_dt * time_scale
    return time_scale


def _get_sample_dt(data: ConfigDict, raw: _RawData, a_rows_per_b_row: float) -> float | None:
    """Returns B's sampling interval, or None if it is unknown."""
    if raw.b_dt:
        return raw.b_dt
    if data.a and data.dt:
        return data.dt
    if a_rows_per_b_row == 1:
        return raw.a_dt
    return None


def _choose_transfer_stride(data: ConfigDict, a: Views, b_row_count: int) -> int:
    if not data.b:
        return 1  # The dt of a simulation is already the model step.
    max_stride = max(b_row_count // _MIN_B_STEP_COUNT, 1)
    return min(choose_stride(a["a"], data.length + 1), max_stride)


def _check_input_counts(a_input_count: int, b_input_count: int) -> None:
    if a_input_count != b_input_count:
        raise ValueError(
            f"A has {a_input_count} inputs and B has {b_input_count}, but the counts must be equal; "
            "give A's in data.inputs, and B's in data.inputs_b"
        )
