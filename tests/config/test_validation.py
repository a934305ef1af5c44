import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conjax
from conjax.config.loading import override_fields
from conjax.config.validation import fit_config_to_length, validate_config
from tests.conftest import build_smoke_config


@pytest.mark.parametrize(
    ("config_name", "fields", "cause"),
    [
        ("transfer", {"data.a": "long.npy"}, "data.b is missing"),
        ("transfer", {"train.independent": False}, "judged against B alone"),
        ("transfer", {"data.held_out": 0.0}, "data.held_out must lie between 0 and 1"),
        ("transfer", {"data.b": "b.npy", "data.test_inputs": "u.npy"}, "needs data.test_inputs if and only"),
        (
            "transfer",
            {"train.early_stopping": True},
            "train.early_stopping=True cannot be used in a transfer",
        ),
        ("smoke", {"data.b": "b.npy"}, "data.a is missing"),
        ("smoke", {"data.a": "a.npy", "data.noise": 0.1}, "data.noise=0.1 cannot be used with a recording"),
        ("smoke", {"data.a": "a.npy", "data.test_b": "b.npy"}, r"test files for \['b'\]"),
        ("smoke", {"train.joint": False, "train.independent": False}, "nothing to train"),
        ("smoke", {"train.learning_rate": float("nan")}, "train.learning_rate must be finite"),
    ],
)
def test_an_invalid_config_is_rejected_with_its_cause(config_name, fields, cause):
    config = override_fields(conjax.load_config(config_name), fields)
    with pytest.raises(ValueError, match=cause):
        validate_config(config)


@pytest.mark.parametrize("fields", [{"train.joint": False}, {"data.b": "b.npy", "data.test_b": "test.npy"}])
def test_a_transfer_with_other_test_data_may_hold_out_nothing(fields):
    config = override_fields(conjax.load_config("transfer"), fields | {"data.held_out": 0.0})
    assert validate_config(config) == config


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(8, 47), st.integers(0, 24), st.integers(1, 16), st.integers(1, 8))
def test_a_shortened_config_is_still_valid(length, burn_in, horizon, starts):
    config = build_smoke_config(
        data__length=48, loss__burn_in=burn_in, loss__horizon=horizon, loss__starts=starts
    )
    assert validate_config(fit_config_to_length(config, length)).data.length == length
