"""Cases on limit cycles with observation noise on both systems."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks import align_systems as systems
from benchmarks.align_cases import Case, Sensor, add_noise, mix_channels, warp_states
from benchmarks.align_systems import Sampler

KIND = "noisy cycles"

_STREAM_INDEX = 4  # Separates this kind's random parameters from those of the other kinds.
_NOISE_LEVELS = (0.1, 0.2, 0.15, 0.05)  # Each draw assigns them to the cycles in another rotation.
_CHANGE_FACTOR = 1.5  # A negative case scales one parameter by a power of this, which changes the period.
_PROCESS_NOISE_STD = 0.01


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields two conjugate cases for each of four cycles, and one in which a parameter differs."""
    scale = np.random.default_rng([draw, _STREAM_INDEX]).uniform(0.9, 1.1)
    samplers = _build_samplers(scale, factor=1)
    changed_samplers = _build_samplers(scale, factor=_CHANGE_FACTOR)
    noise_levels = np.roll(_NOISE_LEVELS, draw)

    for (name, sample), noise in zip(samplers.items(), noise_levels, strict=True):
        relations = [
            ("sheared", True, sample, mix_channels),
            ("warped", True, sample, warp_states),
            ("slower", False, changed_samplers[name], mix_channels),
        ]
        for relation, conjugate, sample_b, sensor in relations:
            sample_pair = partial(_sample_noisy_pair, sample, sample_b, sensor, noise)
            yield Case(KIND, f"{name}, {noise:.0%} noise: {relation}", conjugate, sample_pair)


def _build_samplers(scale: float, factor: float) -> dict[str, Sampler]:
    """Returns the four cycles, each with one parameter multiplied by `scale` and by a power of `factor`."""
    return {
        "van der pol": partial(systems.simulate_van_der_pol, mu=scale * factor**2),
        "brusselator": partial(systems.simulate_brusselator, b=3 * scale * factor**0.6),
        "fitzhugh-nagumo": partial(systems.simulate_fitzhugh_nagumo, recovery_rate=0.08 * scale * factor),
        "diffusing": partial(_simulate_diffusing_cycle, mu=scale * factor**2),
    }


def _simulate_diffusing_cycle(rng: Generator, mu: float) -> np.ndarray:
    """Simulates the Van der Pol oscillator with process noise, which makes its phase diffuse."""
    field = systems.build_van_der_pol_field(mu)

    def update_states(states: np.ndarray, noise: np.ndarray) -> np.ndarray:
        _, next_state = systems.integrate_field(field, states[0], dt=0.1, steps=2)
        return next_state + noise

    process_noise = _PROCESS_NOISE_STD * rng.normal(size=(1, 4000, 2))
    (trajectory,) = systems.iterate_update(update_states, np.array([[2.0, 0.0]]), process_noise)
    return trajectory


def _sample_noisy_pair(
    sample_a: Sampler, sample_b: Sampler, sensor: Sensor, noise: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    observations_a = add_noise(sample_a(rng), rng, noise)
    observations_b = add_noise(sensor(sample_b(rng), rng), rng, noise)
    return observations_a, observations_b
