"""Measures the wall time, memory and accuracy of `pairwise` on whole populations, each in a new process.

    python -m benchmarks.align_population attractors 9 100 [--beside=CHECKOUT] [--dsa] [--workers=N]

The population "attractors" has three runs of each of four chaotic flows. A number selects that many task
networks on shared inputs. Once all trained networks are used, they are repeated in new coordinates.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import align_systems as systems
from benchmarks.align_baselines import project_principal_components
from benchmarks.align_cases import mix_channels, sample_matrix, shear_states
from benchmarks.align_kinds import TUNING_DRAW
from benchmarks.align_metrics import compute_population_auc
from benchmarks.align_networks import NETWORK_KEYS, load_task_networks, record_network, sample_pulses

_ATTRACTORS = {
    "lorenz": systems.simulate_lorenz,
    "rossler": systems.simulate_rossler,
    "chua": systems.simulate_chua,
    "halvorsen": systems.simulate_halvorsen,
}
_ATTRACTOR_STEP_COUNT = 5000

_NETWORK_SEED_COUNT = 3  # Training is slow, so larger populations repeat networks.
_TRAINED_NETWORK_COUNT = _NETWORK_SEED_COUNT * len(NETWORK_KEYS)
_CONDITION_NUMBER = 10  # Of the change of coordinates that is applied to a repeated network.

_MEMORY_POLL_SECONDS = 0.25

# It uses only the public interface, so that it also runs in a checkout of another version.
_PAIRWISE_SCRIPT = """
import json, sys, time
import numpy as np
import conjax

arrays = dict(np.load(sys.argv[1]))
options = json.loads(sys.argv[2])
inputs = arrays.pop("inputs", None)
recordings = [conjax.Recording(states, inputs=inputs) for states in arrays.values()]
start_time = time.perf_counter()
table = conjax.pairwise(recordings, progress=False, **options)
seconds = time.perf_counter() - start_time
print(json.dumps([seconds, table.scores.tolist(), table.verdicts.tolist()]))
"""


class Population(NamedTuple):
    """Systems to compare in pairs.

    Attributes:
        labels: The flow or the task of each system. Systems with equal labels are similar.
        states: The trajectory or the trials of each system.
        inputs: The inputs that all systems share, or None.
    """

    labels: list[str]
    states: list[np.ndarray]
    inputs: np.ndarray | None = None


def generate_attractor_population(draw: int) -> Population:
    """Simulates each flow three times: observed directly, through a mild affine map, and through a shear."""
    rng = np.random.default_rng(draw)
    labels = []
    trajectories = []
    for label, sample in _ATTRACTORS.items():
        for sensor in (None, mix_channels, shear_states):
            trajectory = sample(rng, _ATTRACTOR_STEP_COUNT)
            if sensor is not None:
                trajectory = sensor(trajectory, rng)
            labels.append(label)
            trajectories.append(trajectory)
    return Population(labels, trajectories)


def generate_network_population(network_count: int, draw: int) -> Population:
    """Records `network_count` task networks on the same inputs. Only the seeds in use are trained."""
    rng = np.random.default_rng(draw)
    inputs = sample_pulses(rng)
    labels = []
    states = []
    for index in range(network_count):
        seed_offset, key_index = divmod(index % _TRAINED_NETWORK_COUNT, len(NETWORK_KEYS))
        task, cell = NETWORK_KEYS[key_index]
        network = load_task_networks(draw + seed_offset)[task, cell]
        matrix = None
        if index >= _TRAINED_NETWORK_COUNT:
            matrix = sample_matrix(rng, network.state_size, _CONDITION_NUMBER)
        labels.append(task)
        states.append(record_network(network, inputs, matrix).states.astype(np.float32))
    return Population(labels, states, inputs[:, 1:])


def measure_pairwise(checkout: str, population: Population, options: dict[str, int]) -> str:
    """Runs `conjax.pairwise` in a new process.

    Args:
        checkout: The directory from which conjax is imported.
        population: The systems to compare.
        options: Keyword arguments of `pairwise`.

    Returns:
        A line with the wall time, the peak memory, the AUC and the counts of the verdicts.

    Raises:
        subprocess.CalledProcessError: If the process fails.
    """
    arrays = {str(index): states for index, states in enumerate(population.states)}
    if population.inputs is not None:
        arrays["inputs"] = population.inputs

    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
        data_path = Path(directory, "data.npz")
        np.savez(data_path, **arrays)
        command = [sys.executable, "-c", _PAIRWISE_SCRIPT, str(data_path), json.dumps(options)]
        process = psutil.Popen(command, cwd=checkout, stdout=output)
        peak_bytes = _monitor_peak_memory(process)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, checkout)
        output.seek(0)
        seconds, scores, verdicts = json.load(output)

    labels = population.labels
    similar_counts = Counter[str]()
    dissimilar_counts = Counter[str]()
    for i, j in itertools.combinations(range(len(labels)), 2):
        counts = similar_counts if labels[i] == labels[j] else dissimilar_counts
        counts[verdicts[i][j]] += 1
    return (
        f"{seconds:.2f} s, {peak_bytes / 1e6:.0f} MB, AUC {compute_population_auc(labels, scores):.3f}; "
        f"alike {dict(similar_counts)}, unlike {dict(dissimilar_counts)}"
    )


def measure_dsa(tuning_population: Population, test_population: Population) -> str:
    """Returns DSA's wall time and AUC on `test_population`, at its best setting on `tuning_population`."""
    from DSA import DSA

    def compute_dsa_auc(population: Population, component_count: int, delay_count: int, rank: int) -> float:
        components = [
            project_principal_components(states, min(component_count, states.shape[-1]), whiten=True)
            for states in population.states
        ]
        rank = min(rank, delay_count * components[0].shape[-1])
        scores = DSA(components, n_delays=delay_count, rank=rank, score_method="wasserstein").fit_score()
        return compute_population_auc(population.labels, scores)

    settings = itertools.product((3, 8), (1, 4, 10, 30), (6, 12))
    best_setting = max(settings, key=lambda setting: compute_dsa_auc(tuning_population, *setting))
    start_time = time.perf_counter()
    auc = compute_dsa_auc(test_population, *best_setting)
    seconds = time.perf_counter() - start_time
    return f"{seconds:.2f} s, AUC {auc:.3f} (components, delays, rank: {best_setting})"


