"""A smooth regression model with analytic Jacobians, for both A's dynamics and B's sensor."""

import dataclasses
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from conjax.alignment.numerics.rbf import compute_rbf_features, sample_farthest_points

# The prior standard deviation of an affine coefficient. It is wide for standardized data.
_AFFINE_PRIOR_STD = 10.0
# Kernel eigenvalues below this fraction of the largest are rounding error, which whitening would amplify.
_MIN_EIGENVALUE_RATIO = 1e-13


@dataclasses.dataclass(frozen=True)
class RbfRegressor:
    """An affine map plus a Gaussian process that is approximated by radial basis functions (RBFs).

        f(x) = features(x) @ weights,   features(x) = [10 x, 10, rbf(x) @ whitening]

    The features are scaled so that the prior of the weights is a standard normal distribution.

    Attributes:
        centers: The (center_count, input_dim) centers of the RBFs.
        bandwidth: The standard deviation of each Gaussian RBF.
        whitening: (center_count, rank). The inverse square root of the kernel matrix of the centers, times
            the amplitude of the Gaussian process. It is zero for an affine model.
        weights: (input_dim + 1 + rank, output_dim). It is empty until `fit` is called.
    """

    centers: np.ndarray
    bandwidth: float
    whitening: np.ndarray
    weights: np.ndarray

    @classmethod
    def create(cls, points: np.ndarray, center_count: int, bandwidth: float, amplitude: float) -> Self:
        """Creates an unfitted model.

        Args:
            points: (n, input_dim) inputs, over which the centers are spread.
            center_count: The number of RBFs.
            bandwidth: The standard deviation of each RBF.
            amplitude: The prior standard deviation of the difference between the model and an affine map.

        Returns:
            A model with no weights.
        """
        centers = sample_farthest_points(
            points,
            center_count,
            candidate_count=len(points),
            min_squared_distance=-np.inf,
            exact_distances=True,
        )
        kernel_matrix = np.exp(-0.5 * cdist(centers, centers, "sqeuclidean") / bandwidth**2)
        eigenvalues, eigenvectors = np.linalg.eigh(kernel_matrix)
        is_kept = eigenvalues > _MIN_EIGENVALUE_RATIO * eigenvalues[-1]
        whitening = amplitude * eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
        return cls(centers, bandwidth, whitening, weights=np.zeros(0))

    @classmethod
    def create_affine(cls, points: np.ndarray) -> Self:
        """Creates an unfitted model with no nonlinear part, for inputs like the (n, input_dim) `points`."""
        return cls.create(points, center_count=1, bandwidth=1.0, amplitude=0.0)

    @property
    def is_nonlinear(self) -> bool:
        """Whether the model has a Gaussian process."""
        return bool(self.whitening.any())

    def fit(self, x: np.ndarray, y: np.ndarray, noise_std: float) -> Self:
        """Fits the weights by ridge regression, which gives their posterior mean.

        Args:
            x: (n, input_dim) inputs.
            y: (n, output_dim) targets.
            noise_std: The standard deviation of the noise in `y`. Its square is the ridge coefficient.

        Returns:
            A copy of the model with the fitted weights.
        """
        features = self.compute_features(x)
        gram_matrix = features.T @ features + noise_std**2 * np.eye(features.shape[1])
        weights = np.linalg.solve(gram_matrix, features.T @ y)
        return dataclasses.replace(self, weights=weights)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Returns the (n, output_dim) outputs for (n, input_dim) inputs."""
        input_dim = x.shape[1]
        matrix = _AFFINE_PRIOR_STD * self.weights[:input_dim]
        offset = _AFFINE_PRIOR_STD * self.weights[input_dim]
        return x @ matrix + offset + self._evaluate_rbfs(x) @ self._compute_rbf_coefficients()

    def compute_features(self, x: np.ndarray) -> np.ndarray:
        """Returns the (n, input_dim + 1 + rank) features of (n, input_dim) inputs."""
        constant = np.full(len(x), _AFFINE_PRIOR_STD)
        return np.column_stack([_AFFINE_PRIOR_STD * x, constant, self._evaluate_rbfs(x) @ self.whitening])

    def compute_jacobians(self, x: np.ndarray) -> np.ndarray:
        """Returns the (n, output_dim, input_dim) derivatives of `predict` at (n, input_dim) inputs."""
        point_count, input_dim = x.shape
        # The gradient of an RBF is rbf(x) (center - x) / bandwidth^2. Its two terms are summed over the
        # centers separately, which avoids an array with an entry for every point, center and coordinate.
        rbf_values = self._evaluate_rbfs(x)
        coefficients = self._compute_rbf_coefficients() / self.bandwidth**2
        weighted_centers = coefficients[:, :, None] * self.centers[:, None]
        center_terms = rbf_values @ weighted_centers.reshape(len(self.centers), -1)
        point_terms = (rbf_values @ coefficients)[:, :, None] * x[:, None]
        rbf_jacobians = center_terms.reshape(point_count, -1, input_dim) - point_terms
        return _AFFINE_PRIOR_STD * self.weights[:input_dim].T + rbf_jacobians

    def _evaluate_rbfs(self, x: np.ndarray) -> np.ndarray:
        return compute_rbf_features(x, self.centers, self.bandwidth, exact_distances=True)

    def _compute_rbf_coefficients(self) -> np.ndarray:
        """Returns the (center_count, output_dim) coefficients of the RBFs before whitening."""
        affine_feature_count = self.centers.shape[1] + 1
        return self.whitening @ self.weights[affine_feature_count:]
