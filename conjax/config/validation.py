"""Rejects a run config that cannot work, before anything is compiled or written."""

import math

from ml_collections import ConfigDict

from conjax.config.loading import flatten_config, override_fields
from conjax.config.schema import base_config
from conjax.observations import VIEWS

# The limits on the latent values of one model in a training step (1 GiB of float32), and on any other array.
_MAX_BATCH_ELEMENTS = 2**28
_MAX_ARRAY_ELEMENTS = 2**30
# A sample is held as states, inputs and noisy and clean views, however small the latent is.
_MIN_ELEMENTS_PER_SAMPLE = 32
# The size of the held-out data: the steps before a forecast, and the number of long free runs.
_ENCODED_STEPS = 25
_LONG_RUN_COUNT = 8
# The attractor metrics need free runs of at least this many steps.
_MIN_LONG_RUN_STEPS = 100
# A seed must fit in a signed 32-bit integer.
_SEED_LIMIT = 2**31
# The minimum of every other numeric field is 0.
_MIN_VALUES = {
    "data.length": 2,
    "model.latent": 2,
    "loss.horizon": 1,
    "loss.prediction_horizon": 2,
    "loss.starts": 1,
    "train.steps": 1,
    "train.batch": 2,
    "transfer.alone_steps": 1,
    "transfer.alone_length": 16,
    "train.steps_per_call": 1,
    "report.trajectories": 8,
    "report.starts": 8,
    "report.forecast_steps": 51,
    "report.mlp_steps": 1,
}
# `fit_config_to_length` does not scale these fields of `loss` below these values.
_MIN_SCALED_VALUES = {"starts": 1, "horizon": 2, "prediction_horizon": 2}


def validate_config(config: ConfigDict) -> ConfigDict:
    """Checks the fields of a run config, singly and in combination.

    Args:
        config: A run config. Missing fields take their defaults.

    Returns:
        A complete, locked copy.

    Raises:
        ValueError: For the first problem. The message names the fields to change.
    """
    if "comparisons" in config:
        raise ValueError("this is the config of a study; run it with `conjax study`")
    config = override_fields(base_config(), flatten_config(config))

    _check_field_values(config)
    _check_sequence_length(config)
    _check_batch_size(config)
    _check_array_sizes(config)
    if config.transfer.sensor:
        _check_transfer_data(config)
        _check_transfer_training(config)
    else:
        _check_paired_run(config)
    if not (config.train.joint or config.train.independent):
        raise ValueError("train.joint and train.independent are both False, which leaves nothing to train")
    return config


def get_longest_horizon(config: ConfigDict) -> int:
    """Returns the number of steps in the longest rollout that a loss term of the run needs."""
    loss = config.loss
    if loss.prediction or loss.output_tie:
        return max(loss.horizon, loss.prediction_horizon)
    return loss.horizon


