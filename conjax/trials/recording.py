"""The trajectories of one system, as the caller provides them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Recording:
    """Trajectories of one system, with any other information about it.

    Attributes:
        states: An array of shape (time,), (time, channels) or (trials, time, channels), or a list of trials
            of any lengths. NaN marks missing samples and padding.
        step: A JAX function that advances a single state by one row: `step(x)`, or `step(x, u)` if the
            recording has inputs.
        inputs: In the layout of `states`. `inputs[t]` drives the step from `states[t]` to `states[t + 1]`.
        dt: The time between rows.
        conditions: A label for each trial, or None for a trial whose label is unknown. Trials with equal
            labels correspond.
        origin: For a recording that was read from a file, the role of each column and array.

    Raises:
        ValueError: If `step` is not callable, or if `dt` is not a positive finite number.
    """

    states: Any
    step: Callable[..., Any] | None = None
    inputs: Any = None
    dt: float | None = None
    conditions: Any = None
    origin: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        if self.step is not None and not callable(self.step):
            raise ValueError(f"step must be a function of one state, got {type(self.step).__name__}")
        if self.dt is not None:
            object.__setattr__(self, "dt", _convert_dt(self.dt))


def _convert_dt(dt: Any) -> float:
    is_scalar_array = getattr(dt, "shape", None) == ()
    value = dt.item() if is_scalar_array else dt
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"dt must be a positive number, got {dt!r}")
    return float(value)
