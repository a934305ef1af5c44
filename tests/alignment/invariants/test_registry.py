"""A new invariant needs only its class and a row of the table."""

from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems
from conjax.alignment.invariants import registry
from conjax.alignment.invariants.base import Invariant, InvariantMismatch, InvariantRole, format_mismatch
from tests.alignment.helpers import HENON, build_system_pair, get_decision


class RankInvariant(Invariant):
    requires_equal_speed = True

    def compare_systems(self, pair):
        if pair.a.signal_rank == pair.b.signal_rank:
            return None
        return InvariantMismatch(format_mismatch(pair, "the rank", pair.a.signal_rank, pair.b.signal_rank))


LOGISTIC = systems.simulate_logistic(default_rng(0), 400)


def test_a_new_invariant_becomes_the_witness(monkeypatch):
    monkeypatch.setattr(registry, "INVARIANTS", [*registry.INVARIANTS, RankInvariant()])
    result = conjax.align(HENON, LOGISTIC, map="affine")
    assert get_decision(result) == ("different", "witness")
    assert result.witness == "a has the rank 2, and b 1"


def test_an_invariant_is_compared_only_in_its_role_and_at_equal_speed_if_it_needs_that(monkeypatch):
    monkeypatch.setattr(registry, "INVARIANTS", [RankInvariant()])
    pair = build_system_pair(HENON, LOGISTIC)
    assert registry.find_mismatch(pair, InvariantRole.EXPLAINS_FAILED_FIT, fit_time_scale=False) is not None
    assert registry.find_mismatch(pair, InvariantRole.EXPLAINS_FAILED_FIT, fit_time_scale=True) is None
    assert registry.find_mismatch(pair, InvariantRole.OVERRIDES_FIT, fit_time_scale=False) is None
