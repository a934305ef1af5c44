"""Checks that a ported RNN computes the same step as the PyTorch module that it was read from.

Weights do not determine the step. A subclass can override `forward`, a hook can replace an input or an
output, and a parent module can change the state between two calls. Each of these is found by calling a
copy of the module on random inputs.

This module imports PyTorch. Import it only when the caller has passed a PyTorch module.
"""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from conjax.models.torch_cells import TorchRNN
from conjax.readers.torch_sandbox import (
    copy_module,
    flatten_tensors,
    get_float_dtype,
    has_forward,
    isolate_torch_state,
    reset_random_state,
)

# About 100 times the rounding error of float32. It applies to the values and to the weights.
RELATIVE_TOLERANCE = 1e-5
# Standard deviations of the test inputs. The larger one reaches limits such as a clamp on the state.
INPUT_SCALES = (1.0, 30.0)
# These differ, so that a module that exchanges the time and batch axes returns another shape.
STEP_COUNT = 6
BATCH_SIZE = 4

_STATE_DICT_ADVICE = "If its step is the standard one, pass its state_dict(), which is not checked"
_CUSTOM_STEP_ADVICE = "Write the step as a JAX function, or pass the module's own states to conjax.Recording"

# The arrays of a state in PyTorch's shapes: [h], or [h, c] for an LSTM. Empty for the default state.
StateArrays = list[np.ndarray]


class LayerCall(NamedTuple):
    """One call of the recurrent layer.

    Attributes:
        inputs: The input, in the layer's own layout. None if it was not a plain tensor.
        state: The state that the layer received.
        results: Every tensor that the layer returned.
    """

    inputs: np.ndarray | None
    state: StateArrays
    results: list[np.ndarray]


class ParentCall(NamedTuple):
    """One call of a module that contains the recurrent layer.

    Attributes:
        state: The state that was passed to the parent.
        layer_calls: The calls that the parent made to the recurrent layer, in order.
        results: Every tensor that the parent returned.
    """

    state: StateArrays
    layer_calls: list[LayerCall]
    results: list[np.ndarray]


def verify_port(port: TorchRNN, module: Any, layer_path: str, is_cell: bool) -> None:
    """Checks `port` against a recurrent layer, and against each module that contains the layer.

    Args:
        port: The JAX model that was built from the layer's weights.
        module: The `torch.nn.Module` that the caller passed. It is copied, and never called itself.
        layer_path: The dotted path of the layer in `module`, or "" for `module` itself.
        is_cell: Whether the layer takes one time step, like `nn.GRUCell`, instead of a sequence.

    Raises:
        ValueError: If the module computes another step than `port`, or cannot be called to find out.
    """
    layer = module.get_submodule(layer_path)
    if not has_forward(layer):
        return  # A container of parameters defines no step.
    reference = _PortReference(port, is_cell)
    with isolate_torch_state():
        _verify_layer(reference, layer)
        _verify_parents(reference, module, layer_path)


