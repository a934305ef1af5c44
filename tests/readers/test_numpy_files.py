from pathlib import Path

import numpy as np
import pytest

from conjax.readers.files import read_recording
from tests.readers.helpers import save_arrays


class TouchWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_object_array_is_not_unpickled(suffix, tmp_path):
    path = save_arrays(suffix, x=np.array([TouchWhenUnpickled(tmp_path / "ran")] * 2))
    with pytest.raises(ValueError, match="pickled"):
        read_recording(path)
    assert not (tmp_path / "ran").exists()
