"""The cases of the alignment benchmark, with one module for each kind of data.

Each module's `generate_cases` takes a draw number. Draw 0 is the tuning set. Every other draw is a test set,
with its own random systems. The simulators that the tests also use are exported here.
"""

from benchmarks.align_kinds import (
    classic,
    driven,
    dysts_flows,
    linear,
    networks,
    noisy_cycles,
    short_trials,
    slow_drift,
)
from benchmarks.align_kinds.driven import (
    record_integrator,
    record_linear_plant_output,
    record_spring,
    record_tuned_rotation,
    sample_held_noise,
)
from benchmarks.align_kinds.linear import build_modal_matrix, simulate_linear_trials
from benchmarks.align_kinds.short_trials import simulate_cued_trials, simulate_pendulum_releases
from benchmarks.align_kinds.slow_drift import simulate_damped_oscillator, simulate_spiral
from benchmarks.align_systems import iterate_update

TUNING_DRAW = 0

ALL_KINDS = {
    classic.KIND: classic.generate_cases,
    linear.KIND: linear.generate_cases,
    slow_drift.KIND: slow_drift.generate_cases,
    short_trials.KIND: short_trials.generate_cases,
    driven.KIND: driven.generate_cases,
    noisy_cycles.KIND: noisy_cycles.generate_cases,
    networks.KIND: networks.generate_cases,
    dysts_flows.KIND: dysts_flows.generate_cases,
}
KINDS_WITH_INPUTS = (driven.KIND, networks.KIND)

__all__ = [
    "ALL_KINDS",
    "KINDS_WITH_INPUTS",
    "TUNING_DRAW",
    "build_modal_matrix",
    "iterate_update",
    "record_integrator",
    "record_linear_plant_output",
    "record_spring",
    "record_tuned_rotation",
    "sample_held_noise",
    "simulate_cued_trials",
    "simulate_damped_oscillator",
    "simulate_linear_trials",
    "simulate_pendulum_releases",
    "simulate_spiral",
]
