"""The definition of a benchmark case, and the sensors through which a case observes its second system.

A sensor maps states of shape (..., steps, dimension) to observations, and draws its parameters from `rng`.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.align_systems import Sampler

Sensor = Callable[[np.ndarray, Generator], Any]
PairSampler = Callable[[Generator], tuple[Any, Any]]

_MIXING_CONDITION_NUMBER = 3.0  # Changes the coordinates without making any direction hard to observe.


@dataclass(frozen=True)
class Case:
    """Two systems whose relation is known.

    Attributes:
        kind: The group of cases that this one is reported in.
        name: The description of the case. It seeds the data, so changing it changes the benchmark.
        conjugate: Whether the two systems are conjugate.
        sample_pair: Simulates the two systems, always as separate runs, and returns arrays or recordings.
    """

    kind: str
    name: str
    conjugate: bool
    sample_pair: PairSampler

    def generate_data(self, seed: int = 0) -> tuple[Any, Any]:
        """Returns the two systems' data, which depends only on `seed` and on this case."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        return self.sample_pair(rng)


def build_pair_sampler(sample_a: Sampler, sample_b: Sampler, sensor: Sensor) -> PairSampler:
    """Returns a sampler that observes system A directly, and system B through `sensor`."""

    def sample_pair(rng: Generator) -> tuple[Any, Any]:
        states_a = sample_a(rng)
        states_b = sample_b(rng)
        return states_a, sensor(states_b, rng)

    return sample_pair


def _standardize_channels(states: np.ndarray) -> np.ndarray:
    rows = states.reshape(-1, states.shape[-1])
    return (states - rows.mean(axis=0)) / rows.std(axis=0)


def sample_matrix(rng: Generator, dimension: int, condition: float) -> np.ndarray:
    """Draws a square matrix whose singular values fall geometrically from 1 to 1 / `condition`."""
    left_vectors, _, right_vectors = np.linalg.svd(rng.normal(size=(dimension, dimension)))
    singular_values = np.geomspace(1, 1 / condition, dimension)
    return (left_vectors * singular_values) @ right_vectors


def shear_states(states: np.ndarray, rng: Generator, condition: float = 100.0) -> np.ndarray:
    """Applies a random affine map whose matrix has the condition number `condition`."""
    dimension = states.shape[-1]
    matrix = sample_matrix(rng, dimension, condition)
    offset = rng.normal(size=dimension)
    return states @ matrix.T + offset


def mix_channels(states: np.ndarray, rng: Generator) -> np.ndarray:
    """Applies a random, well-conditioned affine map."""
    return shear_states(states, rng, _MIXING_CONDITION_NUMBER)


def add_noise(states: np.ndarray, rng: Generator, noise: float) -> np.ndarray:
    """Adds white Gaussian noise, of `noise` times each channel's standard deviation."""
    channel_std = states.reshape(-1, states.shape[-1]).std(axis=0)
    return states + noise * channel_std * rng.normal(size=states.shape)


def mix_and_add_noise(states: np.ndarray, rng: Generator, noise: float) -> np.ndarray:
    """Applies a random, well-conditioned affine map, and then adds relative noise of size `noise`."""
    return add_noise(mix_channels(states, rng), rng, noise)


def embed_states(states: np.ndarray, rng: Generator, channels: int = 80, noise: float = 0.2) -> np.ndarray:
    """Maps the states linearly to `channels` channels of unit variance, and adds noise of size `noise`."""
    embedding = rng.normal(size=(states.shape[-1], channels))
    observations = _standardize_channels(_standardize_channels(states) @ embedding)
    return observations + noise * rng.normal(size=observations.shape)


def warp_states(states: np.ndarray, rng: Generator, strength: float = 0.5) -> np.ndarray:
    """Applies a random invertible map, whose nonlinear terms are scaled by `strength`.

    It composes an orthogonal map, a triangular map with alternating sine and quadratic terms, a monotone
    function of each coordinate, and an affine map.
    """
    dimension = states.shape[-1]
    coordinates = _standardize_channels(states) @ sample_matrix(rng, dimension, condition=1.0)

    for index in range(1, dimension):
        previous_coordinate = coordinates[..., index - 1]
        if index % 2:
            phase = rng.uniform(0, 6)
            displacement = np.sin(1.5 * previous_coordinate + phase)
        else:
            displacement = previous_coordinate**2 / 2
        coordinates[..., index] += strength * displacement

    offsets = rng.normal(size=dimension)
    coordinates = coordinates + strength * np.tanh(2 * coordinates - offsets)
    return mix_channels(coordinates, rng)


def reverse_time(states: np.ndarray, rng: Generator) -> np.ndarray:
    """Reverses each trajectory. `rng` is unused, and is accepted so that this is a `Sensor`."""
    return np.flip(states, axis=-2)


def randomize_phases(states: np.ndarray, rng: Generator) -> np.ndarray:
    """Returns a surrogate that keeps all power spectra and cross-spectra, and no nonlinear structure.

    Each frequency is shifted by a random phase, which is the same in every channel.
    """
    spectrum = np.fft.rfft(states, axis=-2)
    phase_factors = np.exp(2j * np.pi * rng.random((*spectrum.shape[:-1], 1)))
    phase_factors[..., 0, :] = 1  # Keeps the mean.
    return np.fft.irfft(spectrum * phase_factors, n=states.shape[-2], axis=-2)
