"""Initial estimates of B's hidden states in A's coordinates, from which the smoother starts."""

from collections.abc import Iterator

import numpy as np

from conjax.alignment.api import align
from conjax.data.views import count_rows
from conjax.transfer.dynamics import Dynamics
from conjax.transfer.series import StandardizedTrials

ALIGNED_ROW_COUNT = 5000
"""The number of A's rows that `align` receives. They cover an attractor, and keep the search fast."""

SCREENED_ROW_COUNT = 600
"""The number of B's first rows on which initial estimates are compared."""

MAX_SMOOTHED_ROW_COUNT = 3000
"""The number of B's first rows to which the sensor is fitted, which bounds the time of a fit."""

# The number of further alignments, each with another short segment of A.
_RESTART_COUNT = 6
# A simulated state is clipped to this many standard deviations, beyond which the dynamics had no data.
_MAX_STATE_MAGNITUDE = 4


def propose_initial_states(
    a: StandardizedTrials, b: StandardizedTrials, dynamics: Dynamics, seed: int
) -> Iterator[list[np.ndarray]]:
    """Yields groups of candidate state sequences for B. Each group costs one call of `align`.

    The first group aligns B with a large sample of A. A short recording of B may cover only part of A's
    attractor, and then resembles a segment of A more than the whole. The later groups therefore align B with
    short random segments.

    Args:
        a: A's states.
        b: B's observations.
        dynamics: The transition of A's states.
        seed: Seeds the choice of segments, and `align`.

    Yields:
        Lists of (rows of B, state_dim) arrays.
    """
    rng = np.random.default_rng(seed)
    state_dim = a.channel_count
    segment_row_count = min(count_rows(b.observations), SCREENED_ROW_COUNT)
    for row_count in [ALIGNED_ROW_COUNT] + [segment_row_count] * _RESTART_COUNT:
        segments = a.sample_segments(row_count, rng)
        alignment = align(segments.to_recording(), b.to_recording(), map="affine", seed=seed)

        candidates = []
        if b.is_driven:
            candidates.append(_simulate_input_response(b, dynamics, state_dim))
        # With more channels than B has, the map also reads past inputs, and cannot be applied to B alone.
        if alignment.b.channels == b.channel_count:
            for fitted_map in (alignment, *alignment.alternatives):
                trials = [fitted_map.inverse(trial)[:, :state_dim] for trial in b.observations]
                # The first rows of a delay embedding are NaN. They start at the mean state, which is 0.
                candidates.append(np.nan_to_num(np.concatenate(trials)))
        yield candidates


def _simulate_input_response(b: StandardizedTrials, dynamics: Dynamics, state_dim: int) -> np.ndarray:
    """Simulates A under B's inputs. Every trial starts from A's mean state."""
    series = b.to_series()
    states = np.zeros((len(series.observations), state_dim))
    for row in np.flatnonzero(series.is_contiguous[:MAX_SMOOTHED_ROW_COUNT]):
        (increment,) = dynamics.predict_increments(states[row, None], series.inputs[row, None])
        states[row + 1] = np.clip(states[row] + increment, -_MAX_STATE_MAGNITUDE, _MAX_STATE_MAGNITUDE)
    return states
