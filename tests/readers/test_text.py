import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from conjax.readers.files import read_recording
from tests.readers.helpers import join_lines, read_text
from tests.readers.samples import STATE_LINES, TEXT_FRAME, TEXT_STATES, TEXT_TIME, TIMED_LINES


def convert_to_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


FORMAT_VARIANTS = {
    "plain": lambda text: text,
    "semicolons and decimal commas": convert_to_decimal_commas,
    "tabs and decimal commas": lambda text: convert_to_decimal_commas(text).replace(";", "\t"),
    "quoted decimal commas": lambda text: join_lines(
        '"' + line.replace(";", '","') + '"' for line in convert_to_decimal_commas(text).splitlines()
    ),
    "aligned with spaces": lambda text: "  " + text.replace(",", "   ").replace("\n", " \n  "),
    "spaces after commas": lambda text: text.replace(",", " , "),
    "byte-order mark and Windows line ends": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.rstrip(),
    "double spacing": lambda text: text.replace("\n", "\n\n"),
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "empty first column": lambda text: join_lines("," + line for line in text.splitlines()),
    "title": lambda text: 'Pendulum 3 with a 5" arm\n\n' + text,
    "title with an open quote": lambda text: '"Run 3\n' + text,
    "padded title and empty rows": lambda text: "Run 3,,\n,,\n" + text + ",\n,\n",
    "comments": lambda text: "# rate: 20, gain: 1.5\n" + text + "# done\n",
    "Latin-1 title": lambda text: ("Température\n" + text).encode("latin-1"),
    "typographic minus": lambda text: text.replace("-", "\u2212"),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_the_same_states(variant):
    for content, dt in [
        (join_lines(STATE_LINES), None),
        (join_lines("x,y", STATE_LINES), None),
        (join_lines("t,x,y", TIMED_LINES), 0.05),
    ]:
        recording = read_text(FORMAT_VARIANTS[variant](content))
        assert_allclose(recording.states, TEXT_STATES)
        assert recording.dt == dt


STATES_WITH_GAP = np.insert(TEXT_STATES, 9, np.nan, axis=0)
STATES_WITH_JUMP = np.r_[TEXT_STATES[:30], TEXT_STATES[30:] + 100]
UNEVEN_TIME = np.cumsum(0.05 + 0.02 * np.sin(3 * TEXT_TIME))


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (join_lines(TIMED_LINES), "column 0 looks like time", {"time_column": 0}, TEXT_STATES),
        (
            join_lines("x,y,z", TIMED_LINES),
            "looks like time",
            {"columns": "all"},
            np.c_[TEXT_TIME, TEXT_STATES],
        ),
        (
            join_lines("Uhr,x,y", TIMED_LINES),
            "'Uhr'.* looks like time",
            {"columns": "y,x"},
            TEXT_STATES[:, ::-1],
        ),
        (
            TEXT_FRAME.assign(t=UNEVEN_TIME).to_csv(index=False),
            "unevenly",
            {"time_column": "none"},
            TEXT_STATES,
        ),
        (
            TEXT_FRAME.assign(t=TEXT_TIME[::-1]).to_csv(index=False),
            "line 3.*goes back",
            {"columns": ":2", "time_column": "none"},
            TEXT_STATES,
        ),
        (
            TEXT_FRAME.assign(k=np.repeat([4, 2], 30)).to_csv(index=False, header=False),
            "trial number",
            {"trial_column": -1},
            TEXT_STATES.reshape(2, 30, 2),
        ),
        (
            join_lines(STATE_LINES[:9], ",", STATE_LINES[9:]),
            "line 10 holds no values",
            {"empty_rows": "gap"},
            STATES_WITH_GAP,
        ),
        (
            join_lines(STATE_LINES[:9], "# trial 2", STATE_LINES[9:]),
            "line 10 holds no values",
            {"empty_rows": "skip"},
            TEXT_STATES,
        ),
        (
            join_lines(f"{x},{y}" + "\n" * (i == 29) for i, (x, y) in enumerate(STATES_WITH_JUMP)),
            "line 31",
            {"empty_rows": "skip"},
            STATES_WITH_JUMP,
        ),
        (
            join_lines("x", ["1,5", "-2,25"] * 3),
            "one number or two|1 names",
            {"decimal": ","},
            [[1.5], [-2.25]] * 3,
        ),
        (join_lines(["1,5", "-2,25"] * 3), "one number or two", {"delimiter": ","}, [[1, 5], [-2, 25]] * 3),
        (join_lines(["1,500\t7", "2,250\t3"] * 2), "thousands", {"decimal": ","}, [[1.5, 7], [2.25, 3]] * 2),
        (join_lines("0 1", ["2 0", "0 2"] * 2), "header=True", {"header": True}, [[2, 0], [0, 2]] * 2),
        (join_lines(STATE_LINES).encode("utf-16"), "encoding=utf-16", {"encoding": "utf-16"}, TEXT_STATES),
        (TEXT_FRAME.T.to_csv(header=False, index=False), "which axis", {"channels_first": True}, TEXT_STATES),
        (pd.DataFrame(TEXT_STATES.T).to_csv(), "which axis", {"channels_first": True}, TEXT_STATES),
        (
            TEXT_FRAME.assign(t=TEXT_TIME).T.to_csv(header=False),
            "which axis",
            {"channels_first": True},
            TEXT_STATES,
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_ambiguous_table_needs_an_option(content, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read_text(content)
    assert_allclose(read_text(content, **options).states, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("x,y\n", "only text"),
        ("Dear reader,\nthere is no data in 2 lines.\n", "only text"),
        (join_lines("x,y", STATE_LINES[:1]), "single time step"),
        (join_lines("t,x,y", TIMED_LINES)[:-12], "line 61 has 2 cells.*truncated"),
        (join_lines(STATE_LINES)[:-3], "truncated"),
        (join_lines(STATE_LINES) + "1.5000,", "truncated"),
        (join_lines("1.0,1.0", [f"{x / 7},{y / 7}" for x, y in TEXT_STATES])[:-12], "truncated"),
        (join_lines("0", "1.0", [f"{x:.4f}" for x in np.cosh(TEXT_TIME)]), "header=True"),
        (
            join_lines(f"{x},{t},{y}" for (x, y), t in zip(TEXT_STATES, TEXT_TIME.round(), strict=True)),
            "column 1 looks like",
        ),
        (join_lines(STATE_LINES, '"1.5'), "truncated"),
        (join_lines(STATE_LINES[:7], "1.5", STATE_LINES), "line 8 has 1 cells"),
        (join_lines("1.5", STATE_LINES), "line 1 has 1 cells"),
        (join_lines("x,y", STATE_LINES * 10, "1.5,2.5,3.5"), "line 602 has 3 cells"),
        (join_lines("1.5,2.5,3.5", STATE_LINES), "line 1 has 3 cells"),
        (join_lines("x,y", [row.replace(".", ",") for row in STATE_LINES]), "2 names.*4 cells"),
        (join_lines("#DIV/0!,1.5", STATE_LINES), "line 1.*#DIV/0!"),
        (join_lines("x,y", "oops,1.5", STATE_LINES), "line 2.*oops"),
        (convert_to_decimal_commas(join_lines("x,y", STATE_LINES, "1.5,oops")), "line 62.*'y'.*oops"),
        (convert_to_decimal_commas(join_lines(STATE_LINES)) + "1.234;2,5\n", "line 61.*has a point"),
        (join_lines(STATE_LINES, "inf,1.5"), "line 61.*inf"),
        (join_lines("t,x,y", TIMED_LINES, TIMED_LINES[-1]), "line 62.*repeats"),
        (join_lines("t,x,y", TIMED_LINES, ",1.5,2.5"), "line 62.*time is missing"),
        (TEXT_FRAME.assign(trial=["a"] * 59 + ["Total"]).to_csv(index=False), "line 61.*Total"),
        (TEXT_FRAME.assign(z=np.nan).to_csv(index=False), "'z'.*no values"),
        (
            join_lines(f"{t},{row}" for t, row in zip(UNEVEN_TIME**2, STATE_LINES, strict=True)),
            "looks like time",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_table_is_rejected_with_its_name_and_cause(content, message):
    with pytest.raises(ValueError, match=rf"data\.csv: .*({message})"):
        read_text(content)


def test_large_table_keeps_its_values_and_line_numbers():
    rows = [f"{i // 60},{TIMED_LINES[i % 60]}" for i in range(600)] * 500
    rows[250_000] = rows[250_000].rpartition(",")[0] + ","
    recording = read_text(join_lines("\ufeffA title", "trial,t,x,y", rows).replace("\n", "\r\n"))
    expected = np.tile(TEXT_STATES, (5000, 1, 1))
    expected.reshape(-1, 2)[250_000, 1] = np.nan
    assert_allclose(np.array(recording.states), expected)
    assert recording.dt == 0.05
    rows[250_000] = rows[250_000][:-1]
    with pytest.raises(ValueError, match="line 250002 has 3 cells"):
        read_text(join_lines("trial,t,x,y", rows))


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 999),
    channel_count=st.integers(1, 6),
    delimiter_and_decimal=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " .", "|."]),
    index=st.booleans(),
)
def test_round_trip_through_pandas(tmp_path_factory, seed, channel_count, delimiter_and_decimal, index):
    delimiter, decimal = delimiter_and_decimal
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(40, channel_count)) * 10.0 ** rng.integers(-8, 8, channel_count)
    states[rng.integers(0, 40, 3), rng.integers(0, channel_count, 3)] = np.nan
    path = tmp_path_factory.mktemp("table") / "data.txt"
    frame = pd.DataFrame(states).add_prefix("unit").assign(t=TEXT_TIME[:40])
    frame.to_csv(path, sep=delimiter, decimal=decimal, index=index, na_rep="NA")
    assert_allclose(read_recording(path).states, states, rtol=1e-9)
