"""Invariants of fixed-point attractors: the multipliers at each, and their number."""

import itertools

from conjax.alignment.invariants.attractors import (
    Attractors,
    find_attractors,
    has_unbiased_model,
    measure_fixed_point_multipliers,
)
from conjax.alignment.invariants.base import Invariant, InvariantMismatch, InvariantRole, format_mismatch
from conjax.alignment.invariants.multipliers import compare_multipliers
from conjax.alignment.scoring.system_pair import SystemPair

# An extra attractor counts only if the other recording would be expected to reach it this many times.
_MIN_EXPECTED_VISIT_COUNT = 6


class FixedPointMultiplierInvariant(Invariant):
    """The multipliers at a fixed point. A map can appear to fit although they differ, far from that point."""

    role = InvariantRole.OVERRIDES_FIT

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        if not (has_unbiased_model(pair.a) and has_unbiased_model(pair.b)):
            return None
        mismatch = _compare_closest_attractors(pair, pair.thresholds.standard_error_count)
        if mismatch is not None and mismatch.effect_size > pair.thresholds.default_tolerance:
            return mismatch
        return None


class AttractorCountInvariant(Invariant):
    """The number of fixed-point attractors."""

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        attractors_a = find_attractors(pair.a)
        attractors_b = find_attractors(pair.b)
        if attractors_a is None or attractors_b is None:
            return None
        if not pair.is_driven:
            # With equal multipliers, these may be one system whose trials started in different basins.
            gap = compute_fixed_point_eigenvalue_gap(pair)
            if gap is None or gap <= pair.thresholds.max_fixed_point_eigenvalue_gap:
                return None

        fewer, more = sorted((attractors_a, attractors_b), key=lambda attractors: len(attractors.centers))
        expected_counts = more.basin_counts[len(fewer.centers) :] / more.total_count * fewer.total_count
        if not (fewer.is_complete and (expected_counts >= _MIN_EXPECTED_VISIT_COUNT).any()):
            return None
        quantity = "a count of fixed-point attractors of"
        return InvariantMismatch(
            format_mismatch(pair, quantity, _format_count(attractors_a), _format_count(attractors_b))
        )


def compute_fixed_point_eigenvalue_gap(pair: SystemPair) -> float | None:
    """Returns the effect size between the closest attractors, even in noisy data; None if unmeasured."""
    mismatch = _compare_closest_attractors(pair, pair.thresholds.standard_error_count / 2)
    return None if mismatch is None else mismatch.effect_size


def _compare_closest_attractors(pair: SystemPair, standard_error_count: float) -> InvariantMismatch | None:
    """Returns the smallest mismatch between an attractor of one system and one of the other."""
    attractor_pairs = itertools.product(
        measure_fixed_point_multipliers(pair.a), measure_fixed_point_multipliers(pair.b)
    )
    mismatches = [
        compare_multipliers(
            pair, a, b, quantity="at rest the multiplier", standard_error_count=standard_error_count
        )
        for a, b in attractor_pairs
    ]
    return min(mismatches, key=lambda mismatch: mismatch.effect_size, default=None)


def _format_count(attractors: Attractors) -> str:
    qualifier = "" if attractors.is_complete else " or more"
    return f"{len(attractors.centers)}{qualifier} (in {attractors.total_count} visits)"
