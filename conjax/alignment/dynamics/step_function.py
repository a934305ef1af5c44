"""A user's JAX step function of one state, lifted to NumPy batches.

JAX is imported inside the methods, so that aligning plain arrays does not load it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

_BATCH_SIZE = 256
"""Every call is padded to batches of this size, so that the step function compiles once."""


class BatchedStepFunction:
    """Applies `step(x)` or `step(x, u)` to any number of states."""

    def __init__(
        self, name: str, step: Callable[..., Any], state: np.ndarray, first_input: np.ndarray | None
    ) -> None:
        """Checks that `step` maps one state to one state.

        Args:
            name: The name of the system, for error messages.
            step: The user's function.
            state: One recorded state, of shape (channels,).
            first_input: The first recorded input, or None for an autonomous system. It also serves as
                the input of every step if the recorded input is constant, and so was discarded.

        Raises:
            ValueError: If JAX cannot trace `step`, or its result does not have the shape of `state`.
        """
        import jax

        self.first_input = first_input
        if first_input is None:
            signature = "step(x)"
            self._example_arguments = [state]
        else:
            signature = "step(x, u)"
            self._example_arguments = [state, first_input]

        try:
            result = jax.eval_shape(step, *map(jax.numpy.asarray, self._example_arguments))
        except Exception as error:  # A user's function may raise any exception.
            message_lines = str(error).splitlines() or [type(error).__name__]
            raise ValueError(
                f"{name}: {signature} must be a JAX function of one state, but failed: {message_lines[0]}"
            ) from error
        if getattr(result, "shape", None) != state.shape:
            raise ValueError(
                f"{name}: {signature} must return one state of shape {state.shape}, got {result}"
            )

        # The wrapper keeps the name of the user's function out of the program text.
        def apply_step(*arguments: jax.Array) -> jax.Array:
            return step(*arguments)

        self._compiled_step = jax.jit(jax.vmap(apply_step))

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Returns the next (n, channels) states, from (n, channels) states and their (n, m) inputs."""
        import jax

        state_count = len(states)
        arguments = [states]
        if self.first_input is not None:
            if not inputs.shape[1]:
                inputs = np.broadcast_to(self.first_input, (state_count, len(self.first_input)))
            arguments.append(inputs)

        padded_count = state_count + -state_count % _BATCH_SIZE
        batches = np.arange(padded_count).reshape(-1, _BATCH_SIZE) % state_count
        outputs = []
        with jax.default_matmul_precision("highest"):
            for indices in batches:
                outputs.append(self._compiled_step(*(argument[indices] for argument in arguments)))
        return np.concatenate(outputs, dtype=float)[:state_count]

    def format_program(self) -> str:
        """Returns the StableHLO text of the batched step function."""
        import jax

        batches = [np.tile(argument, (_BATCH_SIZE, 1)) for argument in self._example_arguments]
        with jax.default_matmul_precision("highest"):
            return self._compiled_step.lower(*batches).as_text()
