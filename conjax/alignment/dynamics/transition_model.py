"""A step function together with the coordinates and the stride at which it runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjax.alignment.numerics.transforms import AffineTransform

StepFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps (n, dim) states and their (n, input_dim) inputs to the (n, dim) next states."""

# Cubic interpolation at the last requested time needs this many later states.
_EXTRA_STEP_COUNT = 2
# A diverged state is clipped to this many standard deviations, so that errors stay finite.
_MAX_COORDINATE = 10.0


@dataclass(frozen=True)
class TransitionModel:
    """A model that simulates a system in its scoring coordinates.

    Attributes:
        step: Advances states in the model's own coordinates.
        encoder: Maps the model's coordinates to the scoring coordinates.
        stride: The number of recorded time steps that one call of `step` covers.
    """

    step: StepFunction
    encoder: AffineTransform
    stride: int = 1

    def simulate_trajectories(self, initial_states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Runs the model for the duration of the inputs, and two strides further.

        Args:
            initial_states: Shape (n, dim), in scoring coordinates.
            inputs: Shape (n, time, input_dim). They are averaged over each stride, and the last is held.

        Returns:
            States one stride apart, of shape (n, ceil(time / stride) + 3, dim).
        """
        trajectory_count, time_count, input_dimension = inputs.shape
        step_count = math.ceil(time_count / self.stride) + _EXTRA_STEP_COUNT
        padded_inputs = inputs[:, np.minimum(np.arange(step_count * self.stride), time_count - 1)]
        strided_inputs = padded_inputs.reshape(trajectory_count, step_count, self.stride, input_dimension)

        states = [self.encoder.invert()(initial_states)]
        for step_inputs in strided_inputs.mean(axis=2).swapaxes(0, 1):
            states.append(self.step(states[-1], step_inputs))

        # A step function may diverge from a state that it was not designed for.
        with np.errstate(all="ignore"):
            trajectories = np.nan_to_num(self.encoder(np.stack(states, axis=1)), nan=_MAX_COORDINATE)
            return np.clip(trajectories, -_MAX_COORDINATE, _MAX_COORDINATE)
