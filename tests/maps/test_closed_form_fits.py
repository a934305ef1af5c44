"""The closed-form fits of an affine map in `conjax.regression`."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

from conjax import regression

X, Y = np.random.default_rng(2).normal(size=(2, 40, 3)) + 1


def test_procrustes_matches_scipy():
    centered_x = X - X.mean(axis=0)
    rotation, singular_value_sum = orthogonal_procrustes(centered_x, Y - Y.mean(axis=0))
    matrix, _ = regression.procrustes(X, Y)
    np.testing.assert_allclose(matrix, rotation.T * singular_value_sum / np.sum(centered_x**2))


def test_least_squares_matches_numpy():
    solution, *_ = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), Y)
    matrix, offset = regression.least_squares(X, Y)
    np.testing.assert_allclose(np.column_stack([matrix, offset]), solution.T)
