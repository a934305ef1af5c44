"""Locates the fixed-point attractors of a system, and measures the multipliers at each."""

import itertools
from typing import NamedTuple

import numpy as np

from conjax.alignment.dynamics.linear_model import Multipliers, compute_multipliers
from conjax.alignment.dynamics.transition_model import TransitionModel
from conjax.alignment.numerics.arrays import EPSILON, compute_squared_distances, subsample_rows
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.rbf import sample_farthest_points
from conjax.alignment.preprocessing.prepared_system import MAX_ATTRACTOR_DIMENSION, PreparedSystem
from conjax.alignment.scoring.windows import get_default_windows
from conjax.trials import find_true_runs

# States within the first distance are at one fixed point, and states beyond the second are at two.
_CONVERGED_DISTANCE = 0.12
_DISTINCT_DISTANCE = 0.5
# Convergence is judged over this many lags. Between input pulses there is less time: half a lag, within
# these numbers of steps.
_SETTLING_LAG_COUNT = 2
_MIN_DRIVEN_SETTLING_STEPS = 2
_MAX_DRIVEN_SETTLING_STEPS = 4
# The range of the number of final states, of which this fraction must have converged.
_MIN_FINAL_STATE_COUNT = 12
_MAX_FINAL_STATE_COUNT = 250
_MIN_CONVERGED_FRACTION = 0.7
# A model continues each approach for this many steps, and convergence is judged over its last states.
_EXTRAPOLATION_STEP_COUNT = 200
_EXTRAPOLATION_SETTLING_COUNT = 20
# The limit on the number of attractors, and the visits that each needs.
_MAX_ATTRACTOR_COUNT = 30
_MIN_VISIT_COUNT = 3
# Attractors are isolated points if this quantile of the distances is within this many convergence radii.
_RADIUS_QUANTILE = 0.9
_MAX_RADIUS_FACTOR = 1.5

# Multipliers are measured at this many of the most visited attractors.
_MEASURED_ATTRACTOR_COUNT = 4
# In noisy data, they come from a linear fit within this distance of the attractor.
_LINEAR_REGION_RADIUS = 0.3
# In clean data, they come from finite differences of these sizes, on models of all rows and of a third.
_FINITE_DIFFERENCE_STEPS = (0.01, 0.05)
_SUBSET_STRIDE = 3
_SUBSET_MODEL_COUNT = 2
# The relative biases of a decay rate and of a frequency, which the spread of those estimates does not show.
_RATE_BIAS = 0.03
_FREQUENCY_BIAS = 0.003
# Multipliers whose moduli are this close are a conjugate pair.
_MODULUS_TOLERANCE = 1e-9


class Attractors(NamedTuple):
    """The fixed points at which a system's trajectories end.

    Attributes:
        centers: Shape (count, dim), in the coordinates of `get_default_windows`, most visited first.
        basin_counts: The number of trajectories that end at each.
        total_count: The number of trajectories that converged.
        is_complete: Whether every converged trajectory ends at one of these points.
    """

    centers: np.ndarray
    basin_counts: np.ndarray
    total_count: int
    is_complete: bool


def has_unbiased_model(system: PreparedSystem) -> bool:
    """Returns whether the system has a step function, or data that is clean enough to learn one from."""
    return system.step is not None or system.has_negligible_noise


@memoize_on_instance
def find_attractors(system: PreparedSystem) -> Attractors | None:
    """Clusters the final states of the segments or, in a driven system, of the intervals of constant input.

    Returns:
        The attractors, or None if too few trajectories converge or the noise is too strong to tell.
    """
    endpoints = _find_final_states(system)
    if endpoints is None:
        return None
    earlier_states, final_states = endpoints

    noise_margin = 0.0 if system.is_driven else 2 * np.sqrt(system.noise_fraction)
    radius = np.hypot(_CONVERGED_DISTANCE, noise_margin)
    converged = final_states[np.linalg.norm(final_states - earlier_states, axis=1) < radius]
    if len(converged) < _MIN_CONVERGED_FRACTION * len(final_states) or radius > _DISTINCT_DISTANCE / 2:
        return None

    seeds = sample_farthest_points(converged, _MAX_ATTRACTOR_COUNT)
    is_close = compute_squared_distances(seeds, seeds) < _DISTINCT_DISTANCE**2
    has_earlier_duplicate = np.triu(is_close, 1).any(axis=0)
    seeds = seeds[~has_earlier_duplicate]
    basins = compute_squared_distances(converged, seeds).argmin(axis=1)
    centers = np.array([np.median(converged[basins == basin], axis=0) for basin in range(len(seeds))])
    basin_counts = np.bincount(basins)

    distances = np.linalg.norm(converged - centers[basins], axis=1)
    are_points = np.quantile(distances, _RADIUS_QUANTILE) < _MAX_RADIUS_FACTOR * radius
    order = np.argsort(-basin_counts)[: np.sum(basin_counts >= _MIN_VISIT_COUNT)]
    return Attractors(
        centers=centers[order],
        basin_counts=basin_counts[order],
        total_count=len(converged),
        is_complete=bool(are_points and basin_counts.min() >= _MIN_VISIT_COUNT),
    )


