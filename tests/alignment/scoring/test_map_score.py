"""Scores of given maps, against closed forms on the unit circle."""

import numpy as np
import pytest
from numpy.random import default_rng

import conjax
from conjax.alignment.numerics.transforms import AffineTransform, compose_transforms
from conjax.alignment.scoring.map_score import score_long_horizons, score_map
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from tests.alignment.helpers import build_system_pair, get_decision, sample_circle


def score_matrix(pair, matrix):
    transform = compose_transforms(AffineTransform.from_matrix(np.asarray(matrix, float)))
    return score_map(pair, pair.convert_to_scoring_coordinates(transform))


def build_rotation(angle):
    return [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]


@pytest.mark.parametrize("angle", [0.0, 0.3, np.pi])
def test_the_error_on_paired_rows_is_the_chord_of_the_rotation(angle):
    circle = sample_circle(0.1)
    score = score_matrix(build_system_pair(circle, circle, paired=True), build_rotation(angle))
    chord = 2 * np.sin(angle / 2)
    assert [direction.error for direction in score.directions] == pytest.approx([chord, chord], abs=0.005)
    assert score.value == pytest.approx(chord, abs=0.005)


def test_without_pairing_a_rotation_commutes_and_a_reflection_does_not():
    pair = build_system_pair(sample_circle(0.1), sample_circle(0.1))
    assert score_matrix(pair, build_rotation(0.3)).value < 0.005
    assert score_matrix(pair, np.diag([1, -1])).lower_bound > 0.5


def test_each_direction_is_measured_in_the_units_of_its_target():
    score = score_matrix(build_system_pair(sample_circle(0.1), sample_circle(0.1)), 1.25 * np.eye(2))
    assert [direction.error for direction in score.directions] == pytest.approx([0.25, 0.2], abs=0.005)
    assert score.value == pytest.approx(0.25, abs=0.005)


def test_a_small_difference_in_frequency_shows_only_at_long_horizons():
    pair = build_system_pair(sample_circle(0.1), sample_circle(0.1005))
    score = score_matrix(pair, np.eye(2))
    assert score.value < 0.02

    score = score_long_horizons(pair, score)
    assert score.value > 0.05
    # The best phase is right in the middle of a window, so the error is the spread of the phase difference.
    for horizon in score.long_horizon_scores:
        phase_differences = 0.0005 * np.linspace(0, horizon.duration, 8)
        assert horizon.worst_direction.median_error == pytest.approx(phase_differences.std(), rel=0.05)


def test_the_floor_measures_the_noise_and_is_subtracted_from_the_error():
    noise = 0.02 * default_rng(0).normal(size=(2, 2000, 2))
    pair = build_system_pair(*(sample_circle(0.1) + noise))
    total_noise_std = 0.02 * np.sqrt(2)
    floor = estimate_noise_floor(pair.windowed_systems[0])
    assert floor.noise == pytest.approx(total_noise_std, rel=0.2)

    score = score_matrix(pair, np.eye(2))
    # Interpolation between noisy neighbours absorbs a part of the noise.
    assert total_noise_std / 2 < score.error < total_noise_std
    assert score.excess == 0


def test_a_small_basin_with_no_counterpart_prevents_conjugate():
    def sample_rings(radii, seed):
        phases = default_rng(seed).uniform(0, 7, (len(radii), 1)) + np.outer(0.3 + 0.2 * radii, np.arange(40))
        return radii[:, None, None] * np.stack([np.cos(phases), np.sin(phases)], axis=-1)

    one_ring = sample_rings(np.ones(140), 0)
    two_rings = sample_rings(np.where(np.arange(140) < 14, 0.75, 1.0), 1)
    result = conjax.align(one_ring, two_rings, map="affine")
    assert result.a_to_b.error < 0.04
    assert get_decision(result) == ("inconclusive", "near miss")
