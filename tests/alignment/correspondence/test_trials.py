"""Short, noisy trials are matched as wholes."""

from typing import NamedTuple

import numpy as np
from numpy.random import default_rng
from scipy.ndimage import gaussian_filter1d

from conjax import Recording
from tests.alignment.helpers import align_and_check


class ReachingSession(NamedTuple):
    trials: list
    targets: np.ndarray
    latents: np.ndarray
    loadings: np.ndarray


def simulate_reaching_session(seed, unit_count):
    """Ragged trials toward eight evenly spaced targets, so a rotation by an eighth is a symmetry."""
    rng = default_rng(seed)
    times = np.linspace(0, 1, 16)
    targets = rng.permutation(120) % 8
    positions = np.exp(2j * np.pi * targets / 8)[:, None] * np.sin(2 * times) * np.exp(2j * times)
    common_component = np.broadcast_to(np.sin(5 * times), positions.shape)
    latents = np.dstack([positions.real, positions.imag, common_component])
    loadings = rng.normal(size=(3, unit_count))
    noise = gaussian_filter1d(3.0 * rng.normal(size=(120, 16, unit_count)), 1.5, axis=1)
    trials = [trial[: rng.integers(12, 17)] for trial in latents @ loadings + noise]
    return ReachingSession(trials, targets, latents, loadings)


A = simulate_reaching_session(0, 60)
B = simulate_reaching_session(1, 50)


def compute_unexplained_fraction(fitted_map):
    expected = A.latents @ B.loadings
    squared_error = np.square(fitted_map.forward(A.latents @ A.loadings) - expected).mean()
    return squared_error / expected.var(axis=(0, 1)).mean()


def test_unlabelled_trials_are_matched_up_to_their_symmetry():
    result = align_and_check(A.trials, B.trials)
    assert (result.matched, result.a.kept, result.ambiguous) == ("trials", 3, True)
    errors = {round(compute_unexplained_fraction(h), 1) for h in (result, *result.alternatives)}
    assert len(errors) > 1
    assert np.std(result.forward(np.concatenate(A.trials))) < np.std(np.concatenate(B.trials))


def test_two_labelled_trials_resolve_the_symmetry():
    labels_b = [str(target) if index < 2 else None for index, target in enumerate(B.targets)]
    a = Recording(A.trials, conditions=A.targets.astype(str))
    result = align_and_check(a, Recording(B.trials, conditions=labels_b))
    assert compute_unexplained_fraction(result) < 0.05
    assert result.plot().axes[0].get_title() == "Trials by condition"