def fit_config_to_length(config: ConfigDict, length: int) -> ConfigDict:
    """Adapts a config to training sequences that are shorter than `data.length`.

    Args:
        config: A validated run config.
        length: The number of steps that the data allows in a sequence.

    Returns:
        A config with that `data.length`, in which the burn-in, the horizons and the number of starts are
        reduced in proportion.
    """
    original_length = config.data.length
    if length == original_length:
        return config

    settings = {"data.length": length}
    for name, min_value in _MIN_SCALED_VALUES.items():
        value = config.loss[name]
        scaled_value = max(value * length // original_length, min_value)
        settings[f"loss.{name}"] = min(value, scaled_value)
    shortened = override_fields(config, settings)

    scaled_burn_in = config.loss.burn_in * length // original_length
    max_burn_in = length - get_longest_horizon(shortened) - shortened.loss.starts + 1
    shortened.loss.burn_in = min(scaled_burn_in, max_burn_in)
    return shortened


def _check_field_values(config: ConfigDict) -> None:
    for name, value in flatten_config(config).items():
        min_value = _MIN_VALUES.get(name, 0)
        is_out_of_range = isinstance(value, int | float) and not min_value <= value < math.inf
        if value is None or is_out_of_range:
            raise ValueError(f"{name} must be finite and at least {min_value}, not {value}")

    if config.data.observation not in VIEWS:
        raise ValueError(f"data.observation is {config.data.observation!r}; choose from {', '.join(VIEWS)}")
    if config.model.latent_b == 1:
        raise ValueError("model.latent_b must be 0, which means model.latent, or at least 2, not 1")
    if config.seed >= _SEED_LIMIT:
        raise ValueError(f"seed must be below {_SEED_LIMIT}, not {config.seed}")
    long_run_steps = config.report.long_run_steps
    if 0 < long_run_steps < _MIN_LONG_RUN_STEPS:
        raise ValueError(
            f"report.long_run_steps must be 0 or at least {_MIN_LONG_RUN_STEPS}, not {long_run_steps}"
        )


def _check_sequence_length(config: ConfigDict) -> None:
    """Checks that a sequence holds the burn-in and every rollout, and that the data holds a sequence."""
    loss = config.loss
    length = config.data.length
    horizon = get_longest_horizon(config)
    required_length = loss.burn_in + horizon + loss.starts - 1
    if required_length > length:
        field = "loss.horizon" if horizon == loss.horizon else "loss.prediction_horizon"
        raise ValueError(
            f"{field} ({horizon}) does not fit in a sequence of data.length ({length}): after loss.burn_in "
            f"({loss.burn_in}) and with loss.starts ({loss.starts}), it needs a length of {required_length}"
        )
    if 0 < config.data.samples <= length and not config.transfer.sensor:
        raise ValueError(f"data.samples ({config.data.samples}) must be more than data.length ({length})")


def _check_batch_size(config: ConfigDict) -> None:
    states_per_sequence = config.data.length + config.loss.starts * get_longest_horizon(config)
    latent_size = max(config.model.latent, config.model.latent_b)
    element_count = config.train.batch * states_per_sequence * latent_size
    if element_count > _MAX_BATCH_ELEMENTS:
        raise ValueError(
            f"one training step would hold {element_count:,} latent values per model, above the limit of "
            f"{_MAX_BATCH_ELEMENTS:,}; lower train.batch, data.length or model.latent"
        )


def _check_array_sizes(config: ConfigDict) -> None:
    """Checks the arrays outside the training step. XLA aborts the process if it cannot allocate one."""
    report = config.report
    sample_size = max(config.model.latent, config.model.latent_b, _MIN_ELEMENTS_PER_SAMPLE)
    forecast_length = _ENCODED_STEPS + report.forecast_steps
    element_counts = {
        "report.trajectories or report.forecast_steps": report.trajectories * forecast_length * sample_size,
        "report.long_run_steps": _LONG_RUN_COUNT * report.long_run_steps * sample_size,
        "report.starts": report.starts * _MIN_ELEMENTS_PER_SAMPLE,
        "report.mlp_steps": report.mlp_steps * _MIN_ELEMENTS_PER_SAMPLE,
        "data.samples": config.data.samples * _MIN_ELEMENTS_PER_SAMPLE,
        "train.steps_per_call": config.train.steps_per_call * _MIN_ELEMENTS_PER_SAMPLE,
    }
    for fields, element_count in element_counts.items():
        if element_count > _MAX_ARRAY_ELEMENTS:
            raise ValueError(
                f"the run would hold {element_count:,} values at once, above the limit of "
                f"{_MAX_ARRAY_ELEMENTS:,}; lower {fields}"
            )


def _check_paired_run(config: ConfigDict) -> None:
    """Checks a run that is not a transfer."""
    data = config.data
    training_fields = [name for name in ("a", "b", "inputs") if data[name]]
    tested_fields = [name for name in ("a", "b", "inputs") if data[f"test_{name}"]]
    if tested_fields and tested_fields != training_fields:
        raise ValueError(
            "data.test_a, data.test_b and data.test_inputs must match data.a, data.b and data.inputs, but "
            f"there are test files for {tested_fields} and training files for {training_fields}"
        )
    if not data.a and (data.b or data.inputs or not data.system):
        raise ValueError("data.a is missing: name the recording with --config.data.a=FILE")
    if not 0 < data.held_out < 1:
        raise ValueError(f"data.held_out must lie between 0 and 1, not {data.held_out}")

    if data.a:
        simulation_fields = ("data.noise", "data.samples", "train.early_stopping", "report.long_run_steps")
        _check_unset(config, simulation_fields, "with a recording in data.a, since it needs a simulation")
    if data.b:
        _check_unset(config, ("loss.observable", "loss.output_tie"), "with a second recording, data.b")
    _check_unset(config, ("data.inputs_b",), "outside --config=transfer; paired recordings share data.inputs")


def _check_transfer_data(config: ConfigDict) -> None:
    data = config.data
    has_other_files = data.a or data.inputs or data.inputs_b or data.test_b
    if not data.b and (has_other_files or not data.samples):
        raise ValueError("data.b is missing: name B's recording with --config.data.b=FILE")
    can_generate_a = data.system or config.model.frozen
    if not data.a and (data.inputs or not can_generate_a):
        raise ValueError("data.a is missing: name A's recording with --config.data.a=FILE")

    _check_unset(config, ("data.test_a",), "in a transfer, which is tested on data.test_b")
    needs_test_inputs = bool(data.test_b and data.inputs_b)
    if bool(data.test_inputs) != needs_test_inputs:
        raise ValueError(
            "a transfer needs data.test_inputs if and only if it has data.test_b and data.inputs_b"
        )

    # Only a control on a simulated B may hold out nothing, because it is scored on further simulated trials.
    needs_held_out_samples = (data.b or config.train.joint) and not data.test_b
    if data.held_out >= 1 or (needs_held_out_samples and data.held_out == 0):
        raise ValueError(f"data.held_out must lie between 0 and 1, not {data.held_out}")


def _check_transfer_training(config: ConfigDict) -> None:
    if config.train.joint and (not config.train.independent or config.transfer.mapped_twin):
        raise ValueError(
            "a transfer is judged against B alone, so train.joint=True requires train.independent=True and "
            "transfer.mapped_twin=False"
        )
    unsupported_fields = (
        "loss.observable",
        "loss.output_tie",
        "train.early_stopping",
        "report.long_run_steps",
    )
    _check_unset(config, unsupported_fields, "in a transfer")


def _check_unset(config: ConfigDict, fields: tuple[str, ...], context: str) -> None:
    """Raises `ValueError` if one of `fields` is not zero, False or empty. `context` ends the message."""
    for field in fields:
        if config[field]:
            raise ValueError(f"{field}={config[field]!r} cannot be used {context}")
