import pytest


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    """The helpers write their files to the working directory."""
    monkeypatch.chdir(tmp_path)
