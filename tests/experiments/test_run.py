import shutil

import numpy as np
import pytest

import conjax
from conjax.config.loading import resolve_object
from conjax.storage.metrics_log import read_metrics_rows
from tests.conftest import NO_TWINS_OR_FIGURES, ROOT, build_smoke_config
from tests.training.helpers import simulate_lorenz


def test_a_diverged_run_stops_after_one_call_and_keeps_its_log(tmp_path):
    results = conjax.train(build_smoke_config(train__learning_rate=1e30), tmp_path, progress=False)
    assert results["status"] == "rejected"
    assert results["reason"].startswith("not finite")
    assert [row["step"] for row in read_metrics_rows(tmp_path)] == [50]


@pytest.mark.experiment
def test_a_frozen_model_is_unchanged_and_a_new_model_is_fitted_to_it(smoke_run, tmp_path):
    source_directory = shutil.copytree(smoke_run, tmp_path / "source")
    config = build_smoke_config(
        seed=3, model__frozen=str(source_directory), model__b="lstm", **NO_TWINS_OR_FIGURES
    )
    conjax.train(config, tmp_path / "new", progress=False)
    shutil.rmtree(source_directory)

    source_run = conjax.load_run(smoke_run)
    new_run = conjax.load_run(tmp_path / "new")
    x = simulate_lorenz(1, 30)
    np.testing.assert_array_equal(new_run.a.encode(x), source_run.a.encode(x))
    assert new_run.results["alignments"]["conjugacy"]["pairing"] < 0.1


@pytest.mark.experiment
def test_a_custom_model_and_system_train_and_load(tmp_path):
    config = conjax.load_config(ROOT / "examples" / "own_model_and_system.py")
    config.train.steps = 200
    config.train.independent = False
    config.train.tensorboard = True
    config.report.figures = False
    results = conjax.train(config, tmp_path, progress=False)

    errors = results["forecast_error_by_step"]
    assert results["status"] == "accepted"
    assert errors["conjugacy"][9] < errors["persistence"][9] / 2
    assert b"guard/pairing" in next((tmp_path / "tensorboard").iterdir()).read_bytes()

    with pytest.raises(ValueError, match=r"modules=\[LeakyRNN\]"):
        conjax.load_run(tmp_path)
    run = conjax.load_run(tmp_path, modules=[resolve_object("model.b", config.model.b, {})])
    assert run.b.encode(np.ones((5, 2))).shape == (5, 16)


@pytest.mark.parametrize(
    "field", ["report.trajectories", "report.forecast_steps", "report.long_run_steps", "data.samples"]
)
def test_a_size_that_cannot_be_allocated_is_rejected(field, tmp_path):
    with pytest.raises(ValueError, match=f"above the limit.*{field}"):
        conjax.train(build_smoke_config(**{field: 50_000_000}), tmp_path)
