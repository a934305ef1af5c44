"""Opens and resumes the files that released versions stored. The fixtures are never regenerated."""

import json
import shutil

import numpy as np
import pytest

import conjax
from conjax.cli.main import main
from conjax.config.loading import override_fields
from conjax.storage.checkpoints import restore_checkpoint
from conjax.storage.metrics_log import read_metrics_rows
from conjax.storage.workdir import read_stored_config
from tests.conftest import NO_TWINS_OR_FIGURES, ROOT, build_smoke_config

FIXTURES = ROOT / "tests" / "fixtures"
# The losses that the releases logged from step 150 on, when they were not interrupted.
FORMAT_1_LOSSES = [0.00986, 0.00535, 0.00386, 0.00277]
FORMAT_2_LOSS = 0.1397


def load_stored_config(run_directory):
    return override_fields(conjax.base_config(), read_stored_config(run_directory, "run"))


def test_a_run_of_format_1_reproduces_its_stored_outputs():
    run = conjax.load_run(FIXTURES / "run_v1")
    expected = json.loads((FIXTURES / "run_v1_outputs.json").read_text())
    z = run.a.encode(np.array(expected["x"]))[-1]
    outputs = {
        "z": z,
        "step": run.a.step(z),
        "decode_b": run.b.decode(run.h.forward(z)),
        "twin": run.twins[1].step(z),
    }
    for name, values in outputs.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(run.a_to_b(expected["x"])[-1], expected["decode_b"], rtol=1e-4)
    np.testing.assert_allclose(run.reverse(run.h.forward(z)), z, atol=1e-5)
    assert run.results["status"] == "accepted"
    assert run.config["model.latent"] == 8
    assert run.config["train.optimizer"] == "adamw"


def test_an_unfinished_run_of_format_1_resumes_with_the_released_losses(tmp_path):
    directory = shutil.copytree(FIXTURES / "unfinished_v1", tmp_path / "lr[1]")
    with pytest.raises(ValueError, match=r"model\.latent_b was 0"):
        conjax.train(build_smoke_config(model__latent_b=8), directory)

    assert conjax.train(build_smoke_config(), directory, progress=False)["status"] == "accepted"
    rows = read_metrics_rows(directory)
    assert rows[:2] == read_metrics_rows(FIXTURES / "unfinished_v1")
    np.testing.assert_allclose([row["loss"] for row in rows[2:]], FORMAT_1_LOSSES, rtol=0.35)
    assert conjax.load_run(directory).results["steps"] == 300


def test_a_checkpoint_that_format_1_saved_in_a_path_with_brackets_is_restored(tmp_path):
    directory = shutil.copytree(FIXTURES / "unfinished_v1" / "checkpoints", tmp_path / "lr[1]")
    # In such a path, Orbax's glob found no database to merge, so it wrote neither of these.
    (directory / "100" / "manifest.ocdbt").unlink()
    shutil.rmtree(directory / "100" / "d")
    assert restore_checkpoint(directory, {"states-conjugacy-step": 0}) == {"states-conjugacy-step": 100}


@pytest.mark.experiment
def test_a_run_of_format_1_with_custom_code_is_checked_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(FIXTURES / "unfinished_own_v1", tmp_path / "run")
    config = load_stored_config(directory)
    example_path = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "own_model_and_system.py"
    source_code = example_path.read_text()

    example_path.write_text(source_code.replace("0.1 * x", "0.2 * x"))
    with pytest.raises(ValueError, match=r"data\.system .* has been changed"):
        conjax.train(config, directory)

    example_path.write_text(source_code)
    assert conjax.train(config, directory, progress=False)["status"] == "accepted"
    rows = read_metrics_rows(directory)
    assert rows[-1]["inverse"] < rows[1]["inverse"] / 2


def test_a_study_of_format_1_keeps_its_runs_when_a_seed_is_added(tmp_path):
    directory = shutil.copytree(FIXTURES / "study_v1", tmp_path / "study")
    stored_arm = json.loads((directory / "results.json").read_text())["comparisons"][0]["arms"][0]
    config = conjax.study_config([conjax.Comparison("weights", [conjax.Arm("base")], 2, ["pairing"])])
    config.run = build_smoke_config(train__steps=50, **NO_TWINS_OR_FIGURES)

    (arm,) = conjax.study(config, directory, progress=False)["comparisons"][0]["arms"]
    assert arm["runs"] == ["09773b4e64-seed100", "09773b4e64-seed101"]
    assert arm["metrics"]["pairing"]["values"][:1] == stored_arm["metrics"]["pairing"]["values"]


@pytest.mark.parametrize(
    ("command", "function_path", "config_name", "field_prefix", "digest"),
    [
        ("train", "conjax.experiments.run.train", "smoke", "", "785bf3fc"),
        ("study", "conjax.experiments.study.study", "shear", "run.", "d1bb7206"),
    ],
)
def test_default_work_directories_keep_their_names(
    command, function_path, config_name, field_prefix, digest, monkeypatch, capsys
):
    def report_directory(config, directory, **_):
        raise ValueError(str(directory))

    monkeypatch.setattr(function_path, report_directory)
    main([command, f"--config={config_name}"])
    assert capsys.readouterr().err.strip().endswith(f"{config_name}-{digest}")
    main([command, f"--config={config_name}", f"--config.{field_prefix}model.latent_b=4"])
    assert digest not in capsys.readouterr().err


def test_a_run_of_format_2_reproduces_its_stored_outputs():
    run = conjax.load_run(FIXTURES / "run_v2")
    expected = json.loads((FIXTURES / "run_v2_outputs.json").read_text())
    x = np.array(expected.pop("x"))
    u = np.array(expected.pop("u"))
    outputs = {
        "a_to_b": run.a_to_b(x, u[:6]),
        "b_to_a": run.b_to_a(x, u[:6]),
        "forecast": run.b.forecast(x, 3, u),
        "twin_forecast": run.twins[0].forecast(x, 3, u),
    }
    for name, expected_values in expected.items():
        np.testing.assert_allclose(outputs[name], expected_values, rtol=1e-4, atol=1e-5)


@pytest.mark.experiment
def test_an_unfinished_run_of_format_2_resumes_with_the_released_loss(tmp_path):
    directory = shutil.copytree(FIXTURES / "unfinished_v2", tmp_path / "run")
    assert conjax.train(load_stored_config(directory), directory, progress=False)["steps"] == 150
    rows = read_metrics_rows(directory)
    assert rows[:2] == read_metrics_rows(FIXTURES / "unfinished_v2")
    assert rows[2]["loss"] == pytest.approx(FORMAT_2_LOSS, rel=0.1)
