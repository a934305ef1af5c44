"""The thresholds that scores and verdicts depend on. docs/align-benchmark.md says how they were chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    """Thresholds that several stages share, or that a rule of the verdict reads.

    Errors are in standard deviations of a system's states. Durations are in characteristic lags, each about
    a sixth of a cycle. A constant that only tunes one algorithm is named in that algorithm's module.
    """

    default_tolerance: float = 0.05
    """The largest score of a conjugacy, unless the user passes `tolerance`. The search always uses this."""
    max_score: float = 2.0
    """The upper limit of the score: the distance between a state and its mirror image."""

    # How much of an error the noise floor accounts for.
    floor_factor: float = 1.15
    """The multiple of the floor that is subtracted, in quadrature, from the mean error."""
    long_horizon_floor_factor: float = 1.3
    """The same at longer horizons, which have fewer windows."""
    lower_bound_floor_factor: float = 1.5
    """The same for the lower bound of the score."""
    tail_floor_factor: float = 4.0
    """The same for the upper quantiles of the errors."""
    tail_weight: float = 1 / 3
    """The weight of those quantiles. A small basin with no counterpart hardly changes the mean error."""
    max_tail_score: float = 0.2
    """The cap on their contribution: a few windows rule out a match, but do not make systems unrelated."""
    noise_discount: float = 0.9
    """The fraction of the measured noise that is subtracted from the upper bound of the score."""
    approximation_margin: float = 0.05
    """How much lower the score of the best map may be than that of the map which was found."""
    error_amplification: float = 2.0
    """The factor by which the error of a nearly correct map may grow at longer horizons."""
    kernel_penalty: float = 1.5
    """Multiplies the upper bound for a kernel map, which can hide a larger difference under the floor."""
    initial_state_perturbation: float = 0.02
    """A model's floor is measured from initial states with this error, which a mapped state also has."""

    # What the data can test.
    max_testable_floor: float = 0.2
    """A longer horizon is tested only while each system predicts itself to within this error."""
    sparse_window_floor: float = 0.03
    """Above this floor the recorded windows are too sparse, and a learned model supplements them."""
    max_window_matching_floor: float = 0.3
    """Above this floor single windows are uninformative, and only whole trials are matched."""
    reference_displacement: float = 1.0
    """Where states move less than this in a window, any two systems nearly commute, so the score rises."""
    min_recurrence_lag: float = 0.6
    """A nonlinear map is evidence only if similar states occur at least this far apart in their trials."""
    min_signal_fraction: float = 0.15
    """The predictable fraction of the variance below which a system counts as noise."""
    min_excitation: float = 0.004
    """The fraction of the input's variance that must be independent of the states."""
    min_sample_count: int = 100
    """The fewest time steps on which a nonlinear system gets a verdict."""
    min_lag_count: int = 45
    """The shortest total duration on which a nonlinear system gets a verdict."""
    min_lag_count_for_different: int = 150
    """The same for "different" with no invariant: a short chaotic run covers only part of its attractor."""

    # Invariants.
    standard_error_count: float = 4.0
    """The number of standard errors by which an invariant must differ."""
    max_nonlinearity: float = 0.015
    """A system is linear if no richer model improves the linear forecast by more than this."""
    nonlinearity_bias_factor: float = 0.7
    """The relative bias of a decay rate, per unit of noise, from a nonlinearity that the noise hides."""
    unmodeled_mode_margin: float = 0.25
    """How far a mode that is too weak to identify from a few outputs can bias the other modes."""
    max_noise_std_for_unbiased_fit: float = 0.004
    """Below this noise level, the multipliers of a learned model have no bias."""
    inner_radius_quantile: float = 0.02
    """A state has returned once it is among this fraction of the states that are nearest to its start."""
    outer_radius_quantile: float = 0.04
    """A smooth map keeps a state's inner neighbours among this fraction of nearest states."""
    min_recurrence_mismatch: float = 0.15
    """The fraction of returns that the other system must lack, beyond what two halves of one lack."""
    stochastic_floor_ratio: float = 0.75
    """A system whose floor is above this fraction of its null error is stochastic."""
    deterministic_floor_ratio: float = 0.3
    """A system whose floor is below this fraction of its null error is deterministic."""

    # When a search is worth its time.
    close_fit_error: float = 0.1
    """A search with a lower error has found the correspondence, so a finer map is worth its cost."""
    skip_search_error: float = 0.2
    """The nonlinear search is skipped if an invariant differs and the affine excess error exceeds this."""
    restart_error: float = 0.11
    """The nonlinear search draws more starts if its error at the coarse resolution exceeds this."""
    prune_error: float = 0.165
    """A map whose error is this far above the floor is not refined at a finer resolution."""
    max_distortion_for_flow: float = 1.25
    """A flow between networks is fitted only below this `Correspondences.neighbor_distortion`."""
    max_initial_state_distance: float = 0.45
    """Networks on the same inputs whose first states are further apart may differ only in those states."""

    # Explanations of a poor fit other than different dynamics.
    max_step_residual: float = 0.5
    """The largest commuting error of two step functions that match, as a fraction of one step."""
    min_reversal_improvement: float = 3.0
    """The factor by which reversing time must lower the excess error."""
    max_time_scale_deviation: float = 0.05
    """Time scales this close to 1 are tried even without `fit_time_scale`."""
    max_input_difference: float = 0.3
    """The largest relative difference in the inputs' mean or spread at which coverage is comparable."""
    max_hidden_state_ratio: float = 4.0
    """A state is partially observed if its past predicts it this many times better than its present."""
    max_output_floor: float = 0.13
    """Above this floor, the few outputs of a driven system may hide a part of its state."""
    max_neighbor_distortion: float = 1.7
    """Below this distortion, a smooth map that is too curved to fit may relate two networks."""
    max_fixed_point_eigenvalue_gap: float = 0.02
    """Below this gap, two systems approach their fixed points alike."""
    max_recurrence_distance: float = 0.06
    """Below this squared distance, each system returns to its own state when the other does."""
    max_synchronization_error: float = 0.4
    """How closely the inputs must determine a driven system's state for a failed fit to be evidence."""
    coverage_error_factor: float = 5.0
    """Coverage does not explain an error that is this many times the error between a recording's halves."""
    max_control_error_ratio: float = 0.7
    """The search must find a known conjugacy with at most this fraction of the map's error."""
