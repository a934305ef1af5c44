import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.readers.helpers import read_frame, read_text
from tests.readers.samples import FRAME, TEXT_FRAME, TEXT_STATES, TEXT_TIME


def test_empty_cells_and_dropped_samples_are_gaps():
    expected = TEXT_STATES.copy()
    expected[0, 0] = expected[5, 1] = expected[10:13] = np.nan
    table = pd.DataFrame(expected).assign(t=TEXT_TIME).drop([10, 11, 12])[["t", 0, 1]]
    for missing_marker in ("", "NaN", "#N/A"):
        assert_allclose(read_text(table.to_csv(index=False, na_rep=missing_marker)).states, expected)
    strided = read_text(table.to_csv(index=False), stride=4)
    assert_allclose(strided.states, expected[::4])
    assert strided.dt == 0.2


def test_rounded_or_jittered_clock_is_evenly_sampled():
    jitter = np.random.default_rng(0).uniform(-0.003, 0.003, 60)
    for time in (np.round(np.arange(60) / 30, 2), np.arange(60) / 30 + jitter):
        recording = read_text(TEXT_FRAME.assign(t=time).to_csv(index=False))
        assert recording.dt == pytest.approx(1 / 30, rel=0.005)
        assert_allclose(recording.states, TEXT_STATES)


def test_date_column_is_a_clock_regardless_of_its_name():
    days = pd.date_range("2024-03-01", periods=120)
    assert read_frame(FRAME.assign(ds=days)).dt == 86_400
    with pytest.raises(ValueError, match=r"'ds'.*time_column"):
        read_frame(FRAME.assign(ds=days.strftime("%d/%m/%Y")))
