"""Ports PyTorch's RNN, GRU and LSTM layers to JAX. PyTorch is imported only if the source is a module."""

import dataclasses
import math
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from safetensors import safe_open

from conjax.models.torch_cells import TorchLayerWeights, TorchRNN
from conjax.readers.errors import format_names, prefix_errors
from conjax.readers.limits import check_element_count, check_file
from conjax.readers.numpy_files import list_numpy_arrays
from conjax.trials import convert_to_array

# It also matches reversed, pruned and parametrized weights, so that the error for them can name the cause.
_RECURRENT_WEIGHT_KEY = re.compile(r"(?P<prefix>.*?)(parametrizations\.)?weight_[ih]h(_l0)?([_.][a-z].*)?")
_LAYER_SUFFIX = re.compile(r"_l\d+$")
_WEIGHT_NAMES = ("weight_ih", "weight_hh")
_BIAS_NAMES = ("bias_ih", "bias_hh")
# PyTorch stacks the matrices of all gates, so weight_hh has the shape (gate_count * hidden, hidden).
_FAMILY_BY_GATE_COUNT = {1: "rnn", 3: "gru", 4: "lstm"}


class _RecurrentKeys(NamedTuple):
    """The part of a state dict that belongs to one recurrent module.

    Attributes:
        prefix: What its keys start with, such as "encoder.rnn.".
        keys: Its keys, including the prefix.
        is_cell: Whether it is a cell, whose keys have no layer suffix such as "_l0".
    """

    prefix: str
    keys: set[str]
    is_cell: bool


def from_torch(state_dict: Any, prefix: str | None = None, *, nonlinearity: str | None = None) -> TorchRNN:
    """Ports an `nn.RNN`, `nn.GRU` or `nn.LSTM` of any depth, or the corresponding cell, to JAX.

    Args:
        state_dict: A state dict of tensors, arrays or lists; the path of a .safetensors or .npz file; or a
            `torch.nn.Module`. The port of a module is checked against a copy of the module on random inputs.
        prefix: What the recurrent module's keys start with, such as "rec.". Required if there are several.
        nonlinearity: "tanh" or "relu". Required for the weights of a plain RNN, which do not record it.

    Returns:
        The recurrent module in evaluation mode, as a JAX pytree. Its `run` takes (time, ..., input) if the
        source is a module with `batch_first=False`, and (..., time, input) otherwise.

    Raises:
        ValueError: If the weights are missing, have inconsistent shapes, are not finite or are not those of a
            standard layer; or if a module computes another step than its port.
    """
    if isinstance(state_dict, str | os.PathLike):
        with prefix_errors(os.fspath(state_dict)):
            weights = _read_weights(Path(state_dict).expanduser(), prefix)
            return from_torch(weights, prefix, nonlinearity=nonlinearity)
    if hasattr(state_dict, "named_modules"):
        return _port_module(state_dict, prefix, nonlinearity)
    if not isinstance(state_dict, Mapping):
        raise ValueError(f"expected a state dict, a path or a module, got {type(state_dict).__name__}")
    return _build_port(state_dict, _find_recurrent_keys(state_dict, prefix), nonlinearity)


def _port_module(module: Any, prefix: str | None, nonlinearity: str | None) -> TorchRNN:
    """Ports the recurrent layer in a `torch.nn.Module`, and checks the port against the module."""
    from conjax.readers.torch_verification import verify_port  # Imports PyTorch.

    state_dict = module.state_dict()
    recurrent_keys = _find_recurrent_keys(state_dict, prefix)
    layer_path = recurrent_keys.prefix.rpartition(".")[0]
    layer = module.get_submodule(layer_path)
    module_nonlinearity = getattr(layer, "nonlinearity", None)
    if isinstance(module_nonlinearity, str):
        if nonlinearity not in (None, module_nonlinearity):
            raise ValueError(f"nonlinearity is {nonlinearity!r}, but the module's is {module_nonlinearity!r}")
        nonlinearity = module_nonlinearity

    port = _build_port(state_dict, recurrent_keys, nonlinearity)
    port = dataclasses.replace(port, batch_first=bool(getattr(layer, "batch_first", True)))
    verify_port(port, module, layer_path, recurrent_keys.is_cell)
    return port


def _read_weights(path: Path, prefix: str | None) -> dict[str, np.ndarray]:
    """Reads only the recurrent module's tensors, so the size of the rest of the model does not matter."""
    check_file(path)
    suffix = path.suffix.lower()
    if suffix == ".npz":
        archive = list_numpy_arrays(path)
        keys = _find_recurrent_keys(archive, prefix).keys
        check_element_count(sum(archive[key].size for key in keys))
        return {key: archive[key].load()[0] for key in keys}
    if suffix == ".safetensors":
        with safe_open(path, framework="numpy") as file:
            keys = _find_recurrent_keys(file.keys(), prefix).keys
            check_element_count(sum(math.prod(file.get_slice(key).get_shape()) for key in keys))
            return {key: file.get_tensor(key) for key in keys}
    raise ValueError(
        "PyTorch's own files are pickles, which are not opened; "
        "pass a state dict, or a .safetensors or .npz file"
    )


