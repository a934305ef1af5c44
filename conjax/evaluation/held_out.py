"""The held-out trajectories on which trained models are evaluated."""

from typing import Any, NamedTuple

import jax
import numpy as np

from conjax.channel_scales import ErrorScales
from conjax.observations import ObservationSpec
from conjax.training.sources import Batch

ROLLOUT_STEPS = 50
"""The number of closed-loop steps over which errors are reported."""

SIDES = (0, 1)
"""The indices of A and of B in a `Batch` and in a `ModelPair`."""


class HeldOut(NamedTuple):
    """Standardized trajectories that were not used for training.

    Attributes:
        observed: The trajectories as the models receive them.
        truth: The same trajectories without noise, where that is known.
        burn_in_steps: The number of initial steps that are encoded but not evaluated.
        observation_spec: The standardization of both batches.
    """

    observed: Batch
    truth: Batch
    burn_in_steps: int
    observation_spec: ObservationSpec

    @property
    def forecast_length(self) -> int:
        """The number of samples against which a forecast can be compared."""
        return self.observed.b.shape[1] - self.burn_in_steps - 1

    def get_forecast_targets(self, side: int) -> np.ndarray:
        """Returns the (trajectories, forecast_length, channels) true samples of A (side 0) or B (side 1)."""
        return slice_time(self.truth[side], self.burn_in_steps + 1, None)

    def compute_error_scales(self, side: int) -> ErrorScales:
        """Returns the scales of the errors in the observations of A (side 0) or B (side 1)."""
        standardizer = (self.observation_spec.a, self.observation_spec.b)[side]
        return standardizer.compute_error_scales(self.get_forecast_targets(side))


def slice_time(sequences: Any, start: int, stop: int | None) -> Any:
    """Returns `array[:, start:stop]`, as a NumPy array, for each array of the pytree `sequences`."""
    return jax.tree.map(lambda array: np.asarray(array)[:, start:stop], sequences)
