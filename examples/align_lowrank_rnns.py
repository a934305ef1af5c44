"""Aligns a rank-2 oscillator network with a student network that was fitted to its activity.

    python examples/align_lowrank_rnns.py DIRECTORY [--figure=FILE]

DIRECTORY contains osc20_teacher.npz and osc20_student.npz: the PyTorch state dicts of Pals et al. 2024
(github.com/mackelab/smc_rnns), saved as .npz files with the same keys.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import conjax

StepFunction = Callable[[jax.Array], jax.Array]

# Both networks have a period of about 50 steps, so this discards 10 cycles and records 40.
BURN_IN_STEPS = 500
RECORDED_STEPS = 2000


def load_networks(directory: Path) -> tuple[StepFunction, StepFunction, np.ndarray]:
    """Loads the two networks as step functions of their two-dimensional latent states, without noise.

    Args:
        directory: The directory of the two weight files.

    Returns:
        The teacher's step function, the student's step function, and a reference matrix of shape (2, 2).
        The matrix maps a teacher state to the student state whose unit currents are closest to it.
    """
    teacher = dict(np.load(directory / "osc20_teacher.npz"))
    student = dict(np.load(directory / "osc20_student.npz"))
    unit_count = len(teacher["rnn.m"])
    student_decay = np.exp(-np.exp(student["transition.AW"].item()))

    def step_teacher(state: jax.Array) -> jax.Array:
        rates = jax.nn.relu(teacher["rnn.m"] @ state + teacher["rnn.b_rec"])
        return 0.9 * state + 0.1 * teacher["rnn.n"] @ rates / unit_count

    def step_student(state: jax.Array) -> jax.Array:
        rates = jax.nn.relu(student["transition.m"] @ state - student["transition.h"])
        return student_decay * state + student["transition.n"] @ rates

    reference_matrix = np.linalg.pinv(student["transition.m"]) @ teacher["rnn.m"]
    return step_teacher, step_student, reference_matrix


def record_cycle(step: StepFunction, initial_state: tuple[float, float]) -> conjax.Recording:
    """Iterates `step` from `initial_state`, and returns its limit cycle together with the step function."""

    def advance_state(state: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        return step(state), state

    _, states = jax.lax.scan(advance_state, jnp.array(initial_state), length=BURN_IN_STEPS + RECORDED_STEPS)
    return conjax.Recording(np.asarray(states[BURN_IN_STEPS:], float), step=step)


def compute_map_errors(
    map_states: Callable[[np.ndarray], np.ndarray], a: conjax.Recording, b: conjax.Recording
) -> tuple[float, float]:
    """Evaluates a map between two limit cycles, independently of conjax's score.

    Args:
        map_states: Maps A's states, with shape (steps, 2), to B's.
        a: The recording of A's cycle.
        b: The recording of B's cycle, with its step function.

    Returns:
        The largest distance from a mapped state to B's cycle, in B's standard deviations, and the error of
        B's step function on the mapped trajectory, relative to the size of that trajectory's steps.
    """
    assert b.step is not None
    mapped_states = map_states(a.states)
    differences = (mapped_states[:, None] - b.states) / b.states.std(axis=0)
    distances_to_cycle = np.linalg.norm(differences, axis=-1).min(axis=1)

    predicted_states = jax.vmap(b.step)(jnp.asarray(mapped_states[:-1]))
    residual_norm = np.linalg.norm(mapped_states[1:] - predicted_states)
    step_norm = np.linalg.norm(np.diff(mapped_states, axis=0))
    return float(distances_to_cycle.max()), float(residual_norm / step_norm)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--figure", type=Path, help="where to draw the alignment with its time scale fitted")
    arguments = parser.parse_args()

    step_teacher, step_student, reference_matrix = load_networks(arguments.directory)
    a = record_cycle(step_teacher, (1.0, 0.0))
    b = record_cycle(step_student, (0.0, 1.0))

    default_alignment = conjax.align(a, b)
    time_scaled_alignment = conjax.align(a, b, fit_time_scale=True)
    print(f"{default_alignment}\n\n{time_scaled_alignment}\n")

    maps = {
        "from the weights": lambda states: states @ reference_matrix.T,
        "align": default_alignment.forward,
        "align, time scale fitted": time_scaled_alignment.forward,
        "align, as a flow": conjax.align(a, b, map="flow").forward,
    }
    for label, map_states in maps.items():
        max_distance, residual = compute_map_errors(map_states, a, b)
        print(f"{label:26} cycle within {max_distance:.3f} s.d., one-step residual {residual:.3f}")
    if arguments.figure:
        time_scaled_alignment.plot(arguments.figure)


if __name__ == "__main__":
    main()
