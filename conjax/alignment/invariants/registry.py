"""The table of invariants, and their comparison by role."""

from conjax.alignment.invariants.base import Invariant, InvariantMismatch, InvariantRole
from conjax.alignment.invariants.determinism import DeterminismInvariant
from conjax.alignment.invariants.fixed_points import AttractorCountInvariant, FixedPointMultiplierInvariant
from conjax.alignment.invariants.growth_rate import GrowthRateInvariant
from conjax.alignment.invariants.multipliers import LinearMultiplierInvariant
from conjax.alignment.invariants.period import PeriodInvariant
from conjax.alignment.invariants.recurrence import RecurrenceInvariant
from conjax.alignment.scoring.system_pair import SystemPair

INVARIANTS: list[Invariant] = [
    LinearMultiplierInvariant(),
    FixedPointMultiplierInvariant(),
    GrowthRateInvariant(),
    PeriodInvariant(),
    AttractorCountInvariant(),
    DeterminismInvariant(),
    RecurrenceInvariant(),
]
"""Among the invariants of one role, the first that differs is reported."""


def find_mismatch(pair: SystemPair, role: InvariantRole, *, fit_time_scale: bool) -> InvariantMismatch | None:
    """Compares the invariants of one role.

    Args:
        pair: The two systems.
        role: Selects the invariants.
        fit_time_scale: Whether one system may be a faster copy of the other.

    Returns:
        The first mismatch, or None.
    """
    for invariant in INVARIANTS:
        if invariant.role is not role or (fit_time_scale and invariant.requires_equal_speed):
            continue
        mismatch = invariant.compare_systems(pair)
        if mismatch is not None:
            return mismatch
    return None
