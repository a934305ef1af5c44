"""The conjugacy losses of a map under the user's two step functions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conjax.alignment.dynamics.transition_model import TransitionModel
from conjax.alignment.numerics.arrays import TINY, flatten_to_rows
from conjax.alignment.numerics.transforms import Transform
from conjax.alignment.scoring.system_pair import SystemPair

# The number of steps in the rollout loss.
_ROLLOUT_STEP_COUNT = 10


class StepLosses(NamedTuple):
    """Losses on held-out states, in the user's units of system b.

    Attributes:
        commuting: The mean squared error of one step over the variance, as in `conjax.commuting_loss`.
        rollout: The same, averaged over the later steps, as in `conjax.rollout_loss`.
        step_residual: The RMS error of one step, over the RMS length of a step.
    """

    commuting: float
    rollout: float
    step_residual: float


def compute_step_losses(pair: SystemPair, transform: Transform) -> StepLosses | None:
    """Compares stepping and then mapping with mapping and then stepping.

    Args:
        pair: The two systems.
        transform: Maps the scoring coordinates of `pair.a` to those of `pair.b`.

    Returns:
        The losses, or None unless both systems have a step function.
    """
    if pair.a.step is None or pair.b.step is None:
        return None
    a, b = pair.windowed_systems
    model_a = TransitionModel(pair.a.step, a.encoder)
    model_b = TransitionModel(pair.b.step, b.encoder)

    windows = a.cut_windows(a.starts.held_out)
    offsets = np.arange(_ROLLOUT_STEP_COUNT + 1.0)
    images = transform(a.simulate_windows(windows, model_a, offsets))
    rollouts = b.simulate_windows(replace(windows, points=images), model_b, offsets * pair.steps_ratio)

    decoder = b.encoder.invert()
    images = decoder(images)
    squared_errors = np.square(images - decoder(rollouts)).mean(axis=(0, 2))
    variance = images[:, 0].var(axis=0).mean() + TINY
    squared_step_length = np.square(flatten_to_rows(images[:, 1:2] - images[:, :1])).mean() + TINY
    return StepLosses(
        commuting=float(squared_errors[1] / variance),
        rollout=float(squared_errors[2:].mean() / variance),
        step_residual=float(np.sqrt(squared_errors[1] / squared_step_length)),
    )
