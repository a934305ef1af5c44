import errno
import fcntl
import os

import pytest

from conjax.storage.workdir import lock_work_directory


@pytest.mark.filterwarnings("ignore:flock")
@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_lock_is_exclusive_on_a_file_system_without_flock(error_number, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with (
        lock_work_directory(tmp_path, "run", {}),
        pytest.raises(ValueError, match=f"{tmp_path} is in use"),
        lock_work_directory(tmp_path, "run", {}),
    ):
        pass
    with lock_work_directory(tmp_path, "run", {}):
        assert (tmp_path / "config.json").exists()
