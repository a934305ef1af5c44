import json

import numpy as np
import pytest
from scipy import stats

import conjax
from conjax import Arm, Comparison
from conjax.experiments import study_runner
from conjax.reports.study_statistics import compute_mean_interval
from conjax.reports.study_tables import format_study
from tests.conftest import build_smoke_config

INDEPENDENT_ONLY = {"train.joint": False, "train.independent": True}


def build_study_config(arms, **settings):
    """Returns a study of the smoke config on two seeds. Its name needs escaping in tables and figures."""
    metrics = ("valid_prediction_time", "pairing", "rollout_50")
    config = conjax.study_config([Comparison("$small$ <one>", arms, 2, metrics)])
    config.run = build_smoke_config(train__independent=False, report__figures=False, **settings)
    config.tuning_seeds = 1
    return config


def test_paired_intervals_match_scipy():
    first, second = np.random.default_rng(0).lognormal(size=(2, 7))
    log_interval = stats.ttest_rel(np.log(first), np.log(second)).confidence_interval()
    _, *interval = compute_mean_interval(first / second, geometric=True)
    np.testing.assert_allclose(interval, np.exp(log_interval))
    assert np.isnan(compute_mean_interval([1.0, np.nan, 2.0], geometric=False)).all()


@pytest.mark.experiment
def test_a_study_tunes_counts_failures_and_resumes(tmp_path, monkeypatch):
    arms = (
        Arm("tuned", candidates=[{"train.learning_rate": 1e-6}, {"train.learning_rate": 0.03}]),
        Arm("least squares", INDEPENDENT_ONLY, "least_squares"),
        Arm("Procrustes", INDEPENDENT_ONLY, "procrustes"),
        Arm("a | b", {"train.learning_rate": 1e30}),
    )
    finish_job = study_runner.Job.finish

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/results.json")}

    def fail_after_three_runs(job):
        if len(get_modification_times()) == 3:
            raise OSError("simulated failure")
        finish_job(job)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="simulated failure"):
        patch.setattr(study_runner.Job, "finish", fail_after_three_runs)
        conjax.study(build_study_config(arms), tmp_path, workers=1, progress=False)
    times_before_resume = get_modification_times()
    results = conjax.study(build_study_config(arms), tmp_path, workers=2, progress=False)
    assert len(times_before_resume) == 3
    assert times_before_resume.items() <= get_modification_times().items()

    tuned, least_squares, procrustes, diverged = results["comparisons"][0]["arms"]
    assert tuned["tuning"]["chosen"] == {"train.learning_rate": 0.03}
    assert [name.split("seed")[1] for name in tuned["runs"]] == ["100", "101"]
    assert least_squares["runs"] == procrustes["runs"]
    assert len(list((tmp_path / "runs").iterdir())) == 8
    assert diverged["rejected"] == {"not finite": 2}

    procrustes_errors = []
    for name in procrustes["runs"]:
        run_results = json.loads((tmp_path / "runs" / name / "results.json").read_text())
        procrustes_errors.append(run_results["alignments"]["procrustes"]["pairing"])
    ratios = np.divide(procrustes_errors, tuned["metrics"]["pairing"]["values"])
    assert procrustes["metrics"]["pairing"]["paired"][0] == pytest.approx(stats.gmean(ratios))

    tables = format_study(results)
    for expected_text in ("2 not finite", r"a \| b", r"\<one\>"):
        assert expected_text in tables
    assert (tmp_path / "tables.md").read_text().strip() == tables
    assert len(list(tmp_path.glob("*.png"))) == 1

    with pytest.raises(ValueError, match=r"run\.train\.steps was 300"):
        conjax.study(build_study_config(arms, train__steps=50), tmp_path)


@pytest.mark.experiment
def test_vmapped_runs_match_separate_runs_and_have_long_run_metrics(tmp_path):
    arms = [Arm(f"tie {weight}", {**INDEPENDENT_ONLY, "loss.output_tie": weight}) for weight in (0.1, 30.0)]
    config = build_study_config(arms, train__steps=50, report__long_run_steps=200, report__baselines=False)
    config.comparisons = (Comparison("long", arms, 2, ("forecast_error", "power_spectrum_distance")),)

    def run_study(member_count):
        config.members = member_count
        return conjax.study(config, tmp_path / str(member_count), progress=False)["comparisons"][0]

    def get_forecast_errors(table):
        return [arm["metrics"]["forecast_error"]["values"] for arm in table["arms"]]

    separate_table = run_study(member_count=1)
    vmapped_table = run_study(member_count=4)
    separate_errors = get_forecast_errors(separate_table)
    assert not np.allclose(*separate_errors, rtol=0.04)
    np.testing.assert_allclose(get_forecast_errors(vmapped_table), separate_errors, rtol=0.02)

    noise_floor = separate_table["floor"]["power_spectrum_distance"]
    mean_distance = separate_table["arms"][0]["metrics"]["power_spectrum_distance"]["mean"][0]
    assert 0 < noise_floor < mean_distance


def test_runs_that_differ_only_in_run_time_arguments_train_as_one_program(tmp_path, monkeypatch):
    arms = [
        Arm("base"),
        Arm("no pairing", {"loss.pairing": 0.0}),
        Arm("larger weight", {"loss.pairing": 0.5, "train.learning_rate": 0.01}),
        Arm("shorter horizon", {"loss.horizon": 2}),
    ]
    config = build_study_config(arms)
    config.members = 8
    weights_by_task = []

    def record_task(study_directory, runs, *_):
        weights_by_task.append([run.loss.pairing for run in runs])
        return len(runs)

    monkeypatch.setattr(study_runner, "_train_task", record_task)
    with pytest.raises(OSError, match=r"results\.json"):  # No run was trained, so none has results.
        conjax.study(config, tmp_path, progress=False)
    default = config.run.loss.pairing
    assert weights_by_task == [[default, default, 0.5, 0.5], [0.0, 0.0], [default, default]]


@pytest.mark.parametrize(
    ("arm", "cause"),
    [(Arm("x", {"loss.horizn": 3}), "horizn"), (Arm("x", alignment="mlp"), "train.independent")],
)
def test_an_invalid_arm_is_rejected_before_anything_is_written(arm, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        conjax.study(build_study_config([Arm("valid"), arm]), tmp_path / "study")
    assert not (tmp_path / "study").exists()
