"""Many channels are reduced to their signal, and the discarded variance is reported."""

import numpy as np
import pytest
from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems
from benchmarks.align_cases import embed_states
from tests.alignment.helpers import LORENZ, OTHER_LORENZ, align_and_check


def test_noisy_channels_are_reduced_and_the_discarded_variance_is_reported():
    noisy_channels = embed_states(OTHER_LORENZ, default_rng(0), channels=170, noise=0.5)
    result = conjax.align(LORENZ, np.column_stack([noisy_channels, np.full(5000, 7.0)]))
    assert (result.verdict, result.b.kept, result.matrix.shape) == ("conjugate", 3, (171, 3))
    assert result.b.left_out == pytest.approx(0.25 / 1.25, abs=0.02)
    assert "left out" in " ".join(str(result).split())
    np.testing.assert_allclose(result.forward(LORENZ)[:, -1], 7)
    np.testing.assert_allclose(result.inverse(result.forward(LORENZ)), LORENZ, atol=1e-6)


def test_a_rank_discards_the_weak_directions():
    a = embed_states(systems.simulate_van_der_pol(default_rng(0), 1500), default_rng(0), 20, 0.01)
    weak_oscillation = 0.3 * np.cos(np.arange(1500)[:, None] + [0, 1.5])
    basis, _ = np.linalg.qr(default_rng(0).normal(size=(30, 4)))
    b = np.hstack([systems.simulate_van_der_pol(default_rng(1), 1500), weak_oscillation]) @ basis.T
    assert align_and_check(a, b, map="affine").b.kept == 4

    result = align_and_check(a, b, rank=2)
    assert (result.verdict, result.b.kept) == ("conjugate", 2)
    weak_fraction = weak_oscillation.var(axis=0).sum() / b.var(axis=0).sum()
    assert result.b.left_out == pytest.approx(weak_fraction, abs=0.003)
