"""The user-facing interface of a trained model, in the units of the data and with any leading axes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from conjax.models.base import Network
from conjax.observations import Standardizer, average_inputs_over_stride
from conjax.states import map_leading_axes, use_full_precision


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    """A trained network with the standardization and the stride of its data.

    If the system is driven, the input `u[t]` acts from `x[t]` to `x[t + 1]`, and `step(z[t], u[t + 1])`
    predicts `z[t + 1]`.

    Attributes:
        network: the model, which works in standardized units.
        units: the mean and scale of the observations.
        input_units: the mean and scale of the inputs, or None if the system is not driven.
        stride: the number of recorded samples in one model step. `encode`, `step` and `decode` count time in
            model steps. The other methods take samples as recorded.
    """

    network: Network
    units: Standardizer
    input_units: Standardizer | None = None
    stride: int = 1

    def encode(self, x: Any, u: Any = None) -> jax.Array:
        """Computes the latent states of observed sequences.

        Args:
            x: (..., time, observed) observations, one for each model step.
            u: (..., time, inputs) inputs, if the system is driven.

        Returns:
            (..., time, latent) states. `z[t]` depends on `x[:t + 1]` and `u[:t + 1]`.

        Raises:
            ValueError: if a shape is wrong, or `u` is missing or unexpected.
        """
        x = self._validate_sequence(x)
        standardized_x = self.units.standardize(x)
        standardized_u = self._standardize_inputs(u, x.shape[:-1])
        return _encode_sequences(self.network, standardized_x, standardized_u)

    def step(self, z: Any, u: Any = None) -> jax.Array:
        """Applies the transition F once.

        Args:
            z: (..., latent) states.
            u: (..., inputs) inputs, if the system is driven.

        Returns:
            The (..., latent) next states.

        Raises:
            ValueError: if a shape is wrong, or `u` is missing or unexpected.
        """
        z = _validate_array("z", z, self.network.module.latent)
        return _step_states(self.network, z, self._standardize_inputs(u, z.shape[:-1]))

    def decode(self, z: Any) -> jax.Array:
        """Predicts the next observation from each state.

        Args:
            z: (..., latent) states.

        Returns:
            (..., observed) predictions. `decode(z[t])` predicts `x[t + 1]`.

        Raises:
            ValueError: if the last axis of `z` has the wrong size.
        """
        z = _validate_array("z", z, self.network.module.latent)
        return self.units.restore(_decode_states(self.network, z))

    def forecast(self, x: Any, steps: int, u: Any = None) -> jax.Array:
        """Predicts the observations that follow a recorded sequence.

        Args:
            x: (..., time, observed) samples, as recorded.
            steps: the number of model steps to predict.
            u: (..., samples, inputs) inputs, if the system is driven. They start with `x`, and continue
                through the forecast: `samples` is at least `time - 1 + steps * stride`.

        Returns:
            (..., steps, observed) predictions. Row k predicts the sample that is `(k + 1) * stride` samples
            after the last sample of `x`.

        Raises:
            ValueError: if `steps` is below 1, a shape is wrong, or `u` is missing, unexpected or too short.
        """
        x = self._validate_sequence(x)
        if steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps}")
        last_index = x.shape[-2] - 1
        first_index = last_index % self.stride  # So that the subsampled sequence ends with the last sample.
        x = x[..., first_index :: self.stride, :]

        if u is not None:
            required_length = last_index + steps * self.stride
            if np.ndim(u) < 2 or np.shape(u)[-2] < required_length:
                raise ValueError(
                    f"u must cover x and the forecast, {required_length} samples, "
                    f"but has the shape {np.shape(u)}"
                )
            u = average_inputs_over_stride(np.asarray(u), self.stride)
            u = u[..., first_index : required_length : self.stride, :]
        input_length = x.shape[-2] + steps - 1
        u = self._standardize_inputs(u, (*x.shape[:-2], input_length))

        states = _forecast_states(self.network, self.units.standardize(x), u, steps)
        return self.decode(states)

    def predict_through(self, readout: Callable[[jax.Array], jax.Array], x: Any, u: Any) -> jax.Array:
        """Encodes a recorded sequence, and applies `readout` to the state that predicts each next sample.

        Args:
            readout: a function of (..., latent) states.
            x: (..., time, observed) samples, as recorded.
            u: (..., time, inputs) inputs, or None if the system is not driven.

        Returns:
            The result of `readout` on (..., time, latent) states. Row t comes from the state that predicts
            sample t + 1, which is the state at sample t + 1 - stride. Earlier rows repeat the first state.

        Raises:
            ValueError: if a shape is wrong, or `u` is missing or unexpected.
        """
        x = self._validate_sequence(x)
        stride = self.stride
        sample_count = x.shape[-2]
        step_count = math.ceil(sample_count / stride)

        # Each of the `stride` phases is encoded as a separate sequence, padded with the last sample.
        padded_indices = np.minimum(np.arange(step_count * stride), sample_count - 1)
        phase_indices = padded_indices.reshape(step_count, stride).T
        if u is not None:
            self._standardize_inputs(u, x.shape[:-1])  # Validates the shape before it is resampled.
            u = average_inputs_over_stride(np.asarray(u), stride)[..., phase_indices, :]
        phase_states = self.encode(x[..., phase_indices, :], u)  # (..., stride, step_count, latent)

        source_indices = np.maximum(np.arange(sample_count) + 1 - stride, 0)
        return readout(phase_states[..., source_indices % stride, source_indices // stride, :])

    def _validate_sequence(self, x: Any) -> Any:
        """Returns `x` as a floating-point array of the shape (..., time, observed), with time >= 1."""
        x = _validate_array("x", x, self.network.module.observed)
        if x.ndim < 2 or x.shape[-2] == 0:
            raise ValueError(f"x must be a sequence, (time, observed), not an array of shape {x.shape}")
        return x

    def _standardize_inputs(self, u: Any, leading_shape: tuple[int, ...]) -> Any:
        """Validates and standardizes (*leading_shape, inputs) inputs. An autonomous model gives None."""
        if self.input_units is None:
            if u is not None:
                raise ValueError("this model takes no inputs, but u was given")
            return None
        if u is None:
            raise ValueError("this model is driven, so it needs the inputs u, but u is None")
        u = _validate_array("u", u, self.network.module.inputs)
        if u.shape[:-1] != leading_shape:
            raise ValueError(f"u must have the leading axes {leading_shape}, not {u.shape[:-1]}")
        return self.input_units.standardize(u)


def _validate_array(name: str, array: Any, size: int) -> Any:
    """Returns the argument `name` as a floating-point NumPy or JAX array of the shape (..., size)."""
    if not isinstance(array, jax.Array):
        array = np.asarray(array)
    if array.dtype == object:
        raise ValueError(
            f"{name} must be an array of numbers, but has the dtype object; "
            "in place of a Recording, pass its states or inputs"
        )
    if array.shape[-1:] != (size,):
        raise ValueError(f"{name} must have the shape (..., {size}), not {array.shape}")
    return array * 1.0  # Promotes integers to floats.


def _merge_leading_axes(sequences: Any) -> Any:
    """Reshapes (..., time, channels) leaves to (batch, time, channels)."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[-2:]), sequences)


@jax.jit
@use_full_precision
def _encode_sequences(network: Network, x: jax.Array, u: jax.Array | None) -> jax.Array:
    states, _ = network.encode(_merge_leading_axes(x), _merge_leading_axes(u))
    return states.reshape(*x.shape[:-1], network.module.latent)


@functools.partial(jax.jit, static_argnames="steps")
@use_full_precision
def _forecast_states(network: Network, x: jax.Array, u: jax.Array | None, steps: int) -> jax.Array:
    states = network.forecast_states(_merge_leading_axes(x), _merge_leading_axes(u), steps)
    return states.reshape(*x.shape[:-2], steps, network.module.latent)


# This function and the next are inlined, so that the batching rules of the losses see their operations.
@functools.partial(jax.jit, inline=jax.Inline.JAX_EARLY)
@use_full_precision
def _step_states(network: Network, z: jax.Array, u: jax.Array | None) -> jax.Array:
    return map_leading_axes(network.step, z, u)


@functools.partial(jax.jit, inline=jax.Inline.JAX_EARLY)
@use_full_precision
def _decode_states(network: Network, z: jax.Array) -> jax.Array:
    return map_leading_axes(network.decode, z)
