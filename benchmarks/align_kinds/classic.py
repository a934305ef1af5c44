"""Cases on classic systems: chaotic flows and maps, limit cycles, bistable systems, and their RNN models."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.random import Generator

from benchmarks import align_systems as systems
from benchmarks.align_cases import (
    Case,
    build_pair_sampler,
    embed_states,
    mix_channels,
    randomize_phases,
    reverse_time,
    shear_states,
    warp_states,
)
from benchmarks.align_reservoir import train_reservoir
from benchmarks.align_systems import Sampler

KIND = "classic"

# The retrained network has another size, so that no permutation of units relates it to the original.
_UNIT_COUNT = 48
_RETRAINED_UNIT_COUNT = 64


@dataclass(frozen=True)
class SystemFamily:
    """A system, and the systems that it is compared with.

    Attributes:
        name: The prefix of the names of its cases.
        sample: Simulates the system.
        sample_changed: Simulates the system with parameters that change its dynamics.
        sample_other: Simulates an unrelated system.
        is_chaotic: Whether its time reversal and its phase-randomized surrogate are added as negative cases.
        sample_retrained: For a network, simulates another network that learned the same attractor.
    """

    name: str
    sample: Sampler
    sample_changed: Sampler
    sample_other: Sampler
    is_chaotic: bool = False
    sample_retrained: Sampler | None = None


def generate_cases(draw: int) -> Iterator[Case]:
    """Yields the cases of the tuning families for draw 0, and those of the test families for other draws."""
    families = _build_tuning_families() if draw == 0 else _build_test_families()
    for family in families:
        # Each row is the name of the relation, whether it is a conjugacy, system B, and B's sensor.
        relations = [
            ("affine", True, family.sample, shear_states),
            ("embedded", True, family.sample, embed_states),
            ("warped", True, family.sample, warp_states),
            ("parameters", False, family.sample_changed, mix_channels),
            ("other system", False, family.sample_other, mix_channels),
        ]
        if family.sample_retrained:
            relations.append(("retrained", True, family.sample_retrained, mix_channels))
        if family.is_chaotic:
            relations.append(("reversed", False, family.sample, reverse_time))
            relations.append(("surrogate", False, family.sample, randomize_phases))

        for relation, conjugate, sample_b, sensor in relations:
            sample_pair = build_pair_sampler(family.sample, sample_b, sensor)
            yield Case(KIND, f"{family.name}: {relation}", conjugate, sample_pair)


def _build_tuning_families() -> list[SystemFamily]:
    return [
        _build_family(
            "lorenz", systems.simulate_lorenz, {"rho": 45}, systems.simulate_rossler, is_chaotic=True
        ),
        _build_family(
            "chua", systems.simulate_chua, {"alpha": 13.6}, systems.simulate_lorenz, is_chaotic=True
        ),
        _build_family(
            "van der pol", systems.simulate_van_der_pol, {"mu": 3}, systems.simulate_fitzhugh_nagumo
        ),
        _build_family(
            "henon", systems.simulate_henon, {"a": 1.2}, systems.simulate_logistic, is_chaotic=True
        ),
        _build_family(
            "logistic", systems.simulate_logistic, {"r": 3.7}, systems.simulate_henon, is_chaotic=True
        ),
        _build_family("duffing", systems.simulate_duffing, {"stiffness": -1}, systems.simulate_van_der_pol),
        _build_rnn_family("lorenz rnn", systems.simulate_lorenz, {"rho": 45}, systems.simulate_van_der_pol),
    ]


def _build_test_families() -> list[SystemFamily]:
    return [
        _build_family(
            "rossler", systems.simulate_rossler, {"c": 3.5}, systems.simulate_halvorsen, is_chaotic=True
        ),
        _build_family(
            "halvorsen", systems.simulate_halvorsen, {"a": 1.9}, systems.simulate_rossler, is_chaotic=True
        ),
        _build_family("brusselator", systems.simulate_brusselator, {"b": 4}, systems.simulate_two_cycles),
        _build_family("ikeda", systems.simulate_ikeda, {"u": 0.7}, systems.simulate_lozi, is_chaotic=True),
        _build_family("lozi", systems.simulate_lozi, {"a": 1.5}, systems.simulate_ikeda, is_chaotic=True),
        _build_family("toggle", systems.simulate_toggle_switch, {"gain": 0.3}, systems.simulate_two_cycles),
        _build_family(
            "two cycles", systems.simulate_two_cycles, {"bistable": False}, systems.simulate_brusselator
        ),
        _build_rnn_family(
            "halvorsen rnn", systems.simulate_halvorsen, {"a": 1.9}, systems.simulate_brusselator
        ),
    ]


def _build_family(
    name: str,
    sample: Sampler,
    changed_parameters: dict[str, float],
    sample_other: Sampler,
    is_chaotic: bool = False,
) -> SystemFamily:
    return SystemFamily(name, sample, partial(sample, **changed_parameters), sample_other, is_chaotic)


def _build_rnn_family(
    name: str, teacher: Sampler, changed_parameters: dict[str, float], other_teacher: Sampler
) -> SystemFamily:
    """Builds a family in which every system is a network that learned the corresponding attractor."""
    changed_teacher = partial(teacher, **changed_parameters)
    return SystemFamily(
        name,
        sample=_build_rnn_sampler(teacher, _UNIT_COUNT, seed=0),
        sample_changed=_build_rnn_sampler(changed_teacher, _UNIT_COUNT, seed=1),
        sample_other=_build_rnn_sampler(other_teacher, _UNIT_COUNT, seed=2),
        is_chaotic=True,
        sample_retrained=_build_rnn_sampler(teacher, _RETRAINED_UNIT_COUNT, seed=3),
    )


def _build_rnn_sampler(teacher: Sampler, unit_count: int, seed: int) -> Sampler:
    """Returns a sampler that trains its network on first use."""
    get_sampler = cache(partial(train_reservoir, teacher, unit_count, seed))

    def sample_states(rng: Generator) -> np.ndarray:
        return get_sampler()(rng)

    return sample_states
