"""Fits the observation model of a transfer: the map from A's states to B's samples, and B's noise."""

import functools
from collections.abc import Callable

import numpy as np

from conjax.alignment.preprocessing.delay_embedding import choose_delays, delay_embed
from conjax.transfer.controls import fit_aligned_model, fit_icp_model
from conjax.transfer.principal_axes import find_principal_axes
from conjax.transfer.refinement import fit_refined_model
from conjax.transfer.series import ObservationModelFit, StandardizedTrials

_FitFunction = Callable[[StandardizedTrials, StandardizedTrials, int], ObservationModelFit]

OBSERVATION_MODELS: dict[str, _FitFunction] = {
    "refined": fit_refined_model,
    "affine": functools.partial(fit_aligned_model, map_family="affine"),
    "flow": functools.partial(fit_aligned_model, map_family="flow"),
    "timeless": fit_icp_model,
}
"""The values of `transfer.sensor`. Each function takes A's whitened states, B's observations and a seed."""

# The delay embedding of a driven system is fixed, because `choose_delays` assumes an autonomous one.
_DRIVEN_DELAY_COUNT = 3
_DRIVEN_DELAY_LAG = 1
# Whitening divides by at least this fraction of the largest standard deviation, so as not to amplify noise.
_MIN_STD_RATIO = 0.1


def fit_observation_model(
    method: str, a: StandardizedTrials, b: StandardizedTrials, seed: int
) -> ObservationModelFit:
    """Reconstructs A's states, and fits the sensor through which B observes them.

    Args:
        method: A key of `OBSERVATION_MODELS`.
        a: A's observations. A single channel is delay-embedded, and several are taken as the whole state.
        b: B's observations, which are not paired with A's.
        seed: The same seed gives the same fit.

    Returns:
        What B would observe along each of A's trials, the covariance of B's noise, and the fit's statistics.
    """
    if a.channel_count == 1:
        a, b = _embed_delays(a, b)
    return OBSERVATION_MODELS[method](_whiten_states(a), b, seed)


def _embed_delays(
    a: StandardizedTrials, b: StandardizedTrials
) -> tuple[StandardizedTrials, StandardizedTrials]:
    """Delay-embeds A's observations, and the inputs of both systems, on which the embedded state depends."""
    if a.is_driven:
        delay_count, lag = _DRIVEN_DELAY_COUNT, _DRIVEN_DELAY_LAG
        a = a._replace(inputs=[np.nan_to_num(delay_embed(trial, delay_count, lag)) for trial in a.inputs])
        b = b._replace(inputs=[np.nan_to_num(delay_embed(trial, delay_count, lag)) for trial in b.inputs])
    else:
        delay_count, lag = choose_delays(a.observations)

    first_complete_row = (delay_count - 1) * lag
    states = [delay_embed(trial, delay_count, lag)[first_complete_row:] for trial in a.observations]
    inputs = [trial[first_complete_row:] for trial in a.inputs]
    return StandardizedTrials(states, inputs), b


def _whiten_states(a: StandardizedTrials) -> StandardizedTrials:
    """Whitens the principal components, so that one level of process noise suits every direction."""
    axes, stds = find_principal_axes(np.concatenate(a.observations))
    scales = np.maximum(stds, _MIN_STD_RATIO * stds[0])
    return a._replace(observations=[trial @ axes / scales for trial in a.observations])
