"""Controls: the same search on data derived from the recordings, for which the answer is known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conjax.alignment.correspondence.base import MapCandidate
from conjax.alignment.correspondence.model_selection import fit_map
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.preprocessing.prepared_system import PreparedSystem, prepare_system
from conjax.alignment.preprocessing.segments import MIN_SEGMENT_LENGTH, SegmentedData
from conjax.alignment.scoring.map_score import MapScore, score_long_horizons
from conjax.alignment.scoring.synchronization import compute_synchronization_error
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.alignment.scoring.windows import get_default_windows
from conjax.trials import Trials, find_true_runs

# Time reversal is tried only for a near fit: between this excess and this error, in tolerances.
_MIN_REVERSAL_EXCESS = 0.5
_MAX_REVERSAL_ERROR = 3
# A control on the longer recording also counts if it is less than this many times as long.
_MAX_DURATION_RATIO = 2
# The halves alternate in blocks of this many windows, and in at least this many blocks.
_WINDOWS_PER_BLOCK = 7
_MIN_BLOCK_COUNT = 4
# The known conjugacy shears each of the leading coordinates by a cosine of the previous one, and then
# stretches each by a sine. An amplitude below one keeps the stretch monotonic.
_WARPED_DIMENSION_COUNT = 3
_SHEAR_AMPLITUDE = 0.6
_SHEAR_FREQUENCY = 1.3
_STRETCH_AMPLITUDE = 0.4
_STRETCH_PHASE = 1.0


class ControlResult(NamedTuple):
    """A positive control that succeeded: its error over that of the map, and its excess if it has one."""

    error_ratio: float
    score: float | None


def run_reversal_control(candidate: MapCandidate, map_family: str) -> float | None:
    """Searches again with system b reversed in time.

    A weakly chaotic flow can be deformed to closely resemble its own time reversal.

    Args:
        candidate: The best map between the systems as recorded.
        map_family: The family of maps to search.

    Returns:
        The excess error of the reversed pair, if it fits, and does so much better or with a simpler map.
    """
    pair = candidate.pair
    score = candidate.score
    tolerance = pair.thresholds.default_tolerance
    if not candidate.method.searches_unpaired_windows:
        return None
    if score.excess < _MIN_REVERSAL_EXCESS * tolerance or score.error > _MAX_REVERSAL_ERROR * tolerance:
        return None

    reversed_segments = [segment[::-1] for segment in pair.b.split_segments(pair.b.whitened_states)]
    reversed_b = replace(pair.b, whitened_states=np.concatenate(reversed_segments), step=None)
    control = fit_map(replace(pair, b=reversed_b), map_family)
    excess = score_long_horizons(control.pair, control.score).excess

    is_simpler = control.score.transform.is_affine and not score.transform.is_affine
    is_much_closer = excess < score.excess / pair.thresholds.min_reversal_improvement
    if excess < tolerance and (is_simpler or is_much_closer):
        return excess
    return None


def run_positive_control(candidate: MapCandidate, map_family: str) -> ControlResult | None:
    """Tests whether the search would have found a conjugacy in data like this.

    An autonomous system's one half is compared with its other half, warped. For driven systems no search is
    run: the method is reliable if the inputs determine the state, so the synchronization error is used.

    Args:
        candidate: The best map between the two systems, which does not fit.
        map_family: The family of maps to search.

    Returns:
        The result, or None if the control fails too.
    """
    pair = candidate.pair
    thresholds = pair.thresholds
    median_error = candidate.score.median_error
    if pair.is_driven:
        error = max(compute_synchronization_error(windowed) for windowed in pair.windowed_systems)
        if map_family in ("auto", "flow") and error < thresholds.max_synchronization_error:
            return ControlResult(error / median_error, score=None)
        return None

    for system in _select_control_systems(pair):
        score = _score_known_conjugacy(system, map_family, pair.seed)
        if (
            score is not None
            and score.lower_bound <= thresholds.default_tolerance
            and score.median_error < thresholds.max_control_error_ratio * median_error
        ):
            return ControlResult(score.median_error / median_error, score.excess)
    return None


def _select_control_systems(pair: SystemPair) -> list[PreparedSystem]:
    """Success on a much longer recording says nothing of a short one, so it counts only as a last resort."""
    shorter, longer = sorted(pair.systems, key=_compute_duration_in_lags)
    have_similar_durations = _compute_duration_in_lags(
        longer
    ) < _MAX_DURATION_RATIO * _compute_duration_in_lags(shorter)
    min_sample_count = pair.thresholds.min_lag_count_for_different * shorter.characteristic_lag
    is_too_short_to_halve = shorter.sample_count < min_sample_count
    if have_similar_durations or is_too_short_to_halve:
        return [shorter, longer]
    return [shorter]


def _compute_duration_in_lags(system: PreparedSystem) -> float:
    return system.sample_count / system.characteristic_lag


@memoize_on_instance
def _score_known_conjugacy(system: PreparedSystem, map_family: str, seed: int) -> MapScore | None:
    """Searches from one half of a system to its other half, warped. None if it cannot be halved."""
    windowed = get_default_windows(system)
    max_block_length = max(MIN_SEGMENT_LENGTH, system.sample_count // _MIN_BLOCK_COUNT)
    block_length = min(_WINDOWS_PER_BLOCK * windowed.spec.span, max_block_length)
    is_second_half = system.assign_blocks(block_length, np.array([False, True]))
    states = windowed.scaling(system.whitened_states)[:, : system.signal_rank]
    try:
        first_half = _prepare_subset(system, states, ~is_second_half)
        second_half = _prepare_subset(system, _warp_states(states, seed), is_second_half)
        return fit_map(SystemPair(first_half, second_half, seed), map_family).score
    except ValueError:  # A half is constant, or too short to be cut into windows.
        return None


def _prepare_subset(system: PreparedSystem, states: np.ndarray, row_mask: np.ndarray) -> PreparedSystem:
    """Prepares the rows of `states` in `row_mask` as an autonomous system, with each run as one trial."""
    trials: Trials = []
    for segment, segment_mask in zip(
        system.split_segments(states), system.split_segments(row_mask), strict=True
    ):
        trials.extend(segment[run] for run in find_true_runs(segment_mask, MIN_SEGMENT_LENGTH))

    trial_indices = [np.full(len(trial), index) for index, trial in enumerate(trials)]
    time_indices = [np.arange(len(trial)) for trial in trials]
    trial_time_indices = np.column_stack([np.concatenate(trial_indices), np.concatenate(time_indices)])
    no_inputs = np.zeros((len(trial_time_indices), 0))
    return prepare_system(
        system.name, SegmentedData(trials, no_inputs, trial_time_indices), system.thresholds
    )


def _warp_states(states: np.ndarray, seed: int) -> np.ndarray:
    """Applies a diffeomorphism to the leading coordinates that no affine map approximates."""
    rng = np.random.default_rng(seed)
    dimension = min(_WARPED_DIMENSION_COUNT, states.shape[1])
    rotation, _ = np.linalg.qr(rng.normal(size=(dimension, dimension)))
    leading = np.sqrt(dimension) * states[:, :dimension] @ rotation
    for index in range(1, dimension):
        phase = rng.uniform(0, np.pi)
        leading[:, index] += _SHEAR_AMPLITUDE * np.cos(_SHEAR_FREQUENCY * leading[:, index - 1] + phase)
    leading += _STRETCH_AMPLITUDE * np.sin(leading + _STRETCH_PHASE)
    return np.hstack([leading / np.sqrt(dimension), states[:, dimension:]])
