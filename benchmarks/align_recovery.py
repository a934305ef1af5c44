"""Measures how accurately `align` recovers a known map or a known score.

    python -m benchmarks.align_recovery affine
    python -m benchmarks.align_recovery intervals
    python -m benchmarks.align_recovery grus --workdir=DIR [--seeds=3]

"affine" and "grus" use separate runs of Lorenz-63, so they determine the map only up to its symmetry.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import conjax
from benchmarks.align_cases import add_noise, sample_matrix
from benchmarks.align_systems import simulate_lorenz

_LORENZ_SYMMETRY = np.array([-1.0, -1.0, 1.0])  # The flow is invariant under (x, y, z) -> (-x, -y, z).
_CONDITION_NUMBERS = (3, 10, 30, 100)  # The seeds cycle through these.

_CIRCLE_STEP_COUNT = 3000
_CIRCLE_FREQUENCY = 0.1  # Radians per step.
_PERTURBATION_RADII = (0.1, 0.2, 0.4)
_NOISE_LEVEL = 0.05

_ENCODER_BURN_IN_STEPS = 24  # A GRU's first states still depend on its initial state.

_DEFAULT_SEED_COUNTS = {"affine": 20, "intervals": 20, "grus": 3}  # Each seed of "grus" trains two models.


def measure_affine_recovery(seed_count: int) -> None:
    """Prints the relative Frobenius error of the matrix that is recovered from a sheared Lorenz run."""
    relative_errors = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        matrix = sample_matrix(rng, 3, condition=_CONDITION_NUMBERS[seed % len(_CONDITION_NUMBERS)])
        a = simulate_lorenz(rng)
        b = simulate_lorenz(rng) @ matrix.T + rng.normal(size=3)
        result = conjax.align(a, b, seed=seed)

        true_matrices = (matrix, matrix * _LORENZ_SYMMETRY)
        error = min(np.linalg.norm(result.matrix - true_matrix) for true_matrix in true_matrices)
        relative_error = error / np.linalg.norm(matrix)
        relative_errors.append(relative_error)
        print(f"seed {seed}: {result.verdict}, matrix off by {relative_error:.3%}", flush=True)
    print(f"median {np.median(relative_errors):.3%}, worst {max(relative_errors):.3%}")


def measure_interval_coverage(seed_count: int) -> None:
    """Prints how often the score's interval contains the true score.

    A is a unit circle. B is A plus a circle of radius r at an incommensurate frequency, which no affine map
    removes. The two have correlation 1 / sqrt(1 + r^2), so the true score is sqrt(2 - 2 / sqrt(1 + r^2)).
    """
    is_covered = []
    for seed, radius in itertools.product(range(seed_count), _PERTURBATION_RADII):
        rng = np.random.default_rng(seed)
        circle = _sample_unit_circle(rng, _CIRCLE_FREQUENCY)
        perturbation = radius * _sample_unit_circle(rng, _CIRCLE_FREQUENCY * np.e)
        a = add_noise(circle, rng, _NOISE_LEVEL)
        b = add_noise(circle + perturbation, rng, _NOISE_LEVEL)
        result = conjax.align(a, b, paired=True, map="affine")

        true_score = np.sqrt(2 - 2 / np.hypot(1, radius))
        lower_bound, upper_bound = result.interval
        is_covered.append(lower_bound <= true_score <= upper_bound)
        print(f"known {true_score:.3f}, score {result.score:.3f}, interval {np.round(result.interval, 3)}")
    print(f"{sum(is_covered)} of {len(is_covered)} intervals cover the known score")


def measure_gru_recovery(seed_count: int, work_directory: Path) -> None:
    """Trains two independent 32-dimensional GRUs for each seed, the second on a shear, and aligns them."""
    for seed in range(seed_count):
        config = conjax.base_config()
        config.seed = seed
        config.train.joint = False
        config.train.steps = 2000
        config.report.baselines = False
        config.report.figures = False
        run_directory = work_directory / f"seed{seed}"
        conjax.train(config, run_directory)
        print(f"seed {seed}: {_align_independent_models(conjax.load_run(run_directory), seed)}", flush=True)


def _sample_unit_circle(rng: np.random.Generator, frequency: float) -> np.ndarray:
    time = np.arange(_CIRCLE_STEP_COUNT)[:, None]
    phase = frequency * time + rng.uniform(0, 7)
    return np.cos(phase + np.array([0, np.pi / 2]))


def _align_independent_models(run: "conjax.Run", seed: int) -> str:
    """Aligns the two models' states on separate runs, and evaluates the map on a third run that both see."""
    model_a, model_b = run.twins
    observation_matrix = np.array(run.results["observation_matrix"])

    def encode_a(trajectory: np.ndarray) -> np.ndarray:
        return np.asarray(model_a.encode(trajectory), float)[_ENCODER_BURN_IN_STEPS:]

    def encode_b(trajectory: np.ndarray) -> np.ndarray:
        observations = trajectory @ observation_matrix.T
        return np.asarray(model_b.encode(observations), float)[_ENCODER_BURN_IN_STEPS:]

    rng = np.random.default_rng(seed)
    states_a = encode_a(simulate_lorenz(rng))
    states_b = encode_b(simulate_lorenz(rng))
    result = conjax.align(states_a, states_b, seed=seed)

    test_trajectory = simulate_lorenz(rng, steps=5000)
    mapped_states = result.forward(encode_a(test_trajectory))
    r_squared_values = []
    for trajectory in (test_trajectory, test_trajectory * _LORENZ_SYMMETRY):
        true_states = encode_b(trajectory)
        mean_squared_error = np.square(mapped_states - true_states).mean()
        r_squared_values.append(1 - mean_squared_error / true_states.var(axis=0).mean())
    return f"{result.verdict}, {result.map} map, score {result.score:.3f}, R^2 {max(r_squared_values):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=list(_DEFAULT_SEED_COUNTS))
    parser.add_argument("--seeds", type=int, help="the number of seeds")
    parser.add_argument("--workdir", type=Path, default=Path("runs/align-grus"), help="where GRUs are stored")
    arguments = parser.parse_args()

    seed_count = arguments.seeds or _DEFAULT_SEED_COUNTS[arguments.task]
    if arguments.task == "affine":
        measure_affine_recovery(seed_count)
    elif arguments.task == "intervals":
        measure_interval_coverage(seed_count)
    else:
        measure_gru_recovery(seed_count, arguments.workdir)


if __name__ == "__main__":
    main()
