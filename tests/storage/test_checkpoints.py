"""Damage to a checkpoint is distinguished from a fault of the environment."""

import errno
import os
import shutil

import numpy as np
import orbax.checkpoint
import pytest

from conjax.storage.checkpoints import restore_checkpoint, save_checkpoint

TEMPLATE = {"x": np.zeros(5000)}


def create_failing_function(error):
    def raise_error(*_, **__):
        raise error

    return raise_error


def create_os_error(error_number):
    return OSError(error_number, os.strerror(error_number))


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """A directory with the checkpoints of steps 1 and 2, whose arrays are filled with the step."""
    directory = tmp_path_factory.mktemp("run") / "checkpoints"
    for step in (1, 2):
        save_checkpoint(directory, step, {"x": np.full(5000, float(step))})
    return directory


@pytest.mark.parametrize("name", ["lr[1]", "a*b? {c}#%20", "back\\slash"])
def test_checkpoints_work_under_any_directory_name(name, tmp_path):
    (tmp_path / name).mkdir()
    save_checkpoint(tmp_path / name / "checkpoints", 7, {"x": np.arange(5000.0)})
    restored = restore_checkpoint(tmp_path / name / "checkpoints", TEMPLATE)
    np.testing.assert_array_equal(restored["x"], np.arange(5000.0))


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        ("tempfile.mkdtemp", create_os_error(errno.ENOSPC), "TMPDIR.*no space left"),
        ("shutil.copyfile", create_os_error(errno.EDQUOT), "quota"),
        ("shutil.copyfile", create_os_error(errno.ENOSPC), "no space left"),
        ("shutil.copyfile", create_os_error(errno.EACCES), "Permission denied"),
        ("orbax.checkpoint.Checkpointer.restore", RuntimeError("can't start new thread"), "new thread"),
        ("orbax.checkpoint.Checkpointer.restore", ValueError("Too many open files"), "open files"),
        ("orbax.checkpoint.Checkpointer.restore", MemoryError(), "MemoryError"),
    ],
)
def test_a_fault_of_the_environment_is_not_damage(function, error, cause, checkpoints, monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(OSError, match=cause) as raised:
        patch.setattr(function, create_failing_function(error))
        restore_checkpoint(checkpoints, TEMPLATE)
    assert str(checkpoints / "2") in str(raised.value)
    assert "damaged" not in str(raised.value) + caplog.text
    assert restore_checkpoint(checkpoints, TEMPLATE)["x"][0] == 2


def test_a_transient_fault_does_not_select_an_older_checkpoint(checkpoints, monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise ValueError("Too many open files")

    monkeypatch.setattr(orbax.checkpoint.Checkpointer, "restore", fail_once)
    assert restore_checkpoint(checkpoints, TEMPLATE)["x"][0] == 2


def test_an_unreadable_directory_is_not_an_empty_one(checkpoints, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        for name in ("listdir", "scandir"):
            patch.setattr(os, name, create_failing_function(create_os_error(errno.EACCES)))
        restore_checkpoint(checkpoints, TEMPLATE)


@pytest.mark.parametrize("pattern", ["*", "d/*", "_METADATA"])
def test_a_checkpoint_with_missing_files_is_damaged(pattern, checkpoints, tmp_path, caplog):
    directory = shutil.copytree(checkpoints, tmp_path / "checkpoints")
    for path in list((directory / "2").rglob(pattern)):
        if path.is_file():
            path.unlink()
    assert restore_checkpoint(directory, TEMPLATE)["x"][0] == 1
    assert "2 is damaged" in caplog.text
