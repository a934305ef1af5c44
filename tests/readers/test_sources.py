from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from conjax.readers.files import read_recording
from tests.readers.samples import TIME, TRIALS


def test_glob_pattern_reads_each_file_as_a_trial():
    for number, trial in zip([1, 2, 10, 11], TRIALS, strict=True):
        np.savetxt(f"trial{number}.txt", trial)
        np.savetxt(f"u{number}.txt", trial[:, 0] ** 2)
        np.savez(f"trial{number}.npz", x=trial, t=TIME[:30], cue=number)
    recording = read_recording("trial*.txt", inputs="u*.txt")
    assert_allclose(recording.states, TRIALS)
    assert_allclose(recording.inputs, TRIALS[..., :1] ** 2)
    recording = read_recording("trial*.npz:x", conditions="cue")
    assert_allclose(recording.states, TRIALS)
    assert (recording.dt, recording.conditions) == (0.05, [1, 2, 10, 11])
    for content, message in [
        ("1.5 2.5\n2.5 1.5\n", "different columns"),
        ("none\n", r"trial3\.txt: no rows"),
    ]:
        Path("trial3.txt").write_text(content)
        with pytest.raises(ValueError, match=message):
            read_recording("trial*.txt")