def _find_recurrent_keys(state_dict_keys: Collection[str], prefix: str | None) -> _RecurrentKeys:
    """Selects the recurrent module with the given `prefix`, or the only one."""
    all_keys = [str(key) for key in state_dict_keys]
    matches = map(_RECURRENT_WEIGHT_KEY.fullmatch, all_keys)
    prefixes = sorted({match["prefix"] for match in matches if match})
    if not prefixes:
        raise ValueError(
            f"no RNN, GRU or LSTM weights in {format_names(all_keys)}; if this is a checkpoint, "
            "pass the state dict inside it"
        )

    candidates = [candidate for candidate in prefixes if candidate in (prefix, f"{prefix}.")]
    if not candidates and not prefix:
        candidates = prefixes
    if len(candidates) != 1:
        problem = f"no recurrent weights start with {prefix!r}" if prefix else "several recurrent modules"
        raise ValueError(f"{problem}; give one of these as the prefix: {format_names(map(repr, prefixes))}")

    (module_prefix,) = candidates
    is_cell = f"{module_prefix}weight_hh" in all_keys
    if is_cell:
        # Any other parameter of a cell may take part in its step, so it is included and later rejected.
        key_starts: tuple[str, ...] = (module_prefix,)
    else:
        key_starts = tuple(module_prefix + start for start in ("weight_", "bias_", "parametrizations."))
    keys = {key for key in all_keys if key.startswith(key_starts)}
    return _RecurrentKeys(module_prefix, keys, is_cell)


def _build_port(
    state_dict: Mapping[str, Any], recurrent_keys: _RecurrentKeys, nonlinearity: str | None
) -> TorchRNN:
    prefix = recurrent_keys.prefix
    suffixes = _list_layer_suffixes(recurrent_keys.keys)
    _check_keys(recurrent_keys, suffixes)
    weights = {key: convert_to_array(state_dict[key], key) for key in recurrent_keys.keys}

    recurrent_key = f"{prefix}weight_hh{suffixes[0]}"
    recurrent_shape = weights[recurrent_key].shape
    family = _infer_family(recurrent_key, recurrent_shape)
    row_count, hidden_size = recurrent_shape

    layers = []
    input_shape = weights[f"{prefix}weight_ih{suffixes[0]}"].shape[-1:]
    for suffix in suffixes:
        expected_shapes = {
            "weight_ih": (row_count, *input_shape),
            "weight_hh": recurrent_shape,
            "bias_ih": (row_count,),
            "bias_hh": (row_count,),
        }
        parameters = {}
        for name, shape in expected_shapes.items():
            parameters[name] = jnp.asarray(_get_parameter(weights, prefix + name + suffix, shape))
        layers.append(TorchLayerWeights(**parameters))
        input_shape = (hidden_size,)
    return TorchRNN(tuple(layers), _select_kind(family, nonlinearity))


def _list_layer_suffixes(keys: set[str]) -> list[str]:
    """Returns "_l0", "_l1", ... for a stack of layers, or one empty suffix for a cell."""
    matches = map(_LAYER_SUFFIX.search, keys)
    layer_count = len({match[0] for match in matches if match})
    if layer_count == 0:
        return [""]
    return [f"_l{index}" for index in range(layer_count)]


def _check_keys(recurrent_keys: _RecurrentKeys, suffixes: list[str]) -> None:
    """Raises ValueError unless the keys are exactly those of a standard module, with or without biases."""
    prefix = recurrent_keys.prefix
    names = list(_WEIGHT_NAMES)
    if any(key.startswith(f"{prefix}bias_") for key in recurrent_keys.keys):
        names.extend(_BIAS_NAMES)
    expected_keys: set[str] = set()
    for suffix in suffixes:
        expected_keys.update(prefix + name + suffix for name in names)

    unexpected_keys = sorted(recurrent_keys.keys - expected_keys)
    if unexpected_keys:
        raise ValueError(
            f"{format_names(unexpected_keys)}: not the weights of a standard layer. Custom cells, "
            "bidirectional layers, a projection (proj_size), pruning and parametrization are not supported"
        )
    missing_keys = sorted(expected_keys - recurrent_keys.keys)
    if missing_keys:
        raise ValueError(f"the state dict lacks {format_names(missing_keys)}")


def _infer_family(key: str, shape: tuple[int, ...]) -> str:
    """Returns "rnn", "gru" or "lstm" from the shape of a recurrent weight matrix."""
    if len(shape) == 2 and shape[1] > 0:
        gate_count, remainder = divmod(shape[0], shape[1])
        if remainder == 0 and gate_count in _FAMILY_BY_GATE_COUNT:
            return _FAMILY_BY_GATE_COUNT[gate_count]
    raise ValueError(f"{key} has shape {shape}, expected (gates * hidden, hidden) with 1, 3 or 4 gates")


def _get_parameter(weights: Mapping[str, np.ndarray], key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a validated parameter, or zeros for the bias of a module that has none."""
    if key not in weights:
        return np.zeros(shape)
    parameter = weights[key]
    if parameter.shape != shape:
        raise ValueError(f"{key} has shape {parameter.shape}, but the other weights require {shape}")
    if not np.isfinite(parameter).all():
        raise ValueError(f"{key} holds NaN or infinite values")
    return parameter


def _select_kind(family: str, nonlinearity: str | None) -> str:
    """Returns the `TorchRNN.kind` for a family of layers and the caller's `nonlinearity`."""
    if family == "rnn":
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}; the weights of a plain RNN do "
                "not record it"
            )
        return f"rnn_{nonlinearity}"
    if nonlinearity not in (None, "tanh"):
        raise ValueError(
            f"nonlinearity {nonlinearity!r} applies to a plain RNN, but these are {family.upper()} weights"
        )
    return family
