"""Iterative closest points recovers a known permutation."""

import numpy as np
from scipy.spatial import KDTree

from conjax.alignment.numerics.icp import iterate_closest_points, join_closest_points


def test_icp_recovers_the_permutation_of_a_translated_point_set():
    rng = np.random.default_rng(0)
    source = rng.normal(size=(30, 2))
    permutation = rng.permutation(30)
    target = source[permutation] + [0.6, -0.4]

    def match_points(translation):
        distances, nearest_targets = KDTree(target).query(source + translation)
        _, nearest_sources = KDTree(source + translation).query(target)
        return join_closest_points(nearest_targets, nearest_sources, distances.mean())

    def fit_translation(match):
        return np.mean(target[match.target_indices] - source[match.source_indices], axis=0)

    first_match = iterate_closest_points(np.zeros(2), match_points, fit_translation, max_iterations=1)
    assert first_match.error > 0.1

    match = iterate_closest_points(np.zeros(2), match_points, fit_translation, max_iterations=20)
    assert match.error < 1e-12
    np.testing.assert_array_equal(match.source_indices, permutation[match.target_indices])
