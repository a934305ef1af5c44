"""Cases on systems with recorded inputs."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.signal
from numpy.random import Generator

from benchmarks.align_cases import (
    Case,
    Sensor,
    add_noise,
    embed_states,
    mix_and_add_noise,
    mix_channels,
    warp_states,
)
from benchmarks.align_systems import iterate_update
from conjax import Recording

KIND = "driven"

# Takes a random generator and an input sequence, and records the response of a system.
PlantRecorder = Callable[[Generator, np.ndarray], Recording]

_STREAM_INDEX = 3  # Separates this kind's random parameters from those of the other kinds.
_TRIAL_COUNT = 20
_ROTATION_DECAY_RATE = 0.05


def sample_held_noise(rng: Generator, steps: int = 3000, hold_steps: int = 5) -> np.ndarray:
    """Draws a standard normal input of shape (steps,) that is constant for `hold_steps` at a time."""
    return np.repeat(rng.normal(size=steps // hold_steps), hold_steps)


def record_integrator(rng: Generator, multiplier: float) -> Recording:
    """Records an integrating mode and a decaying mode, which share a step input, in 40 noisy channels.

    Args:
        rng: The source of the embedding and of the noise.
        multiplier: The eigenvalue of the integrating mode. The value 1 gives a line attractor.

    Returns:
        20 trials of 60 bins. The input has another level in each trial, and is on from bin 5 to bin 35.
    """
    eigenvalues = np.array([multiplier, 0.8])
    input_gains = np.array([0.04, 0.2])

    def update_states(states: np.ndarray, step_inputs: np.ndarray) -> np.ndarray:
        return states * eigenvalues + step_inputs * input_gains

    inputs = np.zeros((_TRIAL_COUNT, 60, 1))
    inputs[:, 5:35] = np.linspace(-1, 1, _TRIAL_COUNT)[:, None, None]
    states = iterate_update(update_states, np.zeros((_TRIAL_COUNT, 2)), inputs)
    return Recording(embed_states(states, rng, channels=40, noise=0.03), inputs=inputs)


def record_tuned_rotation(rng: Generator, decay_rate: float = _ROTATION_DECAY_RATE) -> Recording:
    """Records 20 trials of a decaying rotation, whose angular frequency is the trial's constant input."""
    step_count = 150
    dt = 0.1
    frequencies = rng.uniform(1, 2, (_TRIAL_COUNT, 1))
    initial_states = rng.normal(size=(_TRIAL_COUNT, 2)) @ [[1], [1j]]
    eigenvalues = 1j * frequencies - decay_rate
    complex_states = initial_states * np.exp(eigenvalues * dt * np.arange(step_count))

    states = np.dstack([complex_states.real, complex_states.imag])
    inputs = np.repeat(frequencies, step_count, axis=1)[..., None]
    return Recording(mix_channels(states, rng), inputs=inputs)


def record_linear_plant_output(
    rng: Generator, inputs: np.ndarray, pole: complex, zero: float, noise: float = 0.02
) -> Recording:
    """Records the single output of the plant (z - zero) / ((z - pole) (z - conj(pole))), at a random gain.

    Args:
        rng: The source of the gain and of the noise.
        inputs: The input sequence, with shape (steps,).
        pole: One of the two complex conjugate poles.
        zero: The real zero.
        noise: The standard deviation of the noise, relative to that of the output.

    Returns:
        A recording with one channel.
    """
    numerator = [0, 1, -zero]
    denominator = np.poly([pole, np.conj(pole)]).real
    outputs = scipy.signal.lfilter(numerator, denominator, inputs)
    gain = rng.uniform(0.5, 5)
    return Recording(gain * add_noise(outputs[:, None], rng, noise), inputs=inputs)


