"""Farthest-point sampling and Gaussian features, against values computed by hand."""

import numpy as np
import pytest

from conjax.alignment.numerics.rbf import compute_rbf_features, sample_farthest_points

pytestmark = pytest.mark.parametrize("exact_distances", [False, True])


def test_each_sampled_point_is_the_farthest_from_the_earlier_ones(exact_distances):
    points = np.array([[0.0], [1.0], [4.0], [7.5], [10.0]])
    sampled = sample_farthest_points(points, 4, exact_distances=exact_distances)
    assert sampled.ravel().tolist() == [0, 10, 4, 7.5]


def test_sampling_stops_when_only_duplicates_remain(exact_distances):
    points = np.tile([[0.0, 1.0], [2.0, 3.0]], (5, 1))
    assert len(sample_farthest_points(points, 4, exact_distances=exact_distances)) == 2


def test_rbf_features_are_gaussians_of_the_distance(exact_distances):
    points = np.array([[[3.0, 4.0]], [[0.0, 0.0]]])
    centers = np.array([[0.0, 0.0], [3.0, 0.0]])
    features = compute_rbf_features(points, centers, 2.0, exact_distances=exact_distances)
    np.testing.assert_allclose(features, np.exp(-np.array([[[25, 16]], [[0, 9]]]) / 8))
