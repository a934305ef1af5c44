import jax
import numpy as np
import pytest

import conjax
from conjax.channel_scales import find_active_channels
from tests.signals import render_pendulum, simulate_lorenz

RUN = simulate_lorenz(1000, seed=0).reshape(10, 100, 3)
NOISE = np.random.default_rng(0).normal(size=(10, 100, 23))
NEARLY_CONSTANT = {
    "constant": np.full((10, 100, 20), 0.1),
    "noise": 1e-4 * NOISE[..., 3:],
    "fixed level": 5 + 1e-4 * np.tile(RUN, 7)[..., :20],
    "rare": 0.01 * (NOISE[..., 3:] > 2.5),
}


@pytest.mark.parametrize("background_noise", [0, 1e-3])
def test_a_good_forecast_of_frames_beats_repeating_the_last_frame(background_noise):
    generator = np.random.default_rng(0)
    frames = render_pendulum(400).reshape(8, 50, 256)
    frames = frames + background_noise * generator.normal(size=frames.shape)
    truth = frames[:, 1:]
    error_std = np.sqrt(0.03 * truth.var(axis=(0, 1)).mean())  # A pixel R² of 0.97.
    predicted = truth + error_std * generator.normal(size=truth.shape)
    model_error = jax.jit(conjax.forecast_error)(predicted, truth).mean()
    assert model_error < 0.6 * conjax.forecast_error(frames[:, :-1], truth).mean()


@pytest.mark.parametrize("name", NEARLY_CONSTANT)
def test_nearly_constant_channels_change_no_metric(name):
    predicted = RUN + np.linspace(0, 0.8, 100)[:, None] * NOISE[..., :3]
    padded_truth = np.dstack([RUN, NEARLY_CONSTANT[name]])
    padded_prediction = np.dstack([predicted, NEARLY_CONSTANT[name] + 1e-3 * np.linspace(0, 1, 100)[:, None]])
    for metric in (
        conjax.forecast_error,
        conjax.valid_prediction_time,
        conjax.state_space_divergence,
        conjax.power_spectrum_distance,
    ):
        np.testing.assert_allclose(metric(padded_prediction, padded_truth), metric(predicted, RUN), rtol=1e-4)


@pytest.mark.parametrize(
    "samples",
    [RUN * [1e3, 1, 1e-5], NOISE[..., :3] * [1e3, 1, 1e-5], np.tile(RUN, 20) * np.repeat([1e3, 1e-3], 30)],
    ids=["signals", "independent samples", "two groups of channels"],
)
def test_a_channel_in_a_smaller_unit_is_active(samples):
    assert find_active_channels(samples).all()
