import numpy as np
import pytest
from ml_collections import ConfigDict

from conjax.observations import ObservationSpec, Standardizer
from conjax.transfer.held_out import build_forecast_windows, split_target_views

IDENTITY = Standardizer(np.zeros(1), np.ones(1))
ROW_INDICES = np.arange(100.0)[:, None]


@pytest.mark.parametrize("stride", [1, 3])
def test_the_end_of_a_single_trial_is_held_out_at_every_phase(stride):
    split = split_target_views({"b": [ROW_INDICES]}, {}, 0.2, stride)

    held_out_trials = []
    for trial, first_row in zip(split.evaluation["b"], split.first_held_out_rows, strict=True):
        held_out_trials.append(trial[first_row:])
    assert sorted(np.concatenate(split.training["b"])[:, 0]) == list(range(80))
    assert sorted(np.concatenate(held_out_trials)[:, 0]) == list(range(80, 100))
    assert split.held_out_row_count == 20


def test_every_forecast_begins_in_the_held_out_rows_and_is_padded_with_nan():
    split = split_target_views({"b": [ROW_INDICES]}, {}, 0.2, 1)
    report = ConfigDict({"trajectories": 256, "forecast_steps": 600})
    held_out = build_forecast_windows(report, split, ObservationSpec(IDENTITY, IDENTITY, None, None))

    targets = held_out.truth.b[:, held_out.burn_in_steps + 1 :, 0]
    expected = np.arange(80.0, 100.0)[:, None] + np.arange(20)
    np.testing.assert_array_equal(targets, np.where(expected < 100, expected, np.nan))
