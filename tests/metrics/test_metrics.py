import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

from conjax.metrics import (
    forecast_error,
    lyapunov_spectrum,
    power_spectrum_distance,
    state_space_divergence,
    valid_prediction_time,
)

# Two starts and four steps; the coordinates' standard deviations are 1 and 10.
TRUTH = np.array([1.0, -1.0])[:, None, None] * np.ones((2, 4, 1)) * np.array([1.0, 10.0])


def add_errors(errors):
    return TRUTH + np.array(errors)[..., None] * np.array([1.0, 10.0])


def step_lorenz(x, dt=0.01):
    def compute_field(x):
        return jnp.stack([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])

    k1 = compute_field(x)
    k2 = compute_field(x + dt / 2 * k1)
    k3 = compute_field(x + dt / 2 * k2)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + compute_field(x + dt * k3))


def create_tones(*cycles, length=1024):
    return sum(np.sin(2 * np.pi * count * np.arange(length) / 1024) for count in cycles)[:, None]


def test_forecast_error_is_rms_in_standard_deviations():
    predicted = add_errors([[0, 1, 1, np.nan], [0, 1, 7, 0]])
    np.testing.assert_allclose(jax.jit(forecast_error)(predicted, TRUTH), [0, 1, 5, np.inf], rtol=1e-6)
    np.testing.assert_allclose(forecast_error(predicted, TRUTH, [2, 20]), [0, 0.5, 2.5, np.inf], rtol=1e-6)


def test_forecast_error_skips_gaps_and_survives_a_constant_coordinate():
    truth = np.array([[[1, 0.1], [np.nan, 0.1]], [[-1, 0.1], [np.nan, 0.1]]])
    predicted = np.array([[[2, 1.1], [9, 2.1]], [[0, 1.1], [9, 2.1]]])
    np.testing.assert_allclose(forecast_error(predicted, truth), [1, 2], rtol=1e-6)


def test_valid_time_ends_at_the_first_failure():
    predicted = add_errors([[0.1, 0.5, 0.1, 0.1], [0.1, 0.2, 0.3, 0.39]])
    assert valid_prediction_time(predicted, TRUTH) == 2.5
    assert valid_prediction_time(predicted, TRUTH, threshold=0.25) == 1.5
    assert valid_prediction_time(predicted, TRUTH, dt=0.1) == 2.5
    assert valid_prediction_time(predicted, TRUTH, dt=0.1, lyapunov_exponent=2.0) == pytest.approx(0.5)


def test_valid_time_counts_non_finite_predictions_as_failed():
    assert valid_prediction_time(add_errors([[np.nan, 0, 0, 0], [0, 0, np.inf, 0]]), TRUTH) == 1.0


def test_divergence_of_two_cells():
    truth, generated = np.repeat([[0.0], [1.0]], [50, 50], 0), np.repeat([[0.2], [0.9]], [180, 20], 0)
    expected = 0.5 * np.log(0.5 / 0.9) + 0.5 * np.log(0.5 / 0.1)
    assert state_space_divergence(generated, truth, bins=2) == pytest.approx(expected, rel=1e-4)


def test_divergence_of_gaussians():
    truth, generated = np.random.default_rng(0).normal(size=(2, 100_000, 1))
    expected = np.log(2) + (1 + 0.5**2) / 8 - 0.5
    assert state_space_divergence(2 * generated + 0.5, truth, bins=60) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("escaped_value", [np.nan, np.inf, 1e30, -50.0])
def test_divergence_charges_for_escaped_points_in_any_dimension(escaped_value):
    truth = np.random.default_rng(0).normal(size=(200, 64))
    escaped = truth.copy()
    escaped[:, 5] = escaped_value
    assert state_space_divergence(truth, truth) == 0
    assert state_space_divergence(np.stack([truth, escaped]), truth) == pytest.approx(np.log(2), rel=1e-3)
    assert state_space_divergence(escaped, truth) > 10


def test_spectrum_distance_of_tones():
    assert power_spectrum_distance(5 * create_tones(20, length=3000)[7:] + 3, create_tones(20)) < 0.01
    assert power_spectrum_distance(create_tones(60), create_tones(20)) == pytest.approx(1)
    assert power_spectrum_distance(create_tones(20, 60), create_tones(20)) == pytest.approx(
        np.sqrt(1 - np.sqrt(0.5))
    )