def record_spring(
    rng: Generator, inputs: np.ndarray, stiffness: float, sensor: Sensor = mix_channels
) -> Recording:
    """Records x'' = u - x' / 2 - stiffness * (x + x^3 / 2), integrated by the semi-implicit Euler method.

    Args:
        rng: The source of the sensor's parameters.
        inputs: The force u, with shape (steps,).
        stiffness: The factor on the restoring force.
        sensor: Maps the position and the velocity to the recorded channels.

    Returns:
        A recording of one trajectory that starts at rest.
    """
    dt = 0.15

    def update_states(states: np.ndarray, forces: np.ndarray) -> np.ndarray:
        position, velocity = states.T
        acceleration = forces[:, 0] - 0.5 * velocity - stiffness * (position + 0.5 * position**3)
        next_velocity = velocity + dt * acceleration
        return np.column_stack([position + dt * next_velocity, next_velocity])

    (trajectory,) = iterate_update(update_states, np.zeros((1, 2)), inputs[None, :, None])
    return Recording(sensor(trajectory, rng), inputs=inputs)


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields cases on two plants under random inputs, on a line attractor, and on an input-tuned rotation."""
    rng = np.random.default_rng([draw, _STREAM_INDEX])
    pole_radius = rng.uniform(0.88, 0.96)
    pole_angle = rng.uniform(0.2, 0.5)
    pole = pole_radius * np.exp(1j * pole_angle)
    zero = rng.uniform(-0.5, 0.7)
    stiffness = rng.uniform(0.7, 1.5)
    leak = rng.uniform(0.015, 0.03)

    linear_plant = partial(record_linear_plant_output, pole=pole, zero=zero)
    spring_plant = partial(record_spring, stiffness=stiffness)
    noisy_sensor = partial(mix_and_add_noise, noise=0.05)
    plant_pairs = [
        ("one output: another gain", True, linear_plant, linear_plant),
        ("one output: another pole", False, linear_plant, partial(linear_plant, pole=pole**1.3)),
        ("spring: warped", True, spring_plant, partial(spring_plant, sensor=warp_states)),
        ("spring: noisy", True, spring_plant, partial(spring_plant, sensor=noisy_sensor)),
        ("spring: stiffer", False, spring_plant, partial(spring_plant, stiffness=2 * stiffness)),
    ]
    for name, conjugate, record_a, record_b in plant_pairs:
        for input_label, shares_inputs in (("shared", True), ("own", False)):
            sample_pair = partial(_record_plants, record_a, record_b, shares_inputs)
            yield Case(KIND, f"{name}, {input_label} inputs", conjugate, sample_pair)

    for name, multiplier in (("the same", 1.0), ("leaky", 1 - leak), ("unstable", 1 + leak)):
        conjugate = multiplier == 1
        yield Case(KIND, f"line attractor: {name}", conjugate, partial(_record_integrators, multiplier))

    for name, decay_rate in (("the same", _ROTATION_DECAY_RATE), ("faster decay", 0.2)):
        conjugate = decay_rate == _ROTATION_DECAY_RATE
        yield Case(KIND, f"tuned rotation: {name}", conjugate, partial(_record_rotations, decay_rate))


def _record_plants(
    record_a: PlantRecorder, record_b: PlantRecorder, shares_inputs: bool, rng: Generator
) -> tuple[Recording, Recording]:
    inputs_a = sample_held_noise(rng)
    # This draw is made even if it is unused: without it, the later random draws would change.
    independent_inputs = sample_held_noise(rng)
    inputs_b = inputs_a if shares_inputs else independent_inputs
    return record_a(rng, inputs_a), record_b(rng, inputs_b)


def _record_integrators(multiplier_b: float, rng: Generator) -> tuple[Recording, Recording]:
    return record_integrator(rng, 1.0), record_integrator(rng, multiplier_b)


def _record_rotations(decay_rate_b: float, rng: Generator) -> tuple[Recording, Recording]:
    return record_tuned_rotation(rng), record_tuned_rotation(rng, decay_rate_b)
