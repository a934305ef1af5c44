import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

from conjax.readers.files import read_recording
from conjax.trials import convert_to_trials
from tests.readers.helpers import save_arrays
from tests.readers.samples import LONG_STATES, LONG_TIME, LONG_TRIALS, NOISE

POPULATION = np.sin(LONG_TIME[:40, None] * 4 + np.random.default_rng(2).uniform(0, 7, 100))


@pytest.mark.parametrize(
    ("suffix", "stored", "options", "expected"),
    [
        (".npy", NOISE, {"channels_first": True}, NOISE.T),
        (".npy", NOISE, {"axes": "time,channels"}, NOISE),
        (".npy", NOISE, {"axes": "trials,time"}, NOISE[..., None]),
        (".npy", POPULATION.T, {"channels_first": True}, POPULATION),
        (".npy", LONG_TRIALS.swapaxes(0, 1), {"axes": "time,trials,channels"}, LONG_TRIALS),
        (".mat", LONG_TRIALS.T, {"axes": "channels,time,trials"}, LONG_TRIALS),
        (".mat", LONG_TRIALS.transpose(1, 2, 0), {"axes": "time,channels,trials"}, LONG_TRIALS),
    ],
)
def test_ambiguous_axis_order_needs_an_option(suffix, stored, options, expected):
    path = save_arrays(suffix, x=stored)
    with pytest.raises(ValueError, match="cannot tell which axis"):
        read_recording(path)
    assert_array_equal(read_recording(path, **options).states, expected)


def test_unambiguous_axis_order_needs_no_option():
    spikes = np.random.default_rng(0).random((8000, 200)) < 0.001
    assert_array_equal(read_recording(save_arrays(".npy", x=spikes)).states, spikes)
    assert_array_equal(read_recording(save_arrays(".npy", x=LONG_STATES.T)).states, LONG_STATES)
    assert_array_equal(read_recording(save_arrays(".npy", x=POPULATION)).states, POPULATION)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (LONG_STATES * 1j, "complex"),
        (LONG_STATES.astype(str), "text"),
        (LONG_STATES[:0], "empty|no numeric"),
        (LONG_TRIALS[None], "is not"),
        (np.where(LONG_STATES > 0.99, np.inf, LONG_STATES), "row .*inf"),
    ],
)
def test_invalid_array_is_rejected(stored, message):
    with pytest.raises(ValueError, match=message):
        read_recording(save_arrays(".npy", x=stored))


def test_time_axis_is_inferred_alike_in_memory_and_in_files():
    rng = np.random.default_rng(0)
    spikes = rng.poisson(rng.gamma(0.5, 0.5, 187), (168, 14, 187))
    for trials in (spikes, scipy.ndimage.gaussian_filter1d(np.sqrt(spikes), 1.5, axis=1)):
        assert_allclose(convert_to_trials(trials), trials)
        for suffix in (".npz", ".mat"):
            assert_allclose(read_recording(save_arrays(suffix, x=trials)).states, trials)
        with pytest.raises(ValueError, match="which axis"):
            read_recording(save_arrays(".mat", x=trials.T[:100]))
    long_data = rng.poisson(rng.gamma(0.5, 0.5, (30, 1)), (100, 30, 200))
    with pytest.raises(ValueError, match="which axis"):
        read_recording(save_arrays(".npz", x=long_data))
