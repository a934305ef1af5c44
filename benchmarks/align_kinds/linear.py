"""Cases on stable linear systems of 2 to 8 dimensions, observed in transient trials."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import scipy.linalg
from numpy.random import Generator

from benchmarks.align_cases import Case, build_pair_sampler, embed_states, mix_channels, shear_states
from benchmarks.align_systems import iterate_update

KIND = "linear"

_STREAM_INDEX = 1  # Separates this kind's random parameters from those of the other kinds.
_DIMENSIONS = range(2, 9)
_RADIUS_RANGE = (0.93, 1.0)
_MODE_ANGLES = (0.1, 0.25, 0.4, 0.6)  # Radians per step, far enough apart for the modes to be distinct.
_TRIAL_COUNT_RANGE = (10, 40)

# A negative case changes the first mode in one of these two ways.
_RADIUS_DECREASE = 0.04
_ANGLE_FACTOR = 1.15


def simulate_linear_trials(
    matrix: np.ndarray, rng: Generator, trials: int = 20, steps: int = 80
) -> np.ndarray:
    """Iterates x[t + 1] = matrix @ x[t] from standard normal states. Returns (trials, steps, dimension)."""
    initial_states = rng.normal(size=(trials, len(matrix)))
    empty_inputs = np.zeros((trials, steps, 0))
    return iterate_update(lambda states, _: states @ matrix.T, initial_states, empty_inputs)


def build_modal_matrix(
    radii: Sequence[float] | np.ndarray, angles: Sequence[float] | np.ndarray, dimension: int
) -> np.ndarray:
    """Builds a block-diagonal matrix with the eigenvalues radii[k] * exp(+-i * angles[k]).

    Args:
        radii: The magnitudes of the eigenvalues. If `dimension` is odd, the last is also a real eigenvalue.
        angles: The rotation of each mode in radians per step.
        dimension: The size of the matrix, which uses the first `dimension // 2` radii and angles.

    Returns:
        The matrix, with shape (dimension, dimension).
    """
    blocks = []
    for index in range(dimension // 2):
        cosine = np.cos(angles[index])
        sine = np.sin(angles[index])
        blocks.append(radii[index] * np.array([[cosine, -sine], [sine, cosine]]))
    if dimension % 2:
        blocks.append(radii[-1])
    return scipy.linalg.block_diag(*blocks)


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields two conjugate cases for each dimension, and one in which a single mode differs."""
    rng = np.random.default_rng([draw, _STREAM_INDEX])
    embed_in_30_channels = partial(embed_states, channels=30, noise=0.1)
    for dimension in _DIMENSIONS:
        radii = rng.uniform(*_RADIUS_RANGE, size=len(_MODE_ANGLES) + 1)
        angles = rng.permutation(_MODE_ANGLES) * rng.uniform(0.8, 1.2)
        matrix = build_modal_matrix(radii, angles, dimension)
        sample = partial(simulate_linear_trials, matrix, trials=int(rng.integers(*_TRIAL_COUNT_RANGE)))

        changed_radii = radii.copy()
        changed_angles = angles.copy()
        if dimension % 2:
            changed_radii[0] -= _RADIUS_DECREASE
        else:
            changed_angles[0] *= _ANGLE_FACTOR
        changed_matrix = build_modal_matrix(changed_radii, changed_angles, dimension)
        changed_trial_count = int(rng.integers(*_TRIAL_COUNT_RANGE))
        sample_changed = partial(simulate_linear_trials, changed_matrix, trials=changed_trial_count)
        changed_sensor = mix_channels if dimension % 3 else embed_in_30_channels

        relations = [
            ("sheared", True, sample, shear_states),
            ("embedded", True, sample, embed_in_30_channels),
            ("one mode changed", False, sample_changed, changed_sensor),
        ]
        for relation, conjugate, sample_b, sensor in relations:
            sample_pair = build_pair_sampler(sample, sample_b, sensor)
            yield Case(KIND, f"{dimension}-D: {relation}", conjugate, sample_pair)
