import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conjax.trials import convert_to_trials

RAMP = np.arange(60.0).reshape(20, 3)
WAVES = np.sin(np.arange(400)[:, None] * np.linspace(0.02, 0.2, 32)[::-1] + np.arange(32) ** 2)


@pytest.mark.parametrize(
    "data",
    [RAMP, RAMP[None], [RAMP], RAMP.tolist(), list(RAMP), RAMP.astype(np.uint8), jnp.asarray(RAMP)],
    ids=["array", "stacked", "list", "nested", "rows", "counts", "jax"],
)
def test_every_layout_gives_the_same_trial(data):
    (trial,) = convert_to_trials(data)
    assert trial.dtype == np.float64
    assert_array_equal(trial, RAMP)


def test_torch_tensors_with_gradients_and_bfloat16():
    torch = pytest.importorskip("torch")
    (trial,) = convert_to_trials(torch.tensor(RAMP, dtype=torch.bfloat16, requires_grad=True))
    assert_array_equal(trial, RAMP)


def test_series_and_short_wide_trials_keep_their_time_axis():
    assert [trial.shape for trial in convert_to_trials([np.ones(9), np.ones(7)])] == [(9, 1), (7, 1)]
    assert convert_to_trials(WAVES.reshape(20, 20, 32))[0].shape == (20, 32)
