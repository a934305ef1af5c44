from conjax.reports.run_table import format_run
from tests.reports.example_results import build_run_results

EXPECTED_REPORT = """\
alignment                    commutation  per step  pairing  inverse     rollout@1  rollout@3
conjugacy (trained jointly)  2.0e-05      0.004     0.25     not finite  0.01       0.5

models                    valid steps (A, B)  forecast@1  forecast@2
conjugacy                 3.5, 2.5            0.02        0.3
repeating the last value                      0.2         1.5

free run   state-space KL  spectrum distance  Lyapunov spectrum
conjugacy  0.5             0.125              0.9, -14
floor      0.04            0.01

Held-out R^2 through H: 0.9999 for B from A, and -2.5e+03 for A from B.
H: condition number 12, spread 0.98 of B's.
Status: accepted"""


def test_the_report_of_an_accepted_run_has_every_table():
    results = build_run_results(cross_prediction_r2={"a_to_b": 0.99991, "b_to_a": -2500.0})
    assert format_run(results) == EXPECTED_REPORT


def test_the_report_of_a_rejected_run_ends_with_its_reason_and_remedy():
    results = build_run_results(status="rejected", reason="collapsed: rank 1", remedy="raise loss.pairing")
    assert format_run(results).endswith("Status: rejected, collapsed: rank 1\nRemedy: raise loss.pairing.")


def test_the_report_of_a_transfer_describes_the_samples_and_the_sensor():
    results = build_run_results(
        transfer={"bent": False, "noise": 0.05, "misfit": 0.002},
        rows_of_a_per_row=2.5,
        training_samples=240,
        held_out_samples=60,
    )
    report = format_run(results)
    assert "valid steps (B)" in report
    assert "\nB taught by A " in report
    assert "240 samples to train on and 60 held out" in report
    assert "spans 2.5 of A's" in report
    assert "affine, with noise of 0.05 and a misfit of 0.002" in report
