"""Cases on oscillations whose amplitude changes slowly, so that a single step barely shows the change."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.align_cases import (
    Case,
    build_pair_sampler,
    mix_and_add_noise,
    mix_channels,
    shear_states,
    warp_states,
)
from benchmarks.align_systems import Sampler, integrate_field

KIND = "slow drift"

_STREAM_INDEX = 2  # Separates this kind's random parameters from those of the other kinds.
_STEP_COUNT = 3000
_DT = 0.1
_HALF_DURATION = 150  # _STEP_COUNT * _DT / 2, because the amplitude decays as exp(-friction * time / 2).
_MAX_START_OFFSET = 60  # About one period, so that the initial phase is random.
_INITIAL_AMPLITUDE = 1.2


def simulate_spiral(rng: Generator, gain: float, angle: float = 0.2, steps: int = _STEP_COUNT) -> np.ndarray:
    """Simulates a planar spiral from a random phase.

    Args:
        rng: The source of the initial phase.
        gain: The factor by which the radius changes over the whole trajectory.
        angle: The rotation in radians per step.
        steps: The length of the trajectory.

    Returns:
        The states, with shape (steps, 2).
    """
    time = np.arange(steps)[:, None]
    radius = gain ** (time / steps)
    phase = angle * time + rng.uniform(0, 7)
    return radius * np.cos(phase + np.array([0, -np.pi / 2]))


def simulate_damped_oscillator(
    rng: Generator, friction: float, amplitude: float, restoring_force: Callable[[float], float] = np.sin
) -> np.ndarray:
    """Simulates x'' = -restoring_force(x) - friction * x', released from rest.

    Args:
        rng: The source of the number of initial samples that are discarded.
        friction: The damping coefficient. If it is negative, the oscillation grows.
        amplitude: The initial position.
        restoring_force: The default gives a pendulum.

    Returns:
        The position and the velocity, with shape (3000, 2).
    """

    def field(position: float, velocity: float) -> tuple:
        return velocity, -restoring_force(position) - friction * velocity

    states = integrate_field(field, np.array([amplitude, 0.0]), _DT, _STEP_COUNT + _MAX_START_OFFSET)
    start = rng.integers(_MAX_START_OFFSET)
    return states[start : start + _STEP_COUNT]


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields the same seven comparisons for a linear spiral and for a nonlinear oscillator."""
    rng = np.random.default_rng([draw, _STREAM_INDEX])
    gain = rng.uniform(5, 25)
    angle = rng.uniform(0.12, 0.3)
    friction = rng.uniform(0.004, 0.007)

    sample_spiral = partial(simulate_spiral, angle=angle)
    yield from _generate_family_cases(
        "spiral",
        decaying=partial(sample_spiral, gain=1 / gain),
        growing=partial(sample_spiral, gain=gain),
        steady=partial(sample_spiral, gain=1.0),
        other_rate=partial(sample_spiral, gain=gain**-0.4),
    )

    restoring_forces = (np.sin, _compute_hardening_force, np.tanh)
    restoring_force = restoring_forces[draw % len(restoring_forces)]
    sample_oscillator = partial(simulate_damped_oscillator, restoring_force=restoring_force)
    # The growing oscillation starts where the decaying one ends, so both cover the same amplitudes.
    final_amplitude = _INITIAL_AMPLITUDE * np.exp(-_HALF_DURATION * friction)
    yield from _generate_family_cases(
        "swing",
        decaying=partial(sample_oscillator, friction=friction, amplitude=_INITIAL_AMPLITUDE),
        growing=partial(sample_oscillator, friction=-friction, amplitude=final_amplitude),
        steady=partial(sample_oscillator, friction=0.0, amplitude=1.0),
        other_rate=partial(sample_oscillator, friction=2.5 * friction, amplitude=_INITIAL_AMPLITUDE),
    )


def _compute_hardening_force(position: float) -> float:
    return position + 0.3 * position**3


def _generate_family_cases(
    name: str, *, decaying: Sampler, growing: Sampler, steady: Sampler, other_rate: Sampler
) -> Iterator[Case]:
    noisy_sensor = partial(mix_and_add_noise, noise=0.03)
    relations = [
        ("decaying, sheared", True, decaying, decaying, shear_states),
        ("growing, noisy", True, growing, growing, noisy_sensor),
        ("decaying, warped", True, decaying, decaying, warp_states),
        ("decay against growth", False, decaying, growing, mix_channels),
        ("decay against noisy growth", False, decaying, growing, noisy_sensor),
        ("decay against none", False, decaying, steady, mix_channels),
        ("another rate", False, decaying, other_rate, mix_channels),
    ]
    for relation, conjugate, sample_a, sample_b, sensor in relations:
        yield Case(KIND, f"{name}: {relation}", conjugate, build_pair_sampler(sample_a, sample_b, sensor))