def _find_final_states(system: PreparedSystem) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the states shortly before the end of each interval of constant input, and those at its end."""
    windowed = get_default_windows(system)
    if system.is_driven:
        half_lag = round(system.characteristic_lag / 2)
        settling_steps = max(_MIN_DRIVEN_SETTLING_STEPS, min(half_lag, _MAX_DRIVEN_SETTLING_STEPS))
    else:
        settling_steps = round(_SETTLING_LAG_COUNT * system.characteristic_lag)

    has_baseline_input = (system.inputs == np.median(system.inputs, axis=0)).all(axis=1)
    intervals = find_true_runs(has_baseline_input & (system.rows_after > 0), 2 * settling_steps)
    final_rows = subsample_rows(
        np.array([interval.stop for interval in intervals], int), _MAX_FINAL_STATE_COUNT
    )
    if len(final_rows) < _MIN_FINAL_STATE_COUNT:
        return None
    final_states = windowed.states[final_rows]

    has_step = system.step is not None
    can_extrapolate = has_step or (system.has_negligible_noise and not system.is_driven)
    if can_extrapolate and not system.reduction.is_noisy:
        held_inputs = system.inputs[final_rows[:, None].repeat(_EXTRAPOLATION_STEP_COUNT, axis=1) - 1]
        trajectories = windowed.model.simulate_trajectories(final_states, held_inputs)
        # A learned model can complete an approach, but is unreliable far from the data.
        distances = np.linalg.norm(trajectories[:, -1] - final_states, axis=1)
        if has_step or np.median(distances) < _DISTINCT_DISTANCE:
            return trajectories[:, -_EXTRAPOLATION_SETTLING_COUNT], trajectories[:, -1]
    return windowed.states[final_rows - settling_steps], final_states


@memoize_on_instance
def measure_fixed_point_multipliers(system: PreparedSystem) -> list[Multipliers]:
    """Returns the multipliers at each main attractor of an autonomous system; if noisy, only the slowest."""
    attractors = find_attractors(system)
    if attractors is None or not attractors.is_complete:
        return []
    if system.is_driven or system.signal_rank > MAX_ATTRACTOR_DIMENSION:
        return []
    centers = attractors.centers[:_MEASURED_ATTRACTOR_COUNT]
    if has_unbiased_model(system):
        return _differentiate_models(system, centers)

    states = get_default_windows(system).states
    slowest_multipliers = []
    for center in centers:
        model = system.fit_linear_model(np.linalg.norm(states - center, axis=1) < _LINEAR_REGION_RADIUS)
        if model is not None:
            values, standard_errors = model.multipliers
            slowest_multipliers.append(Multipliers(values[:1], standard_errors[:1]))
    return slowest_multipliers


def _differentiate_models(system: PreparedSystem, centers: np.ndarray) -> list[Multipliers]:
    """The uncertainty comes from the spread over step sizes, and over models of different rows."""
    windowed = get_default_windows(system)
    if system.step is not None:
        models = [windowed.model, windowed.model]
    else:
        rows = np.flatnonzero(system.rows_after > 0)
        subsets = [rows[offset::_SUBSET_STRIDE] for offset in range(_SUBSET_MODEL_COUNT)]
        models = [windowed.learn_model(subset) for subset in (rows, *subsets)]

    measurements = []
    for center in centers:
        jacobian, *replicas = [
            _compute_jacobian(model, center, step_size, system.signal_rank)
            for step_size, model in itertools.product(_FINITE_DIFFERENCE_STEPS, models)
        ]
        values, standard_errors = compute_multipliers(jacobian, np.array(replicas))
        moduli = abs(values)
        biases = moduli * (
            _RATE_BIAS * abs(np.log(moduli + EPSILON)) + _FREQUENCY_BIAS * abs(np.angle(values))
        )
        standard_errors = np.hypot(standard_errors / 2, biases)

        if system.embedding_span > 1:
            # Delays of a nonlinear sensor add powers of the true multipliers, so only the slowest is kept.
            is_slowest = moduli > abs(values[0]) - _MODULUS_TOLERANCE
            values = values[is_slowest]
            standard_errors = standard_errors[is_slowest]
        measurements.append(Multipliers(values, standard_errors))
    return measurements


def _compute_jacobian(model: TransitionModel, center: np.ndarray, step_size: float, rank: int) -> np.ndarray:
    """Returns one step's transposed Jacobian in the leading `rank` coordinates, by central differences."""
    perturbations = step_size * np.eye(rank, len(center))
    initial_states = center + np.vstack([perturbations, -perturbations])
    no_inputs = np.zeros((len(initial_states), 1, 0))
    next_states = model.simulate_trajectories(initial_states, no_inputs)[:, 1, :rank]
    return (next_states[:rank] - next_states[rank:]) / (2 * step_size)
