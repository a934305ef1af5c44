import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from conjax.data.splitting import split_views


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 400), min_size=1, max_size=12), st.floats(0.05, 0.6))
def test_the_split_shares_no_sample_and_never_joins_trials(lengths, held_out_fraction):
    # Every sample has a unique value, and only samples that are consecutive in a trial differ by 1.
    trials = [1000 * index + np.arange(length)[:, None] for index, length in enumerate(lengths)]
    views = {"a": trials, "b": [-trial for trial in trials]}
    training, testing = split_views(views, held_out_fraction, min_length=20, preferred_length=60)

    values = []
    for a, b in zip(training["a"] + testing["a"], training["b"] + testing["b"], strict=True):
        assert len(a) >= 20
        assert (np.diff(a[:, 0]) == 1).all()
        assert (a == -b).all()
        values.extend(a[:, 0])
    assert len(values) == len(set(values))

    usable_trial_count = sum(length >= 20 for length in lengths)
    if max(lengths) >= 40 or usable_trial_count > 1:
        assert training["a"]
        assert testing["a"]


def test_the_middle_of_a_single_trial_is_held_out():
    training, testing = split_views({"a": [np.arange(100)]}, 0.2, min_length=10, preferred_length=10)
    assert [(trial[0], trial[-1]) for trial in training["a"]] == [(0, 39), (60, 99)]
    assert [(trial[0], trial[-1]) for trial in testing["a"]] == [(40, 59)]
