"""Smoothing and interpolation, on polynomials for which they are exact."""

import numpy as np
import pytest

from conjax.alignment.numerics.interpolation import interpolate_windows, smooth_series


def test_interpolation_is_exact_for_a_cubic_and_stays_within_its_segment():
    cubic = np.polynomial.Polynomial([1, -2, 0.5, 0.1])
    rows = np.concatenate([cubic(np.arange(10.0)), np.full(5, 1000.0)])[:, None]
    windows = interpolate_windows(rows, np.array([10, 15]), np.array([0, 7]), np.array([0, 0.5, 1.75, 3.5]))
    expected_times = np.array([[0, 0.5, 1.75, 3.5], [7, 7.5, 8.75, 9]])
    np.testing.assert_allclose(windows[..., 0], cubic(expected_times))


def test_smoothing_preserves_a_ramp_and_attenuates_a_sine_by_its_frequency_response():
    times = np.arange(200.0)
    smoothed = smooth_series(np.column_stack([times, np.sin(0.5 * times)]), width=2.0)
    np.testing.assert_allclose(smoothed[:, 0], times, atol=1e-9)
    gain = smoothed[50, 1] / np.sin(0.5 * 50)
    assert gain == pytest.approx(np.exp(-((0.5 * 2.0) ** 2) / 2), rel=1e-3)
