"""Whether a system is deterministic at all."""

import numpy as np

from conjax.alignment.invariants.base import Invariant, InvariantMismatch, format_mismatch
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import get_default_windows


class DeterminismInvariant(Invariant):
    """Tells a deterministic system from one that predicts itself no better than Gaussian noise does."""

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        if pair.is_driven:
            return None
        thresholds = pair.thresholds
        ratios = [_compute_floor_ratio(system) for system in pair.systems]
        if (
            min(ratios) > thresholds.deterministic_floor_ratio
            or max(ratios) < thresholds.stochastic_floor_ratio
        ):
            return None

        stochastic_system = pair.systems[int(np.argmax(ratios))]
        if stochastic_system.is_linear:
            return None
        # Short trials are often driven by hidden inputs, which is not the same as having no dynamics.
        lag = min(system.characteristic_lag for system in pair.systems)
        if stochastic_system.typical_length < thresholds.min_lag_count_for_different * lag:
            return None

        quantity = "an error of self-prediction, relative to Gaussian noise with its spectrum, of"
        values = format_mismatch(pair, quantity, f"{ratios[0]:.2f}", f"{ratios[1]:.2f}")
        return InvariantMismatch(
            f"{stochastic_system.name} is noise-like and the other deterministic: {values}"
        )


def _compute_floor_ratio(system: PreparedSystem) -> float:
    floor = estimate_noise_floor(get_default_windows(system))
    return floor.error / max(floor.null_error, system.thresholds.default_tolerance)
