"""Cases on trained task networks: each against itself in new coordinates, and against another task's."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from numpy.random import Generator

from benchmarks.align_cases import Case, sample_matrix
from conjax import Recording

KIND = "networks"

_CONDITION_NUMBER = 10.0  # Of the change of coordinates that is applied to network B.


class RecordingMode(NamedTuple):
    """The information that `align` is given about a pair of networks."""

    label: str
    shares_inputs: bool
    includes_step: bool


_RECORDING_MODES = (
    RecordingMode("shared inputs", shares_inputs=True, includes_step=False),
    RecordingMode("own inputs", shares_inputs=False, includes_step=False),
    RecordingMode("own inputs, steps", shares_inputs=False, includes_step=True),
)


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields one conjugate case and one negative case for each network. The first call trains them."""
    from benchmarks.align_networks import load_task_networks  # It imports JAX, which no other kind needs.

    networks = load_task_networks(draw)
    keys = list(networks)
    for index, key in enumerate(keys):
        # The keys are ordered by task, with three cells each, so both offsets reach another task.
        offset = 7 if index % 2 else 4
        other_key = keys[(index + offset) % len(keys)]
        relations = [("new coordinates", True, key), (" ".join(other_key), False, other_key)]

        # The modes shift by one with each task, so that every cell is tested in every mode.
        first_mode_index = index + index // 3
        for mode_index, (relation, conjugate, key_b) in enumerate(relations, start=first_mode_index):
            mode = _RECORDING_MODES[mode_index % len(_RECORDING_MODES)]
            sample_pair = partial(_record_networks, networks[key], networks[key_b], mode)
            yield Case(KIND, f"{' '.join(key)}: {relation}, {mode.label}", conjugate, sample_pair)


def _record_networks(
    network_a: Any, network_b: Any, mode: RecordingMode, rng: Generator
) -> tuple[Recording, Recording]:
    from benchmarks.align_networks import record_network, sample_pulses

    inputs_a = sample_pulses(rng)
    # This draw is made even if it is unused: without it, the later random draws would change.
    independent_inputs = sample_pulses(rng)
    inputs_b = inputs_a if mode.shares_inputs else independent_inputs
    matrix = sample_matrix(rng, network_b.state_size, _CONDITION_NUMBER)

    recording_a = record_network(network_a, inputs_a, include_step=mode.includes_step)
    recording_b = record_network(network_b, inputs_b, matrix, include_step=mode.includes_step)
    return recording_a, recording_b
