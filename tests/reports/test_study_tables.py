import pytest

from conjax.reports.study_tables import format_study
from tests.reports.example_results import build_run_results, build_runs, build_study_results

EXPECTED_REPORT = r"""### a\|b c

2 seeds. In brackets: paired with the first arm, and the 95% interval.

| arm                 | pairing                 | state-space KL            | rejected    | GFLOP | seconds |
| ------------------- | ----------------------- | ------------------------- | ----------- | ----- | ------- |
| reference           | 2                       | 0.5                       | 0           | 7     | 11      |
| \*doubled\*         | 4 (2.00x, 2.00 to 2.00) | 0.5 (1.00x, 1.00 to 1.00) | 0           | 7     | 11      |
| failed              | not finite in 2         | 0.5 (1.00x, 1.00 to 1.00) | 2 collapsed | 7     | 11      |
| truth against truth |                         | 0.04                      |             |       |         |

Chosen on the tuning seeds:

- reference: `loss.pairing=0.3`, `model.map=mlp`"""


def test_a_table_shows_ratios_rejections_floors_and_tuning_with_escaped_names():
    rejected_run = build_run_results(pairing=None, status="rejected", reason="collapsed: rank 1")
    runs_by_arm = {
        "reference": build_runs([1.0, 4.0]),
        "*doubled*": build_runs([2.0, 8.0]),
        "failed": [rejected_run, rejected_run],
    }
    results = build_study_results(runs_by_arm, ["pairing", "state_space_divergence"], name="a|b\nc")
    reference_arm = results["comparisons"][0]["arms"][0]
    reference_arm["tuning"] = {"chosen": {"loss.pairing": 0.1 + 0.2, "model.map": "mlp"}}
    assert format_study(results) == EXPECTED_REPORT


@pytest.mark.parametrize(
    ("ratio", "expected"), [(0.0123, "(0.012x)"), (1.234, "(1.23x)"), (2345.0, "(2,300x)"), (3e8, "(3e+08x)")]
)
def test_a_single_seed_gives_a_rounded_ratio_without_an_interval(ratio, expected):
    runs_by_arm = {"reference": build_runs([1.0]), "other": build_runs([ratio])}
    assert expected in format_study(build_study_results(runs_by_arm, ["pairing"]))
