"""A run that is killed, interrupted or short of disk space resumes to the same result, bit for bit."""

import errno
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import conjax
from conjax.config.loading import override_fields
from conjax.storage.metrics_log import read_metrics_rows
from tests.conftest import ROOT, build_command_line

SETTINGS = {
    "train.steps": 2500,
    "train.checkpoint_seconds": 0.0,
    "train.independent": False,
    "report.figures": False,
}
KILL_COUNT = 5


def build_config():
    return override_fields(conjax.load_config("smoke"), SETTINGS)


def start_training(run_directory):
    flags = [f"--config.{name}={value}" for name, value in SETTINGS.items()]
    command = build_command_line("train", "--config=smoke", *flags, f"--workdir={run_directory}")
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)


def wait_until(condition, process):
    """Polls `condition`, and fails if `process` exits first."""
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


def list_saved_steps(run_directory):
    return sorted(int(path.name) for path in run_directory.glob("checkpoints/*") if path.name.isdigit())


def assert_same_run(run_directory, expected_directory):
    with (
        np.load(run_directory / "models.npz") as actual,
        np.load(expected_directory / "models.npz") as expected,
    ):
        np.testing.assert_equal(dict(actual), dict(expected))
    assert read_metrics_rows(run_directory) == read_metrics_rows(expected_directory)


def truncate_array_files(directory):
    for path in directory.rglob("d/*"):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("uninterrupted")
    conjax.train(build_config(), run_directory, progress=False)
    assert len(read_metrics_rows(run_directory)) == 50
    return run_directory


@pytest.fixture
def unfinished_run(uninterrupted_run, tmp_path):
    """A copy of the uninterrupted run, as it was after its last checkpoint."""
    run_directory = shutil.copytree(uninterrupted_run, tmp_path / "run")
    (run_directory / "results.json").unlink()
    (run_directory / "models.npz").unlink()
    return run_directory


@pytest.mark.slow
def test_a_run_that_is_killed_repeatedly_equals_an_uninterrupted_one(uninterrupted_run, tmp_path):
    def is_saving():
        return any(tmp_path.glob("checkpoints/*tmp*"))

    def get_latest_step():
        return max(list_saved_steps(tmp_path), default=0)

    generator = random.Random(0)
    kills_during_save = 0
    for kill_index in range(KILL_COUNT):
        initial_step = get_latest_step()
        process = start_training(tmp_path)
        wait_until(lambda step=initial_step: get_latest_step() > step, process)
        if kill_index % 3 == 0:
            wait_until(is_saving, process)
        else:
            time.sleep(generator.uniform(0, 0.2))
        process.kill()
        process.communicate()
        kills_during_save += is_saving()

    assert kills_during_save > 0
    assert not (tmp_path / "results.json").exists()
    conjax.train(build_config(), tmp_path, progress=False)
    assert_same_run(tmp_path, uninterrupted_run)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_before_stopping(signal_number, uninterrupted_run, tmp_path, monkeypatch):
    fsync = os.fsync

    def send_signal_at_step_150(descriptor):
        fsync(descriptor)
        if 150 in [row["step"] for row in read_metrics_rows(tmp_path)]:
            monkeypatch.undo()
            os.kill(os.getpid(), signal_number)

    config = build_config()
    config.train.checkpoint_seconds = 1e6
    monkeypatch.setattr(os, "fsync", send_signal_at_step_150)
    with pytest.raises(KeyboardInterrupt, match="saved at step 150"):
        conjax.train(config, tmp_path, progress=False)
    assert list_saved_steps(tmp_path) == [150]
    with pytest.raises(ValueError, match="has not finished"):
        conjax.load_run(tmp_path)

    conjax.train(config, tmp_path, progress=False)
    assert_same_run(tmp_path, uninterrupted_run)


def test_a_truncated_checkpoint_is_reported_and_the_previous_one_is_used(
    uninterrupted_run, unfinished_run, caplog
):
    truncate_array_files(unfinished_run / "checkpoints" / "2500")
    conjax.train(build_config(), unfinished_run, progress=False)
    assert "2500 is damaged or truncated" in caplog.text
    assert_same_run(unfinished_run, uninterrupted_run)


def test_nothing_is_deleted_if_every_checkpoint_is_damaged(uninterrupted_run, unfinished_run):
    truncate_array_files(unfinished_run / "checkpoints")
    with pytest.raises(ValueError, match="no earlier one is left"):
        conjax.train(build_config(), unfinished_run, progress=False)
    assert read_metrics_rows(unfinished_run) == read_metrics_rows(uninterrupted_run)
    assert list_saved_steps(unfinished_run) == [2450, 2500]


@pytest.mark.parametrize("full_directory", ["temporary", "work"])
def test_a_full_disk_is_reported_and_the_last_checkpoint_is_kept(
    full_directory, uninterrupted_run, unfinished_run, monkeypatch
):
    checkpoints = unfinished_run / "checkpoints"
    shutil.rmtree(checkpoints / "2500")

    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def copy_partially(*_):
        (checkpoints / "2500.tmp" / "part").touch()
        raise_disk_full()

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"no space left.*step 2450 is kept"):
        if full_directory == "temporary":
            patch.setattr("tempfile.TemporaryFile", raise_disk_full)
        else:
            patch.setattr("conjax.storage.checkpoints._copy_durably", copy_partially)
        conjax.train(build_config(), unfinished_run, progress=False)
    assert os.listdir(checkpoints) == ["2450"]

    conjax.train(build_config(), unfinished_run, progress=False)
    assert_same_run(unfinished_run, uninterrupted_run)
