"""Cases with many short trials, none of which is long enough to identify the dynamics alone."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks import align_systems as systems
from benchmarks.align_cases import (
    Case,
    build_pair_sampler,
    embed_states,
    mix_channels,
    reverse_time,
    shear_states,
    warp_states,
)
from benchmarks.align_systems import Sampler

KIND = "short trials"

# The cued network has the size of a reaching experiment: 8 conditions, and trials of 15 to 25 bins.
_UNIT_COUNT = 4
_CUE_COUNT = 8
_CUE_NOISE_STD = 0.05
_MIN_BIN_COUNT = 15
_MAX_BIN_COUNT = 25

_DT = 0.1
_HALF_CYCLE_STEPS = 30  # About half the period of the Van der Pol oscillator.


def simulate_cued_trials(rng: Generator, seed: int, trials: int = 96, speed: float = 1.0) -> np.ndarray:
    """Simulates a small tanh network that starts each trial near one of 8 cued states.

    Args:
        rng: The source of the order of the cues, and of the noise in the initial states.
        seed: The seed of the network's weights and of its cued states.
        trials: The number of trials.
        speed: The factor on the network's time step.

    Returns:
        The states, with shape (trials, 25, 4).
    """
    network_rng = np.random.default_rng(seed)
    weights = 1.6 * network_rng.normal(size=(_UNIT_COUNT, _UNIT_COUNT)) / np.sqrt(_UNIT_COUNT)
    weights += 1.2 * (weights - weights.T)  # The antisymmetric part makes the trajectories rotate.
    cued_states = network_rng.normal(size=(_CUE_COUNT, _UNIT_COUNT))

    def update_states(states: np.ndarray, _: np.ndarray) -> np.ndarray:
        recurrent_input = (weights @ np.tanh(states).T).T
        return states + 0.1 * speed * recurrent_input - 0.05 * speed * states

    cue_indices = rng.permutation(trials) % _CUE_COUNT
    initial_states = cued_states[cue_indices] + _CUE_NOISE_STD * rng.normal(size=(trials, _UNIT_COUNT))
    empty_inputs = np.zeros((trials, _MAX_BIN_COUNT, 0))
    return systems.iterate_update(update_states, initial_states, empty_inputs)


def simulate_pendulum_releases(
    rng: Generator, trials: int, steps: int, friction: float, gravity: float = 1
) -> np.ndarray:
    """Releases a damped pendulum from rest at random angles. Returns shape (trials, steps, 2)."""

    def field(angle: np.ndarray, velocity: np.ndarray) -> tuple:
        return velocity, -gravity * np.sin(angle) - friction * velocity

    amplitudes = rng.uniform(0.3, 2.5, trials)
    signs = rng.choice([-1, 1], trials)
    initial_states = np.stack([amplitudes * signs, np.zeros(trials)])
    return systems.integrate_field(field, initial_states, _DT, steps)


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields cases on two cued networks, a pendulum, a double well, a limit cycle and a chaotic flow."""
    # Each row is the name of the case, whether it is a conjugacy, system A, system B, and B's sensor.
    rows = []
    for seed in (10 * draw, 10 * draw + 1):
        network = partial(simulate_cued_trials, seed=seed)
        other_network = partial(simulate_cued_trials, seed=seed + 5)
        rows += [
            (f"cued {seed}: sheared", True, network, network, shear_states),
            (f"cued {seed}: embedded, ragged", True, network, network, _embed_and_truncate),
            (f"cued {seed}: warped", True, network, network, warp_states),
            (f"cued {seed}: another network", False, network, other_network, _embed_in_noisy_channels),
        ]

    pendulum = partial(simulate_pendulum_releases, trials=30, steps=70, friction=0.2 + 0.05 * draw)
    faster_pendulum = partial(pendulum, gravity=1.6)
    double_well = partial(systems.simulate_duffing, trials=25)
    single_well = partial(double_well, stiffness=-1)
    half_cycles = partial(_simulate_half_cycles, mu=1 + 0.2 * draw)
    flows = (systems.simulate_lorenz, systems.simulate_halvorsen, systems.simulate_chua)
    segments = partial(_sample_segments, sample_flow=flows[draw % len(flows)])
    rows += [
        ("30 releases: sheared", True, pendulum, pendulum, mix_channels),
        ("30 releases: more gravity", False, pendulum, faster_pendulum, mix_channels),
        ("25 trials in two wells: sheared", True, double_well, double_well, mix_channels),
        ("25 trials in two wells: one well", False, double_well, single_well, mix_channels),
        ("half a cycle: sheared", True, half_cycles, half_cycles, shear_states),
        ("half a cycle: embedded", True, half_cycles, half_cycles, _embed_in_noisy_channels),
        ("half a cycle: warped", True, half_cycles, half_cycles, warp_states),
        ("half a cycle: reversed", False, half_cycles, half_cycles, reverse_time),
        ("half a cycle: two wells", False, half_cycles, _simulate_short_duffing_trials, mix_channels),
        ("cuts of chaos: sheared", True, segments, segments, shear_states),
        ("cuts of chaos: embedded", True, segments, segments, _embed_in_noisy_channels),
        ("cuts of chaos: reversed", False, segments, segments, reverse_time),
    ]
    for name, conjugate, sample_a, sample_b, sensor in rows:
        yield Case(KIND, name, conjugate, build_pair_sampler(sample_a, sample_b, sensor))


def _simulate_half_cycles(rng: Generator, mu: float) -> np.ndarray:
    """Simulates the Van der Pol oscillator from 150 initial states, for about half a period."""
    initial_states = rng.uniform(-2.5, 2.5, (2, 150))
    field = systems.build_van_der_pol_field(mu)
    return systems.integrate_field(field, initial_states, _DT, _HALF_CYCLE_STEPS)


def _simulate_short_duffing_trials(rng: Generator) -> np.ndarray:
    return systems.simulate_duffing(rng)[:, :_HALF_CYCLE_STEPS]


def _sample_segments(rng: Generator, sample_flow: Sampler) -> np.ndarray:
    """Cuts 100 trials of 40 steps from one trajectory, with gaps of 20 steps between them."""
    trial_count = 100
    trial_stride = 60
    trial_length = 40
    trajectory = sample_flow(rng, trial_count * trial_stride)
    return trajectory.reshape(trial_count, trial_stride, -1)[:, :trial_length]


def _embed_in_noisy_channels(states: np.ndarray, rng: Generator) -> np.ndarray:
    return embed_states(states, rng, channels=50, noise=0.3)


def _embed_and_truncate(states: np.ndarray, rng: Generator) -> list[np.ndarray]:
    """Embeds the trials, and truncates each to a random length."""
    trials = _embed_in_noisy_channels(states, rng)
    return [trial[: rng.integers(_MIN_BIN_COUNT, _MAX_BIN_COUNT + 1)] for trial in trials]
