"""The descent recovers known maps between two unordered sets of windows."""

import numpy as np
from numpy.random import default_rng

from conjax.alignment.numerics.gauss_newton import minimize_set_distance

MATRIX = np.array([[1.0, 0.3], [-0.2, 0.8]])
OFFSET = np.array([0.5, -0.25])


def sample_curve_windows(seed):
    """Returns windows of four points on a closed curve that has no affine symmetry."""
    phases = default_rng(seed).uniform(0, 2 * np.pi, (400, 1)) + 0.7 * np.arange(4)
    x = np.cos(phases) + 0.4 * np.cos(2 * phases + 1)
    y = np.sin(phases) + 0.3 * np.sin(3 * phases)
    return np.stack([x, y], axis=-1)


SOURCE = sample_curve_windows(0)
AFFINE_FEATURES = np.dstack([SOURCE, np.ones(SOURCE.shape[:2])])
TRUE_COEFFICIENTS = np.vstack([MATRIX, OFFSET])
# An independent sample, so that no window has an exact partner.
TARGET = sample_curve_windows(1) @ MATRIX + OFFSET


def test_a_perturbed_affine_map_converges_to_the_true_one():
    initial = TRUE_COEFFICIENTS + 0.1 * default_rng(2).normal(size=(3, 2))
    unchanged = minimize_set_distance(AFFINE_FEATURES, TARGET, initial, max_steps=0, query_count=200)
    np.testing.assert_array_equal(unchanged.coefficients, initial)
    assert unchanged.error > 0.05

    result = minimize_set_distance(AFFINE_FEATURES, TARGET, initial, max_steps=6, query_count=200)
    np.testing.assert_allclose(result.coefficients, TRUE_COEFFICIENTS, atol=2e-3)
    assert result.error < 2e-3

    correspondences = result.build_correspondences(SOURCE, TARGET)
    assert correspondences.a.shape == (400, 4, 2)
    np.testing.assert_allclose(correspondences.a @ MATRIX + OFFSET, correspondences.b, atol=0.02)


def test_a_nonlinear_coefficient_is_recovered_unless_it_is_penalized():
    features = np.dstack([AFFINE_FEATURES, SOURCE[..., :1] ** 2])
    target = TARGET.copy()
    target[..., 1] += 0.2 * sample_curve_windows(1)[..., 0] ** 2
    initial = np.vstack([TRUE_COEFFICIENTS, [0.0, 0.0]])

    free = minimize_set_distance(features, target, initial, max_steps=8, query_count=200)
    np.testing.assert_allclose(free.coefficients[-1], [0.0, 0.2], atol=5e-3)

    penalty = np.diag([0, 0, 0, 1e8])
    penalized = minimize_set_distance(
        features, target, initial, max_steps=8, query_count=200, penalty=penalty
    )
    np.testing.assert_allclose(penalized.coefficients[-1], 0, atol=1e-4)
    assert penalized.error > 10 * free.error


def test_a_few_outliers_hardly_bias_the_map():
    target = TARGET.copy()
    target[:10] += 3
    result = minimize_set_distance(
        AFFINE_FEATURES, target, 1.05 * TRUE_COEFFICIENTS, max_steps=6, query_count=200
    )
    np.testing.assert_allclose(result.coefficients, TRUE_COEFFICIENTS, atol=0.01)
