"""Chooses how to reconstruct each recording's state, and caches the prepared systems.

The choice for a driven system compares noise floors, which is why this module is above `scoring`.
"""

import copy
import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from conjax.alignment.options import AlignmentOptions
from conjax.alignment.preprocessing.delay_embedding import NO_DELAYS, DelaySpec, choose_delays, delay_embed
from conjax.alignment.preprocessing.prepared_system import PreparedSystem, prepare_system
from conjax.alignment.preprocessing.segments import split_at_gaps
from conjax.alignment.preprocessing.signal_subspace import MAX_SMALL_DIMENSION
from conjax.alignment.preprocessing.subspace_identification import identify_subspace_states
from conjax.alignment.preprocessing.validation import ValidatedRecording
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from conjax.alignment.scoring.windows import get_default_windows
from conjax.trials import Trials

# Subspace identification looks back this many characteristic lags and at least this many steps, but at
# most a sixth of a segment. It samples that past at no more than this many times.
_PAST_IN_LAGS = 2
_MIN_PAST_STEP_COUNT = 12
_PAST_SEGMENT_DIVISOR = 6
_MAX_PAST_SAMPLE_COUNT = 80
# A long past filters the noise of a linear system. These short ones distort a nonlinear system less.
_SHORT_PAST_SAMPLE_COUNTS = (2, 3)


@dataclass(eq=False)
class SystemPreparer:
    """Prepares one recording, once for each delay embedding that its partners require."""

    recording: ValidatedRecording
    options: AlignmentOptions
    _systems: dict[DelaySpec, PreparedSystem] = field(default_factory=dict, init=False)

    @cached_property
    def preferred_delays(self) -> DelaySpec:
        """The embedding that suits this recording alone. Only a single autonomous channel needs one."""
        recording = self.recording
        if recording.states[0].shape[1] > 1 or recording.step is not None or recording.inputs is not None:
            return NO_DELAYS
        return choose_delays(split_at_gaps(recording.states, None, recording.name).states)

    def get_system(self, delays: DelaySpec) -> PreparedSystem:
        """Returns the system under a delay embedding, and prepares it on the first call."""
        if delays not in self._systems:
            states = self.recording.states
            if delays != NO_DELAYS:
                states = [delay_embed(trial, *delays) for trial in states]
            self._systems[delays] = self._reconstruct_hidden_states(self._prepare_states(states, delays))
        return self._systems[delays]

    def copy_without_states(self) -> "SystemPreparer":
        """Returns a smaller copy for other processes. States that are not needed again keep one channel."""
        preparer = copy.copy(self)
        if self._systems and self.preferred_delays == NO_DELAYS:
            first_channels = [trial[:, :1].copy() for trial in self.recording.states]
            preparer.recording = replace(self.recording, states=first_channels)
        return preparer

    def _prepare_states(self, states: Trials, delays: DelaySpec) -> PreparedSystem:
        recording = self.recording
        segments = split_at_gaps(states, recording.inputs, recording.name)
        system = prepare_system(recording.name, segments, self.options.thresholds, self.options.rank)
        return replace(
            system, delays=delays, step=recording.step, dt=recording.dt, conditions=recording.conditions
        )

    def _reconstruct_hidden_states(self, observed: PreparedSystem) -> PreparedSystem:
        """Replaces a driven system's outputs by identified states, if those have more dimensions."""
        recording = self.recording
        if recording.inputs is None or not _may_have_hidden_states(observed):
            return observed

        candidates = []
        for delays in _list_identification_delays(observed):
            identified = identify_subspace_states(recording.states, recording.inputs, delays)
            if identified is not None and identified.states[0].shape[1] > observed.signal_rank:
                system = self._prepare_states(identified.states, delays)
                system = replace(system, encoder=identified.encoder.append_transform(system.encoder))
                if system.is_linear:
                    return system
                candidates.append(system)
            # Several outputs are replaced only by a linear system. If even a long past reveals no further
            # dimension, a short one will not.
            if observed.channel_count > 1 or (identified is not None and not candidates):
                return observed
        return min(candidates, key=_compute_floor, default=observed)


def _may_have_hidden_states(system: PreparedSystem) -> bool:
    """One output is rarely a whole state. A few are taken as one unless they predict themselves poorly."""
    if system.step is not None or system.channel_count > MAX_SMALL_DIMENSION:
        return False
    if system.channel_count == 1:
        return True
    return not system.is_linear and _compute_floor(system) >= system.thresholds.default_tolerance


def _compute_floor(system: PreparedSystem) -> float:
    return estimate_noise_floor(get_default_windows(system)).error


def _list_identification_delays(system: PreparedSystem) -> list[DelaySpec]:
    past_steps = max(_MIN_PAST_STEP_COUNT, round(_PAST_IN_LAGS * system.characteristic_lag))
    past_steps = min(past_steps, max(2, system.typical_length // _PAST_SEGMENT_DIVISOR))
    lag = math.ceil(past_steps / _MAX_PAST_SAMPLE_COUNT)
    return [DelaySpec(count, lag) for count in (past_steps // lag, *_SHORT_PAST_SAMPLE_COUNTS)]


def prepare_system_pair(
    a: SystemPreparer, b: SystemPreparer, *, fit_time_scale: bool
) -> tuple[PreparedSystem, PreparedSystem]:
    """Prepares two recordings for comparison.

    Two single channels get delays of equal duration, so that an affine relation between them stays affine.

    Args:
        a: The first recording.
        b: The second recording.
        fit_time_scale: Whether one system may be a faster copy of the other.

    Returns:
        The two systems.
    """
    delays_a = a.preferred_delays
    delays_b = b.preferred_delays
    if NO_DELAYS in (delays_a, delays_b):
        return a.get_system(delays_a), b.get_system(delays_b)

    steps_ratio = 1.0
    if fit_time_scale:
        steps_ratio = delays_b.lag / delays_a.lag  # The two lags are the best estimate of equal durations.
    elif a.recording.dt and b.recording.dt:
        steps_ratio = a.recording.dt / b.recording.dt

    # The common lag is in steps of `a`, and is a multiple of the coarser time step.
    coarse_step = max(1.0, 1 / steps_ratio)
    shorter_lag = min(delays_a.lag, delays_b.lag / steps_ratio)
    lag = coarse_step * max(1, round(shorter_lag / coarse_step))
    count = max(delays_a.coordinate_count, delays_b.coordinate_count)
    system_a = a.get_system(DelaySpec(count, max(1, round(lag))))
    system_b = b.get_system(DelaySpec(count, max(1, round(lag * steps_ratio))))
    return system_a, system_b