def _monitor_peak_memory(process: psutil.Popen) -> int:
    """Waits for `process` to exit. Returns the peak resident bytes of it and its descendants together."""
    peak_bytes = 0
    while process.poll() is None:
        try:
            process_tree = [process, *process.children(recursive=True)]
            resident_bytes = sum(member.memory_info().rss for member in process_tree)
        except psutil.NoSuchProcess:
            continue
        peak_bytes = max(peak_bytes, resident_bytes)
        time.sleep(_MEMORY_POLL_SECONDS)
    return peak_bytes


def _generate_population(name: str, draw: int) -> Population:
    if name == "attractors":
        return generate_attractor_population(draw)
    return generate_network_population(int(name), draw)


def _generate_tuning_population(name: str) -> Population:
    if name == "attractors":
        return generate_attractor_population(TUNING_DRAW)
    return generate_network_population(len(NETWORK_KEYS), TUNING_DRAW)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("populations", nargs="+", help='"attractors", or a number of networks')
    parser.add_argument("--draw", type=int, default=1, help="the seed of the systems and of their data")
    parser.add_argument("--beside", metavar="CHECKOUT", help="also time the conjax in this directory")
    parser.add_argument("--dsa", action="store_true", help="also time DSA")
    parser.add_argument("--workers", type=int, help="the `workers` argument of `pairwise`")
    arguments = parser.parse_args()

    options = {} if arguments.workers is None else {"workers": arguments.workers}
    for name in arguments.populations:
        population = _generate_population(name, arguments.draw)
        print(f"{name}, conjax: {measure_pairwise('.', population, options)}", flush=True)
        if arguments.beside:
            summary = measure_pairwise(arguments.beside, population, {})
            print(f"{name}, {arguments.beside}: {summary}", flush=True)
        if arguments.dsa:
            summary = measure_dsa(_generate_tuning_population(name), population)
            print(f"{name}, DSA: {summary}", flush=True)


if __name__ == "__main__":
    main()
