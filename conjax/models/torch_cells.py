"""PyTorch's recurrent cells as pure JAX functions of a flat state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class TorchLayerWeights(NamedTuple):
    """The parameters of one layer, with PyTorch's names, shapes and order of gates.

    Attributes:
        weight_ih: The (gates * hidden, input) matrix that multiplies the layer's input.
        weight_hh: The (gates * hidden, hidden) matrix that multiplies the layer's hidden state.
        bias_ih: The (gates * hidden,) bias that is added to the first product.
        bias_hh: The (gates * hidden,) bias that is added to the second product.
    """

    weight_ih: jax.Array
    weight_hh: jax.Array
    bias_ih: jax.Array
    bias_hh: jax.Array


# The state of one layer: (h,), or (h, c) for an LSTM.
LayerState = tuple[jax.Array, ...]
# Maps the affine projection of the input, that of h, and the layer's state to its next state.
CellFunction = Callable[[jax.Array, jax.Array, LayerState], LayerState]


def _apply_tanh_cell(input_term: jax.Array, recurrent_term: jax.Array, state: LayerState) -> LayerState:
    return (jnp.tanh(input_term + recurrent_term),)


def _apply_relu_cell(input_term: jax.Array, recurrent_term: jax.Array, state: LayerState) -> LayerState:
    return (jax.nn.relu(input_term + recurrent_term),)


def _apply_gru_cell(input_term: jax.Array, recurrent_term: jax.Array, state: LayerState) -> LayerState:
    (h,) = state
    input_reset, input_update, input_candidate = jnp.split(input_term, 3, axis=-1)
    recurrent_reset, recurrent_update, recurrent_candidate = jnp.split(recurrent_term, 3, axis=-1)
    reset_gate = jax.nn.sigmoid(input_reset + recurrent_reset)
    # The reset gate also scales the recurrent bias, so the two biases cannot be merged.
    candidate = jnp.tanh(input_candidate + reset_gate * recurrent_candidate)
    update_gate = jax.nn.sigmoid(input_update + recurrent_update)
    return (candidate + update_gate * (h - candidate),)


def _apply_lstm_cell(input_term: jax.Array, recurrent_term: jax.Array, state: LayerState) -> LayerState:
    _, c = state
    input_logit, forget_logit, candidate, output_logit = jnp.split(input_term + recurrent_term, 4, axis=-1)
    next_c = jax.nn.sigmoid(forget_logit) * c + jax.nn.sigmoid(input_logit) * jnp.tanh(candidate)
    next_h = jax.nn.sigmoid(output_logit) * jnp.tanh(next_c)
    return next_h, next_c


_CELL_FUNCTIONS: dict[str, CellFunction] = {
    "rnn_tanh": _apply_tanh_cell,
    "rnn_relu": _apply_relu_cell,
    "gru": _apply_gru_cell,
    "lstm": _apply_lstm_cell,
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TorchRNN:
    """A stack of PyTorch recurrent layers in evaluation mode. It is a pytree, so it can be differentiated.

    The state is a flat vector: the h of every layer from the lowest to the highest, followed for an LSTM by
    the c of every layer.

    Attributes:
        layers: The parameters of each layer, starting with the one that receives the input.
        kind: "rnn_tanh", "rnn_relu", "gru" or "lstm".
        batch_first: Whether `run` has the time axis after the batch axes. If False, time is the first axis.
    """

    layers: tuple[TorchLayerWeights, ...]
    kind: str = field(metadata={"static": True})
    batch_first: bool = field(default=True, metadata={"static": True})

    @property
    def input_size(self) -> int:
        """The length of one input."""
        return self.layers[0].weight_ih.shape[1]

    @property
    def hidden_size(self) -> int:
        """The length of one layer's h."""
        return self.layers[0].weight_hh.shape[1]

    @property
    def state_size(self) -> int:
        """The length of the flat state."""
        vectors_per_layer = 2 if self.kind == "lstm" else 1
        return self.hidden_size * len(self.layers) * vectors_per_layer

    def step(self, state: ArrayLike, u: ArrayLike) -> jax.Array:
        """Advances the state by one time step.

        Args:
            state: Shape (..., state_size).
            u: The input, of shape (..., input_size), with the same leading axes as `state`.

        Returns:
            The next state, with the shape of `state`.

        Raises:
            ValueError: If `state` or `u` has another shape.
        """
        state = jnp.asarray(state)
        layer_input = jnp.asarray(u)
        expected_input_shape = (*state.shape[:-1], self.input_size)
        if state.shape[-1:] != (self.state_size,) or layer_input.shape != expected_input_shape:
            raise ValueError(
                f"step takes a state (..., {self.state_size}) and an input (..., {self.input_size}), "
                f"got {state.shape} and {layer_input.shape}"
            )

        apply_cell = _CELL_FUNCTIONS[self.kind]
        vectors = jnp.split(state, self.state_size // self.hidden_size, axis=-1)
        for index, layer in enumerate(self.layers):
            layer_slice = slice(index, None, len(self.layers))  # This layer's h, and its c if it has one.
            input_term = _apply_affine(layer_input, layer.weight_ih, layer.bias_ih)
            recurrent_term = _apply_affine(vectors[index], layer.weight_hh, layer.bias_hh)
            vectors[layer_slice] = apply_cell(input_term, recurrent_term, tuple(vectors[layer_slice]))
            layer_input = vectors[index]
        return jnp.concatenate(vectors, axis=-1)

    def run(self, inputs: ArrayLike, state: ArrayLike | None = None) -> jax.Array:
        """Computes the state after each input.

        Args:
            inputs: Shape (..., time, input_size), or (time, ..., input_size) if `batch_first` is False.
            state: The initial state, of shape (..., state_size). Zeros by default.

        Returns:
            The states, with the shape of `inputs` except for a last axis of length `state_size`.

        Raises:
            ValueError: If `inputs` or `state` has another shape.
        """
        inputs = jnp.asarray(inputs)
        if self.batch_first:
            time_axis = inputs.ndim - 2
            leading_axes = "..., time"
        else:
            time_axis = 0
            leading_axes = "time, ..."
        if inputs.ndim < 2 or inputs.shape[-1] != self.input_size:
            raise ValueError(f"run takes inputs ({leading_axes}, {self.input_size}), got {inputs.shape}")

        dtype = jnp.result_type(inputs, self.layers[0].weight_hh)
        if state is None:
            batch_shape = inputs.shape[:time_axis] + inputs.shape[time_axis + 1 : -1]
            state = jnp.zeros((*batch_shape, self.state_size), dtype)
        return _scan_steps(self, jnp.asarray(state, dtype), inputs, time_axis)

    def output(self, state: ArrayLike) -> jax.Array:
        """Selects the h of the highest layer, which PyTorch calls `output`.

        Args:
            state: Shape (..., state_size).

        Returns:
            Shape (..., hidden_size).
        """
        stop = self.hidden_size * len(self.layers)
        return jnp.asarray(state)[..., stop - self.hidden_size : stop]


@partial(jax.jit, static_argnames="time_axis")
def _scan_steps(model: TorchRNN, initial_state: jax.Array, inputs: jax.Array, time_axis: int) -> jax.Array:
    def apply_step(state: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        next_state = model.step(state, u)
        return next_state, next_state

    _, states = jax.lax.scan(apply_step, initial_state, jnp.moveaxis(inputs, time_axis, 0))
    return jnp.moveaxis(states, 0, time_axis)


def _apply_affine(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    # Accelerators multiply float32 matrices in lower precision by default, which would not match PyTorch.
    with jax.default_matmul_precision("highest"):
        product = x @ weight.T
    # An explicit broadcast also works under `jax.numpy_rank_promotion("raise")`.
    return product + jnp.broadcast_to(bias, product.shape)
