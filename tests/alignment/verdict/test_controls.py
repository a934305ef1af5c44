"""A failed search is evidence only if the same search succeeds on a known conjugacy."""

from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems
from conjax.alignment.verdict import controls
from tests.alignment.helpers import HENON, get_decision


def test_a_poor_fit_is_inconclusive_if_the_search_fails_on_the_control(monkeypatch):
    # Reversing time in place of the warp makes the control fail.
    monkeypatch.setattr(controls, "_warp_states", lambda states, seed: states[::-1])
    result = conjax.align(HENON, systems.simulate_henon(default_rng(1), 400, a=1.2))
    assert get_decision(result) == ("inconclusive", "control")
    assert result.control_score is None
