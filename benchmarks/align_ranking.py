"""Measures whether networks of the same task score as more similar than networks of different tasks.

    python -m benchmarks.align_ranking conjax dsa inputdsa [--draw=1]

All networks receive the same inputs. Each baseline uses the setting that ranks the networks of draw 0 best.
"""

import argparse
import itertools
import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import conjax
from benchmarks.align_baselines import BASELINES, Distance
from benchmarks.align_kinds import TUNING_DRAW
from benchmarks.align_metrics import compute_population_auc
from benchmarks.align_networks import load_task_networks, record_network, sample_pulses


class NetworkRecordings(NamedTuple):
    """The task and the recording of each network, in the same order."""

    tasks: list[str]
    recordings: list[conjax.Recording]


def record_population(draw: int) -> NetworkRecordings:
    """Records all task networks of one draw on the same inputs."""
    inputs = sample_pulses(np.random.default_rng(draw))
    networks = load_task_networks(draw)
    tasks = [task for task, _ in networks]
    recordings = [record_network(network, inputs) for network in networks.values()]
    return NetworkRecordings(tasks, recordings)


def evaluate_conjax(population: NetworkRecordings) -> None:
    """Prints the AUC of `pairwise`, and its scores and verdicts within and across tasks."""
    start_time = time.perf_counter()
    table = conjax.pairwise(population.recordings, progress=False)
    seconds = time.perf_counter() - start_time
    print(f"conjax: AUC {compute_population_auc(population.tasks, table.scores):.3f} in {seconds:.0f} s")

    results_by_group: dict[str, list[conjax.Alignment]] = {"one task": [], "two tasks": []}
    for (i, j), result in table.alignments.items():
        group = "one task" if population.tasks[i] == population.tasks[j] else "two tasks"
        results_by_group[group].append(result)

    for group, results in results_by_group.items():
        scores = [result.score for result in results]
        verdict_counts = dict(Counter(result.verdict for result in results))
        print(f"  {group}: scores {min(scores):.2f} to {max(scores):.2f}, {verdict_counts}", flush=True)


def evaluate_baseline(
    method: str, tuning_population: NetworkRecordings, test_population: NetworkRecordings
) -> None:
    """Selects a baseline's setting on `tuning_population`, and prints its AUC on `test_population`."""
    distances = dict(BASELINES[method]())
    best_setting = max(
        distances, key=lambda label: _compute_baseline_auc(distances[label], tuning_population)
    )
    auc = _compute_baseline_auc(distances[best_setting], test_population)
    print(f"{method}: AUC {auc:.3f} ({best_setting})", flush=True)


def _compute_baseline_auc(distance: Distance, population: NetworkRecordings) -> float:
    recordings = population.recordings
    scores = np.zeros((len(recordings), len(recordings)))
    with warnings.catch_warnings(action="ignore"):
        for i, j in itertools.combinations(range(len(recordings)), 2):
            scores[i, j] = distance(recordings[i], recordings[j])
    return compute_population_auc(population.tasks, scores)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("methods", nargs="+", choices=["conjax", *BASELINES])
    parser.add_argument("--draw", type=int, default=1, help="the seed of the networks and of their inputs")
    arguments = parser.parse_args()

    tuning_population = record_population(TUNING_DRAW)
    test_population = record_population(arguments.draw)
    for method in arguments.methods:
        if method == "conjax":
            evaluate_conjax(test_population)
        else:
            evaluate_baseline(method, tuning_population, test_population)


if __name__ == "__main__":
    main()
