import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import conjax
from conjax.cli.main import main
from conjax.storage.metrics_log import read_metrics_rows
from conjax.storage.workdir import lock_work_directory, read_stored_config
from tests.conftest import ROOT, build_command_line, run_command


def read_file_contents(directory):
    files = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in files}


def run_script(script, *arguments):
    """Runs Python code without the tests' fixed CPU device count, and returns the words that it prints."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True).split()


def write_config_with_array(directory):
    """Writes a copy of the smoke config that starts JAX as it loads, and returns its path."""
    path = directory / "with_array.py"
    path.write_text(
        "import jax.numpy, conjax\n"
        "START = jax.numpy.ones(3)\n"
        "def get_config():\n"
        "    return conjax.load_config('smoke')\n"
    )
    return path


def get_error_message(capsys, *arguments):
    """Runs `conjax train`, checks that it reports invalid input in one short line, and returns that line."""
    assert main(["train", *map(str, arguments)]) == 2
    message = capsys.readouterr().err
    assert message.count("\n") == 1
    assert len(message) < 400
    return message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config=smoke", "--config.train.stepz=3"], "stepz"),
        (["--config=smoke", "--config.trian.steps=3"], "trian"),
        (["--config=smoke", "--config.train.steps=many"], "steps"),
        (["--config=smoke", "--steps=3"], "steps"),
        (["--config=configs/nothing.py"], "no config file configs/nothing.py"),
        (["--config=smoke", "--config.loss.horizon=99"], "loss.horizon (99) does not fit"),
        (["--config=smoke", "--config.loss.pairing=-1"], "loss.pairing"),
        (["--config=smoke", "--config.model.a=transformer"], "choose from gru"),
        (["--config=smoke", "--config.model.latent=7"], "multiple of 2"),
        (["--config=smoke", "--config.data.dt=0.9"], "blows up"),
        (["--config=smoke", "--config.train.batch=100000000"], "limit"),
        (["--config=recorded"], "data.a is missing"),
        (["--config=recorded", "--config.data.a=nothing.npy"], "nothing.npy"),
        (["--config=shear"], "conjax study"),
    ],
)
def test_invalid_input_gets_one_line_and_writes_nothing(arguments, cause, capsys, tmp_path):
    assert cause in get_error_message(capsys, *arguments, f"--workdir={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket/run", "file:///run"])
def test_a_url_is_rejected_as_a_work_directory(url, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f"{url} is a URL" in get_error_message(capsys, "--config=smoke", f"--workdir={url}")
    assert main(["study", "--config=shear", f"--workdir={url}"]) == 2
    with pytest.raises(ValueError, match="is a URL"):
        conjax.train(conjax.load_config("smoke"), Path(url))
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_a_closed_pipe_changes_neither_the_run_nor_its_exit_code(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = build_command_line("train", "--config=smoke", f"--workdir={tmp_path}")
    process = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=writer)
    os.close(writer)
    assert process.returncode == 0
    assert conjax.load_run(tmp_path).results["status"] == "accepted"


@pytest.mark.slow
def test_a_command_does_not_change_the_environment():
    script = (
        "import os, jax; from conjax.cli.main import main; before = dict(os.environ);"
        "main(['train', '--config=smoke', '--config.train.devices=2', '--workdir=gs://stop/here']);"
        "print(jax.device_count(), dict(os.environ) == before)"
    )
    assert run_script(script) == ["2", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "expected"), [("batch=48", 3), ("devices=6", 6)])
def test_a_config_that_creates_an_array_keeps_the_cpu_split(flag, expected, tmp_path):
    script = (
        "import os, sys, loky\n"
        "from conjax.cli.main import main\n"
        "from conjax.experiments import run\n"
        "loky.cpu_count = lambda: 4\n"
        "before = dict(os.environ)\n"
        "def report_mesh(config, mesh):\n"
        "    print(mesh.size, dict(os.environ) == before)\n"
        "    sys.exit()\n"
        "run.create_run_context = report_mesh\n"
        "main(sys.argv[1:])\n"
    )
    config_path = write_config_with_array(tmp_path)
    arguments = ["train", f"--config={config_path}", "--config.train.batch=48", f"--config.train.{flag}"]
    assert run_script(script, *arguments) == [str(expected), "True"]


def test_a_typo_inside_a_config_file_is_caught(capsys, tmp_path):
    path = tmp_path / "custom.py"
    path.write_text(
        "import conjax\ndef get_config():\n c = conjax.base_config()\n c.loss.horizn = 3\n return c\n"
    )
    assert "horizn" in get_error_message(capsys, f"--config={path}")


def test_a_crash_has_another_exit_code_than_a_rejected_run(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("conjax.experiments.run.create_run_context", lambda *_: 1 / 0)
    assert main(["train", "--config=smoke", f"--workdir={tmp_path}"]) == 3
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_other_work_is_never_overwritten(smoke_run, capsys, tmp_path):
    run_directory = shutil.copytree(smoke_run, tmp_path / "run")
    (tmp_path / "notes.txt").write_text("a user file")
    before = read_file_contents(tmp_path)
    assert "seed was 0" in get_error_message(
        capsys, "--config=smoke", "--config.seed=1", f"--workdir={run_directory}"
    )
    assert "not empty" in get_error_message(capsys, "--config=smoke", f"--workdir={tmp_path}")
    with lock_work_directory(run_directory, "run", read_stored_config(run_directory, "run")):
        assert "in use by another process" in get_error_message(
            capsys, "--config=smoke", f"--workdir={run_directory}"
        )
    assert main(["train", "--config=smoke", f"--workdir={run_directory}"]) == 0
    assert "Procrustes" in capsys.readouterr().out
    assert read_file_contents(tmp_path) == before


@pytest.mark.experiment
def test_a_rejected_run_exits_with_1_and_prints_its_remedy(capsys, tmp_path):
    settings = [
        "loss.literal",
        "loss.normalize=false",
        "loss.pairing=0",
        "loss.commuting=1",
        "loss.rollout=1",
        "loss.ramp=0",
        "loss.conditioning=0",
        "train.independent=false",
    ]
    flags = [f"--config.{setting}" for setting in settings]
    assert main(["train", "--config=smoke", *flags, f"--workdir={tmp_path}"]) == 1

    results = json.loads((tmp_path / "results.json").read_text())
    assert results["status"] == "rejected"
    assert results["reason"].split(":")[0] in ("collapsed", "misses B's states", "singular")
    assert results["remedy"] in capsys.readouterr().out
    assert len(read_metrics_rows(tmp_path)) == 6


@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_agree(tmp_path):
    """The config file creates an array, which must not prevent distributed training."""
    settings = [
        "train.steps=4",
        "train.steps_per_call=1",
        "train.independent=false",
        "report.figures=false",
        "data.noise=0.01",
        "guard.max_pairing=1e9",
        "guard.max_mismatch=1e9",
        "guard.max_commutation=1e9",
    ]
    config_flags = [f"--config={write_config_with_array(tmp_path)}"]
    config_flags.extend(f"--config.{setting}" for setting in settings)

    def build_arguments(run_name, *flags):
        return ["train", *config_flags, f"--workdir={tmp_path / run_name}", *flags]

    def read_losses(run_name):
        losses = []
        for row in read_metrics_rows(tmp_path / run_name):
            losses.append([value for term, value in row.items() if "/" not in term])
        return losses

    assert main(build_arguments("one")) == 0
    expected_losses = read_losses("one")
    assert np.shape(expected_losses) == (4, 10)

    four_devices = {"JAX_NUM_CPU_DEVICES": "4"}
    assert run_command(*build_arguments("four"), env=four_devices).returncode == 0
    np.testing.assert_allclose(read_losses("four"), expected_losses, rtol=3e-5, atol=1e-6)

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        _, free_port = probe.getsockname()
    cluster_flags = [f"--coordinator=127.0.0.1:{free_port}", "--processes=2"]
    secondary_command = build_command_line(*build_arguments("unused", *cluster_flags, "--process=1"))
    secondary = subprocess.Popen(secondary_command, cwd=ROOT, stdout=subprocess.PIPE)
    try:
        primary = run_command(*build_arguments("two", *cluster_flags, "--process=0"))
        assert primary.returncode == 0, primary.stderr
        secondary_output, _ = secondary.communicate(timeout=60)
    finally:
        secondary.kill()
    assert secondary.returncode == 0
    assert b"Status" not in secondary_output
    assert not (tmp_path / "unused").exists()
    np.testing.assert_allclose(read_losses("two"), expected_losses, rtol=3e-5, atol=1e-6)

    indivisible = run_command(*build_arguments("indivisible", "--config.train.batch=18"), env=four_devices)
    assert indivisible.returncode == 2
    assert "(18) does not divide among 4 devices" in indivisible.stderr
