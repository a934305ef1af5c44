import numpy as np
import pytest

from conjax.data.stride import choose_stride, split_polyphase


@pytest.mark.parametrize("noise_std", [0.0, 0.05])
def test_the_stride_gives_about_forty_steps_per_cycle(noise_std):
    phase = 2 * np.pi * np.arange(20_000)[:, None] / 1000
    noise = noise_std * np.random.default_rng(0).normal(size=(20_000, 2))
    signal = np.sin(phase + np.array([0, 1])) + noise
    assert 20 <= choose_stride([signal], 49) <= 28
    assert choose_stride([signal[::30]], 49) == 1


def test_every_phase_becomes_a_trial_and_inputs_are_averaged_over_the_step():
    ramp = np.arange(5.0)[:, None]
    views = split_polyphase({"a": [ramp], "inputs": [ramp]}, 2)
    assert [trial[:, 0].tolist() for trial in views["a"]] == [[0, 2, 4], [1, 3]]
    assert [trial[:, 0].tolist() for trial in views["inputs"]] == [[0.5, 2.5, 4], [1.5, 3.5]]
