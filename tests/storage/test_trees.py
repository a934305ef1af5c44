import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pytest

from conjax.maps import MAPS
from conjax.storage.trees import STORED_KEYS, from_arrays, to_arrays
from conjax.training.early_stopping import BestModels
from conjax.training.optimizers import OPTIMIZERS
from conjax.training.passes import ModelPair
from conjax.training.step import TrainState


class CustomMap(NamedTuple):
    scales: np.ndarray


def list_array_fields(node_type):
    if dataclasses.is_dataclass(node_type):
        return [field.name for field in dataclasses.fields(node_type) if not field.metadata.get("static")]
    return list(node_type._fields)


@pytest.mark.parametrize("node_type", {**STORED_KEYS, **dict.fromkeys(MAPS.values())})
def test_every_field_has_a_distinct_stored_key(node_type):
    stored_keys = STORED_KEYS[node_type]
    assert list(stored_keys) == list_array_fields(node_type)
    assert len(set(stored_keys.values())) == len(stored_keys)


def test_the_names_of_the_arrays_are_those_of_the_released_format():
    pair = ModelPair(None, None, CustomMap(np.ones(2)))
    soap_state = OPTIMIZERS["soap"](0.1, 0.0).init(np.ones((1, 2), np.float32))
    state = TrainState(step=3, pair=pair, optimizer_states={"h": soap_state}, simulator_state=np.ones(4))
    assert list(to_arrays({"best": BestModels(pair, np.ones(2)), "states": state})) == [
        "best-0-h-scales",
        "best-1",
        "states-step",
        "states-pair-h-scales",
        "states-optimizer-h-0-0",
        "states-optimizer-h-0-1-0-first",
        "states-optimizer-h-0-1-0-second",
        "states-optimizer-h-0-1-0-covariances-1",
        "states-optimizer-h-0-1-0-bases-1",
        "states-carried",
    ]


def test_a_tree_is_rebuilt_by_name():
    template = TrainState(0, None, {}, np.zeros(2))
    arrays = {"carried": np.array([1.0, 2.0]), "step": 7, "unused": 0}
    expected = TrainState(7, None, {}, np.array([1.0, 2.0]))
    jax.tree.map(np.testing.assert_array_equal, from_arrays(template, arrays), expected)


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [({}, "the array h-scales is missing"), ({"h-scales": np.ones(3)}, r"has the shape \(3,\), not \(2,\)")],
)
def test_a_missing_or_misshapen_array_is_named(arrays, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        from_arrays({"h": CustomMap(np.ones(2))}, arrays)
