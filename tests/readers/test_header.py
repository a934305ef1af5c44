from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from conjax.readers.files import read_recording
from tests.readers.helpers import join_lines, read_text
from tests.readers.samples import STATE_LINES, TEXT_FRAME, TEXT_STATES, TEXT_TIME, TIMED_LINES


@pytest.mark.parametrize(
    ("content", "dt"),
    [
        (join_lines("Rate,20", "Gain,1.5", "Time (s),x,y", "s,m,m/s", TIMED_LINES), 0.05),
        (join_lines("# time_ms x y", [row.replace(",", " ") for row in TIMED_LINES]), 0.05),
        (join_lines("Time [s]  x [m]  y [m]", [row.replace(",", " ") for row in TIMED_LINES]), 0.05),
        (join_lines("time,12,47", TIMED_LINES), 0.05),
        (join_lines("t,x,y", TIMED_LINES[:9], ",,", TIMED_LINES[9:]), 0.05),
        (join_lines('"x","y"', [f'"{i + 1}",{row}' for i, row in enumerate(STATE_LINES)]), None),
        (TEXT_FRAME.to_csv(), None),
        (TEXT_FRAME.to_csv(index_label="Frame"), None),
        (TEXT_FRAME.to_csv(index_label="id"), None),
        (TEXT_FRAME.assign(t=TEXT_TIME, notes="fine").to_csv(), 0.05),
        (
            TEXT_FRAME.assign(time=pd.date_range("2024-03-01", periods=60, freq="250ms")).to_csv(index=False),
            0.25,
        ),
        (
            TEXT_FRAME.assign(date="1/2/24", time=[f"10:00:{i:02}" for i in range(60)]).to_csv(index=False),
            1.0,
        ),
        (pd.DataFrame(TEXT_STATES).to_csv(), None),
        (pd.DataFrame(TEXT_STATES).to_csv(index=False), None),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_headers_times_and_indices_are_not_states(content, dt):
    recording = read_text(content)
    assert_allclose(recording.states, TEXT_STATES)
    assert recording.dt == dt


def test_initial_condition_is_not_a_header():
    circle = np.stack([np.sin(3 * TEXT_TIME), np.cos(3 * TEXT_TIME)], axis=1)
    assert_allclose(read_text(join_lines(f"{x:g},{y:g}" for x, y in circle)).states, circle, atol=1e-5)


@pytest.mark.parametrize(("name", "value", "dt"), [("Ts", 4, 4), ("Fs", 400, 0.0025)])
@pytest.mark.parametrize(
    "template", ["y,{}\n1,{}\n3,\n2,\n", "y,{}\n1,{}\n3\n2\n", '"y","{}",\n1,{},\n3,,\n2,,\n']
)
def test_rate_may_be_stated_in_the_first_row_only(template, name, value, dt):
    Path("data.csv").write_text(template.format(name, value))
    for spec in ("data.csv", "data.csv:y"):
        recording = read_recording(spec)
        assert (recording.states.tolist(), recording.dt) == ([[1], [3], [2]], dt)
