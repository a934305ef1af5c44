import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.readers.helpers import read_text
from tests.readers.samples import TEXT_FRAME, TEXT_STATES, TEXT_TIME


@pytest.mark.parametrize(
    ("extra_columns", "options"),
    [
        ({"trial": np.repeat([7, 3], [20, 40])}, {}),
        ({"subject": np.repeat(["b ", "b", "a"], [1, 19, 40]), "trial": 1}, {}),
        ({"block": np.repeat(["b", "a"], [20, 40])}, {"trial_column": "Block"}),
        ({"t": np.r_[TEXT_TIME[:20], TEXT_TIME[:40]]}, {}),
        ({"t": np.r_[TEXT_TIME[:20], 86_400 + TEXT_TIME[:40]]}, {}),
    ],
)
def test_labels_and_clock_resets_start_trials(extra_columns, options):
    first, second = read_text(TEXT_FRAME.assign(**extra_columns).to_csv(index=False), **options).states
    assert_allclose(first, TEXT_STATES[:20])
    assert_allclose(second, TEXT_STATES[20:])


def test_interleaved_trials_are_sorted():
    recording = read_text(
        TEXT_FRAME.assign(id=np.arange(60) % 5, t=np.repeat(TEXT_TIME[:12], 5)).to_csv(index=False)
    )
    assert_allclose(recording.states, [TEXT_STATES[i::5] for i in range(5)])
    assert recording.dt == 0.05
