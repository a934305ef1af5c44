import numpy as np
import pytest
from scipy import stats

from conjax.reports.study_statistics import read_metric
from tests.reports.example_results import build_run_results, build_runs, build_study_results


@pytest.mark.parametrize(
    ("metric_name", "alignment", "expected"),
    [
        ("rollout_1", "conjugacy", 0.01),
        ("rollout_50", "conjugacy", 0.5),
        ("valid_prediction_time", "conjugacy", 3.0),
        ("valid_prediction_time", "procrustes", 2.0),
        ("valid_prediction_time_b", "conjugacy", 2.5),
        ("lyapunov_exponent", "conjugacy", 0.9),
        ("pairing", "procrustes", np.nan),
    ],
)
def test_a_metric_is_read_for_the_models_of_the_alignment(metric_name, alignment, expected):
    np.testing.assert_equal(read_metric(build_run_results(), metric_name, alignment), expected)


def test_a_run_without_joint_training_reports_its_independent_models():
    assert read_metric(build_run_results(guard=None), "valid_prediction_time", "conjugacy") == 2.0


def test_errors_are_compared_by_ratio_and_signed_metrics_by_difference():
    runs_by_arm = {"reference": build_runs([1.0, 4.0]), "other": build_runs([2.0, 32.0])}
    results = build_study_results(runs_by_arm, ["pairing", "lyapunov_exponent"])
    (table,) = results["comparisons"]
    arm = table["arms"][1]

    # The ratios of the pairings are 2 and 8, so the differences of their base-2 logarithms are 1 and 3.
    expected_differences = np.array([2.0, *stats.ttest_1samp([1.0, 3.0], 0).confidence_interval()])
    np.testing.assert_allclose(arm["metrics"]["lyapunov_exponent"]["paired"], expected_differences)
    np.testing.assert_allclose(arm["metrics"]["pairing"]["paired"], 2**expected_differences)
    assert arm["metrics"]["pairing"]["mean"][0] == pytest.approx(8.0)
    assert arm["parameters"] == 330
