"""Each rule decides for the evidence that it describes, with the expected verdict, reason and interval."""

from dataclasses import replace

import pytest

from conjax.alignment.thresholds import Thresholds
from conjax.alignment.verdict.decision import decide_verdict
from conjax.alignment.verdict.evidence import Evidence

GOOD_FIT = Evidence(
    map_family="auto",
    tolerance=0.05,
    score=0.02,
    score_lower_bound=0.01,
    score_upper_bound=0.03,
    excess=0.02,
    error=0.025,
    floor=0.015,
    noise=0.0,
    horizon=100.0,
    lowest_snr_system_name="a",
    signal_fraction=0.9,
    shortest_system_name="b",
    sample_count=1000,
    min_steps_for_verdict=200,
    min_steps_for_different=600,
)
UNCERTAIN_FIT = replace(GOOD_FIT, score=0.15, score_upper_bound=0.3, floor=0.25)
POOR_FIT = replace(
    GOOD_FIT,
    score=0.4,
    score_lower_bound=0.3,
    score_upper_bound=0.5,
    excess=0.4,
    error=0.42,
    control_error_ratio=0.1,
)

# The check, its evidence, the change that triggers it, the expected interval, and a part of the reason.
INCONCLUSIVE_CASES = [
    ("data", GOOD_FIT, {"sample_count": 199}, (0, 1), "b has 199 time steps"),
    ("signal", GOOD_FIT, {"signal_fraction": 0.1}, (0, 1), "a is noise-like"),
    ("excitation", GOOD_FIT, {"excitation": 0.003}, (0, 1), "0.3% of the input"),
    ("step functions", GOOD_FIT, {"step_residual": 0.6}, (0, 1), "0.60 of a step"),
    ("rows", POOR_FIT, {"row_error": 0.9}, (0, 0.5), "error is 0.90"),
    ("transients", GOOD_FIT, {"recurrence_lag": 0.5}, (0.01, 1), "0.5 lags"),
    ("rates at rest", GOOD_FIT, {"fixed_point_eigenvalue_gap": 0.06}, (0.01, 1), "0.06 apart"),
    ("reversal", GOOD_FIT, {"reversed_score": 0.004}, (0.01, 1), "scores 0.004"),
    ("time scale", POOR_FIT, {"time_scale": 1.02}, (0.3, 0.5), "1.020 times"),
    ("inputs", POOR_FIT, {"input_difference": 0.35}, (0, 0.5), "by 35%"),
    ("noise", UNCERTAIN_FIT, {"noise": 0.21}, (0.01, 0.3), "noise of 0.21"),
    ("resolution", UNCERTAIN_FIT, {"noise": 0.19}, (0.01, 0.3), "only to 0.25"),
    ("near miss", POOR_FIT, {"score_lower_bound": 0.04}, (0.04, 0.5), "one of 0.04"),
    ("data for a difference", POOR_FIT, {"sample_count": 599}, (0, 0.5), "600 would"),
    ("hidden state", POOR_FIT, {"hidden_state_ratio": 5.0}, (0, 0.5), "5 times better"),
    ("one way", POOR_FIT, {"noninvertible_map_error": 0.04}, (0, 0.5), "error of 0.040"),
    ("hidden modes", POOR_FIT, {"output_floor": 0.14}, (0, 0.5), "few outputs"),
    ("like neighbours", POOR_FIT, {"neighbor_distortion": 1.6}, (0, 0.5), "1.6 times"),
    ("like rest", POOR_FIT, {"fixed_point_eigenvalue_gap": 0.01}, (0, 0.5), "within 0.01"),
    ("like returns", POOR_FIT, {"recurrence_distance": 0.05}, (0, 0.5), "within 0.05"),
    ("coverage", POOR_FIT, {"coverage_error": 0.09}, (0, 0.5), "0.09 from"),
    ("control", POOR_FIT, {"control_error_ratio": None}, (0, 0.5), "also fails"),
    ("control", POOR_FIT, {"control_error_ratio": 0.8}, (0, 0.5), "also fails"),
]
DIFFERENT_CASES = [
    ("witness", POOR_FIT, {"invariant_mismatch": "x", "score_lower_bound": 0.0}, (0.05, 0.5), "them: x."),
    ("time's direction", POOR_FIT, {"reversed_score": 0.01}, (0.3, 0.5), "0.010, not 0.400"),
    ("no map", POOR_FIT, {"coverage_error": 0.08, "output_floor": 0.12}, (0.3, 0.5), "10% of this error"),
]
CONJUGATE_CASES = [
    ("fit", GOOD_FIT, {"recurrence_lag": 0.7, "step_residual": 0.4}, (0.01, 0.03), "100 steps")
]
CASES = [
    *(pytest.param("inconclusive", *case, id=case[0]) for case in INCONCLUSIVE_CASES),
    *(pytest.param("different", *case, id=case[0]) for case in DIFFERENT_CASES),
    *(pytest.param("conjugate", *case, id=case[0]) for case in CONJUGATE_CASES),
]


@pytest.mark.parametrize(("verdict", "check_name", "evidence", "changes", "interval", "reason"), CASES)
def test_each_rule_decides_its_case(verdict, check_name, evidence, changes, interval, reason):
    decision = decide_verdict(replace(evidence, **changes), Thresholds())
    assert (decision.verdict, decision.checks[-1].name) == (verdict, check_name)
    assert decision.interval == interval
    assert decision.score == max(evidence.score, interval[1] / 2)
    assert reason in decision.reason


def test_the_rules_read_the_thresholds_that_are_passed_in():
    decision = decide_verdict(GOOD_FIT, Thresholds(min_signal_fraction=0.95))
    assert decision.checks[-1].name == "signal"


def test_a_check_records_its_numbers_under_their_stored_keys():
    first_check = decide_verdict(GOOD_FIT, Thresholds()).checks[0]
    assert first_check.numbers == {"short": "b", "steps": 1000, "steps_needed": 200}
