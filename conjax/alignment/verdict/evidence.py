"""Everything that a verdict rests on."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The measurements that the rules read. None means that a value was not measured.

    Attributes:
        map_family: The family of maps that the user requested.
        tolerance: The user's tolerance.
        score: The score of the map.
        score_lower_bound: The lower end of its interval.
        score_upper_bound: The upper end of its interval.
        excess: The largest error beyond the floor.
        error: The mean error of the worse direction, at the first horizon.
        floor: The floor of the direction with the higher upper bound.
        noise: The part of that floor that more data would not lower.
        horizon: The longest horizon that was tested, in steps of system a.
        lowest_snr_system_name: The system with the lower `signal_fraction`.
        signal_fraction: The fraction of its variance that adjacent rows and the inputs predict.
        shortest_system_name: The system with the least data for its time scale.
        sample_count: Its number of time steps.
        min_steps_for_verdict: The number that it needs for any verdict.
        min_steps_for_different: The number that it needs for "different" without an invariant.
        excitation: The fraction of the inputs' variance that the states do not predict.
        invariant_mismatch: The description of an invariant that differs.
        fixed_point_eigenvalue_gap: The effect size between the multipliers at two fixed points.
        step_residual: The commuting error of the step functions, as a fraction of one step.
        row_error: If the rows were declared paired but only another map fits, the error on the paired rows.
        recurrence_lag: For a nonlinear map, how many lags apart in their trials similar states occur.
        time_scale: A time scale near 1 at which the map fits much better.
        reversed_score: The score against system b reversed in time, if that fits much better.
        input_difference: For learned models, the relative difference in the inputs' mean or spread.
        partially_observed_system_name: The system that is more likely to show only a part of its state.
        hidden_state_ratio: How many times better its past predicts it than its present does.
        output_floor: Its floor, if it is driven and has few channels.
        noninvertible_map_error: The error of a map from one system onto the other that need not invert.
        coverage_error: The error between the two halves of one recording, beyond the floor.
        recurrence_distance: Each system's displacement at the lag at which the other returns most closely.
        neighbor_distortion: For networks on shared inputs; see `Correspondences.neighbor_distortion`.
        control_error_ratio: The error of the same search on a known conjugacy, over the error of this map.
        control_score: The excess error on that known conjugacy.
    """

    map_family: str
    tolerance: float
    score: float
    score_lower_bound: float
    score_upper_bound: float
    excess: float
    error: float
    floor: float
    noise: float
    horizon: float
    lowest_snr_system_name: str
    signal_fraction: float
    shortest_system_name: str
    sample_count: int
    min_steps_for_verdict: int
    min_steps_for_different: int
    excitation: float = 1.0
    invariant_mismatch: str | None = None
    fixed_point_eigenvalue_gap: float | None = None
    step_residual: float | None = None
    row_error: float | None = None
    recurrence_lag: float | None = None
    time_scale: float | None = None
    reversed_score: float | None = None
    input_difference: float | None = None
    partially_observed_system_name: str | None = None
    hidden_state_ratio: float | None = None
    output_floor: float | None = None
    noninvertible_map_error: float | None = None
    coverage_error: float | None = None
    recurrence_distance: float | None = None
    neighbor_distortion: float | None = None
    control_error_ratio: float | None = None
    control_score: float | None = None

    @property
    def is_score_within_tolerance(self) -> bool:
        """Whether the map fits, with enough data to show it."""
        return self.score <= self.tolerance

    @property
    def is_excess_within_tolerance(self) -> bool:
        """Whether no difference is visible, although the data may hide one."""
        return self.excess <= self.tolerance
