"""Cases on chaotic flows drawn at random from the `dysts` package, which is in the `benchmark` extra."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.integrate
from numpy.random import Generator

from benchmarks.align_cases import (
    Case,
    build_pair_sampler,
    embed_states,
    mix_channels,
    reverse_time,
    shear_states,
    warp_states,
)

KIND = "dysts"

_CACHE_DIRECTORY = Path("runs/align-dysts")
_SAMPLES_PER_PERIOD = 40
_BURN_IN_PERIODS = 20
_RECORDED_PERIODS = 400
_GAP_STEPS = 100  # Dropped from the start of each half, so that the second does not continue the first.

_THREE_DIMENSIONAL_FLOWS_PER_DRAW = 7
_HIGHER_DIMENSIONAL_FLOWS_PER_DRAW = 3
_EXCLUDING_METADATA_KEYS = ("nonautonomous", "delay", "unbounded_indices", "hamiltonian")

_CONJUGATE_SENSORS = (("sheared", shear_states), ("warped", warp_states), ("embedded", embed_states))


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields one conjugate case and one negative case for each of ten flows."""
    names = _select_flow_names(draw)
    for index, name in enumerate(names):
        first_half = partial(_load_half, name, 0)
        second_half = partial(_load_half, name, 1)
        relation, sensor = _CONJUGATE_SENSORS[index % len(_CONJUGATE_SENSORS)]
        yield Case(KIND, f"{name}: {relation}", True, build_pair_sampler(first_half, second_half, sensor))

        if index % 2:
            sample_pair = build_pair_sampler(first_half, second_half, reverse_time)
            yield Case(KIND, f"{name}: reversed", False, sample_pair)
        else:
            other_name = names[index - 1]
            sample_pair = build_pair_sampler(first_half, partial(_load_half, other_name, 1), mix_channels)
            yield Case(KIND, f"{name}: {other_name}", False, sample_pair)


def _select_flow_names(draw: int) -> list[str]:
    """Takes this draw's slice of one fixed random order, so that no two draws share a flow."""
    from dysts import flows
    from dysts.systems import get_attractor_list

    three_dimensional = []
    higher_dimensional = []
    for name in np.random.default_rng(0).permutation(get_attractor_list()):
        metadata = getattr(flows, name)().metadata
        if not _is_eligible(metadata):
            continue
        if len(metadata["lyapunov_spectrum_estimated"]) == 3:
            three_dimensional.append(str(name))
        else:
            higher_dimensional.append(str(name))

    def slice_draw(names: list[str], count: int) -> list[str]:
        return names[count * draw : count * (draw + 1)]

    selected_names = slice_draw(three_dimensional, _THREE_DIMENSIONAL_FLOWS_PER_DRAW)
    selected_names += slice_draw(higher_dimensional, _HIGHER_DIMENSIONAL_FLOWS_PER_DRAW)
    return selected_names


def _is_eligible(metadata: dict[str, Any]) -> bool:
    """Returns whether a flow is autonomous, bounded, chaotic and dissipative."""
    exponents = metadata.get("lyapunov_spectrum_estimated")
    if not exponents or any(metadata.get(key) for key in _EXCLUDING_METADATA_KEYS):
        return False
    is_chaotic = max(exponents) > 0
    is_dissipative = sum(exponents) < -max(exponents)
    return is_chaotic and is_dissipative


def _load_half(name: str, half_index: int, rng: Generator) -> np.ndarray:
    """Returns one half of a flow's trajectory. `rng` is unused, and is accepted so that this is a sampler."""
    halves = np.array_split(_load_trajectory(name), 2)
    return halves[half_index][_GAP_STEPS:]


@cache
def _load_trajectory(name: str) -> np.ndarray:
    """Returns a trajectory on the flow's attractor. It is integrated once, and then read from disk."""
    path = _CACHE_DIRECTORY / f"{name}.npy"
    if not path.exists():
        from dysts import flows

        flow = getattr(flows, name)()
        sample_count = (_BURN_IN_PERIODS + _RECORDED_PERIODS) * _SAMPLES_PER_PERIOD
        times = flow.period * np.arange(sample_count) / _SAMPLES_PER_PERIOD
        states = scipy.integrate.odeint(flow.rhs, flow.ic, times, mxstep=10_000)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, states[_BURN_IN_PERIODS * _SAMPLES_PER_PERIOD :])
    return np.load(path)
