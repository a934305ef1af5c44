"""The ridge search, against a closed form."""

import numpy as np
import pytest

from conjax import regression
from conjax.regression import search_ridge


def test_the_ridge_search_returns_the_coefficient_with_the_lowest_error():
    # A ridge estimate of a mean of 3 is 3 / (1 + ridge), which is nearest to 1.4 at a ridge of 1.
    result = search_ridge([0.0, 1.0, 2.0], lambda ridge: 3 / (1 + ridge), lambda mean: abs(mean - 1.4))
    assert (result.ridge, result.model, result.error) == pytest.approx((1.0, 1.5, 0.1))


def test_fits_of_complex_points_recover_a_complex_map():
    generator = np.random.default_rng(0)

    def draw_complex(*shape):
        return generator.normal(size=shape) + 1j * generator.normal(size=shape)

    x = draw_complex(200, 3) @ draw_complex(3, 3)
    unitary, _ = np.linalg.qr(draw_complex(3, 3))
    for fit in (regression.least_squares, regression.procrustes):
        matrix, offset = fit(x, 2 * x @ unitary.T + 1j)
        np.testing.assert_allclose(matrix, 2 * unitary, atol=1e-9)
        np.testing.assert_allclose(offset, 1j, atol=1e-9)
    matrix, _ = regression.fit_whitening(x)
    np.testing.assert_allclose(np.cov(matrix @ x.T, bias=True), np.eye(3), atol=1e-9)
