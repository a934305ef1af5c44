"""The guard, which tests whether a map with a low loss is also a useful one.

`measurement` measures a map, and `validation` compares the measurements with limits.
"""

from conjax.diagnostics.measurement import (
    CrossPredictionMetrics,
    Diagnostics,
    compute_mismatch,
    diagnose,
    probe_map,
    summarize_probe,
)
from conjax.diagnostics.validation import NOT_FINITE, GuardLimits, ValidationResult, judge

__all__ = [
    "NOT_FINITE",
    "CrossPredictionMetrics",
    "Diagnostics",
    "GuardLimits",
    "ValidationResult",
    "compute_mismatch",
    "diagnose",
    "judge",
    "probe_map",
    "summarize_probe",
]