class _PortReference:
    """Evaluates a port with the argument and result shapes of the PyTorch layer."""

    def __init__(self, port: TorchRNN, is_cell: bool) -> None:
        self.port = port
        self.is_cell = is_cell
        self.state_part_count = 2 if port.kind == "lstm" else 1
        self.rng = np.random.default_rng(0)
        # A network with a high gain amplifies rounding errors. This port measures by how much.
        self.perturbed_port = jax.tree.map(self._perturb_weight, port)

    def _perturb_weight(self, weight: jax.Array) -> np.ndarray:
        factors = 1 + RELATIVE_TOLERANCE * self.rng.standard_normal(weight.shape)
        return (np.asarray(weight) * factors).astype(weight.dtype)

    def sample_state(self, batch_size: int) -> StateArrays:
        """Draws a state whose entries are in the range of tanh, and exact in float32."""
        shape: tuple[int, ...] = (batch_size, self.port.hidden_size)
        if not self.is_cell:
            shape = (len(self.port.layers), *shape)
        parts = self.rng.uniform(-1, 1, (self.state_part_count, *shape))
        return list(parts.astype(np.float32))

    def count_steps(self, call: LayerCall) -> int | None:
        """Returns the number of time steps in `call`, or None for a packed sequence."""
        if call.inputs is None:
            return None
        return len(self._move_time_axis_first(call.inputs))

    def get_final_state(self, call: LayerCall) -> StateArrays:
        """Returns the state after `call`. A sequence layer returns it after its outputs."""
        if self.is_cell:
            return call.results[: self.state_part_count]
        return call.results[-self.state_part_count :]

    def _move_time_axis_first(self, inputs: np.ndarray) -> np.ndarray:
        if self.is_cell:
            return inputs[np.newaxis]
        if self.port.batch_first:
            return np.moveaxis(inputs, -2, 0)
        return inputs

    def compute_results(self, port: TorchRNN, inputs: np.ndarray, state: StateArrays) -> list[np.ndarray]:
        """Returns what a stock layer returns: [h] or [h, c], after the outputs if it is not a cell."""
        inputs = self._move_time_axis_first(inputs)
        batch_shape = inputs.shape[1:-1]
        if state:
            parts = np.reshape(state, (-1, *batch_shape, port.hidden_size))
            flat_state = np.concatenate(parts, axis=-1)
        else:
            flat_state = np.zeros((*batch_shape, port.state_size))
        time_major_port = dataclasses.replace(port, batch_first=False)
        states = np.asarray(time_major_port.run(inputs, flat_state))

        parts = np.stack(np.split(states[-1], port.state_size // port.hidden_size, axis=-1))
        if self.is_cell:
            return list(parts)
        outputs = np.asarray(port.output(states))
        if port.batch_first:
            outputs = np.moveaxis(outputs, 0, -2)
        return [outputs, *np.split(parts, self.state_part_count)]

    def describe_mismatch(self, call: LayerCall) -> str | None:
        """Returns how the results of `call` differ from the port's, or None if they agree."""
        if call.inputs is None:
            return None
        if not call.results:
            return "it returns no tensor"
        expected = self.compute_results(self.port, call.inputs, call.state)
        perturbed = self.compute_results(self.perturbed_port, call.inputs, call.state)
        if not self.is_cell and len(call.results) == 1:
            expected = [_select_by_shape(expected, call.results[0].shape)]
            perturbed = [_select_by_shape(perturbed, call.results[0].shape)]

        # A subclass may omit the last results, or append its own.
        for result, expected_result, perturbed_result in zip(call.results, expected, perturbed, strict=False):
            if result.shape != expected_result.shape:
                return f"it returns shape {result.shape}, expected {expected_result.shape}"
            sensitivity = np.max(np.abs(perturbed_result - expected_result))
            tolerance = sensitivity + RELATIVE_TOLERANCE * np.max(np.abs(expected_result))
            error = np.max(np.abs(result - expected_result))
            if not error <= tolerance:
                return f"the results differ by up to {error:.3g}, and the tolerance is {tolerance:.3g}"
        return None


def _select_by_shape(results: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Selects the outputs, the final h or the last output, for a subclass that returns only one of them."""
    outputs, final_h = results[:2]
    for candidate in (outputs, final_h, final_h[-1]):
        if candidate.shape == shape:
            return candidate
    return outputs


def _verify_layer(reference: _PortReference, layer: Any) -> None:
    """Raises ValueError unless `layer`, with its hooks, returns the same results as the port."""
    port = reference.port
    if reference.is_cell:
        input_shape: tuple[int, ...] = (BATCH_SIZE, port.input_size)
    elif port.batch_first:
        input_shape = (BATCH_SIZE, STEP_COUNT, port.input_size)
    else:
        input_shape = (STEP_COUNT, BATCH_SIZE, port.input_size)

    class_name = type(layer).__name__
    for scale in INPUT_SCALES:
        inputs = scale * reference.rng.standard_normal(input_shape, dtype=np.float32)
        state = reference.sample_state(BATCH_SIZE)
        try:
            call = _call_layer(copy_module(layer), inputs, state, reference.is_cell)
        except Exception as error:  # The caller's own `forward` can raise any type.
            raise ValueError(
                f"cannot check the port against {class_name}: calling a copy as module(input, state) raised "
                f"{type(error).__name__}: {error}. {_STATE_DICT_ADVICE}"
            ) from error
        mismatch = reference.describe_mismatch(call)
        if mismatch:
            raise ValueError(
                f"{class_name} does not compute the standard {port.kind} step of its weights: {mismatch}. "
                f"An overridden forward or a forward hook cannot be ported. {_CUSTOM_STEP_ADVICE}"
            )


def _call_layer(layer: Any, inputs: np.ndarray, state: StateArrays, is_cell: bool) -> LayerCall:
    """Calls `layer`. A sequence layer whose `forward` takes no state starts from its default state."""
    if not is_cell and _count_positional_parameters(layer) == 1:
        state = []
    results = _call_module(layer, inputs, state)
    return LayerCall(inputs, state, results)


def _count_positional_parameters(module: Any) -> int:
    """Counts the named positional parameters of `forward`. Returns 0 if it takes `*args` or is compiled."""
    if not inspect.isroutine(module.forward):
        return 0
    specification = inspect.getfullargspec(module.forward)
    if specification.varargs:
        return 0
    return len(specification.args) - inspect.ismethod(module.forward)


def _call_module(module: Any, inputs: np.ndarray, state: StateArrays) -> list[np.ndarray]:
    """Calls `module(inputs)`, `module(inputs, h)`, `module(inputs, (h, c))` or `module(inputs, h, c)`."""
    dtype = get_float_dtype(module)
    input_tensor = torch.tensor(inputs)
    if input_tensor.is_floating_point():
        input_tensor = input_tensor.to(dtype)
    state_tensors = tuple(torch.tensor(part, dtype=dtype) for part in state)

    reset_random_state()
    if len(state) < 2:
        return flatten_tensors(module(input_tensor, *state_tensors))
    try:
        return flatten_tensors(module(input_tensor, state_tensors))
    except TypeError:
        return flatten_tensors(module(input_tensor, *state_tensors))


def _verify_parents(reference: _PortReference, module: Any, layer_path: str) -> None:
    """Raises ValueError if a module that contains the layer changes the layer's step or its state."""
    path_parts = layer_path.split(".") if layer_path else []
    advice = f"To port the layer alone, pass module.get_submodule({layer_path!r})"
    uncallable_names = []
    is_verified = False
    for depth in range(len(path_parts)):
        parent = module.get_submodule(".".join(path_parts[:depth]))
        # The wrapper from `torch.compile` only calls its child `_orig_mod`, after a long compilation.
        if not has_forward(parent) or path_parts[depth] == "_orig_mod":
            continue
        class_name = type(parent).__name__
        call_pairs = list(_record_parent_calls(reference, parent, ".".join(path_parts[depth:])))
        if not call_pairs:
            uncallable_names.append(class_name)
            continue
        is_verified = True
        for call_pair in call_pairs:
            change = _describe_parent_change(reference, call_pair)
            if change:
                raise ValueError(
                    f"{class_name} does not compute the standard {reference.port.kind} step of its layer "
                    f"{layer_path!r}: {change}. {_CUSTOM_STEP_ADVICE}. {advice}"
                )

    # A sequence layer contains its own loop over time. A cell's loop is in the parent, so it must be checked.
    if reference.is_cell and uncallable_names and not is_verified:
        raise ValueError(
            f"cannot check whether {uncallable_names[-1]} changes the state of its cell {layer_path!r}: "
            f"a copy could not be called as module(input) or module(input, state). {advice}"
        )


def _record_parent_calls(
    reference: _PortReference, parent: Any, layer_path: str
) -> Iterator[tuple[ParentCall, ParentCall]]:
    """Yields two consecutive calls of a copy of `parent`, for each form of arguments that it accepts."""
    # The time and batch axes have one length, because their order is unknown. It differs from the number of
    # layers, so that a sequence of outputs never has the shape of a state.
    axis_length = len(reference.port.layers) + STEP_COUNT
    for first_state, second_state in _generate_parent_states(reference, axis_length):
        for inputs in _generate_parent_inputs(reference, parent, axis_length):
            try:
                parent_copy = copy_module(parent)
                layer_calls = _attach_recorder(parent_copy.get_submodule(layer_path), reference)
                first_call = _call_parent(parent_copy, inputs, first_state, layer_calls)
                second_call = _call_parent(parent_copy, inputs, second_state, layer_calls)
            except Exception:  # The parent rejects these arguments, with an error of any type.
                continue
            yield first_call, second_call
            break


def _generate_parent_states(
    reference: _PortReference, batch_size: int
) -> Iterator[tuple[StateArrays, StateArrays]]:
    """Yields the states for two calls: none, in the layer's shape, and without a layer axis of length 1."""
    yield [], []
    first_state = reference.sample_state(batch_size)
    second_state = reference.sample_state(batch_size)
    yield first_state, second_state
    if not reference.is_cell and len(reference.port.layers) == 1:
        yield [part[0] for part in first_state], [part[0] for part in second_state]


def _generate_parent_inputs(reference: _PortReference, parent: Any, axis_length: int) -> Iterator[np.ndarray]:
    """Yields sequences and then single steps, with each feature count that a submodule of `parent` takes."""
    feature_counts = [reference.port.input_size]
    has_embedding = False
    for submodule in parent.modules():
        has_embedding |= isinstance(submodule, torch.nn.Embedding)
        for attribute in ("in_features", "in_channels", "input_size"):
            feature_count = getattr(submodule, attribute, None)
            if isinstance(feature_count, int) and feature_count not in feature_counts:
                feature_counts.append(feature_count)

    for leading_shape in ((axis_length, axis_length), (axis_length,)):
        if has_embedding:
            yield reference.rng.integers(2, size=leading_shape)
        for feature_count in feature_counts:
            yield reference.rng.standard_normal((*leading_shape, feature_count), dtype=np.float32)


def _attach_recorder(layer: Any, reference: _PortReference) -> list[LayerCall]:
    """Returns a list that receives every later call of `layer.forward`, including direct ones."""
    layer_calls = []
    original_forward = layer.forward

    def record_call(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(original_forward).bind(*args, **kwargs)
        inputs, *other_arguments = [*arguments.args, *arguments.kwargs.values()]
        input_array = None
        if isinstance(inputs, torch.Tensor):
            input_array = flatten_tensors(inputs)[0]
        state = []
        if other_arguments and other_arguments[0] is not None:
            state = flatten_tensors(other_arguments)[: reference.state_part_count]
        results = original_forward(*args, **kwargs)
        layer_calls.append(LayerCall(input_array, state, flatten_tensors(results)))
        return results

    layer.forward = record_call
    return layer_calls


def _call_parent(
    parent: Any, inputs: np.ndarray, state: StateArrays, layer_calls: list[LayerCall]
) -> ParentCall:
    layer_calls.clear()
    results = _call_module(parent, inputs, state)
    return ParentCall(state, list(layer_calls), results)


def _describe_parent_change(reference: _PortReference, call_pair: Sequence[ParentCall]) -> str | None:
    """Returns how a parent changes the layer's step in two consecutive calls, or None if it does not."""
    first_call, second_call = call_pair
    if not first_call.layer_calls:
        return "its forward never calls the layer"

    # The parent may pass options to a subclass, or modify the weights before the call.
    last_layer_call = first_call.layer_calls[-1]
    mismatch = reference.describe_mismatch(last_layer_call)
    if mismatch:
        return mismatch

    calls_layer_once = len(first_call.layer_calls) == 1
    layer_calls = first_call.layer_calls
    if calls_layer_once and reference.count_steps(last_layer_call) == 1:
        # The parent is itself one step, so the state passes from one of its calls to the next.
        layer_calls = first_call.layer_calls + second_call.layer_calls
    if not _is_state_preserved(reference, layer_calls, second_call.state):
        return "it changes the state between two calls of the layer"
    if calls_layer_once and _returns_changed_state(reference, first_call):
        return "it returns another state than the layer does"
    return None


def _is_state_preserved(
    reference: _PortReference, layer_calls: list[LayerCall], passed_state: StateArrays
) -> bool:
    """Returns whether each call starts from an initial state or from the result of an earlier call."""
    valid_states = [[], passed_state, layer_calls[0].state]
    for call in layer_calls:
        if not any(_are_states_equal(call.state, state) for state in valid_states):
            return False
        valid_states.append(reference.get_final_state(call))
    return True


def _returns_changed_state(reference: _PortReference, call: ParentCall) -> bool:
    """Returns whether a parent that takes a state returns arrays of its shape, but not the layer's state."""
    (layer_call,) = call.layer_calls
    if not call.state or not _are_states_equal(call.state, layer_call.state):
        return False
    final_state = reference.get_final_state(layer_call)
    returned_parts = [result for result in call.results if result.shape == call.state[0].shape]
    if len(returned_parts) < len(final_state):
        return False
    for part in final_state:
        if not any(_are_states_equal([part], [result]) for result in returned_parts):
            return True
    return False


def _are_states_equal(first: StateArrays, second: StateArrays) -> bool:
    """Compares two states up to rounding and shape, so that a parent may add or remove an axis."""
    if [part.size for part in first] != [part.size for part in second]:
        return False
    for first_part, second_part in zip(first, second, strict=True):
        tolerance = RELATIVE_TOLERANCE * np.max(np.abs(first_part))
        if not np.allclose(first_part.ravel(), second_part.ravel(), rtol=0, atol=tolerance):
            return False
    return True