def test_spectrum_distance_agrees_with_scipy():
    white = np.random.default_rng(0).normal(size=(3, 640, 2))
    red = scipy.signal.lfilter([1], [1, -0.8], white, axis=1)
    p, q = (
        scipy.signal.welch(x - x.mean(1, keepdims=True), nperseg=128, detrend=False, axis=1)[1].mean(0)
        for x in (white, red)
    )
    expected = np.linalg.norm(np.sqrt(p / p.sum(0)) - np.sqrt(q / q.sum(0)), axis=0).mean() / np.sqrt(2)
    assert power_spectrum_distance(red, white, segment=128) == pytest.approx(expected)


@pytest.mark.parametrize("value", [0.1, np.nan, np.inf])
def test_a_constant_or_diverged_model_has_the_worst_spectrum(value):
    assert power_spectrum_distance(np.full((1024, 1), value), create_tones(20)) == 1


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.floats(1e-3, 1e3), st.floats(-100, 100))
def test_distances_ignore_units(seed, gain, offset):
    a, b = np.random.default_rng(seed).normal(size=(2, 300, 2)).cumsum(axis=1)
    for distance in (state_space_divergence, power_spectrum_distance):
        assert distance(gain * a + offset, gain * b + offset) == pytest.approx(distance(a, b), rel=1e-6)


def test_lorenz_spectrum_matches_the_published_one():
    exponents = lyapunov_spectrum(step_lorenz, jnp.array([1.0, 1.0, 20.0]), steps=200_000, dt=0.01)
    assert exponents[0] == pytest.approx(0.906, rel=0.02)
    assert exponents[1] == pytest.approx(0, abs=0.02)
    assert exponents[2] == pytest.approx(-14.57, rel=0.02)
    assert exponents.sum() == pytest.approx(-(10 + 1 + 8 / 3), rel=1e-3)


def test_henon_spectrum_on_a_pytree_of_integers():
    def step_henon(state):
        return {"x": 1 - 1.4 * state["x"] ** 2 + state["y"], "y": 0.3 * state["x"]}

    exponents = lyapunov_spectrum(step_henon, {"x": 0, "y": 0}, steps=50_000)
    np.testing.assert_allclose(exponents, [0.4192, -1.6232], atol=0.01)


@pytest.mark.parametrize("count", [6, 9])
def test_leading_exponents_are_found_off_the_first_axes(count):
    gains = jnp.linspace(0.1, 1.0, 10)
    exponents = lyapunov_spectrum(lambda x: gains * x, jnp.ones(10), steps=2000, count=count, dt=0.5)
    np.testing.assert_allclose(exponents, 2 * np.log(gains[::-1][:count]), atol=1e-4)


def test_driven_spectrum_recovers_from_an_annihilating_transient():
    inputs = np.concatenate([np.zeros(4), np.tile([2.0, 0.125], 50)])

    def step(x, u):
        return u * x * jnp.array([1.0, 0.0])

    exponents = lyapunov_spectrum(step, jnp.ones(2), steps=90, burn_in=10, inputs=inputs)
    np.testing.assert_allclose(exponents, [np.log(0.5), -np.inf], rtol=1e-5)


@pytest.mark.parametrize(("size", "platform"), [(3, "cpu"), (3, "tpu"), (32, "tpu")])
def test_spectrum_lowers_without_lapack(size, platform):
    traced = jax.jit(lambda x: lyapunov_spectrum(jnp.sin, x, steps=10)).trace(jnp.ones(size))
    assert "lapack" not in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: forecast_error(TRUTH[:1], TRUTH), "same non-empty shape"),
        (lambda: forecast_error(TRUTH, TRUTH, np.ones(4)), "scale must be a scalar"),
        (lambda: valid_prediction_time(TRUTH, TRUTH, scale=0.0), "scale must be positive"),
        (lambda: valid_prediction_time(TRUTH, TRUTH, lyapunov_exponent=0.9), "needs dt"),
        (lambda: valid_prediction_time(TRUTH, TRUTH, dt=1.0, lyapunov_exponent=-1.0), "must be positive"),
        (lambda: state_space_divergence(TRUTH[..., :1], TRUTH), "same d"),
        (lambda: state_space_divergence(TRUTH, TRUTH * np.nan), "gaps"),
        (lambda: state_space_divergence(TRUTH, TRUTH * 0), "constant"),
        (lambda: power_spectrum_distance(create_tones(3), create_tones(3), segment=2000), "segment"),
        (lambda: lyapunov_spectrum(jnp.sin, jnp.ones(2), steps=5, count=3), "only 2"),
        (lambda: lyapunov_spectrum(jnp.sum, jnp.ones(2), steps=5), "returned 1"),
        (lambda: lyapunov_spectrum(jnp.add, jnp.ones(2), steps=50, inputs=jnp.ones(50)), "55 steps"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
