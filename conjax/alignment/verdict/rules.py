"""The ordered table of rules. The first rule that applies to the evidence decides the verdict."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from conjax.alignment.thresholds import Thresholds
from conjax.alignment.verdict.evidence import Evidence

CONJUGATE = "conjugate"
DIFFERENT = "different"
INCONCLUSIVE = "inconclusive"

# The floor is mostly noise, and not sparse sampling, above this fraction.
_NOISE_DOMINATED_FRACTION = 0.8


class Bounds(enum.Flag):
    """The ends of the score's interval."""

    NONE = 0
    LOWER = enum.auto()
    UPPER = enum.auto()
    BOTH = LOWER | UPPER


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One row of the table.

    Attributes:
        name: The value of `Check.name`, which is stored in files.
        verdict: The verdict if this rule decides.
        applies: Whether this rule decides, given that no earlier one did.
        message_template: The reason. The fields of `Evidence` that it names are recorded in the `Check`.
        invalidated_bounds: The ends of the score's interval that cannot be trusted if this rule decides.
    """

    name: str
    verdict: str
    applies: Callable[[Evidence, Thresholds], bool]
    message_template: str
    invalidated_bounds: Bounds = Bounds.NONE


def _is_above(value: float | None, threshold: float) -> bool:
    return value is not None and value > threshold


def _is_below(value: float | None, threshold: float) -> bool:
    return value is not None and value < threshold


def _is_noise_like(evidence: Evidence, thresholds: Thresholds) -> bool:
    return evidence.signal_fraction < thresholds.min_signal_fraction and evidence.invariant_mismatch is None


def _do_step_functions_disagree(evidence: Evidence, thresholds: Thresholds) -> bool:
    return (
        evidence.is_excess_within_tolerance
        and evidence.tolerance <= thresholds.default_tolerance
        and _is_above(evidence.step_residual, thresholds.max_step_residual)
    )


def _is_nonlinear_map_between_transients(evidence: Evidence, thresholds: Thresholds) -> bool:
    return (
        evidence.is_score_within_tolerance
        and evidence.tolerance <= thresholds.default_tolerance
        and evidence.map_family == "auto"
        and _is_below(evidence.recurrence_lag, thresholds.min_recurrence_lag)
    )


def _has_control_failed(evidence: Evidence, thresholds: Thresholds) -> bool:
    ratio = evidence.control_error_ratio
    return ratio is None or ratio > thresholds.max_control_error_ratio


RULES = (
    # The data cannot support any verdict.
    Rule(
        name="data",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: evidence.sample_count < evidence.min_steps_for_verdict,
        message_template="Too little data: {shortest_system_name} has {sample_count} time steps, and at its "
        "time scale a verdict needs {min_steps_for_verdict}.",
        invalidated_bounds=Bounds.BOTH,
    ),
    Rule(
        name="signal",
        verdict=INCONCLUSIVE,
        applies=_is_noise_like,
        message_template="{lowest_snr_system_name} is noise-like: the samples around each one predict "
        "{signal_fraction:.0%} of its variance. A faster sampling rate or a cleaner sensor would help; a "
        "longer recording would not.",
        invalidated_bounds=Bounds.BOTH,
    ),
    Rule(
        name="excitation",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: evidence.excitation < thresholds.min_excitation,
        message_template="The states predict all but {excitation:.1%} of the input, as under feedback or a "
        "single sine, so many systems fit. Add steps or noise to the input, or leave it out to compare the "
        "closed loops.",
        invalidated_bounds=Bounds.BOTH,
    ),
    # A map fits, but other evidence contradicts it.
    Rule(
        name="step functions",
        verdict=INCONCLUSIVE,
        applies=_do_step_functions_disagree,
        message_template="The states match, but the step functions differ by {step_residual:.2f} of "
        "a step. Check that each fits its states.",
        invalidated_bounds=Bounds.BOTH,
    ),
    Rule(
        name="rows",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: evidence.row_error is not None and evidence.score > evidence.tolerance,
        message_template="The dynamics match, but not row by row, where the error is {row_error:.2f}. Use "
        "paired=False.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="transients",
        verdict=INCONCLUSIVE,
        applies=_is_nonlinear_map_between_transients,
        message_template="Only a nonlinear map fits, and similar states occur only {recurrence_lag:.1f} "
        "lags apart in their trials. A nonlinear map relates any two such transients: record longer trials "
        'or other starts, or accept it with map="flow".',
        invalidated_bounds=Bounds.UPPER,
    ),
    Rule(
        name="rates at rest",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: (
            evidence.is_score_within_tolerance
            and _is_above(evidence.fixed_point_eigenvalue_gap, evidence.tolerance)
        ),
        message_template="A map fits, but the fixed points' multipliers are {fixed_point_eigenvalue_gap:.2f} "
        "apart. Noise may be the cause: cleaner data, or the step functions, would tell.",
        invalidated_bounds=Bounds.UPPER,
    ),
    Rule(
        name="reversal",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: (
            evidence.is_score_within_tolerance and evidence.reversed_score is not None
        ),
        message_template="A map fits with a score of {score:.3f}, but with one system run backwards another "
        "scores {reversed_score:.3f}. Check the order of the rows; a lower tolerance would tell the two "
        "apart.",
        invalidated_bounds=Bounds.UPPER,
    ),
    # A map fits.
    Rule(
        name="fit",
        verdict=CONJUGATE,
        applies=lambda evidence, _: evidence.is_score_within_tolerance,
        message_template="The map holds on held-out data, in both directions and over up to {horizon:.0f} "
        "steps: its score of {score:.3f} is within the tolerance of {tolerance:g}.",
    ),
    # No map fits, for a reason that would also make the invariants differ.
    Rule(
        name="time scale",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: evidence.time_scale is not None,
        message_template="The map fits far better if the second system takes {time_scale:.3f} times as long "
        "as the first. Pass fit_time_scale=True to ask whether they are the same up to speed.",
    ),
    Rule(
        name="inputs",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_above(
            evidence.input_difference, thresholds.max_input_difference
        ),
        message_template="No map fits, but the two sides' inputs differ in level or size by "
        "{input_difference:.0%}, so coverage may be the cause. Drive both over the same range, or pass their "
        "step functions.",
        invalidated_bounds=Bounds.LOWER,
    ),
    # There is positive evidence of a difference.
    Rule(
        name="witness",
        verdict=DIFFERENT,
        applies=lambda evidence, _: evidence.invariant_mismatch is not None,
        message_template="No smooth map can relate them: {invariant_mismatch}.",
    ),
    Rule(
        name="time's direction",
        verdict=DIFFERENT,
        applies=lambda evidence, _: (
            evidence.excess > evidence.tolerance and evidence.reversed_score is not None
        ),
        message_template="One system is the other run backwards, with a score of {reversed_score:.3f}, not "
        "{score:.3f}.",
    ),
    # The interval of the score contains the tolerance.
    Rule(
        name="noise",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: (
            evidence.is_excess_within_tolerance
            and evidence.noise > _NOISE_DOMINATED_FRACTION * evidence.floor
        ),
        message_template="No difference shows, but noise of {noise:.2f} could hide one of "
        "{score_upper_bound:.2f}, above the tolerance of {tolerance:g}. Less noise, a lower rank or a wider "
        "tolerance would settle it; more samples would not.",
    ),
    Rule(
        name="resolution",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: evidence.is_excess_within_tolerance,
        message_template="No difference shows, but the data could hide one of {score_upper_bound:.2f}, above "
        "the tolerance of {tolerance:g}: each system predicts itself only to {floor:.2f}. Better coverage of "
        "its states, by more or longer trials, would help, and so would a lower rank.",
    ),
    Rule(
        name="near miss",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: evidence.score_lower_bound <= evidence.tolerance,
        message_template="This map's score of {score:.2f} is above the tolerance of {tolerance:g}, but the "
        "data leaves room for one of {score_lower_bound:.2f}. The dynamics may differ, or only the coverage "
        "of their states: more trials, over the same range, would tell.",
    ),
    # No map fits, but something other than different dynamics could explain that.
    Rule(
        name="data for a difference",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, _: evidence.sample_count < evidence.min_steps_for_different,
        message_template="No map fits, but {shortest_system_name} has {sample_count} time steps and may "
        "have seen only part of its states. At its time scale, {min_steps_for_different} would give the "
        "coverage to tell.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="hidden state",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_above(
            evidence.hidden_state_ratio, thresholds.max_hidden_state_ratio
        ),
        message_template="No map fits, but {partially_observed_system_name} shows only part of its state: "
        "its past predicts it {hidden_state_ratio:.0f} times better than its present. Pass more channels, or "
        "one alone, which is delay-embedded.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="one way",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_below(
            evidence.noninvertible_map_error, thresholds.default_tolerance
        ),
        message_template="One system maps onto the other with an error of {noninvertible_map_error:.3f}, but "
        "no invertible map was found. One recording may show, or cover, only part of the other's states.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="hidden modes",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_above(evidence.output_floor, thresholds.max_output_floor),
        message_template="No map fits, but the few outputs of {partially_observed_system_name} may hide part "
        "of its state: they predict themselves poorly. More outputs, or less noise, would settle it.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="like neighbours",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_below(
            evidence.neighbor_distortion, thresholds.max_neighbor_distortion
        ),
        message_template="No map fits, but states that are neighbours in one network are only "
        "{neighbor_distortion:.1f} times as far apart in the other, so a map too nonlinear to fit may relate "
        "them. Record both alike: as rates, or as currents.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="like rest",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_below(
            evidence.fixed_point_eigenvalue_gap, thresholds.max_fixed_point_eigenvalue_gap
        ),
        message_template="No map fits, but the fixed points' multipliers agree to within "
        "{fixed_point_eigenvalue_gap:.2f}. Coverage may be the cause: start the trials of both from the "
        "same range of states.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="like returns",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: _is_below(
            evidence.recurrence_distance, thresholds.max_recurrence_distance
        ),
        message_template="No map fits, but each returns to within {recurrence_distance:.2f} of itself "
        "when the other does, as two views of one cycle or torus would. More channels would settle it.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="coverage",
        verdict=INCONCLUSIVE,
        applies=lambda evidence, thresholds: (
            evidence.coverage_error is not None
            and evidence.error < thresholds.coverage_error_factor * evidence.coverage_error
        ),
        message_template="No map fits, with an error of {error:.2f}, but one half of a recording is "
        "{coverage_error:.2f} from its own other half. Coverage may be the cause: record more trials, over "
        "the same range of states.",
        invalidated_bounds=Bounds.LOWER,
    ),
    Rule(
        name="control",
        verdict=INCONCLUSIVE,
        applies=_has_control_failed,
        message_template='No map fits, but with map="{map_family}" the search also fails on a known '
        "conjugacy of the same data, so that proves nothing. Better coverage of the states, or a more "
        "flexible map, may settle it.",
        invalidated_bounds=Bounds.LOWER,
    ),
    # No map fits, and nothing else explains that.
    Rule(
        name="no map",
        verdict=DIFFERENT,
        applies=lambda evidence, _: True,
        message_template="No map fits: the score is at least {score_lower_bound:.2f}, above the tolerance of "
        "{tolerance:g}. On a known conjugacy of the same data, the same method leaves "
        "{control_error_ratio:.0%} of this error.",
    ),
)
