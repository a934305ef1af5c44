import numpy as np
from scipy import optimize

from conjax.transfer.rbf_regressor import RbfRegressor


def test_with_a_center_at_every_point_it_is_gaussian_process_regression():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12, 2))
    targets = np.sin(points @ rng.normal(size=(2, 3)))
    queries = rng.normal(size=(5, 2))
    model = RbfRegressor.create(points, center_count=12, bandwidth=0.8, amplitude=0.5)
    model = model.fit(points, targets, noise_std=0.1)

    def compute_kernel(x):
        squared_distances = np.square(x[:, None] - points).sum(axis=2)
        return 100 * (x @ points.T + 1) + 0.5**2 * np.exp(-squared_distances / (2 * 0.8**2))

    coefficients = np.linalg.solve(compute_kernel(points) + 0.1**2 * np.eye(12), targets)
    np.testing.assert_allclose(model.predict(queries), compute_kernel(queries) @ coefficients, atol=1e-8)


def test_the_jacobians_match_finite_differences():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 2))
    model = RbfRegressor.create(points, center_count=10, bandwidth=1.3, amplitude=1.0)
    model = model.fit(points, np.sin(points @ rng.normal(size=(2, 3))), noise_std=0.1)

    expected = [optimize.approx_fprime(point, lambda x: model.predict(x[None])[0]) for point in points]
    np.testing.assert_allclose(model.compute_jacobians(points), expected, atol=1e-5)
